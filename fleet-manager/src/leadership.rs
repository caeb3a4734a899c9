//! Leads when it can, and otherwise knows who does.
//!
//! Safety does not rest on the lease's timing. The store takes a leader's changes only in its own term, nothing is told
//! to anyone before it is stored, and parts refuse an earlier term than they have seen.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Router;
use tidepool_platform::{now, service};
use tokio::time::{sleep, timeout};

use crate::api;
use crate::manager::Manager;
use crate::replica::Replica;
use crate::store::lease::{self, Lease};
use crate::store::{self, SCHEMA};
use crate::term::{self, Unfit};

const LOOK_EVERY: Duration = Duration::from_millis(200);
/// After a term that could not begin, or did not end by choice.
const REST: Duration = Duration::from_millis(500);
const SHORT_TERM: Duration = Duration::from_secs(30);
const MOST_SHORT_TERMS: u32 = 3;

#[derive(Clone)]
pub enum Role {
    Seeking,
    /// It has the lease, and is reading the state.
    Beginning,
    /// Of the leader at this address.
    Follower(String),
    Leader(Arc<Manager>, Router),
}

/// Ends only with a fault that an operator must mend.
pub async fn run(replica: &Arc<Replica>) -> io::Result<Infallible> {
    let mut short_terms = 0;
    loop {
        let term = campaign(replica).await?;
        let began = Instant::now();
        tracing::info!(term, "this fleet manager leads");
        metrics::counter!("tidepool_terms_total").increment(1);
        replica.role.send_replace(Role::Beginning);
        match term::begin(replica, term).await {
            Ok(manager) => {
                replica.role.send_replace(Role::Leader(manager.clone(), api::router(manager.clone())));
                service::announce_ready();
                term::serve(&manager).await;
            }
            Err(Unfit::Store(error)) => tracing::error!(%error, "cannot begin to lead"),
            Err(Unfit::Settings(error)) => {
                timeout(REST, release(replica, term)).await.ok();
                return Err(error);
            }
        }
        let ended = replica.role.send_replace(Role::Seeking);
        // A large fleet takes a while to free.
        tokio::task::spawn_blocking(move || drop(ended));
        short_terms = if began.elapsed() < SHORT_TERM { short_terms + 1 } else { 0 };
        // It can take the lease and no more, so the fault may be its own. Let another try.
        if replica.store.is_shared && short_terms >= MOST_SHORT_TERMS {
            timeout(REST, release(replica, term)).await.ok();
            sleep(REST).await;
        }
        sleep(REST).await;
    }
}

/// Stores what is left, and lets another lead at once.
pub async fn resign(replica: &Replica) {
    if let Role::Leader(manager, _) = replica.role.send_replace(Role::Seeking) {
        manager.flush().await.ok();
        manager.end();
        release(replica, manager.term).await.ok();
    }
}

async fn release(replica: &Replica, term: i64) -> store::Result<()> {
    lease::release(&mut *replica.store.read().await?, term).await
}

enum Outcome {
    Won(i64),
    Waiting,
    Outdated(i64),
}

async fn campaign(replica: &Replica) -> io::Result<i64> {
    let (mut watched, mut is_failing) = (None, false);
    loop {
        let attempt = timeout(*replica.settings.store.lease, look(replica, &mut watched)).await;
        match attempt.unwrap_or(Err(sqlx::Error::PoolTimedOut)) {
            Ok(Outcome::Won(term)) => return Ok(term),
            Ok(Outcome::Outdated(schema)) => {
                return Err(io::Error::other(format!(
                    "the fleet's store now has schema {schema}, from a newer Tidepool"
                )));
            }
            Ok(Outcome::Waiting) => is_failing = false,
            Err(error) => {
                if !std::mem::replace(&mut is_failing, true) {
                    tracing::error!(%error, "the store does not answer, so this fleet manager cannot lead");
                }
                // The leader may have been as helpless.
                watched = None;
            }
        }
        sleep(LOOK_EVERY).await;
    }
}

/// `watched` is the lease as it has stood, and since when.
async fn look(replica: &Replica, watched: &mut Option<(Lease, Instant)>) -> store::Result<Outcome> {
    let mut db = replica.store.read().await?;
    let seen = lease::read(&mut db).await?;
    let since = watched.take().filter(|(before, _)| *before == seen).map_or_else(Instant::now, |(_, since)| since);
    *watched = Some((seen.clone(), since));
    // The lock on the state directory shows that no other process has a SQLite file.
    let other = seen.holder.as_ref().filter(|holder| replica.store.is_shared && holder.id != replica.me.id);
    if let Some(leader) = other.filter(|_| since.elapsed() < *replica.settings.store.lease) {
        let is_known = matches!(&*replica.role.borrow(), Role::Follower(address) if *address == leader.address);
        if !is_known {
            tracing::info!(leader = leader.address, "this fleet manager follows");
            replica.role.send_replace(Role::Follower(leader.address.clone()));
            service::announce_ready();
        }
        return Ok(Outcome::Waiting);
    }
    replica.role.send_if_modified(|role| !matches!(std::mem::replace(role, Role::Seeking), Role::Seeking));
    Ok(match lease::schema(&mut db).await? {
        schema if !SCHEMA.version_exists(schema) => Outcome::Outdated(schema),
        _ => lease::take(&mut db, &seen, &replica.me, now()).await?.map_or(Outcome::Waiting, Outcome::Won),
    })
}
