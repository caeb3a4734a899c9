mod api;
mod fleet;
mod machine;
mod sql;

use std::fmt::Debug;
use std::time::{Duration, Instant};

pub use api::Api;
pub use fleet::{Fleet, LogsOnFailure, SMALL_ACU, tidepool};
pub use machine::{Daemon, Pid, given, has_root, scratch_dir};
pub use sql::{Database, Load, Session, Writer};

/// Far longer than anything takes. Tests do not time things; they only refuse to hang.
const DEADLINE: Duration = Duration::from_secs(90);

/// Polls until what `look` sees is `accepted`, and gives that.
#[track_caller]
pub fn until<T: Debug>(what: &str, mut look: impl FnMut() -> T, accepted: impl Fn(&T) -> bool) -> T {
    let began = Instant::now();
    loop {
        let seen = look();
        if accepted(&seen) {
            return seen;
        }
        assert!(began.elapsed() < DEADLINE, "gave up waiting for {what}; last saw {seen:#?}");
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
