//! Step 3: where an instance goes.

use tidepool_model::{Acu, Choice, HostId};

use crate::choose::{Chooser, Preferences, Rule, Score, require};
use crate::heat::Load;
use crate::outlook::Prospect;
use crate::{Fleet, Host, Schedule, Way};

const SAME_HOST: Rule = Rule("same_host", "the instance is there already");
const SILENT: Rule = Rule("silent", "not heard from");
const CORDONED: Rule = Rule("cordoned", "cordoned or draining");
const NO_ENGINE: Rule = Rule("no_engine", "lacks the engine");
const NO_VERSION: Rule = Rule("no_engine_version", "lacks the cluster's major version of the engine");
const HAS_KIN: Rule = Rule("same_cluster", "has another instance of the cluster");
const KEEPS_FAILING: Rule = Rule("keeps_failing", "the instance has failed there again and again");
const NO_DISK: Rule = Rule("no_disk_space", "short of disk space");
const NO_BANDWIDTH: Rule = Rule("no_bandwidth", "it or the source is busy with other moves");
const TOO_SLOW: Rule = Rule("cannot_converge", "the instance has too much memory, or changes it too fast, to be sent");
pub(crate) const TOO_LARGE: Rule =
    Rule("volume_too_large", "the volume cannot be copied and checked within moves.copy_deadline");
const COPY_FAILED: Rule = Rule("copy_failed", "a move failed within moves.cooldown, and each copy stops the database");
const NO_ROOM: Rule = Rule("no_room", "too little unreserved capacity");
const WOULD_BE_HOT: Rule = Rule("would_be_hot", "would be above the hot threshold");
const NO_SAFER: Rule = Rule("no_safer", "would be as likely to fill as the host that it leaves");
const NOT_SHORTLISTED: Rule = Rule("not_shortlisted", "not among the likeliest hosts, by their room");
const OUT_OF_REACH: Rule = Rule("out_of_reach", "silent, cordoned, too full or in another storage domain");

const PREFERENCES: Preferences = [
    ("apart from its cluster's other hosts", 4),
    ("apart from its cluster's other failure domains", 2),
    ("no recent failure", 1),
];

/// In a large fleet the search ends once this many hosts have met every preference, or the second figure have passed.
const SHORTLIST: usize = 32;
const LONGEST_LIST: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose<'a> {
    Placement,
    /// To cool its host.
    Relief,
    /// Away from another instance of its cluster.
    Separation,
    /// Off its host, hot or not.
    Evacuation,
    /// To the host that an operator named, which need only have room.
    Named(&'a HostId),
}

impl Fleet {
    pub(crate) fn choose_destination(&self, instance: usize, purpose: Purpose<'_>) -> (Option<usize>, Choice) {
        self.weigh_destinations(instance, purpose, f64::MIN).finish(|_| Ok(()))
    }

    /// No preference makes up for a rank at or below `least_rank`.
    pub(crate) fn weigh_destinations(&self, instance: usize, purpose: Purpose<'_>, least_rank: f64) -> Chooser<'_> {
        let mut chooser = Chooser::new(&PREFERENCES);
        let kin: Vec<_> = self.hosts_of_kin(instance).collect();
        let mover = self.outlook.as_ref().map(|outlook| outlook.prospect(instance));
        // Says whether the host is as good as any in its preferences.
        let mut weigh = |index: usize| {
            let verdict =
                self.admit(instance, index, purpose).map(|after| self.score(index, after, &kin, mover.as_ref()));
            let verdict = verdict.and_then(|score| require([(score.rank > least_rank, NO_SAFER)]).map(|()| score));
            chooser.weigh(index, self.hosts[index].id.as_str(), verdict);
            verdict.ok().map(|score| score.meets == [true; 3])
        };
        if let Purpose::Named(named) = purpose {
            self.host_index.get(named).map(|&index| weigh(index));
        } else if !self.rooms.is_indexed() {
            self.present_hosts().for_each(|index| _ = weigh(index));
        } else {
            let mut hosts = self.rooms.with_room(self.instances[instance].reserved, self.bound_to(instance));
            // Best fit looks among the fullest hosts, and the outlook among the emptiest.
            let likeliest =
                std::iter::from_fn(|| if self.outlook.is_some() { hosts.next_back() } else { hosts.next() });
            likeliest.filter_map(weigh).take(LONGEST_LIST).filter(|ideal| *ideal).take(SHORTLIST).for_each(drop);
            let rule = if chooser.best().is_some() { NOT_SHORTLISTED } else { OUT_OF_REACH };
            chooser.pass_over_the_rest(self.host_index.len(), rule);
        }
        chooser
    }

    /// The host's load with the instance, if it may go there.
    pub(crate) fn admit(&self, instance: usize, index: usize, purpose: Purpose<'_>) -> Result<Load, Rule> {
        let (way, source) = (self.way(instance, index), self.seats[instance].host);
        let is_forced = self.forced == Some(instance);
        // Such a move can be left unmade, so it has to be a good one.
        let is_optional = matches!(purpose, Purpose::Relief | Purpose::Separation);
        let joins_kin = is_optional && self.hosts_of_kin(instance).any(|host| host == index);
        let (instance, host, tally) = (&self.instances[instance], &self.hosts[index], &self.tallies[index]);
        let after = tally.load.plus(Load::of(instance));
        let may_be_hot = match purpose {
            Purpose::Relief | Purpose::Separation => false,
            // An instance that would make any host hot must still run somewhere, and alone it crowds nobody.
            Purpose::Placement | Purpose::Evacuation => tally.load.reserved == Acu::ZERO,
            Purpose::Named(_) => true,
        };
        require([
            (source != Some(index), SAME_HOST),
            (host.alive, SILENT),
            (host.schedule == Schedule::Open, CORDONED),
            (host.engines.contains(&instance.engine), NO_ENGINE),
            (host.has_version_for(instance), NO_VERSION),
            (!joins_kin, HAS_KIN),
            (!instance.shunned.contains(&host.id) || matches!(purpose, Purpose::Named(_)), KEEPS_FAILING),
        ])?;
        let (way, is_free) = (way?, |host: usize| self.tallies[host].moves_in_flight < self.settings.moves.per_host);
        let is_rested = instance.move_failed_at.is_none_or(|at| self.now.since(at) >= *self.settings.moves.cooldown);
        require([
            (host.free_disk >= self.settings.fleet.min_free_disk + tally.mirrored + way.disk_needed(instance), NO_DISK),
            (way.ends_in_time(instance.volume, &self.settings), TOO_LARGE),
            (!way.is_copy() || is_rested || is_forced, COPY_FAILED),
            // For heat, another instance may do as well. One that must leave is throttled instead.
            (!is_optional || way.converges(instance, &self.settings), TOO_SLOW),
            (source.is_none_or(|source| is_free(index) && (way == Way::Restart || is_free(source))), NO_BANDWIDTH),
            (after.reserved <= host.size, NO_ROOM),
            (may_be_hot || self.stays_cool(host, after, purpose), WOULD_BE_HOT),
        ])?;
        Ok(after)
    }

    fn stays_cool(&self, host: &Host, after: Load, purpose: Purpose<'_>) -> bool {
        let hot = self.settings.fleet.hot_threshold;
        let most = if matches!(purpose, Purpose::Placement | Purpose::Separation) { hot } else { self.fullest() };
        after.share(host, None) <= most && after.io_heat(host).share <= hot
    }

    /// `kin` are the hosts of its cluster's other instances.
    fn score(&self, index: usize, after: Load, kin: &[usize], mover: Option<&Prospect>) -> Score {
        let host = &self.hosts[index];
        let is_apart = kin.iter().all(|other| self.hosts[*other].failure_domain != host.failure_domain);
        let rank = match self.outlook.as_ref().zip(mover) {
            Some((outlook, mover)) => outlook.risk(index, host.size) - outlook.risk_with(mover, index, host.size),
            // Best fit leaves some hosts empty enough for a large instance.
            None => after.heat(host).share / self.settings.fleet.hot_threshold * after.balance(host),
        };
        Score { meets: [!kin.contains(&index), is_apart, !host.failed_lately], rank }
    }
}
