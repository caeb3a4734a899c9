//! What is billed: the capacity that hosts journalled, never above the maximum then in force.

use std::collections::{BTreeMap, BTreeSet};

use tidepool_model::api::{Usage, UsageSpan};
use tidepool_model::settings::Billing;
use tidepool_model::{Acu, ClusterId, InstanceId, Timestamp};

use crate::store::{Db, Result, Window, usage};

const CHUNK: i64 = 5000;

pub type Period = (Timestamp, Timestamp);

/// One cluster's.
pub struct Meter {
    cluster: ClusterId,
    /// Zero while it is deleted, so that nothing is billed then.
    maximums: Vec<(Timestamp, Acu)>,
    /// From when each instance was first billed, for as long as it is known to have been part of the cluster.
    pub lives: BTreeMap<InstanceId, Period>,
}

impl Meter {
    /// `members` are the instances that have not been retired.
    pub async fn read(
        db: &mut Db,
        cluster: &ClusterId,
        members: &BTreeSet<InstanceId>,
        now: Timestamp,
    ) -> Result<Self> {
        let maximums = usage::maximums(db, cluster).await?;
        let end = maximums.last().filter(|(_, max)| *max == Acu::ZERO).map_or(now, |(deleted_at, _)| *deleted_at);
        let life = |usage::Extent { instance, first, last, is_open }| {
            // An open span is known only as far as its host has reported.
            let is_at_rest = !is_open && members.contains(&instance);
            (instance, (first, if is_at_rest { last.max(end) } else { last }))
        };
        let lives = usage::extents(db, cluster).await?.into_iter().map(life).collect();
        Ok(Self { cluster: cluster.clone(), maximums, lives })
    }

    /// Oldest first.
    pub async fn each_span(&self, db: &mut Db, period: Period, mut take: impl FnMut(UsageSpan)) -> Result<()> {
        let mut after = (Timestamp(i64::MIN), 0);
        loop {
            let chunk = usage::spans(db, &self.cluster, period, after, CHUNK).await?;
            let Some((last, _)) = chunk.last() else { return Ok(()) };
            after = *last;
            chunk.iter().flat_map(|(_, span)| billed(span, period, &self.maximums)).for_each(&mut take);
        }
    }

    /// `window.after` counts spans from the start of the period.
    pub async fn usage(&self, db: &mut Db, period: Period, window: Window, billing: &Billing) -> Result<Usage> {
        let first = window.after.unwrap_or(0);
        let page = first..first.saturating_add(window.limit);
        let (mut items, mut count, mut total) = (Vec::new(), 0, 0);
        let adding = self.each_span(db, period, |span| {
            total += milli_acu_millis(&span);
            items.extend(page.contains(&count).then_some(span));
            count += 1;
        });
        adding.await?;
        let acu_seconds = total as f64 / 1e6;
        let (acu_hours, acu_hours_at_maximum) = (acu_seconds / 3600.0, self.at_maximum(period) as f64 / 1e6 / 3600.0);
        Ok(Usage {
            cluster: self.cluster.clone(),
            from: period.0,
            to: period.1,
            acu_hours,
            acu_seconds,
            acu_hours_at_maximum,
            cost: acu_hours * billing.acu_hour_price,
            cost_at_maximum: acu_hours_at_maximum * billing.acu_hour_price,
            acu_hour_price: billing.acu_hour_price,
            currency: billing.currency.clone(),
            items,
            next: (count > page.end).then(|| page.end.to_string()),
        })
    }

    fn at_maximum(&self, period: Period) -> u128 {
        let whole = |(instance, &(from, to)): (&InstanceId, &Period)| {
            billed(
                &UsageSpan { instance: instance.clone(), from, to, capacity_acu: Acu::LARGEST },
                period,
                &self.maximums,
            )
        };
        self.lives.iter().flat_map(whole).map(|span| milli_acu_millis(&span)).sum()
    }
}

fn milli_acu_millis(span: &UsageSpan) -> u128 {
    span.to.since(span.from).as_millis() * u128::from(span.capacity_acu.milli())
}

/// The part of a span within the period, split wherever a maximum changes what is billed.
fn billed(span: &UsageSpan, (from, to): Period, maximums: &[(Timestamp, Acu)]) -> Vec<UsageSpan> {
    let (mut at, end) = (span.from.max(from), span.to.min(to));
    let mut pieces: Vec<UsageSpan> = Vec::new();
    while at < end {
        let next = maximums.partition_point(|(since, _)| *since <= at);
        // A host's clock can be behind, and put a span before the first maximum.
        let max = maximums.get(next.saturating_sub(1)).map_or(Acu::LARGEST, |(_, max)| *max);
        let until = maximums.get(next).map_or(end, |(since, _)| end.min(*since));
        let capacity_acu = span.capacity_acu.min(max);
        match pieces.last_mut() {
            Some(last) if (last.capacity_acu, last.to) == (capacity_acu, at) => last.to = until,
            _ if capacity_acu == Acu::ZERO => {}
            _ => pieces.push(UsageSpan { instance: span.instance.clone(), from: at, to: until, capacity_acu }),
        }
        at = until;
    }
    pieces
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lowered_maximum_or_a_deletion_caps_billing_from_that_moment() {
        let instance = "db".parse().unwrap();
        let span = UsageSpan { instance, from: Timestamp(10), to: Timestamp(100), capacity_acu: Acu::whole(4) };
        let maximums =
            [(0, 8), (20, 16), (40, 1), (70, 8), (80, 0), (85, 8)].map(|(at, max)| (Timestamp(at), Acu::whole(max)));
        let pieces = billed(&span, (Timestamp(15), Timestamp(90)), &maximums);
        let pieces: Vec<_> = pieces.iter().map(|it| (it.from.0, it.to.0, it.capacity_acu.as_f64())).collect();
        assert_eq!(pieces, [(15, 40, 4.0), (40, 70, 1.0), (70, 80, 4.0), (85, 90, 4.0)]);
    }

    #[test]
    fn provisioning_counts_each_instance_for_its_own_life_at_the_maximum_of_the_time() {
        let lives = [(1, 10, 100), (2, 60, 80)];
        let meter = Meter {
            cluster: ClusterId::numbered(1),
            maximums: vec![(Timestamp(0), Acu::whole(8)), (Timestamp(70), Acu::whole(2))],
            lives: lives.map(|(id, from, to)| (InstanceId::numbered(id), (Timestamp(from), Timestamp(to)))).into(),
        };
        assert_eq!(meter.at_maximum((Timestamp(50), Timestamp(200))), (20 * 8 + 30 * 2 + 10 * 8 + 10 * 2) * 1000);
    }
}
