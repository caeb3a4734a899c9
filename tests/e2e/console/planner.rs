use serde_json::json;

use super::tab::{Tab, card};
use super::{MARKUP, assert_stays_text, write_to_store};
use crate::support::*;

#[test]
fn a_planner_sees_when_the_fleet_runs_out_asks_what_if_and_takes_the_report() {
    let fleet = Fleet::start("--hosts 3 --host-acu 4");
    let (api, Some(tab)) = (&fleet.api, Tab::open(&fleet.api)) else { return };
    tab.sign_in(api.create_token(json!({"role": "planner"}))["token"].as_str().unwrap());
    tab.wait_for("Runs out – Make a plan to see");
    tab.press("Make the plan");
    tab.wait_in("[role=alert]", "no instance has run");

    for name in ["first", "second"] {
        let database = api.running(name, 2.5, 4.0);
        eventually("its metering", || !api.items(&format!("/v1/clusters/{}/usage", database.id)).is_empty());
    }
    tab.wait_for("Utilisation 42% 5 of 12 ACU reserved");
    // Three weeks of steady growth, up to the present 5 ACU.
    let weeks = "WITH RECURSIVE ago (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM ago WHERE n < 504)
        INSERT OR REPLACE INTO hourly_peaks SELECT (unixepoch() / 3600 - n) * 3600000, 5000 - 8 * n FROM ago";
    write_to_store(&fleet, weeks.into());
    tab.press("1 year");
    tab.hover("Reserved capacity", "of today's fleet");

    tab.fill("New instances", "1");
    tab.press("Make the plan");
    tab.wait_in("[role=alert]", "needs both");
    for (field, value) in [("ACU of each", "3.5"), ("Size, in ACU", "4"), ("Price an hour", "2")] {
        tab.fill(field, value);
    }
    tab.press("Make the plan");
    let options = tab.wait_in_card("Hosts and what-ifs", "As it is 4 ACU 5 ACU 2 2 2,920 2,920 at maximum");
    assert_mentions(options, "8.5 ACU 3 3 4,380");
    let runs_out = api.items("/v1/plans")[0]["plan"]["forecast"]["fleet"]["runs_out"].take();
    let day = tab.run(&format!("return new Date({runs_out}).toLocaleDateString('en-GB', {{dateStyle: 'medium'}})"));
    assert!(runs_out.is_string() && tab.text(".stats").contains(&format!("Runs out {}", day.as_str().unwrap())));
    tab.hover("Forecast", "Expected : ");
    tab.wait_in(&format!("{} .annotation", card("Forecast")), "Runs out, ");
    tab.inspect("capacity");
    tab.press("Download the report");
    assert_mentions(tab.downloaded("tidepool-plan.html"), "<h1>2 hosts of 4 ACU, at 2,920 a month</h1>");
    tab.press("Table as CSV");
    assert_eq!(tab.downloaded("tidepool-plan.csv").lines().count(), 3);

    api.call("POST /v1/plans", json!({"shapes": [{"name": MARKUP, "acu": 8}]})).ok();
    assert_stays_text(&tab, &card("Hosts and what-ifs"));
    for number in 0..50 {
        api.call("POST /v1/tenants", json!({"name": format!("tenant-{number}")})).ok();
    }
    tab.press("Events");
    tab.press("Next");
    tab.wait_in("main", "host-1 joined");
    tab.press("Previous");
    until("the first page", || tab.text("main"), |text| !text.contains("host-1 joined"));
    for (page, shown) in [("fleet/host-1", "Headroom"), ("clusters", "second"), ("clusters/first", "Suggested range")] {
        tab.go_to(page);
        tab.wait_in("main", shown);
        assert_eq!(tab.text(".heading button"), "", "{page}");
    }
}
