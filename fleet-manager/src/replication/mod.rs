//! Decides who a cluster's writer is, and whether its commits wait for a reader. Pure.

pub mod fitness;
pub mod phases;
pub mod synchrony;

use tidepool_model::protocol::charter::{Condition, Duty};
use tidepool_model::protocol::host::Standing;
use tidepool_model::{ClusterId, InstanceId, Span};

use crate::control::Control;
use crate::control::observed::Observed;
use crate::state::{Hosts, Member};
use crate::store::hosts::Schedule;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Unplaced,
    Silent,
    /// It has failed, or has no room.
    Down,
    /// It is starting or stopping, or its host has yet to answer its latest order.
    Changing,
    Running,
    Paused,
    Stopped,
}

/// One of a cluster's instances, as far as is known.
#[derive(Clone, Debug)]
pub struct Peer {
    pub id: InstanceId,
    pub tier: u8,
    pub state: State,
    pub has_data: bool,
    pub is_moving: bool,
    pub is_on_draining_host: bool,
    /// The last that was heard, however long ago.
    pub condition: Option<Condition>,
}

impl Peer {
    pub fn of(member: &Member, observed: &Observed, hosts: &Hosts) -> Self {
        // A reader that has had a host may have acknowledged commits there, though it was never heard to have data.
        let may_have_run = !member.is_writer() && !member.instance.has_data && member.instance.epoch > 0;
        let homeless = if may_have_run { State::Changing } else { State::Unplaced };
        let state = member.home().map_or(homeless, |home| match observed.answer(home).map(|it| it.standing) {
            _ if observed.is_silent(&home.host) || hosts.is_fenced(&home.host) => State::Silent,
            Some(Standing::Restarting | Standing::Refused) => State::Down,
            Some(Standing::Running) => State::Running,
            Some(Standing::Paused) => State::Paused,
            Some(Standing::Stopped) => State::Stopped,
            _ => State::Changing,
        });
        let host = member.home().and_then(|home| hosts.get(&home.host));
        Self {
            id: member.instance.id.clone(),
            tier: member.instance.tier,
            state,
            has_data: member.instance.has_data,
            is_moving: member.migration.is_some(),
            is_on_draining_host: host.is_some_and(|host| host.schedule == Schedule::Draining),
            condition: member.home().and_then(|home| observed.last_report(home)?.condition.clone()),
        }
    }

    /// It runs, or a connection would wake it.
    pub fn is_well(&self) -> bool {
        matches!(self.state, State::Running | State::Paused)
    }

    /// It has never run, so it has nothing and has acknowledged nothing.
    fn is_blank(&self) -> bool {
        self.state == State::Unplaced && !self.has_data
    }

    /// What it says now.
    fn running(&self) -> Option<&Condition> {
        self.condition.as_ref().filter(|_| self.state == State::Running)
    }

    /// What it says now, under this revision of its charter or a later one.
    fn under(&self, revision: i64) -> Option<&Condition> {
        self.running().filter(|condition| condition.revision >= revision)
    }

    fn at_rest(&self, revision: i64) -> Option<&Condition> {
        self.under(revision).filter(|condition| condition.duty == Duty::Detach && condition.progress.is_at_rest)
    }

    pub fn is_streaming(&self) -> bool {
        self.running().is_some_and(|condition| condition.progress.is_streaming)
    }

    pub fn lag(&self) -> Option<Span> {
        self.condition.as_ref()?.lag
    }

    fn keeps_within(&self, most: Span) -> bool {
        self.is_streaming() && self.lag().is_some_and(|lag| lag <= most)
    }
}

/// A cluster's instances, without those that are retired.
#[derive(Clone, Debug)]
pub struct Peers {
    pub writer: Peer,
    pub readers: Vec<Peer>,
}

impl Peers {
    pub fn of(Control { state, observed, .. }: &Control, cluster: &ClusterId) -> Option<Self> {
        let (mut writer, mut readers) = (None, Vec::new());
        for member in state.clusters.members_of(cluster).filter(|member| !member.instance.is_retired()) {
            let peer = Peer::of(member, observed, &state.hosts);
            if member.is_writer() { writer = Some(peer) } else { readers.push(peer) }
        }
        Some(Self { writer: writer?, readers })
    }

    pub fn reader(&self, id: &InstanceId) -> Option<&Peer> {
        self.readers.iter().find(|reader| reader.id == *id)
    }
}

#[cfg(test)]
mod tests;
