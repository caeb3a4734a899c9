use anyhow::Result;
use reqwest::Method;
use serde_json::{Value, json};
use tidepool_model::Span;
use tidepool_model::api::{Backup, BackupState};

use super::api::{is_not_found, parse};
use super::output::{self, Session, or_blank, or_dash};
use crate::wait::{AlwaysWaits, MayWait, Standing, Wait};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Back up a cluster while it serves, and wait until the backup is available.
    #[command(mut_arg("timeout", AlwaysWaits::at_most("24h")))]
    Create {
        cluster: String,
        /// Return once it has been asked for.
        #[arg(long, conflicts_with_all = ["wait", "timeout"])]
        no_wait: bool,
        #[command(flatten)]
        wait: AlwaysWaits,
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
    #[command(mut_arg("timeout", AlwaysWaits::at_most("24h")))]
    Verify {
        id: String,
        #[command(flatten)]
        wait: AlwaysWaits,
    },
    /// Delete a backup, for good.
    Delete {
        id: String,
        #[command(flatten)]
        wait: MayWait,
    },
}

pub fn run(command: Command, session: &Session) -> Result<()> {
    let api = &session.api;
    match command {
        Command::Create { cluster, no_wait, wait } => {
            let asked = api.call(Method::POST, &["clusters", &cluster, "backups"], &json!({}))?;
            if no_wait {
                return session.show(&asked, show);
            }
            follow(format!("backing up {cluster}"), asked, wait.timeout, session, |it| match it.state {
                BackupState::Waiting | BackupState::Running => Standing::Underway(format!("{} is {}", it.id, it.state)),
                _ => outcome(it),
            })
        }
        Command::Verify { id, wait } => {
            let asked = api.call(Method::POST, &["backups", &id, "verify"], &json!({}))?;
            let Backup { verified_at, state, .. } = parse(&asked)?;
            follow(format!("verifying {id}"), asked, wait.timeout, session, move |it| {
                let is_checked = it.error.is_some() || (it.verified_at, it.state) != (verified_at, state);
                if is_checked { outcome(it) } else { Standing::Underway("it is being read from the store".into()) }
            })
        }
        Command::Show { id } => session.show(&api.get(&["backups", &id], &[])?, show),
        Command::Delete { id, wait } => delete(id, wait, session),
        Command::List { cluster } => list(cluster, session),
    }
}

fn follow(
    doing: String,
    asked: Value,
    timeout: Option<Span>,
    session: &Session,
    standing: impl Fn(Backup) -> Standing + Send + 'static,
) -> Result<()> {
    let Backup { id, .. } = parse(&asked)?;
    let wait = Wait::new(doing, timeout, &format!("backup show {id}"))?;
    session.show_if_done(session.follow(wait, ["backups", id.as_str()], asked, standing), show)
}

/// Anything but a whole backup is a failure.
fn outcome(Backup { id, state, error, .. }: Backup) -> Standing {
    match (state, error) {
        (BackupState::Available, None) => Standing::Done,
        (BackupState::Available, Some(error)) => Standing::Failed(format!("{id}: {error}")),
        (_, error) => Standing::Failed(format!("{id}: {state}{}", or_blank(error.map(|it| format!(": {it}"))))),
    }
}

fn delete(id: String, wait: MayWait, session: &Session) -> Result<()> {
    let (api, asked) = (session.api.clone(), session.api.call(Method::DELETE, &["backups", &id], &json!({}))?);
    if !wait.is_asked() {
        return session.show(&asked, show);
    }
    let wait = Wait::new(format!("deleting {id}"), wait.timeout, &format!("backup show {id}"))?;
    let waited = wait.until(asked.clone(), move || match api.get(&["backups", &id], &[]) {
        Err(error) if is_not_found(&error) => Ok((asked.clone(), Standing::Done)),
        seen => {
            let seen = seen?;
            let phase = parse::<Backup>(&seen)?.error.unwrap_or("it is being removed from the store".into());
            Ok((seen, Standing::Underway(phase)))
        }
    });
    let is_gone = waited.outcome.is_ok();
    session.conclude(waited, |it: Backup| if is_gone { output::line(format!("Deleted {}.", it.id)) } else { show(it) })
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
