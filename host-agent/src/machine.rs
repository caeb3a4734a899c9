//! What this machine can run, and how much of it instances may reserve.

use std::io;

use procfs::{Current, Meminfo};
use tidepool_instance_manager::engine;
use tidepool_model::settings::{Accelerator, DriverKind, Settings};
use tidepool_model::{Acu, AcuSize, Bytes, Resource};
use tidepool_qemu::Installation;

const INSTANCE_MANAGER: Bytes = Bytes::mib(10);
/// Of a machine's memory, once the firmware and the kernel have taken theirs.
const LEFT_BY_THE_KERNEL: f64 = 0.96;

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
    let accelerator = if let Means::Qemu(qemu) = means { Some(qemu.accelerator) } else { None };
    Ok(acu_in(total - overhead, acu, accelerator))
}

/// Without an accelerator, instances are processes.
fn acu_in(memory: Bytes, acu: AcuSize, accelerator: Option<Accelerator>) -> Acu {
    let (each, share) = accelerator.map_or((INSTANCE_MANAGER, 0.0), tidepool_qemu::memory_overhead);
    let per_acu = acu.memory.times(1.0 + share) + each.times(1.0 / Acu::STEP.as_f64());
    Acu::from_f64(memory.as_f64() / per_acu.as_f64()).step_down()
}

/// What instances could reserve on a machine that is sold as having these.
pub fn size_of_another(cores: f64, memory: Bytes, settings: &Settings) -> Acu {
    let Settings { acu, host, qemu, .. } = settings;
    let accelerator = (host.driver == DriverKind::Qemu).then(|| qemu.accelerator.unwrap_or(Accelerator::Kvm));
    let by_memory = acu_in(memory.times(LEFT_BY_THE_KERNEL) - host.overhead, *acu, accelerator);
    by_memory.min(acu.acu_for(Resource::Cpu, cores).step_down())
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
