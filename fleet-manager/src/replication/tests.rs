use std::time::Duration;

use tidepool_model::Timestamp;
use tidepool_model::api::PromotionKind::{self, Failover, Forced, Switchover};
use tidepool_model::api::PromotionPhase::{self, Fencing, Preparing, Promoting};
use tidepool_model::protocol::charter::Progress;
use tidepool_model::settings::Settings;

use super::phases::Step;
use super::synchrony::Situation;
use super::*;
use crate::store::clusters::Synchrony;
use crate::store::promotions::Promotion;

const REVISION: i64 = 5;
const MAX_LAG: Span = Span::seconds(5);
const SOON: Duration = Duration::ZERO;
const LATE: Duration = Duration::from_secs(3600);

fn id(name: &str) -> InstanceId {
    name.parse().unwrap()
}

fn peer(name: &str, duty: Duty, position: u64) -> Peer {
    let (is_streaming, is_at_rest) = (duty == Duty::Follow, duty == Duty::Detach);
    let condition = Condition {
        engine_port: 1,
        manager_port: 2,
        revision: REVISION,
        duty,
        is_switching: false,
        progress: Progress { position, is_streaming, is_at_rest, pending_restart: None },
        lag: Some(Span::default()),
        current_at: Some(Timestamp(100)),
        is_intact: true,
        storage: None,
    };
    Peer {
        id: id(name),
        tier: 1,
        state: State::Running,
        has_data: true,
        is_moving: false,
        is_on_draining_host: false,
        condition: Some(condition),
    }
}

fn with(mut peer: Peer, change: impl FnOnce(&mut Condition)) -> Peer {
    change(peer.condition.as_mut().unwrap());
    peer
}

fn lagging(name: &str, seconds: u64) -> Peer {
    with(peer(name, Duty::Follow, 1), |it| it.lag = Some(Span::seconds(seconds)))
}

fn writer(state: State) -> Peer {
    Peer { state, ..peer("w", Duty::Write, 10) }
}

fn peers(writer: Peer, readers: &[Peer]) -> Peers {
    Peers { writer, readers: readers.to_vec() }
}

/// Of `a`, in place of `w`.
fn promotion(kind: PromotionKind, phase: PromotionPhase) -> Promotion {
    Promotion {
        seq: 1,
        cluster: "cl".parse().unwrap(),
        kind,
        from: id("w"),
        to: id("a"),
        vouched: false,
        phase,
        revision: REVISION,
        reason: String::new(),
        error: None,
        started_at: Timestamp(0),
        phase_since: Timestamp(0),
    }
}

fn next(promotion: &Promotion, peers: &Peers, waited: Duration) -> Option<Step> {
    phases::next(promotion, peers, waited, &Settings::default())
}

fn promote(to: &str, lost: &[&str]) -> Option<Step> {
    Some(Step::Promote { to: id(to), lost: lost.iter().copied().map(id).collect() })
}

/// Every way that an instance can stand: there are few enough.
fn variants(name: &str) -> Vec<Peer> {
    use State::*;
    let mut all = Vec::new();
    for state in [Unplaced, Silent, Down, Changing, Running, Paused, Stopped] {
        for duty in [Duty::Write, Duty::Follow, Duty::Detach] {
            for position in [9, 10] {
                let usual = Peer { state, ..peer(name, duty, position) };
                all.push(with(usual.clone(), |it| it.revision -= 1));
                all.push(with(usual.clone(), |it| it.progress.is_at_rest = false));
                all.push(with(usual.clone(), |it| it.is_intact = false));
                all.push(usual);
            }
        }
    }
    all
}

/// Where it has come to rest, by its own present word.
fn rest(peer: &Peer) -> Option<u64> {
    let Condition { revision, duty, progress, .. } = peer.condition.as_ref()?;
    let is_final = peer.state == State::Running && *revision == REVISION && *duty == Duty::Detach;
    (is_final && progress.is_at_rest).then_some(progress.position)
}

fn each_pair(names: [&str; 2], check: impl Fn(&Peer, &Peer, Duration)) {
    let [firsts, seconds] = names.map(variants);
    for first in &firsts {
        seconds.iter().for_each(|second| [SOON, LATE].into_iter().for_each(|waited| check(first, second, waited)));
    }
}

#[test]
fn a_switchover_promotes_just_when_the_reader_has_all_that_a_fenced_writer_wrote() {
    each_pair(["w", "a"], |writer, reader, waited| {
        let peers = peers(writer.clone(), std::slice::from_ref(reader));
        let step = next(&promotion(Switchover, Fencing), &peers, waited);
        let reached = reader.condition.as_ref().unwrap().progress.position;
        let is_safe = reader.state == State::Running && rest(writer).is_some_and(|last| reached >= last);
        assert_eq!(step == promote("a", &[]), is_safe, "{peers:?} led to {step:?}");
        assert!(step.is_some() || waited == SOON, "{peers:?} is waited on without end");
    });
}

#[test]
fn the_writer_serves_until_the_reader_is_nearly_current() {
    let preparing =
        |reader, waited| next(&promotion(Switchover, Preparing), &peers(writer(State::Running), &[reader]), waited);
    assert_eq!(preparing(lagging("a", 0), SOON), Some(Step::Fence));
    assert_eq!(preparing(lagging("a", 2), SOON), None);
    assert_eq!(preparing(Peer { state: State::Paused, ..lagging("a", 0) }, SOON), None);
    assert_eq!(preparing(lagging("a", 2), LATE), Some(Step::GiveUp("a did not catch up in time".into())));
    assert_eq!(preparing(Peer { is_moving: true, ..lagging("a", 0) }, SOON), Some(Step::GiveUp("a is moving".into())));
}

#[test]
fn a_failover_promotes_the_furthest_reader_just_when_all_are_at_rest_and_intact() {
    each_pair(["a", "b"], |a, b, waited| {
        let peers = peers(writer(State::Silent), &[a.clone(), b.clone()]);
        let step = next(&promotion(Failover, Fencing), &peers, waited);
        if [a, b].iter().all(|it| rest(it).is_some() && it.condition.as_ref().unwrap().is_intact) {
            assert_eq!(step, promote(if rest(b) > rest(a) { "b" } else { "a" }, &["w"]), "{peers:?}");
        } else {
            let is_safe = matches!(step, Some(Step::GiveUp(_))) || (step.is_none() && waited == SOON);
            assert!(is_safe, "{peers:?} led to {step:?}");
        }
    });
}

#[test]
fn a_failover_does_not_begin_without_every_reader_that_has_run() {
    let successor = |other| fitness::for_failover(&peers(writer(State::Silent), &[lagging("a", 0), other])).cloned();
    let blank = Peer { state: State::Unplaced, has_data: false, condition: None, ..lagging("b", 0) };
    assert_eq!(successor(blank).unwrap().id, id("a"));
    let silent = Peer { state: State::Silent, ..lagging("b", 0) };
    assert_eq!(successor(silent).unwrap_err(), "b is on a host that is silent");
}

#[test]
fn a_forced_promotion_needs_the_writer_stopped_and_replaces_readers_that_may_be_ahead() {
    let rested = |name, position| peer(name, Duty::Detach, position);
    let readers = [rested("a", 5), rested("b", 5), rested("c", 6), Peer { state: State::Silent, ..rested("d", 1) }];
    let (asked, expected) = (promotion(Forced, Fencing), promote("a", &["w", "c", "d"]));
    for state in [State::Silent, State::Down, State::Running] {
        assert_eq!(next(&asked, &peers(writer(state), &readers), SOON), None);
        assert!(matches!(next(&asked, &peers(writer(state), &readers), LATE), Some(Step::GiveUp(_))));
    }
    assert_eq!(next(&asked, &peers(writer(State::Stopped), &readers), SOON), expected);
    let vouched = Promotion { vouched: true, ..asked };
    assert_eq!(next(&vouched, &peers(writer(State::Silent), &readers), SOON), expected);

    let slow = peers(writer(State::Silent), &[rested("a", 5), lagging("b", 0)]);
    assert_eq!([SOON, LATE].map(|waited| next(&vouched, &slow, waited)), [None, promote("a", &["w", "b"])]);
}

#[test]
fn a_promotion_is_complete_once_the_new_writer_says_that_it_writes() {
    let promoting = |writer, waited| next(&promotion(Switchover, Promoting), &peers(writer, &[]), waited);
    assert_eq!(promoting(peer("a", Duty::Write, 1), SOON), Some(Step::Complete));
    assert_eq!(promoting(with(peer("a", Duty::Write, 1), |it| it.revision -= 1), SOON), None);
    assert!(matches!(promoting(peer("a", Duty::Follow, 1), LATE), Some(Step::GiveUp(_))));
}

#[test]
fn the_best_reader_is_fit_then_in_the_lowest_tier_then_least_behind() {
    let readers =
        [Peer { tier: 0, ..lagging("a", 9) }, lagging("b", 2), lagging("c", 1), Peer { tier: 2, ..lagging("d", 0) }];
    let choose = |readers: &[Peer], named: Option<&str>| {
        let peers = peers(writer(State::Running), readers);
        fitness::for_switchover(&peers, named.map(id).as_ref(), MAX_LAG).map(|it| it.id.to_string())
    };
    assert_eq!([None, Some("d")].map(|named| choose(&readers, named).unwrap()), ["c", "d"]);
    assert_eq!(choose(&readers, Some("a")).unwrap_err(), "a is 9.0 s behind, more than max_reader_lag_seconds");
    assert_eq!(choose(&readers, Some("w")).unwrap_err(), "w is the writer already");
    assert_eq!(choose(&[], None).unwrap_err(), "the cluster has no readers");
}

#[test]
fn a_drain_switches_over_only_a_running_writer_to_a_running_reader_that_stays() {
    let draining = |peer| Peer { is_on_draining_host: true, ..peer };
    let switches = |writer, reader| fitness::for_drain(&peers(writer, &[reader]), MAX_LAG).is_some();
    let (running, current) = (writer(State::Running), lagging("a", 0));
    assert!(switches(draining(running.clone()), current.clone()));
    assert!(!switches(running.clone(), current.clone()));
    assert!(!switches(draining(writer(State::Paused)), current.clone()));
    assert!(!switches(draining(running.clone()), draining(current)));
    assert!(!switches(draining(running), lagging("a", 9)));
}

#[test]
fn the_reader_that_is_removed_first_is_unwell_then_in_the_highest_tier_then_newest() {
    let down = Peer { state: State::Down, tier: 0, ..lagging("a", 0) };
    let peers =
        peers(writer(State::Running), &[down, Peer { tier: 2, ..lagging("b", 0) }, lagging("c", 0), lagging("d", 0)]);
    assert_eq!(fitness::by_least_use(&peers).iter().map(|it| it.id.as_str()).collect::<Vec<_>>(), ["a", "b", "d", "c"]);
}

fn synchronise(state: Synchrony, reader: Peer, change: impl FnOnce(&mut Situation<'_>)) -> Synchrony {
    let mut situation = Situation {
        peers: &peers(writer(State::Running), &[reader]),
        is_wanted: true,
        is_deserted: false,
        has_straggler: false,
        max_lag: MAX_LAG,
        next_revision: REVISION,
        now: Timestamp(50),
    };
    change(&mut situation);
    synchrony::next(state, &situation)
}

#[test]
fn synchronous_replication_is_proven_only_once_a_reader_has_the_commits_from_before() {
    let (asked, waiting) =
        (Synchrony::Asked { revision: REVISION }, Synchrony::Waiting { position: 10, since: Timestamp(50) });
    let (current, next) = (|| peer("a", Duty::Follow, 10), |state, reader| synchronise(state, reader, |_| ()));
    assert_eq!(
        [Synchrony::Off, asked, waiting].map(|state| next(state, current())),
        [asked, waiting, Synchrony::Proven]
    );

    assert_eq!(next(Synchrony::Off, lagging("a", 9)), Synchrony::Off);
    let unheard = Synchrony::Asked { revision: REVISION + 1 };
    assert_eq!(next(unheard, current()), unheard);
    assert_eq!(synchronise(asked, current(), |it| it.has_straggler = true), asked);
    assert_eq!(next(waiting, peer("a", Duty::Follow, 9)), waiting);
    assert_eq!(next(waiting, with(current(), |it| it.is_intact = false)), waiting);
    assert_eq!(next(waiting, with(current(), |it| it.current_at = Some(Timestamp(40)))), waiting);
}

#[test]
fn a_proof_ends_with_the_wait_for_a_reader_or_with_a_change_of_readers() {
    assert_eq!(synchronise(Synchrony::Proven, lagging("a", 9), |_| ()), Synchrony::Proven);
    assert_eq!(synchronise(Synchrony::Proven, lagging("a", 0), |it| it.is_deserted = true), Synchrony::Off);
    assert_eq!(synchronise(Synchrony::Proven, lagging("a", 0), |it| it.is_wanted = false), Synchrony::Off);
    let after = |keeps_a_reader| synchrony::after_change(Synchrony::Proven, keeps_a_reader, 6);
    assert_eq!([true, false].map(after), [Synchrony::Asked { revision: 6 }, Synchrony::Off]);
}
