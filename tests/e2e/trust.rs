//! How parts join and know each other, and where TLS is required.

use std::fs;
use std::path::Path;
use std::process::Command;

use nix::sched::{CloneFlags, unshare};
use nix::sys::signal::Signal;
use serde_json::{Value, json};
use tidepool_model::Timestamp;
use tidepool_platform::now;
use tidepool_platform::trust::{Identity, Keys, Name};

use crate::support::*;

const REFUSED: &str = "the fleet manager refuses this part";

fn papers(dir: &Path) -> Value {
    serde_json::from_slice(&fs::read(dir.join("identity.json")).unwrap()).unwrap()
}

/// A client with a part's own certificate.
fn as_part(papers: &Value, url: &str, expected: Name<'_>) -> Api {
    let text = |pointer| papers.pointer(pointer).unwrap().as_str().unwrap();
    let keys = Keys::from_pem(text("/issued/certificate"), text("/key")).unwrap();
    let tls = Identity::new(text("/authority"), keys).unwrap().client_tls(expected).unwrap();
    Api::with_client(url, "", reqwest::blocking::Client::builder().tls_backend_preconfigured(tls))
}

fn orders(client: &Api, part: &str) -> Reply {
    client.call(&format!("POST /internal/v1/{part}/orders"), json!({"term": 0, "version": "other"}))
}

fn wait_until_past(time: &Value) {
    // A certificate counts in whole seconds.
    let past = Timestamp(time.as_str().unwrap().parse::<Timestamp>().unwrap().0 + 1000);
    eventually("the time to pass", || now() > past);
}

fn agent(id: &str) -> Command {
    tidepool(&format!("host-agent --id {id} --set host.acu=4"))
}

fn agent_url(api: &Api, host: &str) -> String {
    let host = api.get(&format!("/v1/hosts/{host}"));
    host["metrics_url"].as_str().unwrap().replacen("http:", "https:", 1).replace("/metrics", "")
}

#[test]
fn a_token_lets_its_own_part_join_once_and_the_certificate_renews_itself_until_it_is_revoked() {
    let scratch = scratch_dir();
    let _logs = LogsOnFailure(scratch.path());
    let flags = "--set network.certificate_life=10s --set fleet.silent_after=3s";
    let mut manager = Manager::start(&scratch.path().join("manager"), flags);
    let site = Site::of([&manager], scratch.path());
    let api = &site.api;
    let token = api.create_token(json!({"role": "host", "host": "a"}));
    let brief = api.create_token(json!({"role": "host", "host": "b", "expires_in_seconds": 1}));
    assert_mentions(site.join(agent("b"), "other-host", &token).refusal(), REFUSED);
    assert_mentions(site.join(tidepool("gateway --id a"), "other-kind", &token).refusal(), REFUSED);

    let mut host = site.join(agent("a"), "a", &token);
    api.wait_for_host("a", "ready");
    let first = papers(&host.dir);
    assert_mentions(site.join(agent("a"), "second-use", &token).refusal(), REFUSED);
    wait_until_past(&brief["expires_at"]);
    assert_mentions(site.join(agent("b"), "too-late", &brief).refusal(), REFUSED);
    assert_eq!(api.items("/v1/hosts").len(), 1);
    let joins: Vec<_> = api.items("/v1/audit").into_iter().filter(|entry| entry["role"] == "host").collect();
    assert_eq!(joins.iter().map(|entry| &entry["token"]).collect::<Vec<_>>(), [&token["id"]]);

    // Both start again, so that no connection from before is left.
    wait_until_past(&first["issued"]["expires_at"]);
    fs::remove_file(scratch.path().join("a.token")).unwrap();
    manager.part.daemon.end(Signal::SIGTERM);
    manager.part.start_again();
    manager.wait_until_ready();
    let renewal =
        |from: Value| eventually("another renewal", || papers(&scratch.path().join("a"))["key"] != from["key"]);
    renewal(papers(&host.dir));
    host.daemon.end(Signal::SIGTERM);
    host.start_again();
    renewal(papers(&host.dir));
    api.wait_for_host("a", "ready");
    let own_orders = |papers: &Value| orders(&as_part(papers, &manager.url, Name::Manager), "hosts/a");
    assert_eq!([&first, &papers(&host.dir)].map(|papers| own_orders(papers).status), [0, 200]);
    assert_eq!(Api::trusting(&agent_url(api, "a"), "", &manager.authority()).fetch("/healthz").status, 200);

    let revoked = api.call(&format!("DELETE /v1/tokens/{}", token["id"].as_str().unwrap()), json!({})).ok();
    assert!(revoked["joined_at"].is_string(), "{revoked}");
    own_orders(&papers(&host.dir)).refused(401, "unauthorized", "");
    api.wait_for_host("a", "suspect");
    until("its log to say why", || host.output(), |log| log.contains(REFUSED));

    drop(host);
    let _again = site.join(agent("a"), "a", &api.create_token(json!({"role": "host", "host": "a"})));
    api.wait_for_host("a", "ready");
}

#[test]
fn a_part_speaks_only_for_itself() {
    let fleet = Fleet::roomy("--hosts 3 --host-acu 4 --local-disks --set host.move_bandwidth=1MiB");
    let (api, site) = (&fleet.api, fleet.site());
    let shop = api.together_on_first_host(|| api.running("shop", 0.5, 1.0));
    let (outsider, gateway) = (papers(&fleet.dir.join("hosts/host-3")), papers(&fleet.dir.join("gateways/default")));

    let host = as_part(&outsider, &site.urls, Name::Manager);
    let own = orders(&host, "hosts/host-3").ok();
    assert_eq!(own["content"]["assignments"], json!([]));
    let report = json!({
        "fleet_id": own["fleet_id"], "run": 99, "number": 1, "free_disk": "1TiB", "instances": [],
        "gone": [shop.instance], "purged": [], "has_same_volumes": true,
        "journal": {"journal_id": "other", "entries": [], "complete_until": now()},
    });
    let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
    let key: String = key.public_key_raw().iter().map(|byte| format!("{byte:02x}")).collect();
    for client in [&host, &as_part(&gateway, &site.urls, Name::Manager)] {
        orders(client, "hosts/host-1").refused(403, "forbidden", "");
        client.call("POST /internal/v1/hosts/host-1/report", report.clone()).refused(403, "forbidden", "");
        let application = json!({"part": "hosts/host-1", "public_key": key});
        client.call("POST /internal/v1/hosts/host-1/certificate", application).refused(403, "forbidden", "");
        client.fetch("/v1/hosts").refused(401, "unauthorized", "Bearer");
    }
    orders(&host, gateway["part"].as_str().unwrap()).refused(403, "forbidden", "");
    host.fetch(&format!("/internal/v1/clusters/{}/backup", shop.id)).refused(403, "forbidden", "");
    orders(api, "hosts/host-1").refused(401, "unauthorized", "certificate");

    let at = |papers: &Value, host: &str| as_part(papers, &agent_url(api, host), Name::AnyHost);
    let route = |verb: &str| format!("POST /internal/v1/instances/{}/{verb}", shop.instance);
    let address = |client: &Api| client.call(&route("address"), json!({"awaits_writer": false}));
    assert_eq!(address(&at(&gateway, "host-1")).ok()["service"], "writes");
    let operator = Api::trusting(&agent_url(api, "host-1"), &api.token, &fleet.authority());
    assert_eq!([&at(&outsider, "host-1"), &operator].map(|client| address(client).status), [403; 2]);
    assert_eq!(as_part(&outsider, &agent_url(api, "host-1"), Name::Manager).call("GET /healthz", json!({})).status, 0);

    // A move from host-1 to host-2, held open by its slow copy.
    api.migrate(&shop, json!({"host": "host-2", "force": true})).ok();
    eventually("the copy to be under way", || fleet.copies(&shop).len() == 2);
    let _held = Frozen::new(&[fleet.part("host-agent host-1")]);
    let offer = json!({"passage": 1, "agent": "127.0.0.1:1", "reserved": 1, "public_key": [], "machine": null});
    let calls =
        [("offer", offer), ("volume?passage=1&bytes=2", json!({})), ("handover", json!({"passage": 1, "done": true}))];
    for (verb, body) in calls {
        for papers in [&outsider, &gateway] {
            let reply = at(papers, "host-2").call(&route(verb), body.clone());
            assert_eq!(reply.status, 403, "{verb}: {reply:?}");
        }
    }
}

#[test]
fn clients_are_shown_the_operators_certificate_and_parts_still_the_fleets() {
    // The paths are among the flags, which are split at spaces.
    let (files, scratch) = (tempfile::tempdir().unwrap(), scratch_dir());
    let (certificate, key) = (files.path().join("api.pem"), files.path().join("api.key"));
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    fs::write(&certificate, made.cert.pem()).unwrap();
    let flags = format!("--set api.certificate={} --set api.key={}", certificate.display(), key.display());
    let (dir, _logs) = (scratch.path().join("manager"), LogsOnFailure(scratch.path()));
    fs::write(&key, rcgen::KeyPair::generate().unwrap().serialize_pem()).unwrap();
    assert_mentions(Manager::launch(&dir, &flags).part.refusal(), "the key does not fit");

    fs::write(&key, made.signing_key.serialize_pem()).unwrap();
    let manager = Manager::start(&dir, &flags);
    let _host = Site::of([&manager], scratch.path()).host("a", "");
    let status = |trusted: &Path| {
        Api::trusting(&manager.url, &manager.api.token, trusted).call("GET /v1/hosts/a", json!({})).status
    };
    assert_eq!((status(&certificate), status(&manager.authority())), (200, 0));

    let mut list = tidepool("host list");
    list.env("TIDEPOOL_URL", &manager.url).env("TIDEPOOL_TOKEN", &manager.api.token);
    assert_mentions(complaint_of(list.env("TIDEPOOL_CA", manager.authority())), "certificate");
    assert_mentions(output_of(list.env("TIDEPOOL_CA", &certificate)), "ready");
}

/// It has the calling thread's network to itself.
fn serve_off_loopback() {
    const ADDRESS: &str = "192.0.2.1";
    output_of(Command::new("ip").args(["link", "set", "lo", "up"]));
    output_of(Command::new("ip").args(["address", "add", &format!("{ADDRESS}/32"), "dev", "lo"]));
    let flags = format!(
        "--hosts 1 --host-acu 4 --listen 0.0.0.0:7400 --set api.names=['{ADDRESS}'] --set gateway.bind=0.0.0.0 \
         --set endpoints.default.host={ADDRESS}"
    );
    let mut fleet = Fleet::roomy(&flags);
    let plain = Api::new(&format!("http://{ADDRESS}:7400"), &fleet.api.token);
    plain.call("POST /v1/tenants", json!({"name": "acme"})).refused(400, "tls_required", "network.allow_plain_text");
    let api = Api::trusting(&format!("https://{ADDRESS}:7400"), &fleet.api.token, &fleet.authority());
    assert_eq!(api.items("/v1/tenants").len(), 1);

    let clusters = [("shop", Postgres), ("blog", MariaDb)].map(|(name, engine)| {
        let request = json!({"name": name, "engine": engine, "min_acu": 0.5, "max_acu": 1, "readers": 1});
        let mut answer = api.call("POST /v1/clusters", request).ok();
        // The gateway listens there too, and the engine cannot tell.
        assert_eq!(std::mem::replace(&mut answer["endpoint"]["host"], json!("127.0.0.1")), ADDRESS);
        Database::from_answer(&answer)
    });
    for database in &clusters {
        api.wait_for_readers(database);
        let reader_port = api.cluster(database)["reader_endpoint"]["port"].as_u64().unwrap().try_into().unwrap();
        for (port, flag) in [(database.port, ""), (reader_port, "--reader")] {
            let mut client = fleet.client(&format!("cluster connect {} {flag} --", database.name));
            client.env(database.dialect("MYSQL_PWD", "PGPASSWORD"), &database.password);
            assert_eq!(output_of(client.args([database.dialect("-BNe", "-XAtc"), "SELECT 7"])), "7");
            let refusal = Database { port, ..database.clone() }.try_connect().err().unwrap_or_default();
            assert_mentions(refusal, database.dialect("Access denied", "no encryption"));
        }
    }

    fleet.stop(Signal::SIGTERM);
    fleet.start_again(&format!("{flags} --set network.allow_plain_text=true"));
    assert_eq!(plain.items("/v1/tenants").len(), 1);
    for database in &clusters {
        until("a login in plain text", || database.try_connect().err(), Option::is_none);
    }
}

#[test]
fn off_loopback_the_api_and_the_endpoints_take_only_tls_unless_the_network_is_trusted() {
    // A thread of its own, since all that it starts inherits its namespace.
    let thread = std::thread::Builder::new().name(std::thread::current().name().unwrap_or_default().into());
    let test = || {
        if given(unshare(CloneFlags::CLONE_NEWNET).is_ok(), "root, for a network namespace") {
            serve_off_loopback();
        }
    };
    thread.spawn(test).unwrap().join().unwrap();
}
