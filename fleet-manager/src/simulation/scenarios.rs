//! One course of events each, in a world without chance faults. Every safety rule is checked here too.

use std::sync::Arc;

use serde_json::json;
use tidepool_model::api::{Phase, PromotionKind, PromotionPhase};
use tidepool_model::protocol::charter::Duty;
use tidepool_model::protocol::host::{Assignment, Intent};
use tidepool_model::settings::Settings;
use tidepool_model::{ClusterId, InstanceId};

use super::faults::Victim;
use super::volumes::Outcome;
use super::{SECOND, Tick, World, hasty_settings};
use crate::control::{Control, orders, routes};
use crate::state::Member;
use crate::store::clusters::Synchrony;
use crate::store::hosts::Schedule;

const FOREVER: Tick = Tick::MAX;

fn play(hosts: usize, has_guests: bool, adjust: impl FnOnce(&mut Settings), scenario: impl FnOnce(&mut World)) {
    let mut settings = hasty_settings();
    adjust(&mut settings);
    let outcome = World::new(1, settings, &vec![0; hosts], has_guests).watch(|world| {
        world.pass(1);
        scenario(world);
        world.converge();
    });
    outcome.unwrap_or_else(|failure| panic!("{failure}"));
}

fn without_fencing(settings: &mut Settings) {
    settings.recovery.fence_command = None;
}

#[track_caller]
fn assert_refused(answer: Outcome<()>, words: &str) {
    assert!(answer.as_ref().is_err_and(|refusal| refusal.contains(words)), "{answer:?}");
}

impl World {
    #[track_caller]
    fn until(&mut self, holds: impl Fn(&Self) -> bool) {
        let deadline = self.now + 120 * SECOND;
        while !holds(self) {
            assert!(self.now < deadline, "it never came about");
            self.step();
        }
    }

    fn control(&self) -> &Control {
        &self.leaders[0].control
    }

    fn serving(&mut self, readers: u32, synchronous: bool) -> ClusterId {
        let id = self.create(readers, synchronous).unwrap();
        self.converge();
        id
    }

    fn writer(&self, cluster: &ClusterId) -> Arc<Member> {
        self.control().state.clusters.writer_of(cluster).unwrap().clone()
    }

    fn live(&self, cluster: &ClusterId) -> Vec<InstanceId> {
        let members = self.control().state.clusters.members_of(cluster);
        members.filter(|member| member.is_live()).map(|member| member.instance.id.clone()).collect()
    }

    fn home(&self, id: &InstanceId) -> usize {
        self.number_of(self.control().state.clusters.member(id).unwrap().instance.host.as_ref().unwrap())
    }

    fn until_promoted(&mut self, cluster: &ClusterId, kind: PromotionKind) {
        let latest = |world: &Self| world.control().state.clusters.latest_promotion(cluster).cloned();
        self.until(|world| latest(world).is_some_and(|promotion| promotion.phase.has_ended()));
        let promotion = latest(self).unwrap();
        assert_eq!((promotion.kind, promotion.phase), (kind, PromotionPhase::Completed), "{promotion:?}");
    }

    fn times_of(&self, kind: &str) -> Vec<Tick> {
        self.store.events.iter().filter(|(_, event)| event.kind == kind).map(|(at, _)| *at).collect()
    }

    /// Creates a cluster on that host.
    fn serving_on(&mut self, host: usize) -> ClusterId {
        let others = (0..self.hosts.len()).filter(|other| *other != host);
        others.for_each(|other| self.set_schedule(other, Schedule::Cordoned));
        let id = self.create(0, false).unwrap();
        self.until(|world| world.writer(&id).instance.has_data);
        self.mend();
        id
    }
}

#[test]
fn a_drain_switches_over_and_nothing_else_changes_the_cluster_meanwhile() {
    play(3, false, without_fencing, |world| {
        let id = world.serving(1, false);
        let (before, port) = (world.live(&id), world.writer(&id).cluster.port);
        assert_eq!(world.writer(&id).cluster.engine_version.as_deref(), Some("15"));
        let drained = world.home(&before[0]);
        world.set_schedule(drained, Schedule::Draining);
        world.until(|world| world.writer(&id).promotion.is_some());
        assert_refused(world.change(&id, json!({"readers": 0})), "promotion_under_way");
        assert_refused(world.switch_over(&id), "promotion_under_way");

        world.until_promoted(&id, PromotionKind::Switchover);
        let route = routes::route(world.control(), &id).unwrap();
        assert_eq!((&route.writer, route.holds, route.port), (&before[1], false, port));
        world.until(|world| before.iter().all(|instance| world.home(instance) != drained));
        assert_eq!(world.live(&id), before);
    });
}

#[test]
fn a_synchronous_cluster_replaces_a_silent_writer_which_is_stopped_when_it_is_back() {
    play(3, false, without_fencing, |world| {
        let id = world.serving(2, true);
        let lost = world.writer(&id).instance.id.clone();
        let host = world.home(&lost);
        world.part(host, FOREVER, false);
        world.until_promoted(&id, PromotionKind::Failover);
        assert_eq!(world.live(&id).iter().filter(|instance| **instance != lost).count(), 3);
        assert!(world.engine(host, &lost).is_some());

        let orders = orders::for_host(world.control(), &world.hosts[host].id);
        let [Assignment { intent: Intent::Stop, resumable: false, charter, .. }] = &orders.assignments[..] else {
            panic!("{orders:?}");
        };
        assert_eq!((charter.duty, orders.purge), (Duty::Detach, Vec::new()));
    });
}

#[test]
fn an_asynchronous_cluster_waits_for_an_operator_to_accept_the_loss_and_vouch_for_the_fence() {
    play(3, false, without_fencing, |world| {
        let id = world.serving(1, false);
        let [writer, reader] = &world.live(&id)[..] else { panic!("it has two instances") };
        assert_refused(world.promote(reader, true, true), "writer_not_lost");
        world.crash(Victim::Host, world.home(writer), FOREVER);
        world.until(|world| !world.times_of("writer_lost").is_empty());
        assert_refused(world.promote(reader, false, true), "commits made after");
        assert_refused(world.promote(reader, true, false), "writer_not_fenced");
        world.promote(reader, true, true).unwrap();
        world.until_promoted(&id, PromotionKind::Forced);
        assert_eq!(world.writer(&id).instance.id, *reader);
    });
}

#[test]
fn a_removed_reader_loses_its_volume_and_a_restored_cluster_has_the_rest() {
    play(3, false, without_fencing, |world| {
        let id = world.serving(2, false);
        let before = world.live(&id);
        assert_refused(world.change(&id, json!({"readers": 16})), "readers must be 0 to 15");
        world.change(&id, json!({"readers": 1})).unwrap();
        world.until(|world| !world.volumes[0].contains_key(&before[2]));

        world.delete(&id).unwrap();
        world.until(|world| world.engines.is_empty());
        world.restore(&id).unwrap();
        world.converge();
        assert_eq!(world.live(&id), before[..2]);
        assert_eq!(world.volumes[0].len(), 2);
    });
}

#[test]
fn recovery_keeps_to_its_rate() {
    let one_in_ten_seconds = |settings: &mut Settings| settings.recovery.instances_per_minute = 6;
    play(3, false, one_in_ten_seconds, |world| {
        (0..4).for_each(|_| drop(world.serving_on(0)));
        world.crash(Victim::Host, 0, FOREVER);
        world.until(|world| world.times_of("instance_recovering").len() == 4);
        let times = world.times_of("instance_recovering");
        assert!(times[0] >= world.times_of("host_fenced")[0]);
        assert!(times.windows(2).all(|pair| (9 * SECOND..=12 * SECOND).contains(&(pair[1] - pair[0]))), "{times:?}");
    });
}

#[test]
fn under_mass_silence_only_what_an_operator_fences_is_recovered() {
    let settings = |settings: &mut Settings| settings.recovery.most_silent = 0.3;
    play(5, false, settings, |world| {
        let clusters = [0, 1, 2].map(|host| world.serving_on(host));
        (0..3).for_each(|host| world.part(host, FOREVER, true));
        world.pass(30 * SECOND);
        assert_eq!(world.times_of("recovery_stopped").len(), 1);
        assert!(world.hosts.iter().all(|host| !host.was_fenced) && world.times_of("instance_recovering").is_empty());

        assert!(world.fence(0));
        world.pass(30 * SECOND);
        let homes = |world: &World| clusters.each_ref().map(|id| world.home(&world.writer(id).instance.id));
        assert!(matches!(homes(world), [3 | 4, 1, 2]), "{:?}", homes(world));

        world.part(1, 0, false);
        world.pass(30 * SECOND);
        assert_eq!(world.times_of("recovery_resumed").len(), 1);
        assert!(matches!(homes(world), [3 | 4, 1, 1 | 3 | 4]), "{:?}", homes(world));
        let wait = SECOND * Tick::try_from(world.settings.recovery.lost_after.as_secs()).unwrap();
        assert!(world.times_of("host_fenced")[1] >= world.times_of("recovery_resumed")[0] + wait - 1);
    });
}

#[test]
fn a_live_move_whose_source_is_fenced_ends_with_the_instance_elsewhere() {
    // At each step from the offer to past the handover.
    for steps in 0..12 {
        let settings = |settings: &mut Settings| settings.recovery.most_silent = 1.0;
        play(3, true, settings, |world| {
            let cluster = world.serving_on(0);
            let id = world.writer(&cluster).instance.id.clone();
            world.migrate(&id, Some(1), false).unwrap();
            world.until(|world| world.writer(&cluster).migration.as_ref().is_some_and(|it| it.phase == Phase::Copying));
            world.pass(steps);
            world.crash(Victim::Host, 0, FOREVER);
            let acknowledged = world.witness.acknowledged.get(&cluster).copied();
            world.until(|world| world.witness.acknowledged.get(&cluster).copied() > acknowledged);
            world.until(|world| world.writer(&cluster).migration.is_none());
            assert_ne!(world.home(&id), 0);
            assert!(steps > 0 || world.times_of("migration_cancelled").len() == 1);
        });
    }
}

#[test]
fn after_a_restore_of_the_state_the_hosts_tell_of_later_moves_and_promotions() {
    play(4, false, without_fencing, |world| {
        let (moved, switched) = (world.serving_on(0), world.serving(1, false));
        let backup = world.store.rows.clone();
        let id = world.writer(&moved).instance.id.clone();
        world.migrate(&id, Some(3), false).unwrap();
        world.switch_over(&switched).unwrap();
        world.converge();
        let writer = world.writer(&switched).instance.id.clone();
        assert_eq!(writer, world.live(&switched)[1]);

        world.restore_store(backup);
        world.converge();
        assert_eq!((world.home(&id), &world.writer(&switched).instance.id), (3, &writer));
        assert_eq!(world.times_of("instance_found").len(), 1);
        assert_eq!(world.times_of("instance_retired").len(), 1, "the earlier writer is not trusted to follow");
    });
}

#[test]
fn a_live_move_of_an_instance_that_has_yet_to_start_does_not_keep_it_from_starting() {
    play(2, true, without_fencing, |world| {
        let cluster = world.create(0, false).unwrap();
        world.until(|world| world.writer(&cluster).home().is_some());
        let id = world.writer(&cluster).instance.id.clone();
        let host = world.home(&id);
        world.crash(Victim::Host, host, world.now + SECOND);
        world.hosts[host].orders = None;
        world.migrate(&id, None, false).unwrap();
    });
}

#[test]
fn a_failover_waits_for_a_recovered_reader_that_was_never_heard_to_run() {
    play(3, false, without_fencing, |world| {
        let id = world.serving(1, true);
        world.change(&id, json!({"readers": 2})).unwrap();
        world.until(|world| world.engines.len() == 3);
        let [writer, behind, unheard] = [0, 1, 2].map(|index| world.home(&world.live(&id)[index]));
        world.part(unheard, FOREVER, false);
        world.until(|world| world.writer(&id).cluster.synchrony == Synchrony::Proven);
        world.part(behind, world.now + 2 * SECOND, true);
        let acknowledged = world.witness.acknowledged[&id];
        world.pass(2 * SECOND - 1);
        assert!(world.witness.acknowledged[&id] > acknowledged);

        world.set_schedule(behind, Schedule::Cordoned);
        world.crash(Victim::Host, writer, FOREVER);
        world.crash(Victim::Host, unheard, FOREVER);
        world.pass(4 * SECOND);
        assert!(world.fence(unheard));
        world.pass(10 * SECOND);
        assert_eq!((world.times_of("instance_recovering").len(), world.times_of("promotion_started").len()), (1, 0));
    });
}

#[test]
fn a_fenced_host_that_returns_does_not_make_a_purged_volume_again() {
    play(
        2,
        false,
        |_| {},
        |world| {
            let id = world.create(0, false).unwrap();
            world.until(|world| !world.engines.is_empty());
            world.crash(Victim::Host, world.engines[0].host, FOREVER);
            world.delete(&id).unwrap();
            world.until(|world| !world.times_of("cluster_purged").is_empty());
        },
    );
}
