//! Several fleet managers on one PostgreSQL.

use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::*;

/// A follower may be waiting for a leader that will never answer.
const ONE_TRY: Duration = Duration::from_secs(2);

/// Which of them leads, as `api` sees it, and in what term, once that is later than `after`.
#[track_caller]
fn leader(managers: &[Manager], api: &Api, after: i64) -> (usize, i64) {
    let look = || serde_json::from_str(&Api::send(api.request("GET /v1/leader").timeout(ONE_TRY)).text);
    let leader = until("a leader", || look().unwrap_or_default(), |it: &Value| it["term"].as_i64() > Some(after));
    let leads = |manager: &Manager| leader["address"] == format!("127.0.0.1:{}", manager.port.number);
    (managers.iter().position(leads).unwrap_or_else(|| panic!("{leader}")), leader["term"].as_i64().unwrap())
}

fn try_to_create(api: &Api, list: &str, request: &Value) -> Reply {
    let key = request["name"].as_str().unwrap();
    Api::send(api.request(&format!("POST /v1/{list}")).header("Idempotency-Key", key).json(request))
}

/// As a careful client does: it repeats the request, with its key, for as long as the outcome is unknown.
#[track_caller]
fn create(api: &Api, list: &str, request: Value) -> Value {
    until("a verdict", || try_to_create(api, list, &request), |reply| ![0, 503].contains(&reply.status)).ok()
}

fn create_cluster(api: &Api, name: &str) -> Database {
    let request = json!({"name": name, "engine": "mariadb", "min_acu": 0.5, "max_acu": 1});
    Database::from_answer(&create(api, "clusters", request))
}

#[track_caller]
fn tenants(api: &Api) -> Vec<String> {
    let mut page = until("the tenants", || api.fetch("/v1/tenants"), |reply| reply.status != 503).ok();
    let all = page["items"].as_array_mut().unwrap().iter();
    let mut names: Vec<_> = all.map(|tenant| tenant["name"].as_str().unwrap().to_owned()).collect();
    names.sort();
    names
}

fn each_serves_reads_and_changes(managers: &[Manager]) {
    for (manager, name) in managers.iter().zip(["a", "b", "c"]) {
        let over_tls = Api::trusting(&manager.url, &manager.api.token, &managers[0].authority());
        let first = create(&over_tls, "tenants", json!({"name": name}));
        for other in managers {
            assert_eq!(create(&other.api, "tenants", json!({"name": name})), first);
            assert_eq!(
                other.api.with_token(first["token"].as_str().unwrap()).get(&format!("/v1/tenants/{name}"))["name"],
                name
            );
        }
        manager.api.with_token("tp_wrong").fetch("/v1/tenants").refused(401, "unauthorized", "not valid");
    }
}

fn a_killed_leader_is_replaced(managers: &mut [Manager]) {
    let (old, term) = leader(managers, &managers[0].api, 0);
    let api = managers[(old + 1) % managers.len()].api.clone();
    managers[old].part.daemon.end(Signal::SIGKILL);
    let killed_at = Instant::now();
    let blog = create_cluster(&api, "blog");
    api.wait_for_instance(&blog, "it to be placed", |instance| !instance["host"].is_null());
    println!("a new leader placed a cluster {:.1?} after the old one was killed", killed_at.elapsed());
    assert_ne!(leader(managers, &api, term).0, old);
    assert_eq!(until("it to serve", || blog.try_connect()?.try_one("SELECT 7"), Result::is_ok), Ok(7));

    managers[old].part.start_again();
    managers[old].wait_until_ready();
    assert_eq!(managers[old].api.cluster(&blog)["name"], "blog");
}

fn a_deposed_leader_stores_nothing_and_follows(managers: &[Manager]) {
    let (old, term) = leader(managers, &managers[0].api, 0);
    let (deposed, api) = (&managers[old], &managers[(old + 1) % managers.len()].api);
    let stopped = Frozen::new(&[deposed.part.pid()]);
    let body = json!({"name": "late", "quota_acu": 1}).to_string();
    let status = deposed.leave_request("POST /v1/tenants", &format!("Content-Length: {}\r\n\r\n{body}", body.len()));
    assert_ne!(leader(managers, api, term).0, old);
    create(api, "tenants", json!({"name": "late", "quota_acu": 2}));

    // By all that it remembers, the name is free.
    drop(stopped);
    let status = status();
    assert!([409, 503].contains(&status), "{status}");
    leader(managers, &deposed.api, term);
    create(&deposed.api, "tenants", json!({"name": "later"}));
    assert_eq!(deposed.api.get("/v1/tenants/late")["quota_acu"], 2);
}

#[test]
fn three_fleet_managers_serve_as_one_through_a_crash_a_stall_and_a_restart_of_their_store() {
    let (mut store, scratch) = (StateServer::start(), scratch_dir());
    let (root, flags) = (scratch.path(), format!("--set store.url={}", store.url));
    let _logs = LogsOnFailure(root);
    let first = Manager::start(&root.join("first"), &flags);
    assert_mentions(Manager::launch(&root.join("keyless"), &flags).part.refusal(), "sealing.key");
    let [second, third] = ["second", "third"].map(|name| first.replica(&root.join(name), &flags));
    let mut managers = [first, second, third];
    // A follower comes first, and turns the parts away.
    let site = Site::of(managers.iter().rev(), root);
    let _parts = (site.host("host", ""), site.gateway("gateway", ""));
    let shop = create_cluster(&site.api, "shop");
    site.api.wait_for_all(&shop, "running");
    let (writer, mut session) = (Writer::with_open_sessions(&shop, 1), shop.connect().begin_work());

    each_serves_reads_and_changes(&managers);
    a_killed_leader_is_replaced(&mut managers);
    writer.wait_for_more();
    a_deposed_leader_stores_nothing_and_follows(&managers);
    writer.wait_for_more();

    store.stop();
    let unsure = try_to_create(&site.api, "tenants", &json!({"name": "unsure"}));
    assert_eq!(unsure.status, 503, "{unsure:?}");
    writer.wait_for_more();
    store.restart();
    create(&site.api, "tenants", json!({"name": "unsure"}));

    // The host takes a change from whoever leads by now.
    site.api.change(&shop, json!({"min_acu": 1}));
    site.api.wait_for_capacity(&shop, 1.0);
    let expected = ["a", "b", "c", "default", "late", "later", "unsure"];
    managers.iter().for_each(|manager| assert_eq!(tenants(&manager.api), expected));
    assert_eq!(store.sql("SELECT name FROM tenants ORDER BY name"), expected.join("\n"));
    assert_eq!(store.sql("SELECT COUNT(*) FROM audit WHERE path = '/v1/tenants'"), "6");
    assert_eq!(site.api.items("/v1/instances").len(), 2);
    session.assert_work_goes_on();
    writer.assert_nothing_lost();
}

#[test]
fn a_leader_that_is_told_to_stop_hands_on_its_lease() {
    let (store, scratch) = (StateServer::start(), scratch_dir());
    // Longer than any test waits.
    let flags = format!("--set store.url={} --set store.lease=300s", store.url);
    let _logs = LogsOnFailure(scratch.path());
    let first = Manager::start(&scratch.path().join("first"), &flags);
    let second = first.replica(&scratch.path().join("second"), &flags);
    let mut managers = [first, second];
    let (old, term) = leader(&managers, &managers[1].api, 0);
    assert!(managers[old].part.daemon.end(Signal::SIGTERM).success());
    assert_eq!((old, leader(&managers, &managers[1].api, term).0), (0, 1));
}
