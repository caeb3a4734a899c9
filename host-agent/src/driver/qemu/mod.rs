//! Runs each instance in a guest. The host bounds QEMU, and the instance manager inside bounds the engine:
//!
//! ```text
//! the agent's group      the agent
//!   tidepool-INSTANCE    QEMU, under the instance's own user id, at the reservation and its overhead
//! ```

mod bounds;
mod live;
mod starting;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Write};
use std::net::{IpAddr, Ipv4Addr};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::Duration;

use tidepool_cgroups::Group;
use tidepool_instance_manager::{Plan, RunDir, guest};
use tidepool_model::protocol::host::{Assignment, InstalledEngine, Rules};
use tidepool_model::settings::Settings;
use tidepool_model::{Acu, Bytes, InstanceId};
use tidepool_network::{Overlay, Tap};
use tidepool_platform::process::Signal;
use tidepool_platform::stored::{self, Stored};
use tidepool_platform::{lock, tool};
use tidepool_qemu::image::{self, Image, Images};
use tidepool_qemu::{Installation, Vm};

use super::{Bounds, Driver, Live, Presence, Site};

pub struct QemuDriver {
    site: Site,
    qemu: Installation,
    images: Images,
    image: Image,
    _image_held: File,
    overlay: Overlay,
    volume_size: Bytes,
    /// What each guest's CPU, disk and network are bounded at, so that waiting for its memory does not set them again.
    rates: Mutex<BTreeMap<InstanceId, Bounds>>,
}

impl QemuDriver {
    pub fn new(site: Site, qemu: Installation, settings: &Settings) -> io::Result<Self> {
        let overlay = Overlay::join(settings)?;
        tool::command("mkfs.ext4", "e2fsprogs")?;
        let images = Images::new(&settings.qemu)?;
        let image = images.current(&site.program)?;
        tracing::info!(image = %image.root, "guests run on {}", qemu.describe());
        qemu.cannot_migrate().inspect(|warning| tracing::warn!("{warning}"));
        let driver = Self {
            _image_held: image::hold(&images.root(&image.root))?,
            volume_size: settings.qemu.volume_size,
            rates: Mutex::default(),
            site,
            qemu,
            images,
            image,
            overlay,
        };
        driver.end_unreachable_guests()?;
        Ok(driver)
    }

    /// One that was left in another network namespace can serve nobody, and boots again in this one.
    fn end_unreachable_guests(&self) -> io::Result<()> {
        for instance in self.site.dirs.list()? {
            let vm = self.vm(&instance);
            if vm.process().is_some_and(|qemu| self.overlay.namespace.holds_process(qemu.pid).is_ok_and(|here| !here)) {
                tracing::warn!(%instance, "its guest is in another network namespace, and is restarted");
                vm.kill()?;
            }
        }
        Ok(())
    }

    fn vm(&self, instance: &InstanceId) -> Vm {
        Vm::new(&self.site.dirs.of(instance))
    }

    /// For a guest that boots here.
    fn plan_record(&self, instance: &InstanceId) -> PathBuf {
        RunDir::new(&self.site.dirs.of(instance)).plan()
    }

    fn guest_address(&self, assignment: &Assignment) -> Ipv4Addr {
        self.overlay.addresses.guest(assignment.user_slot)
    }
}

impl Driver for QemuDriver {
    fn engines(&self) -> Vec<InstalledEngine> {
        self.image.engines.clone()
    }

    fn unenforced(&self) -> Option<String> {
        self.site.parent.as_ref().err().cloned()
    }

    /// From outside, they live and die together.
    fn presence(&self, instance: &InstanceId) -> Presence {
        let present = self.vm(instance).process().is_some();
        Presence { manager: present, engine: present }
    }

    fn engine_group(&self, instance: &InstanceId) -> Option<Group> {
        self.vm(instance).launch().ok()?.group
    }

    fn address(&self, assignment: &Assignment) -> IpAddr {
        self.guest_address(assignment).into()
    }

    fn start(
        &self,
        assignment: &Assignment,
        rules: &Rules,
        capacity: Acu,
        bounds: Bounds,
    ) -> io::Result<Option<String>> {
        self.restore_or_boot(assignment, rules, capacity, bounds)
    }

    /// A guest replaces its own, so this is asked only of one that has just ended.
    fn restart_manager(&self, instance: &InstanceId, _: Acu) -> io::Result<()> {
        Err(io::Error::other(self.last_words(instance)))
    }

    fn connect(&self, instance: &InstanceId) -> io::Result<UnixStream> {
        let mut port = self.vm(instance).serial_port()?;
        port.write_all(guest::greeting(Plan::load(&self.plan_record(instance))?)?.as_bytes())?;
        Ok(port)
    }

    fn bound(&self, instance: &InstanceId, _: &Rules, bounds: Bounds) -> io::Result<Acu> {
        self.resize(instance, bounds)
    }

    /// Longer than a process gets, because the engine would go with it.
    fn patience(&self) -> Duration {
        Duration::from_secs(60)
    }

    fn kill_manager(&self, instance: &InstanceId) {
        self.kill(instance);
    }

    fn kill(&self, instance: &InstanceId) {
        self.vm(instance).process().inspect(|qemu| qemu.signal(Signal::SIGKILL));
    }

    fn clean_up(&self, instance: &InstanceId) -> io::Result<()> {
        let vm = self.vm(instance);
        if vm.process().is_some() {
            return Err(io::Error::other("its guest is still there"));
        }
        lock(&self.rates).remove(instance);
        if let Ok(launch) = vm.launch() {
            self.overlay.remove_tap(Tap(launch.machine.address))?;
            launch.group.map(|group| group.remove()).transpose()?;
        }
        stored::remove(&self.plan_record(instance))?;
        vm.forget()
    }

    fn last_words(&self, instance: &InstanceId) -> String {
        self.vm(instance).last_words()
    }

    fn live(&self) -> Option<&dyn Live> {
        Some(self)
    }
}
