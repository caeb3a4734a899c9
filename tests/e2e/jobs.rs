//! Jobs: their sandboxes, their endings, and their turns.

use std::io::{Read, Write};
use std::net::TcpStream;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::*;

#[test]
fn tasks_run_apart_from_each_other_and_see_nothing_of_a_database() {
    let input = scratch_dir();
    std::fs::set_permissions(&input, std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
    std::fs::write(input.path().join("sums"), "1 + 1").unwrap();
    // All of /var/tmp is shown, and the fleet's own directory is in it.
    let Some(fleet) = Fleet::lending(r#"--set harvest.paths=["/var/tmp"]"#) else { return };
    let (api, shop) = (&fleet.api, fleet.api.running("shop", 0.5, 1.0));
    let look = format!(
        r#"echo "task $TIDEPOOL_TASK of $TIDEPOOL_JOB reads $(cat "$1/sums")"; echo mine >/tmp/note; ls /tmp
        touch /usr/x "$1/x" 2>&1 | grep -c Read-only; grep -E 'CapEff|NoNewPrivs' /proc/self/status
        ls "$2" || echo no volume; cat /proc/*/comm | grep -c mariadbd; ls /proc/1/fd || echo no files of init; echo open $(ls /proc/self/fd)
        bash -c ': </dev/tcp/127.0.0.1/{}' || echo no endpoint; unshare --user true || echo no namespaces
        echo "$3" >&2; echo looked; {STAY}"#,
        shop.port
    );
    let mut request = fleet.script("look", &look, json!({"tasks": 2}));
    let arguments = [json!(input.path()), json!(fleet.volume(&shop)), json!("$(touch /tmp/x) 潮")];
    request["command"].as_array_mut().unwrap().extend(arguments);
    assert_eq!(api.call("POST /v1/jobs", request).ok()["task_states"][1]["state"], "pending");

    assert!(api.wait_for_tasks("look", &["running"; 2]).iter().all(|task| task["host"] == "host-1"));
    let log = api.wait_for_log("look", 1, "looked");
    let expected = [
        "task 1 of look reads 1 + 1\nnote\n2\nCapEff:\t0000000000000000\nNoNewPrivs:\t1\n",
        "no volume\n0\n",
        "no files of init\nopen 0 1 2 3\n",
        "no endpoint",
        "no namespaces\n$(touch /tmp/x) 潮\n",
    ];
    expected.into_iter().for_each(|words| assert_mentions(&log, words));
    let shells = until("two shells", || fleet.shells("look"), |shells| shells.len() == 2);
    assert!(shells[0].cgroup() != shells[1].cgroup() && shells[0].cgroup().memory_limit().unwrap().0 == 32 << 20);
    if has_root("users of their own") {
        assert!(![0, fleet.engine(&shop).uid()].contains(&shells[0].uid()));
    }
    fleet.assert_jobs_leave_nothing();
}

#[test]
fn each_way_to_end_has_a_clear_state_and_leaves_nothing() {
    let Some(fleet) = Fleet::lending("") else { return };
    let api = &fleet.api;
    let check = json!({"command": ["test", "-e", "/tmp/well"], "interval_seconds": 1, "failures": 2});
    fleet.submit("good", "seq 300000; sleep 9999 & echo done", json!({}));
    fleet.submit("bad", "echo trying; exit 3", json!({"retries": 1}));
    fleet.submit("missing", "", json!({"command": ["no-such-program"]}));
    fleet.submit("greedy", &format!("tail /dev/zero; {STAY}"), json!({}));
    fleet.submit("hoarder", "cat /dev/zero >/tmp/hoard", json!({}));
    fleet.submit("sick", &format!("touch /tmp/well; sleep 3; rm /tmp/well; {STAY}"), json!({"health_check": check}));
    fleet.submit("huge", STAY, json!({"memory": "1TiB"}));
    let together = [
        ["sh", "-c", "until cat /tmp/shared; do sleep 0.1; done"],
        ["sh", "-c", "echo both >/tmp/a; mv /tmp/a /tmp/shared"],
    ];
    fleet.submit("pair", "", json!({"command": null, "commands": together}));

    let endings = [
        ("good", "succeeded", json!(0), "succeeded", "null"),
        ("pair", "succeeded", json!(0), "succeeded", "null"),
        ("bad", "failed", json!(3), "failed", "The command sh ended with status 3."),
        ("missing", "failed", json!(127), "failed", "Cannot run no-such-program: No such file"),
        ("greedy", "failed", json!(137), "out_of_memory", "more than its 32.0 MiB"),
        ("hoarder", "failed", json!(137), "out_of_memory", "more than its 32.0 MiB"),
        ("sick", "failed", Value::Null, "unhealthy", "failed 2 times in a row"),
    ];
    for (name, state, status, outcome, reason) in endings {
        let task = api.wait_for_tasks(name, &[state]).remove(0);
        assert_eq!((&task["exit_status"], &task["last_attempt"]["outcome"]), (&status, &json!(outcome)), "{task:#}");
        assert_eq!((&task["attempts"], &task["host"]), (&json!(if name == "bad" { 2 } else { 1 }), &json!("host-1")));
        assert_mentions(&task["reason"], reason);
        assert_eq!((api.get(&format!("/v1/jobs/{name}"))["state"].as_str(), fleet.shells(name)), (Some(state), vec![]));
    }
    assert!(((512 << 10)..=(1 << 20)).contains(&api.wait_for_log("good", 0, "299999\n300000\ndone\n").len()));
    api.wait_for_log("pair", 0, "both");
    assert_eq!((fleet.command_text("job log bad"), api.fleet_events("task_failed").len()), ("trying\n".into(), 6));
    api.wait_for_reason("huge", "No host has room for 0.1 vCPU and 1.0 TiB in the batch band. Hosts that cannot lend");
    assert_mentions(fleet.command_text("job show huge"), "pending  -     -        0         -     No host has room");
    assert_mentions(
        complaint_of(&mut fleet.client("job create no --cpu 1 --memory 16MiB --wait -- false")),
        "not every task",
    );
    assert_mentions(
        fleet.command_text("job create yes --cpu 1 --memory 16MiB --beside true --wait -- true"),
        "succeeded",
    );
    fleet.assert_jobs_leave_nothing();
}

#[test]
fn a_task_is_found_by_name_outlives_the_parts_and_is_queued_again_after_a_shutdown() {
    let Some(mut fleet) = Fleet::lending("") else { return };
    let echo = r#"perl -MIO::Socket::INET -e '$s = IO::Socket::INET->new(Listen => 5, LocalPort => $ENV{PORT});
        open F, ">/tmp/up"; while ($c = $s->accept) { print $c uc <$c>; close $c }'; :"#;
    let check = json!({"command": ["test", "-e", "/tmp/up"], "interval_seconds": 1});
    fleet.submit("echo", echo, json!({"port": 8080, "health_check": check}));
    let ask = |api: &Api| {
        let task = until("it to be healthy", || api.task("echo"), |task| task["healthy"] == true);
        let (mut stream, mut answer) = (TcpStream::connect(task["address"].as_str().unwrap()).unwrap(), String::new());
        stream.write_all(b"hello\n").and_then(|()| stream.read_to_string(&mut answer)).unwrap();
        (answer, task["attempts"].as_u64().unwrap())
    };
    assert_eq!(ask(&fleet.api), ("HELLO\n".into(), 1));
    fleet.submit("brief", "sleep 9999; exit 7", json!({}));
    let sleeper = until(
        "its sleep",
        || fleet.shells("brief").first().map(|it| it.children()),
        |it| it.as_ref().is_some_and(|it| it.len() == 1),
    );

    let shells = fleet.shells("echo");
    fleet.begin_outage("host-agent host-1");
    fleet.part("fleet-manager").kill();
    sleeper.unwrap()[0].kill();
    eventually("it to end unwatched", || fleet.shells("brief").is_empty());
    fleet.end_outage();
    assert_eq!(fleet.api.wait_for_tasks("brief", &["failed"])[0]["exit_status"], 7);
    assert_eq!((ask(&fleet.api), fleet.shells("echo")), (("HELLO\n".into(), 1), shells));

    fleet.stop(Signal::SIGTERM);
    fleet.start_again("");
    fleet.api.wait_for_reason("echo", "harvesting is off");
    fleet.api.call("POST /v1/jobs", fleet.script("more", STAY, json!({}))).refused(
        409,
        "harvest_disabled",
        "harvest.enabled",
    );
    fleet.stop(Signal::SIGTERM);
    fleet.start_again("--set harvest.enabled=true");
    assert_eq!((ask(&fleet.api), &fleet.api.task("echo")["failures"]), (("HELLO\n".into(), 2), &json!(0)));
    fleet.assert_jobs_leave_nothing();
}

#[test]
fn a_higher_priority_preempts_with_notice_and_a_drain_or_a_lost_host_moves_tasks() {
    let Some(fleet) = Fleet::lending("--hosts 2 --set fleet.silent_after=3s --set harvest.notice=60s") else { return };
    let (api, on_first) = (&fleet.api, json!({"hosts": ["host-1"]}));
    let polite = "trap 'sleep 1; echo leaving; exit' TERM; echo ready; sleep 9999 & wait";
    let commands = [["sleep", "9999"].to_vec(), ["sh", "-c", polite].to_vec()];
    fleet.submit("low", "", json!({"cpu": 3, "constraints": on_first, "command": null, "commands": commands}));
    api.wait_for_log("low", 0, "ready");
    fleet.submit("equal", STAY, json!({"cpu": 3, "constraints": on_first}));
    api.wait_for_reason("equal", "busy with work of no lower priority: 1; that are outside its constraints: 1");
    fleet.submit("high", STAY, json!({"cpu": 3, "priority": 1, "constraints": on_first}));
    api.wait_for_tasks("high", &["running"]);
    let low = api.wait_for_tasks("low", &["pending"]).remove(0);
    assert_eq!((&low["evictions"], &low["failures"]), (&json!(1), &json!(0)));
    assert_mentions(&low["last_attempt"]["message"], "a higher priority");
    api.wait_for_log("low", 0, "leaving");
    fleet.assert_jobs_leave_nothing();

    fleet.submit("apart", STAY, json!({"tasks": 3, "constraints": {"distinct_hosts": true}}));
    api.wait_for_tasks("apart", &["running", "running", "pending"]);
    api.on_host("host-2", "drain").ok();
    api.wait_for_host("host-2", "drained");
    api.wait_for_tasks("apart", &["running", "pending", "pending"]);
    let orphan = fleet.shells("apart")[0];
    fleet.begin_outage("host-agent host-1");
    api.wait_for_tasks("apart", &["unknown", "pending", "pending"]);
    api.on_host("host-2", "uncordon").ok();
    api.on_host("host-1", "fence").ok();
    api.wait_for_tasks("apart", &["running", "pending", "pending"]);
    fleet.end_outage();
    eventually("the host to give up its task", || !orphan.is_alive());
    fleet.assert_jobs_leave_nothing();
}

#[test]
fn only_allowed_tenants_run_jobs_within_their_quota_and_bad_requests_name_the_rule() {
    let Some(fleet) = Fleet::lending("") else { return };
    let (api, job) = (&fleet.api, |fields| fleet.script("work", STAY, fields));
    let acme = api.with_token(fleet.command_json("tenant create acme")["token"].as_str().unwrap());
    acme.call("POST /v1/jobs", job(json!({}))).refused(403, "forbidden", "may not run jobs");
    acme.call("POST /v1/frameworks", json!({"name": "x"})).refused(403, "forbidden", "may not run jobs");
    assert_mentions(
        fleet.command_text("tenant set acme --batch 1,64MiB --max-priority 5"),
        "batch: 1 vCPU and 64.0 MiB",
    );
    let refusals = [
        (json!({"band": "best-effort"}), 403, "forbidden", "no best-effort quota"),
        (json!({"priority": 6}), 403, "forbidden", "highest is 5"),
        (json!({"memory": "65MiB"}), 409, "quota_exceeded", "whole batch quota"),
        (json!({"band": "production"}), 422, "invalid_field", "band"),
        (json!({"name": "../x"}), 422, "invalid_field", "name must"),
        (json!({"command": []}), 422, "invalid_field", "command must be a list"),
        (json!({"command": ["a\0b"]}), 422, "invalid_field", "NUL"),
        (json!({"command": ["x".repeat(9000)]}), 422, "invalid_field", "8 KiB"),
        (json!({"commands": [["true"]]}), 422, "invalid_field", "not both"),
        (json!({"tasks": 0}), 422, "invalid_field", "tasks must be 1 to 1000"),
        (json!({"cpu": -1}), 422, "invalid_field", "cpu must be 0.01"),
        (json!({"memory": "lots"}), 422, "invalid_field", "memory"),
        (json!({"memory": 256}), 422, "invalid_field", "memory must be 16.0 MiB"),
        (json!({"port": 80}), 422, "invalid_field", "port"),
        (json!({"constraints": {"host": "a"}}), 422, "invalid_field", "unknown field"),
    ];
    for (fields, status, code, detail) in refusals {
        acme.call("POST /v1/jobs", job(fields)).refused(status, code, detail);
    }
    assert_eq!(acme.items("/v1/jobs"), [] as [Value; 0]);

    let create =
        || Api::send(acme.request("POST /v1/jobs").header("Idempotency-Key", "k").json(&job(json!({"tasks": 3})))).ok();
    let created = create();
    assert_eq!(create(), created);
    acme.call("POST /v1/jobs", job(json!({"name": "WORK"}))).refused(409, "name_taken", "WORK");
    acme.wait_for_tasks("work", &["running", "running", "pending"]);
    acme.wait_for_reason("work", "batch quota has 0.8 vCPU and 0 B left");
    acme.fetch("/v1/jobs/work/tasks/3").refused(404, "not_found", "0 to 2");
    let rival = api.with_token(fleet.command_json("tenant create rival --batch 1,1GiB")["token"].as_str().unwrap());
    for path in ["work", created["id"].as_str().unwrap(), "work/tasks/0/log"] {
        rival.fetch(&format!("/v1/jobs/{path}")).refused(404, "not_found", "no job");
    }
    assert_eq!(api.get(&format!("/v1/jobs/{}", created["id"].as_str().unwrap()))["name"], "work");

    fleet.command_text("tenant set acme --no-jobs");
    acme.wait_for_tasks("work", &["pending"; 3]);
    acme.wait_for_reason("work", "may not use its band");
    acme.call("DELETE /v1/jobs/work", json!({})).ok();
    fleet.assert_jobs_leave_nothing();
}
