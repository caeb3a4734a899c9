use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tidepool_model::Bytes;
use tidepool_model::harvest::{Band, Cores};

use super::*;

static ANYWHERE: Constraints = Constraints { hosts: Vec::new(), failure_domains: Vec::new(), distinct_hosts: false };

fn amount(cpu: u64, gib: u64) -> Amount {
    Amount { cpu: Cores(cpu * 1000), memory: Bytes::gib(gib) }
}

fn batch(priority: u8) -> Rank {
    Rank { band: Band::Batch, priority }
}

fn host(number: usize, size: Amount) -> Lender {
    Lender::new(HostId::numbered(number), format!("rack-{number}"), PerBand::from_fn(|_| size), vec![(0, size.memory)])
}

/// Of the tenant with its number.
fn job(job: i64, size: Amount, tasks: usize) -> Queued<'static> {
    Queued { job, tenant: job, rank: batch(0), size, tasks, constraints: &ANYWHERE, shunned: BTreeSet::new() }
}

fn bidder(framework: i64, tenant: i64, least: Option<Amount>) -> Bidder<'static> {
    let (rank, declined) = (batch(0), BTreeSet::new());
    Bidder { framework, tenant, rank, weight: 1.0, least, hosts: &[], declined, open_offers: 0 }
}

fn holding(holder: Holder, rank: Rank, size: Amount) -> Holding {
    Holding { holder, account: Account { tenant: 3, framework: None }, rank, size, node: None, is_leaving: false }
}

fn demand<'a>(queued: Vec<Queued<'a>>, bidders: Vec<Bidder<'a>>) -> Demand<'a> {
    let tenant = Tenant { weight: 1.0, quota: PerBand::from_fn(|_| Amount::UNLIMITED) };
    Demand { tenants: (0..4).map(|number| (number, tenant)).collect(), queued, bidders }
}

fn tasks_of(outcome: &Outcome, job: i64) -> usize {
    outcome.placed.iter().filter(|(its, _)| *its == job).count()
}

fn offered(outcome: &Outcome, framework: i64) -> Amount {
    outcome.offered.iter().filter(|((its, _), _)| *its == framework).map(|(_, amount)| *amount).sum()
}

#[test]
fn nine_cpus_and_eighteen_gb_go_three_to_two_between_queues_and_frameworks_alike() {
    let (hosts, lean, hungry) = (|| vec![host(1, amount(9, 18))], amount(1, 4), amount(3, 1));
    let queues = allocate(hosts(), demand(vec![job(1, lean, 9), job(2, hungry, 9)], vec![]));
    assert_eq!([tasks_of(&queues, 1), tasks_of(&queues, 2)], [3, 2]);
    let frameworks = allocate(hosts(), demand(vec![], vec![bidder(1, 1, Some(lean)), bidder(2, 1, Some(hungry))]));
    assert_eq!([offered(&frameworks, 1), offered(&frameworks, 2)], [lean.times(3), hungry.times(2)]);
    let mixed = allocate(hosts(), demand(vec![job(1, lean, 9)], vec![bidder(2, 1, Some(hungry))]));
    assert_eq!((tasks_of(&mixed, 1), offered(&mixed, 2)), (3, hungry.times(2)));
}

#[test]
fn weights_count_at_both_levels_and_more_frameworks_gain_a_tenant_nothing() {
    let unit = amount(1, 1);
    let heavy = Bidder { weight: 3.0, ..bidder(8, 2, Some(unit)) };
    let mut demand = demand(vec![job(1, unit, 99)], vec![heavy, bidder(9, 2, Some(unit))]);
    demand.tenants.get_mut(&1).unwrap().weight = 2.0;
    let outcome = allocate(vec![host(1, amount(24, 24))], demand);
    assert_eq!((tasks_of(&outcome, 1), offered(&outcome, 8), offered(&outcome, 9)), (16, unit.times(6), unit.times(2)));
}

#[test]
fn a_higher_priority_preempts_the_fewest_of_the_lowest_and_is_placed_once_they_have_gone() {
    let hosts = |leaving: &[i64], gone: &[i64]| {
        let mut full = host(1, amount(8, 8));
        for (run, priority, gib) in [(1, 0, 2), (2, 0, 2), (3, 1, 1), (4, 9, 2)] {
            let held = holding(Holder::Run(run), batch(priority), amount(1, gib));
            (!gone.contains(&run)).then(|| full.hold(Holding { is_leaving: leaving.contains(&run), ..held }));
        }
        vec![full]
    };
    let urgent =
        |gib| demand(vec![Queued { rank: batch(5), ..job(1, amount(1, gib), 1) }, job(2, amount(1, 1), 1)], vec![]);
    let first = allocate(hosts(&[], &[]), urgent(3));
    assert_eq!((first.preempted, first.placed), (vec![Holder::Run(2)], vec![]));
    assert_eq!(first.reasons[&1], "It waits for other work to leave 1.");
    let meanwhile = allocate(hosts(&[2], &[]), urgent(3));
    assert_eq!((meanwhile.preempted, meanwhile.placed), (vec![], vec![]));
    assert_eq!(allocate(hosts(&[], &[2]), urgent(3)).placed, [(1, HostId::numbered(1))]);
    let too_large = allocate(hosts(&[], &[]), urgent(7));
    assert!(too_large.preempted.is_empty() && too_large.reasons[&1].contains("no lower priority: 1"), "{too_large:?}");
}

#[test]
fn room_that_is_split_between_nodes_is_cleared_on_one_of_them() {
    let nodes = vec![(0, Bytes::gib(10)), (1, Bytes::gib(10))];
    let mut split = Lender::new(HostId::numbered(1), String::new(), PerBand::from_fn(|_| amount(9, 20)), nodes);
    for (run, node, priority) in [(1, 0, 0), (2, 1, 1)] {
        split.hold(Holding { node: Some(node), ..holding(Holder::Run(run), batch(priority), amount(1, 7)) });
    }
    let at = |priority| {
        allocate(vec![split.clone()], demand(vec![Queued { rank: batch(priority), ..job(1, amount(1, 5), 1) }], vec![]))
    };
    assert_eq!([0, 5].map(at).map(|it| (it.placed, it.preempted)), [(vec![], vec![]), (vec![], vec![Holder::Run(1)])]);
}

#[test]
fn batch_takes_no_notice_of_best_effort_tasks_but_rescinds_their_offers() {
    let with = |holder| {
        let mut full = host(1, amount(4, 4));
        full.hold(holding(holder, Rank { band: Band::BestEffort, priority: 100 }, amount(4, 4)));
        allocate(vec![full], demand(vec![job(1, amount(2, 2), 1)], vec![]))
    };
    assert_eq!(tasks_of(&with(Holder::Run(1)), 1), 1);
    assert_eq!(with(Holder::Offer(1)).preempted, [Holder::Offer(1)]);
}

#[test]
fn constraints_quota_and_filters_hold_and_the_reason_names_them() {
    let hosts = || Vec::from_iter((1..=3).map(|number| host(number, amount(4, 4))));
    let apart =
        Constraints { failure_domains: vec!["rack-1".into(), "rack-3".into()], distinct_hosts: true, hosts: vec![] };
    let jobs = vec![
        Queued { constraints: &apart, ..job(1, amount(1, 1), 3) },
        job(2, amount(1, 1), 3),
        job(3, amount(1, 5), 1),
    ];
    let mut limited = demand(jobs, vec![]);
    limited.tenants.get_mut(&2).unwrap().quota.batch = amount(2, 9);
    let outcome = allocate(hosts(), limited);
    assert_eq!([1, 2, 3].map(|job| tasks_of(&outcome, job)), [2, 2, 0]);
    for (job, words) in [(1, "outside its constraints: 1"), (2, "quota has 0 vCPU"), (3, "cannot lend that much: 3")] {
        assert!(outcome.reasons[&job].contains(words), "{outcome:?}");
    }

    let wanted = [1, 2].map(HostId::numbered);
    let choosy = Bidder { hosts: &wanted, declined: [HostId::numbered(1)].into(), ..bidder(1, 1, None) };
    let outcome = allocate(hosts(), demand(vec![], vec![choosy, bidder(2, 2, Some(amount(5, 1)))]));
    assert_eq!(outcome.offered, [((1, HostId::numbered(2)), amount(4, 4))].into());
}

#[test]
fn a_round_is_bounded_and_a_tiny_least_size_still_gets_whole_hosts() {
    let hosts = || Vec::from_iter((1..=40).map(|number| host(number, amount(64, 64))));
    let outcome = allocate(hosts(), demand(vec![job(1, amount(1, 1), 1000)], vec![]));
    assert_eq!((outcome.placed.len(), outcome.is_cut_short), (MOST_TURNS, true));
    let outcome = allocate(hosts(), demand(vec![], vec![bidder(1, 1, Some(Amount::LEAST_TASK))]));
    assert_eq!((outcome.offered.len(), offered(&outcome, 1).memory), (MOST_OFFERS, Bytes::gib(64 * 16)));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(9), failure_persistence: None, ..Default::default() })]

    #[test]
    fn nothing_is_given_twice_or_beyond_a_quota(
        sizes in prop::collection::vec((1..9_u64, 1..9_u64, 0..4_u64), 1..4),
        wishes in prop::collection::vec((1..4_u64, 1..4_u64, any::<bool>(), any::<bool>(), 0..3_u8), 1..8),
        quota in 1..12_u64,
    ) {
        let lender = |(number, &(cpu, gib, idle)): (usize, &(u64, u64, u64))| {
            let lendable = PerBand { batch: amount(cpu, gib), best_effort: amount(cpu, gib + idle) };
            Lender::new(HostId::numbered(number), String::new(), lendable, vec![(0, Bytes::gib(5)), (1, Bytes::gib(5))])
        };
        let (hosts, mut asked) = (Vec::from_iter(sizes.iter().enumerate().map(lender)), demand(vec![], vec![]));
        let mut wanted = BTreeMap::new();
        for (number, (cpu, gib, is_batch, is_job, priority)) in (0..).zip(wishes) {
            let (tenant, size) = (number % 2, amount(cpu, gib));
            let rank = Rank { band: if is_batch { Band::Batch } else { Band::BestEffort }, priority };
            wanted.insert(number, (tenant, rank.band, size));
            match is_job {
                true => asked.queued.push(Queued { tenant, rank, ..job(number, size, 5) }),
                false => asked.bidders.push(Bidder { rank, ..bidder(number, tenant, (priority > 0).then_some(size)) }),
            }
        }
        asked.tenants.get_mut(&0).unwrap().quota = PerBand::from_fn(|_| amount(quota, quota));
        let outcome = allocate(hosts.clone(), asked);
        let tasks = outcome.placed.iter().map(|(job, host)| (wanted[job], host, wanted[job].2));
        let given = Vec::from_iter(tasks.chain(outcome.offered.iter().map(|((its, host), size)| (wanted[its], host, *size))));
        for band in [Band::Batch, Band::BestEffort] {
            for host in &hosts {
                let here = given.iter().filter(|((_, its, _), at, _)| *its >= band && **at == host.id);
                prop_assert!(host.lendable[band].holds(here.map(|it| it.2).sum()), "{outcome:?}");
            }
            let of_limited = given.iter().filter(|((tenant, its, _), ..)| (*tenant, *its) == (0, band));
            prop_assert!(amount(quota, quota).holds(of_limited.map(|it| it.2).sum()));
        }
    }
}
