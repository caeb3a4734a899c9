//! The gateway holds connections, refuses them with a reason, has peers, and upgrades.

use std::io::Read;
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::symlink;
use std::os::unix::net::UnixDatagram;
use std::path::Path;
use std::process::Command;

use nix::sys::signal::Signal;
use serde_json::json;

use crate::support::*;

/// Of a gateway beside the one that `up` runs.
const SECOND: &str = "127.0.0.2";

fn through_second(database: &Database) -> Session {
    let options = mysql::OptsBuilder::new().ip_or_hostname(Some(SECOND)).tcp_port(database.port).prefer_socket(false);
    let options = options.user(Some(&database.username)).pass(Some(&database.password));
    let options = options.db_name(Some(&database.schema)).read_timeout(Some(std::time::Duration::from_secs(90)));
    Session::MariaDb(mysql::Conn::new(options).unwrap())
}

/// The process that serves from this state directory.
fn holder(dir: &Path) -> Option<Pid> {
    std::fs::read_to_string(dir.join("lock")).ok()?.trim().parse().ok().map(Pid)
}

#[test]
fn connections_made_before_the_engine_runs_are_all_served() {
    let fleet = Fleet::start("--hosts 1 --host-acu 4");
    fleet.api.call("POST /v1/hosts/host-1/cordon", json!({})).ok();
    let shop = fleet.api.create("shop", 1.0, 1.0);
    let metrics_url = fleet.api.gateways()[0]["metrics_url"].as_str().unwrap().to_owned();
    std::thread::scope(|scope| {
        let clients: Vec<_> = (0..40).map(|_| scope.spawn(|| shop.connect().one::<u8>("SELECT 7"))).collect();
        let held = format!("tidepool_gateway_held_connections{{cluster_id=\"{}\"}} 40", shop.id);
        until("all to be held", || fleet.api.fetch(&metrics_url).text, |metrics| metrics.contains(&held));
        fleet.api.call("POST /v1/hosts/host-1/uncordon", json!({})).ok();
        assert!(clients.into_iter().all(|client| client.join().unwrap() == 7));
    });
}

#[test]
fn past_the_deadline_a_client_is_told_why() {
    let fleet = Fleet::start("--hosts 1 --host-acu 1 --set gateway.hold_deadline=1s");
    let too_large = fleet.api.create("too-large", 2.0, 2.0);
    assert_mentions(too_large.try_connect().err().unwrap(), "did not become available within 1s");
}

#[test]
fn past_the_limit_of_held_connections_a_client_is_told_why() {
    let fleet = Fleet::start("--hosts 1 --host-acu 1 --set gateway.max_held=2");
    let too_large = fleet.api.create("too-large", 2.0, 2.0);
    let metrics_url = fleet.api.gateways()[0]["metrics_url"].as_str().unwrap().to_owned();
    let held = |count| {
        fleet
            .api
            .fetch(&metrics_url)
            .text
            .contains(&format!("held_connections{{cluster_id=\"{}\"}} {count}", too_large.id))
    };
    let waiting = [(); 2].map(|()| TcpStream::connect(("127.0.0.1", too_large.port)).unwrap());
    eventually("both to be held", || held(2));
    assert_mentions(too_large.try_connect().err().unwrap(), "2 connections are already waiting");
    drop(waiting);
    eventually("those who left to be forgotten", || held(0));
}

#[test]
fn one_clients_failed_logins_block_nobody() {
    let fleet = Fleet::start("--hosts 1 --host-acu 4");
    let shop = fleet.api.running("shop", 2.0, 2.0);
    let guesser = Database { password: "guess".into(), ..shop.clone() };
    // MariaDB's default blocks an address after 100 broken handshakes.
    for _ in 0..120 {
        TcpStream::connect(("127.0.0.1", shop.port)).unwrap().read_exact(&mut [0; 4]).unwrap();
        assert_mentions(guesser.try_connect().err().unwrap(), "Access denied");
    }
    // It never blocks loopback, so also check that it keeps no count for the addresses of real gateways.
    let counting = "SELECT @@host_cache_size, @@skip_name_resolve";
    assert_eq!(shop.connect().one::<(u32, bool)>(counting), (0, true));
}

#[test]
fn a_port_that_another_program_took_is_named_and_then_taken_back() {
    let mut fleet = Fleet::start("--hosts 1 --host-acu 4");
    let shop = fleet.api.running("shop", 0.5, 1.0);
    fleet.stop(Signal::SIGTERM);
    let squatter = TcpListener::bind(("127.0.0.1", shop.port)).unwrap();
    fleet.start_again("");

    fleet.api.wait_for_capacity(&shop, 0.5);
    let cluster = fleet.api.cluster(&shop);
    assert_eq!(cluster["status"], "unavailable");
    assert_mentions(&cluster["pending_changes"], &format!("port {} is already in use", shop.port));
    drop(squatter);
    eventually("the endpoint to serve", || shop.try_connect().is_ok());
}

#[test]
fn a_further_gateway_group_takes_over_when_ports_run_out() {
    // Between the ranges that other tests' fleets pick from.
    let free = |ports: std::ops::Range<u16>| {
        ports.into_iter().find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).unwrap()
    };
    let ports = [free(18_000..18_500), free(18_500..19_000)];
    let group =
        |name, port| format!("--set endpoints.{name}.first_port={port} --set endpoints.{name}.last_port={port}");
    let fleet = Fleet::start(&format!("--hosts 1 --host-acu 4 {} {}", group("a", ports[0]), group("b", ports[1])));

    let clusters = ["first", "second"].map(|name| fleet.api.create(name, 0.5, 1.0));
    assert_eq!(clusters.each_ref().map(|cluster| cluster.port), ports);
    assert_eq!(clusters[1].connect().one::<u8>("SELECT 1"), 1);
    let third = json!({"name": "third", "engine": "mariadb", "min_acu": 0.5, "max_acu": 1});
    fleet.api.call("POST /v1/clusters", third).refused(409, "no_free_port", "endpoints");
}

#[test]
fn a_second_gateway_serves_the_same_cluster_and_carries_on_alone() {
    let fleet = Fleet::roomy("--hosts 1 --host-acu 4");
    let shop = fleet.api.running_with("shop", MariaDb, json!({"readers": 1}));
    let readers = fleet.api.reader_endpoint(&shop);
    let _second = fleet.site().gateway("second", &format!("--set gateway.bind={SECOND}"));
    let mut session = through_second(&shop);
    shop.connect().run("CREATE TABLE orders (id INT)");

    fleet.begin_outage("gateway --group");
    assert!(shop.try_connect().is_err());
    session.run("INSERT INTO orders VALUES (7)");
    let on_a_reader = || through_second(&readers).try_one::<(bool, u8)>("SELECT @@read_only, id FROM orders");
    until("replication to go through the second gateway", on_a_reader, |seen| *seen == Ok((true, 7))).unwrap();
    assert_eq!(fleet.api.cluster(&shop)["status"], "available");
    fleet.end_outage();
}

#[test]
fn an_upgrade_refuses_nobody_and_a_broken_one_changes_nothing() {
    let fleet = Fleet::roomy("--hosts 1 --host-acu 4");
    let shop = fleet.api.running("shop", 0.5, 1.0);
    let (program, notices) = (fleet.scratch().join("tidepool"), fleet.scratch().join("notify"));
    let install = |target: &Path| {
        std::fs::remove_file(&program).ok();
        symlink(target, &program).unwrap();
    };
    let (working, systemd) = (tidepool("").get_program().to_owned(), UnixDatagram::bind(&notices).unwrap());
    install(working.as_ref());
    let mut command = Command::new(&program);
    command.args(["gateway", "--id", "second", "--set", &format!("gateway.bind={SECOND}")]);
    command.env("NOTIFY_SOCKET", &notices);
    let mut gateway = fleet.site().gateway_with(command, "second");
    let (old, mut session) = (gateway.pid(), through_second(&shop).begin_work());

    install("/bin/false".as_ref());
    old.signal(Signal::SIGHUP);
    until("the upgrade to fail", || gateway.output(), |log| log.contains("the new process ended (exit status: 1)"));
    assert_eq!(holder(&gateway.dir), Some(old));

    install(working.as_ref());
    let greets = || TcpStream::connect((SECOND, shop.port)).unwrap().read_exact(&mut [0; 4]).unwrap();
    old.signal(Signal::SIGHUP);
    eventually("the handover", || {
        (0..20).for_each(|_| greets());
        gateway.output().contains("a new process serves")
    });
    let new = holder(&gateway.dir).unwrap();
    assert_eq!(old.children(), [new]);
    let mut notice = [0; 100];
    systemd.set_nonblocking(true).unwrap();
    let last = std::iter::from_fn(|| systemd.recv(&mut notice).ok()).last().unwrap();
    assert_mentions(String::from_utf8_lossy(&notice[..last]), &format!("MAINPID={}\nREADY=1", new.0));

    let mut later = through_second(&shop);
    session.assert_work_goes_on();
    drop(session);
    eventually("the old process to end", || gateway.daemon.has_ended());
    assert!(gateway.daemon.end(Signal::SIGTERM).success());
    assert_eq!(later.one::<u8>("SELECT 1"), 1);

    new.signal(Signal::SIGHUP);
    until("a second handover", || gateway.output(), |log| log.matches("a new process serves").count() == 2);
    assert_eq!(later.one::<u8>("SELECT 2"), 2);
    new.signal(Signal::SIGTERM);
    eventually("SIGTERM to end the draining", || !new.is_alive());
    assert_eq!(through_second(&shop).one::<u8>("SELECT 3"), 3);
    let newest = holder(&gateway.dir).unwrap();
    gateway.daemon.dismiss();
    eventually("the newest to end with its supervisor", || !newest.is_alive());
}

#[test]
fn up_follows_its_gateway_through_an_upgrade() {
    let mut fleet = Fleet::start("--hosts 1 --host-acu 1 --set gateway.hold_deadline=1s");
    let too_large = fleet.api.create("too-large", 2.0, 2.0);
    let old = fleet.part("gateway --group");
    old.signal(Signal::SIGHUP);
    eventually("the old process to end", || !old.is_alive());
    assert_mentions(too_large.try_connect().err().unwrap(), "did not become available");
    assert!(!fleet.output().contains("restarting"), "{}", fleet.output());
    fleet.stop(Signal::SIGTERM);
}
