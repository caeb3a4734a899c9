//! The parts of a fleet, one process each.

use std::ffi::OsString;
use std::io::IsTerminal;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tidepool_host_agent::Exit;
use tidepool_instance_manager::{guest, launcher};
use tidepool_model::settings::DEFAULT_GROUP;
use tidepool_model::{GatewayId, HostId};
use tidepool_platform::trust::Membership;
use tracing_subscriber::EnvFilter;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

use crate::client::output;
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
        /// Where the other fleet managers reach this one. By default, where it listens.
        #[arg(long, value_name = "HOST:PORT")]
        advertise: Option<String>,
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
        #[arg(long = tidepool_host_agent::CHECK_FLAG, hide = true)]
        only_checks: bool,
    },
    /// Run a gateway: a stable port for each cluster. SIGHUP hands its ports to the program now at its path.
    Gateway {
        #[command(flatten)]
        part: Part,
        #[command(flatten)]
        member: Member,
        /// This gateway's id in its group.
        #[arg(long)]
        id: GatewayId,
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
    #[command(name = tidepool_sandbox::launcher::SUBCOMMAND, hide = true)]
    LaunchTask {
        #[arg(long)]
        dir: PathBuf,
    },
    #[command(name = tidepool_sandbox::init::SUBCOMMAND, hide = true)]
    TaskInit { brief: String },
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
    /// Each fleet manager's URL, with commas between.
    #[arg(long, value_name = "URL", value_delimiter = ',', default_value = "https://127.0.0.1:7400")]
    fleet_manager: Vec<String>,
    /// A file with a token from `tidepool token create`. It may be removed once the part has joined.
    #[arg(long, value_name = "FILE")]
    join_token: Option<PathBuf>,
    /// Its own port, on host.address. By default it picks one and keeps it.
    #[arg(long, default_value_t = 0, hide_default_value = true)]
    port: u16,
}

impl Member {
    fn token(&self, dir: &Path) -> std::io::Result<Option<String>> {
        self.join_token.as_ref().map_or(Ok(None), |file| Membership::read_token(dir, file))
    }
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
        Command::LaunchTask { dir } => match tidepool_sandbox::launcher::exec(&dir)? {},
        Command::TaskInit { brief } => Ok(tidepool_sandbox::init::run(&brief)?),
        Command::GuestInit => {
            start_logging();
            Ok(guest::run()?)
        }
        Command::InstanceManager { dir } => {
            start_logging();
            Ok(tidepool_instance_manager::run(&dir)?)
        }
        Command::FleetManager { part, listen, advertise, local_requests } => {
            let settings = part.sources.settings()?;
            serve(part.supervised, async |stops| {
                let provider = crate::providers::named_by(&settings, local_requests).await?;
                let options = tidepool_fleet_manager::Options { settings, dir: part.dir, listen, advertise, provider };
                tidepool_fleet_manager::run(options, async { _ = stops.wait().await }).await
            })
        }
        Command::HostAgent { part, member, id, only_checks } => {
            let options = tidepool_host_agent::Options {
                settings: part.sources.settings()?,
                join_token: member.token(&part.dir)?,
                fleet_urls: member.fleet_manager,
                port: member.port,
                dir: part.dir,
                id,
            };
            if only_checks {
                return output::line(tidepool_host_agent::check(&options)?);
            }
            let exit = async |stops: Stops| match stops.wait().await {
                Stop::Signal => Exit::LeaveInstancesRunning,
                Stop::Everything => Exit::StopInstances,
            };
            serve(part.supervised, async |stops| tidepool_host_agent::run(options, exit(stops)).await)
        }
        Command::Gateway { part, member, id, group } => {
            let options = tidepool_gateway::Options {
                settings: part.sources.settings()?,
                join_token: member.token(&part.dir)?,
                fleet_urls: member.fleet_manager,
                port: member.port,
                dir: part.dir,
                id,
                group,
            };
            serve(part.supervised, async |stops| {
                tokio::select! {
                    outcome = tidepool_gateway::run(options) => outcome,
                    _ = stops.without_hangup().wait() => Ok(()),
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
    // A library's details can hold a secret, such as a statement that sets a password.
    let discreet = Targets::new().with_default(LevelFilter::INFO).with_target("tidepool", LevelFilter::TRACE);
    logger.with_ansi(colours).with_writer(std::io::stderr).finish().with(discreet).init();
}
