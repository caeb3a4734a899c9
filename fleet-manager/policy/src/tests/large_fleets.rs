//! Fleets large enough that hosts are found through the index.

use super::*;

const HOSTS: usize = 400;
const BOTH: [PolicyName; 2] = [PolicyName::Aurora, PolicyName::Tidepool];

/// Each host holds this much, and `new` waits with 2 ACU.
fn fleet_of(acu: impl Fn(usize) -> u32) -> Snapshot {
    let residents = (0..HOSTS).map(|on| instance(&format!("i{on}"), Some(on), acu(on)));
    snapshot(HOSTS, residents.chain([instance("new", None, 2)]))
}

fn placed(fleet: &Snapshot, policy: PolicyName) -> Result<Placement, String> {
    Fleet::new(fleet.clone(), &settings(policy)).place(&"new".parse().unwrap()).map_err(|stuck| stuck.reason)
}

#[test]
fn the_best_host_is_found_without_weighing_the_rest() {
    let fleet = fleet_of(|on| match on {
        123 => 15,
        321 => 1,
        _ => [8, 16][on % 2],
    });
    for (policy, best) in BOTH.into_iter().zip(["h123", "h321"]) {
        let Placement { host, decision, .. } = placed(&fleet, policy).unwrap();
        let choice = decision.destinations.unwrap();
        assert_eq!((host.as_str(), choice.considered), (best, HOSTS));
        assert_eq!((choice.filtered[0].rule.as_str(), choice.filtered[0].count), ("not_shortlisted", HOSTS - 32));
    }
}

#[test]
fn the_only_host_that_will_do_is_found_wherever_it_stands() {
    type Change = fn(&mut Snapshot);
    let changes: [Change; 3] = [
        |fleet| fleet.hosts.iter_mut().filter(|host| host.id.as_str() != "h200").for_each(|host| host.engines.clear()),
        |fleet| {
            (fleet.hosts[200].storage_domain, fleet.instances[HOSTS].storage_domain) =
                ("own".into(), Some("own".into()))
        },
        |fleet| {
            fleet.instances[0].cluster = "new".parse().unwrap();
            fleet
                .hosts
                .iter_mut()
                .filter(|host| host.id.as_str() != "h200")
                .for_each(|host| host.failure_domain.clear());
        },
    ];
    for (number, change) in changes.into_iter().enumerate() {
        let mut fleet = fleet_of(|on| [4, 8, 12][on * 3 / HOSTS]);
        change(&mut fleet);
        for policy in BOTH {
            assert_eq!(placed(&fleet, policy).unwrap().host.as_str(), "h200", "{policy}, case {number}");
        }
    }
}

#[test]
fn a_full_fleet_says_so_and_is_relieved_once_a_host_has_room() {
    for policy in BOTH {
        let mut full = fleet_of(|on| if on == 0 { 14 } else { 17 });
        full.instances[HOSTS] = instance("small", Some(0), 6);
        let mut fleet = Fleet::new(full.clone(), &settings(policy));
        assert!(fleet.round().stuck[&host(0).id].reason.contains("too full or in another storage domain (400)"));

        full.instances[0].opted_out = true;
        full.instances.remove(77);
        full.now = NOW + std::time::Duration::from_secs(20);
        fleet.refresh(full);
        assert_eq!(moves(&fleet.round()), ["small to h77"], "{policy}");
    }
}

#[test]
fn the_hosts_that_one_round_has_no_time_for_are_relieved_in_the_next() {
    let crowd = (0..300).flat_map(|on| ["a", "b"].map(|name| instance(&format!("{name}{on}"), Some(on), 10)));
    let crowded = snapshot(2 * HOSTS, crowd);
    for policy in BOTH {
        let mut fleet = Fleet::new(crowded.clone(), &settings(policy));
        assert_eq!([(); 3].map(|()| fleet.round().moves.len()), [relief::MOST_MOVES, 300 - relief::MOST_MOVES, 0]);
    }
}
