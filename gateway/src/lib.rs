//! The gateway: stable ports for each cluster. It passes bytes through unread, and holds a new connection while
//! the instance starts or moves. It keeps its routes on disk and finds engines through their host agents, so it works
//! while the fleet manager is down. Its switchboard is how a cluster's instances reach each other.

mod accepting;
mod agents;
mod cluster;
mod connection;
mod count;
mod counters;
mod dialer;
mod handover;
mod lease;
mod life;
mod postgres;
mod refusal;
mod routing;
mod search;
mod state;
mod switchboard;
#[cfg(test)]
mod tests;

use std::io;
use std::path::PathBuf;

use tidepool_model::GatewayId;
use tidepool_model::settings::Settings;
use tidepool_platform::{part_server, process};
use tokio::process::Command;
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::handover::{Predecessor, Successor};
use crate::life::Upgrades;

pub struct Options {
    pub id: GatewayId,
    pub group: String,
    pub dir: PathBuf,
    pub fleet_urls: Vec<String>,
    pub join_token: Option<String>,
    /// For metrics. 0 picks one, and keeps it.
    pub port: u16,
    pub settings: Settings,
}

/// Runs until it is dropped, or until SIGHUP has made it hand over to a new process and it has drained.
pub async fn run(options: Options) -> io::Result<()> {
    tidepool_model::check_name(&options.group).map_err(|rule| io::Error::other(format!("the group's name {rule}")))?;
    let hangups = Hangups { signal: signal(SignalKind::hangup())?, program: process::own_program()? };
    process::raise_open_file_limit();
    part_server::install_metrics();
    counters::declare();
    life::live(options, Predecessor::of_this_process()?, hangups).await
}

struct Hangups {
    signal: Signal,
    program: PathBuf,
}

impl Upgrades for Hangups {
    async fn next(&mut self) -> io::Result<Successor> {
        self.signal.recv().await;
        tracing::info!(program = %self.program.display(), "starting a new process to hand over to");
        let mut command = Command::new(&self.program);
        command.args(std::env::args_os().skip(1));
        Successor::spawn(command)
    }
}
