//! The full fleet, under API load and without it.

use std::time::Duration;

use anyhow::{Context, Result};
use tidepool_model::Bytes;

use crate::census::Cursors;
use crate::figures::{Figures, millis};
use crate::fleet::{Fleet, Rates};
use crate::manager::Footprint;
use crate::{api, load};

const TARGET: Duration = Duration::from_millis(50);
const REST: Duration = Duration::from_secs(15);
const ROWS_METRIC: &str = "tidepool_store_rows_total";

/// What a stretch of time cost.
pub struct Stretch {
    rates: Rates,
    footprint: Footprint,
    /// A second.
    rows: f64,
    /// Bytes an hour.
    growth: f64,
    /// At its end.
    store: Bytes,
    metrics: String,
}

async fn stretch<T>(fleet: &Fleet, during: impl Future<Output = Result<T>>) -> Result<(Stretch, T)> {
    let look = async || {
        let metrics = api::send(fleet.operator.get("/metrics")).await?.text().await?;
        let rows = series(&metrics).find_map(|line| line.strip_prefix(ROWS_METRIC)?.trim().parse::<f64>().ok());
        let rows = rows.with_context(|| format!("/metrics has no {ROWS_METRIC}"))?;
        anyhow::Ok((rows, fleet.manager.store_size().await?, metrics))
    };
    let ((rows_before, store_before, _), meter) = (look().await?, fleet.meter()?);
    let outcome = during.await?;
    let (rates, footprint) = (meter.read(fleet)?, fleet.manager.footprint()?);
    let (rows, store, metrics) = look().await?;
    let (rows, growth) =
        ((rows - rows_before) / rates.seconds, (store - store_before).as_f64() / rates.seconds * 3600.0);
    Ok((Stretch { rates, footprint, rows, growth, store, metrics }, outcome))
}

fn series(metrics: &str) -> impl Iterator<Item = &str> {
    metrics.lines().filter(|line| !line.is_empty() && !line.starts_with('#'))
}

/// With no API load.
pub async fn rest(fleet: &Fleet) -> Result<Stretch> {
    println!("No requests, for {REST:?}.");
    let resting = async {
        tokio::time::sleep(REST).await;
        Ok(())
    };
    Ok(stretch(fleet, resting).await?.0)
}

/// A host costs what the empty hosts added to a bare fleet manager, and an instance what the instances added to that.
pub fn costs(fleet: &Fleet, bare: Footprint, empty: &Stretch, full: &Stretch, figures: &mut Figures) {
    for (name, Stretch { rates, footprint, rows, .. }) in [("empty hosts", empty), ("the full fleet", full)] {
        let measured =
            format!("{rates}; {}; {:.0} reports and {rows:.0} rows a second", footprint.resident, rates.reports);
        figures.add(&format!("{name}, without requests"), measured);
    }
    let (hosts, instances) = (fleet.hosts as f64, fleet.clusters.len() as f64);
    let describe = |count: f64, cores: f64, memory: Bytes, rows: f64| {
        let (micros, kib, rows) = (cores / count * 1e6, memory.as_f64() / count / 1024.0, rows / count);
        format!("{micros:.1} µs of CPU a second, {kib:.1} KiB, {rows:.4} rows a second")
    };
    let host = describe(hosts, empty.rates.manager, empty.footprint.resident - bare.resident, empty.rows);
    let connections = empty.footprint.open_files.saturating_sub(bare.open_files) as f64 / hosts;
    figures.add("each host", format!("{host}, {connections:.1} connections"));
    let (cores, memory) =
        (full.rates.manager - empty.rates.manager, full.footprint.resident - empty.footprint.resident);
    let instance = describe(instances, cores, memory, full.rows - empty.rows);
    let (stored, growth) =
        ((full.store - empty.store).times(1.0 / instances), Bytes::from_f64(full.growth / instances));
    figures.add("each instance", format!("{instance}, {stored} stored and {growth} more an hour"));
}

pub async fn measure(
    fleet: &Fleet,
    cursors: &Cursors,
    length: Duration,
    peer: Option<Duration>,
    figures: &mut Figures,
) -> Result<()> {
    let (Stretch { rates, rows, growth, store, metrics, .. }, answers) =
        stretch(fleet, load::apply(fleet, cursors, length)).await?;
    let ([p50, p99, max], errors) = (load::spread(&answers), load::errors(&answers).count());
    let ratio = peer.map(|peer| format!(", {:.1}x the nearly empty fleet's", p99.div_duration_f64(peer)));
    let name = format!("API p99 at {} requests a second", load::PER_SECOND);
    figures.against(&name, millis(p99) + &ratio.unwrap_or_default(), "50 ms", p99 <= TARGET && errors == 0);
    figures.add("API p50, max, errors", format!("{}, {}, {errors} of {}", millis(p50), millis(max), answers.len()));
    figures.expect_none("requests failed", load::errors(&answers));
    for (route, name, _) in load::MIX {
        let its = || answers.iter().filter(|answer| answer.route == route);
        if let count @ 1.. = its().count() {
            let ([p50, p99, max], errors) = (load::spread(its()).map(millis), load::errors(its()).count());
            figures.routes.push([format!("`{name}`"), count.to_string(), p50, p99, max, errors.to_string()]);
        }
    }
    figures.add("CPU meanwhile", rates.to_string());
    let Rates { reports, instance_reports, resizes, .. } = rates;
    let work =
        format!("{reports:.0} reports, of {instance_reports:.0} instances; {resizes:.0} resizes; {rows:.0} rows");
    figures.add("each second meanwhile", work);
    figures.add("/metrics", format!("{} series, {}", series(&metrics).count(), Bytes(metrics.len() as u64)));
    figures.add("store", format!("{store}, and {} more an hour", Bytes::from_f64(growth)));
    Ok(())
}
