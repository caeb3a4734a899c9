//! Hosts, gateways, the leader, moves, events and metrics.

use std::num::NonZeroUsize;

use anyhow::Result;
use reqwest::Method;
use serde_json::{Value, json};
use tidepool_model::api::{Event, Gateway, GatewayGroup, Host, HostState, Leader, List, Migration};
use tidepool_model::{HostId, Span};

use super::api::parse;
use super::instance::show_decision;
use super::output::{self, Session, or_blank, or_dash, percent};
use super::upgrade;
use crate::wait::{AlwaysWaits, MayWait, Standing, Wait};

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
    Drain {
        id: String,
        #[command(flatten)]
        wait: MayWait,
    },
    /// Say that a silent host writes to no volume, so that its instances start elsewhere. Make sure of that first.
    Fence { id: String },
    /// Forget a fenced or drained host that holds nothing, and end its certificate.
    Remove { id: String },
    /// Have agents start the program that is now at their path, one at a time, with their instances running.
    #[command(mut_arg("timeout", |it| AlwaysWaits::at_most("15m")(it).help("Fail if one host takes longer")))]
    Upgrade {
        #[arg(value_name = "ID", required_unless_present = "all")]
        ids: Vec<HostId>,
        /// Every host that is reporting.
        #[arg(long, conflicts_with = "ids")]
        all: bool,
        #[command(flatten)]
        wait: AlwaysWaits,
    },
}

#[derive(clap::Args)]
pub struct Newest {
    /// How many to show.
    #[arg(long, default_value = "50")]
    pub(super) limit: NonZeroUsize,
}

pub fn host(command: HostCommand, session: &Session) -> Result<()> {
    let act = |id: &str, action| session.api.call(Method::POST, &["hosts", id, action], &json!({}));
    let host = match command {
        HostCommand::List => return list_hosts(session),
        HostCommand::Show { id } => session.api.get(&["hosts", &id], &[])?,
        HostCommand::Cordon { id } => act(&id, "cordon")?,
        HostCommand::Uncordon { id } => act(&id, "uncordon")?,
        HostCommand::Drain { id, wait } if wait.is_asked() => {
            return follow_drain(act(&id, "drain")?, wait.timeout, session);
        }
        HostCommand::Drain { id, .. } => act(&id, "drain")?,
        HostCommand::Fence { id } => act(&id, "fence")?,
        HostCommand::Remove { id } => {
            let removed = session.api.call(Method::DELETE, &["hosts", &id], &json!({}))?;
            return session.show(&removed, |host: Host| output::line(format!("Removed {}.", host.id)));
        }
        HostCommand::Upgrade { ids, wait, .. } => return upgrade::run(ids, wait.timeout, session),
    };
    session.show(&host, show_host)
}

fn follow_drain(begun: Value, timeout: Option<Span>, session: &Session) -> Result<()> {
    let Host { id, instances: at_first, .. } = parse(&begun)?;
    let standing = move |Host { id, state, instances, stuck, .. }| {
        let phase = match state {
            HostState::Drained => return Standing::Done,
            HostState::Draining => stuck.map_or(format!("{instances} left to move"), |stuck| stuck.reason),
            // So is every host for a moment, after a restart of the fleet manager.
            HostState::Suspect | HostState::Lost => format!("it is {state}, and nothing can leave it"),
            _ => return Standing::Failed(format!("the drain has ended early: {id} is now {state}")),
        };
        Standing::Counted(phase, at_first.saturating_sub(instances), at_first)
    };
    let wait = Wait::new(format!("draining {id}"), timeout, &format!("host show {id}"))?;
    session.conclude(session.follow(wait, ["hosts", id.as_str()], begun, standing), show_host)
}

fn heat(host: &Host) -> String {
    format!("{} ({})", percent(host.heat), host.temperature)
}

fn state(host: &Host) -> String {
    format!("{}{}", host.state, or_blank(host.fenced_by.map(|by| format!(" by {by}"))))
}

fn agent(host: &Host) -> String {
    format!("{}{}", host.agent_version, if host.upgrading { ", upgrading" } else { "" })
}

fn list_hosts(session: &Session) -> Result<()> {
    let hosts = session.api.pages(&["hosts"], &[], usize::MAX)?;
    let header = ["HOST", "STATE", "RESERVED", "CAPACITY", "HEAT", "INSTANCES", "AGENT", "NOTE"];
    session.show_list(&hosts, header, |host: &Host| {
        [
            host.id.to_string(),
            state(host),
            host.reserved_acu.to_string(),
            host.capacity_acu.to_string(),
            heat(host),
            host.instances.to_string(),
            agent(host),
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
    let lending = host.lending.iter().flat_map(|it| {
        let bands = [
            ("batch", format!("{} lent, of {}", it.lent.batch, it.lendable.batch)),
            ("both bands", format!("{} lent, of {}", it.lent.batch + it.lent.best_effort, it.lendable.best_effort)),
        ];
        let nodes = it.nodes.iter().map(|it| format!("{}: {} lent, of {}", it.node, it.lent_bytes, it.lendable_bytes));
        bands.into_iter().chain(nodes.map(|node| ("NUMA node", node)))
    });
    let lending = Vec::from_iter(lending);
    let fields = [
        ("host", host.id.to_string()),
        ("state", state(&host)),
        ("agent", agent(&host)),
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
    output::fields(
        fields.into_iter().chain(lending).chain(host.warnings.into_iter().map(|warning| ("warning", warning))),
    )?;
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

/// A line for each gateway, and one for a group that has none.
pub fn gateways(session: &Session) -> Result<()> {
    let row = |group: &GatewayGroup, gateway: Option<&Gateway>| {
        [
            group.name.clone(),
            group.host.clone(),
            format!("{} to {}", group.first_port, group.last_port),
            or_dash(gateway.map(|it| &it.id)),
            gateway.is_some_and(|it| it.ready).to_string(),
            or_dash(gateway.map(|it| it.listening)),
            or_dash(gateway.and_then(|it| it.version.as_ref())),
            or_dash(gateway.and_then(|it| it.metrics_url.as_ref())),
            gateway.map_or("no gateway has joined".to_owned(), |it| it.warnings.join("; ")),
        ]
    };
    session.show(&session.api.get(&["gateways"], &[])?, |groups: List<GatewayGroup>| {
        let rows = groups.items.iter().flat_map(|group| {
            let gateways = group.gateways.iter().map(Some).chain(group.gateways.is_empty().then_some(None));
            gateways.map(move |gateway| row(group, gateway))
        });
        output::table(["GROUP", "HOST", "PORTS", "GATEWAY", "READY", "LISTENING", "VERSION", "METRICS", "NOTE"], rows)
    })
}

pub fn leader(session: &Session) -> Result<()> {
    session.show(&session.api.get(&["leader"], &[])?, |Leader { address, term, since, version }| {
        output::fields([
            ("leader", address),
            ("term", term.to_string()),
            ("since", since.to_string()),
            ("version", version),
        ])
    })
}

pub fn metrics(session: &Session) -> Result<()> {
    let text = session.api.text(&["metrics"])?;
    if session.json { output::json(&json!({ "text": text })) } else { output::line(text.trim_end()) }
}
