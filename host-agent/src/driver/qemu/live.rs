//! Freezing, saving and moving guests.

use std::io;
use std::net::Ipv4Addr;
use std::path::PathBuf;

use serde_json::Value;
use tidepool_model::InstanceId;
use tidepool_model::protocol::host::{GuestFigures, Hypervisor, Rules};
use tidepool_platform::logs;
use tidepool_qemu::migration::{self, Sent, Terms};
use tidepool_qemu::{DISK_FILE, Machine, RunState, saved};

use super::{QemuDriver, starting};
use crate::driver::{Arrival, Departure, Live};

impl QemuDriver {
    fn check_can_migrate(&self) -> io::Result<()> {
        self.qemu.cannot_migrate().map_or(Ok(()), |cause| Err(io::Error::other(cause)))
    }
}

impl Live for QemuDriver {
    fn hypervisor(&self) -> Hypervisor {
        self.qemu.hypervisor(self.overlay.local)
    }

    fn reach(&self, gateways: &[Ipv4Addr]) -> io::Result<()> {
        self.overlay.reach(gateways.iter().copied())
    }

    fn resume(&self, instance: &InstanceId) -> io::Result<Result<(), &'static str>> {
        let Some(_volume_lock) = self.site.volumes.lock_own(instance)? else {
            return Ok(Err("the volume belongs to another host"));
        };
        let mut monitor = self.vm(instance).monitor()?;
        migration::end(&mut monitor)?;
        match monitor.run_state()? {
            RunState::Running => {}
            RunState::Frozen => saved::invalidate(&self.site.volumes.path(instance)).and_then(|()| monitor.thaw())?,
            RunState::Arriving => return Ok(Err("its memory never arrived")),
            RunState::Broken => return Ok(Err("QEMU has stopped it for an error")),
        }
        Ok(Ok(()))
    }

    fn save(&self, instance: &InstanceId) -> io::Result<()> {
        self.check_can_migrate()?;
        saved::save(&self.vm(instance))
    }

    fn measure(&self, instance: &InstanceId, before: GuestFigures, resample: bool) -> io::Result<GuestFigures> {
        let vm = self.vm(instance);
        // A guest decides how much it writes to its console.
        logs::trim(&vm.log());
        let (launch, mut monitor) = (vm.launch()?, vm.monitor()?);
        let dirtied = monitor.dirtied()?;
        if resample {
            // It refuses while the last sample is still being taken.
            monitor.sample_dirtying(launch.machine.accelerator).ok();
        }
        Ok(GuestFigures {
            memory_bytes: launch.machine.boot_memory + monitor.plugged()?,
            resident_bytes: vm.resident().unwrap_or_default(),
            dirtied_bytes: dirtied.unwrap_or(before.dirtied_bytes),
            volume_bytes: self.site.volumes.disk_used(instance),
        })
    }

    fn describe(&self, instance: &InstanceId) -> io::Result<Value> {
        self.check_can_migrate()?;
        Ok(serde_json::to_value(self.vm(instance).launch()?.machine)?)
    }

    fn shared_file(&self, name: &str) -> Option<PathBuf> {
        name.parse().ok().map(|id| self.images.root(&id))
    }

    fn receive(&self, rules: &Rules, arrival: Arrival) -> io::Result<Value> {
        let Arrival { assignment, passage, bounds, key, fetch, .. } = arrival;
        let (instance, machine) = (&assignment.instance, serde_json::from_value::<Machine>(arrival.machine)?);
        self.check_fit(&machine, assignment)?;
        if !self.images.root(&machine.root).exists() {
            self.images.receive(&machine.root, fetch(&machine.root.to_string())?)?;
        }
        if passage.mirror {
            self.site.volumes.make_spare(instance, passage)?;
            starting::blank(&self.site.volumes.path(instance).join(DISK_FILE), machine.volume_size)?;
        }
        self.launch(assignment, rules, machine, true, bounds)?;
        let (namespace, address) = (&self.overlay.namespace, self.overlay.local);
        Ok(serde_json::to_value(migration::listen(&self.vm(instance), namespace, address, key, passage.mirror)?)?)
    }

    fn send(&self, instance: &InstanceId, departure: Departure) -> io::Result<Sent> {
        let Departure { passage, moves, landing, key, cancelled } = departure;
        let terms = Terms {
            namespace: &self.overlay.namespace,
            landing: serde_json::from_value(landing)?,
            key,
            bandwidth: passage.bandwidth,
            longest_freeze: *moves.longest_freeze,
            deadline: moves.copy_deadline,
            cancelled,
        };
        if terms.landing.volume.is_some() != passage.mirror {
            return Err(io::Error::other("the two hosts disagree on whether the volume moves"));
        }
        migration::send(&self.vm(instance), &terms)
    }
}
