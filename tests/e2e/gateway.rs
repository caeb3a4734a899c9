//! The gateway holds connections, and refuses them with a reason.

use std::io::Read;
use std::net::{TcpListener, TcpStream};

use nix::sys::signal::Signal;
use serde_json::json;

use crate::support::*;

#[test]
fn connections_made_before_the_engine_runs_are_all_served() {
    let fleet = Fleet::start("--hosts 1 --host-acu 4");
    fleet.api.call("POST /v1/hosts/host-1/cordon", json!({})).ok();
    let shop = fleet.api.create("shop", 1.0, 1.0);
    let metrics_url = fleet.api.items("/v1/gateways")[0]["metrics_url"].as_str().unwrap().to_owned();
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
    let metrics_url = fleet.api.items("/v1/gateways")[0]["metrics_url"].as_str().unwrap().to_owned();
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
    // Below the ports that other tests' fleets pick from.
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
