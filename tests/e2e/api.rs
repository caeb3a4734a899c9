//! The REST API's shape, and its answers to bad input.

use serde_json::{Value, json};

use crate::support::*;

/// A fleet on which nothing is placed, since these tests need no engine.
fn empty_fleet() -> Fleet {
    let fleet = Fleet::start("--hosts 1 --host-acu 4");
    fleet.api.call("POST /v1/hosts/host-1/cordon", json!({})).ok();
    fleet
}

fn shop_with(changes: Value) -> Value {
    let mut request = json!({"name": "shop", "engine": "mariadb", "min_acu": 0.5, "max_acu": 8});
    request.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    request
}

#[test]
fn a_bad_request_names_its_cause_and_changes_nothing() {
    let fleet = empty_fleet();
    let bad_fields = [
        (json!({"min_acu": 0.7}), "min_acu must be 0 to 256 in steps of 0.5, not 0.7"),
        (json!({"min_acu": -1}), "min_acu must be"),
        (json!({"max_acu": 0.5}), "max_acu must be 1 to 256"),
        (json!({"max_acu": 1e308}), "max_acu must be 1 to 256 in steps of 0.5, not 1e308"),
        (json!({"min_acu": 9}), "max_acu (8) must be at least min_acu (9)"),
        (json!({"min_acu": "2"}), "min_acu: invalid type: string \"2\", expected a number"),
        (json!({"max_acu": null}), "max_acu: invalid type: null"),
        (json!({"maxAcu": 2}), "unknown field `maxAcu`"),
        (json!({"deletion_protection": "yes"}), "deletion_protection: invalid type"),
        (json!({"auto_pause_seconds": 60}), "auto_pause_seconds can be set only with min_acu 0"),
        (json!({"min_acu": 0, "auto_pause_seconds": 4}), "auto_pause_seconds must be 5 to 86400"),
        (json!({"min_acu": 0, "auto_pause_seconds": 7.5}), "auto_pause_seconds: invalid type"),
        (json!({"readers": 16}), "readers must be 0 to 15"),
        (json!({"readers": -1}), "readers must be 0 to 15"),
        (json!({"max_reader_lag_seconds": 0}), "max_reader_lag_seconds must be"),
        (json!({"storage_limit_bytes": 1000}), "storage_limit_bytes must be"),
        (json!({"backups_kept": 0}), "backups_kept must be"),
        (json!({"backup_interval_seconds": 1}), "backup_interval_seconds must be"),
    ];
    let bad_at_creation = [
        (json!({"name": "9lives"}), "name must be 1 to 63 letters"),
        (json!({"name": "a'; DROP TABLE clusters; --"}), "name must be"),
        (json!({"name": "../x"}), "name must be"),
        (json!({"engine": "oracle"}), "engine: unknown variant `oracle`"),
        (json!({"engine": 5}), "engine: invalid type"),
        (json!({"engine": "postgres", "engine_version": "7"}), "engine_version"),
        (json!({"engine_version": "../15"}), "engine_version"),
    ];
    for (fields, cause) in bad_fields.iter().chain(&bad_at_creation) {
        fleet.api.call("POST /v1/clusters", shop_with(fields.clone())).refused(422, "invalid_field", cause);
    }
    fleet.api.call("POST /v1/clusters", json!({"name": "shop"})).refused(
        422,
        "invalid_field",
        "missing field `engine`",
    );
    let raw = |body: String| Api::send(fleet.api.request("POST /v1/clusters").body(body));
    raw("{\"name\":".into()).refused(400, "invalid_json", "line 1");
    raw(r#"["shop", "mariadb", 1, 2]"#.into()).refused(400, "invalid_json", "must begin with `{`");
    raw(r#"{"name": "a", "name": "b"}"#.into()).refused(422, "invalid_field", "duplicate field `name`");
    raw(shop_with(json!({"name": "x".repeat(20 << 20)})).to_string()).refused(413, "body_too_large", "64 KiB");
    assert_eq!(fleet.api.get("/v1/clusters"), json!({"items": [], "next": null}));

    let shop = fleet.api.create("shop", 0.5, 8.0);
    let before =
        until("a verdict", || fleet.api.cluster(&shop), |it| it["instances"][0]["reason"] != "it is being placed");
    fleet.api.call("POST /v1/clusters", shop_with(json!({"name": "SHOP"}))).refused(409, "name_taken", "shop");
    for (mut fields, cause) in bad_fields {
        fields["allow_disruptive_moves"] = json!(false);
        fleet.api.call("PATCH /v1/clusters/shop", fields).refused(422, "invalid_field", cause);
    }
    assert_eq!(fleet.api.cluster(&shop), before);

    for (query, cause) in
        [("limit=0", "limit must be"), ("cursor=x", "cursor must be"), ("limt=5", "unknown field `limt`")]
    {
        fleet.api.fetch(&format!("/v1/clusters?{query}")).refused(422, "invalid_field", cause);
    }
    fleet.api.fetch("/v1/clusters/shop/usage?from=yesterday").refused(422, "invalid_field", "not a time");
    for path in
        ["/v1/nothing", "/v1/clusters/%00", "/v1/clusters/%ff", "/v1/hosts/host-9", "/v1/instances/x%2Fy/explain"]
    {
        fleet.api.fetch(path).refused(404, "not_found", "");
    }
    fleet.api.call("PUT /v1/clusters/shop", json!({})).refused(405, "method_not_allowed", "method");
    fleet.api.call("POST /v1/tenants", json!({"name": "a", "quota_acu": -1})).refused(
        422,
        "invalid_field",
        "quota_acu",
    );
    fleet.api.call("POST /v1/tenants", json!({"name": "Default"})).refused(409, "name_taken", "default");
}

#[test]
fn a_change_merges_with_what_is_stored() {
    let fleet = empty_fleet();
    let shop = fleet.api.create("shop", 1.0, 4.0);
    let after = |change| {
        let cluster = fleet.api.change(&shop, change);
        json!([cluster["min_acu"], cluster["max_acu"], cluster["auto_pause_seconds"]])
    };
    assert_eq!(after(json!({"min_acu": 0})), json!([0, 4, 300]));
    assert_eq!(after(json!({"auto_pause_seconds": 5})), json!([0, 4, 5]));
    assert_eq!(after(json!({"auto_pause_seconds": 6.0})), json!([0, 4, 6]));
    assert_eq!(after(json!({"max_acu": 256})), json!([0, 256, 6]));
    assert_eq!(after(json!({"auto_pause_seconds": null})), json!([0, 256, 300]));
    assert_eq!(after(json!({"min_acu": 0.5})), json!([0.5, 256, null]));
}

#[test]
fn a_repeated_creation_gives_the_same_answer_even_after_a_crash() {
    let fleet = empty_fleet();
    let create = |key: &str, body: Value| {
        Api::send(fleet.api.request("POST /v1/clusters").header("Idempotency-Key", key).json(&body))
    };
    let first = create("one", shop_with(json!({}))).ok();
    fleet.part("fleet-manager").kill();
    assert!(fleet.api.get("/v1/clusters/shop").get("credentials").is_none());

    assert_eq!(create("one", shop_with(json!({}))).ok(), first);
    create("one", shop_with(json!({"max_acu": 4}))).refused(422, "idempotency_key_reused", "different request");
    create("two", shop_with(json!({}))).refused(409, "name_taken", "shop");
    assert_eq!(fleet.api.items("/v1/clusters").len(), 1);
}

#[test]
fn lists_come_in_pages() {
    let fleet = empty_fleet();
    let names = ["a", "b", "c", "d"].map(|name| fleet.api.create(name, 0.5, 1.0).name);
    let first = fleet.api.get("/v1/clusters?limit=2");
    let last = fleet.api.get(&format!("/v1/clusters?limit=2&cursor={}", first["next"].as_str().unwrap()));
    let listed: Vec<_> =
        [&first, &last].iter().flat_map(|page| page["items"].as_array().unwrap()).map(|it| &it["name"]).collect();
    assert_eq!((json!(listed), &last["next"]), (json!(names), &Value::Null));
}

#[test]
fn every_route_in_the_document_exists_needs_a_token_and_is_in_the_manual() {
    let fleet = empty_fleet();
    let anonymous = fleet.api.with_token("");
    let (document, manual) = (anonymous.get("/openapi.json"), include_str!("../../docs/api.md"));
    let paths = document["paths"].as_object().unwrap();
    assert!(paths.len() >= 20);
    for (path, methods) in paths {
        assert_mentions(manual, &format!(" {path}`"));
        for (method, operation) in methods.as_object().unwrap() {
            let route = format!("{} {}", method.to_uppercase(), path.replace("{name}", "x").replace("{id}", "x"));
            if operation["security"] == json!([{}]) {
                assert_eq!(anonymous.call(&route, json!({})).status, 200, "{route}");
            } else {
                anonymous.call(&route, json!({})).refused(401, "unauthorized", "Bearer");
                fleet.api.with_token("tp_wrong").call(&route, json!({})).refused(401, "unauthorized", "not valid");
            }
        }
    }
    let text = document.to_string();
    for reference in text.split("\"#/components/schemas/").skip(1).map(|rest| rest.split('"').next().unwrap()) {
        assert!(document["components"]["schemas"].get(reference).is_some(), "{reference} is not defined");
    }
}

#[test]
fn every_part_serves_metrics_to_an_operator_or_a_planner() {
    let fleet = Fleet::start("--hosts 1 --host-acu 4");
    let shop = fleet.api.running("shop", 1.5, 1.5);
    shop.connect();
    let (host, gateway) = (fleet.api.get("/v1/hosts/host-1"), fleet.api.gateways().remove(0));
    let url = |part: &Value| part["metrics_url"].as_str().unwrap().to_owned();
    let labels = format!("instance_id=\"{}\",cluster_id=\"{}\",cluster=\"shop\"", shop.instance, shop.id);
    let expected = [
        ("/metrics".to_owned(), format!("tidepool_instance_capacity_acu{{{labels}}} 1.5\n")),
        ("/metrics".to_owned(), format!("tidepool_instance_acu_utilization{{{labels}}} 0.")),
        (url(&host), "tidepool_agent_reserved_acu 1.5\n".to_owned()),
        (url(&host), format!("tidepool_manager_capacity_acu{{instance_id=\"{}\"}} 1.5\n", shop.instance)),
        (url(&gateway), "tidepool_gateway_connections_total{outcome=\"served\"} 1\n".to_owned()),
    ];
    let planner = fleet.api.with_token(fleet.api.create_token(json!({"role": "planner"}))["token"].as_str().unwrap());
    for (url, line) in &expected {
        eventually("a planner to be let in", || planner.fetch(url).status == 200);
        until(line, || fleet.api.fetch(url).text, |page| page.contains(line));
        assert_eq!(fleet.api.with_token("").fetch(url).status, 401);
    }

    fleet.api.call("DELETE /v1/clusters/shop", json!({})).ok();
    for (url, _) in &expected {
        until(
            "its series to end",
            || fleet.api.fetch(url).text,
            |page| !page.contains(&shop.instance) && !page.contains(&shop.id),
        );
    }
}
