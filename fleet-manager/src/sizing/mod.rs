//! The sizing loop: asks the policy how many hosts the fleet should have, and with `fleet_size.mode = act` gets them.
//!
//! ```text
//! launching -> booting -> serving <-> emptying -> returning -> returned
//!     |  +---------+-------------------------------^   it never joined
//!     +-> unavailable
//! ```
//!
//! Each phase is stored before the provider is called for it, and every call can be repeated, so recovery from a crash
//! is the ordinary path. A host leaves the store in the transaction that finds it empty, and only then is terminated.

mod advice;
mod backoff;
mod holdings;
mod phases;
mod supplier;

use std::sync::Arc;
use std::time::{Duration, Instant};

use tidepool_forecast::{HOUR, forecast};
use tidepool_model::api::MachinePhase;
use tidepool_model::{HostId, Timestamp};
use tidepool_platform::now;
use tidepool_policy::Sizer;

use self::advice::Adviser;
pub use self::supplier::Supplier;
use crate::manager::Manager;
use crate::store::events::{self, About};
use crate::store::machines::{self, Machine};
use crate::store::{Db, Result, peaks};

/// However many instances become pending.
const BETWEEN_ROUNDS: Duration = Duration::from_millis(100);

pub async fn run(manager: Arc<Manager>, supplier: Option<Supplier>) {
    manager.heard_from_hosts().await;
    let (forecasts, mut latest) = tokio::sync::watch::channel(None);
    let forecasting = async {
        loop {
            match look_ahead(&manager).await {
                Ok(forecast) => drop(forecasts.send_replace(forecast)),
                Err(error) => tracing::error!(%error, "cannot read the fleet's history for a forecast"),
            }
            tokio::time::sleep(HOUR).await;
        }
    };
    let sizing = async {
        let (mut adviser, mut supplier) = (Adviser::default(), supplier);
        loop {
            let next = Instant::now() + *manager.settings.fleet_size.interval;
            if latest.has_changed().is_ok_and(|changed| changed) {
                adviser.sizer.forecast = latest.borrow_and_update().clone();
                manager.verdicts().forecast = adviser.sizer.forecast.as_ref().map(|it| it.method);
            }
            if let Err(error) = round(&manager, &mut adviser, supplier.as_mut()).await {
                tracing::error!(%error, "a round of the sizing loop failed, and will be repeated");
            }
            tokio::time::sleep(BETWEEN_ROUNDS).await;
            tokio::time::timeout_at(next.into(), manager.shortage.notified()).await.ok();
        }
    };
    tokio::join!(forecasting, sizing);
}

async fn look_ahead(manager: &Manager) -> Result<Option<tidepool_forecast::Forecast>> {
    let history = peaks::history(&mut *manager.store.read().await?, now()).await?;
    let ahead = Sizer::foresight(&manager.settings.fleet_size);
    Ok(tokio::task::spawn_blocking(move || forecast(&history, ahead).ok()).await.ok().flatten())
}

/// The provider is never called within a transaction.
async fn round(manager: &Manager, adviser: &mut Adviser, mut supplier: Option<&mut Supplier>) -> Result<()> {
    if let Some(supplier) = &mut supplier {
        supplier.look(manager).await?;
    }
    let mut db = manager.store.write().await?;
    let stock = supplier.as_deref().map(|supplier| &supplier.stock);
    let mut warnings = Vec::new();
    let mut changed = phases::advance(manager, &mut db, stock, &mut warnings).await?;
    changed |= adviser.advise(manager, &mut db, stock, &mut warnings).await?;
    if changed {
        manager.commit(db).await?
    } else {
        db.commit().await?
    }
    if let Some(supplier) = supplier {
        supplier.act(manager).await?;
        warnings.extend(supplier.warnings());
    }
    manager.verdicts().sizing_warnings = warnings;
    Ok(())
}

/// An operator who drains a host that is being emptied wants it drained until they say otherwise.
pub async fn leave_to_operator(db: &mut Db, host: &HostId) -> Result<()> {
    let Some(mut machine) = machines::find(db, host).await?.filter(|it| it.shown.phase == MachinePhase::Emptying)
    else {
        return Ok(());
    };
    enter(db, &mut machine, MachinePhase::Serving, "An operator took over its drain.".into(), now()).await
}

/// Stores a machine's next phase, with an event.
async fn enter(db: &mut Db, machine: &mut Machine, phase: MachinePhase, reason: String, now: Timestamp) -> Result<()> {
    let shown = &mut machine.shown;
    let message = format!("{} is {phase}. {reason}", shown.host);
    events::record(db, now, About::Host(&shown.host), &format!("machine_{phase}"), &message).await?;
    metrics::counter!("tidepool_machine_phases_total", "phase" => phase.as_str()).increment(1);
    (shown.phase, shown.reason, shown.phase_since) = (phase, reason, now);
    machines::save(db, machine).await
}
