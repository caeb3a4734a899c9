//! From the use of a resource to the ACU that it needs.

use tidepool_model::settings::Scaling;
use tidepool_model::{Acu, AcuSize, PerResource};

use crate::MemoryPlan;

pub(super) fn for_rate(used: Acu, scaling: &Scaling) -> Acu {
    used.times(1.0 / scaling.target_utilization)
}

/// A large load is the sum of many queries, whose waverings partly cancel. So above one vCPU, the room to spare grows
/// only with the square root.
pub(super) fn for_cpu(used: Acu, acu: AcuSize, scaling: &Scaling) -> Acu {
    match acu.cores_of(used) {
        ..=1.0 => for_rate(used, scaling),
        cores => used.times(1.0 + (1.0 / scaling.target_utilization - 1.0) / cores.sqrt()),
    }
}

/// What the deciders ask for once they have measured this use, and nothing holds the engine back.
pub fn steady_demand(used: PerResource, acu: AcuSize, scaling: &Scaling) -> PerResource {
    let plan = MemoryPlan::at_start(acu);
    PerResource {
        cpu: for_cpu(used.cpu, acu, scaling),
        memory: plan.capacity_for(acu.memory_of(used.memory) - plan.beside_cache),
        network: for_rate(used.network, scaling),
        disk: for_rate(used.disk, scaling),
    }
}
