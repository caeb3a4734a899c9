//! What this machine can run, and how much of it instances may reserve.

use std::io;

use procfs::{Current, Meminfo};
use tidepool_instance_manager::engine;
use tidepool_model::settings::{DriverKind, Settings};
use tidepool_model::{Acu, AcuSize, Bytes, Resource};
use tidepool_qemu::Installation;

const INSTANCE_MANAGER: Bytes = Bytes::mib(10);

/// What `host.driver` needs of the machine.
pub enum Means {
    Engines(Vec<engine::Installation>),
    Qemu(Installation),
}

impl Means {
    /// Fails with the remedy.
    pub fn find(settings: &Settings) -> io::Result<Self> {
        match settings.host.driver {
            DriverKind::Process => engine::installed(&settings.engines).map(Self::Engines),
            DriverKind::Qemu => Installation::find(&settings.qemu).map(Self::Qemu),
        }
    }
}

/// The ACU that the machine's memory holds, after `overhead` and each instance's own, if all are of the smallest size.
pub fn acu_by_memory(acu: AcuSize, overhead: Bytes, means: &Means) -> io::Result<Acu> {
    let total = Bytes(Meminfo::current().map_err(io::Error::other)?.mem_total);
    let (each, share) = match means {
        Means::Engines(_) => (INSTANCE_MANAGER, 0.0),
        Means::Qemu(qemu) => tidepool_qemu::memory_overhead(qemu.accelerator),
    };
    let per_acu = acu.memory.times(1.0 + share) + each.times(1.0 / Acu::STEP.as_f64());
    Ok(Acu::from_f64((total - overhead).as_f64() / per_acu.as_f64()).step_down())
}

pub(crate) fn size(acu: AcuSize, overhead: Bytes, means: &Means) -> io::Result<Acu> {
    let cores = std::thread::available_parallelism()?.get() as f64;
    let size = acu_by_memory(acu, overhead, means)?.min(acu.acu_for(Resource::Cpu, cores).step_down());
    if size < Acu::whole(1) {
        let message = format!("this machine cannot hold one ACU of {} and {} vCPU; set host.acu", acu.memory, acu.cpu);
        return Err(io::Error::other(message));
    }
    Ok(size)
}
