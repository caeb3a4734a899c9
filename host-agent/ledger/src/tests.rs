use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const WIDE: AcuRange = AcuRange { min: Acu::STEP, max: Acu::LARGEST };

fn acu(amount: f64) -> Acu {
    Acu::from_f64(amount)
}

fn rules() -> Rules {
    let mut rules = Rules::default();
    (rules.fleet.hot_threshold, rules.fleet.critical_threshold, rules.scaling.headroom) = (0.85, 0.95, 0.1);
    rules
}

/// A host of 100 ACU, hot above 85 and critical above 95, with accounts 0, 1, ... of these sizes.
fn host(reserved: &[f64]) -> Ledger<usize> {
    let mut ledger = Ledger::new(acu(100.0), rules());
    for (key, amount) in reserved.iter().enumerate() {
        ledger.admit(key, acu(*amount), Duration::ZERO).unwrap();
    }
    ledger
}

/// Settles every 100 ms from time zero, and gives every reservation.
fn after(ledger: &mut Ledger<usize>, tenths: u32) -> Vec<f64> {
    for tenth in 0..=tenths {
        ledger.settle(Duration::from_millis(100) * tenth);
    }
    ledger.accounts.values().map(|account| account.reserved.as_f64()).collect()
}

#[test]
fn a_cool_host_grants_a_quarter_of_itself_or_sixteen_acu_at_once_and_then_headroom() {
    let mut small = Ledger::new(acu(40.0), rules());
    small.admit(0, Acu::STEP, Duration::ZERO).unwrap();
    small.claim(&0, acu(30.0), Acu::ZERO, WIDE);
    assert_eq!(after(&mut small, 0), [16.5]);

    let mut ledger = host(&[0.5]);
    ledger.claim(&0, acu(30.0), Acu::ZERO, WIDE);
    assert_eq!(after(&mut ledger, 0), [25.5]);
    assert_eq!(ledger.held_back(&0), Some(HeldBack::Paced));
    assert_eq!(after(&mut ledger, 10), [33.0]);
    assert_eq!((ledger.capacity(&0), ledger.held_back(&0)), (acu(30.0), None));
}

#[test]
fn a_hot_host_paces_growth_and_larger_instances_take_larger_steps() {
    let mut ledger = host(&[2.0, 32.0, 52.0]);
    ledger.claim(&0, acu(4.0), Acu::ZERO, WIDE);
    ledger.claim(&1, acu(38.0), Acu::ZERO, WIDE);
    assert_eq!(after(&mut ledger, 0), [2.5, 36.0, 52.0]);
    assert_eq!(after(&mut ledger, 10), [3.0, 38.0, 52.0]);
}

#[test]
fn a_host_that_cannot_be_relieved_rations_from_the_hot_threshold() {
    let mut ledger = host(&[32.0, 54.0]);
    ledger.follow(rules(), true);
    ledger.claim(&0, acu(38.0), Acu::ZERO, WIDE);
    assert_eq!(after(&mut ledger, 10), [32.5, 54.0]);
    assert_eq!(ledger.held_back(&0), Some(HeldBack::Rationed));
}

#[test]
fn a_critical_host_gives_what_is_left_to_those_who_have_least() {
    let mut ledger = host(&[1.0, 2.0, 93.0]);
    (0..3).for_each(|key| ledger.claim(&key, acu(200.0), Acu::ZERO, WIDE));
    assert_eq!(after(&mut ledger, 200), [3.5, 3.5, 93.0]);
    assert_eq!(ledger.held_back(&2), Some(HeldBack::Full));
}

#[test]
fn memory_that_prevents_a_kill_comes_first_and_needs_no_token() {
    let mut ledger = host(&[1.0, 96.0]);
    ledger.claim(&0, acu(8.0), Acu::ZERO, WIDE);
    ledger.claim(&1, acu(99.0), acu(99.0), WIDE);
    assert_eq!(after(&mut ledger, 0), [1.0, 99.0]);
}

#[test]
fn vital_memory_above_the_maximum_is_a_bounded_loan_and_not_capacity() {
    let (mut ledger, range) = (host(&[4.0]), AcuRange { min: Acu::STEP, max: acu(4.0) });
    ledger.claim(&0, acu(9.0), acu(9.0), range);
    assert_eq!(after(&mut ledger, 0), [6.0]);
    ledger.claim(&0, acu(6.0), Acu::ZERO, range);
    assert_eq!((ledger.capacity(&0), ledger.surplus_down_to(&0)), (acu(4.0), None));
    ledger.claim(&0, acu(4.0), Acu::ZERO, range);
    assert_eq!(ledger.surplus_down_to(&0), Some(acu(4.0)));
}

#[test]
fn a_reservation_falls_only_once_the_memory_was_seen_free() {
    let mut ledger = host(&[4.0]);
    ledger.claim(&0, acu(1.0), Acu::ZERO, WIDE);
    assert_eq!(after(&mut ledger, 50), [4.0]);
    assert_eq!(ledger.surplus_down_to(&0), Some(acu(1.0)));
    ledger.lower(&0, acu(1.0));
    assert_eq!(ledger.total_reserved(), acu(1.0));
}

#[test]
fn growth_leaves_room_for_paused_instances_to_wake() {
    let mut ledger = host(&[90.0]);
    (1..10).for_each(|key| ledger.pause(&key));
    ledger.claim(&0, acu(200.0), Acu::ZERO, WIDE);
    assert_eq!(after(&mut ledger, 300), [98.0]);
    assert_eq!(ledger.admit(1, Acu::STEP, Duration::ZERO), Ok(()));
}

#[test]
fn admission_is_whole_or_nothing() {
    let mut ledger = host(&[98.0]);
    assert_eq!(ledger.admit(1, acu(2.5), Duration::ZERO), Err(NoRoom { wanted: acu(2.5), room: acu(2.0) }));
    assert_eq!((ledger.reserved(&1), ledger.total_reserved()), (None, acu(98.0)));
}

#[derive(Clone, Debug)]
enum Operation {
    Admit(u32),
    Claim { capacity: u32, vital: u32, max: u32 },
    Lower,
    Release,
    Pause,
    Ration(bool),
}

fn operations() -> impl Strategy<Value = (usize, u64, Operation)> {
    let claim = (0..400_000u32, 0..60_000u32, 1..64u32);
    let operation = prop_oneof![
        2 => (1..40_000u32).prop_map(Operation::Admit),
        6 => claim.prop_map(|(capacity, vital, max)| Operation::Claim { capacity, vital, max }),
        3 => Just(Operation::Lower),
        1 => Just(Operation::Release),
        1 => Just(Operation::Pause),
        1 => any::<bool>().prop_map(Operation::Ration),
    ];
    (0..6usize, 0..1500u64, operation)
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn reservations_never_exceed_the_host_whatever_is_asked(steps in prop::collection::vec(operations(), 1..80)) {
        let (mut ledger, mut now) = (host(&[]), Duration::ZERO);
        let mut ranges = BTreeMap::new();
        for (key, millis, operation) in steps {
            now += Duration::from_millis(millis);
            match operation {
                Operation::Admit(milli) => drop(ledger.admit(key, Acu::from_milli(milli), now)),
                Operation::Claim { capacity, vital, max } => {
                    let range = AcuRange { min: Acu::ZERO, max: Acu::whole(max) };
                    ranges.insert(key, range);
                    ledger.claim(&key, Acu::from_milli(capacity), Acu::from_milli(vital), range);
                }
                Operation::Lower => ledger.lower(&key, Acu::ZERO),
                Operation::Release => ledger.release(&key),
                Operation::Pause => ledger.pause(&key),
                Operation::Ration(rationing) => ledger.follow(rules(), rationing),
            }
            let before = ledger.clone();
            let raised = ledger.settle(now);

            let sum: Acu = ledger.accounts.values().map(|account| account.reserved).sum();
            prop_assert!(sum == ledger.total_reserved() && sum <= ledger.size());
            for (key, account) in &ledger.accounts {
                let held = before.accounts[key].reserved;
                prop_assert!(account.reserved >= held, "settling takes nothing away");
                prop_assert_eq!(account.reserved > held, raised.contains(key));
                if account.reserved > held {
                    let most = ranges[key].max.max(account.vital.min(ranges[key].max_with_loan()));
                    prop_assert!(account.reserved <= most, "no gain past max_acu but a loan");
                    prop_assert!(ledger.capacity(key) <= ranges[key].max.max(before.capacity(key)));
                }
                prop_assert!(ledger.capacity(key) <= account.reserved && ledger.capacity(key) >= Acu::STEP);
                prop_assert!(account.reserved >= account.vital || sum == ledger.size(), "vital memory never waits");
            }
        }
        // Given time, a claim goes unmet only on a full host.
        for _ in 0..200 {
            now += Duration::from_secs(2);
            ledger.settle(now);
        }
        prop_assert!(ledger.accounts.keys().all(|key| matches!(ledger.held_back(key), None | Some(HeldBack::Full))));
    }
}

#[test]
fn room_for_an_arrival_is_enlarged_whole_or_not_at_all() {
    let mut ledger = host(&[2.0, 90.0]);
    assert_eq!(ledger.enlarge(0, acu(10.5), Duration::ZERO), Err(NoRoom { wanted: acu(10.5), room: acu(10.0) }));
    assert_eq!(after(&mut ledger, 0), [2.0, 90.0]);
    [10.0, 4.0].into_iter().for_each(|to| ledger.enlarge(0, acu(to), Duration::ZERO).unwrap());
    assert_eq!((after(&mut ledger, 0), ledger.total_reserved()), (vec![10.0, 90.0], acu(100.0)));
}

#[test]
fn an_account_that_is_held_neither_grows_nor_waits() {
    let mut ledger = host(&[2.0, 90.0]);
    ledger.claim(&0, acu(6.0), Acu::ZERO, WIDE);
    assert!(ledger.is_pacing());
    ledger.hold(&0);
    assert_eq!((after(&mut ledger, 50), ledger.is_pacing()), (vec![2.0, 90.0], false));
}

#[test]
fn lent_memory_is_no_heat_and_is_reserved_only_once_it_has_been_seen_free() {
    let mut ledger = host(&[2.0]);
    assert!(!ledger.lend(acu(98.5)) && ledger.lend(acu(97.0)));
    assert_eq!(ledger.admit(1, acu(2.0), Duration::ZERO), Err(NoRoom { wanted: acu(2.0), room: acu(1.0) }));
    ledger.claim(&0, acu(10.0), acu(10.0), WIDE);
    assert_eq!((after(&mut ledger, 50), ledger.held_back(&0)), (vec![3.0], Some(HeldBack::Lent)));
    ledger.observe_lent(acu(80.0));
    assert!(ledger.total_claimed() == acu(10.0) && !ledger.lend(acu(90.5)));
    assert_eq!(after(&mut ledger, 0), [11.0], "a hot host would grant no headroom");
}
