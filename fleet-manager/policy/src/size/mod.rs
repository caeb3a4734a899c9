//! How many hosts the fleet should have. It grows at once, and shrinks only to what has been enough for a while.

mod emptying;
mod need;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use tidepool_forecast::{Forecast, HOUR};
use tidepool_model::settings::FleetSize;
use tidepool_model::{Acu, Bytes, Choice, HostId, InstanceId, Timestamp, counted};

use self::need::Need;
use crate::Fleet;

/// Emptying keeps the destinations' bandwidth from moves that a filling host needs.
const HOSTS_TO_EACH_EMPTYING: u32 = 20;

/// What the fleet's own state does not show.
pub struct Supply<'a> {
    /// Of a new host.
    pub host_size: Acu,
    /// Hosts that have been asked for, and have not joined.
    pub booting: u32,
    /// Those that have left the fleet, and have not been terminated.
    pub returning: u32,
    /// The hosts that this loop is draining.
    pub emptying: &'a [HostId],
    /// The volumes of deleted clusters, on each host that has the only copy.
    pub retained: &'a BTreeMap<HostId, Vec<Bytes>>,
    pub may_return: &'a (dyn Fn(&HostId) -> bool + Sync),
    /// Whether a host has been sought for it in vain. A new one has yet to be placed, and a reader waits for its writer.
    pub is_unplaceable: &'a (dyn Fn(&InstanceId) -> bool + Sync),
    /// In the last hour.
    pub added: u32,
    pub emptied: u32,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Advice {
    /// Those that take instances, or will once they have booted.
    pub hosts: u32,
    pub wanted_hosts: u32,
    /// The instances' reservations, which is what the forecast is of.
    pub load: f64,
    pub wanted_acu: f64,
    /// Hosts that are being emptied, and are needed after all.
    pub keep: Vec<HostId>,
    pub add: u32,
    pub empty: Option<HostId>,
    pub reason: String,
    /// Which host to empty, if one is spare.
    pub choice: Option<Choice>,
}

#[derive(Default)]
pub struct Sizer {
    pub forecast: Option<Forecast>,
    watching_since: Option<Timestamp>,
    /// The pending instances that an empty host has been seen not to take.
    unhelped: BTreeSet<InstanceId>,
    /// The ACU that were wanted within `return_after`, each more than all later ones.
    highs: VecDeque<(Timestamp, f64)>,
}

#[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "the cast saturates")]
fn hosts_for(acu: f64, size: Acu) -> u32 {
    (acu / size.as_f64() - 1e-9).ceil() as u32
}

impl Sizer {
    /// How far a forecast must reach, if a new one is made each day.
    pub fn foresight(limits: &FleetSize) -> Duration {
        HOUR * 26 + *limits.boot + *limits.return_after
    }

    pub fn advise(&mut self, fleet: &mut Fleet, supply: &Supply<'_>) -> Advice {
        fleet.catch_up();
        let (now, limits, size) = (fleet.now, &fleet.settings.fleet_size, supply.host_size);
        let need = Need::of(fleet, supply, &mut self.unhelped);
        let spare = f64::from(limits.spare_hosts) * size.as_f64() + need.for_swings;
        let with_room = |acu: f64| acu * (1.0 + limits.headroom) + spare;
        let coming = self.rise(now, now + *limits.boot + HOUR / 4);
        let wanted_acu = with_room(need.acu + coming);
        let (hosts, acu) =
            (need.open_hosts + supply.booting, need.open_acu + f64::from(supply.booting) * size.as_f64());
        let for_pending = need.for_pending.saturating_sub(supply.booting);
        let lacking = hosts_for(wanted_acu - acu, size).max(for_pending).max(limits.min_hosts.saturating_sub(hosts));
        // Whatever made a host necessary, it stays for `return_after`.
        let held = if need.pending > 0 { wanted_acu.max(acu + f64::from(lacking) * size.as_f64()) } else { wanted_acu };
        let high = self.remember(now, held, now - *limits.return_after);

        let mut reason = format!("Instances need {:.1} ACU", need.acu);
        if coming >= 0.5 {
            reason += &format!(", and the forecast adds {coming:.1}");
        }
        if need.for_swings >= 0.5 {
            reason += &format!(", and large ones may swing up by {:.1}", need.for_swings);
        }
        reason += &format!(". With headroom that is {wanted_acu:.1}, of {acu:.1} on {}. ", counted(hosts, "host"));
        let mut advice =
            Advice { hosts, wanted_hosts: hosts + lacking, load: need.load, wanted_acu, reason, ..Advice::default() };
        if lacking > 0 {
            if for_pending == lacking {
                advice.reason += &format!("Instances that no host can take: {}. ", need.pending);
            } else if hosts + lacking == limits.min_hosts {
                advice.reason += &format!("fleet_size.min_hosts is {}. ", limits.min_hosts);
            }
            return grow(advice, lacking, fleet, supply);
        }
        let is_settled = self.watching_since.is_some_and(|since| now.since(since) >= *limits.return_after);
        let later = with_room(need.acu + self.rise(now, now + *limits.boot + *limits.return_after + HOUR / 4));
        let surplus = acu - high.max(later);
        let wait = match () {
            () if acu - wanted_acu < need.smallest_host => "No host is spare.".into(),
            () if need.open_hosts <= limits.min_hosts => format!("fleet_size.min_hosts is {}.", limits.min_hosts),
            () if acu - later < need.smallest_host => "A host is spare, but the forecast needs it soon.".into(),
            () if surplus < need.smallest_host || !is_settled || supply.booting > 0 => {
                format!("A host is spare, but has not been for {}.", limits.return_after)
            }
            () => return shrink(advice, surplus, fleet, supply),
        };
        advice.reason += &wait;
        advice
    }

    /// How much higher than now the load is expected to be by then. Only the rise counts, so a tenant that has left
    /// since last week holds no hosts.
    fn rise(&self, now: Timestamp, by: Timestamp) -> f64 {
        let rise = |it: &Forecast| Some(it.highest(now, by)? - it.highest(now, now)?);
        self.forecast.as_ref().and_then(rise).unwrap_or_default()
    }

    /// Gives the most that has been wanted since `from`.
    fn remember(&mut self, now: Timestamp, wanted: f64, from: Timestamp) -> f64 {
        self.watching_since = Some(self.watching_since.map_or(now, |since| since.min(now)));
        while self.highs.pop_back_if(|(at, acu)| *acu <= wanted || *at > now).is_some() {}
        while self.highs.pop_front_if(|(at, _)| *at < from).is_some() {}
        self.highs.push_back((now, wanted));
        self.highs[0].1
    }
}

fn grow(mut advice: Advice, lacking: u32, fleet: &Fleet, supply: &Supply<'_>) -> Advice {
    let limits = &fleet.settings.fleet_size;
    let is_alive = |host: &&HostId| fleet.host_index.get(*host).is_some_and(|index| fleet.hosts[*index].alive);
    advice.keep = supply.emptying.iter().filter(is_alive).take(lacking as usize).cloned().collect();
    advice.keep.iter().for_each(|host| advice.reason += &format!("Keep {host}. "));
    let lacking = lacking - u32::try_from(advice.keep.len()).unwrap_or(lacking);
    // Silent and cordoned hosts are paid for too.
    let paid_for =
        u32::try_from(fleet.host_index.len()).unwrap_or(u32::MAX).saturating_add(supply.booting + supply.returning);
    let under_ceiling = limits.max_hosts.map_or(u32::MAX, |most| most.saturating_sub(paid_for));
    let within_rate = limits.adds_per_hour.saturating_sub(supply.added);
    advice.add = lacking.min(under_ceiling).min(within_rate);
    if advice.add > 0 {
        advice.reason += &format!("Add {} of {} ACU. ", counted(advice.add, "host"), supply.host_size);
    }
    if advice.add < lacking {
        let limit = if advice.add == under_ceiling { "max_hosts" } else { "adds_per_hour" };
        advice.reason += &format!("fleet_size.{limit} holds back {}.", counted(lacking - advice.add, "host"));
    }
    advice.reason.truncate(advice.reason.trim_end().len());
    advice
}

/// `surplus` is in ACU.
fn shrink(mut advice: Advice, surplus: f64, fleet: &Fleet, supply: &Supply<'_>) -> Advice {
    let limits = &fleet.settings.fleet_size;
    let spare_hosts = hosts_for(surplus + 1e-3, supply.host_size).saturating_sub(1).max(1);
    advice.wanted_hosts = advice.hosts.saturating_sub(spare_hosts).max(limits.min_hosts);
    if supply.emptied >= limits.returns_per_hour {
        advice.reason += "A host is spare, and fleet_size.returns_per_hour holds it back.";
    } else if supply.emptying.len() >= advice.hosts.div_ceil(HOSTS_TO_EACH_EMPTYING) as usize {
        advice.reason += "Another host is spare, and waits until one has been emptied.";
    } else {
        let (host, choice) = fleet.cheapest_to_empty(surplus, supply);
        advice.reason += &match &host {
            Some(host) => format!("Empty {host}, which is the cheapest to empty, and return it."),
            None => format!("A host is spare, but none can be emptied: {}.", choice.summary()),
        };
        (advice.empty, advice.choice) = (host, Some(choice));
    }
    advice
}
