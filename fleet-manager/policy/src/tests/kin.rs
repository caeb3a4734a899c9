//! A cluster's instances, which should not share a host.

use super::*;

fn reader(name: &str, on: usize, acu: u32) -> Instance {
    Instance { cluster: "writer".parse().unwrap(), reader: true, ..instance(name, Some(on), acu) }
}

fn writer(acu: u32) -> Instance {
    instance("writer", Some(0), acu)
}

#[test]
fn a_reader_shares_its_writers_host_if_there_is_no_other() {
    let new = Instance { host: None, ..reader("new", 0, 1) };
    assert_eq!(place(snapshot(1, [writer(1), new])).unwrap(), "h0");
}

#[test]
fn relief_never_brings_kin_together_but_a_drain_may() {
    let fixed = Instance { opted_out: true, ..instance("fixed", Some(0), 15) };
    let mut fleet = snapshot(2, [fixed, writer(4), reader("reader", 1, 1)]);
    assert!(round(fleet.clone()).stuck[&host(0).id].reason.contains("has another instance of the cluster (1)"));
    fleet.hosts[0].schedule = Schedule::Draining;
    assert_eq!(moves(&round(fleet)), ["writer to h1"]);
}

#[test]
fn the_reader_leaves_its_writer_once_another_host_has_room() {
    for policy in [PolicyName::Aurora, PolicyName::Tidepool] {
        let busy = Instance { connections: 5, ..reader("reader", 0, 4) };
        let mut state = snapshot(2, [writer(4), busy, instance("other", Some(1), 14)]);
        let mut fleet = Fleet::new(state.clone(), &settings(policy));
        assert_eq!(fleet.round(), Round::default());
        state.instances.pop();
        fleet.refresh(state.clone());
        let parting = fleet.round();
        assert_eq!(moves(&parting), ["reader to h1"]);
        assert!(parting.moves[0].to.reason.starts_with("h0 has another instance of its cluster."));
        assert_eq!(fleet.round(), Round::default(), "it is on its way");
        fleet.refresh(state);
        assert_eq!(moves(&fleet.round()), ["reader to h1"], "a move that was not begun is planned again");
    }
}

#[test]
fn kin_part_one_at_a_time_and_for_another_failure_domain() {
    let mut fleet = snapshot(4, [writer(1), reader("a", 0, 1), reader("b", 0, 1), reader("c", 1, 1)]);
    fleet.hosts[2].failure_domain = host(0).failure_domain;
    assert_eq!(moves(&round(fleet)), ["a to h3"]);
}

#[test]
fn the_writer_leaves_only_if_its_reader_fits_nowhere_and_no_connection_breaks() {
    let fleet = |connections| {
        snapshot(2, [Instance { connections, ..writer(2) }, reader("reader", 0, 10), instance("other", Some(1), 12)])
    };
    assert_eq!(moves(&round(fleet(0))), ["writer to h1"]);
    assert_eq!(moves(&round(fleet(1))), [""; 0]);
    assert_eq!(moves(&round(with_guests(fleet(1)))), ["writer to h1"]);
}

#[test]
fn kin_stay_together_while_one_is_unsettled_or_if_they_have_opted_out() {
    let reader = || reader("reader", 0, 1);
    for pair in [
        [writer(1), Instance { can_converge: false, ..reader() }],
        [writer(1), Instance { moved_at: Some(NOW), ..reader() }],
        [writer(1), Instance { move_failed_at: Some(NOW), ..reader() }],
        [writer(1), Instance { departing: true, ..reader() }],
        [writer(1), reader()].map(|it| Instance { opted_out: true, ..it }),
    ] {
        assert_eq!(round(snapshot(2, pair)), Round::default());
    }
}
