//! Keeps every history bounded. It forgets a little at a time, since nothing else is stored meanwhile.

use tidepool_model::Timestamp;
use tidepool_model::settings::Retention;

use super::{Db, Result, idempotency};

macro_rules! oldest {
    ($table:literal) => {
        concat!(
            "DELETE FROM ",
            $table,
            " WHERE at_ms < $1 AND seq IN (SELECT seq FROM ",
            $table,
            " ORDER BY seq LIMIT 2000)"
        )
    };
}

macro_rules! of_purged_instances {
    ($start:literal) => {
        concat!(
            $start,
            " IN (SELECT id FROM instances WHERE user_slot IS NULL AND purge_after_ms < $1 ORDER BY id LIMIT 500)"
        )
    };
}

macro_rules! of_purged_clusters {
    ($start:literal, $end:literal) => {
        concat!(
            $start,
            " IN (SELECT id FROM clusters WHERE lifecycle = 'purged' AND purge_after_ms < $1 ORDER BY id LIMIT 500)",
            $end
        )
    };
}

/// Statements for one transaction, each of which takes a cutoff. They are repeated until they remove nothing.
pub type Chore = (&'static [&'static str], Timestamp);

pub fn chores(retention: &Retention, now: Timestamp) -> Vec<Chore> {
    let (events, usage) = (now - *retention.events, now - *retention.usage);
    vec![
        (
            &["DELETE FROM idempotency_keys WHERE (tenant, key_hash) IN
                   (SELECT tenant, key_hash FROM idempotency_keys WHERE created_ms < $1 LIMIT 2000)"],
            now - idempotency::KEPT_FOR,
        ),
        (&[oldest!("events")], events),
        (&[oldest!("demand_samples")], now - *retention.demand),
        (&[oldest!("audit")], now - *retention.audit),
        (&["DELETE FROM migrations WHERE seq IN (SELECT seq FROM migrations WHERE ended_ms < $1 LIMIT 2000)"], events),
        (&["DELETE FROM promotions WHERE ended_ms < $1"], events),
        (&["DELETE FROM machines WHERE phase IN ('returned', 'unavailable') AND phase_ms < $1"], events),
        (
            &[
                of_purged_instances!("DELETE FROM migrations WHERE instance"),
                of_purged_instances!("DELETE FROM instances WHERE id"),
            ],
            events,
        ),
        (&["DELETE FROM hourly_peaks WHERE hour_ms < $1"], usage),
        (&["DELETE FROM usage_spans WHERE seq IN (SELECT seq FROM usage_spans WHERE end_ms < $1 LIMIT 2000)"], usage),
        // The last change before the cutoff still holds after it.
        (
            &["DELETE FROM maximum_changes WHERE seq IN (SELECT seq FROM maximum_changes AS early WHERE at_ms < $1 AND EXISTS
                   (SELECT 1 FROM maximum_changes WHERE cluster = early.cluster AND seq > early.seq AND at_ms < $1)
                   LIMIT 2000)"],
            usage,
        ),
        (
            &[
                of_purged_clusters!(
                    "DELETE FROM migrations WHERE instance IN (SELECT id FROM instances WHERE cluster",
                    ")"
                ),
                of_purged_clusters!("DELETE FROM maximum_changes WHERE cluster", ""),
                of_purged_clusters!("DELETE FROM promotions WHERE cluster", ""),
                of_purged_clusters!("DELETE FROM certificates WHERE cluster", ""),
                of_purged_clusters!("DELETE FROM instances WHERE cluster", ""),
                of_purged_clusters!("DELETE FROM clusters WHERE id", ""),
            ],
            events.min(usage),
        ),
    ]
}

/// Says whether it removed anything, and so may have more to do.
pub async fn forget_some(db: &mut Db, (statements, cutoff): Chore) -> Result<bool> {
    let mut removed = 0;
    for statement in statements {
        removed += sqlx::query(*statement).bind(cutoff.0).execute(&mut *db).await?.rows_affected();
    }
    Ok(removed > 0)
}
