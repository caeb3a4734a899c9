//! The sizer against a model of an engine and its host.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tidepool_model::Span;

use super::*;

const TICK: Duration = Duration::from_millis(100);
const ACU: AcuSize = AcuSize { memory: Bytes::mib(512), cpu: 0.25, network: Bytes::mib(32), disk: Bytes::mib(64) };

#[derive(Clone, Copy, Debug, Default)]
struct Load {
    cores: f64,
    /// Per second.
    network: Bytes,
    disk: Bytes,
    sessions: Bytes,
    /// Used uniformly.
    hot: Bytes,
    scanning: bool,
    engine_silent: bool,
}

struct Bench {
    sizer: InstanceSizer,
    now: Duration,
    host_room: Acu,
    cache_stalled: bool,
    reserved: Acu,
    sessions: Bytes,
    kernel: KernelSample,
    engine: EngineSample,
}

impl Bench {
    fn new(max: u32) -> Self {
        let range = AcuRange { min: Acu::STEP, max: Acu::whole(max) };
        let scaling = Scaling { shrink_after: Span::seconds(10), ..Scaling::default() };
        let cache = MemoryPlan::at_start(ACU).cache_for(Acu::STEP);
        Self {
            sizer: InstanceSizer::new(ACU, range, scaling, Acu::STEP),
            now: Duration::ZERO,
            host_room: Acu::LARGEST,
            cache_stalled: false,
            reserved: Acu::STEP,
            sessions: Bytes::ZERO,
            kernel: KernelSample::default(),
            engine: EngineSample { cache, ..EngineSample::default() },
        }
    }

    fn held(&self) -> Bytes {
        Bytes::mib(50) + self.sessions + self.engine.cached
    }

    fn work(&mut self, load: Load) {
        let (seconds, rates) = (TICK.as_secs_f64(), self.sizer.capacity().min(self.sizer.range().max));
        self.kernel.cpu += TICK.mul_f64(load.cores.min(ACU.cores_of(rates)));
        self.kernel.throttled_periods += u64::from(load.cores > ACU.cores_of(rates));
        self.kernel.disk = self.kernel.disk + load.disk.min(ACU.disk_of(rates)).times(seconds);
        self.sessions = load.sessions.min(self.sessions + Bytes::mib(8));

        let engine = &mut self.engine;
        engine.network = engine.network + load.network.times(seconds);
        let head = self.sizer.protected().unwrap_or_default().min(engine.cached.times(0.95));
        let requests = if load.hot > Bytes::ZERO { Bytes::mib(30) } else { Bytes::ZERO };
        let beyond = |size: Bytes| requests.times((load.hot - size).as_f64() / load.hot.as_f64().max(1.0));
        let missed = beyond(engine.cached);
        engine.requested = engine.requested + requests;
        engine.missed = engine.missed + missed;
        engine.reused = engine.reused + (beyond(head) - missed);
        let scanned = if load.scanning { Bytes::mib(3) } else { Bytes::ZERO };
        engine.missed = engine.missed + scanned;
        engine.cached = (engine.cached + missed + scanned).min(engine.cache);
        (engine.tail, engine.full) = (engine.cached - head, engine.cached == engine.cache);
    }

    fn observe_kernel(&mut self) {
        self.sizer.observe_kernel(self.now, Some(KernelSample { held: self.held(), ..self.kernel }));
    }

    /// One turn of the loop, with the safety rules checked at each step.
    fn tick(&mut self, load: Load) {
        self.now += TICK;
        self.work(load);
        self.observe_kernel();
        if !load.engine_silent {
            self.sizer.observe_engine(self.now, self.engine);
        }
        for _ in 0..2 {
            while let Some(step) = self.sizer.next_step(self.now) {
                if self.cache_stalled && matches!(step, Step::Cache(_)) {
                    break;
                }
                self.take(step);
            }
            self.sizer.new_claim();
            let claim = self.sizer.claim();
            self.reserved = claim.capacity.min(self.host_room.max(self.reserved));
            self.sizer.granted(claim.number, self.reserved);
            assert!(self.sizer.capacity() <= self.reserved, "capacity is always reserved");
        }
        let range = self.sizer.range();
        assert!((range.floor()..=range.max).contains(&self.sizer.target()));
        assert_eq!(self.sizer.capacity(), self.sizer.capacity().step_down());
    }

    fn take(&mut self, step: Step) {
        let capacity = self.sizer.capacity();
        match step {
            Step::Bound(to) => {
                assert!(to <= self.reserved, "the reservation comes before the bound");
                let in_use = self.held().max(self.engine.cache);
                assert!(to > capacity || in_use < ACU.memory_of(to), "{in_use} is not free for a bound of {to}");
                self.sizer.bounded(to);
            }
            Step::Cache(CacheStep { next: size, urgent, .. }) => {
                assert!(size < self.engine.cache || size < ACU.memory_of(capacity), "the bound comes before the cache");
                assert!(
                    urgent
                        || self.engine.cache - size
                            <= self.engine.cache.times(0.125).max(Bytes::mib(32)) + Bytes::mib(8)
                );
                if size < self.engine.cache {
                    // A shrink has hits counted all over the cache.
                    self.engine.reused = self.engine.reused + self.engine.cached.times(0.1);
                }
                (self.engine.cache, self.engine.cached) = (size, self.engine.cached.min(size));
                self.sizer.cache_resizing();
                self.sizer.cache_resized(self.now, Some(size));
                self.observe_kernel();
            }
        }
    }

    fn run(&mut self, seconds: f64, load: Load) -> f64 {
        let end = self.now + Duration::from_secs_f64(seconds);
        while self.now < end {
            self.tick(load);
        }
        self.sizer.capacity().as_f64()
    }

    fn reason(&self) -> String {
        self.sizer.account(self.now).reason
    }
}

const IDLE: Load = Load {
    cores: 0.0,
    network: Bytes::ZERO,
    disk: Bytes::ZERO,
    sessions: Bytes::ZERO,
    hot: Bytes::ZERO,
    scanning: false,
    engine_silent: false,
};
const FLAT_OUT: Load = Load { cores: 64.0, ..IDLE };

#[test]
fn any_one_resource_raises_capacity_and_is_named() {
    let loads = [
        (Load { cores: 0.6, ..IDLE }, "CPU"),
        (Load { network: Bytes::mib(76), ..IDLE }, "network"),
        (Load { disk: Bytes::mib(150), ..IDLE }, "disk I/O"),
        (Load { sessions: Bytes::mib(1200), ..IDLE }, "memory"),
    ];
    for (load, resource) in loads {
        let mut bench = Bench::new(16);
        assert_eq!(bench.run(40.0, load), 3.0, "{resource}");
        assert!(bench.reason().contains(&format!("{resource} needs 3 ACU")), "{}", bench.reason());
    }
}

#[test]
fn a_throttled_engine_reaches_its_maximum_within_a_second() {
    let mut bench = Bench::new(64);
    bench.run(1.0, IDLE);
    assert_eq!(bench.run(1.0, FLAT_OUT), 64.0);
    assert!(bench.reason().contains("but max_acu is 64"), "{}", bench.reason());
}

#[test]
fn throttling_doubles_capacity_and_then_goes_straight_to_a_core() {
    let mut bench = Bench::new(64);
    bench.run(1.0, IDLE);
    assert_eq!([0.2, 0.1, 0.1].map(|seconds| bench.run(seconds, FLAT_OUT)), [1.0, 4.0, 8.0]);
}

#[test]
fn throttling_is_seen_when_samples_count_two_periods_and_none_in_turn() {
    let mut bench = Bench::new(4);
    bench.run(1.0, IDLE);
    for periods in [0, 2, 0, 2] {
        bench.kernel.throttled_periods += periods;
        bench.tick(IDLE);
    }
    assert_eq!(bench.sizer.capacity(), Acu::whole(4));
}

#[test]
fn one_throttled_period_is_not_a_load() {
    let mut bench = Bench::new(8);
    bench.run(1.0, IDLE);
    bench.run(0.1, FLAT_OUT);
    assert_eq!(bench.run(1.0, IDLE), 0.5);
    // Nor when a sample comes early.
    bench.kernel.throttled_periods += 1;
    bench.observe_kernel();
    assert_eq!(bench.run(1.0, IDLE), 0.5);
}

#[test]
fn the_managers_own_work_in_the_engine_is_not_a_load() {
    let mut bench = Bench::new(8);
    bench.kernel.own_cpu = Duration::from_millis(1);
    bench.run(1.0, IDLE);
    for _ in 0..20 {
        bench.kernel.own_cpu += TICK.mul_f64(ACU.cores_of(Acu::STEP));
        assert_eq!(bench.run(0.1, FLAT_OUT), 0.5);
    }
}

#[test]
fn it_shrinks_only_after_a_quiet_window_and_says_when() {
    let mut bench = Bench::new(8);
    bench.run(3.0, FLAT_OUT);
    assert_eq!(bench.run(9.0, IDLE), 8.0);
    assert!(bench.reason().contains("it shrinks in 1 s"), "{}", bench.reason());
    assert_eq!(bench.run(1.0, IDLE), 8.0);
    assert_eq!(bench.run(1.0, IDLE), 0.5);
}

#[test]
fn what_a_scan_cached_is_given_back_before_the_window_ends() {
    let mut bench = Bench::new(8);
    bench.run(30.0, Load { scanning: true, ..FLAT_OUT });
    assert!(bench.engine.cached > Bytes::mib(800));
    assert_eq!(bench.run(9.9, IDLE), 8.0);
    assert!(bench.engine.cached <= Bytes::mib(160), "{}", bench.engine.cached);
}

#[test]
fn a_working_set_keeps_its_cache_for_the_whole_window() {
    let mut bench = Bench::new(8);
    bench.run(60.0, Load { hot: Bytes::gib(1), ..FLAT_OUT });
    bench.run(9.9, IDLE);
    assert!(bench.engine.cached > Bytes::mib(1000), "{}", bench.engine.cached);
}

#[test]
fn at_the_maximum_sessions_get_a_loan_until_the_cache_has_given_way() {
    let mut bench = Bench::new(2);
    let hot = Load { hot: Bytes::gib(2), ..IDLE };
    assert_eq!(bench.run(30.0, hot), 2.0);
    bench.cache_stalled = true;
    assert_eq!(bench.run(6.0, Load { sessions: Bytes::mib(400), ..hot }), 3.0);
    assert!(bench.reason().contains("At 2 ACU, with memory lent up to 3"), "{}", bench.reason());
    bench.cache_stalled = false;
    assert_eq!(bench.run(0.2, Load { sessions: Bytes::mib(400), ..hot }), 2.0);
    assert_eq!(bench.run(30.0, Load { sessions: Bytes::gib(2), ..hot }), 2.0, "with no cache left there is no loan");
}

#[test]
fn without_a_fresh_sample_it_never_shrinks() {
    let mut bench = Bench::new(8);
    bench.run(3.0, FLAT_OUT);
    assert_eq!(bench.run(60.0, Load { engine_silent: true, ..IDLE }), 8.0);
    assert!(bench.reason().contains("could not be measured"), "{}", bench.reason());
}

#[test]
fn a_silent_engine_still_gets_its_bounds_raised() {
    let mut bench = Bench::new(8);
    bench.run(1.0, IDLE);
    assert_eq!(bench.run(2.0, Load { engine_silent: true, ..FLAT_OUT }), 8.0);
}

#[test]
fn the_cache_follows_the_hot_set_up_and_down() {
    let mut bench = Bench::new(16);
    let grown = bench.run(60.0, Load { hot: Bytes::gib(1), ..IDLE });
    assert!((2.5..=3.0).contains(&grown), "{grown}");
    assert!(bench.engine.cached > Bytes::mib(1000), "{}", bench.engine.cached);
    assert_eq!(bench.run(25.0, Load { hot: Bytes::mib(100), ..IDLE }), 0.5);
}

#[test]
fn a_shrink_does_not_inflate_the_estimate() {
    let mut bench = Bench::new(16);
    let hot = Load { hot: Bytes::mib(290), ..IDLE };
    bench.run(30.0, Load { cores: 3.0, scanning: true, ..hot });
    for _ in 0..150 {
        bench.tick(hot);
        let estimate = bench.sizer.account(bench.now).working_set;
        assert!(estimate < Bytes::mib(350), "{estimate}");
    }
    assert_eq!(bench.sizer.capacity(), Acu::whole(1));
}

#[test]
fn a_scan_is_not_a_working_set() {
    let mut bench = Bench::new(16);
    assert_eq!(bench.run(60.0, Load { scanning: true, ..IDLE }), 0.5);
}

#[test]
fn a_shrink_that_had_to_be_undone_is_not_repeated() {
    let mut bench = Bench::new(16);
    let steady = Load { cores: 0.4, ..IDLE };
    bench.run(2.0, FLAT_OUT);
    assert_eq!(bench.run(15.0, steady), 2.0);
    bench.run(0.5, Load { cores: 0.6, ..IDLE });
    assert_eq!(bench.run(60.0, steady), 2.5);
    assert!(bench.reason().contains("a recent shrink to 2 ACU"), "{}", bench.reason());
    assert_eq!(bench.run(20.0, IDLE), 0.5);
}

#[test]
fn a_steady_load_that_wavers_settles_at_every_level() {
    for cores in [0.07, 0.09, 0.15, 0.19, 0.3, 0.38, 0.6, 1.5] {
        let (mut bench, mut random) = (Bench::new(16), StdRng::seed_from_u64(1));
        let mut sizes = |minutes: usize| {
            let tick = |_| bench.run(0.1, Load { cores: cores * random.random_range(0.5..1.5), ..IDLE });
            let mut sizes: Vec<_> = (0..minutes * 600).map(tick).collect();
            sizes.dedup();
            sizes
        };
        sizes(2);
        for _ in 0..4 {
            let sizes = sizes(5);
            let turns = sizes.windows(3).filter(|three| (three[0] < three[1]) != (three[1] < three[2])).count();
            assert!(turns <= 1 && sizes[0] <= cores * 8.0 + 0.5, "{cores} cores: {sizes:?}");
        }
    }
}

#[test]
fn below_the_maximum_sessions_take_nothing_from_the_cache() {
    let mut bench = Bench::new(8);
    let hot = Load { hot: Bytes::mib(650), ..IDLE };
    bench.run(60.0, Load { scanning: true, ..hot });
    let cached = bench.engine.cached;
    bench.sessions = Bytes::mib(100);
    bench.run(0.1, Load { sessions: Bytes::mib(100), ..hot });
    assert!(bench.engine.cached >= cached, "{} of {cached}", bench.engine.cached);
}

#[test]
fn a_slow_shrink_is_not_taken_for_a_silent_engine() {
    let mut bench = Bench::new(8);
    bench.run(3.0, FLAT_OUT);
    bench.run(8.0, IDLE);
    bench.sizer.cache_resizing();
    bench.run(5.0, Load { engine_silent: true, ..IDLE });
    bench.sizer.cache_resized(bench.now, Some(bench.engine.cache));
    assert_eq!(bench.run(1.0, IDLE), 0.5);
}

#[test]
fn a_lower_maximum_takes_the_cache_first() {
    let mut bench = Bench::new(8);
    let busy = Load { hot: Bytes::gib(3), ..FLAT_OUT };
    assert_eq!(bench.run(60.0, busy), 8.0);
    let scaling = bench.sizer.scaling.clone();
    bench.sizer.configure(AcuRange { min: Acu::STEP, max: Acu::whole(1) }, scaling);
    assert_eq!(bench.run(0.3, busy), 1.0);
}

#[test]
fn growth_waits_for_the_host() {
    let mut bench = Bench::new(8);
    bench.host_room = Acu::whole(2);
    assert_eq!(bench.run(5.0, FLAT_OUT), 2.0);
    assert!(bench.reason().contains("as soon as its host grants"), "{}", bench.reason());
}

fn loads() -> impl Strategy<Value = Load> {
    (0.0..3.0, 0..300u64, 0..1500u64, 0..4000u64, any::<bool>(), prop::bool::weighted(0.2)).prop_map(
        |(cores, disk, sessions, hot, scanning, engine_silent)| Load {
            cores,
            disk: Bytes::mib(disk),
            sessions: Bytes::mib(sessions),
            hot: Bytes::mib(hot),
            scanning,
            engine_silent,
            ..IDLE
        },
    )
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 100, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn resizes_keep_the_safe_order_and_idleness_ends_at_the_minimum(
        phases in prop::collection::vec((loads(), 0.1..15.0, 1..16u32, 1..20u32), 1..10),
    ) {
        let mut bench = Bench::new(8);
        for (load, seconds, max, room) in phases {
            let scaling = bench.sizer.scaling.clone();
            bench.sizer.configure(AcuRange { min: Acu::STEP, max: Acu::whole(max) }, scaling);
            bench.host_room = Acu::whole(room);
            bench.run(seconds, load);
        }
        prop_assert_eq!(bench.run(45.0, IDLE), 0.5);
    }
}
