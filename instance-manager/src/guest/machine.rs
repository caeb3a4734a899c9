//! What an init system would do: file systems, the network, the clock, and the end.

use std::io;
use std::net::IpAddr;
use std::path::Path;
use std::time::Duration;

use nix::mount::{MsFlags, mount};
use nix::sys::reboot::{RebootMode, reboot};
use nix::sys::resource::{Resource, setrlimit};
use nix::sys::time::TimeSpec;
use nix::time::ClockId;
use tidepool_cgroups::{Disk, Group};
use tidepool_model::Timestamp;
use tidepool_network::{Addresses, MTU, QUICK_RETRANSMISSION};
use tidepool_platform::state_dir::create_private;
use tidepool_platform::{Doing, now, tool};

use super::VOLUME;
use crate::{Plan, RunDir};

const MAY_LAG: Duration = Duration::from_millis(100);
/// More, because a message that was kept waiting makes the clock look fast.
const MAY_LEAD: Duration = Duration::from_secs(2);

fn attach(source: &str, target: &str, kind: &str, options: &str) -> io::Result<()> {
    let flags = MsFlags::MS_NOSUID | MsFlags::MS_NODEV | MsFlags::MS_NOATIME;
    mount(Some(source), target, Some(kind), flags, Some(options)).doing(format!("mount {target}"))
}

pub(super) fn mount_system(dir: &RunDir) -> io::Result<()> {
    attach("proc", "/proc", "proc", "")?;
    attach("sysfs", "/sys", "sysfs", "")?;
    attach("cgroup2", "/sys/fs/cgroup", "cgroup2", "")?;
    attach("tmpfs", "/run", "tmpfs", "size=24m,mode=755")?;
    attach("tmpfs", "/tmp", "tmpfs", "size=8m")?;
    create_private(dir.path())
}

/// Completes the plan with what only the guest knows.
pub(super) fn set_up(plan: Plan) -> io::Result<Plan> {
    attach("/dev/vdb", VOLUME, "ext4", "discard,errors=panic")?;
    setrlimit(Resource::RLIMIT_NOFILE, 1024, 1 << 20)?;
    let IpAddr::V4(address) = plan.address else { return Err(io::Error::other("a guest's address must be IPv4")) };
    let script = format!(
        "link set lo up
         link set eth0 mtu {MTU} up
         address add {address}/32 dev eth0
         route add {} dev eth0 {QUICK_RETRANSMISSION}",
        Addresses::opposite(address)
    );
    tool::run(tool::command("ip", "iproute2")?.args(["-batch", "-"]), &script)?;
    Ok(Plan { group: Some(Group::own()?.child("engine")), disk: Disk::under(Path::new(VOLUME)), ..plan })
}

pub(super) fn follow_clock(host: Timestamp) -> io::Result<()> {
    if host.since(now()) > MAY_LAG || now().since(host) > MAY_LEAD {
        ClockId::CLOCK_REALTIME.set_time(TimeSpec::from_duration(host.since(Timestamp(0))))?;
    }
    Ok(())
}

pub(super) fn power_off() -> io::Result<()> {
    nix::unistd::sync();
    nix::mount::umount(VOLUME).ok();
    match reboot(RebootMode::RB_POWER_OFF)? {}
}
