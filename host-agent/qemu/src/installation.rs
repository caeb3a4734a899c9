//! Finds QEMU on this machine, and what it can do here.

use std::fs::OpenOptions;
use std::io;
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::process::Command;

use procfs::{CpuInfo, Current};
use tidepool_model::protocol::host::Hypervisor;
use tidepool_model::settings::{Accelerator, Qemu};
use tidepool_platform::{secret, tool};

const REMEDY: &str = "install the package qemu-system-x86 (on Debian 12, from bookworm-backports)";
const OLDEST_THAT_RUNS: [u32; 3] = [7, 2, 0];
const OLDEST_THAT_MIGRATES: [u32; 3] = [10, 0, 0];
/// Instructions for checksums and vectors are slower to emulate than the plain code that they replace.
const EMULATED_CPU: &str = "qemu64";

#[derive(Clone, Debug)]
pub struct Installation {
    pub program: PathBuf,
    pub version: [u32; 3],
    pub accelerator: Accelerator,
    /// Why guests are emulated, if that was not asked for.
    pub no_kvm: Option<String>,
    pub cpu_model: String,
    /// The model, and for `host` the processor too.
    pub cpu: String,
    /// With its version, which fixes the hardware that a guest sees.
    pub machine_type: String,
}

impl Installation {
    /// Fails with the remedy.
    pub fn find(settings: &Qemu) -> io::Result<Self> {
        if std::env::consts::ARCH != "x86_64" {
            return Err(io::Error::other("the QEMU driver runs only on x86-64"));
        }
        let name = settings.program.display();
        let program = tool::find(&settings.program);
        let program = program.ok_or_else(|| io::Error::other(format!("{name} is not installed: {REMEDY}")))?;
        let ask = |arguments: &[&str]| tool::run(Command::new(&program).args(arguments), "");
        let foreign = || io::Error::other(format!("{name} is not QEMU for x86-64: {REMEDY}"));
        let version = parse_version(&ask(&["--version"])?).ok_or_else(foreign)?;
        if version < OLDEST_THAT_RUNS {
            let (found, needed) = (shown(version), shown(OLDEST_THAT_RUNS));
            return Err(io::Error::other(format!("QEMU {found} is older than {needed}: {REMEDY}")));
        }
        let machine_type = parse_machine_type(&ask(&["-machine", "help"])?).ok_or_else(foreign)?;

        let cpus = CpuInfo::current().map_err(io::Error::other)?;
        let mut flags = cpus.flags(0).unwrap_or_default();
        let (accelerator, no_kvm) = match (settings.accelerator, check_kvm(&flags)) {
            (Some(Accelerator::Emulation), _) => (Accelerator::Emulation, None),
            (_, Ok(())) => (Accelerator::Kvm, None),
            (None, Err(cause)) => (Accelerator::Emulation, Some(cause)),
            (Some(Accelerator::Kvm), Err(cause)) => {
                return Err(io::Error::other(format!("qemu.accelerator is kvm, but {cause}")));
            }
        };
        let default = if accelerator == Accelerator::Kvm { "host" } else { EMULATED_CPU };
        let cpu_model = settings.cpu.clone().unwrap_or_else(|| default.to_owned());
        let mut cpu = cpu_model.clone();
        if accelerator == Accelerator::Kvm && ["host", "max"].contains(&cpu_model.as_str()) {
            flags.sort_unstable();
            let (processor, features) = (cpus.model_name(0).unwrap_or("unknown"), secret::hash(flags.join(" ")));
            cpu = format!("{cpu_model} ({processor}, features {features:.8})");
        }
        Ok(Self { program, version, accelerator, no_kvm, cpu_model, cpu, machine_type })
    }

    /// Saving a guest's memory is a migration too.
    pub fn cannot_migrate(&self) -> Option<String> {
        (self.version < OLDEST_THAT_MIGRATES).then(|| {
            format!(
                "QEMU {} is too old to migrate safely (7.2 was seen to corrupt a guest), so no guest moves live or \
                 pauses with its memory; that needs {}",
                shown(self.version),
                shown(OLDEST_THAT_MIGRATES)
            )
        })
    }

    /// Such as `QEMU 10.0.2 with KVM`.
    pub fn describe(&self) -> String {
        let how = match (self.accelerator, &self.no_kvm) {
            (Accelerator::Kvm, _) => "with KVM".to_owned(),
            (Accelerator::Emulation, None) => "under emulation".to_owned(),
            (Accelerator::Emulation, Some(cause)) => format!("under emulation, many times slower, because {cause}"),
        };
        format!("QEMU {} {how}", shown(self.version))
    }

    pub fn hypervisor(&self, address: Ipv4Addr) -> Hypervisor {
        let Self { version, accelerator, cpu, .. } = self.clone();
        Hypervisor { version, accelerator, cpu, cannot_migrate: self.cannot_migrate(), address }
    }
}

/// The device can exist on a CPU that cannot use it.
fn check_kvm(flags: &[&str]) -> Result<(), String> {
    if !flags.iter().any(|flag| ["vmx", "svm"].contains(flag)) {
        return Err("the CPU has neither vmx nor svm".to_owned());
    }
    let opened = OpenOptions::new().read(true).write(true).open("/dev/kvm");
    opened.map(drop).map_err(|error| format!("/dev/kvm cannot be opened ({error})"))
}

fn shown(version: [u32; 3]) -> String {
    version.map(|number| number.to_string()).join(".")
}

fn parse_version(banner: &str) -> Option<[u32; 3]> {
    let mut numbers = banner.strip_prefix("QEMU emulator version ")?.split(|c: char| !c.is_ascii_digit());
    let mut next = || numbers.next()?.parse().ok();
    Some([next()?, next()?, next()?])
}

fn parse_machine_type(list: &str) -> Option<String> {
    let line = list.lines().find(|line| line.starts_with("pc "))?;
    Some(line.split_once("(alias of ")?.1.split_once(')')?.0.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_and_machine_types_are_read_from_what_qemu_prints() {
        assert_eq!(parse_version("QEMU emulator version 10.0.2 (Debian 1:10.0.2+ds-2)\n"), Some([10, 0, 2]));
        assert_eq!(parse_version("QEMU emulator version 8.2.0(qemu-kvm-8.2.0)"), Some([8, 2, 0]));
        assert_eq!(parse_version("true (GNU coreutils) 9.1"), None);
        let list = "pc-q35-7.2  Standard PC\npc    Standard PC (i440FX + PIIX, 1996) (alias of pc-i440fx-7.2)\n";
        assert_eq!(parse_machine_type(list).as_deref(), Some("pc-i440fx-7.2"));
    }

    #[test]
    fn a_cpu_without_virtualisation_is_named_as_the_cause() {
        assert_eq!(check_kvm(&["sse4_2", "hypervisor"]).unwrap_err(), "the CPU has neither vmx nor svm");
    }
}
