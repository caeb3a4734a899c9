//! The operator, who uses whichever fleet manager answers.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::rig::*;
use crate::support::*;

const PATIENCE: Duration = Duration::from_millis(1500);
const PROBE_EVERY: Duration = Duration::from_millis(100);
const REPLICATED: [&str; 2] = ["orders", "shop"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Change {
    Switchover,
    Move,
    Resize,
    Drain,
}

impl Change {
    pub const ALL: [Self; 4] = [Self::Switchover, Self::Move, Self::Resize, Self::Drain];
}

pub struct Leader {
    pub machine: Arc<Machine>,
    term: i64,
}

#[derive(Clone)]
pub struct Operator {
    managers: Vec<(Arc<Machine>, Api)>,
    hosts: Vec<Arc<Machine>>,
    gateways: usize,
    /// Which manager to ask first.
    turn: Arc<AtomicUsize>,
    fenced_hosts: Arc<AtomicUsize>,
}

pub fn one_of<T>(mut all: Vec<T>, pick: usize) -> T {
    all.swap_remove(pick % all.len())
}

pub fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

impl Operator {
    pub fn new(rig: &Rig) -> Self {
        let (managers, hosts) = (rig.all("managers").into_iter().zip(rig.apis()).collect(), rig.all("hosts"));
        Self {
            managers,
            hosts,
            gateways: rig.all("gateways").len(),
            turn: Arc::default(),
            fenced_hosts: Arc::default(),
        }
    }

    /// One try, at one manager.
    pub fn call(&self, route: &str, body: Option<Value>) -> Result<Value, String> {
        let turn = self.turn.load(Ordering::Relaxed);
        let request = self.managers[turn % self.managers.len()].1.request(route).timeout(PATIENCE);
        let reply = Api::send(if let Some(body) = body { request.json(&body) } else { request });
        assert_ne!(reply.status, 500, "{route}: {reply:?}");
        if matches!(reply.status, 0 | 503) {
            self.turn.store(turn + 1, Ordering::Relaxed);
        }
        if (200..300).contains(&reply.status) {
            Ok(reply.ok())
        } else {
            Err(format!("{} {}", reply.status, reply.text))
        }
    }

    pub fn items(&self, path: &str) -> Result<Vec<Value>, String> {
        self.call(&format!("GET {path}"), None).map(|page| list(&page["items"]).to_vec())
    }

    pub fn create(&self, name: &str, engine: EngineKind, mut fields: Value) -> Value {
        (fields["name"], fields["engine"], fields["max_acu"]) = (json!(name), json!(engine), json!(2));
        // The default is more than the disk, and would stay a pending change.
        fields["storage_limit_bytes"] = json!(2u64 << 30);
        self.managers[0].1.call("POST /v1/clusters", fields).ok()
    }

    /// Gives what was changed, or the refusal.
    pub fn change(&self, change: Change, pick: usize) -> Result<String, String> {
        let cluster = REPLICATED[pick % REPLICATED.len()];
        let id_from = |path| {
            let all = Some(self.items(path)?).filter(|all| !all.is_empty()).ok_or("there is none")?;
            Ok::<_, String>(one_of(all, pick)["id"].as_str().unwrap().to_owned())
        };
        let (route, body) = match change {
            Change::Switchover => (format!("POST /v1/clusters/{cluster}/switchover"), json!({})),
            Change::Move => {
                (format!("POST /v1/instances/{}/migrate", id_from("/v1/instances")?), json!({"force": true}))
            }
            Change::Resize => {
                let now = self.call(&format!("GET /v1/clusters/{cluster}"), None)?["min_acu"].as_f64();
                let others = [0.5, 1.0, 1.5].into_iter().filter(|acu| Some(*acu) != now).collect();
                (format!("PATCH /v1/clusters/{cluster}"), json!({"min_acu": one_of(others, pick / 2)}))
            }
            Change::Drain => (format!("POST /v1/hosts/{}/drain", id_from("/v1/hosts")?), json!({})),
        };
        self.call(&route, Some(body)).map(|_| route)
    }

    pub fn leader(&self) -> Leader {
        let leader = until("a leader", || self.call("GET /v1/leader", None), Result::is_ok).unwrap();
        let is_it = |machine: &Machine| leader["address"].as_str().unwrap().contains(&format!("{}:", machine.address));
        let (machine, _) = self.managers.iter().find(|(machine, _)| is_it(machine)).unwrap();
        Leader { machine: machine.clone(), term: leader["term"].as_i64().unwrap() }
    }

    /// When another leader first stored a change. The tries overlap, since one may wait long on the old leader.
    pub fn first_change_after(&self, old: &Leader) -> Instant {
        static QUOTA: AtomicUsize = AtomicUsize::new(1000);
        let (sender, stored) = mpsc::channel();
        let mut others = self.managers.iter().enumerate().filter(|(_, it)| it.0.name != old.machine.name).cycle();
        let probe = || {
            let (turn, (_, api)) = others.next().unwrap();
            let change = json!({"quota_acu": QUOTA.fetch_add(1, Ordering::Relaxed)});
            let (request, sender) = (api.request("PATCH /v1/tenants/default").json(&change), sender.clone());
            thread::spawn(move || (Api::send(request).status == 200).then(|| sender.send((Instant::now(), turn))));
            stored.recv_timeout(PROBE_EVERY).ok()
        };
        let (time, turn) = until("a new leader to store a change", probe, Option::is_some).unwrap();
        self.turn.store(turn, Ordering::Relaxed);
        assert!(self.leader().term > old.term, "{} was harmed, and yet stored a change", old.machine.name);
        time
    }

    /// Powers on the hosts that the fleet knows to be fenced, and ends cordons and drains. Gives each host's state.
    pub fn tend_hosts(&self, left_off: Option<&str>) -> Vec<(&'static str, String)> {
        let listed = self.items("/v1/hosts").unwrap_or_default();
        let tend = |host: &Arc<Machine>| {
            let state = listed.iter().find(|it| it["id"] == host.name).and_then(|it| it["state"].as_str());
            match state.filter(|_| left_off != Some(host.name)) {
                Some("fenced") => _ = self.fenced_hosts.fetch_add(host.lift_fence().into(), Ordering::Relaxed),
                Some("cordoned" | "draining" | "drained") => {
                    self.call(&format!("POST /v1/hosts/{}/uncordon", host.name), Some(json!({}))).ok();
                }
                _ => {}
            }
            (host.name, if host.is_on() { state.unwrap_or("unknown").into() } else { format!("off, {state:?}") })
        };
        self.hosts.iter().map(tend).collect()
    }

    pub fn fenced_hosts(&self) -> usize {
        self.fenced_hosts.load(Ordering::Relaxed)
    }

    pub fn wait_for_fence(&self, host: &str) {
        let look = || {
            self.tend_hosts(Some(host));
            self.call(&format!("GET /v1/hosts/{host}"), None).unwrap_or_default()
        };
        let fenced = until(&format!("{host} to be fenced"), look, |it| it["state"] == "fenced");
        assert_eq!(fenced["fenced_by"], "command");
        assert!(!self.hosts.iter().any(|it| it.name == host && it.is_on()), "{host} counts as fenced, but has power");
    }

    pub fn wait_for_parts(&self) {
        until(
            "every host to be ready",
            || self.tend_hosts(None),
            |hosts| hosts.iter().all(|(_, state)| state == "ready"),
        );
        let look = || self.items("/v1/gateways").unwrap_or_default();
        let ready = |groups: &[Value]| {
            groups.iter().flat_map(|it| list(&it["gateways"])).filter(|it| it["ready"] == true).count()
        };
        until("every gateway to be ready", look, |groups| ready(groups) == self.gateways);
        for (machine, api) in &self.managers {
            let look = || Api::send(api.request("GET /readyz").timeout(PATIENCE));
            until(&format!("{} to be ready", machine.name), look, |reply| reply.status == 200);
        }
    }

    /// Until each is available, with its readers, and with no change waiting.
    pub fn wait_for_clusters(&self) {
        let has_converged = |cluster: &Value| {
            let instances = list(&cluster["instances"]);
            cluster["status"] == "available"
                && list(&cluster["pending_changes"]).is_empty()
                && cluster["readers"] == instances.len() - 1
                && instances.iter().all(|it| it["state"] == "running" || it["state"] == "paused")
        };
        let look = || {
            self.tend_hosts(None);
            self.items("/v1/clusters")
        };
        until("every cluster to converge", look, |all| all.as_ref().is_ok_and(|all| all.iter().all(has_converged)))
            .unwrap();
    }

    pub fn print_state(&self) {
        for path in ["/v1/events?limit=100", "/v1/hosts", "/v1/instances"] {
            let ask = |(_, api): &(_, Api)| Api::send(api.request(&format!("GET {path}")).timeout(PATIENCE));
            let reply = self.managers.iter().map(ask).find(|reply| reply.status == 200);
            println!("--- {path}");
            list(&reply.map(Reply::ok).unwrap_or_default()["items"]).iter().rev().for_each(|item| println!("{item}"));
        }
    }
}
