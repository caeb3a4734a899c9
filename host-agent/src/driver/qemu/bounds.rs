//! Resizes a guest. The host's bound on memory always covers what is plugged in, or about to be.

use std::io;
use std::time::{Duration, Instant};

use tidepool_cgroups::Disk;
use tidepool_model::{Acu, Bytes, InstanceId};
use tidepool_network::Tap;
use tidepool_platform::lock;
use tidepool_qemu::launcher::Launch;

use super::QemuDriver;
use crate::driver::{BOOST_CORES, Bounds};

/// A small step arrives within this, and is then granted without another round.
const PLUG_WAIT: Duration = Duration::from_millis(30);
const PLUG_POLL: Duration = Duration::from_millis(3);

impl QemuDriver {
    pub(super) fn resize(&self, instance: &InstanceId, bounds: Bounds) -> io::Result<Acu> {
        let vm = self.vm(instance);
        let (launch, mut monitor) = (vm.launch()?, vm.monitor()?);
        let (wanted, before) = (launch.machine.plugged_for(bounds.reserved), monitor.plugged()?);
        if wanted > before {
            self.bound_memory(&launch, wanted)?;
        }
        monitor.ask_to_plug(wanted)?;
        self.bound_rates(&launch, bounds)?;
        let (began, mut plugged) = (Instant::now(), monitor.plugged()?);
        while plugged < wanted && began.elapsed() < PLUG_WAIT {
            std::thread::sleep(PLUG_POLL);
            plugged = monitor.plugged()?;
        }
        // QEMU lets a guest plug nothing beyond what is asked, so this can only fall.
        self.bound_memory(&launch, plugged.max(wanted))?;
        Ok(launch.machine.reservation_of(plugged, bounds.reserved))
    }

    pub(super) fn bound_memory(&self, launch: &Launch, plugged: Bytes) -> io::Result<()> {
        launch.group.as_ref().map_or(Ok(()), |group| group.limit_memory(launch.machine.host_memory(plugged)))
    }

    pub(super) fn bound_rates(&self, launch: &Launch, bounds: Bounds) -> io::Result<()> {
        let before = lock(&self.rates).remove(&launch.instance);
        let (machine, acu) = (&launch.machine, launch.machine.acu);
        if let Some(group) = launch.group.as_ref().filter(|_| before != Some(bounds)) {
            // On top, because the threads that copy a guest must not take their time from it.
            let lent = if bounds.boosted { BOOST_CORES } else { 0.0 };
            group.limit_cpu(Some(
                acu.cores_of(bounds.reserved) + tidepool_qemu::cpu_overhead(machine.accelerator) + lent,
            ))?;
            let rate = acu.disk_of(if bounds.boosted { Acu::LARGEST } else { bounds.reserved });
            Disk::under(&launch.volume).map(|disk| group.limit_disk(disk, rate)).transpose()?;
        }
        if before.is_none_or(|before| before.reserved != bounds.reserved) {
            self.overlay.limit_tap(Tap(machine.address), acu.network_of(bounds.reserved))?;
        }
        lock(&self.rates).insert(launch.instance.clone(), bounds);
        Ok(())
    }
}
