//! The parts of a fleet, one process each.

use std::ffi::OsString;
use std::io::IsTerminal;
use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::{Context, Result};
use tidepool_host_agent::Exit;
use tidepool_instance_manager::{guest, launcher};
use tidepool_model::HostId;
use tidepool_model::settings::DEFAULT_GROUP;
use tidepool_platform::secret;
use tracing_subscriber::EnvFilter;

use crate::configuration::Sources;
use crate::signals::{Stop, Stops};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Run the fleet manager: the REST API and the fleet loop.
    FleetManager {
        #[command(flatten)]
        part: Part,
        /// Where to serve the API.
        #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7400")]
        listen: SocketAddr,
        #[arg(long, hide = true)]
        local_requests: Option<PathBuf>,
    },
    /// Run a host agent. SIGTERM leaves its databases running for the next one; SIGUSR1 stops them too.
    HostAgent {
        #[command(flatten)]
        part: Part,
        #[command(flatten)]
        member: Member,
        /// This host's id in the fleet.
        #[arg(long)]
        id: HostId,
    },
    /// Run a gateway: a stable port for each cluster.
    Gateway {
        #[command(flatten)]
        part: Part,
        #[command(flatten)]
        member: Member,
        /// The gateway group whose ports it serves.
        #[arg(long, default_value = DEFAULT_GROUP)]
        group: String,
    },
    /// Run an instance manager. Host agents do this.
    InstanceManager {
        /// The instance's directory on its host.
        #[arg(long)]
        dir: PathBuf,
    },
    #[command(name = launcher::SUBCOMMAND, hide = true)]
    LaunchEngine {
        #[arg(long)]
        dir: PathBuf,
        #[arg(long)]
        port: Option<u16>,
        #[arg(last = true, required = true)]
        command: Vec<OsString>,
    },
    #[command(name = tidepool_qemu::launcher::SUBCOMMAND, hide = true)]
    LaunchGuest {
        #[arg(long)]
        dir: PathBuf,
    },
    #[command(name = guest::SUBCOMMAND, hide = true)]
    GuestInit,
}

#[derive(clap::Args)]
pub struct Part {
    /// Its state directory.
    #[arg(long)]
    dir: PathBuf,
    #[command(flatten)]
    sources: Sources,
    #[arg(long, hide = true)]
    supervised: bool,
}

#[derive(clap::Args)]
pub struct Member {
    /// The fleet manager's URL.
    #[arg(long, value_name = "URL", default_value = "http://127.0.0.1:7400")]
    fleet_manager: String,
    /// A copy of fleet.token from the fleet manager's state directory.
    #[arg(long, value_name = "FILE")]
    token_file: PathBuf,
    /// Its own port, on host.address. By default it picks one and keeps it.
    #[arg(long, default_value_t = 0, hide_default_value = true)]
    port: u16,
}

pub fn run(command: Command) -> Result<()> {
    match command {
        Command::LaunchEngine { dir, port, command } => {
            let (program, arguments) = command.split_first().context("no program was given")?;
            let mut engine = std::process::Command::new(program);
            engine.args(arguments);
            match launcher::exec(&dir, port, engine)? {}
        }
        Command::LaunchGuest { dir } => match tidepool_qemu::launcher::exec(&dir)? {},
        Command::GuestInit => {
            start_logging();
            Ok(guest::run()?)
        }
        Command::InstanceManager { dir } => {
            start_logging();
            Ok(tidepool_instance_manager::run(&dir)?)
        }
        Command::FleetManager { part, listen, local_requests } => {
            let settings = part.sources.settings()?;
            serve(part.supervised, async |stops| {
                let provider = crate::providers::named_by(&settings, local_requests).await?;
                let options = tidepool_fleet_manager::Options { settings, dir: part.dir, listen, provider };
                tidepool_fleet_manager::run(options, async { _ = stops.wait().await }).await
            })
        }
        Command::HostAgent { part, member, id } => {
            let options = tidepool_host_agent::Options {
                settings: part.sources.settings()?,
                fleet_token: secret::read(&member.token_file)?,
                fleet_url: member.fleet_manager,
                port: member.port,
                dir: part.dir,
                id,
            };
            let exit = async |stops: Stops| match stops.wait().await {
                Stop::Signal => Exit::LeaveInstancesRunning,
                Stop::Everything => Exit::StopInstances,
            };
            serve(part.supervised, async |stops| tidepool_host_agent::run(options, exit(stops)).await)
        }
        Command::Gateway { part, member, group } => {
            let options = tidepool_gateway::Options {
                settings: part.sources.settings()?,
                fleet_token: secret::read(&member.token_file)?,
                fleet_url: member.fleet_manager,
                port: member.port,
                dir: part.dir,
                group,
            };
            serve(part.supervised, async |stops| {
                tokio::select! {
                    outcome = tidepool_gateway::run(options) => outcome,
                    _ = stops.wait() => Ok(()),
                }
            })
        }
    }
}

fn serve(supervised: bool, part: impl AsyncFnOnce(Stops) -> std::io::Result<()>) -> Result<()> {
    start_logging();
    let runtime = tokio::runtime::Runtime::new()?;
    let outcome = runtime.block_on(async { part(Stops::listen(supervised)?).await });
    runtime.shutdown_background();
    Ok(outcome?)
}

fn start_logging() {
    let filter = EnvFilter::try_from_env("TIDEPOOL_LOG").unwrap_or_else(|_| EnvFilter::new("info,sqlx=error"));
    let logger = tracing_subscriber::fmt().with_env_filter(filter).with_target(false).log_internal_errors(false);
    // A guest's console is a terminal, and ends in a file.
    let colours = std::io::stderr().is_terminal() && std::env::var_os("TERM").is_some_and(|term| term != "linux");
    logger.with_ansi(colours).with_writer(std::io::stderr).init();
}
