//! Step 3: where an instance goes.

use tidepool_model::{Acu, Choice, HostId};

use crate::choose::{Chooser, Rule, Score, require};
use crate::heat::Load;
use crate::{Fleet, Schedule, Way};

const SAME_HOST: Rule = Rule("same_host", "the instance is there already");
const SILENT: Rule = Rule("silent", "not heard from");
const CORDONED: Rule = Rule("cordoned", "cordoned or draining");
const NO_ENGINE: Rule = Rule("no_engine", "lacks the engine");
const NO_DISK: Rule = Rule("no_disk_space", "short of disk space");
const NO_BANDWIDTH: Rule = Rule("no_bandwidth", "it or the source is busy with other moves");
const TOO_SLOW: Rule = Rule("cannot_converge", "the instance changes memory much faster than it could be sent");
const NO_ROOM: Rule = Rule("no_room", "too little unreserved capacity");
const WOULD_BE_HOT: Rule = Rule("would_be_hot", "would be above the hot threshold");

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose<'a> {
    Placement,
    /// To cool its host.
    Relief,
    /// Off its host, hot or not.
    Evacuation,
    /// To the host that an operator named, which need only have room.
    Named(&'a HostId),
}

impl Fleet<'_> {
    pub(crate) fn choose_destination(&self, instance: usize, purpose: Purpose<'_>) -> (Option<usize>, Choice) {
        let mut chooser = Chooser::default();
        let source = self.host_of(instance);
        for (index, host) in self.hosts.iter().enumerate() {
            if !matches!(purpose, Purpose::Named(named) if *named != host.id) {
                let verdict =
                    self.admit(instance, source, index, purpose).map(|after| self.score(instance, index, after));
                chooser.weigh(index, host.id.as_str(), verdict);
            }
        }
        chooser.finish(|_| Ok(()))
    }

    /// The host's load with the instance, if it may go there.
    fn admit(&self, instance: usize, source: Option<usize>, index: usize, purpose: Purpose<'_>) -> Result<Load, Rule> {
        let way = self.way(instance, index);
        let (instance, host, tally) = (&self.instances[instance], &self.hosts[index], &self.tallies[index]);
        let after = tally.load.plus(Load::of(instance));
        let may_be_hot = match purpose {
            Purpose::Relief => false,
            // An instance that would make any host hot must still run somewhere, and alone it crowds nobody.
            Purpose::Placement | Purpose::Evacuation => tally.load.reserved == Acu::ZERO,
            Purpose::Named(_) => true,
        };
        require([
            (source != Some(index), SAME_HOST),
            (host.alive, SILENT),
            (host.schedule == Schedule::Open, CORDONED),
            (host.engines.contains(&instance.engine), NO_ENGINE),
        ])?;
        let (way, is_free) = (way?, |host: usize| self.tallies[host].moves_in_flight < self.settings.moves.per_host);
        require([
            (host.free_disk >= self.settings.fleet.min_free_disk + tally.mirrored + way.disk_needed(instance), NO_DISK),
            // For heat, another instance may do as well. One that must leave is throttled instead.
            (purpose != Purpose::Relief || way.converges(instance), TOO_SLOW),
            (source.is_none_or(|source| is_free(index) && (way == Way::Restart || is_free(source))), NO_BANDWIDTH),
            (after.reserved <= host.size, NO_ROOM),
            (may_be_hot || after.heat(host).share <= self.settings.fleet.hot_threshold, WOULD_BE_HOT),
        ])?;
        Ok(after)
    }

    fn score(&self, instance: usize, index: usize, after: Load) -> Score {
        let host = &self.hosts[index];
        let cluster = self.cluster_hosts.get(&self.instances[instance].cluster).into_iter().flatten();
        let mut others = cluster.filter(|(other, _)| *other != instance).map(|(_, host)| *host);
        Score {
            preferences: vec![
                ("apart from its cluster's other hosts", 4, others.clone().all(|other| other != index)),
                (
                    "apart from its cluster's other failure domains",
                    2,
                    others.all(|other| self.hosts[other].failure_domain != host.failure_domain),
                ),
                ("no recent failure", 1, !host.failed_lately),
            ],
            // Best fit leaves some hosts empty enough for a large instance.
            rank: after.heat(host).share / self.settings.fleet.hot_threshold * after.balance(host),
        }
    }
}
