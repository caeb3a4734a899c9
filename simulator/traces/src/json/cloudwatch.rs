//! The answers of `get-metric-statistics` and `get-metric-data`.

use serde::Deserialize;
use tidepool_model::Bytes;

use super::Metric;
use super::values::{Amount, Time};
use crate::error::quoted;
use crate::units::{DISK, Measure, NETWORK};
use crate::{Options, Unit};

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Datapoint {
    #[serde(alias = "timestamp")]
    timestamp: Time,
    #[serde(alias = "average")]
    average: Option<Amount>,
    #[serde(alias = "maximum")]
    maximum: Option<Amount>,
    #[serde(alias = "minimum")]
    minimum: Option<Amount>,
    #[serde(default)]
    extended_statistics: std::collections::BTreeMap<String, Amount>,
    #[serde(alias = "unit")]
    unit: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct DataResult {
    #[serde(default, alias = "id")]
    id: String,
    #[serde(default, alias = "label")]
    label: String,
    #[serde(alias = "timestamps")]
    timestamps: Vec<Time>,
    #[serde(alias = "values")]
    values: Vec<Amount>,
    #[serde(alias = "statusCode")]
    status_code: Option<String>,
}

fn measure(word: &str, options: &Options) -> Option<Result<Measure, String>> {
    let throughput = |resource| Ok(Measure::of_bytes(resource, Bytes(1), options));
    Some(match word.to_ascii_lowercase().as_str() {
        "cpuutilization" => Measure::of(Unit::Percent, options),
        "acuutilization" => Measure::of(Unit::Percent, options).map(Measure::sized),
        "serverlessdatabasecapacity" => Measure::of(Unit::Acu, options),
        "networkthroughput" | "networkreceivethroughput" | "networktransmitthroughput" => throughput(NETWORK),
        "readthroughput" | "writethroughput" => throughput(DISK),
        _ => return None,
    })
}

/// A label has the metric's name, and the dimensions in which the results differ.
fn metric(label: &str, points: Vec<(f64, f64)>, options: &Options) -> Result<Metric, String> {
    let known = label.split_whitespace().find_map(|word| Some((word, measure(word, options)?)));
    let (kind, measure) = known.unzip();
    let rest: Vec<_> = label.split_whitespace().filter(|word| Some(*word) != kind).collect();
    let (kind, title) = (kind.unwrap_or_default().to_owned(), label.to_owned());
    Ok(Metric { instance: rest.join(" "), kind, title, measure: measure.transpose()?, points })
}

pub(super) fn statistics(label: &str, datapoints: &[Datapoint], options: &Options) -> Result<Metric, String> {
    let point = |it: &Datapoint| {
        let value = it.average.or(it.maximum).or(it.extended_statistics.values().next().copied()).or(it.minimum);
        value.map(|value| (it.timestamp.0, value.0)).ok_or("a datapoint has no Average, Maximum or percentile")
    };
    let metric = metric(label, datapoints.iter().map(point).collect::<Result<_, _>>()?, options)?;
    let unit = datapoints.iter().filter_map(|it| it.unit.as_deref()).find(|unit| !unit.eq_ignore_ascii_case("percent"));
    match unit.filter(|_| metric.measure.is_none() && options.unit.is_none()) {
        Some(unit) => Err(format!("{} is in {}, and is no metric of demand; give --unit", quoted(label), quoted(unit))),
        None => Ok(metric),
    }
}

pub(super) fn data(results: &[DataResult], options: &Options) -> Result<Vec<Metric>, String> {
    let mut ids = std::collections::HashMap::new();
    let mut metrics: Vec<Metric> = Vec::new();
    for DataResult { id, label, timestamps, values, status_code } in results {
        if let Some(status) =
            status_code.as_ref().filter(|status| matches!(status.as_str(), "InternalError" | "Forbidden"))
        {
            return Err(format!("CloudWatch answered {status} for {}", quoted(id)));
        }
        if timestamps.len() != values.len() {
            return Err(format!("{} has {} timestamps and {} values", quoted(id), timestamps.len(), values.len()));
        }
        let points = timestamps.iter().zip(values).map(|(at, value)| (at.0, value.0));
        // The pages of one query share its id, and the results of a search too.
        let index = *ids.entry((id, label)).or_insert(metrics.len());
        if index == metrics.len() {
            metrics.push(metric(if label.is_empty() { id } else { label }, Vec::new(), options)?);
        }
        metrics[index].points.extend(points);
    }
    if super::first_twin(&metrics).is_some() {
        ids.into_iter().for_each(|((id, _), index)| metrics[index].instance.clone_from(id));
    }
    Ok(metrics)
}
