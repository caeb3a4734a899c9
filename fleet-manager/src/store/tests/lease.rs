//! One fleet manager leads, and only it stores anything.

use tidepool_model::Timestamp;
use tidepool_model::settings::Settings;

use super::samples::{NOW, fleet};
use super::site::{DEADLINE, Site};
use crate::store::lease::{self, Holder, Lease};
use crate::store::{Store, identity};

on_both!(
    of_those_that_begin_at_once_one_makes_the_fleet_and_one_leads,
    a_deposed_or_released_term_renews_nothing,
    a_holder_that_has_renewed_since_it_was_seen_stays,
);

async fn look(store: &Store) -> Lease {
    lease::read(&mut store.read().await.unwrap()).await.unwrap()
}

async fn take(store: &Store, seen: &Lease, id: &str) -> Option<i64> {
    let taker = Holder { id: id.into(), address: format!("{id}.example:7400") };
    lease::take(&mut store.read().await.unwrap(), seen, &taker, NOW).await.unwrap()
}

async fn renew(store: &Store, term: i64) -> bool {
    lease::renew(&mut store.read().await.unwrap(), term).await.unwrap()
}

async fn of_those_that_begin_at_once_one_makes_the_fleet_and_one_leads(site: Site) {
    let store = site.open().await;
    let create = async || {
        let mut db = store.begin().await.unwrap();
        let identity = identity::load_or_create(&mut db, Settings::default().acu).await.unwrap();
        db.commit().await.unwrap();
        identity.id
    };
    let ids = <[_; 3]>::from(tokio::join!(create(), create(), create()));
    assert_eq!(site.rows("SELECT id FROM fleet").await, ids[..1]);
    assert!(ids.iter().all(|id| *id == ids[0]));

    let seen = look(&store).await;
    let terms = tokio::join!(take(&store, &seen, "0"), take(&store, &seen, "1"), take(&store, &seen, "2"));
    let won: Vec<_> = <[_; 3]>::from(terms).into_iter().enumerate().filter_map(|(id, it)| Some((id, it?))).collect();
    let Lease { term, holder, .. } = look(&store).await;
    assert_eq!(won, [(holder.unwrap().id.parse().unwrap(), term)]);
}

async fn a_deposed_or_released_term_renews_nothing(site: Site) {
    let store = fleet(&site).await;
    let first = take(&store, &look(&store).await, "a").await.unwrap();
    assert!(renew(&store, first).await);
    // Its clock is behind.
    let (seen, taker) = (look(&store).await, Holder { id: "b".into(), address: "b.example:7400".into() });
    let second = lease::take(&mut store.read().await.unwrap(), &seen, &taker, Timestamp(0)).await.unwrap().unwrap();
    assert!(second > first && !renew(&store, first).await);
    lease::release(&mut store.read().await.unwrap(), first).await.unwrap();
    assert_eq!(look(&store).await, Lease { term: second, beat: seen.beat, holder: Some(taker) });

    lease::release(&mut store.read().await.unwrap(), second).await.unwrap();
    assert_eq!((renew(&store, second).await, look(&store).await.holder), (false, None));
}

async fn a_holder_that_has_renewed_since_it_was_seen_stays(site: Site) {
    let store = fleet(&site).await;
    let term = take(&store, &look(&store).await, "a").await.unwrap();
    let seen = look(&store).await;
    assert!(renew(&store, term).await);
    assert_eq!((take(&store, &seen, "b").await, renew(&store, term).await), (None, true));
}

/// SQLite has only one fleet manager, which holds the directory's lock.
#[tokio::test]
async fn a_stopped_holders_open_transaction_neither_blocks_a_takeover_nor_commits() {
    let Some(site) = Site::postgres().await else { return };
    let (store, stopped) = (fleet(&site).await, Store::open(site.dir(), &site.settings, "stopped").await.unwrap());
    let term = take(&stopped, &look(&store).await, "stopped").await.unwrap();
    let mut open = stopped.begin().await.unwrap();
    assert!(lease::renew(&mut open, term).await.unwrap());
    lease::save_last_number(&mut open, 99).await.unwrap();

    let taken = tokio::time::timeout(DEADLINE, take(&store, &look(&store).await, "next")).await.unwrap();
    assert!(taken > Some(term) && open.commit().await.is_err());
    assert_eq!(site.rows("SELECT leader, last_number FROM fleet").await, ["next|0"]);
}
