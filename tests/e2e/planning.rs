//! `tidepool plan`, from a trace and from a live fleet.

use std::fs;
use std::path::Path;
use std::process::Output;

use serde_json::{Value, json};

use crate::support::*;

const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/trace.csv");

fn plan(flags: &str, dir: &Path) -> Output {
    tidepool(&format!("plan {flags} --trace")).arg(EXAMPLE).current_dir(dir).output().unwrap()
}

#[track_caller]
fn text(output: Output) -> String {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn a_trace_gives_a_plan_that_a_simulation_bears_out_as_a_table_a_sheet_and_a_page() {
    let dir = scratch_dir();
    let flags = "--days 0.5 --in-place 99.5% --shape small=64@1 --shape large=128@1.9 --lose-hosts 1 --growth 50%";
    let answer: Value =
        serde_json::from_str(&text(plan(&format!("{flags} --json --html p.html --csv p.csv"), dir.path()))).unwrap();
    let options = answer["options"].as_array().unwrap();
    let cheapest = &options[usize::from(options[1]["monthly_cost"].as_f64() < options[0]["monthly_cost"].as_f64())];
    assert_eq!((&answer["recommended_hosts"], &answer["shape"]), (&cheapest["recommended_hosts"], &cheapest["shape"]));
    let serving = cheapest["serving_hosts"].as_u64().unwrap();
    assert_eq!((options.len(), &answer["recommended_hosts"]), (4, &json!(serving + 1)));

    let mut simulate =
        tidepool(&format!("simulate --days 0.5 --json --hosts {serving} --host-acu {} --trace", cheapest["host_acu"]));
    let simulated: Value = serde_json::from_str(&text(simulate.arg(EXAMPLE).output().unwrap())).unwrap();
    assert!(simulated["in_place_ratio"].as_f64().unwrap() >= 0.995);
    assert_eq!(
        [&answer["instances"], &answer["lower_bound_hosts"]],
        [&simulated["instances"], &simulated["lower_bound_hosts"]]
    );

    let [page, sheet] = ["p.html", "p.csv"].map(|name| fs::read_to_string(dir.path().join(name)).unwrap());
    assert!(sheet.lines().count() == 5 && sheet.contains("\"50% growth\",\"large\",128,"), "{sheet}");
    assert_mentions(&page, "still holds with 1 host lost");
    assert!(page.contains("<svg") && !["src=", "href=", "url("].iter().any(|link| page.contains(link)));
    let table = text(plan("--days 0.1", dir.path()));
    assert_mentions(&table, "none: a forecast needs 10 days of unbroken history");
    assert_mentions(&table, "as it is  256 ACU");
}

#[test]
fn a_bad_question_names_its_flag_and_spoils_no_file() {
    let dir = scratch_dir();
    fs::write(dir.path().join("kept.csv"), "before").unwrap();
    let cases = [
        ("--growth 1.5", "write it with its sign, like 30%"),
        ("--in-place 99.9", "write it like 99.9% or 0.999"),
        ("--in-place 101%", "--in-place must be 0.5 to 1"),
        ("--shape a=256@$4", "no currency"),
        ("--shape a=256@4 --shape b=128", "the price per hour of --shape must be given for every shape or for none"),
        ("--host-acu 0", "--host-acu must be"),
        ("--new-tenant 3x300", "--new-tenant must be"),
        ("--failure-domains 1", "--failure-domains must be 2 to"),
        ("--days NaN", "--days must be above 0"),
        ("--html kept.csv", "--html and --csv name the same file"),
        ("--html nowhere/p.html", "cannot write nowhere/p.html"),
        ("--html new.html --copies 0", "--copies must be"),
    ];
    for (flags, cause) in cases {
        let output = plan(&format!("{flags} --csv kept.csv"), dir.path());
        assert!(!output.status.success() && output.stdout.is_empty(), "{flags}");
        assert_mentions(String::from_utf8_lossy(&output.stderr), cause);
    }
    assert_eq!(fs::read_to_string(dir.path().join("kept.csv")).unwrap(), "before");
    assert_eq!(dir.path().read_dir().unwrap().count(), 1);
    for (words, cause) in [("plan", "give --trace, or a fleet to ask"), ("plan --copies 2", "--trace")] {
        assert_mentions(String::from_utf8_lossy(&tidepool(words).output().unwrap().stderr), cause);
    }
}

#[test]
fn a_live_fleet_plans_from_its_own_history() {
    let fleet = Fleet::start("--hosts 3 --host-acu 4");
    let api = &fleet.api;
    assert_mentions(String::from_utf8_lossy(&fleet.command("plan").stderr), "no instance has run");
    let databases = ["first", "second"].map(|name| api.running(name, 2.5, 4.0));
    for database in &databases {
        eventually("its metering", || !api.items(&format!("/v1/clusters/{}/usage", database.id)).is_empty());
    }
    let plan = fleet.command_json("plan --new-tenant 1x3.5");
    let hosts = |option: &Value| {
        ["lower_bound_hosts", "recommended_hosts", "at_maximum_hosts"].map(|it| option[it].as_u64().unwrap())
    };
    assert_eq!([&plan["options"][0], &plan["options"][1]].map(hosts), [[2, 2, 2], [3, 3, 3]]);
    assert_eq!((&plan["instances"], &plan["shape"], &plan["forecast"]), (&json!(2), &json!("4 ACU"), &Value::Null));

    let ask = |request| api.call("POST /v1/plans", request);
    let path = |begun: Value| format!("/v1/plans/{}", begun["id"].as_str().unwrap());
    let made = path(ask(json!({"shapes": [{"name": "=big", "acu": 8, "price_per_hour": 2}]})).ok());
    assert_eq!(
        until("the plan", || api.get(&made), |it| it["state"] == "done")["plan"]["options"][0]["monthly_cost"],
        1460.0
    );
    assert_mentions(api.fetch(&format!("{made}?format=csv")).text, "\"'=big\",8,2,");
    assert_mentions(api.fetch(&format!("{made}?format=html")).text, "<h1>1 host of =big, at 1,460 a month</h1>");

    let slow = json!({"what_ifs": vec![json!({"new_tenant": {"instances": 500, "acu": 2}}); 12]});
    let running = path(ask(slow).ok());
    ask(json!({})).refused(409, "plan_running", &running);
    api.fetch(&format!("{running}?format=csv")).refused(409, "plan_not_done", "running");
    api.call(&format!("DELETE {running}"), json!({})).ok();
    assert_eq!(until("it to end", || api.get(&running), |it| it["state"] == "failed")["error"], "it was cancelled");

    ask(json!({"what_ifs": [{"growth": -1}]})).refused(422, "invalid_field", "what_ifs[0].growth must be");
    ask(json!({"trace": "file.csv"})).refused(422, "invalid_field", "unknown field `trace`");
    let tenant = api.with_token(api.call("POST /v1/tenants", json!({"name": "acme"})).ok()["token"].as_str().unwrap());
    for route in ["POST /v1/plans", &format!("GET {made}"), "GET /v1/fleet-size"] {
        assert_eq!(tenant.call(route, json!({})).status, 403, "{route}");
    }
}
