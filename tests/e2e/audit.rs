//! Every kind of change is made, with the fullest logs. Each is in the audit log, and no secret is where it can be read.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use nix::sys::signal::Signal;
use serde_json::{Value, json};
use tidepool_platform::trust::secret_of;

use crate::support::*;

/// Plans, subscriptions and offers are kept only in memory, and change nothing of the fleet.
const NOT_CHANGES: [&str; 4] =
    ["POST /v1/plans", "DELETE /v1/plans/{id}", "POST /v1/frameworks/{name}/subscribe", "POST /v1/offers/{id}/decline"];

fn files_under(dir: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path());
    let is_searched = |path: &PathBuf| !path.ends_with("data");
    paths.filter(is_searched).flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect()
}

fn text_of(file: &Path) -> String {
    String::from_utf8_lossy(&fs::read(file).unwrap_or_default()).into_owned()
}

struct Watch<'a> {
    fleet: &'a Fleet,
    routes_used: BTreeSet<String>,
    command_lines: BTreeSet<String>,
    /// As each was last seen. An instance's go when it leaves its host.
    logs: BTreeMap<String, String>,
    /// Each with the name of the field or the file that it was found in.
    secrets: BTreeSet<(String, String)>,
}

impl Watch<'_> {
    /// Repeats the request while it is too early for it. Then there must be just one more entry.
    #[track_caller]
    fn change(&mut self, route: &str, id: &str, request: Value) -> Value {
        let (api, filled) = (&self.fleet.api, route.replace("{name}", id).replace("{id}", id));
        let before = api.items("/v1/audit");
        let answer = until(route, || api.call(&filled, request.clone()), |reply| reply.status != 409).ok();
        let mut after = api.items("/v1/audit");
        let entry = after.remove(0);
        assert_eq!(after, before, "{route}");
        let text = |field: &str| entry[field].as_str().unwrap();
        assert_eq!((format!("{} {}", text("method"), text("path")), text("role")), (filled, "operator"));
        assert_mentions(text("address"), "127.0.0.1");
        if request != json!({}) {
            assert_eq!(serde_json::from_str::<Value>(text("request")).unwrap(), request);
        }
        self.routes_used.insert(route.into());
        self.note_secrets("answer", &answer);
        self.look_around();
        answer
    }

    fn note_secrets(&mut self, name: &str, value: &Value) {
        match value {
            Value::Object(fields) => fields.iter().for_each(|(name, value)| self.note_secrets(name, value)),
            Value::Array(items) => items.iter().for_each(|item| self.note_secrets(name, item)),
            Value::String(text) if ["key", "password", "password_hash", "secret", "token"].contains(&name) => {
                // Of a key, the second line of its PEM's content, in which the private half ends.
                let telling = text.lines().nth(2).unwrap_or(secret_of(text));
                self.secrets.insert((name.into(), telling.into()));
            }
            _ => {}
        }
    }

    fn look_around(&mut self) {
        let processes = Pid::all_under(self.fleet.scratch()).into_iter();
        self.command_lines.extend(processes.map(|(_, words)| words.join(" ")));
        for file in files_under(self.fleet.scratch()) {
            match file.file_name().unwrap().to_str().unwrap() {
                name @ ("identity.json" | "charter.json") => {
                    self.note_secrets(name, &serde_json::from_str(&text_of(&file)).unwrap_or_default());
                }
                name @ ("sealing.key" | "operator.token" | "admin.secret") => {
                    self.secrets.insert((name.into(), text_of(&file).trim().into()));
                }
                name if name.contains(".log") => {
                    self.logs.extend(Some((file.display().to_string(), text_of(&file))).filter(|it| !it.1.is_empty()));
                }
                _ => {}
            }
        }
        // A file may have gone before it was read.
        self.secrets.retain(|(_, secret)| !secret.is_empty());
    }

    fn assert_no_secret_shows(&self, engine: EngineKind) {
        let kinds: BTreeSet<_> = self.secrets.iter().map(|(name, _)| name.as_str()).collect();
        // PostgreSQL knows its administrator by the socket's peer.
        let admin = if engine == Postgres { "" } else { "admin.secret " };
        let expected = format!("{admin}key operator.token password password_hash sealing.key secret token");
        assert_eq!(Vec::from_iter(kinds).join(" "), expected);
        let mut places = Vec::from_iter(self.logs.clone());
        assert!(places.iter().any(|(name, text)| name.ends_with("fleet-manager.log") && text.contains("DEBUG")));
        let lists = ["/v1/events?limit=1000", "/v1/audit?limit=1000", "/v1/tokens", "/v1/snapshot", "/metrics"];
        places.extend(lists.map(|path| (path.to_owned(), self.fleet.api.fetch(path).text)));
        places.extend(self.command_lines.iter().map(|line| (line.clone(), line.clone())));
        for (place, text) in &places {
            for (name, secret) in &self.secrets {
                assert!(!text.contains(secret), "a {name} is in {place}");
            }
        }
    }
}

fn live_a_clusters_life(watch: &mut Watch<'_>, engine: EngineKind) {
    let (fleet, api, none) = (watch.fleet, &watch.fleet.api, || json!({}));
    let request = json!({"name": "shop", "engine": engine, "min_acu": 0.5, "max_acu": 1, "readers": 1});
    let shop = Database::from_answer(&watch.change("POST /v1/clusters", "", request));
    let reader = api.wait_for_readers(&shop).remove(0);
    watch.change("PATCH /v1/clusters/{name}", "shop", json!({"backups_kept": 3}));
    watch.change("PATCH /v1/instances/{id}", &reader.instance, json!({"promotion_tier": 0}));
    for route in ["POST /v1/clusters/{name}/rotate-password", "POST /v1/clusters/{name}/restart"] {
        watch.change(route, "shop", none());
        api.wait_for_cluster(&shop, "it to be in force", |cluster| cluster["pending_changes"] == json!([]));
    }
    until("the old password to be refused", || shop.try_connect().err(), Option::is_some);
    api.wait_for_readers(&shop);

    let backup = watch.change("POST /v1/clusters/{name}/backups", "shop", none())["id"].take();
    for route in ["POST /v1/backups/{id}/verify", "DELETE /v1/backups/{id}"] {
        watch.change(route, backup.as_str().unwrap(), none());
    }
    watch.change("POST /v1/clusters/{name}/switchover", "shop", none());
    api.wait_for_promotion(&shop, "switchover");
    api.wait_for_readers(&shop);
    watch.change("POST /v1/instances/{id}/migrate", &shop.instance, none());
    assert_eq!(api.wait_for_move()["phase"], "completed");
    api.wait_for_readers(&shop);

    let writer = [fleet.instance_manager(&reader), fleet.engine(&reader)];
    fleet.begin_outage(&format!("host-agent {}", api.host_of(&reader)));
    Frozen::new(&writer).signal(Signal::SIGKILL);
    watch.change("POST /v1/instances/{id}/promote", &shop.instance, json!({"confirm_loss": true, "fenced": true}));
    fleet.end_outage();
    api.wait_for_promotion(&shop, "forced");
    watch.change("DELETE /v1/clusters/{name}", "shop", none());
    watch.change("POST /v1/clusters/{name}/restore", &shop.id, none());
}

fn run_jobs(watch: &mut Watch<'_>) {
    let job = |name| json!({"name": name, "command": ["true"], "cpu": 1.0, "memory": "16MiB"});
    watch.change("POST /v1/jobs", "", job("queued"));
    watch.change("DELETE /v1/jobs/{name}", "queued", json!({}));
    watch.change("POST /v1/frameworks", "", json!({"name": "outside"}));
    let mut events = watch.fleet.api.subscribe("outside");
    let offer = until("a whole host", || events.offer(), |offer| offer["cpu"] == 32.0);
    watch.change("POST /v1/offers/{id}/accept", offer["id"].as_str().unwrap(), json!({"jobs": [job("launched")]}));
    watch.change("PATCH /v1/frameworks/{name}", "outside", json!({"wants_offers": false}));
    watch.change("DELETE /v1/frameworks/{name}", "outside", json!({}));
}

fn change_everything(engine: EngineKind) {
    let acu = "--acu-memory 512MiB --acu-cpu 8 --set acu.disk=16GiB --set acu.network=16GiB";
    let pace = "--set fleet.interval=300ms --set fleet.silent_after=3s --set readers.failover_after=4s";
    let mut up = tidepool(&format!("up --hosts 3 --host-acu 4 {acu} {pace} --set harvest.enabled=true"));
    up.env("TIDEPOOL_LOG", "debug");
    let fleet = Fleet::start_with(up, scratch_dir());
    let (routes_used, command_lines, logs, secrets) = Default::default();
    let mut watch = Watch { fleet: &fleet, routes_used, command_lines, logs, secrets };
    watch.change("POST /v1/tenants", "", json!({"name": "acme"}));
    watch.change("PATCH /v1/tenants/{name}", "acme", json!({"quota_acu": 8}));
    let token = watch.change("POST /v1/tokens", "", json!({"role": "planner"}));
    watch.change("DELETE /v1/tokens/{id}", token["id"].as_str().unwrap(), json!({}));

    if fleet.has_cgroups() {
        run_jobs(&mut watch);
    }

    let token = watch.change("POST /v1/tokens", "", json!({"role": "host", "host": "spare"}));
    let mut agent = tidepool("host-agent --id spare --set host.acu=4");
    agent.env("TIDEPOOL_LOG", "debug");
    let spare = fleet.site().join(agent, "spare", &token);
    fleet.api.wait_for_host("spare", "ready");
    for verb in ["cordon", "uncordon", "drain", "upgrade"] {
        watch.change(&format!("POST /v1/hosts/{{id}}/{verb}"), "spare", json!({}));
    }
    eventually("the upgrade", || !fleet.api.fleet_events("host_upgraded").is_empty());
    drop(spare);
    live_a_clusters_life(&mut watch, engine);
    for route in ["POST /v1/hosts/{id}/fence", "DELETE /v1/hosts/{id}"] {
        watch.change(route, "spare", json!({}));
    }

    let is_change = |route: &String| !route.starts_with("GET") && !NOT_CHANGES.contains(&route.as_str());
    let could_run = |route: &String| {
        fleet.has_cgroups() || !["/jobs", "/frameworks", "/offers"].iter().any(|it| route.contains(it))
    };
    assert_eq!(watch.routes_used, fleet.api.routes().into_iter().filter(is_change).filter(could_run).collect());
    watch.assert_no_secret_shows(engine);
}

#[test]
fn on_postgres_every_change_is_audited_once_and_no_secret_is_in_a_log_an_event_or_a_command_line() {
    change_everything(Postgres);
}

#[test]
#[ignore = "a long matrix"]
fn on_mariadb_every_change_is_audited_once_and_no_secret_is_in_a_log_an_event_or_a_command_line() {
    change_everything(MariaDb);
}
