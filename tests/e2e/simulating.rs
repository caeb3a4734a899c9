//! `tidepool simulate`, from a trace and from a live fleet.

use std::fs;
use std::path::Path;
use std::process::Output;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::*;

const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/trace.csv");

fn simulate(source: &str, path: &Path, flags: &str, dir: &Path) -> Output {
    tidepool(&format!("simulate {flags} {source}")).arg(path).current_dir(dir).output().unwrap()
}

#[track_caller]
fn summary(output: &Output) -> Value {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

#[test]
fn the_example_is_what_the_generator_writes() {
    assert_eq!(
        String::from_utf8(tidepool("generate-trace").output().unwrap().stdout).unwrap(),
        fs::read_to_string(EXAMPLE).unwrap()
    );
}

#[test]
fn a_trace_gives_its_figures_its_events_and_a_page_and_the_same_seed_the_same_ones() {
    let dir = scratch_dir();
    let run = |flags: &str| {
        let flags =
            format!("--hosts 4 --host-acu 96,64 --days 0.5 --copies 2 --shift 9h --events events --html page {flags}");
        let output = simulate("--trace", EXAMPLE.as_ref(), &flags, dir.path());
        (output, ["events", "page"].map(|name| fs::read_to_string(dir.path().join(name)).unwrap()))
    };
    let (output, [events, page]) = run("--json --seed 7");
    let figures = summary(&output);
    assert_eq!(
        (&figures["policy"], &figures["instances"], &figures["hosts"]),
        (&json!("tidepool"), &json!(32), &json!(4))
    );
    for field in ["lower_bound_hosts", "scale_ups", "in_place_ratio", "billed_ratio"] {
        assert!(figures[field].as_f64().unwrap() > 0.9, "{field} in {figures}");
    }
    assert!(figures["unserved_ratio"].is_number() && figures["migrations"].is_u64(), "{figures}");
    assert!(
        events.starts_with(r#"{"t":0,"instance":""#) && events.contains(r##"#1","host":"host-4","capacity_acu":"##)
    );
    assert_mentions(&page, "A simulation of trace.csv");

    let (again, files) = run("--json --seed 7");
    assert!(again.stdout == output.stdout && files == [events.clone(), page]);
    assert!(run("--seed 8").1[0] != events);
    let (output, _) = run("--policy neon --fail host-2@1h+30m --drain host-1@2h");
    let text = String::from_utf8(output.stdout).unwrap();
    for line in ["neon, threshold 0.9", "whose host was lost", "host-1 is empty after", "0 repeats"] {
        assert_mentions(&text, line);
    }
}

#[test]
fn a_bad_flag_or_file_names_its_cause_and_spoils_no_file() {
    let dir = scratch_dir();
    let write = |name: &str, text: &str| fs::write(dir.path().join(name), text).unwrap();
    write("good.csv", "time,instance,acu\n0,a,1\n60,a,2\n");
    write("bad.csv", "time,instance,acu\n0,a,1\n60,a,two\n");
    write("newer.json", r#"{"format": 2}"#);
    write("kept", "earlier results");
    let cases = [
        ("--trace bad.csv --hosts 1 --events kept", "bad.csv, line 3: \"two\" is not a number"),
        ("--trace good.csv --hosts 1 --html ./good.csv", "good.csv would be overwritten"),
        ("--trace good.csv --hosts 1 --html kept --events kept", "the same file"),
        ("--trace good.csv --hosts 1 --html no/such/page --events kept", "cannot write no/such/page"),
        ("--trace good.csv", "--hosts"),
        ("--trace good.csv --hosts 0", "--hosts must be 1 to"),
        ("--trace good.csv --hosts 1 --host-acu 0.7", "--host-acu must be"),
        ("--trace good.csv --hosts 1 --policy borg", "tidepool, aurora, static, spread, neon, proxmox"),
        ("--trace good.csv --hosts 1 --days NaN", "--days must be"),
        ("--trace good.csv --hosts 1 --days 401", "--days must be"),
        ("--trace good.csv --hosts 1 --scale 0", "--scale must be"),
        ("--trace good.csv --hosts 1 --copies 2000000", "--copies must be"),
        ("--trace good.csv --hosts 1 --resolution 11s", "--resolution must be"),
        ("--trace good.csv --hosts 2 --fail host-3", "there is no host host-3"),
        ("--trace good.csv --hosts 1 --set fleet.hot_treshold=0.5", "fleet.hot_threshold"),
        ("--trace good.csv --hosts 1 --drain host-1@1h --events kept", "host-1@1h is after the last step, at 50s"),
        ("--snapshot good.csv", "not the output of `tidepool snapshot`"),
        ("--snapshot newer.json", "written by a newer Tidepool"),
    ];
    for (flags, cause) in cases {
        let output = tidepool(&format!("simulate --json {flags}")).current_dir(dir.path()).output().unwrap();
        assert!(!output.status.success() && output.stdout.is_empty(), "{flags}");
        assert_mentions(String::from_utf8_lossy(&output.stderr), cause);
    }
    assert_eq!(fs::read_to_string(dir.path().join("kept")).unwrap(), "earlier results");
}

#[test]
fn a_snapshot_foretells_a_drain_and_what_another_threshold_would_do() {
    let fleet = Fleet::start("--hosts 2 --host-acu 8");
    let [shop, bank] =
        fleet.api.together_on_first_host(|| ["shop", "bank"].map(|name| fleet.api.running(name, 2.0, 4.0)));
    fleet.api.change(&bank, json!({"allow_disruptive_moves": false}));
    fleet.api.change(&shop, json!({"min_acu": 4}));
    fleet.api.wait_for_capacity(&shop, 4.0);
    fleet.api.change(&shop, json!({"min_acu": 2}));
    fleet.api.wait_for_capacity(&shop, 2.0);
    let file = fleet.scratch().join("fleet.json");
    fs::write(&file, fleet.command_text("snapshot")).unwrap();
    let what_if = |flags: &str| summary(&simulate("--snapshot", &file, &format!("--json {flags}"), fleet.scratch()));

    let as_it_is = what_if("");
    assert_eq!((&as_it_is["migrations"], &as_it_is["peak_demand_acu"]), (&json!(0), &json!(4.0)));
    assert_eq!(what_if("--set fleet.hot_threshold=0.4 --set fleet.critical_threshold=0.4")["migrations"], 1);
    assert!(what_if("--replay 30m")["peak_demand_acu"].as_f64().unwrap() > 5.5);
    assert_eq!(what_if("--drain host-1")["drains"], json!([{"host": "host-1", "seconds": null, "instances_left": 1}]));

    fleet.api.call("POST /v1/hosts/host-1/drain", json!({})).ok();
    assert_eq!(fleet.api.wait_for_move()["instance"], shop.instance);
}

#[test]
fn a_snapshot_of_the_first_format_still_opens() {
    let file = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/e2e/snapshot-1.json");
    let figures = summary(&simulate("--snapshot", file.as_ref(), "--json --drain host-1", scratch_dir().path()));
    assert_eq!((&figures["instances"], &figures["migrations"]), (&json!(2), &json!(1)));
}

#[test]
fn the_policy_remembers_a_peak_across_a_restart_and_keeps_a_newcomer_away_from_it() {
    let mut fleet = Fleet::start("--hosts 2 --host-acu 8");
    let wild = fleet.api.together_on_first_host(|| fleet.api.running("wild", 0.5, 7.0));
    assert_eq!(fleet.api.host_of(&fleet.api.running("calm", 2.0, 2.0)), "host-2");
    for (min_acu, then) in [(7.0, "grown"), (0.5, "shrunk")] {
        fleet.api.change(&wild, json!({"min_acu": min_acu}));
        fleet.api.wait_for_instance(&wild, then, |instance| instance["reserved_acu"] == min_acu);
    }
    fleet.stop(Signal::SIGTERM);
    fleet.start_again("");
    fleet.api.wait_for_capacity(&wild, 0.5);
    until("both hosts", || fleet.api.items("/v1/hosts"), |hosts| hosts.iter().all(|host| host["state"] == "ready"));

    // By present load host-1 is the emptier.
    let newcomer = fleet.api.running("newcomer", 2.0, 2.0);
    assert_eq!(fleet.api.host_of(&newcomer), "host-2");
    assert_mentions(&fleet.api.explain(&newcomer)["why_this_host"], "least likely to fill");
}
