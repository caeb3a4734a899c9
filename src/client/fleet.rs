//! Hosts, gateways, moves, events and metrics.

use std::num::NonZeroUsize;

use anyhow::Result;
use reqwest::Method;
use serde_json::json;
use tidepool_model::api::{Event, GatewayGroup, Host, Migration};

use super::instance::show_decision;
use super::output::{self, Session, or_blank, or_dash, percent};

#[derive(clap::Subcommand)]
pub enum HostCommand {
    /// List hosts, with their heat.
    List,
    /// Show a host, and why nothing can leave it if it is stuck.
    Show { id: String },
    /// Put no more instances on a host.
    Cordon { id: String },
    /// End a cordon or a drain.
    Uncordon { id: String },
    /// Cordon a host, and move its instances away.
    Drain { id: String },
}

#[derive(clap::Args)]
pub struct Newest {
    /// How many to show.
    #[arg(long, default_value = "50")]
    limit: NonZeroUsize,
}

pub fn host(command: HostCommand, session: &Session) -> Result<()> {
    let act = |id: &str, action| session.api.call(Method::POST, &["hosts", id, action], &json!({}));
    let host = match command {
        HostCommand::List => return list_hosts(session),
        HostCommand::Show { id } => session.api.get(&["hosts", &id], &[])?,
        HostCommand::Cordon { id } => act(&id, "cordon")?,
        HostCommand::Uncordon { id } => act(&id, "uncordon")?,
        HostCommand::Drain { id } => act(&id, "drain")?,
    };
    session.show(&host, show_host)
}

fn heat(host: &Host) -> String {
    format!("{} ({})", percent(host.heat), host.temperature)
}

fn list_hosts(session: &Session) -> Result<()> {
    let hosts = session.api.pages(&["hosts"], &[], usize::MAX)?;
    session.show_list(&hosts, ["HOST", "STATE", "RESERVED", "CAPACITY", "HEAT", "INSTANCES", "NOTE"], |host: &Host| {
        [
            host.id.to_string(),
            host.state.to_string(),
            host.reserved_acu.to_string(),
            host.capacity_acu.to_string(),
            heat(host),
            host.instances.to_string(),
            or_blank(host.stuck.as_ref().map(|stuck| &stuck.reason).or(host.warnings.first())),
        ]
    })
}

fn show_host(host: Host) -> Result<()> {
    let engines: Vec<_> = host.engines.iter().map(|it| format!("{} {}", it.engine, it.version)).collect();
    let guests = host.hypervisor.as_ref().map(|it| {
        let [major, minor, patch] = it.version;
        format!("QEMU {major}.{minor}.{patch}, {}, CPU {}", it.accelerator, it.cpu)
    });
    let fields = [
        ("host", host.id.to_string()),
        ("state", host.state.to_string()),
        ("reserved", format!("{} of {} ACU", host.reserved_acu, host.capacity_acu)),
        ("heat", heat(&host)),
        ("instances", host.instances.to_string()),
        ("driver", host.driver.to_string()),
        ("guests", or_blank(guests)),
        ("engines", engines.join(", ")),
        ("storage domain", host.storage_domain),
        ("failure domain", host.failure_domain),
        ("metrics", host.metrics_url),
        ("stuck", or_blank(host.stuck.as_ref().map(|stuck| &stuck.reason))),
    ];
    output::fields(fields.into_iter().chain(host.warnings.into_iter().map(|warning| ("warning", warning))))?;
    host.stuck.map_or(Ok(()), |stuck| show_decision(&stuck.decision))
}

pub fn events(path: &[&str], newest: &Newest, session: &Session) -> Result<()> {
    let events = session.api.pages(path, &[], newest.limit.get())?;
    session.show_list(&events, ["TIME", "KIND", "CLUSTER", "MESSAGE"], |event: &Event| {
        [event.time.to_string(), event.kind.clone(), or_dash(event.cluster.as_ref()), event.message.clone()]
    })
}

pub fn migrations(newest: &Newest, session: &Session) -> Result<()> {
    let moves = session.api.pages(&["migrations"], &[], newest.limit.get())?;
    session.show_list(&moves, ["STARTED", "INSTANCE", "FROM", "TO", "PHASE", "REASON"], |it: &Migration| {
        let reason = it.reason.clone() + &or_blank(it.error.as_ref().map(|error| format!(" Then {error}.")));
        [
            it.started_at.to_string(),
            it.instance.to_string(),
            it.from.to_string(),
            it.to.to_string(),
            it.phase.to_string(),
            reason,
        ]
    })
}

pub fn gateways(session: &Session) -> Result<()> {
    let groups = session.api.get(&["gateways"], &[])?;
    session.show_list(
        &groups,
        ["GROUP", "HOST", "PORTS", "READY", "LISTENING", "METRICS", "NOTE"],
        |it: &GatewayGroup| {
            [
                it.name.clone(),
                it.host.clone(),
                format!("{} to {}", it.first_port, it.last_port),
                it.ready.to_string(),
                it.listening.to_string(),
                or_dash(it.metrics_url.as_ref()),
                it.warnings.join("; "),
            ]
        },
    )
}

pub fn metrics(session: &Session) -> Result<()> {
    let text = session.api.text("metrics")?;
    if session.json { output::json(&json!({ "text": text })) } else { output::line(text.trim_end()) }
}
