use std::ffi::OsString;

use anyhow::{Result, ensure};
use reqwest::Method;
use serde_json::json;
use tidepool_model::api::{Backup, Cluster, CreateCluster, Credentials, Endpoint, RestoreCluster};
use tidepool_model::{BackupId, EngineKind, InstanceId, Span};

use super::api::parse;
use super::cluster_options::Options;
use super::cluster_wait::{self, Operation};
use super::output::{self, Session, or_blank, or_dash};
use super::{connect, fleet, instance, promotion, usage};
use crate::wait::{AlwaysWaits, MayWait};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Create a cluster, and print its password, which is shown only once.
    #[command(allow_negative_numbers = true)]
    Create {
        name: String,
        /// mariadb or postgres. The default is the backup's, or else mariadb.
        #[arg(long)]
        engine: Option<EngineKind>,
        /// A major version, such as 15 or 10.11. The default is the newest that a host has.
        #[arg(long, value_name = "VERSION")]
        engine_version: Option<String>,
        /// Begin with the data of this backup.
        #[arg(long, value_name = "ID")]
        from_backup: Option<BackupId>,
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
        #[command(flatten)]
        wait: MayWait,
    },
    /// List your clusters.
    List {
        /// List the deleted ones that can still be restored.
        #[arg(long)]
        deleted: bool,
    },
    /// Show a cluster, by its name or id.
    Show { name: String },
    /// Open psql or mariadb on a cluster, over verified TLS. It takes PGPASSWORD or MYSQL_PWD, or else asks.
    Connect {
        name: String,
        /// Use the reader endpoint.
        #[arg(long)]
        reader: bool,
        /// For the client.
        #[arg(last = true)]
        arguments: Vec<OsString>,
    },
    /// Print the certificate that clients verify a cluster's endpoints with.
    Certificate { name: String },
    /// Change a cluster. It follows at once, and `show` names anything that waits.
    #[command(allow_negative_numbers = true)]
    Set {
        name: String,
        #[arg(long, value_name = "ACU", value_parser = amount)]
        min_acu: Option<f64>,
        #[arg(long, value_name = "ACU", value_parser = amount)]
        max_acu: Option<f64>,
        #[command(flatten)]
        options: Options,
        #[command(flatten)]
        wait: MayWait,
    },
    /// Make a reader the writer, with no commit lost, and wait for that. Open connections break.
    #[command(mut_arg("timeout", AlwaysWaits::at_most("15m")))]
    Switchover {
        name: String,
        /// A reader's id. By default the best is chosen.
        #[arg(long, value_name = "ID")]
        to: Option<InstanceId>,
        #[command(flatten)]
        wait: AlwaysWaits,
    },
    /// Give a cluster a new password, which is shown only once.
    RotatePassword {
        name: String,
        #[command(flatten)]
        wait: MayWait,
    },
    /// Restart a cluster's engines, for a change that waits for that. Open connections break.
    Restart {
        name: String,
        #[command(flatten)]
        wait: MayWait,
    },
    /// Delete a cluster. Its volume is kept for a set time.
    Delete {
        name: String,
        #[command(flatten)]
        wait: MayWait,
    },
    /// Bring back a deleted cluster, with its data, endpoint and password.
    Restore {
        /// From `tidepool cluster list --deleted`.
        id: String,
        /// A new name, if the old one has been taken.
        #[arg(long)]
        name: Option<String>,
        #[command(flatten)]
        wait: MayWait,
    },
    /// Show capacity over time, ACU-hours and their cost.
    Usage(usage::Arguments),
    /// Suggest a range, from a cluster's recent demand. It changes nothing.
    Suggest { name: String },
    /// Show what happened to a cluster, newest first.
    Events {
        name: String,
        #[command(flatten)]
        newest: fleet::Newest,
    },
}

/// JSON has no infinity, and would send null in its place.
pub(super) fn amount(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|number: &f64| number.is_finite()).ok_or("it must be a number, such as 0.5 or 8")
}

pub fn run(command: Command, session: &Session) -> Result<()> {
    let api = &session.api;
    let post = |name: &str, action| api.call(Method::POST, &["clusters", name, action], &json!({}));
    let (operation, wait, begun) = match command {
        Command::Create {
            name,
            engine,
            engine_version,
            from_backup,
            min_acu,
            max_acu,
            options,
            idempotency_key,
            wait,
        } => {
            let engine = match (engine, &from_backup) {
                (None, Some(id)) => parse::<Backup>(&api.get(&["backups", id.as_str()], &[])?)?.engine,
                _ => engine.unwrap_or(EngineKind::MariaDb),
            };
            let given = options.change(None, None);
            let request = CreateCluster {
                name,
                engine,
                engine_version,
                backup: from_backup,
                min_acu,
                max_acu,
                auto_pause_seconds: given.auto_pause_seconds.flatten(),
                readers: given.readers,
                synchronous: given.synchronous,
                max_reader_lag_seconds: given.max_reader_lag_seconds,
                storage_limit_bytes: given.storage_limit_bytes,
                backups_kept: given.backups_kept,
                backup_interval_seconds: given.backup_interval_seconds.flatten(),
                deletion_protection: given.deletion_protection,
                allow_disruptive_moves: given.allow_disruptive_moves,
            };
            (Operation::Create, wait, api.create(&["clusters"], &request, idempotency_key)?)
        }
        Command::Set { name, min_acu, max_acu, options, wait } => {
            let change = json!(options.change(min_acu, max_acu));
            ensure!(change != json!({}), "nothing to change; give at least one option, such as --max-acu");
            (Operation::Change, wait, api.call(Method::PATCH, &["clusters", &name], &change)?)
        }
        Command::RotatePassword { name, wait } => (Operation::RotatePassword, wait, post(&name, "rotate-password")?),
        Command::Restart { name, wait } => (Operation::Restart, wait, post(&name, "restart")?),
        Command::Delete { name, wait } => {
            (Operation::Delete, wait, api.call(Method::DELETE, &["clusters", &name], &json!({}))?)
        }
        Command::Restore { id, name, wait } => {
            (Operation::Restore, wait, api.call(Method::POST, &["clusters", &id, "restore"], &RestoreCluster { name })?)
        }
        Command::Show { name } => return session.show(&api.get(&["clusters", &name], &[])?, show),
        Command::Connect { name, reader, arguments } => {
            return connect::exec(&parse(&api.get(&["clusters", &name], &[])?)?, reader, &arguments);
        }
        Command::Certificate { name } => {
            let certificate = json!({"ca_certificate": api.get(&["clusters", &name], &[])?["ca_certificate"]});
            let pem: String = parse(&certificate["ca_certificate"])?;
            return if session.json { output::json(&certificate) } else { output::line(pem.trim_end()) };
        }
        Command::Switchover { name, to, wait } => return promotion::switch_over(name, to, wait.timeout, session),
        Command::List { deleted } => return list(deleted, session),
        Command::Usage(arguments) => return usage::show(arguments, session),
        Command::Suggest { name } => return usage::suggest(&name, session),
        Command::Events { name, newest } => return fleet::events(&["clusters", &name, "events"], &newest, session),
    };
    if wait.is_asked() {
        cluster_wait::follow(operation, begun, wait.timeout, session)
    } else {
        session.show(&begun, show)
    }
}

fn list(deleted: bool, session: &Session) -> Result<()> {
    let clusters = session.api.pages(&["clusters"], &[("deleted", deleted.to_string())], usize::MAX)?;
    let last = if deleted { "RESTORABLE UNTIL" } else { "ENDPOINT" };
    session.show_list(&clusters, ["NAME", "ID", "ENGINE", "STATUS", "ACU", "RANGE", "HOST", last], |it: &Cluster| {
        let writer = it.instances.first();
        [
            it.name.clone(),
            it.id.to_string(),
            engine(it),
            it.status.to_string(),
            or_dash(writer.map(|writer| writer.capacity_acu)),
            format!("{} to {}", it.min_acu, it.max_acu),
            or_dash(writer.and_then(|writer| writer.host.as_ref())),
            if deleted { or_dash(it.restorable_until) } else { address(&it.endpoint) },
        ]
    })
}

fn engine(cluster: &Cluster) -> String {
    format!("{}{}", cluster.engine, or_blank(cluster.engine_version.as_ref().map(|version| format!(" {version}"))))
}

fn address(Endpoint { host, port }: &Endpoint) -> String {
    if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}

pub(super) fn password_field(credentials: Option<&Credentials>) -> (&'static str, String) {
    ("password", or_blank(credentials.map(|it| format!("{} (shown only now)", it.password))))
}

pub(super) fn show(cluster: Cluster) -> Result<()> {
    let Cluster { id, endpoint, username, database, readers, storage_limit_bytes, backups_kept, .. } = &cluster;
    let replication = if cluster.synchronous { "synchronous" } else { "asynchronous" };
    let readers = match readers {
        0 => "0".to_owned(),
        _ => format!("{readers}, {replication}, skipped if over {} s behind", cluster.max_reader_lag_seconds),
    };
    let schedule = |seconds: i64| format!("every {}, keeping {backups_kept}", Span::seconds(seconds.unsigned_abs()));
    let fields = [
        ("name", cluster.name.clone()),
        ("id", id.to_string()),
        ("engine", engine(&cluster)),
        ("status", cluster.status.to_string()),
        ("range", format!("{} to {} ACU", cluster.min_acu, cluster.max_acu)),
        ("pauses after", or_blank(cluster.auto_pause_seconds.map(|seconds| format!("{seconds} s")))),
        ("readers", readers),
        ("promotion", or_blank(cluster.promotion.as_ref().map(promotion::describe))),
        ("storage", format!("{} of {storage_limit_bytes}", or_dash(cluster.storage_used_bytes))),
        ("backups", cluster.backup_interval_seconds.map_or("on request only".to_owned(), schedule)),
        ("deletion protection", cluster.deletion_protection.to_string()),
        ("disruptive moves", if cluster.allow_disruptive_moves { "allowed" } else { "not allowed" }.to_owned()),
        ("endpoint", address(endpoint)),
        ("url", cluster.url.clone()),
        ("reader url", or_blank(cluster.reader_url.as_ref())),
        ("certificate", format!("tidepool cluster certificate {}", cluster.name)),
        ("database", database.clone()),
        ("username", username.clone()),
        password_field(cluster.credentials.as_ref()),
        match cluster.restorable_until {
            Some(until) => ("restore", format!("tidepool cluster restore {id} (until {until})")),
            None => ("connect", format!("tidepool cluster connect {}", cluster.name)),
        },
    ];
    let pending =
        cluster.pending_changes.iter().map(|change| ("pending", format!("{}: {}", change.field, change.reason)));
    output::fields(fields.into_iter().chain(pending))?;
    output::line("")?;
    output::table(instance::HEADER, cluster.instances.iter().map(instance::row))
}
