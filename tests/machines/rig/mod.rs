//! The machines of docs/deployment.md, on a switch. All is in namespaces and cgroups of the test's own making.

pub mod guide;
mod machine;
mod services;
mod unit;

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

pub use machine::Machine;
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};
use tidepool_cgroups::Group;
use tidepool_network::Namespace;
use tidepool_platform::process::ProcessIdentity;
use tidepool_platform::{lock, logs};

use crate::support::*;

pub const MANAGER: &str = "tidepool-fleet-manager";
pub const AGENT: &str = "tidepool-host-agent";
pub const INSTANCES: &str = "tidepool-instances";
pub const GATEWAY: &str = "tidepool-gateway";
pub const STORE: &str = "postgresql";
/// The guide's sections before this one set the fleet up.
pub const FIRST_USE: &str = "A first cluster";
const NONE: Option<&str> = None;

pub struct Rig {
    machines: Vec<Arc<Machine>>,
    scratch: PathBuf,
    cuts: AtomicUsize,
    _switch: Namespace,
    _supervisor: Repeating,
}

/// Sets a fleet up as the guide says, with these settings added, and runs `test` on a thread of the workstation.
pub fn with_fleet(settings: &'static str, test: impl FnOnce(&Rig) + Send) {
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _turn = lock(&ONE_AT_A_TIME);
    if !has_root("namespaces that stand in for machines")
        || !given(Group::own().is_ok(), "a cgroup that can have children")
        || !given(Path::new("/dev/loop-control").exists(), "loop devices, for a disk that it can fill")
    {
        return;
    }
    let scratch = tempfile::Builder::new().prefix("tidepool-machines-").tempdir_in("/var/tmp").unwrap().keep();
    let group = Group::own().unwrap().child(scratch.file_name().unwrap().to_str().unwrap());
    // In a process group of its own, so that it outlasts a Ctrl-C.
    let mut sweeper = script("sweep.sh");
    sweeper.arg(&scratch).args(group.directories()).stdin(Stdio::piped()).process_group(0);
    let mut sweeper = sweeper.spawn().unwrap();
    let in_own_namespaces = || {
        unshare(CloneFlags::CLONE_NEWNS | CloneFlags::CLONE_NEWIPC).unwrap();
        mount(NONE, "/", NONE, MsFlags::MS_REC | MsFlags::MS_PRIVATE, NONE).unwrap();
        let rig = Rig::build(&scratch, &group, settings);
        rig.follow(guide::steps().iter().take_while(|step| step.heading != FIRST_USE));
        test(&rig);
    };
    let outcome = thread::scope(|scope| scope.spawn(in_own_namespaces).join());
    let swept = sweeper.wait().unwrap();
    outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
    assert!(swept.success(), "the machines could not be removed");
}

fn script(name: &str) -> Command {
    let mut command = Command::new("sh");
    command.arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/machines/rig/scripts").join(name));
    command.env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin");
    command
}

impl Rig {
    fn build(scratch: &Path, group: &Group, settings: &'static str) -> Self {
        let config = concat!(env!("CARGO_MANIFEST_DIR"), "/config");
        output_of(script("prepare.sh").arg(scratch).args([env!("CARGO_BIN_EXE_tidepool"), config]));
        group.create().and_then(|()| group.allow_children()).unwrap();
        let switch = Namespace::create().unwrap();
        switch.batch("ip", "link add switch type bridge\nlink set switch up").unwrap();
        let boot = |it| Arc::new(Machine::boot(it, scratch, &switch, group, settings));
        let machines: Vec<_> = guide::machines().into_iter().map(boot).collect();

        let (all, requests) = (machines.clone(), scratch.join("rig/requests"));
        let _supervisor = Repeating::every(Duration::from_millis(25), move || {
            all.iter().for_each(|machine| machine.supervise());
            take_requests(&requests, &all);
        });
        let rig = Self { machines, scratch: scratch.into(), cuts: 0.into(), _switch: switch, _supervisor };
        rig.one("workstation").net.enter().unwrap();
        rig.close_other_ports();
        rig.one("store").run("/run/rig/postgresql.sh");
        rig.one("store").start(STORE).unwrap();
        rig
    }

    fn close_other_ports(&self) {
        for machine in &self.machines {
            let mut rules = "iif lo accept\n".to_owned();
            for guide::Opening { on, ports, from } in guide::openings() {
                if self.all(on).iter().any(|it| it.name == machine.name) {
                    rules += &format!("{} tcp dport {ports} accept\n", sources(&self.all(from)));
                }
            }
            machine.filter("ports", &(rules + "tcp flags & (syn | ack) == syn drop"));
        }
    }

    /// `names` is like `managers, host-1`.
    #[track_caller]
    pub fn all(&self, names: &str) -> Vec<Arc<Machine>> {
        let named = |name: &str| {
            let is_it = |it: &str| it == name || it.split_once('-').is_some_and(|(kind, _)| format!("{kind}s") == name);
            let found: Vec<_> = self.machines.iter().filter(|it| is_it(it.name)).cloned().collect();
            assert!(!found.is_empty(), "there is no machine {name}");
            found
        };
        names.split(", ").flat_map(named).collect()
    }

    #[track_caller]
    pub fn one(&self, name: &str) -> Arc<Machine> {
        self.all(name).remove(0)
    }

    /// The small file system that hosts have at /srv/tidepool.
    pub fn storage(&self) -> PathBuf {
        self.scratch.join("storage")
    }

    pub fn follow<'a>(&self, steps: impl Iterator<Item = &'a guide::Step>) {
        for step in steps {
            for machine in self.all(step.machines) {
                if let Err(error) = machine.try_run(step.script) {
                    panic!("the guide's {:?} failed on {} with {error}\n{}", step.heading, machine.name, step.script);
                }
            }
        }
    }

    /// Each fleet manager, with the access that the guide gave the workstation.
    pub fn apis(&self) -> Vec<Api> {
        let [token, authority] =
            ["token", "authority.pem"].map(|file| self.one("workstation").run(&format!("cat .tidepool/{file}")));
        let file = self.scratch.join("authority.pem");
        fs::write(&file, authority).unwrap();
        self.all("managers")
            .iter()
            .map(|it| Api::trusting(&format!("https://{}:7400", it.address), &token, &file))
            .collect()
    }

    /// Loses every packet between a machine and some others. Gives what mends that.
    pub fn cut(&self, machine: &Arc<Machine>, from: &str) -> impl FnOnce() + use<> {
        let table = format!("cut{}", self.cuts.fetch_add(1, Ordering::Relaxed));
        let mut ends = self.all(from);
        ends.retain(|it| it.name != machine.name);
        machine.filter(&table, &format!("{} drop", sources(&ends)));
        ends.iter().for_each(|it| it.filter(&table, &format!("ip saddr {} drop", machine.address)));
        ends.push(machine.clone());
        move || ends.iter().for_each(|it| it.nft(&format!("delete table ip {table}\n")))
    }

    /// Copies them out of the machines, which are about to go.
    fn keep_logs(&self) -> std::io::Result<()> {
        let kept = self.scratch.with_extension("logs");
        fs::rename(self.scratch.join("logs"), &kept)?;
        for machine in &self.machines {
            let instances = fs::read_dir(machine.disk().join("tidepool-host/instances"));
            for instance in instances.into_iter().flatten().flatten() {
                for log in ["manager.log", "engine.log"] {
                    let name = format!("{}.{}.{log}", machine.name, instance.file_name().display());
                    fs::copy(instance.path().join(log), kept.join(name)).ok();
                }
            }
        }
        for log in fs::read_dir(&kept)?.flatten() {
            let text = logs::tail(&log.path(), 0);
            let lines: Vec<_> = text.lines().collect();
            println!("--- {}\n{}", log.path().display(), lines[lines.len().saturating_sub(10)..].join("\n"));
        }
        println!("the logs are kept in {}", kept.display());
        Ok(())
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        if thread::panicking() {
            self.keep_logs().unwrap_or_else(|error| println!("cannot keep the logs: {error}"));
        }
    }
}

fn sources(machines: &[Arc<Machine>]) -> String {
    format!("ip saddr {{ {} }}", machines.iter().map(|it| it.address.to_string()).collect::<Vec<_>>().join(", "))
}

/// Answers what `ask.sh` has left, each on a thread, since a start can take long.
fn take_requests(dir: &Path, machines: &[Arc<Machine>]) {
    let paths = fs::read_dir(dir).unwrap().flatten().map(|entry| entry.path());
    for path in paths.filter(|path| path.extension().is_some_and(|it| it == "request")) {
        let (request, machines) = (fs::read_to_string(&path).unwrap(), machines.to_vec());
        let taken = path.with_extension("taken");
        fs::rename(&path, &taken).unwrap();
        thread::spawn(move || {
            let words: Vec<_> = request.split_whitespace().collect();
            let machine = machines.iter().find(|it| it.name == words[0]).ok_or(format!("{} is unknown", words[0]));
            let answer = match machine.and_then(|it| it.answer(&words[1..])) {
                Ok(text) => format!("0\n{text}\n"),
                Err(text) => format!("1\n{text}\n"),
            };
            fs::write(&taken, answer).and_then(|()| fs::rename(&taken, path.with_extension("answer")))
        });
    }
}

pub fn subgroups(group: &Group) -> Vec<String> {
    let entries = fs::read_dir(group.directories()[0]).into_iter().flatten().flatten();
    let groups = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    groups.map(|entry| entry.file_name().into_string().unwrap()).collect()
}

/// Those of the groups beneath it too.
pub fn processes_in(group: &Group) -> Vec<ProcessIdentity> {
    let own = group.processes().unwrap_or_default().into_iter().filter_map(ProcessIdentity::of);
    own.chain(subgroups(group).iter().flat_map(|name| processes_in(&group.child(name)))).collect()
}

/// A thread that repeats something until this is dropped.
pub struct Repeating {
    has_ended: Arc<AtomicBool>,
    thread: Option<thread::JoinHandle<()>>,
}

impl Repeating {
    pub fn every(pause: Duration, mut work: impl FnMut() + Send + 'static) -> Self {
        let has_ended = Arc::new(AtomicBool::new(false));
        let flag = has_ended.clone();
        let thread = thread::spawn(move || {
            while !flag.load(Ordering::Relaxed) {
                work();
                thread::sleep(pause);
            }
        });
        Self { has_ended, thread: Some(thread) }
    }
}

impl Drop for Repeating {
    fn drop(&mut self) {
        self.has_ended.store(true, Ordering::Relaxed);
        let has_failed = self.thread.take().is_some_and(|thread| thread.join().is_err());
        assert!(!has_failed || thread::panicking(), "a thread of the test failed");
    }
}
