//! The first process of a guest. It runs the same instance manager as a host does, and passes its lines through.
//!
//! ```text
//! host agent <-- virtio-serial --> this process <-- socket --> instance manager --> engine
//! ```
//!
//! A guest outlives upgrades of its hosts, so what it reads here must stay readable.

mod machine;
mod port;
mod supervisor;
mod upkeep;

use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use tidepool_model::EngineKind;
use tidepool_model::protocol::host::InstalledEngine;

use self::port::Port;
use self::supervisor::Supervisor;
use crate::{Plan, RunDir};

/// The hidden subcommand that calls [`run`].
pub const SUBCOMMAND: &str = "guest-init";
/// Where a guest has its volume.
pub const VOLUME: &str = "/volume";
/// The engine's, in every guest.
pub const UID: u32 = 1000;
const RUN_DIR: &str = "/run/instance";

pub fn server(installed: &InstalledEngine) -> PathBuf {
    match installed.engine {
        EngineKind::MariaDb => "/usr/sbin/mariadbd".into(),
        EngineKind::Postgres => format!("/usr/lib/postgresql/{}/bin/postgres", installed.major()).into(),
    }
}

/// An empty database.
pub fn template(engine: EngineKind) -> PathBuf {
    format!("/usr/share/tidepool-{engine}").into()
}

/// The first line of each of the agent's connections, since a serial port does not show where one ends.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Preamble {
    /// The plan counts only for a guest that has just booted.
    Greeting { plan: Option<Box<Plan>> },
}

/// It begins by ending any line that the last agent left unfinished.
pub fn greeting(plan: Option<Plan>) -> io::Result<String> {
    Ok(format!("\n{}\n", serde_json::to_string(&Preamble::Greeting { plan: plan.map(Box::new) })?))
}

/// Powers the guest off once its engine has ended.
pub fn run() -> io::Result<()> {
    if std::process::id() != 1 {
        return Err(io::Error::other("this runs only as the first process of a guest"));
    }
    let dir = RunDir::new(Path::new(RUN_DIR));
    let outcome = machine::mount_system(&dir).and_then(|()| {
        let mut port = Port::open()?;
        let plan = machine::set_up(port.wait_for_plan()?)?;
        Supervisor::start(dir, plan, port)?.run()
    });
    if let Err(error) = outcome {
        eprintln!("error: {error}");
    }
    machine::power_off()
}
