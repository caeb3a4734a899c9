//! A command for each route of the REST API.

mod access;
mod api;
mod backup;
mod cluster;
mod cluster_options;
mod cluster_wait;
mod connect;
mod event_tail;
mod fleet;
mod fleet_size;
mod framework;
mod instance;
mod job;
pub mod output;
mod promotion;
mod tenant;
mod transport;
mod upgrade;
mod usage;

use anyhow::Result;
pub use api::{AUTHORITY, Api, is_outage, parse};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Create, change, connect to and delete clusters.
    #[command(subcommand)]
    Cluster(cluster::Command),
    /// Make, check and delete backups.
    #[command(subcommand)]
    Backup(backup::Command),
    /// List, explain, move and promote instances.
    #[command(subcommand)]
    Instance(instance::Command),
    /// Run batch work on capacity that hosts lend.
    #[command(subcommand)]
    Job(job::Command),
    /// List and remove outside schedulers.
    #[command(subcommand)]
    Framework(framework::Command),
    /// List, cordon, drain, fence, remove and upgrade hosts.
    #[command(subcommand)]
    Host(fleet::HostCommand),
    /// Create tenants, and set their quotas.
    #[command(subcommand)]
    Tenant(tenant::Command),
    /// Create, list and revoke tokens.
    #[command(subcommand)]
    Token(access::Command),
    /// Show who changed what, newest first.
    Audit(fleet::Newest),
    /// Show what happened, newest first.
    Events(fleet::Newest),
    /// Show moves and their reasons, newest first.
    Migrations(fleet::Newest),
    /// Show how many hosts the fleet should have and why, and those that it has added.
    FleetSize,
    /// Show the gateways of each group.
    Gateways,
    /// Show which fleet manager leads.
    Leader,
    /// Print the fleet manager's Prometheus metrics.
    Metrics,
    /// Print the fleet and its last week as JSON, for `tidepool simulate --snapshot`.
    Snapshot,
}

pub fn run(command: Command, json: bool) -> Result<()> {
    let session = output::Session { api: Api::from_environment()?, json };
    match command {
        Command::Cluster(command) => cluster::run(command, &session),
        Command::Backup(command) => backup::run(command, &session),
        Command::Instance(command) => instance::run(command, &session),
        Command::Job(command) => job::run(command, &session),
        Command::Framework(command) => framework::run(command, &session),
        Command::Host(command) => fleet::host(command, &session),
        Command::Tenant(command) => tenant::run(command, &session),
        Command::Token(command) => access::token(command, &session),
        Command::Audit(newest) => access::audit(&newest, &session),
        Command::Events(newest) => fleet::events(&["events"], &newest, &session),
        Command::Migrations(newest) => fleet::migrations(&newest, &session),
        Command::FleetSize => fleet_size::show(&session),
        Command::Gateways => fleet::gateways(&session),
        Command::Leader => fleet::leader(&session),
        Command::Metrics => fleet::metrics(&session),
        Command::Snapshot => output::line(session.api.get(&["snapshot"], &[])?),
    }
}
