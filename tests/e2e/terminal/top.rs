use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::os::unix::process::ExitStatusExt;
use std::sync::mpsc::{Receiver, channel};

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::pty::Terminal;
use crate::support::*;

const UP: &str = "\x1b[A";
const DOWN: &str = "\x1b[B";
const END: &str = "\x1b[F";

#[test]
fn top_follows_a_fleet_through_a_move_an_outage_and_resizes_and_shows_a_tenant_only_its_own() {
    let fleet = Fleet::start("--hosts 2 --host-acu 4");
    let api = &fleet.api;
    let shop = api.together_on_first_host(|| api.running("shop", 2.0, 2.0));
    let mut top = Terminal::run(&fleet.client("top --interval 200ms"), 30, 80);
    top.wait_for(&[
        "host-1  ready  ██████████····",
        "50%",
        "instances on host-1",
        &shop.instance,
        "Nothing waits",
        "quit",
    ]);
    assert!(top.screen().alternate_screen());
    top.press(DOWN);
    top.wait_for(&["instances on host-2", "No instances"]);

    let acme = api.with_token(api.call("POST /v1/tenants", json!({"name": "acme"})).ok()["token"].as_str().unwrap());
    acme.create("huge", 16.0, 16.0);
    api.migrate(&shop, json!({})).ok();
    top.wait_for(&[
        "completed  host-1 → host-2",
        "shop     writer  running",
        "1 pending",
        "instance   huge",
        "no host can take",
    ]);

    let printed = fleet.command_text("top");
    assert!(
        printed.contains("host-2  ready  ██") && printed.contains("huge") && !printed.contains('\x1b'),
        "{printed}"
    );
    let once = fleet.command_json("top --host host-2");
    assert_eq!([&once["fleet"]["hosts"][1]["id"], &once["migrations"][0]["to"]], ["host-2"; 2]);
    assert_eq!(once["instances"][0]["id"], shop.instance);
    assert_mentions(complaint_of(&mut fleet.client("top --host host-9")), "there is no host host-9");

    let mut tenants = Terminal::run(fleet.client("top").env("TIDEPOOL_TOKEN", &acme.token), 24, 80);
    let seen = tenants.wait_for(&["acme", "huge     writer  pending", "instance   huge", "quit"]);
    assert!(!seen.contains("shop") && !seen.contains("Hosts by"), "{seen}");
    tenants.pid().signal(Signal::SIGTERM);
    assert_eq!(tenants.ended().signal(), Some(Signal::SIGTERM as i32));
    let mut strangers = Terminal::run(fleet.client("top").env("TIDEPOOL_TOKEN", "tp_wrong"), 24, 80);
    assert_eq!(strangers.ended().code(), Some(1));
    strangers.wait_for(&["unauthorized"]);

    fleet.begin_outage("fleet-manager");
    top.wait_for(&["still trying: cannot reach", "host-2"]);
    let mut late = Terminal::run(&fleet.client("top --interval 200ms"), 24, 80);
    late.wait_for(&["still trying"]);
    fleet.end_outage();
    for terminal in [&top, &late] {
        terminal.wait_until("the outage to end", |screen| screen.contains("host-2") && !screen.contains("trying"));
    }
    late.press("\x03");
    assert!(late.ended().success());

    top.resize(2, 6);
    top.wait_until("a tiny screen", |screen| screen.lines().last().is_some_and(|keys| keys.starts_with(" q ")));
    top.resize(8, 40);
    top.press("\t\t");
    top.wait_until("one pane", |screen| screen.contains("Moves") && !screen.contains("Hosts by"));
    top.resize(40, 120);
    top.wait_for(&["Hosts by", &"█".repeat(20), "Waiting"]);
    top.press("q");
    assert!(top.ended().success());
}

/// No real fleet here is so large, or says such things. Gives its URL, and the targets that are asked for.
fn huge_and_hostile_fleet() -> (String, Receiver<String>) {
    let hostile = "before\x1b[2J\x1b[?1049l\u{9b}31m\x07\r\nafter";
    let host = |number: u32| {
        let (heat, temperature) = if number == 4321 { (1.2, "critical") } else { (0.5, "cool") };
        json!({"id": format!("h{number:04}"), "state": "ready", "heat": heat, "temperature": temperature,
            "capacity_acu": 256, "reserved_acu": 128, "instances": 20})
    };
    let instance = |name: &str, acu: u32, utilization: f64| {
        json!({"id": "in_1", "cluster": "cl_1", "cluster_name": name, "role": "writer", "promotion_tier": 1,
            "state": "running", "capacity_acu": acu, "reserved_acu": acu, "utilization": utilization, "connections": 1})
    };
    let fleet = json!({"time": "2026-01-01T00:00:00Z", "hot_threshold": 0.8, "critical_threshold": 0.9,
        "capacity_acu": 1_280_000, "reserved_acu": 640_000, "instances": 100_000, "pending_instances": 1,
        "moving_instances": 0, "hosts": Value::from_iter((0..5000).map(host)),
        "waiting": [{"kind": "job", "id": hostile, "name": hostile, "reason": hostile}]});
    let answers = [
        ("/v1/caller", json!({"role": "planner", "tenant": "default"})),
        ("/v1/fleet", fleet),
        ("/v1/instances", json!({"items": [instance("idle", 64, 0.01), instance(hostile, 4, 0.9)], "next": null})),
        ("/v1/migrations", json!({"items": [], "next": null})),
    ];
    let (listener, (heard, targets)) = (TcpListener::bind("127.0.0.1:0").unwrap(), channel());
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let head: Vec<_> =
                BufReader::new(&stream).lines().map_while(Result::ok).take_while(|it| !it.is_empty()).collect();
            let Some(target) = head.first().and_then(|line| line.split(' ').nth(1)) else { continue };
            heard.send(target.to_owned()).ok();
            let body = answers.iter().find(|(route, _)| target.starts_with(route)).unwrap().1.to_string();
            write!(stream, "HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n{body}").ok();
        }
    });
    (url, targets)
}

#[test]
fn top_reads_one_hosts_instances_of_five_thousand_and_the_servers_text_stays_text() {
    let (url, targets) = huge_and_hostile_fleet();
    let mut command = tidepool("top --interval 1h");
    command.env("TIDEPOOL_URL", url).env("TIDEPOOL_TOKEN", "tp_any");
    let mut top = Terminal::run(&command, 24, 100);
    let screen =
        top.wait_for(&["5000, 1 critical", "instances on h4321", "of 5000", "before [2J [?1049l 31m   after", "quit"]);
    assert!(screen.find("before") < screen.find("idle") && top.screen().alternate_screen(), "{screen}");
    assert_mentions(screen, &format!("{}│████│████  120% critical", "█".repeat(32)));
    assert_eq!(top.screen().cell(4, 20).unwrap().fgcolor(), vt100::Color::Idx(1));
    top.press(END);
    top.wait_for(&["instances on h4999", "-5000 of 5000", "idle"]);
    let asked: Vec<_> = targets.try_iter().collect();
    assert!(asked.len() == 5 && asked[2].contains("host=h4321") && asked[4].contains("host=h4999"), "{asked:?}");
    // No key is missed for coming together with a resize.
    for host in (4970..4999).rev() {
        top.pid().signal(Signal::SIGWINCH);
        top.press(UP);
        top.wait_for(&[&format!("instances on h{host}")]);
    }

    let printed = output_of(&mut command);
    assert!(!printed.contains(|letter: char| letter.is_control() && letter != '\n'), "{printed:?}");
    assert_mentions(printed, "and 4980 more");
}
