//! What only the scripted server can show.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::json;

use crate::rig::*;
use crate::support::*;

fn is_launch(call: &Call) -> bool {
    call.action() == "RunInstances"
}

#[test]
fn a_throttled_launch_is_repeated_word_for_word_after_a_pause() {
    let (mut rig, mut refusals) = (Rig::new(), 0..3);
    rig.script.follow(move |call| match is_launch(call) && refusals.next().is_some() {
        true => error(503, "RequestLimitExceeded"),
        false => call.pass_on(),
    });
    rig.run_with("min_hosts=1");
    rig.api.wait_for_warning("RunInstances gave RequestLimitExceeded");
    rig.api.wait_for_machines(&["booting"]);
    let launches = rig.script.calls("RunInstances");
    assert!(launches.len() == 4 && launches.iter().all(|call| *call == launches[0]), "{launches:#?}");
    until("the warning to end", || rig.api.get("/v1/fleet-size"), |size| size["warnings"] == json!([]));
    assert_mentions(rig.api.fetch("/metrics").text, "tidepool_provider_failures_total 3");
}

#[test]
fn a_zone_without_capacity_is_passed_over_and_later_tried_again() {
    let mut rig = Rig::new();
    let (full, is_full) = (rig.subnets[0].clone(), Arc::new(AtomicBool::new(true)));
    let still_full = is_full.clone();
    rig.script.follow(move |call| {
        match call.fields.get("SubnetId") == Some(&full) && still_full.load(Ordering::Relaxed) {
            true => error(500, "InsufficientInstanceCapacity"),
            false => call.pass_on(),
        }
    });
    rig.run_with("min_hosts=1");
    let machines = rig.api.wait_for_machines(&["unavailable", "booting"]);
    assert_eq!([&machines[0]["zone"], &machines[1]["zone"]], ["eu-west-1a", "eu-west-1b"]);
    rig.api.wait_for_warning("eu-west-1a is passed over for now");
    let launches = rig.script.calls("RunInstances");
    assert_ne!(launches[0].fields["ClientToken"], launches[1].fields["ClientToken"]);

    is_full.store(false, Ordering::Relaxed);
    rig.run_with("min_hosts=2 boot=0s");
    assert_eq!(rig.api.wait_for_machines(&["unavailable", "booting", "booting"])[2]["zone"], "eu-west-1a");
}

#[test]
fn a_machine_that_is_not_yet_visible_is_waited_for_and_one_that_shows_too_late_is_terminated() {
    let mut rig = Rig::new();
    rig.script.follow(|call| if call.action() == "DescribeInstances" { empty_listing() } else { call.pass_on() });
    rig.run_with("min_hosts=1");
    let machine = rig.api.wait_for_machines(&["booting"]).remove(0);
    rig.let_it_run();
    assert_eq!((rig.api.machines(), rig.script.calls("RunInstances").len()), (vec![machine.clone()], 1));

    rig.run_with("min_hosts=0 boot=0s join_deadline=1s");
    assert_mentions(&rig.api.wait_for_machines(&["returned"])[0]["reason"], "so none was terminated");
    // It is listed, and yet not known to the next call.
    let mut denials = 0..1;
    rig.script.follow(move |call| match call.action() == "TerminateInstances" && denials.next().is_some() {
        true => error(400, "InvalidInstanceID.NotFound"),
        false => call.pass_on(),
    });
    until("its termination", || rig.moto.instances("terminated"), |ids| *ids == [id_of(&machine)]);
}

#[test]
fn a_launch_whose_answer_was_lost_is_found_after_a_crash_and_not_repeated() {
    let mut rig = Rig::new();
    let mut has_launched = false;
    rig.script.follow(move |call| {
        let answer = (!has_launched).then(|| call.pass_on()).flatten();
        has_launched |= is_launch(call);
        answer.filter(|_| !has_launched)
    });
    rig.run_with("min_hosts=1");
    rig.api.wait_for_warning("failed");
    assert_eq!(rig.api.machines()[0]["provider_id"], json!(null));
    rig.kill();

    // moto ignores the client token, so only the listing can prevent a second launch.
    rig.script.follow(Call::pass_on);
    rig.run_with("min_hosts=1");
    let machine = rig.api.wait_for_machines(&["booting"]).remove(0);
    rig.let_it_run();
    assert_eq!(
        (rig.moto.instances("running"), rig.script.calls("RunInstances").len()),
        (vec![id_of(&machine).to_owned()], 1)
    );
}

#[test]
fn while_that_launch_is_not_yet_visible_the_same_request_and_token_are_sent_again() {
    let mut rig = Rig::new();
    let (is_answering, mut launched) = (Arc::new(AtomicBool::new(false)), Vec::<(Call, _)>::new());
    let answers = is_answering.clone();
    // As EC2 does it: one launch for each token, and an error if anything else differs.
    rig.script.follow(move |call| match call.action() {
        "DescribeInstances" => empty_listing(),
        "RunInstances" => {
            let token = call.fields.get("ClientToken");
            if token.is_none() || launched.iter().all(|(first, _)| first.fields.get("ClientToken") != token) {
                launched.push((call.clone(), call.pass_on()));
            }
            let answer = launched.iter().find(|(first, _)| first == call).map(|(_, answer)| answer.clone());
            answer
                .unwrap_or_else(|| error(400, "IdempotentParameterMismatch"))
                .filter(|_| answers.load(Ordering::Relaxed))
        }
        _ => call.pass_on(),
    });
    rig.run_with("min_hosts=1");
    until("a retry", || rig.script.calls("RunInstances").len(), |calls| *calls >= 2);
    rig.kill();
    is_answering.store(true, Ordering::Relaxed);
    rig.run_with("min_hosts=1");
    let machine = rig.api.wait_for_machines(&["booting"]).remove(0);
    assert_eq!(rig.moto.instances("running"), [id_of(&machine)]);
    assert!(rig.script.calls("RunInstances")[0].fields["ClientToken"].len() <= 64);
}

#[test]
fn a_machine_that_ends_before_it_joins_is_replaced_within_the_rate() {
    let mut rig = Rig::new();
    rig.run_with("min_hosts=1 adds_per_hour=2");
    for phases in [&["booting"][..], &["returned", "booting"]] {
        let machine = rig.api.wait_for_machines(phases).pop().unwrap();
        rig.moto.call("TerminateInstances", &[("InstanceId.1", id_of(&machine))]);
    }
    assert_mentions(&rig.api.wait_for_machines(&["returned"; 2])[1]["reason"], "ended it before it had joined");
    rig.let_it_run();
    assert_mentions(&rig.api.get("/v1/fleet-size")["advice"]["reason"], "adds_per_hour holds back 1 host");
}

#[test]
fn a_machine_that_cannot_be_terminated_holds_up_no_launch_and_counts_towards_the_ceiling() {
    let mut rig = Rig::new();
    rig.script.follow(|call| match call.action() {
        "TerminateInstances" => error(400, "OperationNotPermitted"),
        _ => call.pass_on(),
    });
    rig.run_with("min_hosts=1 max_hosts=2 boot=0s join_deadline=1s");
    rig.api.wait_for_machines(&["returning"; 2]);
    rig.api.wait_for_warning("TerminateInstances gave OperationNotPermitted");
    rig.let_it_run();
    assert_eq!(rig.moto.instances("running").len(), 2);
}

#[test]
fn an_empty_host_that_is_silent_and_no_longer_listed_is_forgotten() {
    let mut rig = Rig::new();
    rig.run_with("min_hosts=1 adds_per_hour=1");
    let agent = rig.boot(&rig.api.wait_for_machines(&["booting"])[0]);
    rig.api.wait_for_machines(&["serving"]);
    drop(agent);
    rig.script.follow(|call| if call.action() == "DescribeInstances" { empty_listing() } else { call.pass_on() });
    assert_mentions(&rig.api.wait_for_machines(&["returned"])[0]["reason"], "gone from the provider, and held nothing");
    assert_eq!(rig.api.items("/v1/hosts").len(), 0);
}

#[test]
fn a_silent_host_is_fenced_once_its_machine_is_terminated_and_not_while_it_shuts_down() {
    let mut rig = Rig::new();
    rig.script
        .follow(|call| call.pass_on().map(|(status, body)| (status, body.replace(">terminated<", ">shutting-down<"))));
    rig.run_with("min_hosts=1 adds_per_hour=1 recovery.lost_after=1s");
    let machine = rig.api.wait_for_machines(&["booting"]).remove(0);
    let (agent, host) = (rig.boot(&machine), machine["host"].as_str().unwrap());
    rig.api.running("shop", 1.0, 1.0);
    drop(agent);
    rig.moto.call("TerminateInstances", &[("InstanceId.1", id_of(&machine))]);
    rig.api.wait_for_host(host, "lost");
    rig.let_it_run();
    assert_eq!(rig.api.get(&format!("/v1/hosts/{host}"))["state"], "lost");

    rig.script.follow(Call::pass_on);
    assert_eq!(rig.api.wait_for_host(host, "fenced")["fenced_by"], "provider");
}
