//! One attempt at a task. Its directory shows that it was started, so that no agent starts it again.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::net::{SocketAddr, TcpListener};
use std::ops::RangeInclusive;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use procfs::sys::kernel;
use serde::{Deserialize, Serialize};
use tidepool_cgroups::{Cpuset, Group};
use tidepool_harvest::{Borrower, Going};
use tidepool_model::harvest::{Band, Ending, EndingKind, Rank};
use tidepool_model::protocol::harvest::{RunOrder, RunReport, Terms};
use tidepool_model::protocol::host::Rules;
use tidepool_model::{Bytes, Timestamp};
use tidepool_platform::process::{ProcessIdentity, Signal, is_root};
use tidepool_platform::state_dir::create_private;
use tidepool_platform::stored::{self, Stored};
use tidepool_platform::{Doing, logs, now};
use tidepool_sandbox::Status;
use tidepool_sandbox::init::Brief;
use tidepool_sandbox::launcher::{self, Plan};

use super::grounds::Grounds;

/// The kernel's counters lag by a few pages for each CPU.
const AS_GOOD_AS_FREE: Bytes = Bytes::mib(8);
const SLOW_AFTER: Duration = Duration::from_secs(3);
/// As when a process waits for a file system that does not answer.
const STUCK_AFTER: Duration = Duration::from_secs(6);
/// For each task, with its threads.
const PROCESSES: RangeInclusive<u64> = 32..=4096;

#[derive(Serialize, Deserialize)]
struct Record {
    rank: Rank,
    memory: Bytes,
    node: Option<u32>,
    address: Option<SocketAddr>,
    /// Stored, because the next agent may be started in another.
    group: Option<Group>,
    cpuset: Option<Cpuset>,
    /// It joins the group only once it runs.
    launcher: Option<ProcessIdentity>,
    /// How it is to end, and when it is killed.
    leaving: Option<(Ending, Timestamp)>,
    ending: Option<Ending>,
}

impl Stored for Record {
    const FORMAT: u32 = 1;
}

impl Record {
    fn new(rank: Rank, memory: Bytes) -> Self {
        let (node, address, group, cpuset, launcher, leaving, ending) = Default::default();
        Self { rank, memory, node, address, group, cpuset, launcher, leaving, ending }
    }
}

pub struct Run {
    number: i64,
    dir: PathBuf,
    record: Record,
    status: Status,
    pub memory_used: Bytes,
    has_processes: bool,
}

fn dir_of(state_dir: &Path, run: i64) -> PathBuf {
    state_dir.join("tasks").join(run.to_string())
}

pub fn log_of(state_dir: &Path, run: i64) -> PathBuf {
    dir_of(state_dir, run).join("output")
}

pub fn adopt_all(state_dir: &Path) -> io::Result<BTreeMap<i64, Run>> {
    let entries = match fs::read_dir(state_dir.join("tasks")) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(BTreeMap::new()),
        listed => listed.doing("list the tasks")?,
    };
    let adopt = |number| {
        let dir = dir_of(state_dir, number);
        // Only a power cut leaves none, and then nothing of it runs.
        let record = Record::load(&dir.join("record.json")).ok().flatten();
        let record = record.unwrap_or_else(|| Record::new(Rank { band: Band::BestEffort, priority: 0 }, Bytes::ZERO));
        (number, Run::new(number, dir, record))
    };
    Ok(entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()).map(adopt).collect())
}

/// Those of every task of the agent in `state_dir`.
pub fn processes(state_dir: &Path) -> io::Result<Vec<ProcessIdentity>> {
    Ok(adopt_all(state_dir)?.values().filter(|run| run.record.ending.is_none()).flat_map(Run::processes).collect())
}

/// For a task with this share of its host's memory. Together they leave the databases process ids to fork with.
fn processes_for(share: f64) -> io::Result<u64> {
    let limits = [kernel::pid_max().map(i32::unsigned_abs), kernel::threads_max()];
    let machines =
        limits.into_iter().try_fold(u32::MAX, |least, it| it.map(|it| it.min(least))).map_err(io::Error::other)?;
    #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "the cast saturates")]
    Ok(((f64::from(machines) / 2.0 * share) as u64).clamp(*PROCESSES.start(), *PROCESSES.end()))
}

impl Run {
    fn new(number: i64, dir: PathBuf, record: Record) -> Self {
        Self { number, dir, record, status: Status::default(), memory_used: Bytes::ZERO, has_processes: true }
    }

    fn ordered(grounds: &Grounds, order: &RunOrder) -> Self {
        Self::new(order.run, dir_of(&grounds.state_dir, order.run), Record::new(order.rank, order.work.size.memory))
    }

    pub fn unstarted(grounds: &Grounds, order: &RunOrder, ending: Ending) -> Self {
        let mut run = Self::ordered(grounds, order);
        run.record.ending = Some(ending);
        run.save().ok();
        run
    }

    /// A failure becomes its ending.
    pub fn start(grounds: &mut Grounds, order: &RunOrder, rules: &Rules, terms: Terms, node: u32) -> Self {
        let mut run = Self::ordered(grounds, order);
        run.record.node = Some(node);
        match run.launch(grounds, order, rules, terms, node) {
            Ok(()) => tracing::info!(run = order.run, job = order.job, index = order.index, node, "task started"),
            Err(error) => {
                run.dismiss(Ending::new(EndingKind::Refused, format!("its host cannot start it: {error}")), None)
            }
        }
        run
    }

    fn launch(
        &mut self,
        grounds: &mut Grounds,
        order: &RunOrder,
        rules: &Rules,
        terms: Terms,
        node: u32,
    ) -> io::Result<()> {
        let (group, size) = (grounds.group_for(order.run, rules)?, order.work.size);
        let listener = order.work.port.map(|_| TcpListener::bind((grounds.address, 0))).transpose().doing("listen")?;
        let (nodes, walls) = grounds.means(rules)?;
        let cpuset = nodes.cpuset.as_ref().map(|above| above.of(&group));
        (self.record.group, self.record.cpuset) = (Some(group.clone()), cpuset.clone());
        self.record.address = listener.as_ref().map(TcpListener::local_addr).transpose()?;
        self.save()?;

        group.create()?;
        group.forbid_swap();
        group.limit_memory(size.memory)?;
        match order.rank.band {
            Band::Batch => group.weigh_cpu(size.cpu.into())?,
            Band::BestEffort => group.set_idle(true)?,
        }
        cpuset.as_ref().map(|cpuset| cpuset.bind(&nodes.open[&node], node)).transpose()?;
        let port = order.work.port.map(|port| ("PORT", port.to_string()));
        let environment = [("TIDEPOOL_JOB", order.job.clone()), ("TIDEPOOL_TASK", order.index.to_string())];
        let environment = environment.into_iter().chain(port).map(|(name, value)| (name.to_owned(), value)).collect();
        let walls = walls.clone();
        let uid = is_root().then(|| grounds.site.uid(rules, order.user_slot));
        let share = size.memory.as_f64() / rules.acu.memory_of(grounds.site.size).as_f64();
        let brief = Brief { work: (*order.work).clone(), processes: processes_for(share)?, grace: terms.notice };
        Plan { brief, environment, walls, group, cpuset, uid }.save_unsynced(&Plan::path(&self.dir))?;

        let log = File::options().read(true).append(true).create(true).open(log_of(&grounds.state_dir, order.run))?;
        let mut command = grounds.site.own_command(launcher::SUBCOMMAND, &self.dir);
        command.env_clear().stdin(listener.map_or(Stdio::null(), |listener| OwnedFd::from(listener).into()));
        self.record.launcher =
            grounds.site.spawn(command.stdout(File::create(self.dir.join("status"))?).stderr(log))?;
        self.save()
    }

    fn save(&self) -> io::Result<()> {
        create_private(&self.dir)?;
        self.record.save_unsynced(&self.dir.join("record.json"))
    }

    fn processes(&self) -> Vec<ProcessIdentity> {
        // A group's name is used once, so one that has outlasted a reboot is empty.
        let members = self.record.group.as_ref().and_then(|group| group.processes().ok()).unwrap_or_default();
        let launcher = self.record.launcher.clone().filter(|it| !members.contains(&it.pid) && it.is_alive());
        members.into_iter().filter_map(ProcessIdentity::of).chain(launcher).collect()
    }

    fn going(&self) -> Going {
        match &self.record.leaving {
            None => Going::No,
            Some((_, kill_at)) if now() < *kill_at => Going::WithNotice,
            Some((_, kill_at)) if now() < *kill_at + STUCK_AFTER => Going::AtOnce,
            Some(_) => Going::Stuck,
        }
    }

    /// It was killed, and may be waiting for CPU.
    pub fn is_slow_to_end(&self) -> bool {
        let is_late = self.record.leaving.as_ref().is_some_and(|(_, kill_at)| now() >= *kill_at + SLOW_AFTER);
        self.record.ending.is_none() && is_late && self.going() == Going::AtOnce
    }

    /// `None` once it has ended.
    pub fn as_borrower(&self) -> Option<Borrower> {
        let Record { rank, memory, node, ending: None, .. } = self.record else { return None };
        let going = self.going();
        let memory = if going == Going::Stuck && !self.has_processes { self.memory_used } else { memory };
        Some(Borrower { run: self.number, rank, memory, node: node.unwrap_or_default(), going })
    }

    /// With `notice`, it has that long after SIGTERM. A second call can only hasten it.
    pub fn dismiss(&mut self, ending: Ending, notice: Option<Duration>) {
        let notice = notice.filter(|_| self.record.rank.band == Band::Batch);
        let going = if notice.is_some() { Going::WithNotice } else { Going::AtOnce };
        if self.record.ending.is_some() || self.going() >= going {
            return;
        }
        // One that has just ended by itself keeps its own outcome.
        let own = || Status::read(&self.dir.join("status"))?.ending.filter(|_| !self.has_met_the_oom_killer());
        let ending = self.record.leaving.clone().map(|(earlier, _)| earlier).or_else(own).unwrap_or(ending);
        self.record.leaving = Some((ending, now() + notice.unwrap_or_default()));
        // Stored first, or the next agent would take the signal's work for the task's own failure.
        self.save().ok();
        if let Some(group) = self.record.group.as_ref().filter(|_| notice.is_none()) {
            // Other tasks must not keep it from ending.
            group.set_idle(false).and_then(|()| group.weigh_cpu(f64::MAX)).ok();
        }
        let signal = if notice.is_some() { Signal::SIGTERM } else { Signal::SIGKILL };
        self.processes().iter().for_each(|process| process.signal(signal));
    }

    /// It has ended once its processes, its memory and its groups are gone.
    pub fn watch(&mut self) {
        if self.record.ending.is_some() {
            return;
        }
        let group = self.record.group.clone();
        let is_empty = group.as_ref().is_none_or(|group| group.processes().is_ok_and(|all| all.is_empty()));
        self.has_processes = !is_empty || self.record.launcher.as_ref().is_some_and(ProcessIdentity::is_alive);
        self.status = Status::read(&self.dir.join("status")).unwrap_or_else(|| self.status.clone());
        self.memory_used = group.as_ref().and_then(|group| group.held_memory().ok()).unwrap_or_default();
        if self.has_met_the_oom_killer() {
            let message = format!("it needed more than its {} of memory", self.record.memory);
            let ending = match group.as_ref().map(Group::has_reached_memory_limit) {
                Some(Ok(false)) => Ending::new(EndingKind::Evicted, "its host ran out of memory"),
                _ => Ending { kind: EndingKind::OutOfMemory, exit_status: Some(137), message },
            };
            self.dismiss(ending, None);
        }
        if self.has_processes {
            // Again at each pass, since it may have forked meanwhile.
            let doomed = if self.going() >= Going::AtOnce { self.processes() } else { Vec::new() };
            return doomed.iter().for_each(|process| process.signal(Signal::SIGKILL));
        }
        let removed =
            || group.iter().try_for_each(Group::remove).and(self.record.cpuset.iter().try_for_each(Cpuset::remove));
        if self.memory_used <= AS_GOOD_AS_FREE && removed().is_ok() {
            let ending = self.ending();
            tracing::info!(run = self.number, outcome = %ending.kind, "task ended");
            self.record.ending = Some(ending);
            self.save().ok();
        } else {
            // So that it is seen to be stuck, if this lasts.
            self.dismiss(self.ending(), None);
        }
    }

    fn has_met_the_oom_killer(&self) -> bool {
        self.record.group.as_ref().is_some_and(|group| group.out_of_memory_kills().is_ok_and(|kills| kills > 0))
    }

    fn ending(&self) -> Ending {
        let told = self.record.leaving.as_ref().map(|(ending, _)| ending);
        told.or(self.status.ending.as_ref()).cloned().unwrap_or_else(|| {
            if self.status.has_begun {
                return Ending::new(EndingKind::Lost, "its sandbox was killed, or its host restarted");
            }
            let log = logs::tail(&self.dir.join("output"), 0);
            let cause = log.lines().last().unwrap_or("it was killed");
            Ending::new(EndingKind::Refused, format!("its sandbox did not start: {cause}"))
        })
    }

    /// Removes its directory if it has ended, and says whether that was done.
    pub fn forget(&self) -> bool {
        self.record.ending.is_some() && stored::remove(&self.dir).is_ok()
    }

    pub fn report(&self) -> RunReport {
        let Record { node, address, leaving, ending, .. } = &self.record;
        RunReport {
            run: self.number,
            node: *node,
            address: *address,
            has_begun: self.status.has_begun,
            is_healthy: self.status.is_healthy,
            leaving: leaving.as_ref().map(|(ending, _)| ending.message.clone()),
            ending: ending.clone(),
        }
    }
}
