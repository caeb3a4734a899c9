use tidepool_model::Timestamp;
use tidepool_model::api::HostShape;
use tidepool_traces::{Sample, Series, Trace};

use super::*;
use crate::{Pattern, Setup, generate, plan_csv, plan_html, simulated_defaults};

fn subject(trace: Trace, length: Option<Span>) -> Subject {
    let settings = simulated_defaults().unwrap().settings().unwrap();
    let workload = Workload::new(trace, Shape { length: length.map(|it| *it), ..Shape::default() }, &settings).unwrap();
    Subject::of_trace("<a>".into(), workload)
}

/// Instances that each follow a straight line from one size to another, and may have 16 ACU.
fn line(instances: usize, days: u32, from: f32, to: f32) -> Trace {
    let samples = (0..=days * 24).map(|hour| {
        let acu = from + (to - from) * hour as f32 / (days * 24) as f32;
        Sample { at: f64::from(hour * 3600), used: [acu, 0.0, 0.0, 0.0] }
    });
    let series = Series { samples: samples.collect(), max: Some(16.0), sized: true, ..Series::default() };
    Trace { series: vec![series; instances], ..Trace::default() }
}

fn shape(name: &str, acu: f64, price: f64) -> HostShape {
    HostShape { name: Some(name.into()), acu, price_per_hour: Some(price) }
}

fn ask(subject: Subject, request: &PlanRequest) -> Plan {
    let watch = Watch::default();
    let plan = plan(subject, request, 2, &watch).unwrap();
    assert!(watch.progress() > 0.99);
    plan
}

/// Twelve instances of 5 ACU, three to a host of 16.
fn steady(request: PlanRequest) -> Plan {
    let shapes = if request.shapes.is_empty() { vec![shape("small", 16.0, 1.0)] } else { request.shapes.clone() };
    ask(subject(line(12, 1, 5.0, 5.0), Some(Span::seconds(3600))), &PlanRequest { shapes, ..request })
}

#[test]
fn the_answer_serves_and_one_host_fewer_does_not() {
    let subject = || subject(generate(Pattern::Daily, 60, 1, 3).unwrap(), None);
    let request =
        PlanRequest { shapes: vec![HostShape::of(Acu::whole(96))], in_place: 0.995, ..PlanRequest::default() };
    let what_ifs = vec![WhatIf { threshold: Some(0.6), ..WhatIf::default() }];
    let [option, cautious] = ask(subject(), &PlanRequest { what_ifs, ..request }).options.try_into().unwrap();
    assert!(cautious.serving_hosts > option.serving_hosts, "{option:?} {cautious:?}");
    let (replay, hosts) = (Replay::new(subject().workload, |_| Ok(())).unwrap(), option.serving_hosts.unwrap());
    let serves = |hosts: u32| {
        (0..search::ORDERS).all(|seed| {
            let setup = Setup::new(hosts as usize, &[option.host_acu], &replay.workload.settings).unwrap();
            let summary = replay.run(&Setup { seed, ..setup }).unwrap();
            assert_eq!(summary.lower_bound_hosts, u64::from(option.lower_bound_hosts));
            summary.in_place_ratio >= 0.995 && summary.unserved_ratio <= 0.001
        })
    };
    assert!(serves(hosts) && !serves(hosts - 1), "{option:?}");
    assert!(option.lower_bound_hosts <= hosts && Some(hosts) < option.at_maximum_hosts, "{option:?}");
}

#[test]
fn room_is_kept_for_lost_hosts_or_a_lost_domain() {
    let hosts = |lose_hosts, failure_domains| {
        let option = steady(PlanRequest { lose_hosts, failure_domains, ..PlanRequest::default() }).options.remove(0);
        (option.serving_hosts.unwrap(), option.recommended_hosts.unwrap(), option.at_maximum_hosts.unwrap())
    };
    assert_eq!(hosts(0, None), (4, 4, 12));
    assert_eq!(hosts(1, None), (4, 5, 13));
    assert_eq!(hosts(0, Some(2)), (4, 8, 24));
    assert_eq!(hosts(1, Some(3)), (4, 6, 18));
    assert_eq!(hosts(3, Some(3)), (4, 7, 18));
}

#[test]
fn the_cheapest_shape_that_serves_is_recommended_and_one_that_cannot_says_why() {
    let shapes = vec![shape("tiny", 4.0, 0.01), shape("small", 16.0, 1.0), shape("large", 40.0, 1.5)];
    let plan = steady(PlanRequest { shapes, ..PlanRequest::default() });
    assert_eq!((plan.shape.as_str(), plan.lower_bound_hosts, plan.recommended_hosts), ("large", 2, Some(2)));
    assert_eq!(plan.options.iter().map(|it| it.monthly_cost).collect::<Vec<_>>(), [None, Some(2920.0), Some(2190.0)]);
    let too_small = &plan.options[0];
    assert!(too_small.problem.as_ref().unwrap().ends_with("An instance needs 5 ACU, and a host has 4."));
    assert_eq!((too_small.at_maximum_hosts, too_small.at_maximum_monthly_cost), (None, None));
}

#[test]
fn each_what_if_changes_the_answer() {
    let (growth, new_tenant) = (Some(0.5), Some(NewTenant { instances: 2, acu: 15.0 }));
    let what_ifs = [(growth, None), (None, new_tenant), (growth, new_tenant)];
    let what_ifs = what_ifs.map(|(growth, new_tenant)| WhatIf { growth, new_tenant, threshold: None }).into();
    let plan = steady(PlanRequest { what_ifs, ..PlanRequest::default() });
    let loads: Vec<_> =
        plan.options.iter().map(|it| (it.instances, it.peak_demand_acu, it.lower_bound_hosts)).collect();
    assert_eq!(loads, [(12, 60.0, 4), (18, 90.0, 6), (14, 90.0, 6), (20, 120.0, 8)]);
    assert!(plan.options.iter().all(|it| it.serving_hosts >= Some(it.lower_bound_hosts)));
    assert_eq!(plan.options[3].what_if.as_deref(), Some("50% growth, new tenant of 2 x 15 ACU"));
}

/// For an hour, on hosts of 256.
fn of_sizes(sizes: &[f32], what_if: WhatIf) -> Vec<PlanOption> {
    let one = |acu: &f32| Series { max: Some(*acu), ..line(1, 1, *acu, *acu).series.remove(0) };
    let trace = Trace { series: sizes.iter().map(one).collect(), ..Trace::default() };
    let request =
        PlanRequest { shapes: vec![shape("large", 256.0, 1.0)], what_ifs: vec![what_if], ..PlanRequest::default() };
    ask(subject(trace, Some(Span::seconds(3600))), &request).options
}

#[test]
fn a_few_large_instances_grow_in_proportion_leave_room_for_a_new_one_and_are_packed_whole() {
    let skewed = [200.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0];
    for growth in [0.3, 0.5, 1.25] {
        let grown = of_sizes(&skewed, WhatIf { growth: Some(growth), ..WhatIf::default() })[1].peak_demand_acu;
        assert!((grown - 209.0 * (1.0 + growth)).abs() <= 0.5, "{growth}: {grown}");
    }
    let large = WhatIf { new_tenant: Some(NewTenant { instances: 1, acu: 230.0 }), ..WhatIf::default() };
    assert_eq!(of_sizes(&skewed, large)[1].recommended_hosts, Some(2));
    assert_eq!(of_sizes(&[130.0; 6], large)[0].at_maximum_hosts, Some(6));
}

#[test]
fn a_history_has_the_short_peaks_and_not_the_hours_of_a_long_gap() {
    let history = |samples: Vec<(u32, f32)>| {
        let samples =
            samples.into_iter().map(|(at, acu)| Sample { at: at.into(), used: [acu, 0.0, 0.0, 0.0] }).collect();
        let trace = Trace { series: vec![Series { samples, ..Series::default() }], ..Trace::default() };
        subject(trace, Some(Span::seconds(60))).history.hours().map(|(_, peak)| peak).collect::<Vec<_>>()
    };
    assert_eq!(
        history((0..120).map(|minute| (minute * 60, if minute % 60 == 32 { 100.0 } else { 10.0 })).collect()),
        [100.0; 2]
    );
    assert_eq!(history(vec![(0, 1.0), (12 * 86_400, 2.0)]).len(), 0);
    assert_eq!(history((0..24).chain(216..240).map(|hour| (hour * 3600, 1.0)).collect()).len(), 48);
}

#[test]
fn a_plan_warns_of_a_higher_peak_elsewhere_and_of_the_days_that_shifted_copies_leave_out() {
    let settings = simulated_defaults().unwrap().settings().unwrap();
    let shape = Shape { copies: 2, shift: *Span::days(1), ..Shape::default() };
    let subject = Subject::of_trace(String::new(), Workload::new(line(1, 20, 2.0, 2.0), shape, &settings).unwrap());
    let [higher, wrapped, _] = assumptions::warnings(&subject, 3.0).try_into().unwrap();
    assert_eq!(higher, "the load reached 4 ACU outside the days that were replayed");
    assert_eq!(wrapped, "the trace begins again after 14 days, and its last 6 days are left out");
    assert_eq!(assumptions::warnings(&subject, 4.0).len(), 2);
}

#[test]
fn a_growing_fleet_runs_out_on_the_day_that_its_trend_says() {
    // 40 ACU at first, and 2 more each day. One host of 120 is full on about the 40th day.
    let request = PlanRequest { shapes: vec![shape("one", 120.0, 1.0)], ..PlanRequest::default() };
    let growing = |days: u32| {
        let mut trace = line(10, days, 4.0, 4.0 + 0.2 * days as f32);
        for (series, number) in trace.series.iter_mut().zip(0_u8..) {
            series.samples.iter_mut().for_each(|sample| sample.used[0] -= f32::from(number) * 0.05);
        }
        subject(trace, Some(Span::seconds(3600)))
    };
    let fleet = ask(growing(21), &request).forecast.unwrap().fleet.unwrap();
    assert!(fleet.hosts == 1 && (105.0..=120.0).contains(&fleet.carries_acu), "{fleet:?}");
    let day = fleet.runs_out.unwrap().since(Timestamp(0)).as_secs_f64() / 86_400.0;
    assert!((day + 1.0 - (fleet.carries_acu - 40.0) / 2.0).abs() < 1.5, "day {day}, {fleet:?}");
    assert!(fleet.earliest <= fleet.runs_out && fleet.runs_out <= fleet.latest, "{fleet:?}");

    let larger = ask(growing(21), &PlanRequest { hosts: Some(3), lose_hosts: 1, ..request.clone() });
    let larger = larger.forecast.unwrap().fleet.unwrap();
    assert!(larger.runs_out.is_none() && (larger.carries_acu - 2.0 * fleet.carries_acu).abs() < 0.2, "{larger:?}");
    let young = ask(growing(5), &request);
    assert!(young.forecast.is_none() && young.no_forecast.unwrap().ends_with("and there are 5"));
}

#[test]
fn a_name_stays_text_in_a_spreadsheet_and_on_the_page() {
    let names = ["=1+1", " @SUM(A1)", "-2;=3", "<script>\"x"];
    let plan =
        steady(PlanRequest { shapes: names.map(|name| shape(name, 16.0, 1.0)).into(), ..PlanRequest::default() });
    let table = plan_csv(&plan).unwrap();
    let cells = csv::Reader::from_reader(table.as_bytes()).into_records().map(|row| row.unwrap()[1].to_owned());
    assert_eq!(cells.collect::<Vec<_>>(), ["'=1+1", "' @SUM(A1)", "'-2;=3", "<script>\"x"]);
    assert!(table.contains(",\"'-2;=3\",16,12,"), "{table}");
    let page = plan_html(&plan).unwrap();
    assert!(!page.contains("<script") && !page.contains("<a>") && page.contains("script&#62;"));
}

#[test]
fn a_cancelled_plan_ends() {
    let (watch, shapes) = (Watch::default(), vec![shape("small", 16.0, 1.0)]);
    watch.cancel();
    let outcome =
        plan(subject(line(1, 1, 5.0, 5.0), None), &PlanRequest { shapes, ..PlanRequest::default() }, 1, &watch);
    assert_eq!(outcome.unwrap_err().to_string(), "it was cancelled");
}
