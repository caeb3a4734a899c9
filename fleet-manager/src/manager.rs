//! What the API and the reconcilers share.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use tidepool_model::api::{ForecastMethod, SizeAdvice, Stuck};
use tidepool_model::protocol::host::Rules;
use tidepool_model::settings::Settings;
use tidepool_model::{ClusterId, HostId, InstanceId, Timestamp};
use tidepool_platform::{lock, now, secret};
use tokio::sync::{Notify, watch};

use crate::backups::Backups;
use crate::observed::Observed;
use crate::planning::Plans;
use crate::reconcile::planner::Planner;
use crate::sealing::Sealer;
use crate::store::identity::{self, Identity};
use crate::store::{self, Store, Writing, clusters, hosts, tenants};
use crate::{FLEET_TOKEN_FILE, OPERATOR_TOKEN_FILE, certificates};

/// After a start, how long the parts get to report before their silence means anything.
const WARM_UP: Duration = Duration::from_secs(3);

/// What the policy last concluded. It is worked out afresh, and so is not stored.
#[derive(Default)]
pub struct Verdicts {
    pub pending: BTreeMap<InstanceId, Stuck>,
    pub stuck: BTreeMap<HostId, Arc<Stuck>>,
    pub ration: BTreeSet<HostId>,
    /// When each host last turned down a new instance.
    pub refused_at: BTreeMap<HostId, Timestamp>,
    /// The hosts that must list their volumes before one is returned.
    pub surveyors: BTreeSet<HostId>,
    pub advice: Option<SizeAdvice>,
    pub forecast: Option<ForecastMethod>,
    pub sizing_warnings: Vec<String>,
}

pub struct Manager {
    pub settings: Settings,
    pub identity: Identity,
    pub store: Store,
    pub sealer: Sealer,
    pub operator_token_hash: String,
    pub fleet_token_hash: String,
    pub started_at: Timestamp,
    /// Changes whenever some part's orders may have.
    pub intents: watch::Sender<()>,
    /// Changes whenever a part reports.
    pub reports: watch::Sender<()>,
    /// Wakes the reconciler.
    pub work: Notify,
    /// Wakes the sizing loop.
    pub shortage: Notify,
    pub plans: Plans,
    pub backups: Backups,
    /// Taken after the store's writing, where both are needed.
    pub planner: tokio::sync::Mutex<Planner>,
    hosts_at_start: Vec<HostId>,
    observed: Mutex<Observed>,
    verdicts: Mutex<Verdicts>,
}

impl Manager {
    pub async fn open(dir: &Path, settings: Settings) -> io::Result<Self> {
        let store = match &settings.store.url {
            Some(url) => Store::open(url).await?,
            None => Store::open_sqlite(&dir.join("fleet.db")).await?,
        };
        let failed = |error| io::Error::other(format!("cannot read the fleet's store: {error}"));
        let mut db = store.write().await.map_err(failed)?;
        let identity = identity::load_or_create(&mut db, settings.acu).await.map_err(failed)?;
        identity.acu.check_unchanged(settings.acu).map_err(io::Error::other)?;
        let clusters = clusters::unpurged(&mut db).await.map_err(failed)?;
        if let Some(cluster) = clusters.iter().find(|cluster| !settings.endpoints.contains_key(&cluster.gateway_group))
        {
            let group = &cluster.gateway_group;
            return Err(io::Error::other(format!(
                "clusters have endpoints in the group `endpoints.{group}`; put it back"
            )));
        }
        let sealing_key = dir.join("sealing.key");
        if !clusters.is_empty() && !sealing_key.exists() {
            return Err(io::Error::other(format!(
                "{} is missing; put it back, or write a new random secret to it, which gives every cluster a new \
                 certificate authority",
                sealing_key.display()
            )));
        }
        let sealer = Sealer::new(&secret::read_or_create(&sealing_key)?)?;
        for cluster in clusters {
            certificates::renew(&mut db, &sealer, &settings, cluster).await.map_err(failed)?;
        }
        let operator_token_hash = secret::hash(secret::read_or_create(&dir.join(OPERATOR_TOKEN_FILE))?);
        tenants::set_operator_token(&mut db, &operator_token_hash, now()).await.map_err(failed)?;
        let hosts_at_start = hosts::all(&mut db).await.map_err(failed)?.into_iter().map(|host| host.id).collect();
        db.commit().await.map_err(failed)?;
        Ok(Self {
            observed: Mutex::new(Observed::new(*settings.fleet.silent_after)),
            verdicts: Mutex::default(),
            backups: Backups::new(&settings.backups, &identity.id)?,
            planner: Planner::new(&settings).into(),
            settings,
            identity,
            store,
            sealer,
            operator_token_hash,
            fleet_token_hash: secret::hash(secret::read_or_create(&dir.join(FLEET_TOKEN_FILE))?),
            started_at: now(),
            intents: watch::Sender::new(()),
            reports: watch::Sender::new(()),
            work: Notify::new(),
            shortage: Notify::new(),
            plans: Plans::default(),
            hosts_at_start,
        })
    }

    pub fn observed(&self) -> MutexGuard<'_, Observed> {
        lock(&self.observed)
    }

    /// Taken after `observed`, where both are needed.
    pub fn verdicts(&self) -> MutexGuard<'_, Verdicts> {
        lock(&self.verdicts)
    }

    /// Stores a change of intent, and tells those who act on it.
    pub async fn commit(&self, db: Writing<'_>) -> store::Result<()> {
        db.commit().await?;
        self.intents.send_replace(());
        self.work.notify_one();
        Ok(())
    }

    /// What a cluster's instances prove themselves with, to each other and to the switchboard.
    pub fn cluster_secret(&self, cluster: &ClusterId) -> String {
        self.sealer.derive(cluster.as_str())
    }

    pub fn rules(&self) -> Rules {
        let Settings { scaling, fleet, moves, .. } = self.settings.clone();
        Rules { acu: self.identity.acu, scaling, fleet, moves, first_uid: self.identity.first_uid }
    }

    /// Whether the parts have had their chance to report since this process started.
    pub fn is_warm(&self) -> bool {
        let observed = self.observed();
        let hosts = || self.hosts_at_start.iter().all(|host| observed.host(host).is_some());
        let gateways = || self.settings.endpoints.keys().all(|group| observed.gateway(group).is_some());
        self.hosts_at_start.is_empty() || now().since(self.started_at) >= WARM_UP || (hosts() && gateways())
    }

    pub async fn warmed_up(&self) {
        self.wait_for_reports(WARM_UP, || self.is_warm()).await;
    }

    /// More patient, since a host that is only slow to report must not be replaced. A new fleet waits for its first.
    pub async fn heard_from_hosts(&self) {
        let has_reported = |host| self.observed().host(host).is_some();
        let all_have = || !self.hosts_at_start.is_empty() && self.hosts_at_start.iter().all(has_reported);
        self.wait_for_reports(*self.settings.fleet.silent_after, all_have).await;
    }

    /// Returns once `condition` holds, or at the deadline.
    pub async fn wait_for_reports(&self, deadline: Duration, condition: impl Fn() -> bool) {
        let mut reports = self.reports.subscribe();
        let holds = async { while !condition() && reports.changed().await.is_ok() {} };
        tokio::time::timeout(deadline, holds).await.ok();
    }
}
