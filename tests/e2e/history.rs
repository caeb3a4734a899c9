//! What the console reads: demand over time, cost, and the fleet at a glance.

use serde_json::{Value, json};

use crate::support::*;

fn figure(document: &Value, field: &str) -> f64 {
    document[field].as_f64().unwrap_or_else(|| panic!("no {field} in {document:#}"))
}

#[test]
fn a_cluster_that_was_busy_moved_and_paused_shows_all_of_it_and_what_it_cost() {
    let mut fleet = Fleet::start("--hosts 2 --host-acu 4 --set billing.acu_hour_price=3600 --set billing.currency=EUR");
    let api = &fleet.api;
    let shop = api.running_with("shop", MariaDb, json!({"min_acu": 0, "max_acu": 1, "auto_pause_seconds": 3600}));
    let points = |api: &Api| api.get("/v1/clusters/shop/history")["instances"][0]["points"].as_array().cloned();
    let is_held_back = |it: &Value| it["demand_acu"].as_f64() > Some(1.0) && it["connected"] == true;
    let load = Load::cpu(&shop);
    until("demand above the maximum", || points(api), |it| it.iter().flatten().any(is_held_back));
    drop(load);
    api.migrate(&shop, json!({})).ok();
    let moved = api.wait_for_move();
    assert_eq!(api.get(&format!("/v1/migrations/{}", moved["id"].as_str().unwrap())), moved);
    api.fetch("/v1/migrations/mv_999999").refused(404, "not_found", "no move");
    api.change(&shop, json!({"auto_pause_seconds": 5}));
    let is_paused = |it: &Value| [&it["capacity_acu"], &it["demand_acu"], &it["reserved_acu"]] == [0.0; 3];
    api.wait_for_instance(&shop, "a pause", |it| it["state"] == "paused");
    until("the pause to show", || points(api).unwrap(), |it| it.iter().rev().take(3).all(is_paused));

    let marks = api.get("/v1/clusters/shop/history")["marks"].take();
    assert_eq!([&marks[0]["kind"], &marks[1]["kind"]], ["instance_paused", "migration_completed"]);
    assert_eq!([&marks[0]["instance"], &marks[1]["instance"]], [shop.instance.as_str(); 2]);
    let suggestion = api.get("/v1/clusters/shop/suggestion");
    assert!(figure(&suggestion, "max_acu") > 1.0 && suggestion["min_acu"] == 0.0, "{suggestion:#}");
    assert_mentions(&suggestion["why_this_maximum"], "needed more than the present maximum");

    let usage = api.get("/v1/clusters/shop/usage?limit=1");
    assert!((figure(&usage, "cost") - figure(&usage, "acu_seconds")).abs() < 1e-6 && usage["currency"] == "EUR");
    // The steps of the pause cost 1 each at the maximum, and nothing as it is.
    assert!(figure(&usage, "cost_at_maximum") >= figure(&usage, "cost") + 2.0, "{usage:#}");
    let sheet = api.fetch("/v1/clusters/shop/usage?limit=1&format=csv").text;
    let rows = Vec::from_iter(sheet.lines().map(|line| Vec::from_iter(line.split(','))));
    assert_eq!(rows[0].join(" "), "cluster cluster_id instance from to seconds capacity_acu acu_hours cost currency");
    assert_eq!([rows[1][0], rows[1][1], rows[1][2], rows[1][9]], ["shop", &shop.id, &shop.instance, "EUR"]);
    let total: f64 = rows[1..].iter().map(|row| row[8].parse::<f64>().unwrap()).sum();
    assert!((total - figure(&usage, "cost")).abs() < 1e-6, "{sheet}");

    let backwards = "from=2030-01-01T00:00:00Z&to=2020-01-01T00:00:00Z";
    api.fetch(&format!("/v1/clusters/shop/history?{backwards}")).refused(422, "invalid_field", "must not be after");
    for period in ["to=2020-01-01T00:00:00Z", "from=9000-01-01T00:00:00Z"] {
        assert_eq!(api.get(&format!("/v1/clusters/shop/history?{period}"))["instances"], json!([]), "{period}");
    }
    fleet.stop(nix::sys::signal::Signal::SIGTERM);
    fleet.start_again(SMALL_ACU);
    let api = &fleet.api;
    assert!(points(api).unwrap().iter().any(is_held_back));

    // What is past stays as it was, and a deleted cluster saves nothing.
    api.call("DELETE /v1/clusters/shop", json!({})).ok();
    let path = format!("/v1/clusters/{}/usage", shop.id);
    let at_maximum = |query: &str| figure(&api.get(&format!("{path}?{query}")), "acu_hours_at_maximum");
    assert_eq!(at_maximum(&format!("to={}", usage["to"].as_str().unwrap())), figure(&usage, "acu_hours_at_maximum"));
    let in_all = at_maximum("");
    api.wait_for_instance(&shop, "it to stop", |it| it["state"] == "stopped");
    assert_eq!(at_maximum(""), in_all);
}

#[test]
fn the_overview_has_every_host_and_says_why_work_waits_and_a_tenant_sees_only_its_own() {
    let fleet = Fleet::start("--hosts 2 --host-acu 2 --set fleet_size.interval=200ms");
    let api = &fleet.api;
    let acme = api.with_token(api.call("POST /v1/tenants", json!({"name": "acme"})).ok()["token"].as_str().unwrap());
    let (shop, blog) = api.together_on_first_host(|| (api.running("shop", 0.5, 1.0), acme.running("blog", 0.5, 1.0)));
    let huge = api.create("huge", 8.0, 8.0);
    let overview = until("a reason", || api.get("/v1/fleet"), |it| it["waiting"][0]["id"] == huge.instance);
    assert_eq!(overview["waiting"][0]["reason"], api.explain(&huge)["why_pending"]);
    assert_eq!(["capacity_acu", "instances", "pending_instances"].map(|it| figure(&overview, it)), [4.0, 3.0, 1.0]);
    assert_eq!([0, 1].map(|host| figure(&overview["hosts"][host], "instances")), [2.0, 0.0]);
    assert_eq!(overview["reserved_acu"], overview["hosts"][0]["reserved_acu"].as_f64().unwrap());

    let on = |api: &Api, query| {
        Vec::from_iter(api.items(&format!("/v1/instances?{query}")).iter().map(|it| it["id"].clone()))
    };
    assert_eq!(on(api, "host=host-1"), [shop.instance.as_str(), &blog.instance]);
    assert_eq!(on(&acme, "host=host-1"), [blog.instance.as_str()]);
    assert!(on(api, "host=host-2").is_empty());
    assert_eq!(acme.get("/v1/caller"), json!({"role": "tenant", "tenant": "acme"}));
    for route in ["history", "suggestion"] {
        acme.fetch(&format!("/v1/clusters/{}/{route}", shop.id)).refused(404, "not_found", "no cluster");
    }
    let highest = |history: &Value| history["hours"].as_array().unwrap().last().map(|it| figure(it, "reserved_acu"));
    until("this hour's peak", || api.get("/v1/fleet/history?days=1"), |it| highest(it) >= Some(1.0));
}
