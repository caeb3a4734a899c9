//! Hosts that were set up one by one, and hosts that lack something.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use serde_json::{Value, json};
use tidepool_model::settings::Network;
use tidepool_network::Switch;
use tidepool_platform::tool;
use tidepool_qemu::image::Images;

use crate::rig::*;
use crate::support::*;

#[test]
fn a_host_with_another_image_fetches_the_guests_own_and_a_gateway_can_share_a_host() {
    let Some(root) = image() else { return };
    let (scratch, mut switch) = (scratch_dir(), Switch::new(&Network::default()).unwrap());
    let _logs = LogsOnFailure(scratch.path());
    let [first, second] = [(); 2].map(|()| switch.add_machine().unwrap());
    // From the same packages it makes a root of its own, which differs at least in its times.
    let (other_images, base) = (scratch.path().join("images"), Images::new(&qemu_settings()).unwrap().base());
    fs::create_dir_all(other_images.join(base.file_name().unwrap())).unwrap();
    for name in ["vmlinuz", "initrd", "root.img", "mariadb.version", "postgres.version"] {
        std::os::unix::fs::symlink(base.join(name), other_images.join(base.file_name().unwrap()).join(name)).unwrap();
    }

    let manager = Manager::start(&scratch.path().join("manager"), "--set acu.cpu=0.5");
    let (site, api) = (Site::of([&manager], scratch.path()), &manager.api);
    let member = |words: &str, (namespace, address): &(tidepool_network::Namespace, _)| {
        let mut command = with_images(&format!(
            "{words} --set host.driver=qemu --set host.acu=4 --set host.storage_domain=shared \
             --set gateway.hold_deadline=90s --set network.address={address} --set network.namespace={}",
            namespace.path().display()
        ));
        command.arg("--set").arg(format!("host.volumes={}", scratch.path().join("volumes").display()));
        command
    };
    let mut with_other_images = member("host-agent --id second", &second);
    with_other_images.arg(format!("--set=qemu.images={}", other_images.display()));
    let _parts = [
        site.gateway_with(member("gateway --id gateway", &first), "gateway"),
        site.host_with(member("host-agent --id first", &first), "first"),
        site.host_with(with_other_images, "second"),
    ];
    for host in ["first", "second"] {
        api.wait_for_host(host, "ready");
    }
    let shop = api.running("shop", 1.0, 1.0);
    let mut session = shop.connect().begin_work();

    let fetched = other_images.join(root.file_name().unwrap());
    assert!(!fetched.exists());
    for host in ["second", "first"] {
        let moved = move_live(api, &shop);
        assert_eq!([&moved["phase"], &moved["to"]], ["completed", host], "{moved}");
        session.assert_work_goes_on();
    }
    assert!(fetched.exists());
}

#[test]
fn a_qemu_that_is_too_old_to_migrate_is_refused_for_that() {
    if image().is_none() {
        return;
    }
    // Where a guest's own user can run it. Only its version is pretended.
    let dir = tempfile::Builder::new().permissions(Permissions::from_mode(0o755)).tempdir_in("/var/tmp").unwrap();
    let (old, real) = (dir.path().join("qemu"), tool::find(qemu_settings().program).unwrap());
    let script = format!(
        "#!/bin/sh\n[ $1 = --version ] && exec echo QEMU emulator version 7.2.19\nexec {} \"$@\"\n",
        real.display()
    );
    // By another process: a file that this one had open for writing could be held open by another test's fork.
    tool::run(Command::new("install").arg("/dev/stdin").arg(&old), &script).unwrap();
    let setting = format!("--set qemu.program={}", old.display());
    let doctor = with_images(&format!("doctor --driver qemu {setting}")).output().unwrap();
    assert_mentions(String::from_utf8_lossy(&doctor.stdout), "QEMU 7.2.19 is too old to migrate safely");

    let fleet = guest_fleet(&format!("--hosts 2 --host-acu 4 {setting}")).unwrap();
    assert_mentions(&fleet.api.get("/v1/hosts/host-1")["warnings"], "too old to migrate safely");
    let shop = fleet.api.running("shop", 0.0, 1.0);
    shop.connect().run("CREATE TABLE kept (id INT); INSERT INTO kept VALUES (7)");
    fleet.api.migrate(&shop, json!({})).refused(409, "no_destination", "too old to migrate safely");
    assert_eq!(fleet.api.migrate(&shop, json!({"force": true})).ok()["live"], false);
    assert_eq!(fleet.api.wait_for_move()["phase"], "completed");
    assert_eq!(shop.connect().one::<u8>("SELECT id FROM kept"), 7);

    fleet.api.change(&shop, json!({"auto_pause_seconds": 5}));
    fleet.api.wait_for_instance(&shop, "a pause", |instance| instance["state"] == "paused");
    assert!(!fleet.volume(&shop).join("memory").exists());
    assert_eq!(fleet.api.events(&shop, "engine_killed"), [] as [Value; 0]);
}

#[test]
fn what_is_missing_is_named_before_anything_is_made() {
    let scratch = scratch_dir();
    let dir = scratch.path().join("fleet");
    let cases = [
        ("qemu.program=/nowhere/qemu", "/nowhere/qemu is not installed: install the package qemu-system-x86"),
        ("qemu.program=/bin/true", "is not QEMU for x86-64"),
        ("qemu.accelerator=xen", "qemu.accelerator"),
        ("qemu.cpu=host,migratable=off", "qemu.cpu must be the name of one of QEMU's CPU models"),
        ("qemu.volume_size=1MiB", "qemu.volume_size must be 1.0 GiB to"),
        ("qemu.debian_mirror=--hook-dir=/tmp", "qemu.debian_mirror must be the URL"),
        ("network.guests=10.200.0.0", "network.guests must be the first address of a /11"),
    ];
    for (setting, cause) in cases {
        let doctor = tidepool(&format!("doctor --driver qemu --set {setting}")).output().unwrap();
        let up = tidepool(&format!("up --driver qemu --set {setting} --dir")).arg(&dir).output().unwrap();
        for output in [doctor, up] {
            assert_eq!(output.status.code(), Some(1), "{setting}");
            assert_mentions(String::from_utf8_lossy(&output.stderr), cause);
        }
        assert!(!dir.exists());
    }
}
