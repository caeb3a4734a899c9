//! Carries out the sizing loop's advice: hosts boot, are emptied, and are returned.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use tidepool_forecast::{HOUR, History, forecast};
use tidepool_model::{Span, Timestamp};
use tidepool_policy::{Fleet, Host, Schedule, Sizer, Supply};

use crate::world::World;

const FORECAST_EVERY: Span = Span::days(1);

#[derive(Default)]
pub(crate) struct Supplier {
    sizer: Sizer,
    history: History,
    next_advice: Duration,
    next_forecast: Duration,
    /// Each host with the time at which it joins.
    booting: VecDeque<(Duration, usize)>,
    /// Each with the time at which that is given up.
    emptying: Vec<(Duration, usize)>,
    /// Each with the time until which it is not tried again.
    given_up: Vec<(Duration, usize)>,
    added_at: VecDeque<Duration>,
    emptied_at: VecDeque<Duration>,
}

impl Supplier {
    /// Says whether advice is due.
    pub fn advance(&mut self, world: &mut World) -> bool {
        let now = world.now;
        while let Some((_, host)) = self.booting.pop_front_if(|(at, _)| *at <= now) {
            world.join(host);
        }
        self.given_up.retain(|(until, _)| *until > now);
        self.emptying.retain(|&(deadline, host)| {
            let machine = &world.machines[host];
            if machine.residents.is_empty() && machine.moves_in_flight == 0 {
                world.give_back(host);
            } else if deadline <= now {
                world.schedule(host, Schedule::Open);
                self.given_up.push((now + *world.settings.fleet_size.empty_deadline, host));
            }
            world.machines[host].is_paid_for && deadline > now
        });
        now >= self.next_advice
    }

    /// New hosts are like `model`.
    pub fn follow_advice(&mut self, world: &mut World, fleet: &mut Fleet, model: &Host, clock: Timestamp) {
        let (now, limits) = (world.now, world.settings.fleet_size.clone());
        self.next_advice = now + *limits.interval;
        if now >= self.next_forecast {
            self.next_forecast = now + *FORECAST_EVERY;
            self.sizer.forecast = forecast(&self.history.before(clock), Sizer::foresight(&limits)).ok();
        }
        let in_last_hour = |times: &mut VecDeque<Duration>| {
            times.retain(|at| now - *at < HOUR);
            u32::try_from(times.len()).unwrap_or(u32::MAX)
        };
        let id = |(_, host): &(Duration, usize)| world.machines[*host].facts.id.clone();
        let (emptying, given_up): (Vec<_>, Vec<_>) =
            (self.emptying.iter().map(id).collect(), self.given_up.iter().map(id).collect());
        let supply = Supply {
            host_size: model.size,
            booting: u32::try_from(self.booting.len()).unwrap_or(u32::MAX),
            returning: 0,
            emptying: &emptying,
            retained: &BTreeMap::new(),
            may_return: &|host| !given_up.contains(host),
            is_unplaceable: &|_| true,
            added: in_last_hour(&mut self.added_at),
            emptied: in_last_hour(&mut self.emptied_at),
        };
        let advice = self.sizer.advise(fleet, &supply);
        self.history.record(clock, advice.load);

        let kept = self.emptying.extract_if(.., |(_, host)| advice.keep.contains(&world.machines[*host].facts.id));
        kept.collect::<Vec<_>>().into_iter().for_each(|(_, host)| world.schedule(host, Schedule::Open));
        for _ in 0..advice.add {
            self.booting.push_back((now + *limits.boot, world.launch(model)));
            self.added_at.push_back(now);
        }
        if let Some(host) = advice.empty.and_then(|id| world.machines.iter().position(|it| it.facts.id == id)) {
            world.schedule(host, Schedule::Draining);
            self.emptying.push((now + *limits.empty_deadline, host));
            self.emptied_at.push_back(now);
        }
    }
}
