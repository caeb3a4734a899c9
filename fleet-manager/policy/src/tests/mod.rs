mod kin;
mod large_fleets;
mod outlook;
mod restraint;
mod size;

use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tidepool_model::protocol::host::{Hypervisor, InstalledEngine};
use tidepool_model::settings::{Accelerator, PolicyName, Settings};
use tidepool_model::{Acu, Bytes, EngineKind, PerResource, Timestamp};

use super::*;

const NOW: Timestamp = Timestamp(1_000_000);

fn settings(policy: PolicyName) -> Settings {
    let mut settings = Settings::default();
    settings.moves.per_host = 2;
    (settings.fleet.policy, settings.fleet.hot_threshold, settings.fleet.critical_threshold) = (policy, 0.85, 0.95);
    settings
}

fn aurora() -> Settings {
    settings(PolicyName::Aurora)
}

/// Each with the most that it leaves reserved on a host.
fn policies() -> impl Strategy<Value = (Settings, Acu)> {
    prop_oneof![Just((aurora(), Acu::whole(17))), Just((settings(PolicyName::Tidepool), Acu::whole(19)))]
}

/// A host of 20 ACU, hot above 17.
fn host(number: usize) -> Host {
    Host {
        id: format!("h{number}").parse().unwrap(),
        size: Acu::whole(20),
        limits: PerResource::from_fn(|_| Acu::whole(20)),
        alive: true,
        schedule: Schedule::Open,
        storage_domain: "shared".into(),
        failure_domain: format!("rack{number}"),
        engines: vec![EngineKind::MariaDb],
        versions: Vec::new(),
        free_disk: Bytes::gib(100),
        hypervisor: None,
        move_bandwidth: Bytes::mib(200),
        failed_lately: false,
    }
}

fn instance(name: &str, on: Option<usize>, acu: u32) -> Instance {
    Instance {
        id: name.parse().unwrap(),
        cluster: name.parse().unwrap(),
        engine: EngineKind::MariaDb,
        version: None,
        storage_domain: on.map(|_| "shared".into()),
        host: on.map(|number| host(number).id),
        moving_to: None,
        departing: false,
        reserved: Acu::whole(acu),
        capacity: Acu::whole(acu),
        wanted: Acu::whole(acu),
        max: Acu::whole(acu),
        used: PerResource::default(),
        connections: 0,
        activity: Activity::Awake,
        dirtied: Bytes::ZERO,
        volume: Bytes::ZERO,
        reader: false,
        opted_out: false,
        can_converge: true,
        moves: 0,
        moved_at: None,
        move_failed_at: None,
        shunned: Vec::new(),
    }
}

fn snapshot(hosts: usize, instances: impl IntoIterator<Item = Instance>) -> Snapshot {
    Snapshot { now: NOW, hosts: (0..hosts).map(host).collect(), instances: instances.into_iter().collect() }
}

fn round(snapshot: Snapshot) -> Round {
    Fleet::new(snapshot, &aurora()).round()
}

fn moves(round: &Round) -> Vec<String> {
    round.moves.iter().map(|planned| format!("{} to {}", planned.instance, planned.to.host)).collect()
}

fn place(snapshot: Snapshot) -> Result<String, String> {
    let placed = Fleet::new(snapshot, &aurora()).place(&"new".parse().unwrap());
    placed.map(|placement| placement.host.to_string()).map_err(|stuck| stuck.reason)
}

#[test]
fn a_new_instance_goes_to_the_fullest_host_that_stays_cool() {
    let residents = [instance("a", Some(0), 16), instance("b", Some(1), 10), instance("c", Some(2), 2)];
    assert_eq!(place(snapshot(4, residents.into_iter().chain([instance("new", None, 2)]))).unwrap(), "h1");
}

#[test]
fn of_two_equally_full_hosts_the_better_balanced_wins() {
    let cpu_bound =
        Instance { used: PerResource { cpu: Acu::whole(10), ..PerResource::default() }, ..instance("a", Some(0), 10) };
    let even = Instance { used: PerResource::from_fn(|_| Acu::whole(8)), ..instance("b", Some(1), 10) };
    assert_eq!(place(snapshot(2, [cpu_bound, even, instance("new", None, 1)])).unwrap(), "h1");
}

#[test]
fn a_cluster_is_spread_over_hosts_and_failure_domains_before_fit_counts() {
    let writer = Instance { cluster: "new".parse().unwrap(), ..instance("writer", Some(0), 10) };
    let mut fleet = snapshot(3, [writer, instance("b", Some(1), 10), instance("new", None, 1)]);
    fleet.hosts[1].failure_domain = "rack0".into();
    assert_eq!(place(fleet).unwrap(), "h2");
}

#[test]
fn an_instance_that_would_make_any_host_hot_gets_an_empty_one() {
    assert_eq!(place(snapshot(2, [instance("a", Some(0), 1), instance("new", None, 19)])).unwrap(), "h1");
}

#[test]
fn what_cannot_be_placed_says_which_rules_stopped_it() {
    let mut fleet = snapshot(3, [instance("a", Some(0), 16), instance("new", None, 8)]);
    (fleet.hosts[1].alive, fleet.hosts[2].schedule) = (false, Schedule::Cordoned);
    let expected =
        "no host can take 8 ACU: cordoned or draining (1); too little unreserved capacity (1); not heard from (1)";
    assert_eq!(place(fleet.clone()).unwrap_err(), expected);
    fleet.hosts.reverse();
    assert_eq!(place(fleet).unwrap_err(), expected, "whichever host joined first");
}

#[test]
fn an_instance_goes_only_to_a_host_with_its_major_version() {
    let placed = |version: Option<&str>| {
        let new = Instance { version: version.map(Into::into), ..instance("new", None, 1) };
        let mut fleet = snapshot(2, [new]);
        for (host, version) in fleet.hosts.iter_mut().zip(["10.11.6", "11.4.2"]) {
            host.versions = vec![InstalledEngine { engine: EngineKind::MariaDb, version: version.into() }];
        }
        place(fleet)
    };
    assert_eq!([None, Some("10.11"), Some("11.4")].map(|it| placed(it).unwrap()), ["h0", "h0", "h1"]);
    assert!(placed(Some("10.1")).unwrap_err().ends_with("lacks the cluster's major version of the engine (2)"));
}

#[test]
fn the_largest_leaves_a_hot_host_unless_it_has_connections_to_break() {
    let residents = |connections| {
        [
            Instance { connections, ..instance("large", Some(0), 12) },
            instance("middle", Some(0), 4),
            instance("small", Some(0), 2),
        ]
    };
    assert_eq!(moves(&round(snapshot(2, residents(0)))), ["large to h1"]);
    let gentle = round(snapshot(2, residents(3)));
    assert_eq!(moves(&gentle), ["middle to h1"]);
    let reason = &gentle.moves[0].to.reason;
    assert!(reason.starts_with("h0 is hot, with 18 of 20 ACU reserved (90%), above 85%."), "{reason}");
}

#[test]
fn measured_network_is_heat_and_its_cause_is_what_moves() {
    let chatty = |name| Instance {
        used: PerResource { network: Acu::whole(9), ..PerResource::default() },
        ..instance(name, Some(0), 1)
    };
    let relieved = round(snapshot(2, [chatty("a"), chatty("b"), instance("quiet", Some(0), 10)]));
    assert_eq!(moves(&relieved), ["a to h1"]);
    assert!(relieved.moves[0].to.reason.contains("network at 90%"));
}

#[test]
fn what_is_already_leaving_is_not_heat() {
    let leaving = Instance { moving_to: Some((host(1).id, Acu::whole(4))), ..instance("a", Some(0), 4) };
    assert_eq!(round(snapshot(2, [leaving, instance("b", Some(0), 15)])), Round::default());
}

#[test]
fn a_host_without_bandwidth_rations_and_waits() {
    let leaving = |name| Instance { moving_to: Some((host(1).id, Acu::whole(1))), ..instance(name, Some(0), 1) };
    let waiting =
        round(snapshot(3, [leaving("a"), leaving("b"), instance("c", Some(0), 9), instance("d", Some(0), 9)]));
    assert_eq!((waiting.moves.len(), waiting.ration), (0, BTreeSet::from([host(0).id])));
}

#[test]
fn a_hot_host_that_nothing_can_leave_records_each_rule() {
    let stuck = round(snapshot(
        2,
        [
            Instance { opted_out: true, ..instance("a", Some(0), 2) },
            Instance { moved_at: Some(NOW), ..instance("b", Some(0), 2) },
            instance("c", Some(0), 15),
            instance("d", Some(1), 10),
        ],
    ));
    let decision = &stuck.stuck[&host(0).id].decision;
    let rules = &decision.instances.as_ref().unwrap().filtered;
    let rules: Vec<_> = rules.iter().map(|rule| format!("{} {}", rule.rule, rule.examples[0])).collect();
    assert_eq!(rules, ["moved_lately b", "no_destination c", "opted_out a"]);
    assert_eq!(decision.destinations.as_ref().unwrap().filtered[0].rule, "no_room");
}

#[test]
fn a_drain_moves_even_what_moved_lately_but_not_what_opted_out() {
    let residents = [
        Instance { moved_at: Some(NOW), ..instance("a", Some(0), 1) },
        Instance { opted_out: true, ..instance("b", Some(0), 1) },
    ];
    let mut fleet = snapshot(2, residents);
    fleet.hosts[0].schedule = Schedule::Draining;
    let drain = round(fleet);
    assert_eq!(moves(&drain), ["a to h1"]);
    assert!(drain.stuck[&host(0).id].reason.contains("opted out"));
}

#[test]
fn a_paused_instance_is_drained_but_is_no_relief() {
    let fleet =
        || snapshot(2, [instance("paused", Some(0), 0), Instance { opted_out: true, ..instance("a", Some(0), 19) }]);
    assert_eq!(moves(&round(fleet())), [""; 0]);
    let mut draining = fleet();
    draining.hosts[0].schedule = Schedule::Draining;
    draining.instances.pop();
    assert_eq!(moves(&round(draining)), ["paused to h1"]);
}

fn fleets() -> impl Strategy<Value = Snapshot> {
    let rarely = || prop::bool::weighted(0.15);
    let hosts = prop::collection::vec((rarely(), 0..8u8, rarely()), 2..8);
    let instances = prop::collection::vec((0..9usize, 1..12u32, 0..12u32, rarely(), rarely(), 0..3u32), 0..40);
    (hosts, instances).prop_map(|(hosts, instances)| {
        let mut fleet = snapshot(hosts.len(), []);
        for (host, (silent, schedule, elsewhere)) in fleet.hosts.iter_mut().zip(hosts) {
            host.alive = !silent;
            host.schedule =
                [Schedule::Cordoned, Schedule::Draining].get(usize::from(schedule)).copied().unwrap_or(Schedule::Open);
            host.storage_domain = if elsewhere { "other" } else { "shared" }.into();
        }
        for (number, (on, acu, network, opted_out, moved, connections)) in instances.into_iter().enumerate() {
            let on =
                (on < fleet.hosts.len() && reserved_on(&fleet, on) + Acu::whole(acu) <= Acu::whole(20)).then_some(on);
            fleet.instances.push(Instance {
                storage_domain: on.map(|on| fleet.hosts[on].storage_domain.clone()),
                used: PerResource { network: Acu::whole(network.min(acu)), ..PerResource::default() },
                opted_out,
                moved_at: moved.then_some(NOW),
                connections,
                ..instance(&format!("i{number}"), on, acu)
            });
        }
        fleet
    })
}

/// With how many hosts were considered for it.
fn outline(planned: &Move) -> (String, usize) {
    let considered = planned.to.decision.destinations.as_ref().unwrap().considered;
    (format!("{} to {} by {:?}", planned.instance, planned.to.host, planned.to.way), considered)
}

fn reserved_on(fleet: &Snapshot, number: usize) -> Acu {
    fleet.instances.iter().filter(|it| it.host == Some(host(number).id)).map(|it| it.reserved).sum()
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 300, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn no_round_overfills_a_host_or_moves_what_must_stay(fleet in fleets(), (settings, most) in policies()) {
        let mut planner = Fleet::new(fleet.clone(), &settings);
        let planned = planner.round();
        let pending = fleet.instances.iter().filter(|it| it.host.is_none());
        let placed: Vec<_> = pending.filter_map(|it| planner.place(&it.id).ok()).collect();

        for (number, host) in fleet.hosts.iter().enumerate() {
            let arrivals = planned.moves.iter().map(|planned| &planned.to).chain(&placed).filter(|to| to.host == host.id);
            let arrivals: Vec<_> = arrivals.map(|to| to.reserve).collect();
            // What leaves is freed last, so it still counts.
            let (before, arriving) = (reserved_on(&fleet, number), arrivals.iter().copied().sum::<Acu>());
            prop_assert!(before + arriving <= host.size);
            if !arrivals.is_empty() {
                prop_assert!(host.alive && host.schedule == Schedule::Open);
                prop_assert!(before + arriving <= most, "no host is left needing relief");
            }
            let involved = planned.moves.iter().filter(|it| it.from == host.id || it.to.host == host.id).count();
            prop_assert!(involved <= 2);
        }
        let mut moved = BTreeSet::new();
        for Move { instance, from, to } in &planned.moves {
            let instance = fleet.instances.iter().find(|it| it.id == *instance).unwrap();
            let [source, destination] = [from, &to.host].map(|id| fleet.hosts.iter().find(|it| it.id == *id).unwrap());
            prop_assert!(moved.insert(&instance.id) && !instance.opted_out && from != &to.host && source.alive);
            prop_assert!(instance.moved_at.is_none() || source.schedule == Schedule::Draining);
            let mut domain = fleet.hosts.iter().filter(|it| it.storage_domain == source.storage_domain);
            let is_given_up = domain.all(|it| it.schedule == Schedule::Draining);
            prop_assert_eq!(to.way == Way::Restart, source.storage_domain == destination.storage_domain);
            prop_assert!(to.way == Way::Restart || is_given_up);
            prop_assert_eq!(&to.decision.instances.as_ref().unwrap().ranked[0].id, instance.id.as_str());
            prop_assert!(!fleet.instances.iter().any(|other| to.reason.contains(other.id.as_str())));
        }
    }

    #[test]
    fn every_hot_host_is_relieved_or_explained(fleet in fleets(), (settings, most) in policies()) {
        let planned = Fleet::new(fleet.clone(), &settings).round();
        for (number, host) in fleet.hosts.iter().enumerate().filter(|(_, host)| host.alive) {
            let leaving: Acu = planned.moves.iter().filter(|it| it.from == host.id).map(|it| it.to.reserve).sum();
            let explained = planned.stuck.contains_key(&host.id) || planned.ration.contains(&host.id);
            let busy = planned.moves.iter().filter(|it| it.from == host.id || it.to.host == host.id).count() == 2;
            let waits_its_turn = busy && settings.fleet.policy == PolicyName::Tidepool;
            prop_assert!(reserved_on(&fleet, number) - leaving <= most || explained || waits_its_turn);
        }
    }

    #[test]
    fn the_order_of_a_snapshot_changes_no_move(fleet in fleets(), (settings, _) in policies()) {
        let mut reversed = fleet.clone();
        reversed.hosts.reverse();
        reversed.instances.reverse();
        prop_assert_eq!(moves(&Fleet::new(fleet, &settings).round()), moves(&Fleet::new(reversed, &settings).round()));
    }

    #[test]
    fn a_fleet_that_is_told_of_changes_decides_as_a_new_one_would(before in fleets(), after in fleets()) {
        let mut told = Fleet::new(before.clone(), &aurora());
        told.round();
        told.refresh(snapshot(1, []));
        told.refresh(before);
        told.refresh(after.clone());
        for (id, heat) in after.heats() {
            prop_assert_eq!(told.heat(&id), Some(heat));
        }
        prop_assert_eq!(told.round().moves.iter().map(outline).collect::<Vec<_>>(), round(after).moves.iter().map(outline).collect::<Vec<_>>());
    }
}

/// With 100 MiB a second for each move.
fn with_guests(mut snapshot: Snapshot) -> Snapshot {
    let (accelerator, address) = (Accelerator::Kvm, [10, 0, 0, 1].into());
    let hypervisor = Hypervisor { version: [10, 1, 2], accelerator, cpu: "EPYC".into(), cannot_migrate: None, address };
    snapshot.hosts.iter_mut().for_each(|host| host.hypervisor = Some(hypervisor.clone()));
    snapshot
}

#[test]
fn a_guest_moves_live_where_it_can_go_on_and_by_a_restart_only_if_that_breaks_nothing_or_is_forced() {
    let live = |mib, mirror| Ok(Way::Live { bandwidth: Bytes::mib(mib), mirror });
    fn qemu(host: &mut Host) -> &mut Hypervisor {
        host.hypervisor.as_mut().unwrap()
    }
    type Change = fn(&mut Host);
    let (local, other_cpu): (Change, Change) =
        (|it| it.storage_domain = "own".into(), |it| qemu(it).cpu = "Xeon".into());
    let cases: [(Change, Activity, bool, Result<Way, &str>); 15] = [
        (|_| {}, Activity::Awake, true, live(100, false)),
        (|it| it.move_bandwidth = Bytes::mib(50), Activity::Awake, false, live(25, false)),
        (|it| qemu(it).version = [10, 1, 0], Activity::Awake, false, live(100, false)),
        (|it| qemu(it).version = [10, 0, 9], Activity::Awake, false, Err("older QEMU")),
        (|it| qemu(it).cannot_migrate = Some("old".into()), Activity::Awake, false, Err("too old to migrate")),
        (|it| qemu(it).accelerator = Accelerator::Emulation, Activity::Awake, false, Err("another CPU")),
        (other_cpu, Activity::Awake, false, Err("another CPU")),
        (other_cpu, Activity::Awake, true, Ok(Way::Restart)),
        (other_cpu, Activity::Paused, false, Ok(Way::Restart)),
        (|it| it.hypervisor = None, Activity::Down, true, Err("another driver")),
        (local, Activity::Awake, false, live(100, true)),
        (local, Activity::Paused, false, live(100, true)),
        (local, Activity::Down, false, Err("another storage domain")),
        (local, Activity::Down, true, Ok(Way::Copy { bandwidth: Bytes::mib(100) })),
        (
            |it| (it.storage_domain, it.free_disk) = ("own".into(), Bytes::gib(40)),
            Activity::Awake,
            false,
            Err("disk space"),
        ),
    ];
    for (number, (change, activity, force, expected)) in cases.into_iter().enumerate() {
        let guest = Instance { activity, volume: Bytes::gib(40), ..instance("a", Some(0), 4) };
        let mut snapshot = with_guests(snapshot(2, [guest]));
        change(&mut snapshot.hosts[1]);
        let planned = Fleet::new(snapshot, &aurora()).move_on_request(&"a".parse().unwrap(), None, force);
        match (planned, expected) {
            (Ok(planned), Ok(way)) => assert_eq!(planned.to.way, way, "case {number}"),
            (Err(stuck), Err(cause)) => assert!(stuck.reason.contains(cause), "case {number}: {}", stuck.reason),
            (planned, _) => panic!("case {number}: {planned:?}"),
        }
    }
}

#[test]
fn a_guest_that_changes_memory_quickly_gives_way_to_a_calmer_one_unless_its_host_is_drained() {
    let fleet = |mib, calm| {
        let wild =
            Instance { dirtied: Bytes::mib(mib), connections: 9, opted_out: true, ..instance("wild", Some(0), 10) };
        with_guests(snapshot(2, [wild, Instance { can_converge: calm, ..instance("calm", Some(0), 8) }]))
    };
    assert_eq!(moves(&round(fleet(10, true))), ["wild to h1"]);
    assert_eq!(moves(&round(fleet(80, true))), ["calm to h1"]);
    assert_eq!(moves(&round(fleet(200, false))), ["wild to h1"]);
    let mut too_wild = fleet(201, false);
    assert!(round(too_wild.clone()).stuck[&host(0).id].reason.contains("too fast, to be sent"));
    too_wild.hosts[0].schedule = Schedule::Draining;
    assert_eq!(moves(&round(too_wild)), ["wild to h1"]);
}

#[test]
fn moves_in_flight_count_against_the_destinations_disk_and_the_sources_bandwidth() {
    let guests = ["a", "b", "c"].map(|name| Instance { volume: Bytes::gib(60), ..instance(name, Some(0), 1) });
    let mut snapshot = with_guests(snapshot(4, guests));
    snapshot.hosts[1].storage_domain = "own".into();
    let settings = aurora();
    let mut fleet = Fleet::new(snapshot, &settings);
    let mut ask = |name: &str, to| fleet.move_on_request(&name.parse().unwrap(), Some(&host(to).id), false);
    assert!(ask("a", 1).is_ok());
    assert!(ask("b", 1).unwrap_err().reason.contains("disk space"));
    assert!(ask("b", 2).is_ok());
    assert!(ask("c", 3).unwrap_err().reason.contains("busy with other moves"));
}
