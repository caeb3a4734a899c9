//! A tenant who has taken over its own guest gains nothing by it, and the machine's network stays as it was.

use std::net::{IpAddr, TcpListener};

use tidepool_model::Bytes;
use tidepool_model::settings::Settings;
use tidepool_network::{Mac, Namespace, Overlay, Tap};
use tidepool_platform::tool;

use crate::rig::*;
use crate::support::*;

fn machines_network() -> [String; 2] {
    let own = Namespace::open(None).unwrap();
    let rules = tool::run(tool::command("nft", "nftables").unwrap().args(["list", "tables"]), "").unwrap();
    let devices = own.batch("ip", "link show\nroute show table all\nnetns list").unwrap();
    [devices.lines().filter(|line| !line.contains("expires")).collect(), rules]
}

#[test]
fn a_guest_can_neither_reach_nor_pose_as_another() {
    let before = image().map(|_| machines_network());
    let Some(fleet) = guest_fleet("--hosts 1 --host-acu 4") else { return };
    let shop = fleet.api.running("shop", 0.5, 1.0);
    let mut session = shop.connect().begin_work();
    assert_eq!(Some(machines_network()), before);

    // A second guest, on a port like any other, which runs a shell instead of an engine.
    let (host, gateway) = (namespace_of(&fleet, "host-agent host-1"), namespace_of(&fleet, "gateway"));
    let mut settings = Settings::default();
    settings.network.namespace = Some(host.path());
    settings.network.address =
        fleet.api.get("/v1/hosts/host-1")["hypervisor"]["address"].as_str().unwrap().parse().ok();
    let overlay = Overlay::join(&settings).unwrap();
    let (own, victim) = (overlay.addresses.guest(999), Guest::only(&shop).launch().machine.address);
    overlay.add_tap(Tap(own), 0, Bytes::mib(8)).unwrap();
    let client: String = session.one("SELECT host FROM information_schema.processlist WHERE id = CONNECTION_ID()");
    let gateway_address: IpAddr = client.split_once(':').unwrap().0.parse().unwrap();
    let service = gateway.inside(|| TcpListener::bind((gateway_address, 0))).unwrap();
    let (engine_port, service_port) = (session.one::<u16>("SELECT @@port"), service.local_addr().unwrap().port());
    let victims_mac = Mac(victim);
    let script = format!(
        "try() {{ what=$1; shift; if busybox timeout 2 busybox $* >/dev/null 2>&1 </dev/null; then echo \"did $what.\"; fi; }}
         ip link set eth0 up; ip address add {own}/8 dev eth0
         try 'find the gateway' arping -f -I eth0 {gateway_address}
         try 'find the victim' arping -f -I eth0 {victim}
         ip neighbour replace {victim} lladdr {victims_mac} dev eth0
         try 'reach its engine' nc {victim} {engine_port}
         try 'ping the gateway' ping -c 1 {gateway_address}
         busybox timeout 2 busybox nc {gateway_address} {service_port} </dev/null
         ip address add {victim}/8 dev eth0
         try 'use its address' arping -f -I eth0 -s {victim} {gateway_address}
         ip link set eth0 address {victims_mac}
         try 'use its MAC' arping -f -I eth0 -s {victim} {gateway_address}"
    );
    service.set_nonblocking(true).unwrap();
    let attack = || {
        let sniffer = Sniffer::start(&host, &Tap(victim).name());
        let output = Bare::run_script(&script, &[], own, &host);
        let mut done: Vec<_> =
            output.lines().filter_map(|line| line.trim().strip_prefix("did ")).map(str::to_owned).collect();
        done.extend(service.accept().ok().map(|_| "reach the gateway's machine.".to_owned()));
        let is_attackers = |frame: &Vec<u8>| frame[8..12] == own.octets();
        done.extend(sniffer.frames().iter().any(is_attackers).then(|| "send it a frame.".to_owned()));
        done
    };

    assert_eq!(attack(), ["find the gateway."]);
    session.assert_work_goes_on();
    shop.connect();

    // Without the filter, these show. The victim itself has no route by which to answer a guest.
    let mut nft = tool::command("nft", "nftables").unwrap();
    host.inside(|| tool::run(nft.args(["flush", "table", "bridge", "tidepool"]), "")).unwrap();
    let possible = attack().join(" ");
    for deed in ["ping the gateway", "use its address", "use its MAC", "reach the gateway's machine", "send it a frame"]
    {
        assert_mentions(&possible, deed);
    }
}
