//! Pairings that keep failing, and the budget of drains.

use super::*;

#[test]
fn a_shunned_host_is_passed_over_unless_an_operator_names_it() {
    let shunning = |name, on| Instance { shunned: vec![host(1).id], ..instance(name, on, 1) };
    let fleet = |hosts| snapshot(hosts, [instance("a", Some(1), 10), shunning("b", Some(0)), shunning("new", None)]);
    assert_eq!(place(fleet(2)).unwrap(), "h0");
    let ask = |to| Fleet::new(fleet(2), &aurora()).move_on_request(&"b".parse().unwrap(), to, false);
    assert!(ask(None).unwrap_err().reason.contains("failed there again and again (1)"));
    let named = host(1).id;
    assert_eq!(ask(Some(&named)).unwrap().to.host, named);
}

fn draining(mut fleet: Snapshot, hosts: usize) -> Snapshot {
    fleet.hosts[..hosts].iter_mut().for_each(|host| host.schedule = Schedule::Draining);
    fleet
}

#[test]
fn drains_together_stop_no_more_than_their_budget_and_running_guests_do_not_count() {
    let mut settings = aurora();
    settings.moves.disruption_budget = 2;
    let fleet = || draining(snapshot(6, (0..3).map(|on| instance(&format!("on{on}"), Some(on), 1))), 3);
    let mut restarting = Fleet::new(fleet(), &settings);
    let first = restarting.round();
    assert_eq!(first.moves.len(), 2);
    assert!(first.stuck[&host(2).id].reason.contains("as many instances as they may"));
    assert_eq!(restarting.round().moves, []);
    restarting.set_instance(instance("on0", Some(3), 1));
    assert_eq!(restarting.round().moves[0].instance.as_str(), "on2");

    assert_eq!(Fleet::new(with_guests(fleet()), &settings).round().moves.len(), 3);
}

#[test]
fn drains_stop_one_instance_of_a_cluster_at_a_time() {
    let writer = instance("writer", Some(0), 1);
    let reader = Instance { cluster: writer.cluster.clone(), reader: true, ..instance("reader", Some(1), 1) };
    assert_eq!(round(draining(snapshot(4, [writer, reader]), 2)).moves.len(), 1);
}
