//! The fleet managers' own state. These commands go to the store, and not through the API.

use std::path::PathBuf;

use anyhow::Result;
use serde::Serialize;
use serde_json::json;
use tidepool_fleet_manager::transfer::{self, LostKey, Summary};

use crate::client::output;
use crate::configuration::Sources;

const AFTER_REKEY: &str = "Copy the new sealing.key to each other fleet manager. Each host and gateway must lose its \
    identity.json and join with a new token, and clients need the new authority.pem and their clusters' new \
    certificates.";

#[derive(clap::Subcommand)]
pub enum Command {
    /// Write the state to one file, while the fleet runs. It holds no sealing.key, and no cluster's data.
    Backup {
        file: PathBuf,
        #[command(flatten)]
        store: Store,
    },
    /// Fill an empty store from a backup. The directory must have the fleet's sealing.key.
    Restore {
        file: PathBuf,
        /// The sealing.key is lost too: replace it, as `state rekey` does.
        #[arg(long)]
        rekey: bool,
        #[command(flatten)]
        store: Store,
    },
    /// Move the state from SQLite in the directory to the empty store.url, with the fleet manager stopped.
    Move(Store),
    /// Replace a lost sealing.key, with every fleet manager stopped. Every part must then join again.
    Rekey(Store),
}

#[derive(clap::Args)]
pub struct Store {
    /// A fleet manager's state directory.
    #[arg(long)]
    dir: PathBuf,
    #[command(flatten)]
    sources: Sources,
}

pub fn run(command: Command, json: bool) -> Result<()> {
    let (Command::Backup { store, .. } | Command::Restore { store, .. } | Command::Move(store) | Command::Rekey(store)) =
        &command;
    let (dir, settings) = (&store.dir, &store.sources.settings()?.store);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    match &command {
        Command::Backup { file, .. } => {
            let copied = runtime.block_on(transfer::back_up(dir, settings, file))?;
            let advice = "It holds no sealing.key, which a restore needs: keep a copy of that apart.";
            show(json, &copied, format!("Wrote {} to {}.\n{advice}", describe(&copied), file.display()))
        }
        Command::Restore { file, rekey, .. } => {
            let lost_key = if *rekey { LostKey::Replace } else { LostKey::Refuse };
            let copied = runtime.block_on(transfer::restore(dir, settings, file, lost_key))?;
            let advice = if *rekey { AFTER_REKEY } else { "Start the fleet managers." };
            let undone = "Revoke again any token that was revoked since.";
            show(json, &copied, format!("Restored {}, as of {}. {undone}\n{advice}", describe(&copied), copied.made_at))
        }
        Command::Move(_) => {
            let copied = runtime.block_on(transfer::move_to_postgres(dir, settings))?;
            let advice = "Start the fleet manager with the same store.url. fleet.db is now fleet.db.moved.";
            show(json, &copied, format!("Moved {} to PostgreSQL.\n{advice}", describe(&copied)))
        }
        Command::Rekey(_) => {
            let fleet = runtime.block_on(transfer::rekey(dir, settings))?;
            show(json, &json!({ "fleet": fleet }), format!("The fleet {fleet} has a new key.\n{AFTER_REKEY}"))
        }
    }
}

fn describe(Summary { fleet, rows, .. }: &Summary) -> String {
    format!("{rows} rows of the fleet {fleet}")
}

fn show(json: bool, document: &impl Serialize, for_people: String) -> Result<()> {
    if json { output::json(document) } else { output::line(for_people) }
}
