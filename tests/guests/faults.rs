//! Something dies in the middle of a live move. There are never two running copies, and no acknowledged row is lost.

use std::fs::File;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use nix::sys::signal::Signal;
use serde_json::{Value, json};
use tidepool_network::UPLINK;

use crate::rig::*;
use crate::support::*;

/// Slow enough that each phase of the copy can be caught.
const FLAGS: &str = "--hosts 2 --host-acu 4 --set host.move_bandwidth=80MiB --set fleet.silent_after=60s";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Moment {
    Reserving,
    CopyingVolume,
    CopyingMemory,
    /// The source has stopped the guest, and not yet handed it over.
    Frozen,
    Cancelling,
    /// Just past the point of no return: the destination has not heard.
    HandedOver,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    SourceQemu,
    DestinationQemu,
    SourceAgent,
    DestinationAgent,
    Link,
    FleetManager,
}

use {Fault::*, Moment::*};

const FAULTS: [Fault; 6] = [SourceQemu, DestinationQemu, SourceAgent, DestinationAgent, Link, FleetManager];

struct Move<'a> {
    fleet: &'a Fleet,
    shop: &'a Database,
    from: String,
    to: String,
    /// The agent that is stopped, to hold the move where it is.
    held: Option<Pid>,
}

impl<'a> Move<'a> {
    fn bring_to(moment: Moment, fleet: &'a Fleet, shop: &'a Database) -> Self {
        fleet.api.wait_for_instance(shop, "it to run", |instance| instance["state"] == "running");
        let source = Guest::only(shop);
        let to = if source.host == "host-1" { "host-2" } else { "host-1" }.to_owned();
        let mut this = Self { fleet, shop, from: source.host.clone(), to, held: None };
        if moment == Reserving {
            this.hold(&this.to.clone());
        }
        assert_eq!(fleet.api.migrate(shop, json!({})).ok()["live"], true);
        match moment {
            Reserving => return this,
            CopyingVolume => {
                drop(until("the mirror", || source.ask("query-jobs"), |jobs| jobs[0]["status"] == "running"))
            }
            _ => eventually("the copy", || source.ask("query-migrate")["status"] == "active" && source.is_running()),
        }
        match moment {
            Frozen => {
                this.hold(&source.host);
                // As the agent would, in time.
                source.monitor().unwrap().call("migrate-set-parameters", json!({"downtime-limit": 300})).unwrap();
                eventually("the guest to freeze", || !source.is_running());
            }
            Cancelling => {
                this.hold(&source.host);
                Guest::on(&this.to, shop).unwrap().pid.kill();
                this.wait_for_phase("cancelling");
            }
            HandedOver => {
                // The source waits for this lock, just after it has seen that the destination is there.
                let lock = File::open(source.launch().volume.join("lock")).unwrap();
                lock.lock().unwrap();
                let number = fleet.api.items("/v1/migrations")[0]["id"].as_str().unwrap().replace("mv_", "");
                let log = || std::fs::read_to_string(fleet.dir.join(format!("logs/{}.log", source.host))).unwrap();
                eventually("the handover", || log().contains(&format!("handing over passage={number}\n")));
                this.hold(&this.to.clone());
                drop(lock);
                this.wait_for_phase("starting");
            }
            _ => {}
        }
        this
    }

    fn agent(&self, host: &str) -> Pid {
        self.fleet.part(&format!("host-agent {host}"))
    }

    fn hold(&mut self, host: &str) {
        self.held.insert(self.agent(host)).signal(Signal::SIGSTOP);
    }

    fn wait_for_phase(&self, phase: &str) {
        until(phase, || self.fleet.api.items("/v1/migrations").remove(0), |newest| newest["phase"] == phase);
    }

    /// Gives the move as it ended.
    fn suffer(&mut self, fault: Fault) -> Value {
        let kill_guest = |host| Guest::on(host, self.shop).inspect(|guest| guest.pid.kill());
        let link = namespace_of(self.fleet, &format!("host-agent {}", self.to));
        match fault {
            SourceQemu => drop(kill_guest(&self.from)),
            DestinationQemu => drop(kill_guest(&self.to)),
            SourceAgent => self.agent(&self.from).kill(),
            DestinationAgent => self.agent(&self.to).kill(),
            Link => drop(link.batch("ip", &format!("link set {UPLINK} down")).unwrap()),
            FleetManager => self.fleet.part("fleet-manager").kill(),
        }
        self.release();
        let ended = self.fleet.api.wait_for_move();
        link.batch("ip", &format!("link set {UPLINK} up")).unwrap();
        ended
    }

    fn release(&mut self) {
        self.held.take().filter(|agent| agent.is_alive()).inspect(|agent| agent.signal(Signal::SIGCONT));
    }
}

impl Drop for Move<'_> {
    fn drop(&mut self) {
        self.release();
    }
}

/// Two cannot be asked at once, so one that runs both before and after another does is taken to have run with it.
fn watch_for_two_copies(shop: &Database, ended: &AtomicBool) -> usize {
    let mut pairs_seen = 0;
    while !ended.load(Ordering::Relaxed) {
        if let [first, second] = &Guest::all(shop)[..] {
            assert!(!(first.is_running() && second.is_running() && first.is_running()), "two copies are running");
            pairs_seen += 1;
        }
        std::thread::sleep(Duration::from_millis(20));
    }
    pairs_seen
}

struct SetOnDrop<'a>(&'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

fn survive(flags: &str, cases: impl IntoIterator<Item = (Moment, Fault)>) {
    // It fails the same moves on purpose.
    let Some(fleet) = guest_fleet(&format!("{FLAGS} --set recovery.failures_per_pairing=1000 {flags}")) else { return };
    let shop = fleet.api.running("shop", 1.5, 1.5);
    shop.fill(tidepool_model::Bytes::mib(8));
    let (writer, ended) = (Writer::start(&shop), AtomicBool::new(false));
    std::thread::scope(|scope| {
        let (watcher, end_watch) = (scope.spawn(|| watch_for_two_copies(&shop, &ended)), SetOnDrop(&ended));
        for (moment, fault) in cases {
            println!("{fault:?} while {moment:?}");
            let mut session = shop.connect().begin_work();
            let mut moving = Move::bring_to(moment, &fleet, &shop);
            let outcome = moving.suffer(fault);
            println!("  {}: {}", outcome["phase"], outcome["error"]);
            // An agent or the fleet manager that dies before the copy begins is no reason to give up.
            let harmless = moment == Reserving && [DestinationQemu, DestinationAgent, FleetManager].contains(&fault);
            assert!(!harmless || outcome["phase"] == "completed", "{outcome}");
            let home = match outcome["phase"].as_str().unwrap() {
                "completed" if moment != Cancelling => &moving.to,
                "cancelled" if moment != HandedOver => &moving.from,
                _ => panic!("{outcome}"),
            };
            writer.wait_for_more();
            assert_eq!((&fleet.api.host_of(&shop), &Guest::only(&shop).host), (home, home));
            // Only the death of the one copy that may run costs a restart.
            if fault != if moment == HandedOver { DestinationQemu } else { SourceQemu } {
                session.assert_work_goes_on();
            }
            let reserved =
                |hosts: &Vec<Value>| hosts.iter().map(|host| host["reserved_acu"].as_f64().unwrap()).sum::<f64>();
            until("one reservation", || fleet.api.items("/v1/hosts"), |hosts| reserved(hosts) == 1.5);
            let volumes = [fleet.dir.clone(), fleet.dir.join("hosts/host-1"), fleet.dir.join("hosts/host-2")];
            eventually("one volume", || {
                volumes.iter().filter(|it| it.join("volumes").join(&shop.instance).exists()).count() == 1
            });
        }
        drop(end_watch);
        assert!(watcher.join().unwrap() > 0);
    });
    // So that the rows are read from the disk.
    Guest::only(&shop).pid.kill();
    writer.assert_nothing_lost();
    let (_, _, _, verdict): (String, String, String, String) = shop.connect().one("CHECK TABLE ledger");
    assert_eq!(verdict, "OK");
}

#[test]
fn a_case_of_each_fault() {
    let cases = [
        (CopyingMemory, Link),
        (Frozen, SourceAgent),
        (HandedOver, DestinationAgent),
        (CopyingMemory, DestinationQemu),
        (Frozen, SourceQemu),
    ];
    survive("", cases);
}

#[test]
fn a_guest_is_not_handed_to_an_agent_that_does_not_answer_and_needs_no_fleet_manager_for_one_that_does() {
    let Some(fleet) = guest_fleet(&format!("{FLAGS} --local-disks")) else { return };
    let shop = fleet.api.running("shop", 1.5, 1.5);
    let mut session = shop.connect().begin_work();
    let mut moving = Move::bring_to(CopyingMemory, &fleet, &shop);
    moving.hold("host-2");
    let given_up = fleet.api.wait_for_move();
    assert_eq!(given_up["phase"], "cancelled");
    assert_mentions(&given_up["error"], "cannot reach host-2");
    session.assert_work_goes_on();
    drop(moving);

    let _moving = Move::bring_to(CopyingMemory, &fleet, &shop);
    fleet.begin_outage("fleet-manager");
    until("the handover", || Guest::all(&shop), |guests| matches!(&guests[..], [only] if only.host == "host-2"));
    session.assert_work_goes_on();
    assert_eq!(shop.connect().one::<u8>("SELECT 1"), 1);
    fleet.end_outage();
    assert_eq!(fleet.api.wait_for_move()["phase"], "completed");
}

fn every_fault_at(moments: &[Moment]) -> impl Iterator<Item = (Moment, Fault)> {
    moments.iter().flat_map(|moment| FAULTS.map(|fault| (*moment, fault)))
}

#[test]
#[ignore = "a long matrix"]
fn every_fault_in_every_phase_on_shared_storage() {
    survive("", every_fault_at(&[Reserving, CopyingMemory, Frozen, Cancelling, HandedOver]));
}

#[test]
#[ignore = "a long matrix"]
fn every_fault_in_every_phase_between_local_disks() {
    survive(
        "--local-disks",
        every_fault_at(&[Reserving, CopyingVolume, CopyingMemory, Frozen, Cancelling, HandedOver]),
    );
}

/// QEMU can miss writes under emulation, unless the guest's memory is laid out as `Machine` does it.
#[test]
#[ignore = "a long matrix"]
fn memory_arrives_as_it_was() {
    let Some(fleet) = guest_fleet(FLAGS) else { return };
    let shop = fleet.api.running("shop", 1.5, 1.5);
    for round in 0..12 {
        // An idle guest keeps its address translations longest, which is where writes are missed.
        let _load = (round % 3 == 0).then(|| Load::memory(&shop));
        let mut moving = Move::bring_to(CopyingMemory, &fleet, &shop);
        let [source, destination] = [&moving.from, &moving.to].map(|host| Guest::on(host, &shop).unwrap());
        moving.hold(&source.host);
        // Writes are missed between passes, so there should be many.
        let mut limit = 0;
        eventually("the copy to end", || {
            let copy = source.ask("query-migrate");
            limit += u64::from(copy["ram"]["dirty-sync-count"].as_u64() > Some(2) || limit == 0) * (1 + limit / 4);
            source.monitor().unwrap().call("migrate-set-parameters", json!({"downtime-limit": limit})).unwrap();
            copy["status"] == "completed"
        });
        let (sent, arrived) = (source.memory(), destination.memory());
        // A free page may have been given back to the host after it was sent.
        let differs = |(sent, arrived): &(&[u8], &[u8])| sent != arrived && *sent != [0; 4096];
        assert_eq!(sent.chunks(4096).zip(arrived.chunks(4096)).filter(differs).count(), 0);
        moving.release();
        fleet.api.wait_for_move();
    }
}
