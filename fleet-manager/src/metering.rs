//! What is billed: the capacity that hosts journalled, never above the maximum then in force.

use tidepool_model::api::{Usage, UsageSpan};
use tidepool_model::{Acu, ClusterId, Timestamp};

use crate::store::{Db, Result, Window, usage};

const CHUNK: i64 = 5000;

/// `window.after` counts spans from the start of the period.
pub async fn usage(db: &mut Db, cluster: &ClusterId, period: (Timestamp, Timestamp), window: Window) -> Result<Usage> {
    let maximums = usage::maximums(db, cluster).await?;
    let first = window.after.unwrap_or(0);
    let page = first..first.saturating_add(window.limit);
    let (mut items, mut count, mut milli_acu_millis) = (Vec::new(), 0, 0u128);
    let mut after = (Timestamp(i64::MIN), 0);
    loop {
        let chunk = usage::spans(db, cluster, period, after, CHUNK).await?;
        let Some((last, _)) = chunk.last() else { break };
        after = *last;
        for span in chunk.iter().flat_map(|(_, span)| billed(span, period, &maximums)) {
            milli_acu_millis += span.to.since(span.from).as_millis() * u128::from(span.capacity_acu.milli());
            items.extend(page.contains(&count).then_some(span));
            count += 1;
        }
    }
    let acu_seconds = milli_acu_millis as f64 / 1e6;
    let next = (count > page.end).then(|| page.end.to_string());
    let (from, to) = period;
    Ok(Usage { cluster: cluster.clone(), from, to, acu_hours: acu_seconds / 3600.0, acu_seconds, items, next })
}

/// The part of a span within the period, split wherever a maximum changes what is billed.
fn billed(span: &UsageSpan, (from, to): (Timestamp, Timestamp), maximums: &[(Timestamp, Acu)]) -> Vec<UsageSpan> {
    let (mut at, end) = (span.from.max(from), span.to.min(to));
    let mut pieces: Vec<UsageSpan> = Vec::new();
    while at < end {
        let next = maximums.partition_point(|(since, _)| *since <= at);
        // A host's clock can be behind, and put a span before the first maximum.
        let max = maximums.get(next.saturating_sub(1)).map_or(Acu::LARGEST, |(_, max)| *max);
        let until = maximums.get(next).map_or(end, |(since, _)| end.min(*since));
        let capacity_acu = span.capacity_acu.min(max);
        match pieces.last_mut() {
            Some(last) if last.capacity_acu == capacity_acu => last.to = until,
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
    fn a_lowered_maximum_caps_billing_from_that_moment() {
        let instance = "db".parse().unwrap();
        let span = UsageSpan { instance, from: Timestamp(10), to: Timestamp(100), capacity_acu: Acu::whole(4) };
        let maximums = [(0, 8), (20, 16), (40, 1), (70, 8)].map(|(at, max)| (Timestamp(at), Acu::whole(max)));
        let pieces = billed(&span, (Timestamp(15), Timestamp(90)), &maximums);
        let pieces: Vec<_> = pieces.iter().map(|it| (it.from.0, it.to.0, it.capacity_acu.as_f64())).collect();
        assert_eq!(pieces, [(15, 40, 4.0), (40, 70, 1.0), (70, 90, 4.0)]);
    }
}
