//! A creation counts once the API has answered that it is stored, and a host has been told to run it.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use reqwest::Method;
use serde::Deserialize;
use serde_json::json;
use tidepool_model::{EngineKind, InstanceId};
use tokio::task::JoinSet;

use crate::api::{self, Api};
use crate::figures::Figures;
use crate::fleet::{Fleet, Rates, cluster_name, finish};

const TARGET: f64 = 1500.0;
/// Taken in turn.
const MIN_ACU: [f64; 4] = [0.5, 1.0, 2.0, 4.0];
pub const MAX_ACU: f64 = 16.0;

pub struct Created {
    /// When each counted, from the first request, in order.
    times: Vec<Duration>,
    rates: Rates,
}

impl Created {
    fn rate_of_last(&self, count: usize) -> f64 {
        let (earlier, last) = self.times.split_at(self.times.len() - count);
        let end = |times: &[Duration]| times.last().copied().unwrap_or_default();
        count as f64 / (end(last) - end(earlier)).as_secs_f64()
    }
}

pub async fn fill(fleet: &mut Fleet, count: usize, concurrency: usize, figures: &mut Figures) -> Result<()> {
    let (created, tenth) = (create(fleet, EngineKind::MariaDb, count, concurrency).await?, count.div_ceil(10));
    for (name, count) in [(format!("creations, all {count}"), count), (format!("creations, the last {tenth}"), tenth)] {
        let rate = created.rate_of_last(count);
        figures.against(&name, format!("{rate:.0} a second"), "1,500 a second", rate >= TARGET);
    }
    let each = created.rates.manager * created.rates.seconds * 1000.0 / count as f64;
    figures.add("CPU while creating", format!("{}; {each:.2} ms of the fleet manager's for each", created.rates));
    Ok(())
}

pub async fn add_postgres(fleet: &mut Fleet, count: usize, concurrency: usize, figures: &mut Figures) -> Result<()> {
    let created = create(fleet, EngineKind::Postgres, count, concurrency).await?;
    let measured = format!("{:.0} a second; {}", created.rate_of_last(count), created.rates);
    figures.add(&format!("creations of {count} PostgreSQL clusters more"), measured);
    Ok(())
}

pub async fn create(fleet: &mut Fleet, engine: EngineKind, count: usize, concurrency: usize) -> Result<Created> {
    let (first, meter, began) = (fleet.clusters.len(), fleet.meter()?, Instant::now());
    let (next, tenants) = (Arc::new(AtomicUsize::new(first)), Arc::<[Api]>::from(fleet.tenants.as_slice()));
    let mut clients = JoinSet::new();
    for _ in 0..concurrency {
        let (next, tenants) = (next.clone(), tenants.clone());
        clients.spawn(async move {
            let mut answers = Vec::new();
            while let Some(number) = Some(next.fetch_add(1, Ordering::Relaxed)).filter(|it| *it < first + count) {
                let instance = ask(&tenants[number % tenants.len()], engine, number).await?;
                answers.push((number, instance, Instant::now()));
            }
            anyhow::Ok(answers)
        });
    }
    let running = || fleet.stand_ins.tally().homes.len().saturating_sub(first);
    let (answers, ()) = tokio::try_join!(finish(clients), fleet.count_up("clusters run", count, running))?;
    let (rates, mut answers, mut times) = (meter.read(fleet)?, answers.concat(), Vec::new());
    answers.sort();
    let tally = fleet.stand_ins.tally();
    for (_, instance, answered) in answers {
        let home = tally.homes.get(&instance).with_context(|| format!("no host was told to run {instance}"))?;
        times.push(answered.max(home.first_told) - began);
        fleet.clusters.push(instance);
    }
    times.sort();
    Ok(Created { times, rates })
}

/// Gives the cluster's instance. It is safe to repeat.
pub async fn ask(tenant: &Api, engine: EngineKind, number: usize) -> Result<InstanceId> {
    #[derive(Deserialize)]
    struct Cluster {
        instances: (Instance,),
    }
    #[derive(Deserialize)]
    struct Instance {
        id: InstanceId,
    }
    let (name, min_acu) = (cluster_name(number), MIN_ACU[number % MIN_ACU.len()]);
    let body = json!({"name": name, "engine": engine, "min_acu": min_acu, "max_acu": MAX_ACU});
    let request = tenant.request(Method::POST, "/v1/clusters").header("Idempotency-Key", name).json(&body);
    Ok(api::json::<Cluster>(request).await?.instances.0.id)
}
