//! Turns what the store intends into each part's orders.

use tidepool_model::protocol::gateway::{EngineAddress, Route};
use tidepool_model::protocol::host::{Assignment, Intent, Orders, Passage};
use tidepool_model::{HostId, Span};

use crate::domains::Domains;
use crate::manager::Manager;
use crate::store::Result;
use crate::store::clusters::Lifecycle;
use crate::store::hosts::{self, Host};
use crate::store::members::{self, Member};

pub async fn for_host(manager: &Manager, host: &HostId) -> Result<Orders> {
    let mut db = manager.store.snapshot().await?;
    let (members, hosts) = (members::all(&mut db).await?, hosts::all(&mut db).await?);
    let domain = find(&hosts, host).map(|host| host.facts.storage_domain.clone());
    let has_only_copy = |host: &Host| Domains::of(&hosts).staying_beside(host).next().is_none();
    let survey = find(&hosts, host).is_some_and(has_only_copy) || manager.verdicts().surveyors.contains(host);
    let gateways = manager.observed().gateways_via();
    let due = |member: &&Member| {
        member.cluster.lifecycle == Lifecycle::Purging && domain.is_some() && member.instance.storage_domain == domain
    };
    Ok(Orders {
        rules: manager.rules(),
        ration: manager.verdicts().ration.contains(host),
        assignments: members.iter().filter_map(|member| assignment(member, host, &hosts)).collect(),
        purge: members.iter().filter(due).map(|member| member.instance.id.clone()).collect(),
        survey,
        gateways,
    })
}

fn find<'a>(hosts: &'a [Host], id: &HostId) -> Option<&'a Host> {
    hosts.binary_search_by(|host| host.id.cmp(id)).ok().map(|index| &hosts[index])
}

fn passage(member: &Member, hosts: &[Host]) -> Option<Passage> {
    let moving = member.migration.as_ref()?;
    let (bandwidth, mirror, cold) = (moving.way.bandwidth()?, moving.way.takes_volume(), moving.way.is_copy());
    let agent = find(hosts, &moving.to)?.facts.address;
    Some(Passage { number: moving.seq, to: moving.to.clone(), agent, epoch: moving.epoch, bandwidth, mirror, cold })
}

fn assignment(member @ Member { cluster, instance, .. }: &Member, host: &HostId, hosts: &[Host]) -> Option<Assignment> {
    let placement = member.placement_on(host)?;
    let owns = instance.host.as_ref() == Some(host);
    Some(Assignment {
        instance: instance.id.clone(),
        intent: placement.intent,
        generation: placement.generation,
        resumable: owns && matches!(placement.intent, Intent::Stop | Intent::Send) && cluster.is_live(),
        // Only the owner is told an epoch that the volume would accept.
        epoch: if owns { instance.epoch } else { 0 },
        start: placement.start,
        engine: cluster.engine,
        range: cluster.range,
        pause_after: cluster.auto_pause_seconds.map(|seconds| Span::seconds(seconds.unsigned_abs())),
        account: cluster.account.clone(),
        user_slot: instance.user_slot?,
        has_data: instance.has_data,
        passage: passage(member, hosts),
    })
}

pub async fn for_gateway(manager: &Manager, group: &str) -> Result<Vec<Route>> {
    let mut db = manager.store.snapshot().await?;
    let (members, hosts) = (members::all(&mut db).await?, hosts::all(&mut db).await?);
    let observed = manager.observed();
    let route = |member: &Member| {
        let host = member.home().and_then(|home| find(&hosts, &home.host));
        let ends = member.placements.iter().filter_map(|it| find(&hosts, &it.host)?.facts.hypervisor.as_ref());
        let reported = member.home().and_then(|home| match home.intent {
            Intent::Run | Intent::Send => observed.last_report(home).map(|report| report.address),
            Intent::Reserve | Intent::Stop => Some(None),
        });
        Route {
            reported: reported.map(|address| EngineAddress { address }),
            port: member.cluster.port,
            cluster: member.cluster.id.clone(),
            engine: member.cluster.engine,
            instance: member.instance.id.clone(),
            agent: host.map(|host| host.facts.address),
            via: ends.map(|hypervisor| hypervisor.address).collect(),
        }
    };
    Ok(members.iter().filter(|it| it.cluster.is_live() && it.cluster.gateway_group == group).map(route).collect())
}
