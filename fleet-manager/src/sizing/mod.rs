//! The sizing loop: asks the policy how many hosts the fleet should have, and with `fleet_size.mode = act` gets them.
//!
//! ```text
//! launching -> booting -> serving <-> emptying -> returning -> returned
//!     |  +---------+-------------------------------^   it never joined
//!     +-> unavailable
//! ```
//!
//! Each phase is stored before the provider is called for it, and every call can be repeated, so recovery from a crash
//! is the ordinary path. A host leaves the fleet in the step that finds it empty, and only then is terminated.

mod advice;
mod backoff;
mod holdings;
mod phases;
mod supplier;

use std::sync::Arc;
use std::time::{Duration, Instant};

use tidepool_forecast::{HOUR, forecast};
use tidepool_model::HostId;
use tidepool_model::api::MachinePhase;
use tidepool_platform::now;
use tidepool_policy::Sizer;

use self::advice::Adviser;
use self::supplier::Supplier;
use crate::manager::Manager;
use crate::state::{Change, State};
use crate::store::events::About;
use crate::store::machines::Machine;
use crate::store::{Result, peaks};

/// However many instances become pending. In a large fleet it is longer, for a fiftieth of a core at most.
const BETWEEN_ROUNDS: Duration = Duration::from_millis(100);

pub async fn run(manager: Arc<Manager>) {
    // A host that is only slow to report must not be replaced. A new fleet waits for its first.
    let patience = Instant::now() + *manager.settings.fleet.silent_after;
    let has_heard_all =
        || Some(manager.control()).is_some_and(|it| it.state.hosts.count() > 0 && it.has_heard_every_host());
    while !has_heard_all() && Instant::now() < patience {
        tokio::time::sleep(BETWEEN_ROUNDS).await;
    }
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
        let (mut adviser, mut supplier) = (Adviser::default(), manager.replica.provider.clone().map(Supplier::new));
        loop {
            let next = Instant::now() + *manager.settings.fleet_size.interval;
            if latest.has_changed().is_ok_and(|changed| changed) {
                adviser.sizer.forecast = latest.borrow_and_update().clone();
                manager.control().verdicts.forecast = adviser.sizer.forecast.as_ref().map(|it| it.method);
            }
            if let Err(error) = round(&manager, &mut adviser, supplier.as_mut()).await {
                tracing::error!(%error, "a round of the sizing loop failed, and will be repeated");
            }
            tokio::time::sleep((adviser.took * 50).max(BETWEEN_ROUNDS)).await;
            tokio::time::timeout_at(next.into(), manager.shortage.notified()).await.ok();
        }
    };
    tokio::join!(forecasting, sizing);
}

async fn look_ahead(manager: &Manager) -> Result<Option<tidepool_forecast::Forecast>> {
    let history = peaks::history(&mut *manager.replica.store.read().await?, now()).await?;
    let ahead = Sizer::foresight(&manager.settings.fleet_size);
    Ok(tokio::task::spawn_blocking(move || forecast(&history, ahead).ok()).await.ok().flatten())
}

async fn round(manager: &Manager, adviser: &mut Adviser, mut supplier: Option<&mut Supplier>) -> Result<()> {
    if let Some(supplier) = &mut supplier {
        supplier.look(manager).await;
    }
    let (stock, mut warnings) = (supplier.as_deref().map(|supplier| &supplier.stock), Vec::new());
    {
        let (mut control, began) = (manager.control(), Instant::now());
        phases::advance(&mut control, stock, &mut warnings);
        adviser.advise(&mut control, stock, &mut warnings);
        adviser.took = began.elapsed();
    }
    if let Some(supplier) = supplier {
        supplier.act(manager).await?;
        warnings.extend(supplier.warnings());
    }
    manager.control().verdicts.sizing_warnings = warnings;
    Ok(())
}

/// An operator who drains a host that is being emptied wants it drained until they say otherwise.
pub fn leave_to_operator(state: &mut State, host: &HostId) {
    if let Some(machine) = state.machines.get(host).filter(|it| it.shown.phase == MachinePhase::Emptying).cloned() {
        enter(state, machine, MachinePhase::Serving, "An operator took over its drain.".into());
    }
}

/// An operator has removed its host from the fleet, so it is of no more use.
pub fn give_back(state: &mut State, host: &HostId) {
    if let Some(machine) = state.machines.get(host).filter(|it| !it.shown.phase.is_out()).cloned() {
        enter(state, machine, MachinePhase::Returning, "An operator removed its host.".into());
    }
}

/// With an event.
fn enter(state: &mut State, mut machine: Machine, phase: MachinePhase, reason: String) {
    let shown = &mut machine.shown;
    state.event(About::Host(&shown.host), &format!("machine_{phase}"), &format!("{} is {phase}. {reason}", shown.host));
    metrics::counter!("tidepool_machine_phases_total", "phase" => phase.as_str()).increment(1);
    (shown.phase, shown.reason, shown.phase_since) = (phase, reason, state.now);
    state.put(Change::Machine(Box::new(machine)));
}

/// Those that have not ended.
fn present(state: &State) -> Vec<Machine> {
    state.machines.values().filter(|machine| !machine.shown.phase.has_ended()).cloned().collect()
}
