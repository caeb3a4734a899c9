use std::collections::BTreeMap;
use std::time::Duration;

use tidepool_forecast::{HOUR, History, forecast};
use tidepool_model::HostId;
use tidepool_model::settings::FleetSize;

use super::*;

const SETTLED: Duration = Duration::from_secs(7200);

/// A fleet under `aurora`, which goes by present load alone.
struct Case {
    snapshot: Snapshot,
    settings: Settings,
    sizer: Sizer,
    booting: u32,
    emptying: Vec<HostId>,
    retained: BTreeMap<HostId, Vec<Bytes>>,
    lately: u32,
}

impl Case {
    fn of(hosts: usize, instances: impl IntoIterator<Item = Instance>) -> Self {
        let mut settings = aurora();
        (settings.fleet.hot_threshold, settings.fleet.critical_threshold, settings.fleet_size.headroom) =
            (1.0, 1.0, 0.25);
        Self {
            snapshot: snapshot(hosts, instances),
            settings,
            sizer: Sizer::default(),
            booting: 0,
            emptying: Vec::new(),
            retained: BTreeMap::new(),
            lately: 0,
        }
    }

    fn limits(&mut self) -> &mut FleetSize {
        &mut self.settings.fleet_size
    }

    /// h0 is not from the provider.
    fn after(&mut self, time: Duration) -> Advice {
        self.snapshot.now = self.snapshot.now + time;
        let supply = Supply {
            host_size: Acu::whole(20),
            booting: self.booting,
            returning: 0,
            emptying: &self.emptying,
            retained: &self.retained,
            may_return: &|host| host.as_str() != "h0",
            is_unplaceable: &|instance| instance.as_str() != "untried",
            added: self.lately,
            emptied: self.lately,
        };
        self.sizer.advise(&mut Fleet::new(self.snapshot.clone(), &self.settings), &supply)
    }

    fn now(&mut self) -> Advice {
        self.after(Duration::ZERO)
    }

    fn emptied(&mut self) -> Result<String, String> {
        self.now();
        let advice = self.after(SETTLED);
        advice.empty.map(|host| host.to_string()).ok_or(advice.reason)
    }
}

#[test]
fn hosts_are_added_at_once_when_headroom_is_short_and_not_again_while_they_boot() {
    let mut case = Case::of(2, [instance("a", Some(0), 16), instance("b", Some(1), 16)]);
    assert_eq!(
        case.now().reason,
        "Instances need 32.0 ACU. With headroom that is 40.0, of 40.0 on 2 hosts. No host is spare."
    );
    case.snapshot.instances.push(instance("c", Some(1), 1));
    assert_eq!((case.now().add, case.now().wanted_hosts), (1, 3));
    case.booting = 1;
    assert_eq!(case.now().add, 0);
    case.limits().spare_hosts = 2;
    assert_eq!(case.now().add, 2);
}

#[test]
fn the_floor_the_ceiling_and_the_rate_each_bind_and_are_named() {
    let mut case = Case::of(1, []);
    case.limits().min_hosts = 5;
    assert!(case.now().add == 4 && case.now().reason.contains("min_hosts is 5"));
    case.lately = 27;
    assert!(case.now().add == 3 && case.now().reason.ends_with("adds_per_hour holds back 1 host."));
    (case.limits().max_hosts, case.snapshot.hosts[0].alive) = (Some(3), false);
    assert!(case.now().add == 2 && case.now().reason.ends_with("max_hosts holds back 3 hosts."), "{:?}", case.now());

    let mut case = Case::of(3, []);
    case.limits().min_hosts = 3;
    assert!(case.emptied().unwrap_err().contains("min_hosts is 3"));
    (case.limits().min_hosts, case.lately) = (1, 10);
    assert!(case.emptied().unwrap_err().contains("returns_per_hour"));
}

#[test]
fn a_pending_instance_gets_a_host_only_if_a_new_one_could_take_it() {
    let added = |hosts, pending: Instance| {
        let residents = (0..4).map(|host| instance(&format!("i{host}"), Some(host), 9));
        Case::of(hosts, residents.chain([pending])).now().add
    };
    assert_eq!(added(4, instance("new", None, 12)), 1);
    assert_eq!(added(4, instance("untried", None, 1)), 0);
    assert_eq!(added(4, instance("huge", None, 21)), 0);
    assert_eq!(added(4, Instance { storage_domain: Some("gone".into()), ..instance("restored", None, 12) }), 0);
    assert_eq!(added(5, Instance { engine: EngineKind::Postgres, ..instance("new", None, 12) }), 0, "one is empty");

    let mut case =
        Case::of(2, [instance("a", Some(0), 1), Instance { engine: EngineKind::Postgres, ..instance("new", None, 1) }]);
    case.now();
    case.snapshot.hosts.pop();
    assert_eq!(case.now().add, 0, "the host that did not help is not bought again");
}

#[test]
fn a_host_is_returned_only_once_it_has_been_spare_for_a_while() {
    let mut case = Case::of(2, [instance("a", Some(0), 4), instance("b", Some(1), 4)]);
    assert!(case.now().reason.ends_with("but has not been for 2h."));
    case.snapshot.instances[0].reserved = Acu::whole(15);
    assert_eq!(case.after(SETTLED / 2).empty, None);
    case.snapshot.instances[0].reserved = Acu::whole(4);
    assert_eq!(case.after(SETTLED * 3 / 4).empty, None);
    assert_eq!(case.after(SETTLED / 2).empty, Some(host(1).id));
}

#[test]
fn a_host_that_is_being_emptied_is_kept_before_a_new_one_is_added() {
    let mut case = Case::of(2, [instance("a", Some(0), 15), instance("b", Some(1), 4)]);
    (case.snapshot.hosts[1].schedule, case.emptying) = (Schedule::Draining, vec![host(1).id]);
    assert_eq!((case.now().keep, case.now().add), (vec![host(1).id], 0));
    case.emptying.clear();
    assert_eq!((case.now().keep, case.now().add), (vec![], 1), "an operator's drain stands");
}

#[test]
fn the_cheapest_host_that_may_go_and_whose_instances_fit_elsewhere_is_emptied() {
    let case = || {
        Case::of(4, [1, 6, 3, 5].into_iter().enumerate().map(|(on, acu)| instance(&format!("i{on}"), Some(on), acu)))
    };
    assert_eq!(case().emptied().unwrap(), "h2");
    let mut pinned = case();
    pinned.snapshot.instances[2].opted_out = true;
    assert_eq!(pinned.emptied().unwrap(), "h3");
    let mut zoned = case();
    zoned.snapshot.hosts[1].failure_domain = host(0).failure_domain;
    assert_eq!(zoned.emptied().unwrap(), "h1");
    let mut local = case();
    (local.snapshot.hosts[2].storage_domain, local.snapshot.instances[2].volume) = ("own".into(), Bytes::gib(20));
    assert_eq!(local.emptied().unwrap(), "h3");
    for (volumes, why) in
        [(vec![Bytes::gib(50)], "copy_deadline (1)"), (vec![Bytes::gib(40); 3], "would not fit on the others (1)")]
    {
        let mut keeper = Case::of(2, []);
        keeper.retained.insert(host(1).id, volumes);
        assert!(keeper.emptied().unwrap_err().contains(why), "{why}");
    }

    let mut lumpy = Case::of(5, (0..5).map(|on| instance(&format!("i{on}"), Some(on), 11)));
    assert!(lumpy.emptied().unwrap_err().contains("its instances would not fit on the others (4)"));
}

#[test]
fn hosts_are_added_before_a_forecast_rise_and_kept_for_it() {
    let mut history = History::default();
    (0..240).for_each(|hour| history.record(Timestamp(0) + HOUR * hour, if hour % 24 == 9 { 130.0 } else { 100.0 }));
    let at = |hosts, minutes: u32| {
        let mut case = Case::of(hosts, [instance("a", Some(0), 8)]);
        case.sizer.forecast = forecast(&history, Sizer::foresight(&case.settings.fleet_size)).ok();
        case.snapshot.now = Timestamp(0) + HOUR * 240 + HOUR * minutes / 60 - SETTLED;
        case.now();
        case.after(SETTLED)
    };
    assert_eq!([at(1, 8 * 60).add, at(1, 8 * 60 + 45).add], [0, 2], "only the rise counts, not the level");
    assert!(at(3, 4 * 60).empty.is_some());
    assert!(at(3, 8 * 60).reason.ends_with("the forecast needs it soon."));
}

#[test]
fn room_is_kept_for_the_swings_of_large_instances_and_not_of_small_ones() {
    let wanted = |count: usize, max: u32| {
        let idle = |number| Instance { max: Acu::whole(max), ..instance(&format!("i{number}"), Some(0), 0) };
        let mut case = Case::of(1, (0..count).map(idle));
        case.settings.fleet.policy = PolicyName::Tidepool;
        case.now().wanted_acu
    };
    assert!(wanted(2, 20) > 20.0 && wanted(20, 2) < 1.0, "{} and {}", wanted(2, 20), wanted(20, 2));
}

#[test]
fn a_volume_is_copied_only_out_of_a_storage_domain_whose_hosts_are_all_draining() {
    let way = |other: Schedule| {
        let mut fleet = snapshot(3, [instance("a", Some(0), 4)]);
        (fleet.hosts[0].schedule, fleet.hosts[1].schedule) = (Schedule::Draining, other);
        fleet.hosts[2].storage_domain = "other".into();
        round(fleet).moves.pop().map(|planned| planned.to.way)
    };
    let copy = Way::Copy { bandwidth: Bytes::mib(100) };
    assert_eq!(
        [Schedule::Open, Schedule::Cordoned, Schedule::Draining].map(way),
        [Some(Way::Restart), None, Some(copy)]
    );
}

#[test]
fn no_database_is_stopped_for_a_copy_that_is_bound_to_fail_or_has_just_failed() {
    let refusal = |instance: Instance| {
        let mut fleet = snapshot(2, [instance]);
        (fleet.hosts[0].schedule, fleet.hosts[1].storage_domain) = (Schedule::Draining, "other".into());
        round(fleet).stuck[&host(0).id].reason.clone()
    };
    let failed = Some(NOW - Duration::from_secs(60));
    assert!(refusal(Instance { volume: Bytes::gib(50), ..instance("a", Some(0), 4) }).contains("copy_deadline (1)"));
    assert!(
        refusal(Instance { move_failed_at: failed, ..instance("a", Some(0), 4) }).contains("stops the database (1)")
    );
}

#[test]
fn a_host_that_keeps_a_clusters_instances_apart_is_not_returned() {
    let pair = || [instance("a", Some(0), 1), Instance { cluster: "a".parse().unwrap(), ..instance("b", Some(1), 1) }];
    assert!(Case::of(2, pair()).emptied().unwrap_err().contains("would share a host (1)"));
    assert_eq!(Case::of(3, pair().into_iter().chain([instance("c", Some(2), 5)])).emptied().unwrap(), "h1");
}
