//! Doing each kind of harm, and undoing it. What is killed is started again by its unit, or by its agent.

use std::fs::{self, File};
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use nix::errno::Errno;
use nix::fcntl::posix_fallocate;
use nix::sys::signal::Signal::{SIGCONT, SIGKILL, SIGSTOP};
use tidepool_model::Bytes;
use tidepool_platform::process::ProcessIdentity;

use super::operator::{Leader, one_of};
use super::plan::Fault::{self, *};
use super::watch::{Engine, arguments, engines};
use crate::rig::*;
use crate::support::until;

type Mend = Box<dyn FnOnce()>;

pub struct Blow {
    pub target: String,
    pub time: Instant,
    pub mend: Mend,
}

/// The fleet as a round finds it.
pub struct Scene<'a> {
    pub rig: &'a Rig,
    pub leader: Leader,
}

impl Scene<'_> {
    pub fn strike(&self, fault: Fault, pick: usize) -> Blow {
        let (rig, leader, store) = (self.rig, &self.leader.machine, self.rig.one("store"));
        let gateway = one_of(rig.all("gateways"), pick);
        let follower = one_of(rig.all("managers").into_iter().filter(|it| it.name != leader.name).collect(), pick);
        let cut = |machine: &Arc<Machine>, from| (machine.name.into(), Box::new(rig.cut(machine, from)) as Mend);
        let time = Instant::now();
        let (target, mend): (String, Mend) = match fault {
            KillEngine => {
                let Engine { process, volume, .. } = self.engine(pick);
                (volume, kill(&[process]))
            }
            StopEngine => {
                let volume = self.engine(pick).volume;
                let family = engines(&rig.all("hosts")).into_iter().filter(|it| it.volume == volume);
                let mend = stop(family.map(|it| it.process).collect());
                (volume, mend)
            }
            KillInstanceManager | StopInstanceManager => {
                let (process, dir) = self.instance_manager(pick);
                (dir, if fault == KillInstanceManager { kill(&[process]) } else { stop(vec![process]) })
            }
            KillAgent => kill_part(&self.host(pick), AGENT),
            StopAgent => stop_part(&self.host(pick), AGENT),
            FillAgentsDisk => {
                let host = self.host(pick);
                (host.name.into(), fill(&host.disk()))
            }
            KillGateway => kill_part(&gateway, GATEWAY),
            StopGateway => stop_part(&gateway, GATEWAY),
            CutGatewayFromManagers => cut(&gateway, "managers"),
            CutGatewayFromHost => {
                let host = self.host(pick / 2).name;
                (format!("{} and {host}", gateway.name), cut(&gateway, host).1)
            }
            KillFollower => kill_part(&follower, MANAGER),
            StopFollower => stop_part(&follower, MANAGER),
            FillVolumes => {
                let (free, hosts) = (fill(&rig.storage()), rig.all("hosts"));
                let mend = move || {
                    free();
                    // MariaDB would sleep for a minute before it tried its binary log again.
                    let is_mariadb =
                        |it: &Engine| arguments(&it.process).first().is_some_and(|it| it.ends_with("mariadbd"));
                    engines(&hosts).into_iter().filter(is_mariadb).for_each(|it| it.process.signal(SIGKILL));
                };
                ("the shared storage".into(), Box::new(mend))
            }
            KillHost | KillHostUntilFenced => {
                let host = self.host(pick);
                host.power_off();
                (host.name.into(), Box::new(move || host.power_on()))
            }
            StopHost => {
                let host = self.host(pick);
                // Twice, for what was forked meanwhile.
                (0..2).flat_map(|_| host.processes()).for_each(|it| it.signal(SIGSTOP));
                (host.name.into(), Box::new(move || host.processes().iter().for_each(|it| it.signal(SIGCONT))))
            }
            // Its engines go on taking writes, so only the fence keeps a second writer away.
            CutHostFromManagers | CutHostUntilFenced => cut(&self.host(pick), "managers"),
            CutHostFromAll => cut(&self.host(pick), "managers, hosts, gateways, workstation"),
            KillLeader => kill_part(leader, MANAGER),
            StopLeader => stop_part(leader, MANAGER),
            CutLeaderFromStore => cut(leader, "store"),
            RestartStore => {
                store.restart(STORE).unwrap();
                (store.name.into(), Box::new(|| ()))
            }
            KillStore => (store.name.into(), kill(&store.processes())),
            FillStoresDisk => {
                let mend = fill(&store.disk());
                // Or it could write on within the file of its log that it has. It may well crash at this.
                store.try_run("runuser -u postgres -- psql -c 'SELECT pg_switch_wal()'").ok();
                (store.name.into(), mend)
            }
        };
        Blow { target, time, mend }
    }

    fn engine(&self, pick: usize) -> Engine {
        let look = || engines(&self.rig.all("hosts")).into_iter().filter(|it| it.is_server).collect::<Vec<_>>();
        one_of(until("an engine", look, |found| !found.is_empty()), pick)
    }

    /// One that has something to lose.
    fn host(&self, pick: usize) -> Arc<Machine> {
        self.rig.one(self.engine(pick).host)
    }

    fn instance_manager(&self, pick: usize) -> (ProcessIdentity, String) {
        let with_dir = |process| match arguments(&process).as_slice() {
            [_, command, .., dir] if command == "instance-manager" => Some((process, dir.clone())),
            _ => None,
        };
        let look =
            || self.rig.all("hosts").iter().flat_map(|it| it.processes()).filter_map(with_dir).collect::<Vec<_>>();
        one_of(until("an instance manager", look, |found| !found.is_empty()), pick)
    }
}

fn kill(processes: &[ProcessIdentity]) -> Mend {
    processes.iter().for_each(|process| process.signal(SIGKILL));
    Box::new(|| ())
}

fn stop(processes: Vec<ProcessIdentity>) -> Mend {
    processes.iter().for_each(|process| process.signal(SIGSTOP));
    Box::new(move || processes.iter().for_each(|process| process.signal(SIGCONT)))
}

fn kill_part(machine: &Machine, service: &str) -> (String, Mend) {
    (machine.name.into(), kill(&[machine.main(service)]))
}

fn stop_part(machine: &Machine, service: &str) -> (String, Mend) {
    (machine.name.into(), stop(vec![machine.main(service)]))
}

fn fill(disk: &Path) -> Mend {
    assert!(tidepool_platform::disk::space(disk).unwrap().size <= Bytes::gib(4), "{disk:?} is not one of the rig's");
    let path = disk.join("filler");
    let (file, mut length) = (File::create(&path).unwrap(), 0);
    for piece in [64 << 20, 1 << 20, 4 << 10] {
        loop {
            match posix_fallocate(&file, length, piece) {
                Ok(()) => length += piece,
                Err(Errno::ENOSPC) => break,
                Err(Errno::EINTR) => {}
                Err(error) => panic!("cannot fill {disk:?}: {error}"),
            }
        }
    }
    Box::new(move || fs::remove_file(path).unwrap())
}
