//! The baseline: `migrate` with QEMU's defaults. No encryption, no cgroup, no filter, no rate limit, and no handover.

use std::path::PathBuf;
use std::time::Duration;

use serde_json::{Value, json};
use tidepool_network::Namespace;
use tidepool_qemu::launcher::Launch;
use tidepool_qemu::{Monitor, RunState};

use crate::rig::{Bare, Guest, namespace_of};
use crate::support::*;

pub struct BareMoves {
    launch: Launch,
    volume: PathBuf,
    /// Where it goes next, and where it is.
    hosts: [(Namespace, String); 2],
    current: Option<Bare>,
    moves: u16,
}

impl BareMoves {
    /// Takes the fleet's own guest from it, with a first move that is not measured. The agents must be stopped.
    pub fn take_over(fleet: &Fleet, database: &Database) -> Self {
        let guest = Guest::only(database);
        let other = if guest.host == "host-1" { "host-2" } else { "host-1" };
        let hosts = [other, &guest.host].map(|host| {
            let address = fleet.api.get(&format!("/v1/hosts/{host}"))["hypervisor"]["address"].take();
            (namespace_of(fleet, &format!("host-agent {host}")), address.as_str().unwrap().to_owned())
        });
        for (namespace, _) in &hosts {
            namespace
                .batch("ip", "tuntap add bare mode tap vnet_hdr\nlink set bare mtu 1450 master tidepool0 up")
                .unwrap();
        }
        let mut this = Self { launch: guest.launch(), volume: fleet.volume(database), hosts, current: None, moves: 0 };
        let mut monitor = guest.monitor().unwrap();
        let plain = ["return-path", "late-block-activate"].map(|name| json!({"capability": name, "state": false}));
        monitor.call("migrate-set-capabilities", json!({"capabilities": plain})).unwrap();
        monitor.call("migrate-set-parameters", json!({"tls-creds": ""})).unwrap();
        this.move_from(monitor);
        guest.pid.kill();
        this
    }

    /// Gives the milliseconds for which QEMU says that the guest was frozen.
    pub fn move_once(&mut self) -> f64 {
        self.move_from(self.current.as_ref().unwrap().monitor())
    }

    fn move_from(&mut self, mut source: Monitor) -> f64 {
        self.moves += 1;
        let ((namespace, address), Launch { machine, init, .. }) = (&self.hosts[0], &self.launch);
        let uri = format!("tcp:{address}:{}", 4000 + self.moves);
        let next = Bare::start(machine, init, &self.volume, namespace, "bare", &["-incoming", &uri]);
        let mut destination = next.monitor();
        source.call("migrate", json!({"uri": uri})).unwrap();
        let ended = |it: &Value| it["status"] == "completed" || it["status"] == "failed";
        let migration = until("the copy", || source.ask("query-migrate").unwrap(), ended);
        assert_eq!(migration["status"], "completed", "{migration}");
        while destination.run_state().unwrap() != RunState::Running {
            std::thread::sleep(Duration::from_millis(5));
        }
        self.hosts.reverse();
        self.current = Some(next);
        migration["downtime"].as_f64().unwrap()
    }
}
