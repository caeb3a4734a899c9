//! Parts that are run by hand, as an operator runs them.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use serde_json::{Value, json};
use tidepool_platform::{logs, secret, stored};

use super::{Api, Daemon, Pid, Port, eventually, tidepool, until};

/// As `Fleet::roomy` has them.
const ROOMY: &str = "--set acu.memory=512MiB --set acu.cpu=8 --set acu.disk=16GiB --set acu.network=16GiB \
                     --set scaling.shrink_after=3s --set fleet.interval=300ms";

/// One part. Dropping it stops it, and a host's instances too, even if its agent has been killed.
pub struct Part {
    pub dir: PathBuf,
    pub daemon: Daemon,
    /// What `start_again` runs.
    pub command: Command,
}

impl Part {
    /// Adds `--dir`, and logs to `DIR.log`. It does not wait for anything.
    pub fn start(mut command: Command, dir: &Path) -> Self {
        // Supervised, so that it also stops if the tests are killed.
        command.arg("--supervised").arg("--dir").arg(dir);
        let daemon = Daemon::start(&mut command, &dir.with_added_extension("log"), Signal::SIGKILL);
        Self { dir: dir.into(), daemon, command }
    }

    pub fn pid(&self) -> Pid {
        self.daemon.pid()
    }

    /// Once it has ended.
    pub fn start_again(&mut self) {
        assert!(self.daemon.has_ended());
        self.daemon = Daemon::start(&mut self.command, &self.dir.with_added_extension("log"), Signal::SIGKILL);
    }

    /// What it has logged, in all of its runs.
    pub fn output(&self) -> String {
        fs::read_to_string(self.dir.with_added_extension("log")).unwrap()
    }

    /// Waits for it to end by itself, with a failure, and gives its log.
    #[track_caller]
    pub fn refusal(mut self) -> String {
        until("it to give up", || (self.daemon.has_ended(), self.output()), |(has_ended, _)| *has_ended);
        assert!(!self.daemon.end(Signal::SIGKILL).success(), "{}", self.output());
        self.output()
    }

    /// Polls, and fails at once if the part has ended.
    #[track_caller]
    pub fn wait_for(&mut self, what: &str, mut holds: impl FnMut() -> bool) {
        eventually(what, || {
            assert!(!self.daemon.has_ended(), "it ended before {what}: {}", self.output());
            holds()
        });
    }
}

/// Whether it came true in time. It never panics, since it is used while a test unwinds.
fn patiently(mut holds: impl FnMut() -> bool) -> bool {
    let began = Instant::now();
    while !holds() && began.elapsed() < super::deadline() {
        std::thread::sleep(Duration::from_millis(20));
    }
    holds()
}

impl Drop for Part {
    fn drop(&mut self) {
        let has_instances = || fs::read_dir(self.dir.join("instances")).is_ok_and(|mut all| all.next().is_some());
        if !self.daemon.has_ended() {
            self.daemon.dismiss();
            if patiently(|| self.daemon.has_ended()) && self.daemon.end(Signal::SIGKILL).success() {
                return;
            }
        }
        self.daemon.end(Signal::SIGKILL);
        if !has_instances() {
            return;
        }
        // A supervised agent without input adopts its instances and stops them.
        let log = logs::open(&self.dir.with_added_extension("log")).map_or(Stdio::null(), Stdio::from);
        if let Ok(mut agent) = self.command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(log).spawn() {
            patiently(|| !matches!(agent.try_wait(), Ok(None)));
            agent.kill().and_then(|()| agent.wait()).ok();
        }
    }
}

/// A fleet manager on loopback.
pub struct Manager {
    pub part: Part,
    /// In plain text, as an operator.
    pub api: Api,
    /// For parts.
    pub url: String,
    pub port: Port,
}

impl Manager {
    /// The first of its fleet, or one whose directory has an operator's token. It waits until it is ready.
    #[track_caller]
    pub fn start(dir: &Path, flags: &str) -> Self {
        let mut manager = Self::launch(dir, flags);
        manager.wait_until_ready();
        manager.api.token = secret::read(&dir.join("operator.token")).unwrap();
        manager
    }

    /// Another on the same `store.url`, which is among the flags, with this one's sealing key and token.
    #[track_caller]
    pub fn replica(&self, dir: &Path, flags: &str) -> Self {
        fs::create_dir_all(dir).unwrap();
        fs::copy(self.part.dir.join("sealing.key"), dir.join("sealing.key")).unwrap();
        let mut replica = Self::launch(dir, flags);
        replica.api.token.clone_from(&self.api.token);
        replica.wait_until_ready();
        replica
    }

    /// Without waiting, and without a token.
    pub fn launch(dir: &Path, flags: &str) -> Self {
        let port = Port::claim();
        let address = format!("127.0.0.1:{}", port.number);
        let part = Part::start(tidepool(&format!("fleet-manager --listen {address} {ROOMY} {flags}")), dir);
        Self { part, api: Api::new(&format!("http://{address}"), ""), url: format!("https://{address}"), port }
    }

    #[track_caller]
    pub fn wait_until_ready(&mut self) {
        self.part.wait_for("the fleet manager was ready", || Api::send(self.api.request("GET /readyz")).status == 200);
    }

    /// Leaves a request in its socket, whether or not it is reading, and gives a way to wait for the answer's status.
    /// `rest` is more headers, a blank line and any body.
    pub fn leave_request(&self, route: &str, rest: &str) -> impl FnOnce() -> u16 + use<> {
        let mut stream = TcpStream::connect(("127.0.0.1", self.port.number)).unwrap();
        stream.set_read_timeout(Some(super::deadline())).unwrap();
        let head = format!("{route} HTTP/1.1\r\nHost: 127.0.0.1\r\nAuthorization: Bearer {}\r\n", self.api.token);
        // It may be refused before all of it has been sent.
        stream.write_all((head + rest).as_bytes()).ok();
        move || {
            let mut beginning = *b"HTTP/1.1 000";
            stream.read_exact(&mut beginning).unwrap();
            str::from_utf8(&beginning[9..]).unwrap().parse().unwrap()
        }
    }

    pub fn authority(&self) -> PathBuf {
        self.part.dir.join("authority.pem")
    }
}

/// Where hosts and gateways join a fleet. Each has the directory `ROOT/ID`.
#[derive(Clone)]
pub struct Site {
    pub api: Api,
    /// For `--fleet-manager`.
    pub urls: String,
    pub root: PathBuf,
}

impl Site {
    pub fn of<'a>(managers: impl IntoIterator<Item = &'a Manager>, root: &Path) -> Self {
        let managers: Vec<_> = managers.into_iter().collect();
        let urls: Vec<_> = managers.iter().map(|manager| manager.url.as_str()).collect();
        Self { api: managers[0].api.clone(), urls: urls.join(","), root: root.into() }
    }

    /// Adds the fleet managers, and a file with the token of an answer from `Api::create_token`. It does not wait.
    pub fn join(&self, mut command: Command, name: &str, token: &Value) -> Part {
        let file = self.root.join(format!("{name}.token"));
        stored::write_private(&file, token["token"].as_str().unwrap().as_bytes()).unwrap();
        command.args(["--fleet-manager", &self.urls]).arg("--join-token").arg(file);
        Part::start(command, &self.root.join(name))
    }

    /// A host of 4 ACU with volumes of its own, unless the flags say otherwise. It waits until it is ready.
    #[track_caller]
    pub fn host(&self, id: &str, flags: &str) -> Part {
        self.host_with(tidepool(&format!("host-agent --id {id} --set host.acu=4 {flags}")), id)
    }

    /// Likewise, in the storage domain `shared`, whose volumes are in `ROOT/volumes`.
    #[track_caller]
    pub fn sharing_host(&self, id: &str, flags: &str) -> Part {
        let flags = format!("--set host.acu=4 --set host.storage_domain=shared {flags}");
        let mut command = tidepool(&format!("host-agent --id {id} {flags} --set"));
        command.arg(format!("host.volumes={}", self.root.join("volumes").display()));
        self.host_with(command, id)
    }

    /// `command` is `host-agent --id ID` with any settings.
    #[track_caller]
    pub fn host_with(&self, command: Command, id: &str) -> Part {
        let mut host = self.join(command, id, &self.api.create_token(json!({"role": "host", "host": id})));
        host.wait_for("the host had joined", || self.api.fetch(&format!("/v1/hosts/{id}")).status == 200);
        host
    }

    /// In the group `default`. It waits until it is ready.
    #[track_caller]
    pub fn gateway(&self, id: &str, flags: &str) -> Part {
        self.gateway_with(tidepool(&format!("gateway --id {id} {flags}")), id)
    }

    /// `command` is `gateway --id ID` with any settings.
    #[track_caller]
    pub fn gateway_with(&self, command: Command, id: &str) -> Part {
        let mut gateway = self.join(command, id, &self.api.create_token(json!({"role": "gateway", "gateway": id})));
        let is_ready = |it: &Value| it["id"] == id && it["ready"] == true;
        gateway.wait_for("the gateway was ready", || self.api.gateways().iter().any(is_ready));
        gateway
    }
}
