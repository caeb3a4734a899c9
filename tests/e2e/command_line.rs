//! The commands, and what they say to bad input.

use std::fs;
use std::net::TcpListener;
use std::path::Path;
use std::process::Output;

use nix::sys::signal::Signal;
use serde_json::{Value, json};
use tidepool_model::settings::{Layers, Settings};

use crate::support::*;

#[track_caller]
fn assert_fails(output: Output, cause: &str) {
    let error = String::from_utf8_lossy(&output.stderr);
    assert!(!output.status.success() && output.stdout.is_empty() && !error.contains("panicked"), "{output:?}");
    assert_mentions(error, cause);
}

fn up_in(dir: &Path, flags: &str) -> Output {
    // Supervised and without input, it stops at once should it start.
    tidepool(&format!("up --supervised {flags}")).arg("--dir").arg(dir).output().unwrap()
}

#[test]
fn each_route_has_a_command() {
    let fleet = Fleet::start("--hosts 2 --host-acu 4 --set endpoints.default.first_port=20000");
    let shop = Database::from_answer(&fleet.command_json("cluster create shop --min-acu 0.5 --max-acu 2"));
    fleet.api.wait_for_capacity(&shop, 0.5);
    assert_eq!(fleet.command_json("cluster set shop --max-acu 3 --deletion-protection")["max_acu"], 3);
    assert_fails(fleet.command("cluster delete shop --json"), "deletion_protection is on");
    fleet.command_text("cluster set shop --deletion-protection false");
    assert_mentions(fleet.command_text("instance migrate shop --host host-2"), "Moving from host-1 to host-2");
    fleet.api.wait_for_move();

    let (endpoint, restore) = (format!("127.0.0.1:{}", shop.port), format!("cluster restore {}", shop.id));
    let commands = [
        ("cluster list", endpoint.as_str()),
        ("cluster show SHOP", "0.5 to 3 ACU"),
        ("cluster usage shop", "ACU-hours"),
        ("cluster usage shop", "at its maximum"),
        ("cluster suggest shop", "tidepool cluster set shop --min-acu"),
        ("cluster events shop", "migration_completed"),
        ("instance list", &shop.instance),
        ("instance explain shop", "An operator asked for it"),
        ("migrations", "completed"),
        ("host list", "host-2"),
        ("host show host-1", "0 of 4 ACU"),
        ("host cordon host-1", "cordoned"),
        ("host drain host-1", "drained"),
        ("host uncordon host-1", "ready"),
        ("gateways", "20000 to 29999"),
        ("tenant create acme --quota-acu 16 --idempotency-key k", "tp_"),
        ("tenant set acme --no-quota", "none"),
        ("tenant show acme", "acme"),
        ("tenant list", "default"),
        ("events --limit 1", "tenant_changed"),
        ("token create --role planner --note dashboards --expires-in 1h", "tp_"),
        ("token list", "dashboards"),
        ("audit", "/v1/tokens"),
        ("leader", "127.0.0.1:"),
        ("metrics", "tidepool_host_heat"),
        ("doctor", "all of its hosts (2)"),
        ("snapshot", &shop.instance),
        ("openapi", "/v1/clusters"),
    ];
    for (command, expected) in commands {
        assert_mentions(fleet.command_text(command), expected);
        assert!(fleet.command_json(command).is_object());
    }
    let sheet = fleet.command_text("cluster usage shop --csv");
    let rows: Vec<Vec<_>> = sheet.lines().map(|row| row.split(',').collect()).collect();
    assert_eq!([rows[0][2], rows[1][2]], ["instance", &shop.instance], "{sheet}");
    assert_eq!(fleet.command_text("cluster usage shop --csv --to 2020-01-01T00:00:00Z").lines().count(), 1);
    assert_fails(fleet.command("cluster usage shop --csv --json"), "not both");
    assert_mentions(fleet.command_text("cluster delete shop"), &restore);
    assert_eq!(fleet.command_json("cluster list --deleted")["items"][0]["id"], shop.id);
    assert_eq!(fleet.command_json(&restore)["endpoint"]["port"], shop.port);

    assert_fails(fleet.command("cluster create big --min-acu 4 --max-acu 2 --json"), "must be at least min_acu");
    assert_fails(fleet.command("host fence host-2"), "report");
    assert_fails(fleet.command("host remove host-2"), "host-2");
    assert_fails(fleet.command("token revoke tk_none"), "no such token");
    assert_fails(fleet.command("cluster set shop --max-acu inf"), "must be a number");
    assert_fails(fleet.command("cluster set shop"), "nothing to change");
    assert_fails(fleet.command("cluster show ../hosts"), "no cluster \"../hosts\"");
    assert_fails(tidepool("cluster list").output().unwrap(), "TIDEPOOL_URL is not set");
}

#[test]
fn up_refuses_bad_input_and_creates_nothing() {
    let scratch = scratch_dir();
    let dir = scratch.path().join("fleet");
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let listen = format!("--listen {}", taken.local_addr().unwrap());
    let cases = [
        ("--set fleet.hot_threshold=2", "configuration: fleet.hot_threshold must be 0.1 to 1, not 2\n"),
        ("--set scaling.shrink_afterr=5s", "did you mean `scaling.shrink_after`?"),
        ("--set scaling.shrink_after=5", "a duration with its unit"),
        ("--set engines.mariadb=/nowhere/mariadbd", "cannot find the MariaDB server /nowhere/mariadbd"),
        ("--set engines.mariadb=/bin/true", "is not a MariaDB server"),
        ("--config /nowhere.toml", "cannot read the configuration /nowhere.toml"),
        ("--config /dev/zero", "limit of 1 MiB"),
        ("--acu-memory 64MiB", "acu.memory must be 256.0 MiB to"),
        ("--host-acu -2", "--host-acu"),
        ("--host-acu 2.2", "steps of 0.5"),
        ("--hosts 0", "--hosts"),
        ("--driver docker", "not one of: process"),
        (&listen, "is already in use"),
    ];
    for (flags, cause) in cases {
        assert_fails(up_in(&dir, flags), cause);
        assert!(!dir.exists(), "{flags}");
    }
    let config = scratch.path().join("typo.toml");
    for (text, cause) in
        [("[fleet]\nhot_treshold = 0.8\n", "typo.toml: unknown key `fleet.hot_treshold`"), ("\n[fleet\n", "line 2")]
    {
        fs::write(&config, text).unwrap();
        assert_fails(tidepool("up --supervised --config").arg(&config).arg("--dir").arg(&dir).output().unwrap(), cause);
    }
    fs::write(scratch.path().join("env"), "mine").unwrap();
    assert_fails(up_in(scratch.path(), ""), "would be overwritten");
    assert_eq!(fs::read_dir(scratch.path()).unwrap().count(), 2);

    let doctor = tidepool("doctor --json --set engines.mariadb=/bin/true").output().unwrap();
    let checks: Value = serde_json::from_slice(&doctor.stdout).unwrap();
    assert_eq!((doctor.status.success(), &checks["items"][0]["result"]), (false, &json!("failed")));
}

#[test]
fn up_refuses_a_directory_in_use_and_changes_that_would_strand_data() {
    let mut fleet = Fleet::start("--hosts 2 --host-acu 4");
    fleet.api.call("POST /v1/hosts/host-1/cordon", json!({})).ok();
    let shop = fleet.api.running("shop", 0.5, 1.0);
    assert_fails(up_in(&fleet.dir, ""), &format!("is in use by process {}", fleet.up.pid().0));
    let second_manager =
        tidepool("fleet-manager --listen 127.0.0.1:0 --dir").arg(fleet.dir.join("fleet-manager")).output();
    assert_fails(second_manager.unwrap(), "is in use by process");
    let (twin, urls) = (fleet.scratch().join("twin"), fleet.site().urls);
    let refusal = || Part::start(tidepool(&format!("host-agent --id host-2 --fleet-manager {urls}")), &twin).refusal();
    assert_mentions(refusal(), "has not joined a fleet; give it --join-token");
    fs::create_dir_all(&twin).unwrap();
    fs::copy(fleet.dir.join("hosts/host-2/identity.json"), twin.join("identity.json")).unwrap();
    assert_mentions(refusal(), "already reporting as host host-2");
    assert!(fleet.dir.join("env").exists() && shop.try_connect().is_ok());

    fleet.stop(Signal::SIGTERM);
    assert_fails(up_in(&fleet.dir, "--acu-memory 1GiB"), "acu.memory 512.0 MiB, not 1.0 GiB");
    assert_fails(up_in(&fleet.dir, "--hosts 1"), "would leave out host-2");
    fleet.start_again("");
    shop.connect();
}

#[test]
fn the_example_configurations_load_and_the_reference_has_every_default() {
    let load = |name: &str, text: &str| {
        let mut layers = Layers::default();
        layers.file(name, text).and_then(|()| layers.settings()).unwrap()
    };
    let files = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/config")).unwrap().flatten();
    let examples: Vec<_> = files.filter(|file| file.path().extension().is_some_and(|it| it == "toml")).collect();
    assert!(examples.len() >= 2);
    for example in examples {
        load(&example.file_name().to_string_lossy(), &fs::read_to_string(example.path()).unwrap());
    }

    let reference = include_str!("../../config/tidepool.toml");
    assert_eq!(load("the reference", reference), Settings::default());
    // Keys without a default are commented out with no space after the sign.
    let uncommented: Vec<_> = reference
        .lines()
        // It cannot be set together with s3_url.
        .filter(|line| !line.starts_with("#directory"))
        .map(|line| line.strip_prefix('#').filter(|rest| rest.starts_with(char::is_alphabetic)).unwrap_or(line))
        .collect();
    let mut layers = Layers::default();
    layers.file("the reference", &uncommented.join("\n")).unwrap();
    let keys_given = 1 + layers.to_toml().lines().filter(|line| line.contains(" = ")).count();
    let all = serde_json::to_string_pretty(&layers.settings().unwrap()).unwrap();
    assert_eq!(keys_given, all.lines().filter(|line| line.contains("\": ") && !line.ends_with('{')).count());
}

#[test]
fn the_demo_shows_growth_a_move_and_a_shrink_and_leaves_nothing_behind() {
    let scratch = scratch_dir();
    let output = tidepool("demo --json").env("TMPDIR", scratch.path()).output().unwrap();
    let story = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{story}");
    let measured: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(measured["growth"]["to_acu"], 3.0);
    assert!(measured["relief"]["rows_found"].as_u64() > Some(0));
    assert_mentions(story, "Why a move? host-1 is hot");
    assert_eq!((Pid::all_under(scratch.path()), fs::read_dir(scratch.path()).unwrap().count()), (vec![], 0));
}
