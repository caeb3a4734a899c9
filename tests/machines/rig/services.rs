//! Stands in for a machine's systemd, and for the controller of its power.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixDatagram;
use std::time::Instant;

use nix::sys::signal::Signal;
use tidepool_cgroups::Group;
use tidepool_platform::process::ProcessIdentity;
use tidepool_platform::{lock, logs};

use super::unit::Unit;
use super::{Machine, processes_in, subgroups};
use crate::support::*;

#[derive(Default)]
pub struct Services {
    all: BTreeMap<String, Service>,
    is_off: bool,
    /// A fence command has cut its power, so it must stay off until the fleet knows.
    is_fenced: bool,
}

struct Service {
    unit: Unit,
    notices: UnixDatagram,
    main: Option<ProcessIdentity>,
    is_ready: bool,
    starts_at: Option<Instant>,
    ends: u32,
}

impl Machine {
    /// What the stand-ins for `systemctl` and `ipmitool` ask. Gives what they print.
    pub(super) fn answer(&self, request: &[&str]) -> Result<&'static str, String> {
        match request {
            ["systemctl", "enable", "--now", name] => self.start(name)?,
            ["systemctl", "restart", name] => self.restart(name)?,
            ["systemctl", "reload", name] => self.reload(name)?,
            ["chassis", "power", "off"] => {
                lock(&self.services).is_fenced = true;
                self.power_off();
            }
            ["chassis", "power", "status"] if !self.is_on() => return Ok("Chassis Power is off"),
            ["chassis", "power", "status"] => return Ok("Chassis Power is on"),
            _ => return Err(format!("no stand-in knows {request:?}")),
        }
        Ok("")
    }

    /// Returns once the service has said that it is ready.
    pub fn start(&self, name: &str) -> Result<(), String> {
        let mut unit = Unit::read(self, name)?;
        if let Some(required) = unit.required.as_ref().filter(|it| !lock(&self.services).all.contains_key(*it)) {
            self.start(required)?;
        }
        if name.starts_with("tidepool-") && unit.notifies {
            unit.start.extend(self.settings.split_whitespace().map(|setting| format!("--set={setting}")));
        }
        if let Some(path) = &unit.needed_mount {
            self.try_run(&format!("mountpoint {path}"))?;
        }
        if let Some(dir) = &unit.state_directory {
            self.try_run(&format!("install -d -o {0} -g {0} /var/lib/{dir}", unit.user))?;
        }
        let path = self.handles().join(format!("{name}.notify"));
        fs::remove_file(&path).ok();
        let notices = UnixDatagram::bind(&path).unwrap();
        notices.set_nonblocking(true).unwrap();
        fs::set_permissions(path, Permissions::from_mode(0o777)).unwrap();
        let service = Service { unit, notices, main: None, is_ready: false, starts_at: Some(Instant::now()), ends: 0 };
        lock(&self.services).all.insert(name.into(), service);

        let look = || lock(&self.services).all.get(name).map(|it| (it.is_ready, it.ends)).unwrap();
        match until(&format!("{name} to say that it is ready"), look, |(is_ready, ends)| *is_ready || *ends > 0) {
            (_, 0) => Ok(()),
            _ => Err(format!("{name} ended: {}", logs::tail(&self.log(name), 0))),
        }
    }

    pub fn restart(&self, name: &str) -> Result<(), String> {
        let Service { unit, main, .. } = lock(&self.services).all.remove(name).ok_or(format!("{name} is unknown"))?;
        if !subgroups(&self.group_of(name)).is_empty() {
            return Err(format!("{name} has made cgroups, so on cgroup v2 systemd could not start it again"));
        }
        if let Some(main) = main {
            main.signal(unit.stop_signal);
            eventually(&format!("{name} to stop"), || !main.is_alive());
        }
        if !unit.spares_other_processes {
            self.clear(name);
        }
        self.start(name)
    }

    fn reload(&self, name: &str) -> Result<(), String> {
        let line = lock(&self.services).all.get(name).and_then(|it| it.unit.reload.clone());
        let line = line.ok_or(format!("{name} has no ExecReload"))?.join(" ");
        self.try_run(&line.replace("$MAINPID", &self.main(name).pid.to_string())).map(drop)
    }

    pub fn group_of(&self, name: &str) -> Group {
        self.group.child(&format!("{name}.service"))
    }

    /// Waits for there to be one.
    #[track_caller]
    pub fn main(&self, name: &str) -> ProcessIdentity {
        let look = || lock(&self.services).all[name].main.clone().filter(ProcessIdentity::is_alive);
        until(&format!("{name} to run on {}", self.name), look, Option::is_some).unwrap()
    }

    /// Takes in notices, and starts what is due.
    pub(super) fn supervise(&self) {
        for (name, service) in &mut lock(&self.services).all {
            service.hear();
            if service.main.take_if(|main| !main.is_alive()).is_some() {
                if !service.unit.spares_other_processes {
                    self.clear(name);
                }
                service.note_end();
            }
            if service.starts_at.take_if(|time| *time <= Instant::now()).is_some() {
                service.main = self.launch(name, &service.unit);
                service.is_ready |= !service.unit.notifies;
                if service.main.is_none() {
                    service.note_end();
                }
            }
        }
    }

    fn launch(&self, name: &str, unit: &Unit) -> Option<ProcessIdentity> {
        let group = self.group_of(name);
        group.create().unwrap();
        self.name_group(name, &group);
        let (mut command, log) = (self.enter(name), logs::open(&self.log(name)).unwrap());
        command.args(["setpriv", "--init-groups", "--reuid", &unit.user, "--regid", &unit.user]).args(&unit.start);
        command.envs(&unit.environment).env("NOTIFY_SOCKET", format!("/run/rig/machines/{}/{name}.notify", self.name));
        let mut child = command.stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap();
        let main = ProcessIdentity::of(child.id().try_into().unwrap());
        std::thread::spawn(move || child.wait());
        main
    }

    /// Kills all of a service's processes, and removes its cgroups.
    fn clear(&self, name: &str) {
        let group = self.group_of(name);
        eventually(&format!("{name} to be gone"), || {
            processes_in(&group).iter().for_each(|process| process.signal(Signal::SIGKILL));
            group.remove().is_ok()
        });
    }

    /// The link goes first, so that nobody is told.
    pub fn power_off(&self) {
        let mut services = lock(&self.services);
        self.net.batch("ip", "link set uplink down").unwrap();
        self.processes().iter().for_each(|process| process.signal(Signal::SIGKILL));
        for (name, service) in &mut services.all {
            service.main.take().inspect(|main| main.signal(Signal::SIGKILL));
            service.starts_at = None;
            self.clear(name);
        }
        services.is_off = true;
    }

    /// Does nothing to a machine that was fenced.
    pub fn power_on(&self) {
        let mut services = lock(&self.services);
        if services.is_off && !services.is_fenced {
            self.net.batch("ip", "link set uplink up").unwrap();
            for (name, service) in &mut services.all {
                // Before any that requires it starts.
                self.group_of(name).create().unwrap();
                service.starts_at = Some(Instant::now());
            }
            services.is_off = false;
        }
    }

    pub fn is_on(&self) -> bool {
        !lock(&self.services).is_off
    }

    /// Gives whether a fence command had cut its power.
    pub fn lift_fence(&self) -> bool {
        let was_fenced = std::mem::take(&mut lock(&self.services).is_fenced);
        self.power_on();
        was_fenced
    }
}

impl Service {
    fn hear(&mut self) {
        let mut buffer = [0; 512];
        while let Ok(length) = self.notices.recv(&mut buffer) {
            let notice = String::from_utf8_lossy(&buffer[..length]);
            let named = notice.lines().find_map(|line| line.strip_prefix("MAINPID=")?.parse().ok());
            // A part names itself, so that is also who sent it.
            if let Some(pid) = named.filter(|pid| self.main.as_ref().is_none_or(|main| main.pid != *pid)) {
                let successor = ProcessIdentity::of(pid).filter(|_| self.unit.hears_any_process);
                let Some(successor) = successor else { continue };
                self.main = Some(successor);
            }
            self.is_ready |= notice.lines().any(|line| line == "READY=1");
        }
    }

    fn note_end(&mut self) {
        self.ends += 1;
        self.starts_at = self.unit.restarts_after.map(|pause| Instant::now() + pause);
    }
}
