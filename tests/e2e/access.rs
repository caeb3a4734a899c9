//! Roles, tokens, and the limits on requests.

use std::collections::BTreeSet;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::*;

/// Every route, by the roles that may use it beside an operator.
const ROUTES: [(&[&str], &[&str]); 5] = [
    (&["nobody", "host", "planner", "tenant"], &["GET /healthz", "GET /readyz"]),
    (
        &["planner", "tenant"],
        &[
            "GET /v1/backups",
            "GET /v1/backups/{id}",
            "GET /v1/caller",
            "GET /v1/clusters",
            "GET /v1/clusters/{name}",
            "GET /v1/clusters/{name}/events",
            "GET /v1/clusters/{name}/history",
            "GET /v1/clusters/{name}/suggestion",
            "GET /v1/clusters/{name}/usage",
            "GET /v1/events",
            "GET /v1/frameworks",
            "GET /v1/frameworks/{name}",
            "GET /v1/jobs",
            "GET /v1/jobs/{name}",
            "GET /v1/jobs/{name}/tasks/{index}",
            "GET /v1/jobs/{name}/tasks/{index}/log",
            "GET /v1/instances",
            "GET /v1/instances/{id}/explain",
            "GET /v1/tenants/{name}",
        ],
    ),
    (
        &["tenant"],
        &[
            "GET /v1/audit",
            "DELETE /v1/backups/{id}",
            "POST /v1/backups/{id}/verify",
            "POST /v1/clusters",
            "DELETE /v1/clusters/{name}",
            "PATCH /v1/clusters/{name}",
            "POST /v1/clusters/{name}/backups",
            "POST /v1/clusters/{name}/restart",
            "POST /v1/clusters/{name}/restore",
            "POST /v1/clusters/{name}/rotate-password",
            "POST /v1/clusters/{name}/switchover",
            "POST /v1/frameworks",
            "DELETE /v1/frameworks/{name}",
            "PATCH /v1/frameworks/{name}",
            "POST /v1/frameworks/{name}/subscribe",
            "PATCH /v1/instances/{id}",
            "POST /v1/jobs",
            "DELETE /v1/jobs/{name}",
            "POST /v1/offers/{id}/accept",
            "POST /v1/offers/{id}/decline",
            "GET /v1/tokens",
            "POST /v1/tokens",
            "DELETE /v1/tokens/{id}",
        ],
    ),
    (
        &["planner"],
        &[
            "GET /metrics",
            "GET /v1/fleet",
            "GET /v1/fleet/history",
            "GET /v1/fleet-size",
            "GET /v1/gateways",
            "GET /v1/hosts",
            "GET /v1/hosts/{id}",
            "GET /v1/leader",
            "GET /v1/migrations",
            "GET /v1/migrations/{id}",
            "GET /v1/plans",
            "POST /v1/plans",
            "DELETE /v1/plans/{id}",
            "GET /v1/plans/{id}",
            "GET /v1/snapshot",
            "GET /v1/tenants",
        ],
    ),
    (
        &[],
        &[
            "DELETE /v1/hosts/{id}",
            "POST /v1/hosts/{id}/cordon",
            "POST /v1/hosts/{id}/drain",
            "POST /v1/hosts/{id}/fence",
            "POST /v1/hosts/{id}/uncordon",
            "POST /v1/hosts/{id}/upgrade",
            "POST /v1/instances/{id}/migrate",
            "POST /v1/instances/{id}/promote",
            "POST /v1/tenants",
            "PATCH /v1/tenants/{name}",
        ],
    ),
];

fn holder(api: &Api, created: &Value) -> Api {
    api.with_token(created["token"].as_str().unwrap())
}

fn tenant(api: &Api, name: &str) -> Api {
    holder(api, &api.call("POST /v1/tenants", json!({"name": name})).ok())
}

fn revoke(api: &Api, token: &Value) -> Reply {
    api.call(&format!("DELETE /v1/tokens/{}", token["id"].as_str().unwrap()), json!({}))
}

#[test]
fn each_role_has_just_its_routes_and_a_refused_change_leaves_no_audit_entry() {
    let scratch = scratch_dir();
    let manager = Manager::start(&scratch.path().join("manager"), "");
    let (api, _logs) = (&manager.api, LogsOnFailure(scratch.path()));
    let listed: BTreeSet<_> = ROUTES.iter().flat_map(|(_, routes)| routes.iter().map(ToString::to_string)).collect();
    assert_eq!(listed, api.routes());

    let callers = [
        ("operator", api.clone(), 403),
        ("planner", holder(api, &api.create_token(json!({"role": "planner"}))), 403),
        ("tenant", tenant(api, "acme"), 403),
        ("host", holder(api, &api.create_token(json!({"role": "host", "host": "x"}))), 401),
        ("nobody", api.with_token(""), 401),
    ];
    let audit = api.items("/v1/audit");
    for (allowed, route) in ROUTES.iter().flat_map(|(allowed, routes)| routes.iter().map(move |it| (allowed, it))) {
        let route = route.replace("{name}", "x").replace("{id}", "x");
        for (role, caller, refusal) in &callers {
            // Whoever is let in gets no further than the unknown name, or the unknown field.
            let reply = caller.call(&route, json!({"nonsense": true}));
            let expected = match *role == "operator" || allowed.contains(role) {
                true if route.starts_with("GET") => vec![200, 404],
                true => vec![404, 422],
                false => vec![*refusal],
            };
            assert!(expected.contains(&reply.status), "{route} as {role}: {reply:?}");
        }
    }
    assert_eq!((audit.len(), api.items("/v1/audit")), (3, audit));
}

#[test]
fn tokens_are_listed_without_their_secrets_expire_and_stay_revoked() {
    let scratch = scratch_dir();
    let mut manager = Manager::start(&scratch.path().join("manager"), "");
    let (api, _logs) = (manager.api.clone(), LogsOnFailure(scratch.path()));
    let (acme, rival) = (tenant(&api, "acme"), tenant(&api, "rival"));
    let second = acme.create_token(json!({"role": "tenant", "note": "for CI"}));
    assert_eq!(holder(&api, &second).get("/v1/tenants/acme")["name"], "acme");
    let above_itself = [
        json!({"role": "operator"}),
        json!({"role": "planner"}),
        json!({"role": "host", "host": "a"}),
        json!({"role": "tenant", "tenant": "rival"}),
    ];
    for request in above_itself {
        acme.call("POST /v1/tokens", request).refused(403, "forbidden", "");
    }
    let bad = [
        (json!({"role": "host"}), "host"),
        (json!({"role": "planner", "host": "a"}), "host"),
        (json!({"role": "planner", "expires_in_seconds": 0}), "expires_in_seconds"),
        (json!({"role": "planner", "note": "x".repeat(201)}), "note"),
    ];
    for (request, field) in bad {
        api.call("POST /v1/tokens", request).refused(422, "invalid_field", field);
    }

    let (own, all) = (acme.items("/v1/tokens"), api.items("/v1/tokens"));
    assert!(own.len() == 2 && own.iter().all(|token| token["tenant"] == "acme"), "{own:#?}");
    assert!(all.len() == 4 && !json!(all).to_string().contains("tp_"), "{all:#?}");
    revoke(&rival, &second).refused(404, "not_found", "token");
    assert_eq!(revoke(&acme, &second).ok()["note"], "for CI");
    holder(&api, &second).fetch("/v1/clusters").refused(401, "unauthorized", "not valid");
    assert_eq!((acme.items("/v1/audit").len(), rival.items("/v1/audit").len()), (2, 0));

    let brief = holder(&api, &api.create_token(json!({"role": "planner", "expires_in_seconds": 1})));
    eventually("it to expire", || brief.fetch("/v1/hosts").status == 401);
    let for_a_day = api.create_token(json!({"role": "operator", "expires_in_seconds": 86_400}));
    let offspring = holder(&api, &for_a_day).create_token(json!({"role": "operator"}));
    assert!(offspring["expires_at"].is_string() && offspring["expires_at"] == for_a_day["expires_at"]);

    // The one in operator.token does not come back from its file.
    let first = all.iter().find(|token| token["role"] == "operator").unwrap();
    revoke(&api, first).refused(409, "last_operator_token", "");
    let successor = holder(&api, &api.create_token(json!({"role": "operator"})));
    revoke(&successor, first).ok();
    manager.part.daemon.end(Signal::SIGKILL);
    manager.part.start_again();
    manager.wait_until_ready();
    let statuses = [&api, &holder(&api, &second), &successor, &acme].map(|it| it.fetch("/v1/clusters").status);
    assert_eq!(statuses, [401, 401, 200, 200]);
}

#[test]
fn a_request_that_is_too_large_or_too_soon_is_refused_and_holds_up_nobody_else() {
    let scratch = scratch_dir();
    let manager = Manager::start(&scratch.path().join("manager"), "--set api.requests_per_second=2");
    let (api, _logs) = (&manager.api, LogsOnFailure(scratch.path()));
    let (acme, rival) = (tenant(api, "acme"), tenant(api, "rival"));
    let padded = |length| manager.leave_request("GET /v1/hosts", &format!("Padding: {}\r\n\r\n", "x".repeat(length)))();
    let unfinished = manager.leave_request("POST /v1/tenants", "Content-Length: 2\r\n\r\n{");
    assert_eq!([15 << 10, 48 << 10].map(padded), [200, 431]);
    api.call("POST /v1/tenants", json!({"name": "x".repeat(64 << 10)})).refused(413, "body_too_large", "64 KiB");

    let ask = || acme.request("GET /v1/clusters").send().unwrap();
    assert_eq!([(); 10].map(|()| ask().status().as_u16()), [200; 10]);
    let refusal = until("a refusal", ask, |response| response.status() != 200);
    assert_eq!((refusal.status().as_u16(), refusal.headers()["retry-after"].to_str().unwrap()), (429, "1"));
    assert_eq!(refusal.json::<Value>().unwrap()["code"], "rate_limited");
    assert_eq!([&rival, api].map(|other| other.fetch("/v1/clusters").status), [200; 2]);
    eventually("it to be served again", || ask().status() == 200);
    assert_eq!(unfinished(), 408);
}
