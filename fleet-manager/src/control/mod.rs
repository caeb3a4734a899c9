//! All that a leader knows and decides, with no I/O and no clock. Its shell brings it reports and the time, stores its
//! changes, and sends its orders. The fault simulation is another such shell.
//!
//! It works only on what has changed. A change puts its cluster on the agenda, marks the orders that it may alter,
//! and marks what the policy must be told again.

pub mod charters;
pub mod demand;
pub mod intake;
pub mod observed;
pub mod orders;
mod recount;
pub mod routes;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tidepool_model::api::{ForecastMethod, SizeAdvice, Stuck};
use tidepool_model::protocol::host::Rules;
use tidepool_model::settings::Settings;
use tidepool_model::{ClusterId, HostId, InstanceId, Timestamp};

use self::demand::Sampler;
use self::observed::Observed;
use self::routes::RouteLog;
use crate::harvest::Market;
use crate::reconcile::Agenda;
use crate::reconcile::failures::Failures;
use crate::reconcile::planner::Planner;
use crate::reconcile::recovery::Recovery;
use crate::state::{State, Touched};
use crate::store::identity::Identity;

/// After a term begins, how long the parts get to report before anything is decided or shown without them.
const WARM_UP: Duration = Duration::from_secs(3);
/// A large fleet's hosts take longer, and are waited for while they keep arriving.
const LULL: Duration = Duration::from_secs(1);
/// It is looked at far more often than this, unless its process has stalled.
const STALL: Duration = Duration::from_secs(2);

/// What the policy last concluded. It is worked out afresh, and so is not stored.
#[derive(Default)]
pub struct Verdicts {
    pub pending: BTreeMap<InstanceId, Stuck>,
    pub stuck: BTreeMap<HostId, Arc<Stuck>>,
    pub ration: BTreeSet<HostId>,
    /// The hosts that must list their volumes before one is returned.
    pub surveyors: BTreeSet<HostId>,
    pub advice: Option<SizeAdvice>,
    pub forecast: Option<ForecastMethod>,
    pub sizing_warnings: Vec<String>,
}

/// Whom the shell is to wake.
#[derive(Default)]
pub struct Bells {
    /// Their orders may have changed.
    pub hosts: BTreeSet<HostId>,
    pub groups: BTreeSet<String>,
    pub every_part: bool,
    /// An instance has become pending.
    pub sizing: bool,
    /// There may be tasks to place, or offers to make.
    pub harvest: bool,
}

pub struct Control {
    pub settings: Arc<Settings>,
    pub identity: Identity,
    pub term: i64,
    pub state: State,
    pub observed: Observed,
    pub sampler: Sampler,
    pub verdicts: Verdicts,
    pub planner: Planner,
    pub agenda: Agenda,
    pub failures: Failures,
    pub recovery: Recovery,
    pub market: Market,
    pub routes: BTreeMap<String, RouteLog>,
    pub bells: Bells,
    /// How far each host's journal is complete, where that is later than what is stored.
    pub metered: BTreeMap<HostId, Timestamp>,
    uptime: Duration,
    /// Since when it has been listening without a stall, and its clock has not been set.
    awake_since: Timestamp,
    is_warm: bool,
}

impl Control {
    /// `state` is as it was loaded.
    pub fn new(settings: Arc<Settings>, identity: Identity, term: i64, state: State) -> Self {
        let mut control = Self {
            observed: Observed::new(*settings.fleet.silent_after),
            planner: Planner::new(&settings, state.now),
            failures: Failures::new(&settings, &state),
            recovery: Recovery::new(&settings.recovery),
            awake_since: state.now,
            settings,
            identity,
            term,
            state,
            sampler: Sampler::default(),
            verdicts: Verdicts::default(),
            agenda: Agenda::default(),
            market: Market::default(),
            routes: BTreeMap::new(),
            bells: Bells::default(),
            metered: BTreeMap::new(),
            uptime: Duration::ZERO,
            is_warm: false,
        };
        control.settle();
        control.routes.values_mut().for_each(RouteLog::mark_inherited);
        control.tick(control.now(), Duration::ZERO);
        control
    }

    pub fn now(&self) -> Timestamp {
        self.state.now
    }

    /// `uptime` counts from the term's beginning, by a clock that is never set.
    pub fn tick(&mut self, now: Timestamp, uptime: Duration) {
        let gap = uptime.saturating_sub(self.uptime);
        if gap.max(now.since(self.now())).max(self.now().since(now)) > STALL {
            self.awake_since = now;
        }
        (self.state.now, self.uptime) = (now, uptime.max(self.uptime));
        self.observed.clock += gap.min(STALL);
        self.observed.set_pace(self.state.hosts.count(), self.state.clusters.members_count());
        self.is_warm = self.is_warm || self.have_parts_had_their_chance();
    }

    /// Time in which this leader could have seen an answer. An outage of its own is nobody else's lateness, and nor is
    /// a time in the future, from an earlier leader's clock.
    pub fn waited_since(&self, since: Timestamp) -> Duration {
        self.now().since(if since > self.now() { self.awake_since } else { since.max(self.awake_since) })
    }

    pub fn is_warm(&self) -> bool {
        self.is_warm
    }

    pub fn has_heard_every_host(&self) -> bool {
        self.observed.hosts_heard() >= self.state.hosts.count()
    }

    fn have_parts_had_their_chance(&self) -> bool {
        let Observed { clock, last_arrival, .. } = self.observed;
        let gateways = || self.state.gateways.keys().all(|id| self.observed.gateway(id).is_some());
        let has_lull = clock >= last_arrival + LULL || clock >= *self.settings.fleet.silent_after;
        (self.has_heard_every_host() && gateways()) || (clock >= WARM_UP && has_lull)
    }

    pub fn rules(&self) -> Rules {
        let Settings { scaling, fleet, moves, .. } = &*self.settings;
        let Identity { acu, first_uid, .. } = self.identity;
        Rules { acu, scaling: scaling.clone(), fleet: fleet.clone(), moves: moves.clone(), first_uid }
    }

    /// Passes on the changes that have been made to those whom they concern.
    pub fn settle(&mut self) {
        let Touched { clusters, purged, hosts, domains, reordered, is_everything } =
            std::mem::take(&mut self.state.touched);
        self.bells.every_part |= is_everything;
        self.bells.hosts.extend(reordered);
        for member in purged {
            self.verdicts.pending.remove(&member.instance.id);
            self.sampler.forget(&member.instance.id);
            self.planner.stale.insert(member.instance.id.clone());
            if let Some(domain) = &member.instance.storage_domain {
                self.bells.hosts.extend(orders::purgers(&self.state, &self.observed, domain).cloned());
            }
        }
        for host in hosts {
            let residents: Vec<_> = self.state.clusters.residents(&host).map(|it| it.cluster.id.clone()).collect();
            residents.iter().for_each(|cluster| self.review(cluster));
            self.review_host(host);
        }
        domains.iter().for_each(|domain| self.review_domain(domain));
        for (id, cluster) in clusters {
            self.routes.entry(cluster.gateway_group.clone()).or_default().note(&cluster);
            self.bells.groups.insert(cluster.gateway_group.clone());
            self.attend_to(&id);
        }
    }

    /// For a cluster that has not changed itself, but may now have other orders and another route.
    fn review(&mut self, id: &ClusterId) {
        self.reroute(id);
        self.attend_to(id);
    }

    fn reroute(&mut self, id: &ClusterId) {
        if let Some(cluster) = self.state.clusters.get(id) {
            self.routes.entry(cluster.gateway_group.clone()).or_default().note(cluster);
            self.bells.groups.insert(cluster.gateway_group.clone());
        }
    }

    fn attend_to(&mut self, id: &ClusterId) {
        self.agenda.add(id);
        for member in self.state.clusters.members_of(id) {
            self.planner.stale.insert(member.instance.id.clone());
            self.bells.hosts.extend(member.placements.iter().map(|placement| placement.host.clone()));
            if let Some(domain) =
                member.instance.storage_domain.as_ref().filter(|_| !member.is_kept() && !member.is_live())
            {
                self.bells.hosts.extend(orders::purgers(&self.state, &self.observed, domain).cloned());
            }
        }
    }

    /// It has changed, or has fallen silent, or is heard again.
    pub fn review_host(&mut self, id: HostId) {
        for member in self.state.clusters.residents(&id) {
            self.agenda.add(&member.cluster.id);
            self.planner.stale.insert(member.instance.id.clone());
        }
        self.agenda.retries_pending = true;
        self.bells.hosts.insert(id.clone());
        self.planner.stale_hosts.insert(id);
    }

    /// It matters to a domain's volumes and hosts only whether none, one or more of those hosts stay.
    fn review_domain(&mut self, domain: &str) {
        if self.state.hosts.staying_in(domain).nth(2).is_none() {
            let hosts: Vec<_> = self.state.hosts.of_domain(domain).map(|host| host.id.clone()).collect();
            hosts.into_iter().for_each(|host| self.review_host(host));
            self.planner.stale.extend(self.state.clusters.kept_in(domain).cloned());
        }
    }

    /// Replaces a set of hosts that is part of their orders.
    pub fn revise(&mut self, set: impl FnOnce(&mut Verdicts) -> &mut BTreeSet<HostId>, hosts: BTreeSet<HostId>) {
        let set = set(&mut self.verdicts);
        self.bells.hosts.extend(set.symmetric_difference(&hosts).cloned());
        *set = hosts;
    }
}
