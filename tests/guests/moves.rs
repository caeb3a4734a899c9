//! Guests move live.

use serde_json::{Value, json};
use tidepool_model::Bytes;
use tidepool_network::UPLINK;

use crate::rig::*;
use crate::support::*;

#[test]
fn a_hot_host_is_relieved_unasked_and_an_open_transaction_carries_on() {
    let Some(fleet) = guest_fleet("--hosts 2 --host-acu 4") else { return };
    let clusters = fleet.api.together_on_first_host(|| ["shop", "blog"].map(|name| fleet.api.running(name, 0.5, 1.0)));
    let mut sessions = clusters.each_ref().map(|cluster| cluster.connect().begin_work());
    let writers = clusters.each_ref().map(Writer::start);

    for cluster in &clusters {
        // A live move breaks nothing, so this does not keep it in place.
        fleet.api.change(cluster, json!({"min_acu": 2, "max_acu": 2, "allow_disruptive_moves": false}));
    }
    let moved = fleet.api.wait_for_move();
    assert_eq!([&moved["phase"], &moved["to"], &moved["live"]], [&json!("completed"), &json!("host-2"), &json!(true)]);
    let reason = moved["reason"].as_str().unwrap();
    assert!(reason.starts_with("host-1 is hot") || reason.starts_with("host-1 is filling"), "{reason}");
    let cool = |hosts: &Vec<Value>| hosts.iter().all(|host| host["reserved_acu"] == 2 && host["temperature"] == "cool");
    until("both hosts to be cool", || fleet.api.items("/v1/hosts"), cool);
    for session in &mut sessions {
        session.assert_work_goes_on();
        session.run("COMMIT");
    }
    writers.into_iter().for_each(Writer::assert_nothing_lost);
    assert_ne!(Guest::only(&clusters[0]).host, Guest::only(&clusters[1]).host);
    assert_eq!(fleet.api.items("/v1/migrations").len(), 1);
}

#[test]
fn between_local_disks_the_volume_goes_along_and_nothing_crosses_in_the_clear() {
    let Some(mut fleet) = guest_fleet("--hosts 2 --host-acu 4 --local-disks") else { return };
    let shop = fleet.api.running("shop", 0.0, 2.0);
    let rows = shop.fill(Bytes::mib(16));
    let (mut session, writer) = (shop.connect().begin_work(), Writer::start(&shop));
    let has_volume = |host: &str| fleet.dir.join("hosts").join(host).join("volumes").join(&shop.instance).exists();
    assert_eq!(["host-1", "host-2"].map(has_volume), [true, false]);

    let sniffer = Sniffer::start(&namespace_of(&fleet, "host-agent host-2"), UPLINK);
    assert_eq!(move_live(&fleet.api, &shop)["phase"], "completed");
    let mut frames = sniffer.frames();
    // The rest is the clients' own traffic.
    frames.retain(|frame| frame[23] == 6);
    assert!(frames.iter().map(Vec::len).sum::<usize>() > 20 << 20);
    let is_row = |frame: &Vec<u8>| frame.chunks_exact(64).any(|run| run == [b'x'; 64]);
    assert!(!frames.iter().any(is_row));
    session.assert_work_goes_on();
    until("the old copy to go", || ["host-1", "host-2"].map(has_volume), |present| *present == [false, true]);
    // So that what follows is read from the new disk, and not from memory.
    Guest::only(&shop).pid.kill();
    writer.assert_nothing_lost();
    drop(session);

    // A paused guest must leave a draining host too.
    shop.connect().run("CREATE TABLE volatile (mark INT) ENGINE=MEMORY; INSERT INTO volatile VALUES (77)");
    fleet.api.change(&shop, json!({"auto_pause_seconds": 5}));
    fleet.api.wait_for_instance(&shop, "a pause", |instance| instance["state"] == "paused");
    let wakes = || fleet.api.events(&shop, "instance_woken").len();
    let wakes_before = wakes();
    fleet.api.call("POST /v1/hosts/host-2/drain", json!({})).ok();
    until("the drain", || fleet.api.get("/v1/hosts/host-2"), |host| host["state"] == "drained");
    until("the old copy to go", || ["host-1", "host-2"].map(has_volume), |present| *present == [true, false]);
    assert_eq!((&fleet.api.instance(&shop)["state"], wakes()), (&json!("paused"), wakes_before));
    // Its memory came along, and this is no boot.
    assert_eq!(shop.connect().one::<u8>("SELECT SUM(mark) FROM volatile"), 77);

    // The driver and the disks are remembered.
    fleet.stop(nix::sys::signal::Signal::SIGTERM);
    assert_eq!(Guest::all(&shop), []);
    let refusal = with_images("up --driver process").arg("--dir").arg(&fleet.dir).output().unwrap();
    assert_mentions(String::from_utf8_lossy(&refusal.stderr), "host-1 has instances of the qemu driver");
    fleet.start_again_with(with_images("up --set gateway.hold_deadline=90s"));
    assert_eq!(shop.connect().one::<u64>("SELECT COUNT(*) FROM wide WHERE body = REPEAT('x', 3700)"), rows);
}

#[test]
fn a_guest_that_does_not_converge_is_throttled_and_left_running_and_another_moves() {
    let flags = "--hosts 2 --host-acu 5 --set host.move_bandwidth=32MiB --set moves.longest_freeze=50ms";
    // Best fit puts both on one host, and would move the larger if it could.
    let Some(fleet) = guest_fleet(&format!("{flags} --set fleet.policy=aurora --set fleet.hot_threshold=0.85")) else {
        return;
    };
    let (wild, tame) = (fleet.api.create("wild", 2.0, 2.0), fleet.api.create("tame", 0.5, 1.0));
    let mut sessions = [&wild, &tame].map(|cluster| cluster.connect().begin_work());
    let load = Load::memory(&wild);

    assert_eq!(fleet.api.migrate(&wild, json!({})).status, 202);
    let source = Guest::on("host-1", &wild).unwrap();
    let passes = |copy: &Value| copy["ram"]["dirty-sync-count"].as_u64();
    until(
        "the first pass",
        || source.ask("query-migrate"),
        |copy| passes(copy) > Some(1) && copy["status"] == "active",
    );
    // From the start, this would only make the test long.
    let link = namespace_of(&fleet, "host-agent host-1");
    link.batch("tc", &format!("qdisc add dev {UPLINK} root tbf rate 3mbps burst 128kb latency 50ms")).unwrap();
    until("throttling", || source.ask("query-migrate"), |it| it["cpu-throttle-percentage"].as_u64() > Some(0));
    let given_up = fleet.api.wait_for_move();
    assert_eq!(given_up["phase"], "cancelled");
    assert_mentions(&given_up["error"], "did not converge");
    link.batch("tc", &format!("qdisc delete dev {UPLINK} root")).unwrap();
    assert_eq!(Guest::only(&wild), source);
    assert_eq!(source.ask("query-migrate")["cpu-throttle-percentage"], Value::Null);
    until("its room to be given back", || fleet.api.get("/v1/hosts/host-2"), |host| host["reserved_acu"] == 0);

    // It would bring the most relief.
    fleet.api.change(&wild, json!({"min_acu": 3.5, "max_acu": 3.5}));
    until(
        "its dirty rate",
        || fleet.api.explain(&wild)["guest"].take(),
        |it| it["dirtied_bytes"].as_u64() > Some(2 << 20),
    );
    fleet.api.change(&tame, json!({"min_acu": 1}));
    let moves = until("another move", || fleet.api.items("/v1/migrations"), |moves| moves.len() == 2);
    assert_eq!(moves[0]["instance"], tame.instance);
    assert_eq!(load.errors(), 0);
    drop(load);
    assert_eq!(fleet.api.wait_for_move()["phase"], "completed");
    sessions.iter_mut().for_each(Session::assert_work_goes_on);
}

#[test]
fn a_guest_runs_on_an_added_host_and_leaves_it_live_when_that_is_returned() {
    let acting = "--set fleet_size.mode=act --set fleet_size.interval=500ms --set fleet_size.swing_room=0";
    let flags = format!("--hosts 1 --host-acu 4 {acting} --set fleet_size.return_after=2s");
    let Some(fleet) = guest_fleet(&flags) else { return };
    fleet.api.call("POST /v1/hosts/host-1/cordon", json!({})).ok();
    let shop = fleet.api.running("shop", 1.0, 1.0);
    let mut session = shop.connect().begin_work();
    assert_eq!(fleet.api.wait_for_machines(&["serving"])[0]["host"], fleet.api.host_of(&shop));

    // Its host then has the most to send, and is still the only one that may go.
    fleet.api.call("POST /v1/hosts/host-1/uncordon", json!({})).ok();
    fleet.api.wait_for_machines(&["returned"]);
    assert_eq!(fleet.api.host_of(&shop), "host-1");
    session.assert_work_goes_on();
}
