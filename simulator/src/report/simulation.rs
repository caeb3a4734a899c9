//! What a simulation found.

use askama::Template;
use tidepool_model::{Span, counted};

use super::{Failure, charts};
use crate::outcome::{Missed, Slice};
use crate::{Outcome, Setup, Summary};

impl Summary {
    /// What the scale-ups that were not in place waited for.
    pub(crate) fn waits(&self) -> String {
        let Missed { host_full, token_bucket, moving, no_host } = self.missed_scale_ups;
        let waits = [
            (host_full, "a full host"),
            (token_bucket, "the token bucket"),
            (moving, "their own move"),
            (no_host, "a host"),
        ];
        let waits = waits.iter().filter(|wait| wait.0 > 0).map(|(count, what)| format!("{count} for {what}"));
        waits.collect::<Vec<_>>().join(", ")
    }

    /// Names and values. A value that would say nothing is empty.
    pub fn lines(&self) -> Vec<(&'static str, String)> {
        let trace = &self.trace;
        let only_if = |shown: bool, text: String| if shown { text } else { String::new() };
        let threshold = self.threshold.map(|threshold| format!(", threshold {threshold}")).unwrap_or_default();
        let (mean_move, cancelled) = (self.migration_seconds / self.migrations as f64, self.cancelled_migrations);
        let moves = format!(", {:.0} GiB in all, {mean_move:.0} s each", self.migrated_gib);
        let mut lines = vec![
            ("policy", format!("{}{threshold}", self.policy)),
            (
                "simulated",
                format!(
                    "{} on {} for {}",
                    counted(self.instances, "instance"),
                    counted(self.hosts, "host"),
                    span(self.seconds)
                ),
            ),
            (
                "lower bound",
                format!("{}, for a peak of {} ACU", counted(self.lower_bound_hosts, "host"), self.peak_demand_acu),
            ),
            (
                "sized",
                only_if(
                    self.hosts_added + self.hosts_returned > 0,
                    format!(
                        "{} added and {} returned: {:.0} host-hours, {:.2} times the hourly lower bound",
                        counted(self.hosts_added, "host"),
                        self.hosts_returned,
                        self.host_hours,
                        self.host_hours / self.lower_bound_host_hours
                    ),
                ),
            ),
            ("in place", format!("{:.4}% of {} scale-ups", self.in_place_ratio * 100.0, self.scale_ups)),
            ("waited", self.waits()),
            ("unserved", format!("{:.4}% of demand", self.unserved_ratio * 100.0)),
            ("billed", format!("{:.3} times demand", self.billed_ratio)),
            ("migrations", format!("{}{}", self.migrations, only_if(self.migrations > 0, moves))),
            ("cancelled", only_if(cancelled > 0, counted(cancelled, "migration"))),
            (
                "restarts",
                only_if(self.restarts > 0, format!("{} whose host was lost", counted(self.restarts, "instance"))),
            ),
            (
                "pending",
                only_if(
                    self.pending_at_end > 0,
                    format!("{} with no host at the end", counted(self.pending_at_end, "instance")),
                ),
            ),
            (
                "saturated",
                only_if(
                    self.io_saturated_host_seconds > 0.0,
                    format!("{:.0} host-seconds over a network or disk limit", self.io_saturated_host_seconds),
                ),
            ),
        ];
        lines.extend(self.drains.iter().map(|drain| match drain.seconds {
            Some(seconds) => ("drain", format!("{} is empty after {}", drain.host, span(seconds))),
            None => (
                "drain",
                format!("{} was not emptied: {} stayed", drain.host, counted(drain.instances_left, "instance")),
            ),
        }));
        let bands = self.harvest.iter().flat_map(|it| [("batch", it.batch), ("best-effort", it.best_effort)]);
        lines.extend(bands.map(|(band, it)| {
            let (harvested, lendable, lost) = (it.harvested_acu_hours, it.lendable_acu_hours, it.lost_acu_hours);
            let losses = format!("{lost:.0} more were lost in {} evictions", it.evictions);
            (band, format!("{harvested:.0} ACU-hours harvested, of {lendable:.0} lendable; {losses}"))
        }));
        let read = format!(
            "{} series and {} in {}",
            trace.series,
            counted(trace.samples, "sample"),
            counted(trace.files, "file")
        );
        let mended = format!("{} repeats, {} gaps, {} empty values", trace.repeats, trace.gaps, trace.empty_values);
        lines.extend([("trace", read), ("mended", mended)].map(|(name, text)| (name, only_if(trace.files > 0, text))));
        lines.push(("skipped", trace.skipped.join(", ")));
        lines.retain(|(_, value)| !value.is_empty());
        lines
    }
}

fn span(seconds: f64) -> Span {
    Span::seconds(crate::whole(seconds.round()) as u64)
}

#[derive(Template)]
#[template(path = "simulation.html")]
struct Page<'a> {
    source: &'a str,
    summary: &'a Summary,
    load: String,
    moves: String,
    heat_map: charts::HeatMap,
    assumptions: Vec<(&'static str, String)>,
}

impl Outcome {
    /// `source` names what was simulated.
    pub fn html(&self, source: &str, setup: &Setup) -> Result<String, Failure> {
        let line = |value: &dyn Fn(&Slice) -> f64| self.slices.iter().map(|it| (it.from, value(it))).collect();
        let load = [
            ("all hosts", line(&|it| it.hosts)),
            ("reserved", line(&|it| it.reserved)),
            ("capacity", line(&|it| it.capacity)),
            ("demand", line(&|it| it.demand)),
        ];
        let moves =
            [("migrations", line(&|it| it.migrations as f64)), ("scale-ups that waited", line(&|it| it.missed as f64))];
        let (settings, links) = (&setup.settings, setup.hosts.iter().map(|host| host.move_bandwidth));
        let assumptions = vec![
            ("one ACU", format!("{} and {} vCPU", settings.acu.memory, settings.acu.cpu)),
            ("hot, critical", format!("{}, {}", settings.fleet.hot_threshold, settings.fleet.critical_threshold)),
            ("shrink after", settings.scaling.shrink_after.to_string()),
            ("moves", format!("{} at a time in {} a second", settings.moves.per_host, links.min().unwrap_or_default())),
            ("seed", setup.seed.to_string()),
        ];
        let page = Page {
            source,
            summary: &self.summary,
            load: charts::lines(&load, "ACU", self.summary.seconds)?,
            moves: charts::lines(&moves, "so far", self.summary.seconds)?,
            heat_map: charts::heat_map(&self.slices, &self.hosts, self.summary.seconds),
            assumptions,
        };
        Ok(page.render()?)
    }
}
