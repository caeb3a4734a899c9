//! Volumes, with their records and their locks, as the agent's `volumes` keeps them.

use std::collections::BTreeMap;

use tidepool_model::InstanceId;
use tidepool_model::ownership::Owner;
use tidepool_model::protocol::host::Passage;

use super::{Flaw, World};

pub type Outcome<T> = Result<T, String>;

pub struct Volume {
    pub owner: Owner,
    /// Its commits, each with a number that no other has. Absent until there is a database.
    pub log: Option<Vec<u32>>,
}

impl World {
    fn storage(&mut self, host: usize) -> Outcome<&mut BTreeMap<InstanceId, Volume>> {
        let host = &self.hosts[host];
        if host.is_cut_off { Err("the storage does not answer".into()) } else { Ok(&mut self.volumes[host.domain]) }
    }

    pub(super) fn owner(&mut self, host: usize, id: &InstanceId) -> Outcome<Option<Owner>> {
        Ok(self.storage(host)?.get(id).map(|volume| volume.owner.clone()))
    }

    pub(super) fn own_epoch(&mut self, host: usize, id: &InstanceId) -> Outcome<Option<i64>> {
        Ok(self
            .owner(host, id)?
            .filter(|it| it.host == self.hosts[host].id && it.spare_of.is_none())
            .map(|it| it.epoch))
    }

    pub(super) fn is_anothers(&mut self, host: usize, id: &InstanceId) -> bool {
        self.owner(host, id).is_ok_and(|owner| owner.is_some_and(|owner| owner.host != self.hosts[host].id))
    }

    pub(super) fn check_volume(&mut self, host: usize, id: &InstanceId, should_have_data: bool) -> Outcome<()> {
        let has_data = self.storage(host)?.get(id).is_some_and(|volume| volume.log.is_some());
        if should_have_data && !has_data { Err("it cannot see the instance's volume".into()) } else { Ok(()) }
    }

    pub(super) fn check_lock(&self, host: usize, id: &InstanceId) -> Outcome<()> {
        let mut holders = self.engines.iter().filter(|engine| engine.has_lock && engine.id == *id);
        match holders.any(|engine| self.hosts[engine.host].domain == self.hosts[host].domain) {
            true => Err("another process holds the volume's lock".into()),
            false => Ok(()),
        }
    }

    pub(super) fn claim(&mut self, host: usize, id: &InstanceId, epoch: i64, should_have_data: bool) -> Outcome<()> {
        self.check_volume(host, id, should_have_data)?;
        let claimant = Owner { epoch, host: self.hosts[host].id.clone(), spare_of: None };
        if self.flaw != Some(Flaw::EpochIgnored) {
            claimant.check_claim(self.owner(host, id)?.as_ref())?;
        }
        self.check_lock(host, id)?;
        self.record(host, id, claimant)
    }

    fn record(&mut self, host: usize, id: &InstanceId, owner: Owner) -> Outcome<()> {
        let storage = self.storage(host)?;
        let log = storage.remove(id).and_then(|volume| volume.log);
        storage.insert(id.clone(), Volume { owner, log });
        Ok(())
    }

    pub(super) fn hand_over(&mut self, host: usize, id: &InstanceId, passage: &Passage) -> Outcome<()> {
        self.own_epoch(host, id)?.ok_or("the volume belongs to another host")?;
        let spare_of = passage.mirror.then(|| passage.from.clone());
        self.note(format!("  {}: {id} is handed over in epoch {}", passage.from, passage.epoch));
        self.witness.pass_point_of_no_return(id, &passage.from, passage.epoch);
        self.record(host, id, Owner { epoch: passage.epoch, host: passage.to.clone(), spare_of })
    }

    pub(super) fn make_spare(&mut self, host: usize, id: &InstanceId, passage: &Passage) -> Outcome<()> {
        if self.storage(host)?.get(id).is_some_and(|it| it.log.is_some() && it.owner.spare_of.is_none()) {
            return Err("it has the instance's volume already".into());
        }
        self.purge(host, id)?;
        let owner = Owner { epoch: passage.epoch - 1, host: passage.to.clone(), spare_of: Some(passage.to.clone()) };
        self.record(host, id, owner)
    }

    pub(super) fn copy_volume(&mut self, from: usize, to: usize, id: &InstanceId) -> Outcome<()> {
        let log = self.storage(from)?.get(id).ok_or("the volume is gone")?.log.clone();
        self.storage(to)?.get_mut(id).ok_or("the copy is gone")?.log = log;
        Ok(())
    }

    pub(super) fn promote_spare(&mut self, host: usize, id: &InstanceId, epoch: i64, has_data: bool) -> Outcome<()> {
        let is_spare = self.owner(host, id)?.is_some_and(|it| it.spare_of.is_some() && it.host == self.hosts[host].id);
        if is_spare { self.claim(host, id, epoch, has_data) } else { Ok(()) }
    }

    pub(super) fn discard_spare(&mut self, host: usize, id: &InstanceId) -> Outcome<()> {
        let is_spare = self.owner(host, id)?.is_some_and(|it| it.spare_of.as_ref() == Some(&self.hosts[host].id));
        if is_spare { self.purge(host, id) } else { Ok(()) }
    }

    pub(super) fn purge(&mut self, host: usize, id: &InstanceId) -> Outcome<()> {
        self.check_lock(host, id)?;
        self.storage(host)?.remove(id);
        Ok(())
    }
}
