//! Brings a guest up: from its saved memory if that can be done, and otherwise by a boot.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{OpenOptionsExt, chown};
use std::path::Path;

use tidepool_instance_manager::engine::Installation;
use tidepool_instance_manager::{Plan, guest};
use tidepool_model::protocol::host::{Assignment, Rules};
use tidepool_model::{Acu, Bytes};
use tidepool_network::Tap;
use tidepool_platform::stored::{self, Stored};
use tidepool_platform::{Doing, tool};
use tidepool_qemu::launcher::Launch;
use tidepool_qemu::{DISK_FILE, Machine, Monitor, image, saved};

use super::QemuDriver;
use crate::driver::{Bounds, Driver, release};

impl QemuDriver {
    pub(super) fn restore_or_boot(
        &self,
        assignment: &Assignment,
        rules: &Rules,
        capacity: Acu,
        bounds: Bounds,
    ) -> io::Result<Option<String>> {
        let instance = &assignment.instance;
        // Held until the guest runs. From then on QEMU's own lock on the disk stands for it, and moves with the guest.
        let _volume_lock = self.site.volumes.claim(instance, assignment.epoch, assignment.has_data)?;
        let volume = self.site.volumes.path(instance);
        let (mut monitor, unused) = match self.restore(assignment, rules, bounds) {
            Ok(Some(monitor)) => (monitor, None),
            nothing => (self.boot(assignment, rules, capacity, bounds)?, nothing.err().map(|cause| cause.to_string())),
        };
        saved::invalidate(&volume)?;
        monitor.thaw()?;
        Ok(unused)
    }

    fn restore(&self, assignment: &Assignment, rules: &Rules, bounds: Bounds) -> io::Result<Option<Monitor>> {
        let Some(machine) = saved::find(&self.site.volumes.path(&assignment.instance))? else { return Ok(None) };
        self.check_fit(&machine, assignment)?;
        let vm = self.vm(&assignment.instance);
        let mut monitor = self.launch(assignment, rules, machine, true, bounds)?;
        match saved::restore(&vm, &mut monitor) {
            Ok(()) => Ok(Some(monitor)),
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Err(io::Error::other(vm.last_words())),
            Err(error) => Err(error),
        }
    }

    fn boot(&self, assignment: &Assignment, rules: &Rules, capacity: Acu, bounds: Bounds) -> io::Result<Monitor> {
        let (instance, address) = (&assignment.instance, self.guest_address(assignment));
        let engine = release(&self.image.engines, |it| it, assignment.engine, assignment.version.as_deref())?;
        let installation = Installation { engine: engine.clone(), server: guest::server(engine) };
        let disk = self.site.volumes.path(instance).join(DISK_FILE);
        if !fs::exists(&disk)? {
            format(&disk, self.volume_size).doing("create the guest's disk")?;
        }
        let (ceiling, size) = (self.site.ceiling(), Bytes(fs::metadata(&disk)?.len()));
        let machine = Machine::new(&self.qemu, rules.acu, ceiling, address, self.image.root.clone(), size);
        let plugged = machine.plugged_for(bounds.reserved);
        let mut monitor = self.launch(assignment, rules, machine, false, bounds)?;
        monitor.ask_to_plug(plugged)?;
        let plan = Plan {
            volume: guest::VOLUME.into(),
            template: Some(guest::template(assignment.engine)),
            uid: Some(guest::UID),
            ..self.site.plan(assignment, rules, capacity, installation, address.into())
        };
        plan.save_unsynced(&self.plan_record(instance))?;
        Ok(monitor)
    }

    pub(super) fn check_fit(&self, machine: &Machine, assignment: &Assignment) -> io::Result<()> {
        machine.misfit(&self.qemu, self.guest_address(assignment)).map_or(Ok(()), |cause| Err(io::Error::other(cause)))
    }

    /// Replaces any QEMU that is there with a frozen one.
    pub(super) fn launch(
        &self,
        assignment: &Assignment,
        rules: &Rules,
        machine: Machine,
        incoming: bool,
        bounds: Bounds,
    ) -> io::Result<Monitor> {
        let (instance, vm) = (&assignment.instance, self.vm(&assignment.instance));
        vm.kill()?;
        self.clean_up(instance)?;
        let launch = Launch {
            instance: instance.clone(),
            qemu: self.qemu.program.clone(),
            init: format!("{} {}", image::PROGRAM, guest::SUBCOMMAND),
            incoming,
            uid: self.site.uid(rules, assignment.user_slot),
            group: self.site.group_for(instance),
            boot: self.images.base(),
            root: self.images.root(&machine.root),
            volume: self.site.volumes.path(instance),
            machine,
        };
        vm.plan(&launch)?;
        if let Some(group) = &launch.group {
            group.create()?;
            group.forbid_swap();
        }
        self.overlay.add_tap(Tap(launch.machine.address), launch.uid, rules.acu.network_of(bounds.reserved))?;
        self.bound_memory(&launch, launch.machine.plugged_for(bounds.reserved))?;
        self.bound_rates(&launch, bounds)?;
        chown(launch.volume.join(DISK_FILE), Some(launch.uid), Some(launch.uid)).doing("give QEMU its disk")?;
        vm.spawn(self.site.program(), &self.overlay.namespace)
    }
}

/// It takes space only as it is written.
pub(super) fn blank(disk: &Path, size: Bytes) -> io::Result<File> {
    let file = File::options().write(true).create(true).truncate(true).mode(0o600).open(disk)?;
    file.set_len(size.round_down_to(Bytes::mib(1)).0)?;
    stored::sync_parent(disk).map(|()| file)
}

/// The host never reads a disk that a guest has written.
fn format(disk: &Path, size: Bytes) -> io::Result<()> {
    let draft = disk.with_added_extension("new");
    let file = blank(&draft, size)?;
    // The file reads as zeros, so nothing need be zeroed, here or later by the guest.
    let options = "-q -F -m 0 -i 262144 -J size=32 -E assume_storage_prezeroed=1,nodiscard";
    tool::run(tool::command("mkfs.ext4", "e2fsprogs")?.args(options.split(' ')).arg(&draft), "")?;
    file.sync_all()?;
    fs::rename(&draft, disk)?;
    stored::sync_parent(disk)
}
