//! Turns the metering into a trace.

use std::collections::BTreeMap;
use std::time::Duration;

use tidepool_forecast::History;
use tidepool_model::api::{HostShape, PlanRequest};
use tidepool_model::settings::Settings;
use tidepool_model::{Acu, InstanceId, Span, Timestamp};
use tidepool_platform::now;
use tidepool_simulator::{Shape, Subject, Workload};
use tidepool_traces::{Sample, Series, Trace};

use crate::manager::Manager;
use crate::store::hosts::Schedule;
use crate::store::{Result, peaks, usage};

const USUAL_DAYS: f64 = 7.0;
/// Each instance's history is cut into equal intervals: every five minutes of a week, unless that is too many in all.
const MOST_INTERVALS: u64 = 2016;
const MOST_SAMPLES: u64 = 8_000_000;
const LEAST_INTERVALS: u64 = 24;

pub(super) struct Past {
    settings: Settings,
    from: Timestamp,
    interval: Duration,
    intervals: usize,
    /// Each instance's first interval, and its highest capacity in that and each later one.
    peaks: BTreeMap<InstanceId, (usize, Vec<Acu>)>,
    maximums: BTreeMap<InstanceId, Acu>,
    history: History,
    present: Vec<Acu>,
}

/// Gives the request the fleet's commonest shape, if it has none.
pub(super) async fn read(manager: &Manager, request: &mut PlanRequest) -> Result<Past> {
    let (now, mut maximums) = (now(), BTreeMap::new());
    manager.each_member(|_, it| maximums.insert(it.instance.id.clone(), it.cluster.range.max).is_none()).await;
    let (commonest, present) = {
        let hosts = &manager.control().state.hosts;
        let staying = hosts.iter().filter(|host| host.schedule != Schedule::Draining);
        (hosts.commonest().cloned(), staying.map(|host| host.facts.size).collect())
    };
    let mut db = manager.read().await?;
    let history = peaks::history(&mut db, now).await?;
    let since = now - Span::days(1).mul_f64(request.days.unwrap_or(USUAL_DAYS));
    let (instances, first) = usage::extent_since(&mut db, since).await?;
    drop(db);

    let mut settings = Settings::clone(&manager.settings);
    if let Some(facts) = commonest.as_ref().map(|host| &host.facts) {
        let host = &mut settings.host;
        (host.driver, host.network, host.disk, host.move_bandwidth) =
            (facts.driver, facts.network, facts.disk, facts.move_bandwidth);
        request.shapes.extend(request.shapes.is_empty().then(|| HostShape::of(facts.size)));
    }
    let from = first.unwrap_or(now).max(since);
    let seconds = now.since(from).as_secs().max(1);
    let interval = seconds.div_ceil((MOST_SAMPLES / instances.max(1)).clamp(LEAST_INTERVALS, MOST_INTERVALS));
    let intervals = usize::try_from(seconds.div_ceil(interval)).unwrap_or_default();
    let index =
        |at: Timestamp| usize::try_from(at.since(from).as_secs() / interval).unwrap_or(usize::MAX).min(intervals - 1);
    let mut peaks = BTreeMap::<_, (usize, Vec<Acu>)>::new();
    usage::each_since(&manager.replica.store, from, |span| {
        let (begins, ends) = (index(span.from), index(span.to).max(index(span.from)));
        let (first, peaks) = peaks.entry(span.instance).or_insert((begins, Vec::new()));
        // Hosts report in their own time, so an earlier span can come later.
        peaks.splice(..0, vec![Acu::ZERO; first.saturating_sub(begins)]);
        *first = begins.min(*first);
        peaks.resize(peaks.len().max(ends + 1 - *first), Acu::ZERO);
        peaks[begins - *first..=ends - *first].iter_mut().for_each(|peak| *peak = span.capacity_acu.max(*peak));
    })
    .await?;
    Ok(Past { settings, from, interval: Duration::from_secs(interval), intervals, peaks, maximums, history, present })
}

impl Past {
    #[expect(clippy::cast_possible_truncation, reason = "seven digits are enough")]
    pub fn subject(self) -> std::result::Result<Subject, String> {
        if self.peaks.is_empty() {
            return Err("no instance has run in that time, so there is nothing to replay".into());
        }
        let (interval, narrow) = (self.interval.as_secs_f64(), |acu: Acu| acu.as_f64() as f32);
        let series = |(id, (first, peaks)): (InstanceId, (usize, Vec<Acu>))| {
            let highest = peaks.iter().copied().max().max(self.maximums.get(&id).copied());
            // The last peak is repeated at the end of its interval.
            let points = (first..).zip(peaks.iter().chain(peaks.last()));
            let sample = |(index, peak): (usize, &Acu)| Sample {
                at: index as f64 * interval,
                used: [narrow(*peak), 0.0, 0.0, 0.0],
            };
            Series {
                name: id.to_string(),
                samples: points.map(sample).collect(),
                min: None,
                max: highest.map(narrow),
                sized: true,
            }
        };
        let trace = Trace { series: self.peaks.into_iter().map(series).collect(), ..Trace::default() };
        let shape = Shape { step: self.interval.min(Shape::default().step), ..Shape::default() };
        let to = self.from + self.interval.mul_f64(self.intervals as f64);
        Ok(Subject {
            source: format!("the fleet's history from {} to {to}", self.from),
            workload: Workload::new(trace, shape, &self.settings).map_err(|error| error.to_string())?,
            history: self.history,
            present: self.present,
            assumptions: vec![
                format!("Demand is each instance's highest capacity in every {}, so what a full host held back is not seen.", Span(self.interval)),
                "An instance counts as 0.5 ACU while it is paused between two runs. Network and disk I/O are not replayed.".into(),
            ],
        })
    }
}
