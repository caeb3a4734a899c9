//! A guest's hardware. It is fixed at boot, and goes with the guest through moves and pauses.

use std::net::Ipv4Addr;

use serde::{Deserialize, Serialize};
use tidepool_model::settings::Accelerator;
use tidepool_model::{Acu, AcuSize, Bytes};
use tidepool_network::{Mac, Tap};

use crate::image::{KERNEL, RAM_DISK, RootId};
use crate::launcher::{BOOT_DIR, ROOT_FILE, VOLUME_DIR};
use crate::{DISK_FILE, Installation};

/// The unit in which memory is plugged.
const BLOCK: Bytes = Bytes::mib(2);
/// The guest's kernel, its first process and the instance manager.
const GUEST_OWN: Bytes = Bytes::mib(96);
/// The guest's page descriptors and page tables.
const GUEST_SHARE: f64 = 0.02;
const QEMU_OWN: Bytes = Bytes::mib(96);
/// The host's page tables.
const QEMU_SHARE: f64 = 0.005;
/// Maps of dirty pages, which cover all that could be plugged.
const CEILING_SHARE: f64 = 0.0002;
const TRANSLATED_CODE: Bytes = Bytes::mib(128);
/// Under emulation QEMU misses writes during a live copy, and so corrupts the guest, in any block of memory but its
/// first, unless that block's size is no multiple of 256 KiB: only then does it rearm its check page by page, at the
/// right addresses. The pluggable memory is first. The boot memory is small, because that way is slow.
const EMULATED_BOOT_MEMORY: Bytes = Bytes(Bytes::mib(160).0 + 8192);
/// What 40 address bits hold beside the devices.
const MOST_PLUGGABLE: Bytes = Bytes::gib(896);

/// Keeps one block in sixteen for the kernel. The others hold only pages that can be moved, and so can be unplugged.
const KERNEL_OPTIONS: &str = "console=ttyS0 quiet panic=-1 hostname=localhost maxcpus=1 ipv6.disable=1 swiotlb=noforce init_on_alloc=0 \
    transparent_hugepage=madvise memhp_default_state=online memory_hotplug.online_policy=auto-movable \
    memory_hotplug.auto_movable_ratio=1500";
/// An emulated CPU does not speculate, and its timing fails the kernel's checks.
const EMULATED_OPTIONS: &str = "mitigations=off no_timer_check tsc=reliable";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Machine {
    pub machine_type: String,
    pub accelerator: Accelerator,
    pub cpu_model: String,
    pub cpu: String,
    pub vcpus: u32,
    pub acu: AcuSize,
    /// No more than the smallest capacity needs. It is never unplugged.
    pub boot_memory: Bytes,
    pub pluggable: Bytes,
    pub address: Ipv4Addr,
    pub root: RootId,
    pub volume_size: Bytes,
}

/// What a host holds for each guest beside its reservation, before the shares that grow with it.
pub fn memory_overhead(accelerator: Accelerator) -> (Bytes, f64) {
    (GUEST_OWN + qemu_own(accelerator), GUEST_SHARE + QEMU_SHARE + CEILING_SHARE)
}

/// vCPUs beside the reservation, for the guest's kernel and QEMU's devices.
pub fn cpu_overhead(accelerator: Accelerator) -> f64 {
    if accelerator == Accelerator::Kvm { 0.1 } else { 0.5 }
}

fn qemu_own(accelerator: Accelerator) -> Bytes {
    if accelerator == Accelerator::Kvm { QEMU_OWN } else { QEMU_OWN + TRANSLATED_CODE }
}

fn guest_memory(acu: AcuSize, reserved: Acu) -> Bytes {
    (acu.memory_of(reserved).times(1.0 + GUEST_SHARE) + GUEST_OWN + BLOCK).round_down_to(BLOCK)
}

fn beyond(boot_memory: Bytes, acu: AcuSize, reserved: Acu) -> Bytes {
    guest_memory(acu, reserved) - boot_memory.round_down_to(BLOCK)
}

impl Machine {
    /// It can grow to `ceiling` without another boot.
    pub fn new(qemu: &Installation, acu: AcuSize, ceiling: Acu, address: Ipv4Addr, root: RootId, disk: Bytes) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, |cores| cores.get().try_into().unwrap_or(1));
        let emulated = qemu.accelerator == Accelerator::Emulation;
        let boot_memory = if emulated { EMULATED_BOOT_MEMORY } else { guest_memory(acu, Acu::STEP) };
        Self {
            machine_type: qemu.machine_type.clone(),
            accelerator: qemu.accelerator,
            cpu_model: qemu.cpu_model.clone(),
            cpu: qemu.cpu.clone(),
            vcpus: (1..cores.min(255))
                .find(|vcpus| f64::from(*vcpus) >= acu.cores_of(ceiling))
                .unwrap_or(cores.min(255)),
            acu,
            boot_memory,
            pluggable: beyond(boot_memory, acu, ceiling).clamp(BLOCK, MOST_PLUGGABLE),
            address,
            root,
            volume_size: disk,
        }
    }

    /// Why a guest that is running on this machine cannot go on under `qemu`, if it cannot.
    pub fn misfit(&self, qemu: &Installation, address: Ipv4Addr) -> Option<String> {
        let ours = (qemu.accelerator, &qemu.cpu);
        let cpu = (ours != (self.accelerator, &self.cpu)).then(|| {
            format!("it has the CPU {} under {}, not {} under {}", self.cpu, self.accelerator, ours.1, ours.0)
        });
        let network = (self.address != address).then(|| format!("its address is {}, not {address}", self.address));
        qemu.cannot_migrate().or(cpu).or(network)
    }

    /// What is plugged in at this reservation.
    pub fn plugged_for(&self, reserved: Acu) -> Bytes {
        beyond(self.boot_memory, self.acu, reserved).min(self.pluggable)
    }

    /// The reservation that `plugged` stands for, on its way to `wanted`. A step counts when it has wholly come or gone.
    pub fn reservation_of(&self, plugged: Bytes, wanted: Acu) -> Acu {
        let needed = |reserved| beyond(self.boot_memory, self.acu, reserved);
        let mut held = wanted;
        while needed(held) < plugged {
            held += Acu::STEP;
        }
        while held <= wanted && held > Acu::STEP && needed(held) > plugged {
            held -= Acu::STEP;
        }
        held
    }

    /// The most that the host's cgroup lets QEMU hold.
    pub fn host_memory(&self, plugged: Bytes) -> Bytes {
        let guest = (self.boot_memory + plugged).times(1.0 + QEMU_SHARE);
        guest + qemu_own(self.accelerator) + self.pluggable.times(CEILING_SHARE)
    }

    /// The paths are those that the launcher shows to QEMU, so that none needs escaping. `init` is what the guest runs.
    pub fn arguments(&self, init: &str) -> Vec<String> {
        let Self { machine_type, cpu_model, vcpus, boot_memory, pluggable, address, .. } = self;
        let (accelerator, check, kernel) = match self.accelerator {
            Accelerator::Kvm => ("kvm".to_owned(), ",enforce", ""),
            Accelerator::Emulation => (format!("tcg,tb-size={}", TRANSLATED_CODE.0 >> 20), "", EMULATED_OPTIONS),
        };
        let (tap, mac) = (Tap(*address).name(), Mac(*address));
        let (boot, most) = (boot_memory.0, (*boot_memory + *pluggable).0);
        let words = format!(
            "-nodefaults -no-user-config -no-reboot -display none -serial stdio
             -sandbox on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny
             -machine {machine_type},dump-guest-core=off,mem-merge=off -accel {accelerator}
             -cpu {cpu_model}{check} -smp {vcpus} -m {boot}B,maxmem={most}B
             -object memory-backend-ram,id=pluggable,size={},reserve=off
             -device virtio-mem-pci,id=memory,memdev=pluggable,block-size={}
             -device virtio-balloon-pci,free-page-reporting=on
             -device virtio-rng-pci
             -blockdev file,node-name=root,filename={ROOT_FILE},read-only=on,locking=off
             -device virtio-blk-pci,drive=root,num-queues=1
             -blockdev file,node-name=volume,filename={VOLUME_DIR}/{DISK_FILE},cache.direct=on,discard=unmap,locking=on
             -device virtio-blk-pci,drive=volume,num-queues=1,werror=report
             -netdev tap,id=net,ifname={tap},script=no,downscript=no
             -device virtio-net-pci,netdev=net,mac={mac},romfile=
             -device virtio-serial-pci,max_ports=2 -device virtserialport,chardev=agent
             -kernel {BOOT_DIR}/{KERNEL} -initrd {BOOT_DIR}/{RAM_DISK} -append",
            pluggable.0, BLOCK.0
        );
        words.split_whitespace().map(str::to_owned).chain([format!("{KERNEL_OPTIONS} {kernel} -- {init}")]).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn machine(acu: AcuSize, ceiling: Acu) -> Machine {
        let qemu = Installation {
            program: "qemu".into(),
            version: [10, 0, 2],
            accelerator: Accelerator::Kvm,
            no_kvm: None,
            cpu_model: "host".into(),
            cpu: "host".into(),
            machine_type: "pc".into(),
        };
        Machine::new(&qemu, acu, ceiling, Ipv4Addr::LOCALHOST, "0".repeat(32).parse().unwrap(), Bytes::gib(1))
    }

    #[test]
    fn a_step_is_granted_when_it_has_all_come_and_freed_when_it_has_all_gone() {
        let machine = machine(AcuSize::default(), Acu::whole(8));
        let at = |acu| machine.plugged_for(Acu::whole(acu));
        let held = |plugged, wanted| machine.reservation_of(plugged, Acu::whole(wanted)).as_f64();
        assert_eq!(machine.plugged_for(Acu::STEP), Bytes::ZERO);
        assert_eq!([held(Bytes::ZERO, 4), held(at(4) - BLOCK, 4), held(at(4), 4)], [0.5, 3.5, 4.0]);
        assert_eq!(
            [held(at(4), 1), held(at(2) + BLOCK, 1), held(at(1) + BLOCK, 1), held(at(1), 1)],
            [4.0, 2.5, 1.5, 1.0]
        );
        // It has moved to a larger host than the one that it booted on.
        assert_eq!(held(at(12), 12), 8.0);
    }

    #[test]
    fn the_stated_overhead_covers_what_the_host_allows() {
        let (acu, (fixed, share)) = (AcuSize::default(), memory_overhead(Accelerator::Kvm));
        for reserved in [Acu::STEP, Acu::whole(3), Acu::LARGEST] {
            let machine = machine(acu, reserved);
            let stated = acu.memory_of(reserved).times(1.0 + share) + fixed;
            assert!(machine.host_memory(machine.plugged_for(reserved)) <= stated.times(1.003), "{reserved}");
        }
    }
}
