//! Hosts go silent, are fenced, and come back.

use std::fs;
use std::path::Path;

use nix::sys::signal::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;
use tidepool_model::Timestamp;
use tidepool_platform::stored::write_private;

use crate::support::*;

/// Long enough that hosts which go silent together are all suspect before any is lost.
const QUICK: &str = "--set fleet.silent_after=3s --set recovery.lost_after=3s";

/// It fails until the test has recorded the ids of the host's processes.
const FENCE: &str = r#"
cd "$(dirname "$0")"
echo "$TIDEPOOL_HOST $TIDEPOOL_STORAGE_DOMAIN" >> calls
test -f "$TIDEPOOL_HOST.pids" || { echo "the switch does not answer" >&2; exit 1; }
for pid in $(cat "$TIDEPOOL_HOST.pids"); do
    kill -9 "$pid"
    while grep -qs . "/proc/$pid/cmdline"; do sleep 0.05; done
done
: > "$TIDEPOOL_HOST.pids"
"#;

/// Not a scratch directory: its path is among the flags, which are split at spaces.
struct Fence(TempDir);

impl Fence {
    fn new() -> Self {
        let dir = tempfile::tempdir().unwrap();
        fs::write(dir.path().join("fence"), FENCE).unwrap();
        Self(dir)
    }

    fn flag(&self) -> String {
        format!("--set recovery.fence_command={}", json!(["/bin/sh", self.0.path().join("fence")]))
    }

    fn allow(&self, host: &str, processes: &[Pid]) {
        let ids: Vec<_> = processes.iter().map(|process| process.0.to_string()).collect();
        write_private(&self.0.path().join(format!("{host}.pids")), ids.join(" ").as_bytes()).unwrap();
    }

    fn calls(&self) -> String {
        fs::read_to_string(self.0.path().join("calls")).unwrap_or_default()
    }
}

fn manager_in(root: &Path, flags: &str) -> (Manager, Site) {
    let manager = Manager::start(&root.join("manager"), &format!("{QUICK} {flags}"));
    let site = Site::of([&manager], root);
    (manager, site)
}

fn engines(site: &Site, database: &Database) -> Vec<Pid> {
    let on_volume = Pid::all_under(&site.root.join("volumes").join(&database.instance)).into_iter();
    on_volume.filter(|(_, arguments)| arguments[0].ends_with("mariadbd")).map(|(pid, _)| pid).collect()
}

/// The host's instance managers, and then these engines.
fn instances_of(site: &Site, host: &Part, databases: &[&Database]) -> Vec<Pid> {
    let all = Pid::all_under(&host.dir.join("instances")).into_iter();
    let managers = all.filter(|(_, arguments)| arguments[1] == "instance-manager").map(|(pid, _)| pid);
    managers.chain(databases.iter().flat_map(|database| engines(site, database))).collect()
}

/// Which of these kinds of event there have been, oldest first, without repeats in a row.
fn story(api: &Api, kinds: &[&str]) -> Vec<String> {
    let events = api.items("/v1/events?limit=1000").into_iter().rev();
    let mut told: Vec<_> = events.map(|event| event["kind"].as_str().unwrap().to_owned()).collect();
    told.retain(|kind| kinds.contains(&kind.as_str()));
    told.dedup();
    told
}

#[track_caller]
fn wait_until_running_on(api: &Api, database: &Database, host: &str) {
    api.wait_for_instance(database, &format!("it to run on {host}"), |it| {
        it["host"] == host && it["state"] == "running"
    });
}

#[test]
fn a_lost_hosts_instance_stays_until_the_fence_command_succeeds_and_the_host_returns_without_it() {
    let (scratch, fence) = (scratch_dir(), Fence::new());
    let _logs = LogsOnFailure(scratch.path());
    let (_manager, site) = manager_in(scratch.path(), &fence.flag());
    let (api, mut lost, _gateway) = (&site.api, site.sharing_host("a", ""), site.gateway("gateway", ""));
    let shop = api.running("shop", 0.5, 1.0);
    let (_other, writer, engine) =
        (site.sharing_host("b", ""), Writer::with_open_sessions(&shop, 2), engines(&site, &shop));

    // Silent, with its engine still taking commits.
    lost.daemon.end(Signal::SIGKILL);
    eventually("the command to be tried again", || fence.calls().starts_with("a shared\na shared\n"));
    writer.wait_for_more();
    assert_eq!((&api.get("/v1/hosts/a")["state"], api.host_of(&shop).as_str()), (&json!("lost"), "a"));
    assert_eq!((engines(&site, &shop), &api.get("/v1/hosts/b")["instances"]), (engine, &json!(0)));

    fence.allow("a", &instances_of(&site, &lost, &[&shop]));
    wait_until_running_on(api, &shop, "b");
    writer.wait_for_more();
    assert_eq!(api.wait_for_host("a", "fenced")["fenced_by"], "command");
    let metrics = api.fetch("/metrics").text;
    let failures = metrics.lines().find_map(|it| it.strip_prefix("tidepool_fence_commands_total{outcome=\"failed\"} "));
    assert_ne!(failures.unwrap(), "0");

    // Its stored orders still say that the instance is its own.
    let (engine, mut session) = (engines(&site, &shop), shop.connect().begin_work());
    lost.start_again();
    api.wait_for_host("a", "cordoned");
    eventually("it to give the instance up", || !lost.dir.join("instances").join(&shop.instance).exists());
    until("its room to be free", || api.get("/v1/hosts/a"), |host| host["reserved_acu"] == 0 && host["instances"] == 0);
    assert_eq!((engines(&site, &shop), &api.on_host("a", "uncordon").ok()["state"]), (engine, &json!("ready")));
    session.assert_work_goes_on();
    writer.assert_nothing_lost();
    let kinds = ["host_lost", "host_fence_failed", "host_fenced", "instance_recovering"];
    assert_eq!(story(api, &kinds), kinds);
    // The next round tells of it.
    let silence = until("its return to be told", || story(api, &["host_suspect", "host_back"]), |told| told.len() > 1);
    assert_eq!(silence[..2], ["host_suspect", "host_back"]);
}

#[test]
fn an_operators_fence_recovers_instances_at_the_set_rate_and_the_host_can_then_be_removed() {
    let scratch = scratch_dir();
    let _logs = LogsOnFailure(scratch.path());
    let (mut manager, site) = manager_in(scratch.path(), "--set recovery.instances_per_minute=1");
    let (api, mut lost, _gateway) = (&site.api, site.sharing_host("a", ""), site.gateway("gateway", ""));
    let clusters = ["shop", "blog"].map(|name| api.running(name, 0.5, 1.0));
    let (_other, writers) = (site.sharing_host("b", ""), clusters.each_ref().map(Writer::start));
    api.on_host("a", "fence").refused(409, "host_reporting", "");

    let processes = instances_of(&site, &lost, &clusters.each_ref());
    lost.daemon.end(Signal::SIGKILL);
    processes.into_iter().for_each(Pid::kill);
    api.wait_for_host("a", "lost");
    // Free locks prove nothing.
    assert_eq!(clusters.each_ref().map(|it| api.host_of(it)), ["a"; 2]);
    api.call("DELETE /v1/hosts/a", json!({})).refused(409, "host_in_use", "");
    assert_eq!(api.on_host("a", "fence").ok()["fenced_by"], "operator");

    eventually("one to run again", || clusters.iter().any(|it| api.instance(it)["state"] == "running"));
    let time = |event: &Value| event["time"].as_str().unwrap().parse::<Timestamp>().unwrap();
    let begun: Vec<_> = api.fleet_events("instance_recovering").iter().map(time).collect();
    assert!(begun.len() == 1 || begun[1].since(begun[0]).as_secs() >= 59, "{begun:?}");

    // The fence outlasts a restart.
    manager.part.daemon.end(Signal::SIGTERM);
    manager.part.command.args(["--set", "recovery.instances_per_minute=600"]);
    manager.part.start_again();
    manager.wait_until_ready();
    clusters.iter().for_each(|database| wait_until_running_on(api, database, "b"));
    writers.into_iter().for_each(Writer::assert_nothing_lost);

    api.call("DELETE /v1/hosts/a", json!({})).ok();
    lost.start_again();
    until("it to be turned away", || lost.output(), |log| log.contains("the fleet manager refuses this part"));
    api.fetch("/v1/hosts/a").refused(404, "not_found", "");
    assert_eq!(clusters.each_ref().map(|it| engines(&site, it).len()), [1, 1]);
}

#[test]
fn nothing_is_fenced_while_much_of_the_fleet_is_silent() {
    let (scratch, fence) = (scratch_dir(), Fence::new());
    let _logs = LogsOnFailure(scratch.path());
    let (_manager, site) = manager_in(scratch.path(), &fence.flag());
    let (api, first) = (&site.api, site.sharing_host("a", ""));
    let shop = api.running("shop", 0.5, 1.0);
    let others = ["b", "c"].map(|id| site.sharing_host(id, ""));
    fence.allow("a", &instances_of(&site, &first, &[&shop]));

    let (_silent, briefly_silent) = (Frozen::new(&[first.pid()]), Frozen::new(&[others[0].pid()]));
    api.wait_for_host("a", "lost");
    api.wait_for_host("b", "lost");
    assert_mentions(api.fetch("/metrics").text, "tidepool_recovery_stopped 1\n");
    assert_eq!(fence.calls(), "");

    drop(briefly_silent);
    api.wait_for_host("a", "fenced");
    api.wait_for_host("b", "ready");
    let kinds = ["recovery_stopped", "recovery_resumed", "host_fenced"];
    assert_eq!(story(api, &kinds), kinds);
    assert_eq!(fence.calls(), "a shared\n");
}

#[test]
fn a_machine_that_its_provider_has_terminated_is_fenced() {
    let sizing = "--set fleet_size.mode=act --set fleet_size.interval=200ms --set fleet_size.max_hosts=2";
    let fleet = Fleet::roomy(&format!("--hosts 1 --host-acu 4 {sizing} {QUICK}"));
    let api = &fleet.api;
    let (large, shop) = (api.running("large", 3.5, 3.5), api.running("shop", 1.0, 1.0));
    let (added, writer) = (api.host_of(&shop), Writer::start(&shop));
    api.change(&large, json!({"min_acu": 0.5, "max_acu": 1}));

    let request = fleet.dir.join(format!("added-hosts/{added}.json"));
    let mut content: Value = serde_json::from_slice(&fs::read(&request).unwrap()).unwrap();
    content["terminated"] = json!(true);
    write_private(&request, content.to_string().as_bytes()).unwrap();
    api.wait_for_instance(&shop, "it to run elsewhere", |it| it["host"] != added && it["state"] == "running");
    let fenced = api.fleet_events("host_fenced").remove(0);
    assert_eq!(fenced["host"], added);
    assert_mentions(&fenced["message"], "provider");
    writer.assert_nothing_lost();
}
