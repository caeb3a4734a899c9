//! Each instance's part in its cluster.

use std::net::{IpAddr, SocketAddr};

use tidepool_model::Bytes;
use tidepool_model::api::{PromotionKind, PromotionPhase};
use tidepool_model::protocol::charter::{Charter, Duty, TlsIdentity};

use super::Control;
use crate::endpoints;
use crate::state::Member;
use crate::store::clusters::{Cluster, Synchrony};
use crate::store::gateways::Gateway;
use crate::store::promotions::Promotion;

/// Readers up to this tier are kept ready to take the writer's load.
const LAST_STANDBY_TIER: u8 = 1;

pub fn matches_writer(member: &Member) -> bool {
    !member.is_writer() && member.instance.tier <= LAST_STANDBY_TIER
}

/// Synchronous commits need their readers, and so does a failover.
pub fn pauses_with_writer(member: &Member) -> bool {
    matches_writer(member) || (!member.is_writer() && member.cluster.synchronous)
}

/// The promotion that it has a part in. A lost writer's readers all have one.
fn promotion(member: &Member) -> Option<&Promotion> {
    let id = &member.instance.id;
    let has_part = |it: &&Promotion| it.kind != PromotionKind::Switchover || it.from == *id || it.to == *id;
    member.promotion.as_deref().filter(|_| member.is_live()).filter(has_part)
}

fn duty(member: &Member) -> Duty {
    let is_fenced = |it: &Promotion| {
        it.phase == PromotionPhase::Fencing && (member.is_writer() || it.kind != PromotionKind::Switchover)
    };
    if member.instance.is_retired() || promotion(member).is_some_and(is_fenced) {
        Duty::Detach
    } else if member.is_writer() {
        Duty::Write
    } else {
        Duty::Follow
    }
}

/// Those of its gateways, in an order that spreads the clusters over them.
pub fn switchboards(control: &Control, cluster: &Cluster, is_guest: bool) -> Vec<SocketAddr> {
    let gateways = control.state.gateways.values().filter(|gateway| gateway.group == cluster.gateway_group);
    let address = |it: &Gateway| if is_guest { it.switchboard.for_guests } else { Some(it.switchboard.address) };
    let mut addresses: Vec<_> = gateways.filter_map(address).collect();
    let first = usize::from(cluster.port).checked_rem(addresses.len()).unwrap_or_default();
    addresses.rotate_left(first);
    addresses
}

fn is_loopback(host: &str) -> bool {
    host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}

/// Still without its `identity` and its `secret`, which only the shell has.
pub fn of(control: &Control, member: &Member, is_guest: bool) -> Charter {
    let settings = &control.settings;
    let Member { cluster, instance, .. } = member;
    Charter {
        revision: cluster.revision,
        cluster: cluster.id.clone(),
        instance: instance.id.clone(),
        // Zero is no id.
        server_id: instance.user_slot.unwrap_or_default() + 1,
        duty: duty(member),
        writer: cluster.writer.clone(),
        successor: promotion(member).map(|promotion| promotion.to.clone()),
        account: cluster.account.clone(),
        identity: TlsIdentity::default(),
        secret: String::new(),
        switchboards: switchboards(control, cluster, is_guest),
        requires_tls: !settings.network.allow_plain_text && !is_loopback(endpoints::host(settings, cluster)),
        synchronous: cluster.synchrony != Synchrony::Off,
        matches_writer: matches_writer(member),
        pauses_with_writer: pauses_with_writer(member),
        max_lag: cluster.max_lag(),
        kept_log: if cluster.readers == 0 { Bytes::ZERO } else { settings.readers.kept_log },
        restores: cluster.restored_from.is_some() && member.is_writer(),
        restarts: cluster.restart_revision,
        storage_limit: cluster.storage_limit,
    }
}
