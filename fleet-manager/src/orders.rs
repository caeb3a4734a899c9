//! Turns what the store intends into each part's orders.

use std::collections::BTreeSet;

use tidepool_model::api::PromotionPhase;
use tidepool_model::protocol::charter::Charter;
use tidepool_model::protocol::gateway::{Reach, Route, Target};
use tidepool_model::protocol::host::{Assignment, Intent, Orders, Passage};
use tidepool_model::{EngineKind, HostId, Span};
use tidepool_platform::secret;

use crate::domains::Domains;
use crate::manager::Manager;
use crate::observed::Observed;
use crate::store::clusters::Lifecycle;
use crate::store::hosts::{self, Host, among};
use crate::store::members::{self, Member};
use crate::store::{self, Result, gateways};
use crate::{certificates, charters};

pub async fn for_host(manager: &Manager, host: &HostId) -> Result<Orders> {
    let mut db = manager.store.snapshot().await?;
    let (members, hosts) = (members::all(&mut db).await?, hosts::all(&mut db).await?);
    let domain = among(&hosts, host).map(|host| host.facts.storage_domain.clone());
    let has_only_copy = |host: &Host| Domains::of(&hosts).staying_beside(host).next().is_none();
    let survey = among(&hosts, host).is_some_and(has_only_copy) || manager.verdicts().surveyors.contains(host);
    let is_guest = among(&hosts, host).is_some_and(|host| host.facts.hypervisor.is_some());
    let (switchboards, mut assignments) = (gateways::all(&mut db).await?, Vec::new());
    for member in members.iter().filter(|member| member.placement_on(host).is_some()) {
        let stored = store::certificates::get(&mut db, &member.cluster.id).await?;
        let switchboard = switchboards.get(&member.cluster.gateway_group);
        let switchboard = switchboard.and_then(|it| if is_guest { it.for_guests } else { Some(it.address) });
        let charter = charters::of(manager, member, certificates::identity(&manager.sealer, &stored)?, switchboard);
        assignments.extend(assignment(member, charter, host, &hosts));
    }
    let gateways = manager.observed().gateways_via();
    let due = |member: &&Member| {
        let is_here = domain.is_some() && member.instance.storage_domain == domain;
        member.lifecycle() == Lifecycle::Purging && member.placements.is_empty() && is_here
    };
    Ok(Orders {
        rules: manager.rules(),
        ration: manager.verdicts().ration.contains(host),
        assignments,
        purge: members.iter().filter(due).map(|member| member.instance.id.clone()).collect(),
        survey,
        gateways,
    })
}

fn passage(member: &Member, hosts: &[Host]) -> Option<Passage> {
    let moving = member.migration.as_ref()?;
    let (bandwidth, mirror, cold) = (moving.way.bandwidth()?, moving.way.takes_volume(), moving.way.is_copy());
    let agent = among(hosts, &moving.to)?.facts.address;
    Some(Passage { number: moving.seq, to: moving.to.clone(), agent, epoch: moving.epoch, bandwidth, mirror, cold })
}

fn assignment(member: &Member, charter: Charter, host: &HostId, hosts: &[Host]) -> Option<Assignment> {
    let Member { cluster, instance, .. } = member;
    let placement = member.placement_on(host)?;
    let owns = instance.host.as_ref() == Some(host);
    Some(Assignment {
        instance: instance.id.clone(),
        intent: placement.intent,
        generation: placement.generation,
        resumable: owns
            && matches!(placement.intent, Intent::Stop | Intent::Send)
            && member.is_live()
            && !member.must_stop(),
        // Only the owner is told an epoch that the volume would accept.
        epoch: if owns { instance.epoch } else { 0 },
        start: placement.start,
        engine: cluster.engine,
        version: cluster.engine_version.clone(),
        range: cluster.range,
        pause_after: cluster.auto_pause_seconds.map(|seconds| Span::seconds(seconds.unsigned_abs())),
        charter,
        user_slot: instance.user_slot?,
        has_data: instance.has_data,
        passage: passage(member, hosts),
    })
}

pub async fn for_gateway(manager: &Manager, group: &str) -> Result<Vec<Route>> {
    let mut db = manager.store.snapshot().await?;
    let (members, hosts) = (members::all(&mut db).await?, hosts::all(&mut db).await?);
    let issued = store::certificates::of_group(&mut db, group).await?;
    let route = |members: Vec<&Member>| {
        let Member { cluster, promotion, .. } = members[0];
        let stored = issued.get(&cluster.id).filter(|_| cluster.engine == EngineKind::Postgres);
        let placements = members.iter().flat_map(|member| &member.placements);
        let ends = placements.filter_map(|it| among(&hosts, &it.host)?.facts.hypervisor.as_ref());
        Ok(Route {
            port: cluster.port,
            reader_port: cluster.open_reader_port(),
            cluster: cluster.id.clone(),
            engine: cluster.engine,
            secret_hash: secret::hash(manager.cluster_secret(&cluster.id)),
            identity: stored.map(|stored| certificates::identity(&manager.sealer, stored)).transpose()?,
            writer: cluster.writer.clone(),
            holds: promotion.as_ref().is_some_and(|promotion| promotion.phase == PromotionPhase::Fencing),
            targets: members.iter().map(|member| target(member, &hosts, &manager.observed())).collect(),
            via: ends.map(|hypervisor| hypervisor.address).collect::<BTreeSet<_>>().into_iter().collect(),
        })
    };
    let served = members.iter().filter(|member| member.is_live() && member.cluster.gateway_group == group);
    members::by_cluster(served).into_values().map(route).collect()
}

fn target(member: &Member, hosts: &[Host], observed: &Observed) -> Target {
    Target {
        instance: member.instance.id.clone(),
        agent: member.home().and_then(|home| among(hosts, &home.host)).map(|host| host.facts.address),
        reported: member.home().and_then(|home| match home.intent {
            Intent::Run | Intent::Send => observed.last_report(home).map(|report| report.reach.clone()),
            Intent::Reserve | Intent::Stop => Some(Reach::default()),
        }),
        wakes_with_cluster: member.is_writer() || charters::pauses_with_writer(member),
    }
}
