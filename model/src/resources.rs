use std::ops::{Index, IndexMut};

use serde::{Deserialize, Serialize};

use crate::{Acu, Bytes, words};

words! {
    /// What an ACU is made of.
    Resource {
        Cpu = "cpu",
        Memory = "memory",
        Network = "network",
        Disk = "disk",
    }
}

impl Resource {
    pub const ALL: [Self; 4] = [Self::Cpu, Self::Memory, Self::Network, Self::Disk];

    /// As it reads in a sentence.
    pub fn label(self) -> &'static str {
        match self {
            Self::Cpu => "CPU",
            Self::Memory => "memory",
            Self::Network => "network",
            Self::Disk => "disk I/O",
        }
    }
}

/// An amount of each resource, each as the ACU that would supply it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct PerResource {
    pub cpu: Acu,
    pub memory: Acu,
    pub network: Acu,
    pub disk: Acu,
}

impl PerResource {
    pub fn from_fn(mut amount: impl FnMut(Resource) -> Acu) -> Self {
        let [cpu, memory, network, disk] = Resource::ALL.map(&mut amount);
        Self { cpu, memory, network, disk }
    }

    /// The first of the largest.
    pub fn largest(&self) -> (Resource, Acu) {
        let first = (Resource::Cpu, self.cpu);
        Resource::ALL.into_iter().fold(first, |best, next| if self[next] > best.1 { (next, self[next]) } else { best })
    }

    pub fn plus(&self, other: &Self) -> Self {
        Self::from_fn(|resource| self[resource] + other[resource])
    }
}

impl Index<Resource> for PerResource {
    type Output = Acu;
    fn index(&self, resource: Resource) -> &Acu {
        match resource {
            Resource::Cpu => &self.cpu,
            Resource::Memory => &self.memory,
            Resource::Network => &self.network,
            Resource::Disk => &self.disk,
        }
    }
}

impl IndexMut<Resource> for PerResource {
    fn index_mut(&mut self, resource: Resource) -> &mut Acu {
        match resource {
            Resource::Cpu => &mut self.cpu,
            Resource::Memory => &mut self.memory,
            Resource::Network => &mut self.network,
            Resource::Disk => &mut self.disk,
        }
    }
}

/// What one ACU is. Fixed for a fleet when it is created.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct AcuSize {
    pub memory: Bytes,
    /// vCPUs.
    pub cpu: f64,
    /// Per second, both directions together.
    pub network: Bytes,
    /// Per second, reads and writes together.
    pub disk: Bytes,
}

impl Default for AcuSize {
    fn default() -> Self {
        Self { memory: Bytes::gib(2), cpu: 0.25, network: Bytes::mib(32), disk: Bytes::mib(64) }
    }
}

impl AcuSize {
    pub fn check_unchanged(self, given: Self) -> Result<(), String> {
        let differences = [
            (self.memory != given.memory).then(|| format!("acu.memory {}, not {}", self.memory, given.memory)),
            (self.cpu != given.cpu).then(|| format!("acu.cpu {}, not {}", self.cpu, given.cpu)),
            (self.network != given.network).then(|| format!("acu.network {}, not {}", self.network, given.network)),
            (self.disk != given.disk).then(|| format!("acu.disk {}, not {}", self.disk, given.disk)),
        ];
        match differences.into_iter().flatten().collect::<Vec<_>>().join("; ").as_str() {
            "" => Ok(()),
            found => Err(format!("the size of an ACU is fixed when a fleet is created, and this one has {found}")),
        }
    }

    pub fn memory_of(&self, acu: Acu) -> Bytes {
        self.memory.times(acu.as_f64())
    }

    pub fn cores_of(&self, acu: Acu) -> f64 {
        self.cpu * acu.as_f64()
    }

    pub fn network_of(&self, acu: Acu) -> Bytes {
        self.network.times(acu.as_f64())
    }

    pub fn disk_of(&self, acu: Acu) -> Bytes {
        self.disk.times(acu.as_f64())
    }

    /// What a host of this size, network and disk I/O can supply of each resource.
    pub fn host_limits(&self, size: Acu, network: Bytes, disk: Bytes) -> PerResource {
        let network = self.acu_for(Resource::Network, network.as_f64());
        PerResource { cpu: size, memory: size, network, disk: self.acu_for(Resource::Disk, disk.as_f64()) }
    }

    /// The ACU that supplies `amount` of a resource: vCPUs, bytes, or bytes a second.
    pub fn acu_for(&self, resource: Resource, amount: f64) -> Acu {
        let per_acu = match resource {
            Resource::Cpu => self.cpu,
            Resource::Memory => self.memory.as_f64(),
            Resource::Network => self.network.as_f64(),
            Resource::Disk => self.disk.as_f64(),
        };
        Acu::from_f64(amount / per_acu)
    }
}
