//! Process 1 of a sandbox. The task ends when all of its commands have succeeded, or one has not.
//!
//! The kernel gives it no signal from within, and kills all else when it ends.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, PipeWriter};
use std::os::fd::{AsFd, OwnedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use rustix::process::WaitOptions;
use serde::{Deserialize, Serialize};
use tidepool_model::Span;
use tidepool_model::harvest::{Ending, EndingKind, Work};
use tidepool_platform::Doing;

use crate::health::Health;
use crate::{Status, forwarding, log};

/// The hidden subcommand that calls [`run`].
pub const SUBCOMMAND: &str = "task-init";
const LOOK_EVERY: Duration = Duration::from_millis(50);
const LONGEST_NAME: usize = 100;

#[derive(Serialize, Deserialize)]
pub struct Brief {
    pub work: Work,
    /// The most, with their threads.
    pub processes: u64,
    /// For the other commands to end, once one has failed.
    pub grace: Span,
}

pub fn run(brief: &str) -> io::Result<()> {
    // Anywhere else, the kill below would reach all of the user's processes.
    if Pid::this().as_raw() != 1 {
        return Err(io::Error::other("only a host agent runs this, in a sandbox"));
    }
    let Brief { work, processes, grace } = serde_json::from_str(brief)?;
    // The one that this program was run from leads to the host's own file.
    let inherited =
        Vec::from_iter(fs::read_dir("/proc/self/fd")?.filter_map(|it| it.ok()?.file_name().to_str()?.parse().ok()));
    inherited.into_iter().filter(|file: &RawFd| *file > 2).for_each(|file| _ = nix::unistd::close(file));
    // The commands have its user id, and would otherwise reach its files through /proc.
    nix::sys::prctl::set_dumpable(false).doing("close init to the commands")?;
    setrlimit(Resource::RLIMIT_NPROC, processes, processes).doing("limit the processes")?;
    setrlimit(Resource::RLIMIT_CORE, 0, 0).doing("forbid core files")?;
    let (status_file, log_file) = (copy_of(io::stdout())?, copy_of(io::stderr())?);
    let (output, writer) = io::pipe()?;
    let logging = thread::spawn(move || log::keep(output, &log_file));
    if let Some(port) = work.port {
        forwarding::begin(OwnedFd::from(copy_of(io::stdin())?).into(), port);
    }
    let mut status = Status { has_begun: true, ..Status::default() };
    status.write(&status_file)?;
    let mut running = BTreeMap::new();
    let ending = supervise(&work, &writer, &mut running, |is_healthy| {
        status.is_healthy = Some(is_healthy);
        status.write(&status_file).ok();
    });
    // They may all have had a notice already, and a second often means to stop at once.
    if !running.is_empty() && ending.exit_status != Some(128 + Signal::SIGTERM as i32) {
        kill(Pid::from_raw(-1), Signal::SIGTERM).ok();
    }
    let began = Instant::now();
    while !running.is_empty() && began.elapsed() < *grace {
        reap().map_or_else(|| thread::sleep(LOOK_EVERY), |(pid, ..)| drop(running.remove(&pid)));
    }
    // It fails if nothing is left.
    kill(Pid::from_raw(-1), Signal::SIGKILL).ok();
    drop(writer);
    Status { ending: Some(ending), ..status }.write(&status_file)?;
    logging.join().ok();
    Ok(())
}

/// No command inherits it.
fn copy_of(stream: impl AsFd) -> io::Result<File> {
    stream.as_fd().try_clone_to_owned().map(File::from)
}

pub(crate) fn spawn(words: &[String], output: Option<&PipeWriter>) -> io::Result<Pid> {
    let (program, arguments) = words.split_first().ok_or(io::ErrorKind::InvalidInput)?;
    let sink = || output.map_or(Ok(Stdio::null()), |pipe| pipe.try_clone().map(Stdio::from));
    let child = Command::new(program)
        .args(arguments)
        .stdin(Stdio::null())
        .stdout(sink()?)
        .stderr(sink()?)
        .process_group(0)
        .spawn()?;
    Ok(Pid::from_raw(child.id().cast_signed()))
}

fn name_of(words: &[String]) -> String {
    words.iter().take(1).flat_map(|program| program.chars().take(LONGEST_NAME)).collect()
}

/// A process that has ended, with its status as a shell gives it. Orphans end here too.
fn reap() -> Option<(Pid, i32, String)> {
    // nix would reap one that a real-time signal has killed, and then give only an error.
    let (pid, status) = rustix::process::wait(WaitOptions::NOHANG).ok()??;
    let pid = Pid::from_raw(pid.as_raw_nonzero().get());
    Some(match (status.exit_status(), status.terminating_signal().unwrap_or_default()) {
        (Some(code), _) => (pid, code, format!("ended with status {code}")),
        (None, signal) => (pid, 128 + signal, format!("was killed by signal {signal}")),
    })
}

fn supervise(
    work: &Work,
    output: &PipeWriter,
    running: &mut BTreeMap<Pid, String>,
    mut tell_health: impl FnMut(bool),
) -> Ending {
    let ending = |kind, status, message| Ending { kind, exit_status: Some(status), message };
    for words in &work.commands {
        match spawn(words, Some(output)) {
            Ok(pid) => running.insert(pid, name_of(words)),
            Err(error) => {
                let status = if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 };
                return ending(EndingKind::Failed, status, format!("cannot run {}: {error}", name_of(words)));
            }
        };
    }
    let mut health = work.health.as_ref().map(Health::new);
    loop {
        while let Some((pid, status, how)) = reap() {
            match running.remove(&pid) {
                Some(name) if status != 0 => {
                    return ending(EndingKind::Failed, status, format!("the command {name} {how}"));
                }
                Some(_) => {}
                None => health.iter_mut().for_each(|health| health.note_end(pid, status)),
            }
        }
        if running.is_empty() {
            return ending(EndingKind::Succeeded, 0, "it succeeded".into());
        }
        match health.as_mut().map(Health::advance) {
            Some(Err(message)) => return Ending::new(EndingKind::Unhealthy, message),
            Some(Ok(Some(is_healthy))) => tell_health(is_healthy),
            _ => {}
        }
        thread::sleep(LOOK_EVERY);
    }
}
