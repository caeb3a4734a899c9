//! A QEMU process that an agent started.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use procfs::process::Process;
use serde_json::{Value, json};
use tidepool_model::Bytes;
use tidepool_platform::state_dir::with_short_path;
use tidepool_qemu::launcher::Launch;
use tidepool_qemu::{Monitor, Vm};

use crate::support::*;

#[derive(Clone, Debug, PartialEq)]
pub struct Guest {
    pub pid: Pid,
    pub host: String,
    pub dir: PathBuf,
}

impl Guest {
    /// Found among the machine's processes, so that one which its agent has lost is counted too.
    pub fn all(database: &Database) -> Vec<Self> {
        let describe = |process: Process| {
            process.cmdline().ok()?.windows(2).find(|words| words == &["-name", database.instance.as_str()])?;
            let dir = std::fs::read_link(format!("/proc/{}/fd/1", process.pid)).ok()?.parent()?.to_owned();
            let host = dir.ancestors().nth(2)?.file_name()?.to_str()?.to_owned();
            Some(Self { pid: Pid(process.pid), host, dir })
        };
        procfs::process::all_processes().unwrap().flatten().filter_map(describe).collect()
    }

    #[track_caller]
    pub fn only(database: &Database) -> Self {
        until("one guest", || Self::all(database), |guests| guests.len() == 1).remove(0)
    }

    pub fn on(host: &str, database: &Database) -> Option<Self> {
        Self::all(database).into_iter().find(|guest| guest.host == host)
    }

    pub fn launch(&self) -> Launch {
        Vm::new(&self.dir).launch().unwrap()
    }

    pub fn monitor(&self) -> io::Result<Monitor> {
        Monitor::new(with_short_path(&self.dir, "operator.sock", |path| UnixStream::connect(path))?)
    }

    /// Null if it does not answer.
    pub fn ask(&self, command: &str) -> Value {
        self.monitor().and_then(|mut monitor| monitor.ask(command)).unwrap_or_default()
    }

    pub fn is_running(&self) -> bool {
        self.ask("query-status")["running"] == true
    }

    /// What its virtio-mem device has, and what it has been asked to have.
    pub fn plugged(&self) -> (Bytes, Bytes) {
        let device = &self.ask("query-memory-devices")[0]["data"];
        (Bytes(device["size"].as_u64().unwrap()), Bytes(device["requested-size"].as_u64().unwrap()))
    }

    /// All of it but the firmware's first MiB. None may have been unplugged, which leaves holes.
    pub fn memory(&self) -> Vec<u8> {
        let pluggable = self.ask("query-memory-devices")[0]["data"]["memaddr"].as_u64().unwrap();
        let ranges = [(1 << 20, self.launch().machine.boot_memory - Bytes::mib(1)), (pluggable, self.plugged().0)];
        let (mut monitor, mut memory) = (self.monitor().unwrap(), Vec::new());
        let mut process = File::open(format!("/proc/{}/mem", self.pid.0)).unwrap();
        for (start, length) in ranges {
            let question = json!({"command-line": format!("gpa2hva {start:#x}")});
            let answer = monitor.call("human-monitor-command", question).unwrap();
            let address = answer.as_str().unwrap().rsplit("0x").next().unwrap().trim();
            process.seek(SeekFrom::Start(u64::from_str_radix(address, 16).unwrap())).unwrap();
            assert_eq!((&process).take(length.0).read_to_end(&mut memory).unwrap() as u64, length.0);
        }
        memory
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(self.dir.join("guest.log")).unwrap()).into_owned()
    }
}
