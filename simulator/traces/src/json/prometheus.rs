//! The answer of `query_range`.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;

use super::Metric;
use super::values::{Amount, Time};
use crate::error::quoted;
use crate::units::Measure;
use crate::{Options, Unit};

const NAME: &str = "__name__";
/// The labels that name an instance, the likeliest first.
const IDENTITIES: [&str; 7] = ["dbinstance_identifier", "database", "pod", "name", "container", "instance", "id"];

#[derive(Deserialize)]
pub(super) struct Data {
    result: Vec<Range>,
}

#[derive(Deserialize)]
struct Range {
    #[serde(default)]
    metric: BTreeMap<String, String>,
    values: Vec<(Time, Amount)>,
}

impl Range {
    fn label(&self, name: &str) -> &str {
        self.metric.get(name).map_or("", String::as_str)
    }
}

fn unit_of(name: &str) -> Option<Unit> {
    let has = |words: &[&str]| words.iter().any(|word| name.contains(word));
    let is_spare = has(&["free", "available", "limit", "request", "throttled", "virtual", "memtotal", "idle"]);
    match name {
        _ if is_spare => None,
        _ if has(&["cpu"]) && name.ends_with("seconds_total") => Some(Unit::CpuSeconds),
        _ if has(&["cpu"]) && name.ends_with("_cores") => Some(Unit::Cores),
        _ if has(&["cpu"]) && has(&["percent", "cpuutilization"]) => Some(Unit::Percent),
        _ if has(&["memory"]) && name.ends_with("_bytes") => Some(Unit::Bytes),
        _ if name.ends_with("_acu") => Some(Unit::Acu),
        _ => None,
    }
}

pub(super) fn metrics(Data { result }: Data, options: &Options) -> Result<Vec<Metric>, String> {
    if let Some(part) =
        result.iter().find(|range| range.metric.contains_key("mode") || range.metric.contains_key("core"))
    {
        let title = quoted(part.label(NAME));
        return Err(format!(
            "{title} is split by CPU mode or core; sum it by instance in the query, without idle time"
        ));
    }
    let tells_apart = |label: &&str| {
        let named: BTreeSet<_> = result.iter().map(|range| (range.label(NAME), range.label(label))).collect();
        named.len() == result.len() && named.iter().all(|(_, value)| !value.is_empty())
    };
    let labels = match IDENTITIES.into_iter().find(tells_apart) {
        Some(identity) => BTreeSet::from([identity]),
        None => {
            let all: BTreeSet<_> = result.iter().flat_map(|range| range.metric.keys()).map(String::as_str).collect();
            let varies = |label: &&str| result.iter().any(|range| range.label(label) != result[0].label(label));
            all.into_iter().filter(|label| *label != NAME).filter(varies).collect()
        }
    };
    let metric = |range: &Range| {
        let kind = range.label(NAME).to_owned();
        Ok(Metric {
            instance: labels.iter().map(|label| range.label(label)).collect::<Vec<_>>().join("/"),
            measure: unit_of(&kind.to_ascii_lowercase()).map(|unit| Measure::of(unit, options)).transpose()?,
            points: range.values.iter().map(|(at, value)| (at.0, value.0)).collect(),
            title: kind.clone(),
            kind,
        })
    };
    let metrics = result.iter().map(metric).collect::<Result<Vec<_>, String>>()?;
    // A size alone would make percentages of whatever this is.
    let is_known = options.unit.is_some() || metrics.iter().any(|metric| metric.measure.is_some());
    match metrics.iter().find(|metric| !is_known && !metric.kind.is_empty()) {
        Some(unknown) => Err(format!("the unit of {} is not known; give --unit", quoted(&unknown.kind))),
        None => Ok(metrics),
    }
}

/// Each point gets the rate since the one before, and the first that of the second. A fall is a restart from zero.
pub(super) fn rates(mut counts: Vec<(f64, f64)>) -> Vec<(f64, f64)> {
    counts.retain(|(_, count)| !count.is_nan());
    counts.sort_by(|a, b| a.0.total_cmp(&b.0).then(b.1.total_cmp(&a.1)));
    let (mut rates, mut before) = (Vec::<(f64, f64)>::new(), counts.first().copied().unwrap_or_default());
    for &(at, count) in &counts {
        if at > before.0 {
            let rate = (if count < before.1 { count } else { count - before.1 }) / (at - before.0);
            rates.iter_mut().take_while(|(_, earlier)| earlier.is_nan()).for_each(|(_, earlier)| *earlier = rate);
            rates.push((at, rate));
            before = (at, count);
        } else {
            // A repeat stays one, so that it is counted.
            rates.push((at, rates.last().map_or(f64::NAN, |(_, rate)| *rate)));
        }
    }
    rates
}
