//! Hosts that fail an instance, are drained, and are upgraded.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};
use tidepool_model::Timestamp;

use crate::support::*;

#[test]
fn an_instance_is_kept_away_from_a_host_on_which_it_keeps_failing() {
    let fleet = Fleet::roomy("--hosts 1 --host-acu 4 --set recovery.failures_per_pairing=2");
    let (api, shop) = (&fleet.api, fleet.api.running("shop", 0.5, 1.0));
    // It shares the volumes only in name.
    let _stray = fleet.site().host("stray", "--set host.storage_domain=local");
    for _ in 0..2 {
        api.migrate(&shop, json!({})).ok();
        assert_mentions(&api.wait_for_move()["error"], "cannot see the instance's volume");
    }
    api.migrate(&shop, json!({})).refused(409, "no_destination", "fail");
    assert_eq!(api.items("/v1/migrations").len(), 2);

    api.on_host("host-1", "cordon").ok();
    assert_eq!(api.host_of(&api.running("blog", 0.5, 1.0)), "stray");
}

#[test]
fn a_drain_keeps_to_its_budget_and_agents_upgrade_one_at_a_time_under_open_transactions() {
    let fleet = Fleet::roomy("--hosts 2 --host-acu 4 --set moves.per_host=2 --set moves.disruption_budget=1");
    let api = &fleet.api;
    let clusters = api.together_on_first_host(|| ["shop", "blog"].map(|name| api.running(name, 0.5, 1.0)));
    api.on_host("host-1", "drain").ok();
    api.wait_for_host("host-1", "drained");
    api.wait_for_move();
    let [second, first] = &api.items("/v1/migrations")[..] else { panic!("not two moves") };
    let time = |time: &Value| time.as_str().unwrap().parse::<Timestamp>().unwrap();
    assert!(time(&first["ended_at"]) <= time(&second["started_at"]), "{first:#} {second:#}");

    let mut sessions = clusters.each_ref().map(|database| database.connect().begin_work());
    let processes = || clusters.each_ref().map(|database| (fleet.engine(database), fleet.instance_manager(database)));
    let (before, held) = (processes(), Frozen::new(&[fleet.part("host-agent host-2")]));
    assert_eq!(api.on_host("host-2", "upgrade").ok()["upgrading"], true);
    api.on_host("host-1", "upgrade").refused(409, "upgrade_under_way", "host-2");
    drop(held);
    until("the upgrade to end", || api.get("/v1/hosts/host-2"), |host| host["upgrading"] == false);
    fleet.command_text("host upgrade --all");
    let upgraded: Vec<_> = api.fleet_events("host_upgraded").iter().map(|event| event["host"].clone()).collect();
    assert_eq!(upgraded, ["host-2", "host-1", "host-2"]);
    api.change(&clusters[0], json!({"min_acu": 1}));
    api.wait_for_capacity(&clusters[0], 1.0);
    assert_eq!(processes(), before);
    sessions.iter_mut().for_each(Session::assert_work_goes_on);
}

#[test]
fn an_upgrade_runs_the_program_that_is_now_at_the_agents_path_unless_that_is_broken() {
    let scratch = scratch_dir();
    let (_logs, program) = (LogsOnFailure(scratch.path()), scratch.path().join("tidepool"));
    let manager = Manager::start(&scratch.path().join("manager"), "");
    let site = Site::of([&manager], scratch.path());
    // By another process: a file that this one had open for writing could be held open by another test's fork.
    let install = |source: &str| output_of(Command::new("install").arg(source).arg(&program));
    install(env!("CARGO_BIN_EXE_tidepool"));
    let mut agent = Command::new(&program);
    agent.args("host-agent --id a --set host.acu=4".split(' '));
    let host = site.host_with(agent, "a");
    let runs_what_is_installed = || fs::read_link(format!("/proc/{}/exe", host.pid().0)).unwrap().exists();

    for (source, outcome) in [("/bin/false", "host_upgrade_failed"), (env!("CARGO_BIN_EXE_tidepool"), "host_upgraded")]
    {
        install(source);
        site.api.on_host("a", "upgrade").ok();
        eventually(outcome, || site.api.fleet_events(outcome).len() == 1);
        let shown = site.api.wait_for_host("a", "ready");
        assert_eq!((&shown["upgrading"], runs_what_is_installed()), (&json!(false), outcome == "host_upgraded"));
    }
}
