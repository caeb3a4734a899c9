//! How much of this machine instances may reserve.

use std::io;

use procfs::{Current, Meminfo};
use tidepool_model::{Acu, AcuSize, Bytes, Resource};

/// An instance manager has 10 MiB, and an ACU holds at most two instances.
const MANAGERS_PER_ACU: Bytes = Bytes::mib(20);

/// The ACU that the machine's memory holds, after `overhead` and the instance managers.
pub fn acu_by_memory(acu: AcuSize, overhead: Bytes) -> io::Result<Acu> {
    let total = Bytes(Meminfo::current().map_err(io::Error::other)?.mem_total);
    Ok(Acu::from_f64((total - overhead).as_f64() / (acu.memory + MANAGERS_PER_ACU).as_f64()).step_down())
}

pub(crate) fn size(acu: AcuSize, overhead: Bytes) -> io::Result<Acu> {
    let cores = std::thread::available_parallelism()?.get() as f64;
    let size = acu_by_memory(acu, overhead)?.min(acu.acu_for(Resource::Cpu, cores).step_down());
    if size < Acu::whole(1) {
        let message = format!("this machine cannot hold one ACU of {} and {} vCPU; set host.acu", acu.memory, acu.cpu);
        return Err(io::Error::other(message));
    }
    Ok(size)
}
