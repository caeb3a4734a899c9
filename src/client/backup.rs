use std::time::Duration;

use anyhow::{Result, bail};
use reqwest::Method;
use serde_json::{Value, json};
use tidepool_model::api::{Backup, BackupState};

use super::api::parse;
use super::output::{self, Session, or_blank, or_dash};

const DEADLINE: Duration = Duration::from_hours(24);

#[derive(clap::Subcommand)]
pub enum Command {
    /// Back up a cluster while it serves, and wait until the backup is available.
    Create {
        cluster: String,
        /// Return once it has been asked for.
        #[arg(long)]
        no_wait: bool,
    },
    /// List your backups, newest first.
    List {
        /// Only this cluster's: its name, or its id if it is deleted.
        #[arg(long)]
        cluster: Option<String>,
    },
    /// Show a backup.
    Show { id: String },
    /// Read a backup from the store, and fail unless it is whole.
    Verify { id: String },
    /// Delete a backup, for good.
    Delete { id: String },
}

pub fn run(command: Command, session: &Session) -> Result<()> {
    let api = &session.api;
    let backup = match command {
        Command::Create { cluster, no_wait } => {
            let asked = api.call(Method::POST, &["clusters", &cluster, "backups"], &json!({}))?;
            let has_ended = |it: &Backup| !matches!(it.state, BackupState::Waiting | BackupState::Running);
            if no_wait { asked } else { whole(&parse(&asked)?, session, has_ended)? }
        }
        Command::Verify { id } => {
            let asked: Backup = parse(&api.call(Method::POST, &["backups", &id, "verify"], &json!({}))?)?;
            whole(&asked, session, |it| {
                it.error.is_some() || (it.verified_at, it.state) != (asked.verified_at, asked.state)
            })?
        }
        Command::Show { id } => api.get(&["backups", &id], &[])?,
        Command::Delete { id } => api.call(Method::DELETE, &["backups", &id], &json!({}))?,
        Command::List { cluster } => return list(cluster, session),
    };
    session.show(&backup, show)
}

/// Waits for an outcome, and fails unless that is a whole backup.
fn whole(Backup { id, .. }: &Backup, session: &Session, has_outcome: impl Fn(&Backup) -> bool) -> Result<Value> {
    let document = session.api.follow(&["backups", id.as_str()], DEADLINE, |it| Ok(has_outcome(&parse(it)?)))?;
    match parse(&document)? {
        Backup { state: BackupState::Available, error: None, .. } => Ok(document),
        Backup { state: BackupState::Available, error: Some(error), .. } => bail!("{id}: {error}"),
        Backup { state, error, .. } => bail!("{id}: {state}{}", or_blank(error.map(|it| format!(": {it}")))),
    }
}

fn kind(backup: &Backup) -> String {
    if backup.scheduled { "scheduled" } else { "on request" }.to_owned()
}

fn list(cluster: Option<String>, session: &Session) -> Result<()> {
    let query = Vec::from_iter(cluster.map(|name| ("cluster", name)));
    let header = ["BACKUP", "CLUSTER", "ENGINE", "STATE", "STARTED", "SIZE", "MADE", "NOTE"];
    session.show_list(&session.api.pages(&["backups"], &query, usize::MAX)?, header, |it: &Backup| {
        [
            it.id.to_string(),
            it.cluster_name.clone(),
            format!("{} {}", it.engine, it.engine_version),
            it.state.to_string(),
            or_dash(it.started_at),
            or_dash(it.size_bytes),
            kind(it),
            or_blank(it.error.as_ref()),
        ]
    })
}

fn show(backup: Backup) -> Result<()> {
    let restore = format!("tidepool cluster create NAME --from-backup {} --max-acu ACU", backup.id);
    output::fields([
        ("backup", backup.id.to_string()),
        ("cluster", format!("{} ({})", backup.cluster_name, backup.cluster)),
        ("engine", format!("{} {}", backup.engine, backup.engine_version)),
        ("state", backup.state.to_string()),
        ("error", or_blank(backup.error.as_ref())),
        ("made", kind(&backup)),
        ("started", or_blank(backup.started_at)),
        ("verified", or_blank(backup.verified_at)),
        ("size", or_blank(backup.size_bytes)),
        ("restore", or_blank((backup.state == BackupState::Available).then_some(restore))),
    ])
}
