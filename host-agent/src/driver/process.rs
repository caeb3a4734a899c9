//! Runs each engine as a process of the host, under its own user id and in its own cgroup:
//!
//! ```text
//! the agent's group      the agent and the instance managers
//!   tidepool-INSTANCE    bounded here, at the reservation
//!     engine             bounded by the instance manager, at the capacity
//! ```

use std::io;
use std::net::IpAddr;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use tidepool_cgroups::{Disk, Group};
use tidepool_instance_manager::engine::Installation;
use tidepool_instance_manager::{Plan, RunDir, RunningEngine};
use tidepool_model::protocol::host::{Assignment, InstalledEngine, Rules};
use tidepool_model::{Acu, InstanceId};
use tidepool_platform::logs;
use tidepool_platform::process::{ProcessIdentity, Signal, is_root};
use tidepool_platform::stored::{self, Stored};

use super::{BOOST_CORES, Bounds, Driver, Presence, Site, release};

/// A killed process stays in its group until it has ended.
const STRAYS_END_WITHIN: Duration = Duration::from_secs(2);
const STRAYS_POLL: Duration = Duration::from_millis(5);

/// Stored, because the next agent may be started in another group.
#[derive(Serialize, Deserialize)]
struct InstanceGroup {
    group: Group,
}

impl Stored for InstanceGroup {
    const FORMAT: u32 = 1;
}

pub struct ProcessDriver {
    pub site: Site,
    pub address: IpAddr,
    pub installations: Vec<Installation>,
}

impl ProcessDriver {
    fn dir(&self, instance: &InstanceId) -> RunDir {
        RunDir::new(&self.site.dirs.of(instance))
    }

    fn group_record(&self, instance: &InstanceId) -> PathBuf {
        self.site.dirs.of(instance).join("cgroup.json")
    }

    fn group(&self, instance: &InstanceId) -> Option<Group> {
        InstanceGroup::load(&self.group_record(instance)).ok().flatten().map(|record| record.group)
    }

    fn manager(&self, instance: &InstanceId) -> Option<ProcessIdentity> {
        ProcessIdentity::load(&self.dir(instance).running_manager()).ok().flatten().filter(ProcessIdentity::is_alive)
    }

    fn create_group(&self, instance: &InstanceId) -> io::Result<Option<Group>> {
        let Some(group) = self.site.group_for(instance) else { return Ok(None) };
        InstanceGroup { group: group.clone() }.save_unsynced(&self.group_record(instance))?;
        group.create()?;
        group.allow_children()?;
        Ok(Some(group))
    }

    fn spawn_manager(&self, instance: &InstanceId, plan: &Plan, volume_lock: Stdio) -> io::Result<()> {
        let dir = self.dir(instance);
        plan.save_unsynced(&dir.plan())?;
        let mut command = self.site.own_command("instance-manager", dir.path());
        command.stdin(volume_lock).stdout(Stdio::null()).stderr(logs::open(&dir.manager_log())?);
        let identity = self.site.spawn(&mut command)?;
        // The manager writes the same record for itself, so losing a race for the file is harmless.
        identity.map(|identity| identity.save_unsynced(&dir.running_manager()));
        Ok(())
    }
}

impl Driver for ProcessDriver {
    fn engines(&self) -> Vec<InstalledEngine> {
        self.installations.iter().map(|installation| installation.engine.clone()).collect()
    }

    fn unenforced(&self) -> Option<String> {
        self.site.parent.as_ref().err().cloned()
    }

    fn presence(&self, instance: &InstanceId) -> Presence {
        let engine = RunningEngine::find(&self.dir(instance)).is_some();
        Presence { manager: self.manager(instance).is_some(), engine }
    }

    fn engine_group(&self, instance: &InstanceId) -> Option<Group> {
        self.group(instance).map(|group| group.child("engine"))
    }

    fn address(&self, _: &Assignment) -> IpAddr {
        self.address
    }

    fn start(
        &self,
        assignment: &Assignment,
        rules: &Rules,
        capacity: Acu,
        bounds: Bounds,
    ) -> io::Result<Option<String>> {
        let Assignment { instance, engine, version, .. } = assignment;
        let installation = release(&self.installations, |it| &it.engine, *engine, version.as_deref())?;
        self.clean_up(instance)?;
        let volume_lock = self.site.volumes.claim(instance, assignment.epoch, assignment.has_data)?;
        let group = self.create_group(instance)?;
        self.bound(instance, rules, bounds)?;
        let plan = Plan {
            uid: is_root().then(|| self.site.uid(rules, assignment.user_slot)),
            group: group.map(|group| group.child("engine")),
            disk: Disk::under(&self.site.volumes.path(instance)),
            ..self.site.plan(assignment, rules, capacity, installation.clone(), self.address)
        };
        self.spawn_manager(instance, &plan, volume_lock.into()).map(|()| None)
    }

    fn restart_manager(&self, instance: &InstanceId, capacity: Acu) -> io::Result<()> {
        let plan = Plan::load(&self.dir(instance).plan())?.ok_or_else(|| io::Error::other("its plan is missing"))?;
        self.spawn_manager(instance, &Plan { adopt: true, start: capacity, ..plan }, Stdio::null())
    }

    fn connect(&self, instance: &InstanceId) -> io::Result<UnixStream> {
        self.dir(instance).with_socket(|path| UnixStream::connect(path))
    }

    fn bound(&self, instance: &InstanceId, rules: &Rules, bounds: Bounds) -> io::Result<Acu> {
        let Some(group) = self.group(instance) else { return Ok(bounds.reserved) };
        let cores = rules.acu.cores_of(bounds.reserved);
        group.limit_memory(rules.acu.memory_of(bounds.reserved))?;
        group.limit_cpu(Some(if bounds.boosted { cores.max(BOOST_CORES) } else { cores }))?;
        Ok(bounds.reserved)
    }

    fn patience(&self) -> Duration {
        Duration::from_secs(15)
    }

    fn kill_manager(&self, instance: &InstanceId) {
        self.manager(instance).inspect(|manager| manager.signal(Signal::SIGKILL));
    }

    fn kill(&self, instance: &InstanceId) {
        self.kill_manager(instance);
        RunningEngine::find(&self.dir(instance)).inspect(|engine| engine.process.signal(Signal::SIGKILL));
        // PostgreSQL's backends would go on writing until they noticed.
        let others = self.engine_group(instance).and_then(|group| group.processes().ok()).unwrap_or_default();
        others.into_iter().filter_map(ProcessIdentity::of).for_each(|other| other.signal(Signal::SIGKILL));
    }

    fn clean_up(&self, instance: &InstanceId) -> io::Result<()> {
        let Some(group) = self.group(instance) else { return Ok(()) };
        // Such as an installer whose manager died, or the backends of a PostgreSQL that was killed.
        let (engine, began) = (group.child("engine"), Instant::now());
        while let strays @ [_, ..] = engine.processes()?.as_slice()
            && began.elapsed() < STRAYS_END_WITHIN
        {
            strays.iter().copied().filter_map(ProcessIdentity::of).for_each(|stray| stray.signal(Signal::SIGKILL));
            std::thread::sleep(STRAYS_POLL);
        }
        group.remove()?;
        stored::remove(&self.group_record(instance))
    }

    fn last_words(&self, instance: &InstanceId) -> String {
        let log = logs::tail(&self.dir(instance).manager_log(), 0);
        log.lines().last().and_then(|line| line.strip_prefix("error: ")).unwrap_or("it was killed").to_owned()
    }
}
