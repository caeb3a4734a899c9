use fantoccini::key::Key;
use serde_json::json;

use super::tab::{Tab, card};
use super::{MARKUP, assert_stays_text};
use crate::support::*;

const CHART: &str = "Demand, capacity and reservation";

#[test]
fn a_tenant_creates_a_cluster_connects_and_sees_what_it_needs_and_costs() {
    let fleet = Fleet::start("--hosts 2 --host-acu 4 --set billing.currency=EUR --set billing.acu_hour_price=0.5");
    let Some(tab) = Tab::open(&fleet.api) else { return };
    let others = fleet.api.create("others", 16.0, 16.0);
    let created = fleet.api.call("POST /v1/tenants", json!({"name": "acme", "quota_acu": 8})).ok();
    let acme = fleet.api.with_token(created["token"].as_str().unwrap());
    tab.sign_in(&acme.token);
    tab.wait_for("No clusters yet");
    assert_eq!(tab.text("nav"), "Clusters Events API");
    for (page, refusal) in [("fleet", "needs an operator's token"), (&format!("clusters/{}", others.id), "no cluster")]
    {
        tab.go_to(page);
        tab.wait_in("[role=alert]", refusal);
    }

    tab.press("Clusters");
    tab.press("Create a cluster");
    tab.fill("Name", &format!("{MARKUP}{}", Key::Enter));
    tab.wait_in("dialog [role=alert]", "letters, digits");
    tab.fill("Name", "shop");
    tab.press("MariaDB");
    tab.fill("Maximum ACU", "9");
    tab.press("Create");
    tab.wait_in("dialog [role=alert]", "quota");
    tab.inspect("create");
    tab.fill("Maximum ACU", &format!("1{}", Key::Enter));
    tab.wait_in("dialog", "shown only now");
    // Nothing but Done takes the password away.
    tab.go_to("events");
    assert_eq!(tab.keys(&[Key::Escape, Key::Escape]), "Copy");
    tab.keys(&[Key::Enter]);
    tab.wait_in("dialog", "Copied");
    let url = reqwest::Url::parse(&tab.clipboard()).unwrap();
    let mut cluster = acme.get("/v1/clusters/shop");
    cluster["credentials"] = json!({"username": url.username(), "password": url.password()});
    let shop =
        Database { port: url.port().unwrap(), schema: url.path()[1..].into(), ..Database::from_answer(&cluster) };
    tab.press("Done");
    assert!(!tab.wait_in("main", "Available MariaDB").contains(&shop.password));

    let load = Load::cpu(&shop);
    tab.wait_in_card("Why it is this size", "but max_acu is 1");
    drop(load);
    fleet.api.migrate(&shop, json!({})).ok();
    fleet.api.wait_for_move();
    tab.press("Change the range");
    tab.fill("Minimum ACU", "0");
    tab.fill("Pause after, in seconds", "5");
    tab.press("Save");
    tab.wait_in(".heading", "Paused MariaDB");
    tab.wait_in(&format!("{} .infolayer .legendtext", card(CHART)), "Capacity Reservation Demand Paused Moved");
    let label = tab.hover(CHART, "Demand : ");
    assert!(label.contains("Capacity : ") && label.contains(" ACU"), "{label}");
    tab.tab_to(CHART);
    until("the pause", || (tab.keys(&[Key::End]), tab.text("tidepool-chart p")).1, |it| it.contains("Capacity 0 ACU"));

    let usage = acme.get("/v1/clusters/shop/usage");
    let shown =
        |stat: usize| tab.text(&format!(".stat:nth-child({stat}) .value")).replace(['€', '%'], "").parse::<f64>();
    for (stat, field) in [(2, "acu_hours"), (3, "cost")] {
        let is_near = |figure: f64| (figure / usage[field].as_f64().unwrap() - 1.0).abs() < 0.06;
        until(field, || shown(stat), |figure| figure.clone().is_ok_and(is_near)).unwrap();
    }
    // It grows during the pause, so the page is a little behind.
    let saving = || {
        let usage = acme.get("/v1/clusters/shop/usage");
        100.0 - 100.0 * usage["cost"].as_f64().unwrap() / usage["cost_at_maximum"].as_f64().unwrap()
    };
    let earlier = saving();
    until("the saving", || (shown(4).unwrap(), saving()), |(shown, later)| (earlier..later + 0.5).contains(shown));
    tab.wait_in(".stats", "at €0.50 an ACU-hour");
    tab.press("Usage as CSV");
    assert_eq!(tab.downloaded("shop-usage.csv"), acme.fetch("/v1/clusters/shop/usage?format=csv").text);
    tab.inspect("cluster");

    tab.wait_in_card("Suggested range", "0 to 2 ACU");
    tab.press("Use this range");
    tab.press("Save");
    tab.wait_in_card("Suggested range", "As it is now");
    let changed = acme.cluster(&shop);
    assert_eq!(["min_acu", "max_acu", "auto_pause_seconds"].map(|it| changed[it].as_f64().unwrap()), [0.0, 2.0, 5.0]);

    tab.press("New password");
    tab.press("Rotate");
    tab.wait_in("dialog", "shop has a new password");
    let rotated = Database { password: tab.text("[aria-label=Password] code"), ..shop.clone() };
    tab.press("Done");
    until("the new password to work", || rotated.try_connect().map(drop), Result::is_ok).unwrap();

    tab.press("Delete");
    tab.fill("Its name, to confirm", &format!("shoe{}", Key::Enter));
    tab.wait_in("dialog", "Type shop to confirm");
    tab.fill("Its name, to confirm", &format!("shop{}", Key::Enter));
    tab.wait_for("No clusters yet");
    tab.press("shop");
    tab.wait_in("main", "Deleted MariaDB");
    tab.wait_in(".stats", "ACU-hours 0.");
    tab.press("Events");
    assert!(!tab.wait_in("main", "Cluster deleted").contains("16 ACU"));
    let event = format!("UPDATE events SET message = '{MARKUP}' WHERE kind = 'cluster_deleted'");
    super::write_to_store(&fleet, event);
    assert_stays_text(&tab, "main");
    tab.press("Sign out");
    tab.wait_in("h1", "Sign in");
    assert_eq!(tab.run("return sessionStorage.length + document.cookie.length"), 0);
}
