use std::collections::BTreeMap;
use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::Value;
use tidepool_model::settings::{PolicyName, Settings};
use tidepool_model::{Acu, Bytes, PerResource};
use tidepool_policy::Way;
use tidepool_traces::{Sample, Series, Trace};

use super::*;

const TIDEPOOL: Policy = Policy::Product(PolicyName::Tidepool);
const DAY: f64 = 86_400.0;

fn settings(assignments: &[&str]) -> Settings {
    let mut layers = simulated_defaults().unwrap();
    layers.assignment("moves.per_host=2").unwrap();
    assignments.iter().for_each(|assignment| layers.assignment(assignment).unwrap());
    layers.settings().unwrap()
}

/// Seconds, and the ACU that it needs.
fn series(name: &str, points: &[(f64, f32)]) -> Series {
    let samples = points.iter().map(|&(at, acu)| Sample { at, used: [acu, 0.0, 0.0, 0.0] }).collect();
    Series { name: name.into(), samples, sized: true, ..Series::default() }
}

fn workload(series: impl Into<Vec<Series>>, shape: Shape) -> Workload {
    Workload::new(Trace { series: series.into(), ..Trace::default() }, shape, &settings(&[])).unwrap()
}

fn setup(policy: Policy, sizes: &[u32]) -> Setup {
    let sizes: Vec<_> = sizes.iter().map(|acu| Acu::whole(*acu)).collect();
    Setup { policy, ..Setup::new(sizes.len(), &sizes, &settings(&[])).unwrap() }
}

fn incident(seconds: u64, host: usize, mishap: Mishap) -> Incident {
    Incident { at: Duration::from_secs(seconds), host: format!("host-{host}").parse().unwrap(), mishap }
}

/// Every instance begins on the first host.
fn crowded(mut setup: Setup) -> Setup {
    for number in 2..=setup.hosts.len() {
        setup.hosts[number - 1].schedule = tidepool_policy::Schedule::Cordoned;
        setup.incidents.push(incident(0, number, Mishap::Return));
    }
    setup
}

fn run(workload: &Workload, setup: &Setup) -> (Summary, Vec<Value>) {
    let mut events = Vec::new();
    let summary = simulate(workload, setup, Some(&mut events), |_| {}).unwrap().summary;
    (summary, serde_json::Deserializer::from_slice(&events).into_iter().map(Result::unwrap).collect())
}

/// One instance's events, as `seconds host capacity`.
fn story(events: &[Value], instance: &str) -> Vec<String> {
    let own = events.iter().filter(|event| event["instance"] == instance);
    own.map(|it| format!("{} {} {}", it["t"], it["host"].as_str().unwrap_or("-"), it["capacity_acu"])).collect()
}

#[test]
fn capacity_rises_at_once_falls_after_its_window_and_the_ratios_say_so() {
    let load = workload([series("a", &[(0.0, 1.0), (20.0, 3.0), (30.0, 1.0), (200.0, 1.0)])], Shape::default());
    let (summary, events) = run(&load, &setup(TIDEPOOL, &[8]));
    assert_eq!(story(&events, "a#0"), ["0 host-1 1", "10 host-1 2", "20 host-1 3", "80 host-1 1"]);
    assert_eq!((summary.scale_ups, summary.in_place_ratio, summary.unserved_ratio), (2, 1.0, 0.0));
    assert_eq!((summary.billed_ratio, summary.lower_bound_hosts), (33.0 / 23.0, 1));
}

#[test]
fn what_a_full_host_cannot_give_is_unserved_and_not_in_place() {
    let load = workload([series("a", &[(0.0, 4.0), (10.0, 6.0), (20.0, 8.0), (40.0, 8.0)])], Shape::default());
    let (summary, _) = run(&load, &setup(Policy::Static, &[5]));
    assert_eq!((summary.missed_scale_ups.total(), summary.in_place_ratio), (2, 0.0));
    assert_eq!((summary.unserved_ratio, summary.lower_bound_hosts), (7.5 / 26.0, 2));
}

#[test]
fn a_rise_that_waits_for_the_token_bucket_is_not_in_place() {
    let load = workload([series("a", &[(0.0, 1.0), (10.0, 100.0), (30.0, 100.0)])], Shape::default());
    let (summary, events) = run(&load, &setup(TIDEPOOL, &[256]));
    assert_eq!(story(&events, "a#0"), ["0 host-1 1", "10 host-1 65", "20 host-1 100"]);
    assert_eq!(summary.missed_scale_ups.token_bucket, 1);
}

#[test]
fn each_resource_is_sized_by_the_products_own_deciders() {
    for (resource, used, capacity) in [(0, 2.0, 2.5), (0, 64.0, 68.0), (1, 2.0, 2.5), (2, 8.0, 10.0), (3, 8.0, 10.0)] {
        let mut busy = Series { sized: false, max: Some(128.0), ..series("a", &[(0.0, 0.0), (10.0, 0.0)]) };
        busy.samples.iter_mut().for_each(|sample| sample.used[resource] = used);
        let (_, events) = run(&workload([busy], Shape::default()), &setup(TIDEPOOL, &[256]));
        assert_eq!(events[0]["capacity_acu"].as_f64(), Some(capacity), "resource {resource}");
    }
}

#[test]
fn network_that_no_reservation_shows_is_still_relieved() {
    let chatty = |name| {
        let mut chatty = series(name, &[(0.0, 30.0), (100.0, 30.0), (110.0, 30.0), (1000.0, 30.0)]);
        chatty.samples[2..].iter_mut().for_each(|sample| sample.used[2] = 20.0);
        chatty
    };
    let load = workload([chatty("a"), chatty("b")], Shape::default());
    let [left, relieved] = [Policy::Static, TIDEPOOL].map(|policy| run(&load, &crowded(setup(policy, &[256, 256]))).0);
    assert_eq!((left.migrations, left.io_saturated_host_seconds), (0, 890.0));
    assert!(relieved.migrations == 1 && relieved.io_saturated_host_seconds < 200.0, "{relieved:?}");
}

#[test]
fn a_copy_starts_further_in_and_wraps_at_the_last_whole_week() {
    let days: Vec<_> = (0..=9_u8).map(|day| (f64::from(day) * DAY, f32::from(day) + 1.0)).collect();
    let shape = Shape { copies: 3, shift: Duration::from_secs_f64(3.0 * DAY), scale: 2.0, ..Shape::default() };
    let load = workload([series("a", &days)], shape);
    let demand = |copy, day: usize| load.moment(copy, day * 8640).unwrap().demand;
    assert_eq!([demand(0, 0), demand(1, 0), demand(2, 0), demand(2, 1), demand(2, 2)], [1.5, 7.5, 13.5, 1.5, 3.5]);
    assert_eq!((load.name(2), load.range(2).max), ("a#2".to_owned(), Acu::whole(20)));
}

#[test]
fn an_instance_arrives_at_its_minimum_and_leaves_with_its_last_sample() {
    let throughout = series("a", &[(0.0, 1.0), (300.0, 1.0)]);
    let visitor = series("b", &[(100.0, 2.0), (110.0, 2.0), (120.0, 2.0)]);
    let (summary, events) =
        run(&workload([throughout.clone(), visitor.clone()], Shape::default()), &setup(TIDEPOOL, &[8]));
    assert_eq!(story(&events, "b#0"), ["100 host-1 0.5", "100 host-1 2", "130 - 0"]);
    assert_eq!((summary.scale_ups, summary.billed_ratio), (0, 1.0));
    let (_, events) =
        run(&workload([throughout, visitor], Shape { align: true, ..Shape::default() }), &setup(TIDEPOOL, &[8]));
    assert_eq!(story(&events, "b#0"), ["0 host-1 2", "30 - 0"]);
}

#[test]
fn a_move_takes_its_memory_over_its_share_of_the_link_and_the_guest_cannot_grow_meanwhile() {
    let load = workload([series("a", &[(0.0, 32.0), (50.0, 32.0), (60.0, 40.0), (300.0, 40.0)])], Shape::default());
    let mut drained = crowded(setup(TIDEPOOL, &[256, 256]));
    drained.incidents.push(incident(10, 1, Mishap::Drain));
    let (summary, events) = run(&load, &drained);
    // 64 GiB at 5 Gbit/s takes 110 s, and the rounds after it 2 s.
    assert_eq!(story(&events, "a#0"), ["0 host-1 32", "130 host-2 32", "130 host-2 40"]);
    assert_eq!((summary.migrations, summary.migrated_gib, summary.missed_scale_ups.moving), (1, 64.0, 1));
    assert_eq!(summary.drains[0].seconds, Some(120.0));
}

#[test]
fn dirtying_lengthens_a_move_and_past_the_last_throttle_ends_it() {
    let (settings, way) = (settings(&[]), Way::Live { bandwidth: Bytes::gib(1), mirror: true });
    let transfer = |disk, volume| {
        let used = PerResource { memory: Acu::whole(8), disk: Acu::whole(disk), ..PerResource::default() };
        let transfer = transfer::transfer(way, Acu::whole(8), used, Bytes::gib(volume), &settings);
        transfer.completes.then_some(transfer.takes.as_secs_f64())
    };
    assert_eq!([transfer(0, 0), transfer(0, 10), transfer(4, 0)], [Some(16.0), Some(26.0), Some(21.25)]);
    assert_eq!([transfer(200, 0), transfer(0, 900)], [None, None]);
}

#[test]
fn a_failed_hosts_instances_start_elsewhere_or_wait_for_its_return() {
    let load = workload([series("a", &[(0.0, 4.0), (100.0, 4.0)])], Shape::default());
    let mut lost = crowded(setup(TIDEPOOL, &[8, 8]));
    lost.incidents.push(incident(20, 1, Mishap::Fail));
    let (summary, events) = run(&load, &lost);
    assert_eq!(story(&events, "a#0"), ["0 host-1 4", "20 - 0", "30 host-2 0.5", "30 host-2 4"]);
    assert_eq!((summary.restarts, summary.migrations, summary.unserved_ratio), (1, 0, 0.1));

    let mut alone = setup(TIDEPOOL, &[8]);
    alone.incidents = vec![incident(20, 1, Mishap::Fail), incident(70, 1, Mishap::Return)];
    assert_eq!(run(&load, &alone).0.unserved_ratio, 0.5);
}

#[test]
fn a_move_to_a_host_that_fails_leaves_the_source_running() {
    let load = workload([series("a", &[(0.0, 32.0), (100.0, 32.0)])], Shape::default());
    let mut setup = crowded(setup(TIDEPOOL, &[256, 256]));
    setup.incidents.extend([incident(10, 1, Mishap::Drain), incident(50, 2, Mishap::Fail)]);
    let (summary, events) = run(&load, &setup);
    assert_eq!((story(&events, "a#0"), summary.cancelled_migrations), (vec!["0 host-1 32".to_owned()], 1));
    assert_eq!((summary.drains[0].seconds, summary.drains[0].instances_left), (None, 1));

    setup.incidents.push(incident(70, 1, Mishap::Fail));
    let drain = run(&load, &setup).0.drains.remove(0);
    assert_eq!((drain.seconds, drain.instances_left), (None, 1), "a host that is lost has not been drained");
}

#[test]
fn each_peer_relieves_a_hot_host_by_its_own_rule() {
    let steady = |name, from, acu| series(name, &[(from, acu), (from + 10.0, acu), (from + 20.0, acu), (900.0, acu)]);
    let growing = series("growing", &[(0.0, 1.0), (100.0, 1.0), (110.0, 18.0), (900.0, 18.0)]);
    let load = workload([growing, steady("middle", 0.0, 12.0)], Shape::default());
    let moved = |policy, seed| {
        let (_, events) = run(&load, &Setup { seed, ..crowded(setup(policy, &[32, 32])) });
        let first_placed = events[0]["instance"].as_str().unwrap().to_owned();
        let moved = events.iter().find(|event| event["host"] == "host-2");
        (moved.map(|it| (it["instance"].as_str().unwrap().to_owned(), it["t"].as_u64().unwrap())), first_placed)
    };
    assert_eq!(moved(Policy::Static, 0).0, None);
    assert_eq!(moved(Policy::Spread, 0).0.unwrap().0, "growing#0");
    for seed in 0..4 {
        let (moved, oldest) = moved(Policy::Neon, seed);
        assert_eq!(moved.unwrap().0, oldest);
    }
    // Imbalance is enough for it, before the host is hot: three rounds, and then a move of 42 s.
    assert_eq!(moved(Policy::Proxmox, 0).0, Some(("middle#0".to_owned(), 70)));
}

#[test]
fn the_default_policy_serves_a_daily_load_as_well_as_its_peers_with_fewer_moves() {
    let trace = generate(Pattern::Daily, 130, 1, 3).unwrap();
    let load = Workload::new(trace, Shape::default(), &settings(&[])).unwrap();
    let periods: Vec<_> = Sizing::new(&load).collect();
    let summary = |policy| {
        let setup = setup(policy, &[256; 6]);
        let mut simulation = Simulation::new(&load, &setup).unwrap();
        periods.iter().for_each(|period| simulation.advance(period));
        simulation.finish().summary
    };
    let ours = summary(TIDEPOOL);
    assert!(ours.in_place_ratio > 0.999 && ours.unserved_ratio < 0.0001, "{ours:?}");
    for peer in [Policy::Product(PolicyName::Aurora), Policy::Spread, Policy::Neon].map(summary) {
        assert!(ours.in_place_ratio >= peer.in_place_ratio && ours.migrations < peer.migrations, "{ours:?}\n{peer:?}");
    }
}

#[test]
fn the_page_stands_alone_and_keeps_users_text_as_text() {
    let mut load = workload([series("a", &[(0.0, 1.0), (100.0, 7.9)])], Shape::default());
    load.reading.skipped.push("<script>alert(1)</script>".into());
    let setup = setup(TIDEPOOL, &[8, 4]);
    let page = simulate(&load, &setup, None, |_| {}).unwrap().html("<img src=x>", &setup).unwrap();
    for absent in ["<script", "<img", "<link", "href=", "url(", "NaN"] {
        assert!(!page.contains(absent), "{absent}");
    }
    for present in
        ["alert(1)", "<span>host-2</span>", "<polyline", "100.0000% of 9 scale-ups", r##"height="1" fill="#ee9b4a""##]
    {
        assert!(page.contains(present), "{present}");
    }
}

fn traces() -> impl Strategy<Value = Vec<Series>> {
    let level = prop_oneof![Just(0.1_f32), 0.0..3.0_f32, 2.0..2.6_f32, 0.0..20.0_f32];
    let points = prop::collection::vec((1..900_u16, level.clone(), level), 1..12);
    prop::collection::vec((0..3_u16, points), 1..8).prop_map(|all| {
        let series = |(number, (late, points)): (usize, (u16, Vec<_>))| {
            let mut at = f64::from(late / 2 * 2000);
            let sample = |(after, cpu, memory): (u16, f32, f32)| {
                at += f64::from(after);
                Sample { at, used: [cpu, memory / 4.0, cpu / 8.0, 0.0] }
            };
            let samples = points.into_iter().map(sample).collect();
            Series { name: number.to_string(), samples, max: Some(16.0), ..Series::default() }
        };
        all.into_iter().enumerate().map(series).collect()
    })
}

fn shape() -> Shape {
    Shape { length: Some(Duration::from_secs(6000)), copies: 2, shift: Duration::from_secs(700), ..Shape::default() }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 40, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn passing_over_calm_steps_changes_no_claim(series in traces()) {
        let load = workload(series, shape());
        let mut every_step = Sizing::new(&load);
        every_step.skips_calm = false;
        for (quick, slow) in Sizing::new(&load).zip(every_step) {
            for (quick, slow) in quick.steps.iter().zip(&slow.steps) {
                prop_assert_eq!(quick, slow);
            }
            prop_assert!((quick.demand - slow.demand).abs() <= slow.demand * 1e-5);
        }
    }

    #[test]
    fn the_events_bear_out_the_totals_and_no_host_is_overfilled(series in traces(), policy in 0..6_usize, seed in 0..9_u64) {
        let (load, sizes) = (workload(series, shape()), [24, 16, 32]);
        let incidents = vec![incident(900, 1, Mishap::Fail), incident(2000, 1, Mishap::Return), incident(3000, 3, Mishap::Drain)];
        let setup = Setup { seed, incidents, ..setup(Policy::ALL[policy], &sizes) };
        let (summary, events) = run(&load, &setup);
        prop_assert_eq!(&run(&load, &setup), &(summary.clone(), events.clone()));

        let (mut events, mut state) = (events.iter().peekable(), BTreeMap::<&str, &Value>::new());
        let (mut demand, mut billed, mut unserved, mut rises, mut met, mut moves) = (0.0, 0.0, 0.0, 0, 0, 0);
        for step in 0..load.steps {
            while let Some(event) = events.next_if(|event| event["t"] == step * 10) {
                let before = state.insert(event["instance"].as_str().unwrap(), event).map_or(&Value::Null, |it| &it["host"]);
                moves += u64::from(!before.is_null() && !event["host"].is_null() && *before != event["host"]);
                prop_assert!(event["capacity_acu"].as_f64() <= event["reserved_acu"].as_f64());
            }
            for (host, size) in setup.hosts.iter().zip(sizes) {
                let here = state.values().filter(|event| event["host"] == host.id.as_str());
                prop_assert!(here.map(|event| event["reserved_acu"].as_f64().unwrap()).sum::<f64>() <= f64::from(size));
            }
            for instance in 0..load.instances() {
                let capacity = state.get(load.name(instance).as_str()).map_or(0.0, |it| it["capacity_acu"].as_f64().unwrap());
                let wanted = |step| load.moment(instance, step).map(|moment| f64::from(moment.demand));
                let now = wanted(step).unwrap_or_default();
                (demand, billed, unserved) = (demand + now, billed + capacity, unserved + (now - capacity).max(0.0));
                let steps = |acu: f64| (acu * 2.0 - 2e-5).ceil();
                if step.checked_sub(1).and_then(wanted).is_some_and(|before| steps(now) > steps(before)) {
                    (rises, met) = (rises + 1, met + u64::from(capacity * 2.0 >= steps(now)));
                }
            }
        }
        prop_assert!(events.next().is_none());
        prop_assert_eq!((rises, rises - met, moves), (summary.scale_ups, summary.missed_scale_ups.total(), summary.migrations));
        prop_assert!((billed - summary.billed_ratio * demand).abs() <= billed * 1e-5);
        prop_assert!((unserved - summary.unserved_ratio * demand).abs() <= unserved * 1e-5 + 1e-9);
    }
}

/// Twenty instances that rise from 1 ACU to 8 and fall again, on hosts of 32.
fn tide(assignments: &[&str]) -> (Summary, Vec<Value>) {
    let hours = [(0.0, 1.0), (4.0, 1.0), (6.0, 8.0), (8.0, 8.0), (9.0, 1.0), (16.0, 1.0)];
    let tide = series("tide", &hours.map(|(hour, acu)| (hour * 3600.0, acu)));
    let settings = settings(&[&["fleet_size.mode=act", "fleet_size.headroom=0.3"], assignments].concat());
    run(
        &workload([tide], Shape { copies: 20, ..Shape::default() }),
        &Setup::new(4, &[Acu::whole(32)], &settings).unwrap(),
    )
}

#[test]
fn the_sizing_loop_follows_a_tide_and_ends_with_the_hosts_that_it_needs() {
    let (sized, events) = tide(&[]);
    let (fixed, _) = tide(&["fleet_size.mode=recommend"]);
    assert!(fixed.host_hours == 64.0 && fixed.unserved_ratio > 0.05, "{fixed:?}");
    // One host for 11 hours, three and five as it rises, and five until it has fallen.
    assert_eq!((fixed.lower_bound_host_hours, sized.lower_bound_host_hours), (34.0, 34.0));
    assert!(sized.unserved_ratio < 0.001 && sized.restarts == 0, "{sized:?}");
    assert!(sized.hosts_added >= 4 && 4 + sized.hosts_added - sized.hosts_returned <= 2, "{sized:?}");
    assert!(events.iter().all(|event| !event["host"].is_null()));
}

#[test]
fn a_host_is_paid_for_while_it_boots_and_takes_nothing_until_it_has() {
    let settings = settings(&["fleet_size.mode=act", "fleet_size.swing_room=0"]);
    let steady = Series { min: Some(6.0), ..series("steady", &[(0.0, 6.0), (3600.0, 6.0)]) };
    let workload = workload([steady], Shape { copies: 2, ..Shape::default() });
    let (summary, events) = run(&workload, &Setup::new(1, &[Acu::whole(10)], &settings).unwrap());
    let on_new_host = events.iter().find(|event| event["host"] == "host-2").unwrap();
    assert!((300..=310).contains(&on_new_host["t"].as_u64().unwrap()), "{on_new_host}");
    assert!(summary.hosts_added == 1 && summary.host_hours > 1.99, "{summary:?}");
}

#[test]
fn idle_room_is_harvested_and_a_database_that_grows_costs_the_work_in_its_way() {
    let harvest = |points: &[(f64, f32)]| {
        let (workload, mut setup) = (workload([series("a", points)], Shape::default()), setup(TIDEPOOL, &[64]));
        let without = run(&workload, &setup).0;
        setup.settings.harvest.enabled = true;
        let with = run(&workload, &setup).0;
        assert_eq!(Summary { harvest: None, ..with.clone() }, without);
        (with.harvest.unwrap().batch, with.seconds / 3600.0)
    };
    let (steady, hours) = harvest(&[(0.0, 8.0), (3600.0, 8.0), (7200.0, 8.0)]);
    let unreserved = steady.lendable_acu_hours / hours;
    assert!((55.49..=55.51).contains(&unreserved) && steady.evictions == 0, "{steady:?}");
    assert!((unreserved - 2.0..=unreserved).contains(&(steady.harvested_acu_hours / hours)), "{steady:?}");

    // Half an hour into their hour, the 20 tasks outside 8 ACU and a step of 16 become the 11 outside 40.5.
    let (grown, _) =
        harvest(&[(0.0, 8.0), (900.0, 8.0), (1799.0, 8.0), (1800.0, 40.0), (2700.0, 40.0), (3600.0, 40.0)]);
    assert_eq!(grown.evictions, 9, "{grown:?}");
    assert!((0.95..=1.05).contains(&(grown.lost_acu_hours / grown.evictions as f64)), "{grown:?}");
    assert!(grown.harvested_acu_hours + grown.lost_acu_hours <= grown.lendable_acu_hours, "{grown:?}");
}
