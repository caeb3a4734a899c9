//! The demo's fleet, and what the viewer sees of it.

use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;
use tidepool_model::api::{Cluster, Explanation, Host, InstanceState, Migration, Temperature};
use tidepool_model::{EngineKind, InstanceId};
use tidepool_platform::secret;

use crate::client::{Api, output};
use crate::signals::Stops;
use crate::up::Layout;

/// Leaves time to stop within three minutes.
const DEADLINE: Duration = Duration::from_secs(140);
const LOOK_EVERY: Duration = Duration::from_millis(50);

pub struct View {
    pub clusters: Vec<Cluster>,
    pub hosts: Vec<Host>,
    /// Newest first.
    pub moves: Vec<Migration>,
}

impl View {
    pub fn capacity(&self, name: &str) -> f64 {
        let instances = self.clusters.iter().filter(|cluster| cluster.name == name).flat_map(|it| &it.instances);
        instances.map(|instance| instance.capacity_acu.as_f64()).sum()
    }

    /// Each host as a bar, in which a letter is half an ACU of the cluster with that initial.
    fn picture(&self) -> String {
        let instances = || self.clusters.iter().flat_map(|cluster| &cluster.instances);
        let bar = |host: &Host| {
            let here = instances().filter(|instance| instance.host.as_ref() == Some(&host.id));
            let cells = here.map(|it| it.cluster_name[..1].repeat(it.reserved_acu.milli() as usize / 500));
            let width = host.capacity_acu.milli() as usize / 500;
            let mark = if host.temperature == Temperature::Cool { "   " } else { "HOT" };
            format!("{} [{:.<width$}] {mark}", host.id, cells.collect::<String>())
        };
        let sizes = instances().map(|it| match it.state {
            InstanceState::Running => format!("{} {}", it.cluster_name, it.capacity_acu),
            state => format!("{} {state}", it.cluster_name),
        });
        format!("{} {}", self.hosts.iter().map(bar).collect::<Vec<_>>().join(" "), sizes.collect::<Vec<_>>().join(", "))
    }
}

/// Stops the fleet and then removes its directory, also after a failure.
struct Fleet {
    up: Child,
    dir: TempDir,
}

impl Drop for Fleet {
    fn drop(&mut self) {
        // Waiting closes its standard input, which tells it to stop.
        self.up.wait().ok();
    }
}

pub struct Stage {
    pub api: Api,
    fleet: Fleet,
    began: Instant,
    interrupted: Arc<AtomicBool>,
    json: bool,
    picture: String,
}

impl Stage {
    pub fn start(flags: &[&str], json: bool) -> Result<Self> {
        let (began, interrupted) = (Instant::now(), note_interruption()?);
        // /tmp is often in memory, where data would count against the instances' own bounds.
        let parent = std::env::var_os("TMPDIR").unwrap_or("/var/tmp".into());
        let mut directory = tempfile::Builder::new();
        directory.prefix("tidepool-demo-").permissions(std::os::unix::fs::PermissionsExt::from_mode(0o711));
        let dir = directory.tempdir_in(parent).context("cannot create the demo's directory")?;
        let mut up = Command::new(std::env::current_exe()?);
        up.args(["up", "--supervised", "--dir"]).arg(dir.path()).args(flags);
        let mut fleet = Fleet { up: up.stdin(Stdio::piped()).stdout(Stdio::null()).spawn()?, dir };

        let layout = Layout(fleet.dir.path().to_owned());
        while !layout.env().exists() {
            ensure!(fleet.up.try_wait()?.is_none(), "the demo's fleet did not start");
            sleep(LOOK_EVERY);
        }
        let env = std::fs::read_to_string(layout.env())?;
        let url =
            env.lines().find_map(|line| line.strip_prefix("export TIDEPOOL_URL=")).context("the fleet has no URL")?;
        let api = Api::new(url, &secret::read(&layout.operator_token())?)?;
        let hosts: Vec<Host> = api.list(&["hosts"], &[], 1)?.0;
        let has_mariadb = hosts.iter().flat_map(|host| &host.engines).any(|it| it.engine == EngineKind::MariaDb);
        ensure!(has_mariadb, "the demo runs MariaDB: install the package mariadb-server-core");
        Ok(Self { api, fleet, began, interrupted, json, picture: String::new() })
    }

    pub fn stop(mut self) -> Result<()> {
        let status = self.fleet.up.wait()?;
        ensure!(status.success(), "the demo's fleet did not stop cleanly ({status})");
        Ok(())
    }

    pub fn chapter(&self, text: &str) {
        self.print("");
        self.say(text);
    }

    pub fn say(&self, text: &str) {
        self.print(&format!("{:5.1}s  {text}", self.began.elapsed().as_secs_f64()));
    }

    fn print(&self, line: &str) {
        if self.json { crate::tell(line) } else { drop(output::line(line)) }
    }

    pub fn view(&self) -> Result<View> {
        Ok(View {
            moves: self.api.list(&["migrations"], &[], 100)?.0,
            clusters: self.api.list(&["clusters"], &[], 100)?.0,
            hosts: self.api.list(&["hosts"], &[], 100)?.0,
        })
    }

    pub fn why_this_size(&self, instance: &InstanceId) -> Result<String> {
        let explanation = self.api.get(&["instances", instance.as_str(), "explain"], &[])?;
        Ok(serde_json::from_value::<Explanation>(explanation)?.why_this_size)
    }

    /// Shows each change in the fleet until `done`.
    pub fn watch_until(&mut self, what: &str, done: impl Fn(&View) -> bool) -> Result<View> {
        loop {
            ensure!(!self.interrupted.load(Ordering::Relaxed), "interrupted");
            ensure!(self.began.elapsed() < DEADLINE, "ran out of time waiting for {what}");
            let view = self.view()?;
            let picture = view.picture();
            if picture != self.picture {
                self.say(&format!("  {picture}"));
                self.picture = picture;
            }
            if done(&view) {
                return Ok(view);
            }
            sleep(LOOK_EVERY);
        }
    }
}

/// Ctrl-C must not end the demo before it has cleaned up.
fn note_interruption() -> Result<Arc<AtomicBool>> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let stops = runtime.block_on(async { Stops::listen(false) })?;
    let interrupted = Arc::new(AtomicBool::new(false));
    let flag = interrupted.clone();
    std::thread::spawn(move || {
        runtime.block_on(stops.wait());
        flag.store(true, Ordering::Relaxed);
    });
    Ok(interrupted)
}
