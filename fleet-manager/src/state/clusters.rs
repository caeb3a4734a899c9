//! The clusters whose volumes may still exist, their instances, and the indexes that spare a look at them all.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use tidepool_model::{Acu, BackupId, ClusterId, HostId, InstanceId, Timestamp};

use super::{Member, Touched, enter};
use crate::store::clusters::{Cluster, Lifecycle};
use crate::store::instances::Instance;
use crate::store::migrations::Migration;
use crate::store::placements::Placement;
use crate::store::promotions::Promotion;

#[derive(Debug, PartialEq)]
struct Family {
    cluster: Arc<Cluster>,
    /// Oldest first.
    instances: Vec<InstanceId>,
    /// The latest.
    promotion: Option<Arc<Promotion>>,
}

/// Of the instances that are part of live clusters.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Census {
    pub live: usize,
    pub without_host: usize,
    pub moving: usize,
}

// The hash maps are only looked into, so their order decides nothing.
#[derive(Default, Debug, PartialEq)]
pub struct Clusters {
    families: HashMap<ClusterId, Family>,
    members: HashMap<InstanceId, Arc<Member>>,
    /// The moves that have ended lately, oldest first.
    past_moves: BTreeMap<InstanceId, Vec<Migration>>,

    by_name: HashMap<(i64, String), ClusterId>,
    by_tenant: BTreeMap<(i64, Lifecycle, i64), ClusterId>,
    used: BTreeMap<i64, Acu>,
    ports: BTreeMap<String, BTreeSet<u16>>,
    with_backup_schedules: BTreeSet<ClusterId>,

    by_age: BTreeMap<i64, InstanceId>,
    live_by_tenant: BTreeMap<(i64, i64), InstanceId>,
    residents: BTreeMap<HostId, BTreeSet<InstanceId>>,
    /// Volumes that are on no host, by storage domain and by whether they are being removed.
    at_rest: [BTreeMap<String, BTreeSet<InstanceId>>; 2],
    restoring: BTreeMap<BackupId, BTreeSet<ClusterId>>,
    user_slots: HashSet<u32>,
    pub census: Census,
}

impl Clusters {
    pub fn get(&self, id: &ClusterId) -> Option<&Arc<Cluster>> {
        self.families.get(id).map(|family| &family.cluster)
    }

    /// A live one.
    pub fn named(&self, tenant: i64, name: &str) -> Option<&Arc<Cluster>> {
        self.get(self.by_name.get(&(tenant, name.to_ascii_lowercase()))?)
    }

    /// Oldest first, past the one with the seq `after`.
    pub fn of_tenant(&self, tenant: i64, lifecycle: Lifecycle, after: i64) -> impl Iterator<Item = &Arc<Cluster>> {
        let range = (tenant, lifecycle, after.saturating_add(1))..=(tenant, lifecycle, i64::MAX);
        self.by_tenant.range(range).filter_map(|(_, id)| self.get(id))
    }

    pub fn latest_promotion(&self, id: &ClusterId) -> Option<&Arc<Promotion>> {
        self.families.get(id)?.promotion.as_ref()
    }

    /// `max_acu` summed over the instances of a tenant's live clusters.
    pub fn used_by(&self, tenant: i64) -> Acu {
        self.used.get(&tenant).copied().unwrap_or_default()
    }

    /// The groups that clusters have endpoints in, and the ports of those.
    pub fn ports(&self) -> &BTreeMap<String, BTreeSet<u16>> {
        &self.ports
    }

    pub fn with_backup_schedules(&self) -> &BTreeSet<ClusterId> {
        &self.with_backup_schedules
    }

    pub fn member(&self, id: &InstanceId) -> Option<&Arc<Member>> {
        self.members.get(id)
    }

    /// Retired ones too, oldest first.
    pub fn members_of(&self, id: &ClusterId) -> impl Iterator<Item = &Arc<Member>> + use<'_> {
        self.families.get(id).into_iter().flat_map(|family| &family.instances).map(|id| &self.members[id])
    }

    /// Whether it can be given a host. A reader is seeded from its writer.
    pub fn is_founded(&self, member: &Member) -> bool {
        member.is_writer() || self.members_of(&member.cluster.id).any(|it| it.instance.has_data)
    }

    pub fn writer_of(&self, id: &ClusterId) -> Option<&Arc<Member>> {
        self.member(&self.get(id)?.writer)
    }

    /// Oldest first, past the one with the seq `after`.
    pub fn members_after(&self, after: i64) -> impl Iterator<Item = &Arc<Member>> {
        self.by_age.range(after.saturating_add(1)..).map(|(_, id)| &self.members[id])
    }

    /// Likewise, but only a tenant's live ones.
    pub fn live_members_after(&self, tenant: i64, after: i64) -> impl Iterator<Item = &Arc<Member>> {
        self.live_by_tenant
            .range((tenant, after.saturating_add(1))..=(tenant, i64::MAX))
            .map(|(_, id)| &self.members[id])
    }

    /// Those with a placement there.
    pub fn residents(&self, host: &HostId) -> impl Iterator<Item = &Arc<Member>> + use<'_> {
        self.resident_ids(host).map(|id| &self.members[id])
    }

    pub fn resident_ids(&self, host: &HostId) -> impl Iterator<Item = &InstanceId> + use<'_> {
        self.residents.get(host).into_iter().flatten()
    }

    /// The volumes of a storage domain that are on no host, and are kept.
    pub fn kept_in(&self, domain: &str) -> impl Iterator<Item = &InstanceId> + use<'_> {
        self.at_rest[0].get(domain).into_iter().flatten()
    }

    /// Those that are being removed.
    pub fn purging_in(&self, domain: &str) -> impl Iterator<Item = &InstanceId> + use<'_> {
        self.at_rest[1].get(domain).into_iter().flatten()
    }

    pub fn purging_domains(&self) -> impl Iterator<Item = &String> {
        self.at_rest[1].keys()
    }

    /// A live cluster that has yet to get its data from this backup.
    pub fn restoring_from(&self, backup: &BackupId) -> Option<&ClusterId> {
        self.restoring.get(backup)?.first()
    }

    pub fn members_count(&self) -> usize {
        self.members.len()
    }

    pub fn is_slot_taken(&self, slot: u32) -> bool {
        self.user_slots.contains(&slot)
    }

    pub fn past_moves(&self, id: &InstanceId) -> &[Migration] {
        self.past_moves.get(id).map_or(&[], Vec::as_slice)
    }

    pub fn all_past_moves(&self) -> impl Iterator<Item = &Migration> {
        self.past_moves.values().flatten()
    }

    pub fn forget_moves_before(&mut self, cutoff: Timestamp) {
        self.past_moves.retain(|_, moves| {
            moves.retain(|past| past.phase_since > cutoff);
            !moves.is_empty()
        });
    }

    pub(super) fn set_cluster(&mut self, cluster: Arc<Cluster>, touched: &mut Touched) {
        let before = self.families.remove(&cluster.id);
        before.as_ref().inspect(|before| self.index_cluster(&before.cluster, false));
        touched.clusters.insert(cluster.id.clone(), cluster.clone());
        if cluster.lifecycle == Lifecycle::Purged {
            return;
        }
        self.index_cluster(&cluster, true);
        let (instances, promotion) = before.map(|family| (family.instances, family.promotion)).unwrap_or_default();
        instances.iter().for_each(|id| self.edit(id, touched, |member| member.cluster = cluster.clone()));
        self.families.insert(cluster.id.clone(), Family { cluster, instances, promotion });
    }

    pub(super) fn set_instance(&mut self, instance: Instance, touched: &mut Touched) {
        let id = instance.id.clone();
        let Some(family) = self.families.get_mut(&instance.cluster) else { return };
        touched.clusters.insert(instance.cluster.clone(), family.cluster.clone());
        if instance.user_slot.is_none() {
            family.instances.retain(|other| *other != id);
            self.past_moves.remove(&id);
            touched.purged.extend(self.members.remove(&id).inspect(|member| self.index_member(member, false)));
        } else if family.instances.contains(&id) {
            self.edit(&id, touched, |member| member.instance = instance);
        } else {
            family.instances.push(id.clone());
            let promotion = family.promotion.clone().filter(|it| !it.phase.has_ended());
            let member = Member { promotion, ..Member::unplaced(family.cluster.clone(), instance) };
            self.index_member(&member, true);
            self.members.insert(id, Arc::new(member));
        }
    }

    pub(super) fn set_placement(
        &mut self,
        id: &InstanceId,
        host: &HostId,
        it: Option<Placement>,
        touched: &mut Touched,
    ) {
        touched.reordered.extend(it.is_none().then(|| host.clone()));
        self.edit(id, touched, |member| {
            member.placements.retain(|other| other.host != *host);
            member.placements.reserve_exact(usize::from(it.is_some()));
            member.placements.extend(it);
            member.placements.sort_by(|a, b| a.host.cmp(&b.host));
        });
    }

    pub(super) fn set_migration(&mut self, migration: Arc<Migration>, touched: &mut Touched) {
        let (id, has_ended) = (migration.instance.clone(), migration.phase.has_ended());
        if has_ended && self.members.contains_key(&id) {
            self.past_moves.entry(id.clone()).or_default().push(Migration { decision: None, ..(*migration).clone() });
        }
        self.edit(&id, touched, |member| member.migration = (!has_ended).then_some(migration));
    }

    pub(super) fn set_promotion(&mut self, promotion: Arc<Promotion>, touched: &mut Touched) {
        let Some(family) = self.families.get_mut(&promotion.cluster) else { return };
        family.promotion = Some(promotion.clone());
        let in_flight = Some(promotion).filter(|it| !it.phase.has_ended());
        for id in family.instances.clone() {
            self.edit(&id, touched, |member| member.promotion.clone_from(&in_flight));
        }
    }

    fn edit(&mut self, id: &InstanceId, touched: &mut Touched, change: impl FnOnce(&mut Member)) {
        let Some(mut member) = self.members.remove(id) else { return };
        self.index_member(&member, false);
        change(Arc::make_mut(&mut member));
        self.index_member(&member, true);
        touched.clusters.insert(member.cluster.id.clone(), member.cluster.clone());
        self.members.insert(id.clone(), member);
    }

    fn index_cluster(&mut self, cluster: &Cluster, is_in: bool) {
        let Cluster { id, tenant, .. } = cluster;
        if let Some(name) = cluster.live_name() {
            let (key, used) = ((*tenant, name), self.used_by(*tenant));
            self.by_name.remove(&key);
            self.by_name.extend(is_in.then(|| (key, id.clone())));
            let used = if is_in { used + cluster.maximums() } else { used - cluster.maximums() };
            list(&mut self.used, *tenant, &used, used > Acu::ZERO);
            if cluster.backup_interval_seconds.is_some() {
                _ = if is_in {
                    self.with_backup_schedules.insert(id.clone())
                } else {
                    self.with_backup_schedules.remove(id)
                };
            }
        }
        list(&mut self.by_tenant, (*tenant, cluster.lifecycle, cluster.seq), id, is_in);
        for port in [cluster.port].into_iter().chain(cluster.reader_port) {
            enter(&mut self.ports, &cluster.gateway_group, &port, is_in);
        }
    }

    fn index_member(&mut self, member: &Member, is_in: bool) {
        let Member { cluster, instance, placements, migration, .. } = member;
        let id = &instance.id;
        list(&mut self.by_age, instance.seq, id, is_in);
        placements.iter().for_each(|placement| enter(&mut self.residents, &placement.host, id, is_in));
        if let Some(domain) = instance.storage_domain.as_ref().filter(|_| placements.is_empty()) {
            enter(&mut self.at_rest[usize::from(!member.is_kept())], domain, id, is_in);
        }
        if let Some(slot) = instance.user_slot {
            _ = if is_in { self.user_slots.insert(slot) } else { self.user_slots.remove(&slot) };
        }
        if !member.is_live() {
            return;
        }
        list(&mut self.live_by_tenant, (cluster.tenant, instance.seq), id, is_in);
        if let Some(backup) = cluster.restored_from.as_ref().filter(|_| member.is_writer() && !instance.has_data) {
            enter(&mut self.restoring, backup, &cluster.id, is_in);
        }
        let Census { live, without_host, moving } = &mut self.census;
        for (count, counts) in [(live, true), (without_host, instance.host.is_none()), (moving, migration.is_some())] {
            *count = if is_in { *count + usize::from(counts) } else { *count - usize::from(counts) };
        }
    }
}

fn list<K: Ord, V: Clone>(index: &mut BTreeMap<K, V>, key: K, value: &V, is_in: bool) {
    if is_in {
        index.insert(key, value.clone());
    } else {
        index.remove(&key);
    }
}
