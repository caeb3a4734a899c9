//! An open loop of API requests. Each is timed from when it was due, so that a stall counts against all that it delays.

use std::time::Duration;

use anyhow::Result;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use reqwest::{Method, RequestBuilder};
use serde_json::json;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use crate::api;
use crate::census::Cursors;
use crate::creation::MAX_ACU;
use crate::fleet::{Fleet, cluster_name, finish};

pub const PER_SECOND: u32 = 200;
const SCRAPE_EVERY_SECONDS: u32 = 15;
/// It also bounds how many are open at once.
const DEADLINE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq)]
pub enum Route {
    Cluster,
    Clusters,
    Usage,
    ClusterEvents,
    Events,
    Explain,
    Change,
    Hosts,
    Instances,
    Metrics,
}

/// Each with its percentage of the requests. Lists have the default page of 100.
pub const MIX: [(Route, &str, u32); 10] = [
    (Route::Cluster, "GET /v1/clusters/{name}", 35),
    (Route::Clusters, "GET /v1/clusters", 10),
    (Route::Usage, "GET /v1/clusters/{name}/usage", 10),
    (Route::ClusterEvents, "GET /v1/clusters/{name}/events", 10),
    (Route::Events, "GET /v1/events", 5),
    (Route::Explain, "GET /v1/instances/{id}/explain", 10),
    (Route::Change, "PATCH /v1/clusters/{name}", 10),
    (Route::Hosts, "GET /v1/hosts", 5),
    (Route::Instances, "GET /v1/instances", 5),
    (Route::Metrics, "GET /metrics", 0),
];

pub struct Answer {
    pub route: Route,
    latency: Duration,
    error: Option<String>,
}

pub async fn apply(fleet: &Fleet, cursors: &Cursors, length: Duration) -> Result<Vec<Answer>> {
    println!("{PER_SECOND} requests a second, for {length:?}.");
    let (began, mut random, mut requests) = (Instant::now(), StdRng::seed_from_u64(0), JoinSet::new());
    for number in 0..u32::try_from(length.as_secs())? * PER_SECOND {
        let is_scrape = number % (SCRAPE_EVERY_SECONDS * PER_SECOND) == PER_SECOND / 2;
        let route = if is_scrape { Route::Metrics } else { MIX.choose_weighted(&mut random, |it| it.2)?.0 };
        let request = request(fleet, cursors, route, &mut random).timeout(DEADLINE);
        let due = began + Duration::from_secs(1) / PER_SECOND * number;
        sleep_until(due).await;
        requests.spawn(async move {
            let outcome = async { anyhow::Ok(api::send(request).await?.bytes().await?) }.await;
            anyhow::Ok(Answer { route, latency: due.elapsed(), error: outcome.err().map(|error| format!("{error:#}")) })
        });
    }
    finish(requests).await
}

fn request(fleet: &Fleet, cursors: &Cursors, route: Route, random: &mut StdRng) -> RequestBuilder {
    let number = random.random_range(0..fleet.clusters.len());
    let (tenant, cluster) = (fleet.tenant_of(number), format!("/v1/clusters/{}", cluster_name(number)));
    let mut page = |path, cursors: &[Option<String>]| {
        fleet.operator.get(path).query(&[("cursor", cursors.choose(random).and_then(Option::as_deref))])
    };
    match route {
        Route::Cluster => tenant.get(&cluster),
        Route::Clusters => tenant.get("/v1/clusters"),
        Route::Usage => tenant.get(&format!("{cluster}/usage")),
        Route::ClusterEvents => tenant.get(&format!("{cluster}/events")),
        Route::Events => tenant.get("/v1/events"),
        Route::Explain => tenant.get(&format!("/v1/instances/{}/explain", fleet.clusters[number])),
        Route::Hosts => page("/v1/hosts", &cursors.hosts),
        Route::Instances => page("/v1/instances", &cursors.instances),
        Route::Metrics => fleet.operator.get("/metrics"),
        Route::Change => {
            let max_acu = MAX_ACU - f64::from(random.random_range(1..=8u8)) / 2.0;
            tenant.request(Method::PATCH, &cluster).json(&json!({"max_acu": max_acu}))
        }
    }
}

/// The median, the 99th percentile by nearest rank, and the largest.
pub fn spread<'a>(answers: impl IntoIterator<Item = &'a Answer>) -> [Duration; 3] {
    let mut latencies: Vec<_> = answers.into_iter().map(|answer| answer.latency).collect();
    latencies.sort();
    [50, 99, 100].map(|percent| latencies[(latencies.len() * percent).div_ceil(100) - 1])
}

pub fn errors<'a>(answers: impl IntoIterator<Item = &'a Answer>) -> impl Iterator<Item = String> {
    answers.into_iter().filter_map(|answer| answer.error.clone())
}
