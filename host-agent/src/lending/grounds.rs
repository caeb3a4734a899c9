//! What tasks run in:
//!
//! ```text
//! the instances' parent
//!   tidepool-HOST-FLEET-lent         idle beside the databases, and bounded at the host's CPU
//!     tidepool-HOST-FLEET-task-RUN   bounded at its memory, weighted by its CPU, and bound to a node
//! ```

use std::io;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use tidepool_cgroups::Group;
use tidepool_model::protocol::host::Rules;
use tidepool_model::settings::{Harvest, Settings};
use tidepool_platform::process::is_root;
use tidepool_sandbox::Walls;

use super::nodes::Nodes;
use crate::driver::Site;

/// So that a remedy needs no restart.
const TRY_AGAIN_AFTER: Duration = Duration::from_secs(30);
const NOBODY: u32 = 65_534;

pub struct Grounds {
    pub site: Site,
    pub address: IpAddr,
    pub state_dir: PathBuf,
    /// Of its groups' names. Fleets on one machine share a parent, and may have the same hosts and numbers.
    stem: String,
    settings: Harvest,
    means: Option<Result<(Nodes, Walls), (Instant, String)>>,
    /// As the tasks' parent was last set. `None` once it has been removed, which an earlier agent may not have done.
    is_idle: Option<bool>,
}

/// Whether this machine could lend. Gives the number of its open nodes.
pub fn check(settings: &Harvest, parent: &Group) -> io::Result<usize> {
    Ok(find_means(settings, parent, &[], NOBODY)?.0.open.len())
}

fn find_means(settings: &Harvest, parent: &Group, secret: &[&Path], uid: u32) -> io::Result<(Nodes, Walls)> {
    let walls = Walls::new(&settings.paths, secret)?;
    walls.try_out(is_root().then_some(uid))?;
    Ok((Nodes::find(settings, parent)?, walls))
}

impl Grounds {
    pub fn new(site: Site, fleet_id: &str, state_dir: &Path, settings: &Settings) -> Self {
        let (address, settings) = (settings.host.address, settings.harvest.clone());
        let stem = format!("tidepool-{}-{fleet_id}", site.host);
        Self { site, address, stem, state_dir: state_dir.into(), settings, means: None, is_idle: Some(false) }
    }

    /// The error is why the host cannot lend.
    pub fn means(&mut self, rules: &Rules) -> io::Result<&(Nodes, Walls)> {
        self.means.take_if(|means| means.as_ref().is_err_and(|(at, _)| at.elapsed() > TRY_AGAIN_AFTER));
        let means = self.means.get_or_insert_with(|| {
            let (secret, uid) = ([self.state_dir.as_path(), self.site.volumes.root()], self.site.uid(rules, 0));
            let parent = self.site.parent.clone().map_err(io::Error::other);
            let found = parent.and_then(|parent| find_means(&self.settings, &parent, &secret, uid));
            found.map_err(|error| (Instant::now(), error.to_string()))
        });
        means.as_ref().map_err(|(_, cause)| io::Error::other(cause.clone()))
    }

    pub fn open(&mut self, rules: &Rules) -> io::Result<&Nodes> {
        self.means(rules).map(|(nodes, _)| nodes)
    }

    fn parent(&self) -> Option<Group> {
        self.site.parent.as_ref().ok().map(|parent| parent.child(&format!("{}-lent", self.stem)))
    }

    /// Names a run's group, and makes the one above it.
    pub fn group_for(&mut self, run: i64, rules: &Rules) -> io::Result<Group> {
        let parent = self.parent().ok_or_else(|| io::Error::other("the host has no cgroups"))?;
        parent.create()?;
        parent.allow_children()?;
        // A quota can hold up a task that has one of the kernel's locks, so there is none unless it would bind.
        let (cores, machines) = (rules.acu.cores_of(self.site.size), std::thread::available_parallelism()?.get());
        parent.limit_cpu((cores < machines as f64).then_some(cores))?;
        parent.set_idle(true)?;
        self.is_idle = Some(true);
        Ok(parent.child(&format!("{}-task-{run}", self.stem)))
    }

    /// Makes the tasks' parent idle or not, or with `None` removes it.
    pub fn tend(&mut self, is_idle: Option<bool>) {
        let Some(parent) = self.parent().filter(|_| self.is_idle != is_idle) else { return };
        if is_idle.map_or_else(|| parent.remove(), |is_idle| parent.set_idle(is_idle)).is_ok() {
            self.is_idle = is_idle;
        }
    }
}
