//! A gateway's process: it starts or takes over, serves, hands over, and drains.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use axum::Router;
use axum::extract::State as Shared;
use axum::http::{HeaderMap, header};
use axum::response::IntoResponse;
use axum::routing::get;
use serde::de::IgnoredAny;
use tidepool_model::protocol::gateway::{self as wire, RouteChanges};
use tidepool_platform::fleet_link::{FleetLink, HEARTBEAT, RETRY_AFTER};
use tidepool_platform::part_server;
use tidepool_platform::service::announce_ready;
use tidepool_platform::state_dir::StateDir;
use tidepool_platform::trust::{self, Door, Membership};
use tokio::net::TcpListener;
use tokio::time::timeout;

use crate::Options;
use crate::accepting::{Accepting, Spare};
use crate::agents::Agents;
use crate::cluster::Common;
use crate::dialer::Dialer;
use crate::handover::{Predecessor, Successor};
use crate::routing::Gateway;
use crate::state::{Ports, State, Store};
use crate::switchboard::Switchboard;

pub trait Upgrades {
    /// Waits until one is asked for, and starts the new process.
    fn next(&mut self) -> impl Future<Output = io::Result<Successor>> + Send;
}

pub async fn live(options: Options, mut predecessor: Option<Predecessor>, upgrades: impl Upgrades) -> io::Result<()> {
    let part = Part::start(&options, predecessor.as_mut()).await?;
    let door = Door {
        identity: part.membership.identity.clone(),
        public: None,
        allows_plain_text: options.settings.network.allow_plain_text,
    };
    let for_metrics = TcpListener::from_std(part.for_metrics.as_fd().try_clone_to_owned()?.into())?;
    let router = Router::new().route("/healthz", get(async || "ok\n")).route("/metrics", get(metrics));
    // First, since systemd takes the end of the main process for the end of the service.
    announce_ready();
    if let Some(predecessor) = predecessor {
        predecessor.relieve().await?;
    }
    let (address, switchboard) = (part.address, part.switchboard.address);
    tracing::info!(id = %options.id, group = options.group, %address, %switchboard, "gateway started");
    let successor = tokio::select! {
        Err(error) = trust::serve(for_metrics, door, router.with_state(part.gateway.clone())) => return Err(error),
        never = part.keep_reporting() => match never {},
        never = part.gateway.common.agents.tend() => match never {},
        successor = part.serve_until_replaced(upgrades) => successor,
    };
    part.drain(successor).await
}

/// A scraper that kept its connection would stay with a process that has handed over.
async fn metrics(Shared(gateway): Shared<Arc<Gateway>>, headers: HeaderMap) -> impl IntoResponse {
    let allowed = part_server::authorize(&headers, &gateway.metrics_tokens());
    ([(header::CONNECTION, "close")], allowed.map(|()| gateway.gauges().into_page()))
}

async fn keep_following(gateway: &Gateway, link: &FleetLink) -> Infallible {
    loop {
        let (fleet_id, known) = gateway.known();
        gateway.follow(link.next_orders(&fleet_id, &known).await);
    }
}

struct Part {
    gateway: Arc<Gateway>,
    membership: Membership,
    dir: StateDir,
    store: Store,
    for_metrics: Arc<TcpListener>,
    for_calls: Vec<Accepting>,
    /// Of its metrics.
    address: SocketAddr,
    switchboard: wire::Switchboard,
}

impl Part {
    async fn start(options: &Options, predecessor: Option<&mut Predecessor>) -> io::Result<Self> {
        let (Options { id, group, settings, .. }, is_heir) = (options, predecessor.is_some());
        let (dir, mut spare) = match predecessor {
            Some(predecessor) => predecessor.inherit(&options.dir).await?,
            None => (StateDir::open(&options.dir)?, Spare::default()),
        };
        let State { ports: before, served } = State::read(dir.path())?;
        let (dialer, at) = (Dialer::new(settings)?, |port| SocketAddr::new(settings.host.address, port));
        let for_metrics = spare.listen_as_before(at(options.port), before.map(|ports| ports.metrics))?;
        let for_hosts = at(settings.gateway.switchboard_port);
        let for_hosts = spare.listen_as_before(for_hosts, before.map(|ports| ports.switchboard))?;
        let for_guests = dialer.listen_for_guests(before.and_then(|ports| ports.guests), &mut spare)?;
        let (address, for_guests_at) = (for_metrics.local_addr()?, for_guests.as_ref().map(|it| it.local_addr()));
        let switchboard =
            wire::Switchboard { address: for_hosts.local_addr()?, for_guests: for_guests_at.transpose()? };
        let guests = switchboard.for_guests.map(|address| address.port());
        let ports = Ports { metrics: address.port(), switchboard: switchboard.address.port(), guests };

        let (name, token) = (format!("gateways/{group}/{id}"), options.join_token.as_deref());
        let membership = Membership::open(dir.path(), &options.fleet_urls, &name, token).await?;
        let routes = match served {
            Some(routes) if is_heir => routes,
            Some(mut routes) => {
                routes.version.clear();
                routes
            }
            None => {
                let first = membership.link.first_orders::<RouteChanges>().await.map_err(io::Error::other)?;
                first.map(|all| all.changed.into_iter().map(Arc::new).collect())
            }
        };
        let common = Common {
            settings: settings.gateway.clone(),
            agents: Agents::new(membership.identity.clone()),
            dialer: dialer.into(),
            is_cut_off: true.into(),
        };
        let gateway = Arc::new(Gateway::start(common, routes, spare));
        let operator = Arc::new(Switchboard::new(gateway.clone(), membership.link.clone()));
        let take_calls = |listener| {
            let operator = operator.clone();
            gateway.traffic.accept(listener, move |caller, from| operator.clone().serve(caller, from))
        };
        let for_calls = [for_hosts].into_iter().chain(for_guests).map(take_calls).collect::<io::Result<_>>()?;
        let store = Store::new(dir.path(), ports);
        Ok(Self { gateway, membership, dir, store, for_metrics, for_calls, address, switchboard })
    }

    async fn keep_reporting(&self) -> Infallible {
        loop {
            let report = self.gateway.mend_and_report(self.address, self.switchboard);
            let is_delivered = self.membership.link.report::<IgnoredAny>(&report).await.is_ok();
            self.gateway.common.is_cut_off.store(!is_delivered || report.routes.is_none(), Ordering::Relaxed);
            timeout(if is_delivered { HEARTBEAT } else { RETRY_AFTER }, self.gateway.unreported.notified()).await.ok();
        }
    }

    /// Meanwhile it does all that changes its listeners or its directory.
    async fn serve_during<T>(&self, event: impl Future<Output = T>) -> T {
        tokio::select! {
            never = keep_following(&self.gateway, &self.membership.link) => match never {},
            never = self.store.keep_saving(&self.gateway) => match never {},
            never = self.membership.keep_renewing() => match never {},
            outcome = event => outcome,
        }
    }

    async fn serve_until_replaced(&self, mut upgrades: impl Upgrades) -> Successor {
        loop {
            let greeted = self.serve_during(async {
                let mut successor = upgrades.next().await?;
                successor.greeting().await.map(|()| successor)
            });
            let outcome = match greeted.await {
                Ok(successor) => self.hand_over(successor).await,
                failure => failure,
            };
            match outcome {
                Ok(successor) => return successor,
                Err(error) => tracing::error!(%error, "the upgrade failed; this process carries on"),
            }
            metrics::counter!("tidepool_gateway_failed_upgrades_total").increment(1);
        }
    }

    async fn hand_over(&self, mut successor: Successor) -> io::Result<Successor> {
        let mut listeners = self.gateway.listeners();
        listeners.extend(self.for_calls.iter().map(|it| &it.listener).chain([&self.for_metrics]).cloned());
        let descriptors: Vec<_> = [self.dir.as_fd()].into_iter().chain(listeners.iter().map(AsFd::as_fd)).collect();
        let Err(error) = successor.bequeath(self.store.save(&self.gateway), &descriptors).await else {
            return Ok(successor);
        };
        // It may have put its own name to both.
        successor.dismiss().await;
        announce_ready();
        self.dir.sign().and(Err(error))
    }

    async fn drain(self, mut successor: Successor) -> io::Result<()> {
        let Self { gateway, membership, dir, for_metrics, for_calls, .. } = self;
        let (path, deadline) = (dir.path().to_owned(), gateway.common.settings.drain_deadline);
        gateway.stop_listening();
        drop((dir, for_metrics, for_calls));
        // Without reports it would not notice.
        gateway.common.is_cut_off.store(true, Ordering::Relaxed);
        tracing::info!("a new process serves; this one carries its connections for up to {deadline}");
        // Only its parent learns of the new process's end, and no supervisor starts another while this one runs.
        let desertion = async { successor.end().await.filter(|it| !it.success() && StateDir::open(&path).is_ok()) };
        tokio::select! {
            // Held connections must see a promotion end, and those to a writer that is replaced must be cut.
            never = keep_following(&gateway, &membership.link) => match never {},
            Some(status) = desertion => {
                announce_ready();
                Err(io::Error::other(format!("the process that took over has ended ({status}), and none serves")))
            }
            drained = timeout(*deadline, gateway.traffic.ended()) => {
                tracing::info!(cuts_connections = drained.is_err(), "draining has ended");
                Ok(())
            }
        }
    }
}
