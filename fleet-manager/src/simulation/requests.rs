//! What tenants and operators ask for, through the API's own rules.

use std::fmt::Debug;
use std::sync::Arc;

use serde_json::json;
use tidepool_model::api::{ChangeCluster, FencedBy, MigrateInstance, PromoteInstance, Switchover};
use tidepool_model::protocol::charter::Account;
use tidepool_model::{ClusterId, InstanceId};

use super::World;
use super::volumes::Outcome;
use crate::api::{cluster_rules, migrations, promotions, readers};
use crate::control::Control;
use crate::reconcile::{membership, recovery};
use crate::state::Member;
use crate::store::clusters::{Cluster, Lifecycle};
use crate::store::hosts::{Host, Schedule};

const TENANT: i64 = 1;
const MOST_INSTANCES: usize = 7;

fn refusal(cause: impl Debug) -> String {
    format!("{cause:?}")
}

fn cluster(control: &Control, id: &ClusterId, lifecycle: Lifecycle) -> Outcome<Cluster> {
    let found = control.state.clusters.get(id).filter(|cluster| cluster.lifecycle == lifecycle);
    found.map(|cluster| Cluster::clone(cluster)).ok_or_else(|| format!("it is not {lifecycle}"))
}

fn live_member(control: &Control, id: &InstanceId) -> Outcome<Arc<Member>> {
    Ok(control.state.clusters.member(id).filter(|member| member.is_live()).ok_or("it is not live")?.clone())
}

impl World {
    fn ask<T>(&mut self, what: String, request: impl FnOnce(&mut Control) -> Outcome<T>) -> Outcome<T> {
        let leader = self.leaders.last_mut().filter(|it| it.control.is_warm() && it.stalled_until <= self.now);
        let control = &mut leader.ok_or("no leader answers")?.control;
        let answer = request(control);
        control.settle();
        answer.inspect(|_| self.note(format!("ASKED: {what}")))
    }

    pub(super) fn create(&mut self, readers: u32, synchronous: bool) -> Outcome<ClusterId> {
        let port = u16::try_from(self.trace.len() % 30_000 * 2).unwrap();
        let request = json!({
            "name": format!("db{port}"), "engine": "postgres", "min_acu": 0.5, "max_acu": 4, "readers": readers,
            "synchronous": synchronous,
        });
        self.ask(format!("create {request}"), |Control { state, settings, .. }| {
            let account = Account { database: String::new(), username: String::new(), password_hash: String::new() };
            let request = serde_json::from_value(request).unwrap();
            let mut cluster = cluster_rules::draft(state, settings, TENANT, account, request).map_err(refusal)?;
            // The real choice of ports is random, and tries them.
            (cluster.gateway_group, cluster.port, cluster.reader_port) = ("default".into(), port, Some(port + 1));
            membership::found(state, &mut cluster);
            Ok(cluster.id)
        })
    }

    pub(super) fn change(&mut self, id: &ClusterId, change: serde_json::Value) -> Outcome<()> {
        self.ask(format!("change {id} by {change}"), |control| {
            let change: ChangeCluster = serde_json::from_value(change).unwrap();
            let mut cluster = cluster(control, id, Lifecycle::Live)?;
            cluster_rules::apply(&control.settings, &mut cluster, &change).map_err(|fault| fault.to_string())?;
            readers::bring_in_line(control, &mut cluster).map_err(refusal)?;
            control.state.put_cluster(&mut cluster);
            Ok(())
        })
    }

    pub(super) fn delete(&mut self, id: &ClusterId) -> Outcome<()> {
        self.ask(format!("delete {id}"), |control| {
            let purge_after = Some(control.now() + *control.settings.retention.deleted_volumes);
            let live = cluster(control, id, Lifecycle::Live)?;
            control.state.put_cluster(&mut Cluster { lifecycle: Lifecycle::Deleted, purge_after, ..live });
            Ok(())
        })
    }

    pub(super) fn restore(&mut self, id: &ClusterId) -> Outcome<()> {
        self.ask(format!("restore {id}"), |control| {
            let deleted = cluster(control, id, Lifecycle::Deleted)?;
            control.state.put_cluster(&mut Cluster { lifecycle: Lifecycle::Live, purge_after: None, ..deleted });
            Ok(())
        })
    }

    pub(super) fn migrate(&mut self, id: &InstanceId, to: Option<usize>, force: bool) -> Outcome<()> {
        let request = MigrateInstance { host: to.map(|host| self.hosts[host].id.clone()), force };
        self.ask(format!("move {id}"), |control| {
            let member = live_member(control, id)?;
            migrations::begin_move(control, &member, &request).map(drop).map_err(refusal)
        })
    }

    pub(super) fn switch_over(&mut self, id: &ClusterId) -> Outcome<()> {
        self.ask(format!("switch {id} over"), |control| {
            let cluster = cluster(control, id, Lifecycle::Live)?;
            promotions::begin_switchover(control, cluster, &Switchover::default()).map(drop).map_err(refusal)
        })
    }

    pub(super) fn promote(&mut self, id: &InstanceId, confirm_loss: bool, fenced: bool) -> Outcome<()> {
        self.ask(format!("promote {id}"), |control| {
            let (member, request) = (live_member(control, id)?, PromoteInstance { confirm_loss, fenced });
            promotions::begin_forced(control, &member, &request).map(drop).map_err(refusal)
        })
    }

    /// Says whether it was done.
    fn ask_of(&mut self, host: usize, what: &str, request: impl FnOnce(&mut Control, &Host) -> bool) -> bool {
        let id = self.hosts[host].id.clone();
        let answer = self.ask(format!("{what} {id}"), |control| {
            let host = control.state.hosts.get(&id).ok_or("it has not joined")?.clone();
            request(control, &host).then_some(()).ok_or_else(String::new)
        });
        answer.is_ok()
    }

    pub(super) fn set_schedule(&mut self, host: usize, schedule: Schedule) {
        self.ask_of(host, schedule.as_str(), |control, host| {
            (host.schedule != schedule).then(|| control.state.put_host(Host { schedule, ..host.clone() })).is_some()
        });
    }

    /// The operator tells the truth.
    pub(super) fn fence(&mut self, host: usize) -> bool {
        let is_fenced = self.ask_of(host, "fence", |control, host| {
            let is_silent = control.observed.host(&host.id).is_none();
            is_silent.then(|| recovery::fence(&mut control.state, host, FencedBy::Operator)).is_some()
        });
        is_fenced.then(|| self.cut_off(host)).is_some()
    }

    pub(super) fn ask_something(&mut self) {
        let Some(leader) = self.leaders.last() else { return };
        let (clusters, host) = (&leader.control.state.clusters, self.dice.index(self.hosts.len()));
        let has_room = clusters.census.live < MOST_INSTANCES;
        let Some(member) = self.dice.pick(clusters.members_after(0)).cloned() else {
            return drop(self.create(1, true));
        };
        let (instance, cluster) = (&member.instance.id, &member.cluster.id);
        let (readers, heads) = (self.dice.within(0..3), self.dice.chance(50));
        let answer = match self.dice.within(0..20) {
            _ if !member.cluster.is_live() && heads => self.restore(cluster),
            0..3 if has_room => self.create(readers, heads).map(drop),
            0..4 => self.delete(cluster),
            4 => self.change(cluster, json!({"min_acu": if heads { 0.5 } else { 1.0 }, "max_acu": 2 + readers * 2})),
            5 | 6 => self.change(cluster, json!({"readers": readers, "synchronous": heads || readers == 2})),
            7..12 => self.migrate(instance, Some(host).filter(|_| readers > 0), heads),
            12..15 => self.switch_over(cluster),
            15 => self.promote(instance, true, false),
            16 => return self.set_schedule(host, Schedule::Draining),
            17 => (0..self.hosts.len()).find(|host| self.fence(*host)).map(drop).ok_or_else(String::new),
            _ => {
                self.give_storage_back(host);
                return self.set_schedule(host, Schedule::Open);
            }
        };
        // A refusal is as good an answer as any.
        answer.ok();
    }
}
