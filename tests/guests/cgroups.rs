//! The agent's cgroup code: on this machine, and on pure v2 inside a guest.

use nix::sys::signal::Signal;
use serde_json::json;
use tidepool_cgroups::Disk;
use tidepool_model::Bytes;

use crate::rig::*;
use crate::support::*;

#[test]
fn bounds_follow_capacity_and_no_group_is_left() {
    let mut fleet =
        Fleet::start_with(tidepool("up --hosts 1 --host-acu 4 --acu-memory 512MiB --acu-cpu 0.5"), scratch_dir());
    if !fleet.has_cgroups() {
        return;
    }
    let shop = fleet.api.running("shop", 1.0, 1.0);
    let group = fleet.engine(&shop).cgroup();
    println!("v2: {}", group.is_v2());
    let bounds_disk = group.bounds_disk() && Disk::under(&fleet.dir).is_some();
    println!("disk: {bounds_disk}");
    for acu in [1.0, 2.5, 1.5] {
        fleet.api.change(&shop, json!({"min_acu": acu, "max_acu": acu}));
        fleet.api.wait_for_capacity(&shop, acu);
        let expected = (Bytes::mib(512).times(acu), Some(acu * 0.5));
        until(
            "the bounds",
            || (group.memory_limit().unwrap(), group.cpu_limit().unwrap()),
            |bounds| *bounds == expected,
        );
        until(
            "the disk's bound",
            || disk_limit(&group),
            |text| !bounds_disk || text.contains(&Bytes::mib(64).times(acu).0.to_string()),
        );
        println!("bounded at {acu} ACU");
    }
    assert!(group.held_memory().unwrap() > Bytes::mib(16) && !group.cpu_used().unwrap().is_zero());
    assert_mentions(group.limit_memory(Bytes::mib(8)).unwrap_err(), "still in use");
    assert_eq!((shop.connect().one::<u8>("SELECT 1"), group.out_of_memory_kills().unwrap()), (1, 0));

    fleet.stop(Signal::SIGTERM);
    assert!(!group.directories().iter().any(|dir| dir.parent().unwrap().exists()));
}

#[test]
fn the_same_holds_on_pure_v2_in_a_delegated_group() {
    if image().is_none() {
        return;
    }
    let output = Bare::run_test("bounds_follow_capacity_and_no_group", Memory::Plugged, "", &[]);
    ["v2: true", "disk: true"].into_iter().for_each(|words| assert_mentions(&output, words));
}
