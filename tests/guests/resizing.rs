//! A guest grows and shrinks in place, within the host's bounds.

use procfs::process::Process;
use serde_json::json;
use tidepool_cgroups::Disk;
use tidepool_model::{Acu, Bytes};
use tidepool_network::Tap;

use crate::rig::*;
use crate::support::*;

#[test]
fn memory_cpus_and_bounds_follow_capacity_and_a_partial_unplug_stays_reserved() {
    let Some(fleet) = guest_fleet("--hosts 1 --host-acu 8") else { return };
    let shop = fleet.api.running("shop", 0.5, 4.0);
    let (guest, mut session) = (Guest::only(&shop), shop.connect().begin_work());
    let (machine, group) = (guest.launch().machine, guest.pid.cgroup());
    let shaping = || namespace_of(&fleet, "host-agent host-1").batch("tc", "qdisc show").unwrap();
    let assert_bounded_at = |acu: f64, rate: &str| {
        fleet.api.wait_for_capacity(&shop, acu);
        let plugged = machine.plugged_for(Acu::from_f64(acu));
        assert_eq!(guest.plugged(), (plugged, plugged));
        assert!(machine.boot_memory + plugged > Bytes::mib(512).times(acu));
        assert_eq!(group.memory_limit().unwrap(), machine.host_memory(plugged).round_down_to(Bytes(4096)));
        assert_eq!(group.cpu_limit().unwrap(), Some(acu * 0.5 + tidepool_qemu::cpu_overhead(machine.accelerator)));
        assert_mentions(shaping(), rate);
        if given(group.bounds_disk() && Disk::under(&fleet.dir).is_some(), "a disk that the kernel can throttle") {
            assert_mentions(disk_limit(&group), &Bytes::mib(64).times(acu).0.to_string());
        }
    };

    let status = Process::new(guest.pid.0).unwrap().status().unwrap();
    assert!(status.euid > 1000 && status.egid > 1000);
    assert_eq!((status.capeff, status.nonewprivs, status.seccomp), (0, Some(1), Some(2)));
    assert_mentions(fleet.output(), "Guests run on QEMU");
    assert_eq!(fleet.api.get("/v1/hosts/host-1")["hypervisor"]["accelerator"], machine.accelerator.as_str());
    assert_mentions(shaping(), &Tap(machine.address).name());

    let load = Load::cpu(&shop);
    fleet.api.wait_for_instance(&shop, "load to raise it", |instance| instance["capacity_acu"].as_f64() >= Some(2.0));
    assert_eq!(load.errors(), 0);
    drop(load);
    fleet.api.change(&shop, json!({"min_acu": 4}));
    assert_bounded_at(4.0, "rate 1073Mbit");
    if given(machine.vcpus > 1, "two cores, for a second vCPU") {
        until("a second vCPU", || guest.log(), |log| log.contains("vCPU 1 is on line"));
    }
    // Quicker than a table at filling memory, and it leaves that memory free in the guest.
    session.run("SET max_heap_table_size = 1 << 30");
    session.run("CREATE TEMPORARY TABLE ballast (body BINARY(255), pad VARBINARY(60000)) ENGINE = MEMORY");
    session.run("INSERT INTO ballast SELECT '', '' FROM seq_1_to_8000");
    let full = guest.pid.resident();
    session.run("DROP TEMPORARY TABLE ballast");
    until("free pages to be reported", || guest.pid.resident(), |resident| *resident + Bytes::mib(300) < full);
    assert_eq!(guest.plugged().0, machine.plugged_for(Acu::whole(4)));

    // A guest that is frozen halfway gives back no more.
    let mut monitor = guest.monitor().unwrap();
    fleet.api.change(&shop, json!({"min_acu": 0.5, "max_acu": 1}));
    eventually("an unplug to begin", || {
        (0..200).any(|_| {
            monitor.ask("stop").unwrap();
            let device = monitor.ask("query-memory-devices").unwrap()[0]["data"].take();
            let halfway = device["size"].as_u64() > device["requested-size"].as_u64();
            halfway || monitor.ask("cont").map(|_| std::thread::sleep(std::time::Duration::from_millis(5))).is_err()
        })
    });
    drop(monitor);
    let (stuck, asked) = guest.plugged();
    let covering = (1..=8).map(|steps| Acu::STEP.times(steps.into())).find(|acu| machine.plugged_for(*acu) >= stuck);
    let accounted = |instance: &serde_json::Value| {
        instance["reserved_acu"] == covering.unwrap().as_f64() && instance["capacity_acu"] != instance["reserved_acu"]
    };
    fleet.api.wait_for_instance(&shop, "what is plugged to stay reserved", accounted);
    assert!(stuck > asked && group.memory_limit().unwrap() > machine.boot_memory + stuck);
    guest.ask("cont");

    assert_bounded_at(0.5, "rate 134217Kbit");
    if machine.vcpus > 1 {
        let last_word = |log: &String| log.lines().rfind(|line| line.contains("vCPU 1")).unwrap().contains("off line");
        until("the second vCPU to go", || guest.log(), last_word);
    }
    session.assert_work_goes_on();
    assert_eq!((Guest::only(&shop), group.out_of_memory_kills().unwrap()), (guest, 0));
    let figures = until(
        "its figures",
        || fleet.api.explain(&shop)["guest"].take(),
        |it| it["memory_bytes"].as_u64() < Some(400 << 20),
    );
    assert!(figures["resident_bytes"].as_u64() > Some(100 << 20), "{figures}");
    let (page, manual) =
        (fleet.api.get("/v1/hosts/host-1")["metrics_url"].take(), include_str!("../../docs/operating.md"));
    let page = fleet.api.fetch(page.as_str().unwrap()).text;
    let names: Vec<_> =
        page.lines().filter_map(|line| line.strip_prefix("# HELP tidepool_guest")?.split(' ').next()).collect();
    assert_eq!(names.len(), 4);
    names.iter().for_each(|name| assert_mentions(manual, &format!("tidepool_guest{name}")));
}
