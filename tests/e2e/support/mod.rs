mod api;
mod cluster;
mod failure;
mod fleet;
mod jobs;
mod machine;
mod moto;
mod parts;
mod ports;
mod sql;
mod state_server;
mod tools;
mod traffic;

use std::fmt::Debug;
use std::time::{Duration, Instant};

pub use api::{Api, Reply};
pub use failure::LogsOnFailure;
pub use fleet::{Fleet, SMALL_ACU, tidepool};
pub use jobs::{STAY, Subscription, merged};
pub use machine::{Daemon, Frozen, NOBODY, Pid, bytes_read, disk_limit, given, has_root, scratch_dir};
pub use moto::Moto;
pub use parts::{Manager, Part, Site};
pub use ports::{Port, PortBlock};
pub use sql::{Database, Session};
pub use state_server::StateServer;
pub use tidepool_model::EngineKind;
pub use tidepool_model::EngineKind::{MariaDb, Postgres};
pub use tools::{complaint_of, output_of};
pub use traffic::{Load, Writer};

/// Far longer than anything takes. Tests do not time things; they only refuse to hang.
fn deadline() -> Duration {
    let may_be_emulated = program_in_guest().is_some() || env!("CARGO_CRATE_NAME") == "guests";
    Duration::from_secs(if may_be_emulated { 600 } else { 90 })
}

/// Set for a test that itself runs in a guest, where the binary is elsewhere and everything may be emulated.
fn program_in_guest() -> Option<std::ffi::OsString> {
    std::env::var_os("TIDEPOOL_PROGRAM")
}

/// Polls until what `look` sees is `accepted`, and gives that.
#[track_caller]
pub fn until<T: Debug>(what: &str, look: impl FnMut() -> T, accepted: impl Fn(&T) -> bool) -> T {
    within(deadline(), what, look, accepted)
}

#[track_caller]
pub fn within<T: Debug>(limit: Duration, what: &str, mut look: impl FnMut() -> T, accepted: impl Fn(&T) -> bool) -> T {
    let began = Instant::now();
    loop {
        let seen = look();
        if accepted(&seen) {
            return seen;
        }
        assert!(began.elapsed() < limit, "gave up waiting for {what}; last saw {seen:#?}");
        std::thread::sleep(Duration::from_millis(40));
    }
}

#[track_caller]
pub fn eventually(what: &str, holds: impl FnMut() -> bool) {
    until(what, holds, |held| *held);
}

#[track_caller]
pub fn assert_mentions(text: impl ToString, expected: &str) {
    let text = text.to_string();
    assert!(text.contains(expected), "expected {expected:?} in: {text}");
}
