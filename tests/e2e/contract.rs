//! The API holds to its OpenAPI document: schemathesis makes requests from that, and checks the answers against it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde::Deserialize;
use serde_json::{Value, json};

use crate::support::*;

const SETTINGS: &str = include_str!("../contract/schemathesis.toml");

/// Words of the only refusals that a request which fits the document may get with 422.
const RULES_BEYOND_A_SCHEMA: &[&str] = &[
    // One field against another.
    "must be at least min_acu",
    "can be set only with min_acu 0",
    "must not be after to",
    "is only for the role",
    "must be given, for the role",
    "or else commands must be given",
    "is not for a job that a framework launches",
    "must have a quota for batch or best_effort",
    "must have a growth, a new_tenant or a threshold",
    "must differ from the other shapes'",
    "must be given for every shape or for none",
    // A field against the fleet.
    "cursor must be the `next` of an earlier page",
    "was used in the last 24 hours",
    "that a host has",
    "as in the backup",
    "tenant must be one that exists",
    "must be one of the fleet manager's `endpoints`",
    "there is no host",
    "the cluster has no instance",
    // The meaning of a text.
    "is not a size",
    "storage_limit_bytes must be 64.0 MiB to",
    "memory must be 16.0 MiB to",
    "must be a list of a program and its arguments",
    "must hold no NUL",
    "must be 8 KiB at most",
    "must be 1 to 63 characters on one line",
    // The last day that can be written is past the last that can be held.
    "\"9999-12-3",
];

/// Their answers are of types that other routes' answers hold, or that other tests read.
const NEVER_SUCCEED: &[&str] = &[
    // No host is open, or else each cluster that is made up would get an engine, and each command would be run.
    "POST /v1/instances/{id}/migrate",
    "POST /v1/offers/{id}/accept",
    "POST /v1/offers/{id}/decline",
    // No writer is lost.
    "POST /v1/instances/{id}/promote",
    "POST /v1/frameworks/{name}/subscribe",
];
const TASK_LOG: &str = "GET /v1/jobs/{name}/tasks/{index}/log";

#[derive(Debug, Deserialize)]
struct Exchange {
    route: String,
    fits_the_document: bool,
    status: u16,
    detail: String,
    request: String,
}

/// A fleet with something of every kind in it, on which nothing more can start.
struct Subject {
    fleet: Fleet,
    can_lend: bool,
    /// A pattern for routes, and what to fill their paths with. The first that matches counts.
    objects: Vec<(&'static str, String)>,
    /// Gathered from every run, since each takes a while.
    faults: Vec<String>,
}

fn id(object: &Value) -> String {
    object["id"].as_str().unwrap().to_owned()
}

impl Subject {
    fn prepare() -> Self {
        let flags = "--hosts 3 --host-acu 4 --set harvest.enabled=true --set api.requests_per_second=100000";
        let fleet = Fleet::roomy(flags);
        let api = &fleet.api;
        let post = |path: &str, body: Value| api.call(&format!("POST {path}"), body).ok();
        // These fall silent, so that they can be fenced and removed, and take nothing when they are uncordoned.
        for host in ["silent", "gone"] {
            let _agent = fleet.site().host(host, "");
            api.on_host(host, "cordon").ok();
        }
        ["host-2", "host-3"].iter().for_each(|host| drop(api.on_host(host, "cordon").ok()));

        // Its reader is always fit for a switchover, and moves only when it is told to.
        let fields = json!({"readers": 1, "max_reader_lag_seconds": 3600, "allow_disruptive_moves": false});
        let shop = api.running_with("shop", MariaDb, fields);
        let host = until("a report of lending", || api.get("/v1/hosts/host-1"), |it| it["lending"].is_object());
        let can_lend = given(host["lending"]["nodes"] != json!([]), "a machine that can lend, for a task's log");
        fleet.submit("report", "echo done", json!({}));
        if can_lend {
            api.wait_for_tasks("report", &["succeeded"]);
        }
        let backups = [(); 2].map(|()| id(&api.back_up(&shop)));
        let reader = api.wait_for_readers(&shop).remove(0);
        api.on_host("host-2", "uncordon").ok();
        api.migrate(&reader, json!({"host": "host-2", "force": true})).ok();
        let migration = api.wait_for_move();
        api.wait_for_readers(&shop);
        ["host-1", "host-2"].iter().for_each(|host| drop(api.on_host(host, "cordon").ok()));

        let [_, _, deleted] = ["changed", "doomed", "deleted"].map(|name| api.create(name, 0.5, 1.0));
        api.call("DELETE /v1/clusters/deleted", json!({})).ok();
        fleet.submit("doomed", "true", json!({}));
        for name in ["scheduler", "doomed"] {
            post("/v1/frameworks", json!({"name": name, "failover_seconds": 86_400}));
        }
        post("/v1/tenants", json!({"name": "changed"}));
        let plan = id(&post("/v1/plans", json!({})));
        let planning = until("the plan", || api.get(&format!("/v1/plans/{plan}")), |it| it["state"] != "running");
        assert_eq!(planning["state"], "done", "{planning}");
        ["silent", "gone"].iter().for_each(|host| drop(api.wait_for_host(host, "suspect")));

        let objects = vec![
            ("DELETE /v1/(clusters|jobs|frameworks)/", "doomed".into()),
            ("PATCH /v1/clusters/|/restart|/v1/tenants/", "changed".into()),
            ("/restore", deleted.id),
            ("/v1/clusters/", shop.name),
            ("/v1/instances/", reader.instance),
            ("DELETE /v1/backups/", backups[0].clone()),
            ("/v1/backups/", backups[1].clone()),
            ("/v1/migrations/", id(&migration)),
            ("GET /v1/hosts/", "host-1".into()),
            ("/upgrade", "host-3".into()),
            ("DELETE /v1/hosts/", "gone".into()),
            ("/v1/hosts/", "silent".into()),
            ("/v1/plans/", plan),
            ("/v1/jobs/", "report".into()),
            ("(GET|PATCH) /v1/frameworks/", "scheduler".into()),
            ("DELETE /v1/tokens/", id(&api.create_token(json!({"role": "planner"})))),
        ];
        Self { fleet, can_lend, objects, faults: Vec::new() }
    }

    fn run(&mut self, program: &Path, settings: &str, examples: &str, flags: &[&str]) -> Vec<Exchange> {
        let dir = self.fleet.scratch();
        fs::write(dir.join("schemathesis.toml"), format!("{SETTINGS}\n{settings}")).unwrap();
        let mut command = Command::new(program);
        command.args(["-m", "schemathesis.cli", "run", &format!("{}/openapi.json", self.fleet.api.url)]);
        command.args(["--max-examples", examples]);
        // Without the environment it takes no proxy, and Hypothesis behaves in CI as it does elsewhere.
        command.args(["--report-ndjson-path", "report.ndjson"]).args(flags).current_dir(dir).env_clear();
        let output = command.output().unwrap();
        println!("{}", String::from_utf8_lossy(&[output.stdout, output.stderr].concat()));
        self.faults.extend((!output.status.success()).then(|| format!("what schemathesis printed, with {flags:?}")));

        let filter = include_str!("../contract/exchanges.jq");
        let lines = output_of(Command::new("jq").args(["--compact-output", filter]).arg(dir.join("report.ndjson")));
        let exchanges: Vec<Exchange> = lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        let is_excused = |it: &Exchange| RULES_BEYOND_A_SCHEMA.iter().any(|words| it.detail.contains(words));
        let refused = exchanges.iter().filter(|it| it.fits_the_document && it.status == 422 && !is_excused(it));
        let refused = BTreeMap::from_iter(refused.map(|it| ((&it.route, &it.detail), &it.request)));
        self.faults.extend(refused.iter().map(|refusal| format!("the document allows what is refused: {refusal:?}")));
        exchanges
    }

    /// Every route, on real objects.
    fn ask_as_operator(&mut self, program: &Path, examples: &str) {
        let pin = |(routes, object): &(&str, String)| {
            let parameters = format!(r#"{{ "path.name" = "{object}", "path.id" = "{object}", "path.index" = 0 }}"#);
            format!("[[operations]]\ninclude-name-regex = '{routes}'\nparameters = {parameters}\n")
        };
        let token = format!("[auth.openapi.token]\nbearer = '{}'\n", self.fleet.api.token);
        let settings = token + &String::from_iter(self.objects.iter().map(pin));
        // First what needs the objects as they are. New plans push out the old.
        let first = "^GET |^DELETE /v1/plans";
        let exchanges = ["--include-name-regex", "--exclude-name-regex"].map(|filter| {
            self.run(program, &settings, examples, &[filter, first, "--phases", "examples,coverage,fuzzing"])
        });

        let succeeded = exchanges.into_iter().flatten().filter(|it| (200..300).contains(&it.status)).map(|it| it.route);
        let excused = NEVER_SUCCEED.iter().chain((!self.can_lend).then_some(&TASK_LOG)).map(ToString::to_string);
        let unseen = &self.fleet.api.routes() - &BTreeSet::from_iter(succeeded.chain(excused));
        self.faults.extend(unseen.iter().map(|route| format!("no success was checked of {route}")));
    }

    /// On what they make themselves, in chains of requests. Each also tries to read the other's.
    fn ask_as_tenants(&mut self, program: &Path, examples: &str) {
        let allowance = json!({"batch": {"cpu": 1_000_000, "memory": "4PiB"}, "max_priority": 100});
        let tokens = ["acme", "globex"].map(|name| {
            let tenant = self.fleet.api.call("POST /v1/tenants", json!({"name": name, "harvest": allowance})).ok();
            (name, tenant["token"].as_str().unwrap().to_owned())
        });
        let users = tokens.clone().map(|(name, token)| {
            json!({"name": name, "fixedHeaders": [{"name": "Authorization", "value": format!("Bearer {token}")}]})
        });
        fs::write(self.fleet.scratch().join("tenants.json"), json!({"auth": users}).to_string()).unwrap();
        let theirs = "/v1/(clusters|backups|instances|events|jobs|frameworks|tokens|audit|caller)";
        let flags = ["--include-path-regex", theirs, "--phases", "examples,fuzzing,stateful"];
        let exchanges = self.run(program, include_str!("../contract/tenants.toml"), examples, &flags);
        assert!(exchanges.iter().any(|it| it.status == 201), "the tenants made nothing");
        for (name, token) in tokens {
            assert_eq!(self.fleet.api.with_token(&token).get("/v1/caller")["tenant"], name);
        }
    }
}

fn schemathesis() -> Option<PathBuf> {
    let python = Path::new(env!("CARGO_TARGET_TMPDIR")).join("schemathesis/bin/python");
    given(python.exists(), "schemathesis, from scripts/test-tools.sh").then_some(python)
}

/// With so many random requests for each route, beside those at the edges of each rule.
fn hold_the_api_to_its_document(examples: &str) {
    let Some(program) = schemathesis() else { return };
    let mut subject = Subject::prepare();
    subject.ask_as_operator(&program, examples);
    subject.ask_as_tenants(&program, examples);
    assert!(subject.faults.is_empty(), "{}", subject.faults.join("\n"));
    let placed = subject.fleet.api.items("/v1/instances?limit=1000").into_iter().filter(|it| !it["host"].is_null());
    assert_eq!(Vec::from_iter(placed.map(|it| it["cluster_name"].clone())), ["shop"; 2]);
}

#[test]
fn the_api_holds_to_its_document() {
    hold_the_api_to_its_document("5");
}

#[test]
#[ignore = "it takes several minutes"]
fn the_api_holds_to_its_document_through_many_requests() {
    hold_the_api_to_its_document("50");
}

#[test]
fn the_reference_page_needs_no_token_and_loads_only_what_the_fleet_manager_serves() {
    let scratch = scratch_dir();
    let manager = Manager::start(&scratch.path().join("manager"), "");
    let anybody = manager.api.with_token("");
    let answer = anybody.request("GET /docs").send().unwrap();
    let policy = answer.headers()["content-security-policy"].to_str().unwrap().to_owned();
    for rule in ["default-src 'none';", "script-src 'self';", "connect-src 'self';", "frame-ancestors 'none'"] {
        assert_mentions(&policy, rule);
    }
    let page = answer.text().unwrap();
    let files =
        Vec::from_iter(page.split('"').filter(|quoted| quoted.starts_with('/')).map(|path| anybody.fetch(path)));
    let served = Vec::from_iter(files.iter().map(|it| (it.status, it.content_type.split(';').next().unwrap())));
    assert_eq!(served, ["text/css", "text/javascript", "text/javascript", "application/json"].map(|it| (200, it)));
}

#[test]
fn each_operation_has_an_id_of_its_own_and_a_summary() {
    let document: Value = serde_json::from_str(&output_of(&mut tidepool("openapi"))).unwrap();
    let mut ids = BTreeSet::new();
    for operation in document["paths"].as_object().unwrap().values().flat_map(|it| it.as_object().unwrap().values()) {
        assert!(ids.insert(operation["operationId"].as_str().unwrap()), "{operation:#}");
        assert!(operation["summary"].is_string(), "{operation:#}");
    }
}
