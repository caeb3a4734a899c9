//! One cluster: its route, and a lease on each of its instances.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use tidepool_model::protocol::gateway::{Route, Service, Target};
use tidepool_model::{ClusterId, EngineKind, InstanceId, settings};
use tokio::sync::{Notify, watch};

use crate::agents::Agents;
use crate::count::Count;
use crate::dialer::Dialer;
use crate::lease::Lease;

/// Which of a cluster's ports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Writer,
    Reader,
}

pub struct View {
    pub route: Arc<Route>,
    /// One for each target, in their order.
    pub leases: Vec<Arc<Lease>>,
}

impl View {
    pub fn lease(&self, instance: &InstanceId) -> Option<&Arc<Lease>> {
        self.leases.iter().find(|lease| lease.instance == *instance)
    }

    pub fn readers(&self) -> impl Iterator<Item = (&Target, &Arc<Lease>)> {
        self.route.targets.iter().zip(&self.leases).filter(|(target, _)| target.instance != self.route.writer)
    }
}

/// What a gateway's clusters have in common.
pub struct Common {
    pub settings: settings::Gateway,
    pub agents: Agents,
    pub dialer: Arc<Dialer>,
    /// The routes may be out of date.
    pub is_cut_off: AtomicBool,
}

pub struct Cluster {
    pub id: ClusterId,
    pub engine: EngineKind,
    pub settings: settings::Gateway,
    pub dialer: Arc<Dialer>,
    pub open: Count,
    pub held: Count,
    /// Clients that the gateway itself is talking to.
    pub negotiating: Count,
    pub switched: Count,
    /// For the round of its readers.
    pub turn: AtomicUsize,
    /// A route or an agent's answer has come.
    pub news: Arc<Notify>,
    pub common: Arc<Common>,
    /// Absent once the cluster is deleted.
    view: watch::Sender<Option<Arc<View>>>,
}

impl Cluster {
    /// It serves nobody before `reroute`.
    pub fn new(route: &Route, common: Arc<Common>) -> Self {
        Self {
            id: route.cluster.clone(),
            engine: route.engine,
            settings: common.settings.clone(),
            dialer: common.dialer.clone(),
            open: Count::default(),
            held: Count::default(),
            negotiating: Count::default(),
            switched: Count::default(),
            turn: AtomicUsize::new(0),
            news: Arc::default(),
            common,
            view: watch::Sender::new(None),
        }
    }

    pub fn view(&self) -> Option<Arc<View>> {
        self.view.borrow().clone()
    }

    pub fn route(&self) -> Option<Arc<Route>> {
        self.view.borrow().as_ref().map(|view| view.route.clone())
    }

    pub fn reroute(&self, route: Arc<Route>) {
        let before = self.view();
        let before = before.as_deref();
        if before.is_some_and(|view| view.route == route) {
            return;
        }
        let is_promotion = before.is_some_and(|it| it.route.writer != route.writer || it.route.holds != route.holds);
        let lease = |target: &Target| {
            let is_writer = target.instance == route.writer;
            match before.and_then(|view| view.lease(&target.instance)) {
                Some(lease) => {
                    lease.follow(target, is_writer, is_promotion, &self.common.agents);
                    lease.clone()
                }
                None => Arc::new(Lease::new(target, is_writer, &self.common.agents, self.news.clone())),
            }
        };
        let leases = route.targets.iter().map(lease).collect();
        self.publish(Some(Arc::new(View { route, leases })));
    }

    /// For a writer that something other than a client has woken.
    pub fn wake_those_left_behind(&self) {
        let Some(view) = self.view() else { return };
        let service = |target: &Target| target.reported.as_ref().map(|reach| reach.service.clone());
        let writer = view.route.targets.iter().find(|target| target.instance == view.route.writer);
        let is_awake = matches!(writer.and_then(service), Some(Service::Writes | Service::Full(_)));
        for (target, lease) in view.readers() {
            lease.follow_writer(is_awake && target.wakes_with_cluster && service(target) == Some(Service::Paused));
        }
    }

    pub fn close(&self) {
        self.publish(None);
    }

    /// Returns once the route is such, or the cluster is deleted.
    pub async fn until(&self, is_such: impl Fn(&View) -> bool) {
        self.view.subscribe().wait_for(|view| view.as_deref().is_none_or(&is_such)).await.ok();
    }

    fn publish(&self, view: Option<Arc<View>>) {
        self.view.send_replace(view);
        self.news.notify_waiters();
    }
}
