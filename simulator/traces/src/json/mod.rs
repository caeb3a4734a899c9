//! What monitors export: CloudWatch and Prometheus JSON.

mod cloudwatch;
mod prometheus;
mod values;

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;

use crate::assemble::{Assembly, Piece, check_name};
use crate::error::{Problem, quoted};
use crate::units::{Measure, NETWORK};
use crate::{Options, Sample, Series, Unit};

#[derive(Deserialize)]
struct Answer {
    #[serde(default, rename = "Label", alias = "label")]
    label: String,
    #[serde(rename = "Datapoints", alias = "datapoints")]
    datapoints: Option<Vec<cloudwatch::Datapoint>>,
    #[serde(rename = "MetricDataResults", alias = "metricDataResults")]
    results: Option<Vec<cloudwatch::DataResult>>,
    data: Option<prometheus::Data>,
    error: Option<String>,
}

/// One quantity of one instance.
struct Metric {
    instance: String,
    /// The monitor's name for the quantity.
    kind: String,
    title: String,
    /// Absent if the name says nothing of demand.
    measure: Option<Measure>,
    points: Vec<(f64, f64)>,
}

pub(crate) fn read(text: &str, options: &Options, assembly: &mut Assembly) -> Result<Vec<Piece>, Problem> {
    let answer: Answer = serde_json::from_str(text).map_err(|error| {
        let cause = error.to_string();
        let cause = cause.rsplit_once(" at line ").map_or(cause.as_str(), |(cause, _)| cause);
        Problem { line: Some(error.line()), cause: format!("{cause:.200} (column {})", error.column()) }
    })?;
    let metrics = match answer {
        Answer { datapoints: Some(points), label, .. } => {
            cloudwatch::statistics(&label, &points, options).map(|it| vec![it])
        }
        Answer { results: Some(results), .. } => cloudwatch::data(&results, options),
        Answer { data: Some(data), .. } => prometheus::metrics(data, options),
        Answer { error: Some(error), .. } => Err(format!("the query failed: {}", quoted(&error))),
        _ => {
            Err("this JSON is neither CloudWatch's (Datapoints, MetricDataResults) nor Prometheus's (data.result)"
                .into())
        }
    };
    metrics.and_then(|metrics| pieces(metrics, options, assembly)).map_err(Problem::new)
}

fn first_twin(metrics: &[Metric]) -> Option<&Metric> {
    let mut seen = BTreeSet::new();
    metrics.iter().find(|metric| !seen.insert((&metric.instance, &metric.kind)))
}

fn pieces(mut metrics: Vec<Metric>, options: &Options, assembly: &mut Assembly) -> Result<Vec<Piece>, String> {
    if metrics.iter().any(|metric| metric.measure.is_some()) {
        let unknown = metrics.extract_if(.., |metric| metric.measure.is_none());
        unknown.for_each(|metric| assembly.skip(format!("the metric {}", quoted(&metric.title))));
    }
    if let Some(twin) = first_twin(&metrics) {
        return Err(format!("two series of {} cannot be told apart; sum them in the query", quoted(&twin.title)));
    }
    let alone = metrics.iter().all(|metric| metric.instance == metrics[0].instance);
    let mut instances = BTreeMap::<String, (Piece, Vec<Sample>)>::new();
    for Metric { instance, title, measure, points, .. } in metrics {
        let named = |cause| if title.is_empty() { cause } else { format!("{}: {cause}", quoted(&title)) };
        let measure = measure.map_or_else(|| Measure::given(options), Ok).map_err(named)?;
        let name = if alone { String::new() } else { check_name(&instance).map(|()| instance).map_err(named)? };
        let (piece, traffic) = instances.entry(name).or_default();
        if !piece.series.samples.is_empty() && piece.series.sized != measure.is_sized() && measure.resource < NETWORK {
            return Err(named("it is given both in ACU and by its use of resources; keep one of them".into()));
        }
        measure.describe(piece);
        let mut samples = Vec::new();
        for (at, value) in if measure.unit == Unit::CpuSeconds { prometheus::rates(points) } else { points } {
            let mut used = [f32::NAN; 4];
            used[measure.resource] = measure.acu(value).map_err(named)?;
            piece.empty_values += usize::from(value.is_nan());
            samples.extend((!value.is_nan()).then_some(Sample { at, used }));
        }
        if measure.resource < NETWORK { piece.series.samples.extend(samples) } else { add_up(traffic, samples) }
    }
    let piece = |(name, (mut piece, traffic)): (String, (Piece, Vec<Sample>))| {
        piece.series.samples.extend(traffic);
        Piece { series: Series { name, ..piece.series }, ..piece }
    };
    Ok(instances.into_iter().map(piece).collect())
}

/// The two directions of network or disk traffic come as two metrics.
fn add_up(traffic: &mut Vec<Sample>, mut more: Vec<Sample>) {
    more.sort_by(|a, b| a.at.total_cmp(&b.at));
    more.dedup_by_key(|sample| sample.at);
    traffic.extend(more);
    traffic.sort_by(|a, b| a.at.total_cmp(&b.at));
    traffic.dedup_by(|next, kept| {
        if next.at == kept.at {
            kept.used.iter_mut().zip(next.used).for_each(|(sum, acu)| *sum = (*sum + acu).max(*sum).max(acu));
        }
        next.at == kept.at
    });
}
