//! The volumes that a host can see: one directory for each instance, with a lock and a record of its owner.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use tidepool_instance_manager::engine::{DATA_DIR, FORMER_DIR};
use tidepool_model::ownership::Owner;
use tidepool_model::protocol::host::Passage;
use tidepool_model::settings::DriverKind;
use tidepool_model::{Bytes, HostId, InstanceId};
use tidepool_platform::state_dir::{create_passable, try_lock};
use tidepool_platform::stored::{self, Stored};
use tidepool_platform::{Doing, disk};
use tidepool_qemu::DISK_FILE;

/// The other end of a handover holds the lock for the length of a sync.
const HANDOVER_PATIENCE: Duration = Duration::from_secs(10);

const LOCK_FILE: &str = "lock";
const RECORD_FILE: &str = "owner.json";

/// Whether a path within a volume belongs to that copy of it alone.
pub fn is_bookkeeping(relative: &Path) -> bool {
    relative.to_str().is_some_and(|name| name == LOCK_FILE || name.starts_with(RECORD_FILE))
}

#[derive(Serialize, Deserialize)]
#[serde(transparent)]
struct Record(Owner);

/// Also the version of the volume's layout.
impl Stored for Record {
    const FORMAT: u32 = 1;
}

#[derive(Clone, Debug)]
pub struct Volumes {
    root: PathBuf,
    host: HostId,
    driver: DriverKind,
}

impl Volumes {
    pub fn open(root: &Path, host: HostId, driver: DriverKind) -> io::Result<Self> {
        let root = create_passable(root).and_then(|()| root.canonicalize());
        Ok(Self { root: root.doing("use the directory for volumes")?, host, driver })
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn path(&self, instance: &InstanceId) -> PathBuf {
        self.root.join(instance.as_str())
    }

    /// Whatever has the name of one.
    pub fn list(&self) -> io::Result<Vec<InstanceId>> {
        let entries = std::fs::read_dir(&self.root)?.collect::<io::Result<Vec<_>>>()?;
        let directories = entries.into_iter().filter(|entry| !entry.file_type().is_ok_and(|kind| kind.is_file()));
        Ok(directories.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect())
    }

    fn made_by(&self, instance: &InstanceId) -> Option<DriverKind> {
        let marks = [(DATA_DIR, DriverKind::Process), (FORMER_DIR, DriverKind::Process), (DISK_FILE, DriverKind::Qemu)];
        marks.into_iter().find(|(name, _)| self.path(instance).join(name).exists()).map(|(_, driver)| driver)
    }

    /// A host that was wrongly put in a storage domain must not serve an empty database in place of the real one.
    pub fn check(&self, instance: &InstanceId, should_have_data: bool) -> io::Result<()> {
        let Self { host, driver, .. } = self;
        match self.made_by(instance) {
            None if should_have_data => Err(io::Error::other(format!("host {host} cannot see the instance's volume"))),
            Some(maker) if maker != *driver => Err(io::Error::other(format!(
                "the volume is for the {maker} driver, and {host} has the {driver} driver"
            ))),
            _ => Ok(()),
        }
    }

    /// Locks the volume and records this host as its owner, unless a later epoch has been recorded.
    pub fn claim(&self, instance: &InstanceId, epoch: i64, should_have_data: bool) -> io::Result<File> {
        self.check(instance, should_have_data)?;
        let claimant = Owner { epoch, host: self.host.clone(), spare_of: None };
        // First without the lock, so that a host with old orders never stands in the owner's way.
        self.check_claim(instance, &claimant)?;
        create_passable(&self.path(instance)).doing("create the volume")?;
        let lock = self.lock(instance)?;
        if !self.check_claim(instance, &claimant)? {
            Record(claimant).save(&self.record(instance))?;
        }
        Ok(lock)
    }

    /// Says whether it is on record already.
    fn check_claim(&self, instance: &InstanceId, claimant: &Owner) -> io::Result<bool> {
        claimant.check_claim(self.owner(instance)?.as_ref()).map_err(io::Error::other)
    }

    /// Locks a volume, if its record names this host.
    pub fn lock_own(&self, instance: &InstanceId) -> io::Result<Option<File>> {
        let lock = self.lock_patiently(instance)?;
        Ok(self.own_epoch(instance)?.map(|_| lock))
    }

    /// Whether its record shows that it has gone to another host.
    pub fn is_anothers(&self, instance: &InstanceId) -> bool {
        self.owner(instance).is_ok_and(|owner| owner.is_some_and(|owner| owner.host != self.host))
    }

    pub fn own_epoch(&self, instance: &InstanceId) -> io::Result<Option<i64>> {
        Ok(self.owner(instance)?.filter(|it| it.host == self.host && it.spare_of.is_none()).map(|it| it.epoch))
    }

    /// Without the record, as when its disk is not mounted, that is unknown, unless the instance has never run.
    pub fn is_handed_over(&self, instance: &InstanceId, passage: &Passage, has_run: bool) -> io::Result<bool> {
        match self.owner(instance)? {
            None if has_run => Err(io::Error::other("the volume has no record of its owner")),
            owner => Ok(owner.is_some_and(|owner| owner.epoch >= passage.epoch)),
        }
    }

    /// The point of no return of a live move or a copy: from here on, this host cannot start or resume the instance.
    pub fn hand_over(&self, instance: &InstanceId, passage: &Passage) -> io::Result<()> {
        let _lock = self.lock_own(instance)?.ok_or_else(|| io::Error::other("the volume belongs to another host"))?;
        let spare_of = passage.mirror.then(|| self.host.clone());
        Record(Owner { epoch: passage.epoch, host: passage.to.clone(), spare_of }).save(&self.record(instance))
    }

    /// An empty volume for a move to fill. It replaces only another spare, and no earlier epoch can claim it.
    pub fn make_spare(&self, instance: &InstanceId, passage: &Passage) -> io::Result<()> {
        if self.made_by(instance).is_some() && self.owner(instance)?.is_none_or(|owner| owner.spare_of.is_none()) {
            let remedy = "hosts that see the same volumes need the same host.storage_domain";
            return Err(io::Error::other(format!("{} has the instance's volume already; {remedy}", self.host)));
        }
        self.purge(instance)?;
        create_passable(&self.path(instance)).doing("create the volume")?;
        Record(Owner { epoch: passage.epoch - 1, host: self.host.clone(), spare_of: Some(self.host.clone()) })
            .save(&self.record(instance))
    }

    /// Makes a spare that was filled here the volume, once its source has handed it over in `epoch`.
    pub fn promote_spare(&self, instance: &InstanceId, epoch: i64, should_have_data: bool) -> io::Result<()> {
        if self.owner(instance)?.is_some_and(|owner| owner.host == self.host && owner.spare_of.is_some()) {
            self.claim(instance, epoch, should_have_data)?;
        }
        Ok(())
    }

    pub fn discard_spare(&self, instance: &InstanceId) -> io::Result<()> {
        match self.owner(instance)? {
            Some(owner) if owner.spare_of.as_ref() == Some(&self.host) => self.purge(instance),
            _ => Ok(()),
        }
    }

    pub fn purge(&self, instance: &InstanceId) -> io::Result<()> {
        if self.path(instance).exists() {
            // Dropped first, because NFS cannot remove a directory that holds an open file.
            drop(self.lock(instance)?);
            stored::remove(&self.path(instance))?;
        }
        Ok(())
    }

    /// By a guest's disk.
    pub fn disk_used(&self, instance: &InstanceId) -> Bytes {
        self.path(instance).join(DISK_FILE).metadata().map_or(Bytes::ZERO, |disk| Bytes(disk.blocks() * 512))
    }

    pub fn free_space(&self) -> Bytes {
        disk::space(&self.root).map_or(Bytes::ZERO, |space| space.free)
    }

    fn record(&self, instance: &InstanceId) -> PathBuf {
        self.path(instance).join(RECORD_FILE)
    }

    fn owner(&self, instance: &InstanceId) -> io::Result<Option<Owner>> {
        Ok(Record::load(&self.record(instance))?.map(|record| record.0))
    }

    pub fn lock(&self, instance: &InstanceId) -> io::Result<File> {
        try_lock(&self.path(instance).join(LOCK_FILE))
            .doing("lock the volume")?
            .ok_or_else(|| io::Error::new(io::ErrorKind::ResourceBusy, "another process holds the volume's lock"))
    }

    fn lock_patiently(&self, instance: &InstanceId) -> io::Result<File> {
        let began = Instant::now();
        loop {
            match self.lock(instance) {
                Err(error) if error.kind() == io::ErrorKind::ResourceBusy && began.elapsed() < HANDOVER_PATIENCE => {
                    std::thread::sleep(Duration::from_millis(1));
                }
                outcome => return outcome,
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn open(root: &Path, host: &str) -> Volumes {
        Volumes::open(root, host.parse().unwrap(), DriverKind::Qemu).unwrap()
    }

    fn mirroring(source: &Volumes, destination: &Volumes) -> Passage {
        let (from, to, agent) = (source.host.clone(), destination.host.clone(), "127.0.0.1:1".parse().unwrap());
        Passage { number: 7, from, to, agent, epoch: 2, bandwidth: Bytes::mib(1), mirror: true, cold: false }
    }

    #[test]
    fn a_mirror_becomes_the_volume_only_by_a_handover_and_only_spares_are_discarded() {
        let dirs = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let (source, destination) = (open(dirs[0].path(), "source"), open(dirs[1].path(), "destination"));
        let instance = "db".parse().unwrap();
        let fill = |volumes: &Volumes| std::fs::write(volumes.path(&instance).join(DISK_FILE), "rows").unwrap();
        let passage = mirroring(&source, &destination);
        drop(source.claim(&instance, 1, false).unwrap());
        fill(&source);
        let misnamed = open(dirs[0].path(), "destination").make_spare(&instance, &passage);
        assert!(misnamed.unwrap_err().to_string().contains("need the same host.storage_domain"));

        destination.make_spare(&instance, &passage).unwrap();
        fill(&destination);
        assert!(destination.lock_own(&instance).unwrap().is_none());
        assert!(destination.promote_spare(&instance, 1, true).is_err(), "an order from before the move");
        source.discard_spare(&instance).unwrap();
        assert!(
            source.lock_own(&instance).unwrap().is_some() && !source.is_handed_over(&instance, &passage, true).unwrap()
        );

        source.hand_over(&instance, &passage).unwrap();
        assert!(
            source.lock_own(&instance).unwrap().is_none() && source.is_handed_over(&instance, &passage, true).unwrap()
        );
        assert!(source.claim(&instance, 1, true).unwrap_err().to_string().contains("belongs to destination"));
        assert!(source.claim(&instance, 3, true).unwrap_err().to_string().contains("only a copy"));
        destination.promote_spare(&instance, 2, true).unwrap();
        [&source, &destination].iter().for_each(|volumes| volumes.discard_spare(&instance).unwrap());
        assert!(!source.path(&instance).exists() && source.is_handed_over(&instance, &passage, true).is_err());
        assert_eq!(destination.own_epoch(&instance).unwrap(), Some(2));

        let process = Volumes { driver: DriverKind::Process, ..destination };
        assert!(process.claim(&instance, 3, false).unwrap_err().to_string().contains("is for the qemu driver"));
    }

    #[test]
    fn a_spare_that_is_being_filled_is_not_replaced_and_one_with_no_database_yet_can_be_taken_over() {
        let dir = tempfile::tempdir().unwrap();
        let [first, second] = ["first", "second"].map(|host| open(dir.path(), host));
        let (instance, passage) = ("db".parse().unwrap(), mirroring(&second, &first));
        first.make_spare(&instance, &passage).unwrap();
        let filling = first.lock(&instance).unwrap();
        assert!(second.make_spare(&instance, &passage).unwrap_err().to_string().contains("holds the volume's lock"));
        drop(filling);
        assert!(first.promote_spare(&instance, 2, true).is_err());
        first.promote_spare(&instance, 2, false).unwrap();
        assert_eq!(first.own_epoch(&instance).unwrap(), Some(2));
    }

    #[test]
    fn one_host_at_a_time_owns_a_volume_and_never_in_an_older_epoch() {
        let dir = tempfile::tempdir().unwrap();
        let [first, second] = ["first", "second"].map(|host| open(dir.path(), host));
        let instance = "db".parse().unwrap();
        let refusal = |volumes: &Volumes, epoch| volumes.claim(&instance, epoch, false).unwrap_err().to_string();

        let held = first.claim(&instance, 1, false).unwrap();
        assert!(refusal(&second, 2).contains("holds the volume's lock"));
        assert!(second.purge(&instance).is_err());
        drop(held);

        // The lock is free, which proves nothing.
        assert!(refusal(&second, 1).contains("belongs to first in epoch 1"));
        drop(first.claim(&instance, 1, false).unwrap());
        let _held = second.claim(&instance, 2, false).unwrap();
        assert!(refusal(&first, 1).contains("belongs to second in epoch 2"));
        assert!(first.is_anothers(&instance) && !second.is_anothers(&instance));
        first.discard_spare(&instance).unwrap();
        assert_eq!(second.own_epoch(&instance).unwrap(), Some(2));
    }

    #[test]
    fn a_missing_volume_is_not_replaced_by_an_empty_one() {
        let dir = tempfile::tempdir().unwrap();
        let (volumes, instance) = (open(dir.path(), "host"), "db".parse().unwrap());
        assert!(volumes.claim(&instance, 2, true).unwrap_err().to_string().contains("cannot see"));
        assert!(!volumes.path(&instance).exists());
    }
}
