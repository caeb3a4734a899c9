//! Looks all the time for a second engine on a volume, and for a host that has promised more than it has.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use procfs::process::Process;
use tidepool_model::Bytes;
use tidepool_platform::lock;
use tidepool_platform::process::ProcessIdentity;

use super::operator::Operator;
use crate::rig::*;
use crate::support::*;

/// host.acu times acu.memory.
const HOST_MEMORY: Bytes = Bytes::mib(5 * 512);

/// A process of an engine's that works in a volume's data, as the kernel tells it.
#[derive(Clone, Debug, PartialEq)]
pub struct Engine {
    pub process: ProcessIdentity,
    pub host: &'static str,
    pub volume: String,
    /// Not one of a postmaster's children.
    pub is_server: bool,
}

/// None once it has begun to end.
pub fn arguments(process: &ProcessIdentity) -> Vec<String> {
    Process::new(process.pid).and_then(|it| it.cmdline()).unwrap_or_default()
}

/// By volume.
pub fn engines(hosts: &[Arc<Machine>]) -> Vec<Engine> {
    let data_of = |pid| Process::new(pid).and_then(|it| it.cwd()).ok().filter(|dir| dir.ends_with("data"));
    let describe = |host, process: ProcessIdentity| {
        let (data, name) = (data_of(process.pid)?, arguments(&process).into_iter().next()?);
        // A postmaster's children rename themselves, but not at once.
        let is_child = || Process::new(process.pid).and_then(|it| it.stat()).is_ok_and(|it| data_of(it.ppid).is_some());
        let is_server = name.ends_with("mariadbd") || name.ends_with("/postgres") && !is_child();
        let volume = data.parent()?.file_name()?.to_str()?.to_owned();
        (is_server || name.starts_with("postgres:")).then_some(Engine { process, host, volume, is_server })
    };
    let mut all: Vec<Engine> = Vec::new();
    for host in hosts {
        all.extend(host.processes().into_iter().filter_map(|it| describe(host.name, it)));
    }
    all.sort_by_key(|it| (it.volume.clone(), it.process.pid));
    // A process that changes its cgroup may be listed twice.
    all.dedup_by_key(|it| it.process.pid);
    all
}

/// Two servers on one volume, or processes of two hosts.
fn rivals(engines: &[Engine]) -> Option<[&Engine; 2]> {
    let mut pairs =
        engines.iter().enumerate().flat_map(|(at, one)| engines[..at].iter().map(move |other| [one, other]));
    pairs
        .find(|[one, other]| one.volume == other.volume && (one.host != other.host || one.is_server && other.is_server))
}

/// The memory that the kernel would let a host's engines take.
fn bounds(host: &Machine) -> Bytes {
    let parent = host.group_of(INSTANCES);
    let groups = subgroups(&parent).into_iter().map(|instance| parent.child(&instance).child("engine"));
    let in_use = groups.filter(|group| group.processes().is_ok_and(|all| !all.is_empty()));
    Bytes(in_use.filter_map(|group| group.memory_limit().ok()).fold(0, |sum, limit| limit.0.saturating_add(sum)))
}

#[derive(Default)]
struct Seen {
    breaches: BTreeSet<String>,
    volumes: BTreeSet<String>,
    bounds: bool,
    reservations: bool,
    pause: bool,
}

pub struct Watch {
    seen: Arc<Mutex<Seen>>,
    _threads: [Repeating; 2],
}

impl Watch {
    pub fn begin(rig: &Rig, operator: &Operator) -> Self {
        let seen = Arc::new(Mutex::default());
        let (hosts, operator, [by_kernel, by_api]) = (rig.all("hosts"), operator.clone(), [seen.clone(), seen.clone()]);
        let _threads = [
            Repeating::every(Duration::from_millis(100), move || ask_the_kernel(&hosts, &by_kernel)),
            Repeating::every(Duration::from_millis(300), move || ask_the_fleet(&operator, &by_api)),
        ];
        Self { seen, _threads }
    }

    pub fn breaches(&self) -> Vec<String> {
        lock(&self.seen).breaches.iter().cloned().collect()
    }

    pub fn wait_for_a_pause(&self) {
        eventually("a cluster to have paused", || lock(&self.seen).pause);
    }

    /// That it was looking in the right places.
    pub fn assert_saw(&self, operator: &Operator) {
        let instances = until("the instances", || operator.items("/v1/instances"), Result::is_ok).unwrap();
        let seen = lock(&self.seen);
        assert!(seen.bounds && seen.reservations, "no bounds or no reservations were seen");
        for id in instances.iter().filter(|it| it["state"] == "running").map(|it| it["id"].as_str().unwrap()) {
            assert!(seen.volumes.contains(id), "no engine of {id} was seen");
        }
    }
}

/// One look is not of one instant, so what it finds counts only if a second finds it too.
fn ask_the_kernel(hosts: &[Arc<Machine>], seen: &Mutex<Seen>) {
    let mut found = engines(hosts);
    lock(seen).volumes.extend(found.iter().filter(|it| it.is_server).map(|it| it.volume.clone()));
    if rivals(&found).is_some() {
        let again = engines(hosts);
        found.retain(|it| again.contains(it));
        lock(seen).breaches.extend(rivals(&found).map(|pair| format!("two engines on one volume: {pair:?}")));
    }
    for host in hosts {
        let sum = bounds(host);
        lock(seen).bounds |= sum > Bytes::ZERO;
        if sum > HOST_MEMORY && bounds(host) > HOST_MEMORY {
            lock(seen).breaches.insert(format!("the engines of {} may take {sum}", host.name));
        }
    }
}

fn ask_the_fleet(operator: &Operator, seen: &Mutex<Seen>) {
    for host in operator.items("/v1/hosts").unwrap_or_default() {
        let [reserved, size] = ["reserved_acu", "capacity_acu"].map(|field| host[field].as_f64().unwrap());
        lock(seen).reservations |= reserved > 0.0;
        if reserved > size {
            lock(seen).breaches.insert(format!("{} has reserved {reserved} of {size} ACU", host["id"]));
        }
    }
    if !lock(seen).pause {
        let instances = operator.items("/v1/instances").unwrap_or_default();
        lock(seen).pause = instances.iter().any(|it| it["state"] == "paused");
    }
}

#[test]
fn rivals_are_two_servers_on_a_volume_or_what_is_left_of_one_on_another_host() {
    let process = ProcessIdentity::myself().unwrap();
    let engine =
        |host, volume: &str, is_server| Engine { process: process.clone(), host, volume: volume.into(), is_server };
    let has_rivals = |other| rivals(&[engine("first", "shop", true), other]).is_some();
    assert!(has_rivals(engine("first", "shop", true)) && has_rivals(engine("second", "shop", false)));
    assert!(!has_rivals(engine("first", "shop", false)) && !has_rivals(engine("second", "blog", true)));
}
