//! The one binary: the command line, and nothing else.

mod client;
mod completions;
mod configuration;
mod demo;
mod doctor;
mod examples;
mod image;
mod parts;
mod providers;
mod signals;
mod simulate;
mod state;
mod top;
mod up;
mod wait;

use std::io::{ErrorKind, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

/// Serverless databases on your own hosts.
#[derive(Parser)]
#[command(name = "tidepool", version)]
struct Arguments {
    /// Print only JSON on standard output.
    #[arg(long, global = true, display_order = 100)]
    json: bool,
    /// The certificate authority that an https:// TIDEPOOL_URL is checked against, in place of TIDEPOOL_CA.
    #[arg(long, global = true, display_order = 101, value_name = "FILE")]
    ca: Option<PathBuf>,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a whole fleet on this machine, in the foreground.
    Up(up::Arguments),
    /// Watch a throw-away fleet grow, move and shrink real databases.
    Demo,
    /// Check what this machine can do, and say how to mend what it cannot.
    Doctor(doctor::Arguments),
    /// Watch the fleet live: hosts and their heat, the busiest instances, moves, and what waits.
    Top(top::Arguments),
    /// Run the sizing, the ledger and a fleet policy over a trace, or from a snapshot of a live fleet.
    Simulate(Box<simulate::Arguments>),
    /// Find how many hosts a load needs, what they cost and when they run out, from a trace or a live fleet's history.
    Plan(Box<simulate::plan::Arguments>),
    /// Print a made-up trace to simulate.
    GenerateTrace(simulate::generate::Arguments),
    /// The image that guests boot, for the QEMU driver.
    #[command(subcommand)]
    Image(image::Command),
    #[command(flatten)]
    Client(client::Command),
    /// Back up, restore and move the fleet managers' own state.
    #[command(subcommand)]
    State(state::Command),
    /// Print the REST API's OpenAPI document.
    Openapi,
    /// Print the script with which a shell completes these commands and their flags.
    Completions { shell: clap_complete::Shell },
    #[command(flatten)]
    Part(parts::Command),
}

fn commands() -> clap::Command {
    examples::add_to(Arguments::command())
}

fn main() -> ExitCode {
    let parsed = Arguments::from_arg_matches(&commands().get_matches());
    let Arguments { json, ca, command } = parsed.unwrap_or_else(|error| error.exit());
    if let Some(path) = ca {
        client::AUTHORITY.get_or_init(|| path);
    }
    let outcome = match command {
        Command::Up(arguments) => up::run(arguments, json),
        Command::Demo => demo::run(json),
        Command::Doctor(arguments) => doctor::run(&arguments, json),
        Command::Top(arguments) => top::run(arguments, json),
        Command::Simulate(arguments) => simulate::run(&arguments, json),
        Command::Plan(arguments) => simulate::plan::run(&arguments, json),
        Command::GenerateTrace(arguments) => simulate::generate::run(&arguments, json),
        Command::Image(command) => image::run(command, json),
        Command::Client(command) => client::run(command, json),
        Command::State(command) => state::run(command, json),
        Command::Openapi => client::output::json(&tidepool_fleet_manager::openapi()),
        Command::Completions { shell } => completions::run(shell, &Arguments::command(), json),
        Command::Part(command) => parts::run(command),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        // The reader has what it wanted, as with `| head`.
        Err(error) if error.downcast_ref::<std::io::Error>().is_some_and(|io| io.kind() == ErrorKind::BrokenPipe) => {
            ExitCode::SUCCESS
        }
        Err(error) => {
            // It may quote the server, which must not drive the terminal.
            tell(format!("error: {error:#}").replace(|letter: char| letter.is_control() && letter != '\n', " "));
            ExitCode::FAILURE
        }
    }
}

/// A line on standard error. Unlike `eprintln!`, it does not panic once the terminal has gone.
fn tell(line: impl std::fmt::Display) {
    writeln!(std::io::stderr(), "{line}").ok();
}
