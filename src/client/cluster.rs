use anyhow::{Result, ensure};
use reqwest::Method;
use serde_json::json;
use tidepool_model::api::{ChangeCluster, Cluster, CreateCluster, RestoreCluster, Usage};
use tidepool_model::{EngineKind, Timestamp};

use super::output::{self, Session, or_blank, or_dash};
use super::{fleet, instance};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Create a cluster, and print its password, which is shown only once.
    #[command(allow_negative_numbers = true)]
    Create {
        name: String,
        #[arg(long, default_value = "mariadb")]
        engine: EngineKind,
        /// 0 to 256, in steps of 0.5.
        #[arg(long, value_name = "ACU", value_parser = amount, default_value = "0.5")]
        min_acu: f64,
        /// 1 to 256, in steps of 0.5.
        #[arg(long, value_name = "ACU", value_parser = amount)]
        max_acu: f64,
        #[command(flatten)]
        options: Options,
        /// Repeating the command with the same key within 24 hours gives the same answer.
        #[arg(long, value_name = "KEY")]
        idempotency_key: Option<String>,
    },
    /// List your clusters.
    List {
        /// List the deleted ones that can still be restored.
        #[arg(long)]
        deleted: bool,
    },
    /// Show a cluster, by its name or id.
    Show { name: String },
    /// Change a cluster. It follows at once, without a restart.
    #[command(allow_negative_numbers = true)]
    Set {
        name: String,
        #[arg(long, value_name = "ACU", value_parser = amount)]
        min_acu: Option<f64>,
        #[arg(long, value_name = "ACU", value_parser = amount)]
        max_acu: Option<f64>,
        #[command(flatten)]
        options: Options,
    },
    /// Delete a cluster. Its volume is kept for a set time.
    Delete { name: String },
    /// Bring back a deleted cluster, with its data, endpoint and password.
    Restore {
        /// From `tidepool cluster list --deleted`.
        id: String,
        /// A new name, if the old one has been taken.
        #[arg(long)]
        name: Option<String>,
    },
    /// Show capacity over time, and ACU-hours.
    Usage {
        name: String,
        /// A time such as 2026-01-31T09:00:00Z. The default is the cluster's creation.
        #[arg(long, value_name = "TIME")]
        from: Option<Timestamp>,
        /// The default is now.
        #[arg(long, value_name = "TIME")]
        to: Option<Timestamp>,
    },
    /// Show what happened to a cluster, newest first.
    Events {
        name: String,
        #[command(flatten)]
        newest: fleet::Newest,
    },
}

#[derive(clap::Args)]
pub struct Options {
    /// How long without a connection before it pauses. Only with --min-acu 0.
    #[arg(long, value_name = "SECONDS")]
    auto_pause_seconds: Option<i64>,
    /// Refuse to delete it.
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true")]
    deletion_protection: Option<bool>,
    /// Let the fleet make moves that break its open connections. The default is true.
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true")]
    allow_disruptive_moves: Option<bool>,
}

/// JSON has no infinity, and would send null in its place.
pub(super) fn amount(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|number: &f64| number.is_finite()).ok_or("it must be a number, such as 0.5 or 8")
}

pub fn run(command: Command, session: &Session) -> Result<()> {
    let api = &session.api;
    let cluster = match command {
        Command::Create { name, engine, min_acu, max_acu, options, idempotency_key } => {
            let Options { auto_pause_seconds, deletion_protection, allow_disruptive_moves } = options;
            let request = CreateCluster {
                name,
                engine,
                min_acu,
                max_acu,
                auto_pause_seconds,
                readers: None,
                deletion_protection,
                allow_disruptive_moves,
            };
            api.create(&["clusters"], &request, idempotency_key)?
        }
        Command::Set { name, min_acu, max_acu, options } => {
            let change = json!(ChangeCluster {
                min_acu,
                max_acu,
                auto_pause_seconds: options.auto_pause_seconds.map(Some),
                readers: None,
                deletion_protection: options.deletion_protection,
                allow_disruptive_moves: options.allow_disruptive_moves,
            });
            ensure!(change != json!({}), "nothing to change; give at least one option, such as --max-acu");
            api.call(Method::PATCH, &["clusters", &name], &change)?
        }
        Command::Show { name } => api.get(&["clusters", &name], &[])?,
        Command::Delete { name } => api.call(Method::DELETE, &["clusters", &name], &json!({}))?,
        Command::Restore { id, name } => {
            api.call(Method::POST, &["clusters", &id, "restore"], &RestoreCluster { name })?
        }
        Command::List { deleted } => return list(deleted, session),
        Command::Usage { name, from, to } => return usage(&name, [("from", from), ("to", to)], session),
        Command::Events { name, newest } => return fleet::events(&["clusters", &name, "events"], &newest, session),
    };
    session.show(&cluster, show)
}

fn list(deleted: bool, session: &Session) -> Result<()> {
    let clusters = session.api.pages(&["clusters"], &[("deleted", deleted.to_string())], usize::MAX)?;
    let last = if deleted { "RESTORABLE UNTIL" } else { "ENDPOINT" };
    session.show_list(&clusters, ["NAME", "ID", "ENGINE", "STATUS", "ACU", "RANGE", "HOST", last], |it: &Cluster| {
        let writer = it.instances.first();
        [
            it.name.clone(),
            it.id.to_string(),
            it.engine.to_string(),
            it.status.to_string(),
            or_dash(writer.map(|writer| writer.capacity_acu)),
            format!("{} to {}", it.min_acu, it.max_acu),
            or_dash(writer.and_then(|writer| writer.host.as_ref())),
            if deleted { or_dash(it.restorable_until) } else { format!("{}:{}", it.endpoint.host, it.endpoint.port) },
        ]
    })
}

fn show(cluster: Cluster) -> Result<()> {
    let Cluster { id, endpoint, username, database, .. } = &cluster;
    let connect = format!("mariadb -h {} -P {} -u {username} -p {database}", endpoint.host, endpoint.port);
    let fields = [
        ("name", cluster.name.clone()),
        ("id", id.to_string()),
        ("engine", cluster.engine.to_string()),
        ("status", cluster.status.to_string()),
        ("range", format!("{} to {} ACU", cluster.min_acu, cluster.max_acu)),
        ("pauses after", or_blank(cluster.auto_pause_seconds.map(|seconds| format!("{seconds} s")))),
        ("deletion protection", cluster.deletion_protection.to_string()),
        ("disruptive moves", if cluster.allow_disruptive_moves { "allowed" } else { "not allowed" }.to_owned()),
        ("endpoint", format!("{}:{}", endpoint.host, endpoint.port)),
        ("database", database.clone()),
        ("username", username.clone()),
        ("password", or_blank(cluster.credentials.as_ref().map(|it| format!("{} (shown only now)", it.password)))),
        match cluster.restorable_until {
            Some(until) => ("restore", format!("tidepool cluster restore {id} (until {until})")),
            None => ("connect", connect),
        },
    ];
    let pending =
        cluster.pending_changes.iter().map(|change| ("pending", format!("{}: {}", change.field, change.reason)));
    output::fields(fields.into_iter().chain(pending))?;
    output::line("")?;
    output::table(instance::HEADER, cluster.instances.iter().map(instance::row))
}

fn usage(name: &str, period: [(&str, Option<Timestamp>); 2], session: &Session) -> Result<()> {
    let query: Vec<_> = period.into_iter().filter_map(|(end, time)| Some((end, time?.to_string()))).collect();
    session.show(&session.api.pages(&["clusters", name, "usage"], &query, usize::MAX)?, |usage: Usage| {
        let rows = usage.items.iter().map(|span| {
            let seconds = format!("{:.3}", span.to.since(span.from).as_secs_f64());
            [span.from.to_string(), seconds, span.capacity_acu.to_string(), span.instance.to_string()]
        });
        output::table(["FROM", "SECONDS", "ACU", "INSTANCE"], rows)?;
        output::line(format!("\n{:.6} ACU-hours from {} to {}", usage.acu_hours, usage.from, usage.to))
    })
}
