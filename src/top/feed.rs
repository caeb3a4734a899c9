//! Keeps looking at the fleet, on a thread of its own, so that keys work while a request hangs.

use std::sync::mpsc::{Sender, channel};
use std::time::{Duration, Instant};

use tidepool_model::HostId;
use tidepool_model::api::Instance;

use super::snapshot::{Documents, Snapshot, instances_of};
use crate::client::Api;

/// A fleet manager that answers slowly is left alone for this many times as long, up to `LONGEST_REST`.
const REST_FACTOR: u32 = 4;
pub const LONGEST_REST: Duration = Duration::from_secs(5);
/// A key that is held down passes many hosts, whose instances nobody wants.
const SETTLING: Duration = Duration::from_millis(60);

pub enum Update {
    Whole(Box<Snapshot>),
    Instances(HostId, Vec<Instance>),
    Failed(anyhow::Error),
}

/// Runs until `deliver` gives false. What it returns takes the host that the user has chosen.
pub fn start(
    api: Api,
    mut chosen: Option<HostId>,
    interval: Duration,
    deliver: impl Fn(Update) -> bool + Send + 'static,
) -> Sender<HostId> {
    let (choose, choices) = channel();
    // A host that is removed later is no error.
    let mut must_exist = chosen.clone();
    std::thread::spawn(move || {
        loop {
            let began = Instant::now();
            let snapshot = Documents::fetch(&api, chosen.as_ref()).and_then(|documents| {
                documents.check_host(must_exist.take().as_ref())?;
                Snapshot::read(documents).map(Box::new)
            });
            if !deliver(snapshot.map_or_else(Update::Failed, Update::Whole)) {
                return;
            }
            let due = Instant::now() + interval.max((began.elapsed() * REST_FACTOR).min(LONGEST_REST));
            while let Some(first) =
                due.checked_duration_since(Instant::now()).and_then(|it| choices.recv_timeout(it).ok())
            {
                std::thread::sleep(SETTLING);
                let host = chosen.insert(choices.try_iter().last().unwrap_or(first));
                deliver(instances_of(&api, host).map_or_else(Update::Failed, |it| Update::Instances(host.clone(), it)));
            }
        }
    });
    choose
}
