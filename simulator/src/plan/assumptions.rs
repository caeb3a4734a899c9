//! What a plan rests on, for whoever it is forwarded to.

use tidepool_forecast::{LEVEL, REACH};
use tidepool_model::api::PlanRequest;
use tidepool_model::settings::{DriverKind, Settings};
use tidepool_model::{Span, counted};

use super::Subject;
use super::search::{HOURS_A_MONTH, ORDERS};
use crate::report::{in_words, percent};

pub(super) fn of(subject: &Subject, request: &PlanRequest) -> Vec<String> {
    let workload = &subject.workload;
    let Settings { acu, fleet, host, .. } = &workload.settings;
    let (in_place, unserved) = (percent(request.in_place), percent(request.unserved));
    let length = workload.time_of(workload.steps());
    let hosts = counted(request.lose_hosts, "host");
    let loss = match (request.lose_hosts, request.failure_domains) {
        (0, None) => "No room is kept for the loss of a host.".to_owned(),
        (_, None) => format!("The service level still holds with {hosts} lost."),
        (0, Some(domains)) => {
            format!("The service level still holds with one of {domains} equal failure domains lost.")
        }
        (_, Some(domains)) => {
            format!("The service level still holds with {hosts} lost, or one of {domains} equal failure domains.")
        }
    };
    let moves = match host.driver {
        DriverKind::Qemu => format!("move live, at {} a second", host.move_bandwidth),
        DriverKind::Process => "move by a restart".to_owned(),
    };
    let has = |is_given: bool, text: String| is_given.then_some(text);
    let general = [
        Some(format!(
            "The service level: at least {in_place} of scale-ups are met in place, and at most {unserved} of demand is unserved."
        )),
        Some(loss),
        Some(format!(
            "{} of load was replayed under the policy {}, in {ORDERS} orders of placing. Each must meet the service level.",
            in_words(length),
            fleet.policy
        )),
        Some(format!(
            "One ACU is {} and {} vCPU. A host's ACU are what instances may reserve, after overhead.",
            acu.memory, acu.cpu
        )),
        Some(format!(
            "A host of any shape carries {} of traffic and {} of disk I/O a second. All see the same volumes, and instances {moves}.",
            host.network, host.disk
        )),
        Some("The lower bound is the peak of summed demand over the host's size, with no room for anything.".into()),
        has(
            request.shapes.iter().any(|it| it.price_per_hour.is_some()),
            format!("A month is {HOURS_A_MONTH} hours, with every host running, at the prices given."),
        ),
        has(
            request.what_ifs.iter().any(|it| it.growth.is_some()),
            "Growth is more instances, twins of present ones, with that much more demand.".into(),
        ),
        has(
            request.what_ifs.iter().any(|it| it.new_tenant.is_some()),
            "A new tenant's instances hold their size all the time.".into(),
        ),
        Some(format!(
            "A forecast is of the load as it is, reaches at most {REACH} times as far as its history, and has a {} interval. \
             A fleet runs out once the peak is more, for each ACU of its hosts, than the replay could serve.",
            percent(LEVEL)
        )),
    ];
    general.into_iter().flatten().chain(subject.assumptions.iter().cloned()).collect()
}

/// What may make the answer wrong.
pub(super) fn warnings(Subject { workload, history, .. }: &Subject, replayed_peak: f64) -> Vec<String> {
    let length = workload.time_of(workload.steps());
    let is_short = length + *Span::seconds(3600) < *Span::days(7);
    let mut warnings =
        Vec::from_iter(is_short.then(|| "less than a week was replayed, which may miss the usual peaks".to_owned()));
    let highest = history.hours().map(|(_, peak)| peak).fold(0.0, f64::max);
    if highest > replayed_peak * 1.05 {
        warnings.push(format!("the load reached {highest} ACU outside the days that were replayed"));
    }
    if let Some((wrap, unused)) = workload.wrapping() {
        let lost = if unused < *Span::seconds(3600) {
            String::new()
        } else {
            format!(", and its last {} are left out", in_words(unused))
        };
        warnings.push(format!("the trace begins again after {}{lost}", in_words(wrap)));
        if workload.shape.copies > 1 && !workload.shape.shift.is_zero() {
            warnings.push("shifted copies hide any trend, so the forecast is of a made-up past".into());
        }
    }
    warnings
}
