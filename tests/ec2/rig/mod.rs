//! A fleet manager whose provider is the scripted server.

mod moto;
mod script;

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

pub use moto::texts;
use nix::sys::signal::Signal;
pub use script::{Call, Script, empty_listing, error};
use serde_json::Value;
use tempfile::TempDir;

use crate::support::*;

pub struct Rig {
    pub api: Api,
    manager: Option<Daemon>,
    pub script: Script,
    pub moto: Moto,
    pub subnets: [String; 2],
    pub dir: TempDir,
}

pub fn id_of(machine: &Value) -> &str {
    machine["provider_id"].as_str().unwrap()
}

impl Rig {
    /// Its hosts have 2 vCPUs and 8 GiB.
    pub fn new() -> Self {
        // `ec2.host_dir` must be a plain path.
        let dir = tempfile::tempdir_in("/var/tmp").unwrap();
        let moto = Moto::start(dir.path());
        let port = std::iter::repeat_with(|| rand::random_range(18_000..19_000))
            .find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok());
        let api = Api::new(&format!("http://127.0.0.1:{}", port.unwrap()), "");
        Self { api, manager: None, script: Script::before(&moto.url), subnets: moto.prepare("m5.large"), moto, dir }
    }

    /// Each word is a setting, by default of `fleet_size`. A fleet manager that is running is killed first.
    pub fn run_with(&mut self, limits: &str) {
        self.kill();
        let (dir, [first, second]) = (self.dir.path(), &self.subnets);
        let configuration = format!(
            "[acu]
             memory = '512MiB'
             cpu = 0.125
             [fleet]
             silent_after = '3s'
             [fleet_size]
             provider = 'ec2'
             mode = 'act'
             max_hosts = 10
             interval = '200ms'
             swing_room = 0
             [ec2]
             region = '{}'
             launch_template = 'hosts'
             subnets = ['{first}', '{second}']
             join_url = 'https://127.0.0.1:1,{}'
             host_dir = '{}/machine'
             endpoint = '{}'",
            moto::REGION,
            self.api.url.replace("http:", "https:"),
            dir.display(),
            self.script.url
        );
        fs::write(dir.join("fleet.toml"), configuration).unwrap();
        let mut command =
            tidepool(&format!("fleet-manager --supervised --listen {}", self.api.url.trim_start_matches("http://")));
        command.arg("--dir").arg(dir.join("manager")).arg("--config").arg(dir.join("fleet.toml"));
        command.args(
            limits
                .split_whitespace()
                .map(|it| if it.contains('.') { format!("--set={it}") } else { format!("--set=fleet_size.{it}") }),
        );
        command.env_clear().env("AWS_EC2_METADATA_DISABLED", "true").env("HOME", dir);
        command.env("AWS_ACCESS_KEY_ID", "test").env("AWS_SECRET_ACCESS_KEY", "test");
        self.manager = Some(Daemon::start(&mut command, &dir.join("manager.log"), Signal::SIGKILL));
        until("it to lead", || self.api.fetch("/readyz").status, |status| *status == 200);
        self.api.token = fs::read_to_string(dir.join("manager/operator.token")).unwrap().trim().to_owned();
    }

    pub fn kill(&mut self) {
        self.manager = None;
    }

    /// Returns once the loop has gone round a few more times.
    pub fn let_it_run(&self) {
        for _ in 0..4 {
            let time = || self.api.get("/v1/fleet-size")["advice"]["time"].take();
            let before = time();
            until("another round", time, |time| *time != before);
        }
    }

    /// Plays the machine: runs its user data, and then the unit that this gives to systemd.
    pub fn boot(&self, machine: &Value) -> Daemon {
        let (dir, bin) = (self.dir.path(), self.dir.path().join("bin"));
        let stored =
            self.moto.call("DescribeInstanceAttribute", &[("InstanceId", id_of(machine)), ("Attribute", "userData")]);
        fs::write(dir.join("user-data"), texts(&stored, "value")[0]).unwrap();
        fs::create_dir_all(&bin).unwrap();
        std::os::unix::fs::symlink(env!("CARGO_BIN_EXE_tidepool"), bin.join("tidepool")).unwrap();
        // Functions, since a test may not change this machine's services, or listen on its address.
        let boot = r#"hostname() { echo "127.0.0.1 10.0.0.9 "; }; tee() { cat >"${1##*/}"; }; systemctl() { echo "$4"; }
                      base64 -d user-data >join; . ./join"#;
        let path = format!("{}:/usr/bin:/bin:/usr/sbin", bin.display());
        let joined =
            Command::new("sh").args(["-c", boot]).current_dir(dir).env_clear().env("PATH", &path).output().unwrap();
        assert!(joined.status.success(), "{joined:?}");
        assert_eq!(dir.join("machine/join.token").metadata().unwrap().permissions().mode() & 0o777, 0o600);

        let unit = fs::read_to_string(dir.join(String::from_utf8(joined.stdout).unwrap().trim())).unwrap();
        // Only systemd would make that unit's cgroup. tests/machines runs an agent in one.
        let required = unit.lines().find_map(|line| line.strip_prefix("Requires=")).unwrap();
        assert!(fs::read_to_string(dir.join(required)).unwrap().contains("Delegate=yes"));
        let (before, after) = unit.split_once(&format!("--set host.cgroup={required}")).unwrap();
        let unit = [before, after].concat();
        let mut words = unit.lines().find_map(|line| line.strip_prefix("ExecStart=")).unwrap().split_whitespace();
        let mut agent = Command::new(words.next().unwrap());
        Daemon::start(agent.args(words).env_clear().env("PATH", path), &dir.join("agent.log"), Signal::SIGUSR1)
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        drop(LogsOnFailure(self.dir.path()));
    }
}
