//! The volumes that a host can see: one directory for each instance, with a lock and a record of its owner.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use tidepool_instance_manager::engine::DATA_DIR;
use tidepool_model::{Bytes, HostId, InstanceId};
use tidepool_platform::Doing;
use tidepool_platform::state_dir::{create_passable, try_lock};
use tidepool_platform::stored::{self, Stored};

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Owner {
    epoch: i64,
    host: HostId,
}

/// Also the version of the volume's layout.
impl Stored for Owner {
    const FORMAT: u32 = 1;
}

#[derive(Clone, Debug)]
pub struct Volumes {
    root: PathBuf,
    host: HostId,
}

impl Volumes {
    pub fn open(root: &Path, host: HostId) -> io::Result<Self> {
        let root = create_passable(root).and_then(|()| root.canonicalize());
        Ok(Self { root: root.doing("use the directory for volumes")?, host })
    }

    pub fn path(&self, instance: &InstanceId) -> PathBuf {
        self.root.join(instance.as_str())
    }

    pub fn has_data(&self, instance: &InstanceId) -> bool {
        self.path(instance).join(DATA_DIR).is_dir()
    }

    /// A host that was wrongly put in a storage domain must not serve an empty database in place of the real one.
    pub fn check(&self, instance: &InstanceId, should_have_data: bool) -> io::Result<()> {
        if should_have_data && !self.has_data(instance) {
            return Err(io::Error::other(format!("host {} cannot see the instance's volume", self.host)));
        }
        Ok(())
    }

    /// Locks the volume and records this host as its owner, unless a later epoch has been recorded.
    pub fn claim(&self, instance: &InstanceId, epoch: i64, should_have_data: bool) -> io::Result<File> {
        self.check(instance, should_have_data)?;
        create_passable(&self.path(instance)).doing("create the volume")?;
        let lock = self.lock(instance)?;
        let (record, claimant) = (self.path(instance).join("owner.json"), Owner { epoch, host: self.host.clone() });
        match Owner::load(&record)? {
            Some(owner) if owner == claimant => {}
            Some(Owner { epoch: recorded, host }) if recorded >= epoch => {
                let message = format!("the volume belongs to {host} in epoch {recorded}; this host has epoch {epoch}");
                return Err(io::Error::other(message));
            }
            _ => claimant.save(&record)?,
        }
        Ok(lock)
    }

    pub fn purge(&self, instance: &InstanceId) -> io::Result<()> {
        if self.path(instance).exists() {
            // Dropped first, because NFS cannot remove a directory that holds an open file.
            drop(self.lock(instance)?);
            stored::remove(&self.path(instance))?;
        }
        Ok(())
    }

    pub fn free_space(&self) -> Bytes {
        nix::sys::statvfs::statvfs(&self.root)
            .map_or(Bytes::ZERO, |disk| Bytes(disk.blocks_available().saturating_mul(disk.fragment_size())))
    }

    fn lock(&self, instance: &InstanceId) -> io::Result<File> {
        try_lock(&self.path(instance).join("lock"))
            .doing("lock the volume")?
            .ok_or_else(|| io::Error::other("another process holds the volume's lock"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_host_at_a_time_owns_a_volume_and_never_in_an_older_epoch() {
        let dir = tempfile::tempdir().unwrap();
        let [first, second] = ["first", "second"].map(|host| Volumes::open(dir.path(), host.parse().unwrap()).unwrap());
        let instance = "db".parse().unwrap();
        let refusal = |volumes: &Volumes, epoch| volumes.claim(&instance, epoch, false).unwrap_err().to_string();

        let held = first.claim(&instance, 1, false).unwrap();
        assert!(refusal(&second, 2).contains("holds the volume's lock"));
        assert!(second.purge(&instance).is_err());
        drop(held);

        // The lock is free, which proves nothing.
        assert!(refusal(&second, 1).contains("belongs to first in epoch 1"));
        drop(first.claim(&instance, 1, false).unwrap());
        drop(second.claim(&instance, 2, false).unwrap());
        assert!(refusal(&first, 1).contains("belongs to second in epoch 2"));
    }

    #[test]
    fn a_missing_volume_is_not_replaced_by_an_empty_one() {
        let dir = tempfile::tempdir().unwrap();
        let (volumes, instance) = (Volumes::open(dir.path(), "host".parse().unwrap()).unwrap(), "db".parse().unwrap());
        assert!(volumes.claim(&instance, 2, true).unwrap_err().to_string().contains("cannot see"));
        assert!(!volumes.path(&instance).exists());
    }
}
