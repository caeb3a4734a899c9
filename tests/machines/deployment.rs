//! docs/deployment.md and the units in config/, followed to the letter.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::process::{Command, Stdio};

use serde_json::{Value, json};
use tidepool_platform::process::ProcessIdentity;
use tidepool_platform::tool;

use crate::chaos::engines;
use crate::rig::*;
use crate::support::*;

/// The machines share two cores.
const SMALL: &str = "acu.memory=512MiB acu.cpu=4 host.acu=4";

/// `rest` is run on the workstation, with the cluster's password and the operator's access.
fn as_client(rig: &Rig, cluster: &Value, rest: &str) -> Command {
    let mut command = rig.one("workstation").shell(&format!(". .tidepool/env\n{rest}"));
    command.envs(["PGPASSWORD", "MYSQL_PWD"].map(|name| (name, cluster["credentials"]["password"].as_str().unwrap())));
    command
}

fn lead_name_to(rig: &Rig, gateway: &Machine) {
    rig.one("workstation").run(&format!("echo {} db.example.com > /etc/hosts", gateway.address));
}

fn runs_installed_program(machine: &Machine, service: &str) -> bool {
    let program = format!("/proc/{}/exe", machine.main(service).pid);
    // One that has been replaced has no name left.
    std::fs::metadata(program).is_ok_and(|program| program.nlink() > 0)
}

#[test]
fn the_guide_gives_a_fleet_that_takes_only_tls_and_upgrades_under_an_open_session() {
    with_fleet(SMALL, |rig| {
        let (steps, apis) = (guide::steps(), rig.apis());
        let mut steps = steps.iter().skip_while(|step| step.heading != FIRST_USE).peekable();
        let request = json!({"name": "blog", "engine": "mariadb", "min_acu": 0.5, "max_acu": 1});
        until("every host", || apis[0].items("/v1/hosts"), |hosts| hosts.len() == rig.all("hosts").len());
        let blog = apis[1].call("POST /v1/clusters", request).ok();
        rig.follow(std::iter::from_fn(|| steps.next_if(|step| step.heading == FIRST_USE)));
        let shop = serde_json::from_str(&rig.one("workstation").run("cat .tidepool/shop.json")).unwrap();
        until("blog", || apis[2].get("/v1/clusters/blog"), |cluster| cluster["status"] == "available");
        for host in apis[0].items("/v1/hosts") {
            assert_eq!((&host["state"], &host["bounds_enforced"]), (&json!("ready"), &json!(true)), "{host}");
        }
        assert_only_tls_is_taken(rig, &shop, &blog);

        let hosts = rig.all("hosts");
        let servers = || engines(&hosts).into_iter().filter(|it| it.is_server).map(|it| it.process).collect::<Vec<_>>();
        let before = servers();
        assert_eq!(before.len(), 2);
        let mut session = as_client(rig, &shop, "tidepool cluster connect shop -- -qAt -v ON_ERROR_STOP=1");
        let mut session = session.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let (mut input, mut output) = (session.stdin.take().unwrap(), BufReader::new(session.stdout.take().unwrap()));
        let mut ask = move |statements: &str| {
            writeln!(input, "{statements};").unwrap();
            output.by_ref().lines().next().expect("the session broke").unwrap()
        };
        assert_eq!(ask("BEGIN; INSERT INTO visits VALUES ('meanwhile'); SELECT COUNT(*) FROM visits"), "5");

        rig.follow(steps);
        for (machines, service) in [("managers", MANAGER), ("gateways", GATEWAY), ("hosts", AGENT)] {
            for machine in rig.all(machines) {
                eventually(&format!("{} to be upgraded", machine.name), || runs_installed_program(&machine, service));
            }
        }
        hosts.iter().for_each(|host| host.restart(AGENT).unwrap());
        assert_eq!(ask("COMMIT; SELECT COUNT(*) FROM visits"), "5");
        drop(ask);
        assert!(session.wait().unwrap().success());
        assert!(before.iter().all(ProcessIdentity::is_alive), "an engine was restarted");

        for gateway in rig.all("gateways") {
            until("the old gateway to end", || gateway.processes(), |all| *all == [gateway.main(GATEWAY)]);
        }
        write_through_each_gateway(rig, &shop, &blog);
        assert_eq!(
            output_of(&mut as_client(rig, &blog, "tidepool cluster connect blog -- -Ne 'SELECT COUNT(*) FROM visits'")),
            "4"
        );
    });
}

/// `cluster connect` requires TLS, and verifies the certificate.
fn write_through_each_gateway(rig: &Rig, shop: &Value, blog: &Value) {
    let write = "CREATE TABLE IF NOT EXISTS visits (gateway TEXT); INSERT INTO visits VALUES ('again')";
    for gateway in rig.all("gateways") {
        lead_name_to(rig, &gateway);
        output_of(&mut as_client(rig, shop, &format!("tidepool cluster connect shop -- -c \"{write}\"")));
        output_of(&mut as_client(rig, blog, &format!("tidepool cluster connect blog -- -e \"{write}\"")));
    }
}

fn assert_only_tls_is_taken(rig: &Rig, shop: &Value, blog: &Value) {
    write_through_each_gateway(rig, shop, blog);
    for Machine { address, .. } in rig.all("gateways").iter().map(AsRef::as_ref) {
        let [shop_port, blog_port] = [shop, blog].map(|cluster| &cluster["endpoint"]["port"]);
        let psql = format!("PGSSLMODE=disable psql -h {address} -p {shop_port} -U app -c 'SELECT 1' app");
        let mariadb = format!("mariadb --no-defaults --skip-ssl -h {address} -P {blog_port} -u app -e 'SELECT 1' app");
        assert_mentions(complaint_of(&mut as_client(rig, shop, &psql)), "FATAL");
        let refusal = complaint_of(&mut as_client(rig, blog, &mariadb));
        assert!(["ERROR 1045", "ERROR 3159"].iter().any(|it| refusal.contains(it)), "{refusal}");
    }
    for (machines, port) in [("managers", 7400), ("hosts, gateways", 7401)] {
        for machine in rig.all(machines) {
            let plain = Api::new(&format!("http://{}:{port}", machine.address), "");
            plain.fetch("/metrics").refused(400, "tls_required", "https://");
        }
    }
    let store = format!("PGSSLMODE=disable psql -w -h {} -U tidepool tidepool", rig.one("store").address);
    assert_mentions(complaint_of(&mut rig.one("manager-1").shell(&store)), "no pg_hba.conf entry");
}

#[test]
fn systemd_finds_no_fault_in_the_units() {
    // Not `given`: CI need not have systemd.
    let Some(analyze) = tool::find("systemd-analyze") else {
        writeln!(std::io::stderr(), "SKIPPED the check of the units: it needs systemd-analyze").ok();
        return;
    };
    let dir = tempfile::tempdir().unwrap();
    for name in [MANAGER, INSTANCES, AGENT, GATEWAY].map(|name| format!("{name}.service")) {
        let text = std::fs::read_to_string(format!("{}/config/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap();
        // It looks for the program.
        std::fs::write(dir.path().join(&name), text.replace("/usr/local/bin/tidepool", "/bin/true")).unwrap();
        let output = Command::new(&analyze).arg("verify").arg(dir.path().join(&name)).output().unwrap();
        let complaints = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success() && !complaints.contains(&name), "{complaints}");
    }
}
