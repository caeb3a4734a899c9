//! One stretch of leading: it reads the state, runs the loops, and ends when a change cannot be stored.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tidepool_model::api::{TokenRole, UsageSpan};
use tidepool_model::{InstanceId, Timestamp, TokenId};
use tidepool_platform::{now, secret};
use tidepool_policy::Peaks;
use tokio::runtime::Handle;
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::{sleep, timeout};

use crate::control::Control;
use crate::manager::{LONGEST_BACKLOG, Manager};
use crate::replica::Replica;
use crate::state::{Change, State};
use crate::store::events::About;
use crate::store::tenants::{DEFAULT_TENANT, Tenant};
use crate::store::tokens::Token;
use crate::store::{self, lease, load, retention, usage};
use crate::{OPERATOR_TOKEN_FILE, backups, certificates, fencing, harvest, reconcile, sizing};

/// So that its clock can tell a stall from a quiet time.
const LOOK_EVERY: Duration = Duration::from_millis(500);
const BETWEEN_HARVEST_ROUNDS: Duration = Duration::from_millis(20);
const FORGET_EVERY: Duration = Duration::from_secs(600);
const RETRY_AFTER: Duration = Duration::from_secs(1);

pub enum Unfit {
    /// Another term may do better.
    Store(sqlx::Error),
    Settings(io::Error),
}

impl From<sqlx::Error> for Unfit {
    fn from(error: sqlx::Error) -> Self {
        Self::Store(error)
    }
}

pub async fn begin(replica: &Arc<Replica>, term: i64) -> Result<Arc<Manager>, Unfit> {
    // Reading a large fleet takes about as long as the lease lasts.
    let mut holding = JoinSet::new();
    holding.spawn(hold_lease(replica.clone(), term));
    // On a thread of its own, or each few rows would wait behind thousands of parts that are connecting.
    let (runtime, reading) = (Handle::current(), read(replica.clone(), term));
    let control = spawn_blocking(move || runtime.block_on(reading)).await.map_err(|_| sqlx::Error::WorkerCrashed)??;
    drop(holding);
    let manager = Arc::new(Manager::new(replica.clone(), control));
    certificates::renew_misnamed(&manager).await?;
    manager.flush().await?;
    Ok(manager)
}

async fn hold_lease(replica: Arc<Replica>, term: i64) -> store::Result<()> {
    while replica.store.is_shared && lease::renew(&mut *replica.store.read().await?, term).await? {
        sleep(*replica.settings.store.lease / 4).await;
    }
    Ok(())
}

async fn read(replica: Arc<Replica>, term: i64) -> Result<Control, Unfit> {
    let mut state = load::state(&mut *replica.store.snapshot().await?, now(), rand::random()).await?;
    if let Some(group) = state.clusters.ports().keys().find(|group| !replica.settings.endpoints.contains_key(*group)) {
        let fault = format!("clusters have endpoints in the group `endpoints.{group}`; put it back");
        return Err(Unfit::Settings(io::Error::other(fault)));
    }
    let token = secret::read_or_create(&replica.dir.join(OPERATOR_TOKEN_FILE)).map_err(Unfit::Settings)?;
    admit_operator(&mut state, &replica, secret::hash(token));
    state.now = now();
    Ok(Control::new(replica.settings.clone(), replica.identity.clone(), term, state))
}

/// The token in this fleet manager's file takes the place of any that it had there before.
fn admit_operator(state: &mut State, replica: &Replica, hash: String) {
    let tenant = state.access.tenant_named(DEFAULT_TENANT).map(|tenant| tenant.seq).unwrap_or_else(|| {
        let seq = state.next_number();
        state.put(Change::Tenant(Tenant {
            seq,
            name: DEFAULT_TENANT.into(),
            quota: None,
            harvest: None,
            created_at: state.now,
        }));
        seq
    });
    let whose = if replica.store.is_shared { replica.me.address.as_str() } else { "" };
    if state.access.token_with(&hash).is_none()
        && let Ok(id) = TokenId::try_from(format!("{}{}", Token::IN_A_FILE, &secret::hash(whose)[..8]))
    {
        let note = format!("{OPERATOR_TOKEN_FILE} of the fleet manager at {}", replica.me.address);
        state.event(About::Fleet, "operator_token_added", &format!("The {note} is now the token {id}."));
        state.put(Change::Token(Arc::new(Token {
            id,
            hash,
            role: TokenRole::Operator,
            tenant: Some(tenant),
            part: None,
            note,
            created_at: state.now,
            expires_at: None,
            joined: None,
            revoked: false,
        })));
    }
}

/// Returns once the term is over.
pub async fn serve(manager: &Arc<Manager>) {
    let (mut loops, mut chores) = (JoinSet::new(), JoinSet::new());
    loops.spawn(manager.clone().keep_storing());
    loops.spawn(keep_reconciling(manager.clone()));
    loops.spawn(keep_forgetting(manager.clone()));
    loops.spawn(fencing::run(manager.clone()));
    loops.spawn(backups::run(manager.clone()));
    loops.spawn(sizing::run(manager.clone()));
    loops.spawn(keep_harvesting(manager.clone()));
    chores.spawn(manager.clone().keep_checkpointing());
    chores.spawn(recall(manager.clone()));
    tokio::select! {
        () = manager.ended() => {}
        Some(Err(panic)) = loops.join_next() => tracing::error!(%panic, "a control loop has failed"),
    }
    manager.end();
    manager.backups.stop();
    tracing::warn!(term = manager.term, "this fleet manager's term is over");
}

async fn keep_reconciling(manager: Arc<Manager>) {
    loop {
        let (wait, backlog) = {
            let mut control = manager.control();
            (reconcile::work(&mut control), control.state.backlog())
        };
        if backlog > LONGEST_BACKLOG {
            manager.all_stored().await.ok();
        } else if wait.is_zero() {
            tokio::task::yield_now().await;
        } else {
            timeout(wait.min(LOOK_EVERY), manager.work.notified()).await.ok();
        }
    }
}

async fn keep_harvesting(manager: Arc<Manager>) {
    manager.warmed_up().await;
    loop {
        let began = Instant::now();
        let has_more = harvest::round(&mut manager.control());
        manager.harvested.send_replace(());
        // A round holds up everything else, so rounds get a fifth of the time at most.
        sleep((began.elapsed() * 4).max(BETWEEN_HARVEST_ROUNDS)).await;
        manager.all_stored().await.ok();
        if !has_more {
            timeout(LOOK_EVERY, manager.harvest_work.notified()).await.ok();
        }
    }
}

async fn keep_forgetting(manager: Arc<Manager>) {
    manager.warmed_up().await;
    let forget = async || {
        for chore in retention::chores(&manager.settings.retention, now()) {
            let mut has_more = true;
            while has_more {
                let mut db = manager.write().await?;
                has_more = retention::forget_some(&mut db, chore).await?;
                db.commit().await?;
            }
        }
        store::Result::Ok(())
    };
    loop {
        if let Err(error) = forget().await {
            tracing::error!(%error, "cannot forget what has expired, and will try again");
        }
        sleep(FORGET_EVERY).await;
    }
}

/// The metering has every instance's history, so the policy stores none of its own. Nothing waits for it to be read.
async fn recall(manager: Arc<Manager>) {
    const AT_A_TIME: usize = 200;
    let before = now();
    manager.warmed_up().await;
    let mut peaks = loop {
        match peaks_before(&manager, before).await {
            Ok(peaks) => break peaks.into_iter(),
            Err(error) => tracing::error!(%error, "cannot read the instances' history, and will try again"),
        }
        sleep(RETRY_AFTER).await;
    };
    while peaks.len() > 0 {
        {
            let mut control = manager.control();
            peaks.by_ref().take(AT_A_TIME).for_each(|(id, peaks)| control.planner.recall(&id, before, &peaks));
        }
        tokio::task::yield_now().await;
    }
}

pub async fn peaks_before(manager: &Manager, moment: Timestamp) -> store::Result<BTreeMap<InstanceId, Peaks>> {
    let mut peaks = BTreeMap::<_, Peaks>::new();
    let record = |span: UsageSpan| {
        let (from, to) = (moment.since(span.from), moment.since(span.to));
        peaks.entry(span.instance).or_default().record(from, to, span.capacity_acu);
    };
    usage::each_since(&manager.replica.store, moment - Peaks::LONGEST, record).await?;
    Ok(peaks)
}
