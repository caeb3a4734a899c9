//! Storms of faults, each decided by its seed.

use std::collections::BTreeSet;
use std::ops::Range;

use tidepool_model::api::{Phase, PromotionPhase};

use super::faults::{PHASES, VICTIMS};
use super::{Flaw, SECOND, Tick, World, hasty_settings};

const STORM: Tick = 40 * SECOND;
const SEEDS: u64 = 300;

fn storm(seed: u64, flaw: Option<Flaw>) -> (World, Result<(), String>) {
    let layouts: [&[usize]; 3] = [&[0, 0, 0], &[0, 0, 0, 1], &[0, 0, 1, 1]];
    let mut settings = hasty_settings();
    settings.recovery.most_silent = 0.5;
    settings.recovery.instances_per_minute = if seed % 5 < 2 { 6 } else { 120 };
    let mut world = World { flaw, ..World::new(seed, settings, layouts[(seed % 3) as usize], seed % 2 == 1) };
    let outcome = world.watch(|world| {
        world.pass(1);
        let (readers, fury) = (world.dice.within(1..3), world.dice.within(4..16));
        world.create(readers, true).unwrap();
        world.create(0, false).unwrap();
        world.is_stormy = true;
        for _ in 0..STORM {
            if world.dice.chance(25) {
                world.ask_something();
            }
            world.strike(fury);
            world.step();
        }
        world.converge();
    });
    (world, outcome)
}

fn weather(seeds: Range<u64>) {
    let replayed = std::env::var("FAULT_SEED").ok().map(|seed| seed.parse::<u64>().expect("FAULT_SEED is a number"));
    let (mut crashes, mut ways, mut kinds, mut failures) =
        (BTreeSet::new(), BTreeSet::new(), BTreeSet::new(), Vec::new());
    for seed in replayed.map_or(seeds, |seed| seed..seed + 1) {
        let (world, outcome) = storm(seed, None);
        crashes.extend(world.crashes);
        let moves = world.store.rows.migrations.values().filter(|it| it.phase == Phase::Completed);
        ways.extend(moves.map(|it| (it.way.is_live(), it.way.takes_volume())));
        let promotions = world.store.rows.promotions.values().filter(|it| it.phase == PromotionPhase::Completed);
        kinds.extend(promotions.map(|it| it.kind));
        failures.extend(outcome.err().map(|failure| (seed, failure)));
    }
    if let Some((_, first)) = failures.first() {
        let rules =
            failures.iter().map(|(seed, it)| format!("FAULT_SEED={seed}: {:.200}\n", it.lines().next().unwrap()));
        panic!("{first}\n{}", rules.collect::<String>());
    }
    let all = PHASES.into_iter().flat_map(|phase| VICTIMS.map(|victim| (phase, victim)));
    let missed: Vec<_> = all.filter(|crash| !crashes.contains(crash)).collect();
    assert!(missed.is_empty() || replayed.is_some(), "no seed had these crashes: {missed:?}");
    assert!((ways.len(), kinds.len()) == (4, 3) || replayed.is_some(), "only these completed: {ways:?}, {kinds:?}");
}

#[test]
fn the_rules_hold_under_faults_and_the_fleet_converges() {
    weather(0..SEEDS);
}

#[test]
#[ignore = "takes about seven minutes"]
fn they_hold_for_thousands_of_seeds() {
    weather(SEEDS..5000);
}

#[test]
fn a_seed_decides_everything() {
    let [first, again, other] = [7, 7, 13].map(|seed| storm(seed, None).0.trace);
    assert!(first.len() > 50 && first == again && first != other);
}

fn assert_caught(flaw: Flaw, rule: &str) {
    let mut failures = (0..SEEDS).filter_map(|seed| storm(seed, Some(flaw)).1.err());
    assert!(failures.any(|failure| failure.lines().next().unwrap().contains(rule)), "no seed noticed");
}

#[test]
fn a_broken_epoch_check_is_caught() {
    assert_caught(Flaw::EpochIgnored, "in an old epoch");
}

#[test]
fn a_recovery_without_a_fence_is_caught() {
    assert_caught(Flaw::HollowFence, "has two writers");
}
