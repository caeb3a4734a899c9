use std::fs::{self, File};
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Child, Command};

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::pty::Terminal;
use crate::support::*;

/// A command that is waiting, with its output in files.
struct Waiter {
    child: Child,
    printed: PathBuf,
    told: PathBuf,
}

impl Waiter {
    /// Returns once its progress has mentioned `phase`.
    #[track_caller]
    fn start(fleet: &Fleet, mut command: Command, phase: &str) -> Self {
        let dir = tempfile::tempdir_in(fleet.scratch()).unwrap().keep();
        let [printed, told] = ["printed", "told"].map(|name| dir.join(name));
        command.stdout(File::create(&printed).unwrap()).stderr(File::create(&told).unwrap());
        let waiter = Self { child: command.spawn().unwrap(), printed, told };
        waiter.wait_for(phase);
        waiter
    }

    #[track_caller]
    fn wait_for(&self, words: &str) -> String {
        until(words, || fs::read_to_string(&self.told).unwrap(), |told| told.contains(words))
    }

    fn signal(&self, signal: Signal) {
        Pid(self.child.id().try_into().unwrap()).signal(signal);
    }

    /// Its one JSON document, once it has ended with this code, or else by a signal.
    #[track_caller]
    fn ended(&mut self, code: Option<i32>) -> Value {
        let status = until("the wait to end", || self.child.try_wait().unwrap(), Option::is_some).unwrap();
        assert_eq!(status.code(), code, "{}", self.wait_for(""));
        serde_json::from_slice(&fs::read(&self.printed).unwrap()).unwrap()
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}

#[test]
fn when_a_wait_ends_the_operation_is_done() {
    let fleet = Fleet::roomy("--hosts 2 --host-acu 16 --set fleet.silent_after=5s");
    let wait = |words: &str| fleet.command_json(&format!("{words} --wait --timeout 90s"));
    let state = |cluster: &Value| cluster["instances"][0]["state"].clone();
    let created = wait("cluster create shop --engine postgres --max-acu 1");
    assert_eq!([&created["status"], &state(&created)], ["available", "running"]);
    let shop = Database::from_answer(&created);
    shop.try_connect().unwrap();

    // PostgreSQL then has a setting that waits for a restart, which no wait would bring.
    assert_eq!(wait("cluster set shop --min-acu 2 --max-acu 64")["instances"][0]["capacity_acu"], 2);
    fleet.api.wait_for_cluster(&shop, "a pending restart", |it| it["pending_changes"][0]["field"] == "max_acu");
    assert_eq!(wait("cluster set shop --min-acu 0.5")["pending_changes"][0]["field"], "max_acu");
    let engine = fleet.engine(&shop);
    let restarted = wait("cluster restart shop");
    assert_eq!(
        (state(&restarted), &restarted["pending_changes"], engine.is_alive()),
        (json!("running"), &json!([]), false)
    );
    let rotated = Database::from_answer(&wait("cluster rotate-password shop"));
    assert_eq!((rotated.try_connect().is_ok(), shop.try_connect().is_ok()), (true, false));

    let backup = wait("backup create shop")["id"].as_str().unwrap().to_owned();
    assert_eq!(wait(&format!("backup verify {backup}"))["state"], "available");
    wait(&format!("backup delete {backup}"));
    assert_eq!(fleet.api.fetch(&format!("/v1/backups/{backup}")).status, 404);

    let moved = wait("instance migrate shop");
    assert_eq!((&moved["phase"], &moved["to"]), (&json!("completed"), &json!(fleet.api.host_of(&shop))));
    let drained = wait(&format!("host drain {}", fleet.api.host_of(&shop)));
    assert_eq!((&drained["state"], &drained["instances"]), (&json!("drained"), &json!(0)));

    assert_eq!((state(&wait("cluster delete shop")), fleet.engines(&shop)), (json!("stopped"), vec![]));
    assert_eq!(state(&wait(&format!("cluster restore {}", shop.id))), "running");
    fleet.api.on_host(drained["id"].as_str().unwrap(), "uncordon").ok();
    assert_eq!(wait("cluster set shop --readers 1")["instances"][1]["state"], "running");
    fleet.api.wait_for_readers(&rotated);
    assert_eq!(wait("cluster switchover shop")["to"], fleet.api.writer(&shop).instance);

    let (reader, writer) = (fleet.api.wait_for_readers(&rotated).remove(0), fleet.api.writer(&shop));
    let (host, processes) = (fleet.api.host_of(&writer), [fleet.instance_manager(&writer), fleet.engine(&writer)]);
    fleet.begin_outage(&format!("host-agent {host}"));
    Frozen::new(&processes).signal(Signal::SIGKILL);
    fleet.api.wait_for_host(&host, "suspect");
    assert_eq!(wait(&format!("instance promote {} --confirm-loss --fenced", reader.instance))["phase"], "completed");
    assert_eq!(fleet.api.cluster(&shop)["promotion"]["phase"], "completed");
    fleet.end_outage();
}

#[test]
fn a_wait_rides_out_an_outage_and_however_it_ends_it_says_why_and_keeps_the_password() {
    let fleet = Fleet::start("--hosts 1 --host-acu 4");
    let api = &fleet.api;
    api.on_host("host-1", "cordon").ok();
    let create = |name: &str, flags: &str| fleet.client(&format!("cluster create {name} --max-acu 1 --wait {flags}"));
    let start = |command| Waiter::start(&fleet, command, "the writer is pending");
    let password = |cluster: Value| cluster["credentials"]["password"].as_str().unwrap().to_owned();

    let mut late = Waiter::start(&fleet, create("late", "--json --timeout 1s"), "not done within 1s");
    late.wait_for("it goes on, and `tidepool cluster show late`");
    let late = Database::from_answer(&late.ended(Some(1)));

    let mut stopped = start(create("stopped", "--json"));
    stopped.signal(Signal::SIGTERM);
    assert_eq!(password(stopped.ended(None)).len(), 32);
    stopped.wait_for("interrupted; it goes on");

    let mut deleted = start(create("deleted", "--json"));
    assert_mentions(fs::read_to_string(&deleted.printed).unwrap(), "\"password\"");
    fleet.command_text("cluster delete deleted");
    assert_eq!(password(deleted.ended(Some(1))).len(), 32);
    deleted.wait_for("error: deleted has been deleted meanwhile");

    let mut terminal = Terminal::run(&create("watched", ""), 50, 200);
    terminal.wait_for(&["(shown only now)", "creating watched [", "the writer is pending"]);
    terminal.press("\x03");
    assert_eq!(terminal.ended().signal(), Some(Signal::SIGINT as i32));
    terminal.wait_for(&["(shown only now)", "\nname  ", "interrupted; it goes on"]);
    fleet.command_text("cluster delete watched");
    fleet.command_text("cluster delete stopped");

    let (plain, mut nohup) = (create("patient", "--json"), Command::new("nohup"));
    nohup.arg(plain.get_program()).args(plain.get_args());
    nohup.envs([("TIDEPOOL_URL", &api.url), ("TIDEPOOL_TOKEN", &api.token)]);
    let mut patient = start(nohup);
    patient.signal(Signal::SIGHUP);
    fleet.begin_outage("fleet-manager");
    patient.wait_for("trying again");
    fleet.end_outage();
    until("the API", || api.on_host("host-1", "uncordon"), |reply| reply.status == 200);
    Database::from_answer(&patient.ended(Some(0))).try_connect().unwrap();
    let told = patient.wait_for("");
    assert!(!told.contains('\x1b') && told.lines().zip(told.lines().skip(1)).all(|(a, b)| a != b), "{told}");
    late.connect();

    let mut drain = Waiter::start(&fleet, fleet.client("host drain host-1 --wait --json"), "draining host-1: 0/2");
    api.on_host("host-1", "uncordon").ok();
    assert_eq!(drain.ended(Some(1))["state"], "ready");
    drain.wait_for("the drain has ended early");
}
