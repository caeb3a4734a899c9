//! Calls the provider for the machines that are launching or returning, and backs off while it fails.

use std::time::{Duration, Instant};

use tidepool_model::Timestamp;
use tidepool_model::api::{self, MachinePhase};
use tidepool_model::settings::SizingMode;
use tidepool_platform::now;
use tidepool_platform::provider::{Failure, Launch, Machine as Listed, Offer, Provider};

use super::enter;
use crate::manager::Manager;
use crate::store::Result;
use crate::store::machines::{self, Machine};

const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// While nothing is on its way in or out, the provider is asked only in one of this many rounds.
const QUIET_ROUNDS: u32 = 30;

/// What the provider last said.
#[derive(Default)]
pub(super) struct Stock {
    pub offer: Option<Offer>,
    machines: Vec<Listed>,
}

impl Stock {
    /// Once a machine's id is known, no other passes for it, whatever its tags.
    pub fn listed(&self, machine: &api::Machine) -> Option<&Listed> {
        let is_it =
            |it: &&Listed| it.host == machine.host && machine.provider_id.as_ref().is_none_or(|id| *id == it.id);
        self.machines.iter().find(is_it)
    }
}

pub struct Supplier {
    provider: Box<dyn Provider>,
    fleet_token: String,
    pub(super) stock: Stock,
    /// Listed machines that the store has no record of.
    strays: Vec<String>,
    /// The listing is of this round.
    is_fresh: bool,
    quiet_rounds: u32,
    problem: Option<String>,
    pause: Duration,
    not_before: Instant,
}

impl Supplier {
    pub fn new(provider: Box<dyn Provider>, fleet_token: String) -> Self {
        Self {
            provider,
            fleet_token,
            stock: Stock::default(),
            strays: Vec::new(),
            is_fresh: false,
            quiet_rounds: 0,
            problem: None,
            pause: FIRST_PAUSE,
            not_before: Instant::now(),
        }
    }

    pub(super) fn warnings(&self) -> impl Iterator<Item = String> {
        let stray =
            |id: &String| format!("{id} has this fleet's tag, but is not one that it launched, and is left alone");
        self.problem.iter().cloned().chain(self.strays.iter().map(stray))
    }

    pub(super) async fn look(&mut self, manager: &Manager) -> Result<()> {
        let present = machines::recent(&mut *manager.store.read().await?, Timestamp(i64::MAX)).await?;
        let is_settled =
            |it: &Machine| it.shown.phase == MachinePhase::Serving && self.stock.listed(&it.shown).is_some();
        let is_due = self.quiet_rounds == 0 || self.stock.offer.is_none();
        self.is_fresh = false;
        if Instant::now() < self.not_before {
            return Ok(());
        }
        if is_due || !present.iter().all(is_settled) {
            self.list(manager).await;
        }
        // After the listing, so that a broken template keeps no host from being returned.
        if is_due && self.is_fresh {
            let offer = self.provider.offer().await;
            self.stock.offer = offer.map_err(|failure| self.back_off(&failure)).ok();
        }
        if self.is_fresh || !is_due {
            self.quiet_rounds = (self.quiet_rounds + 1) % QUIET_ROUNDS;
        }
        Ok(())
    }

    async fn list(&mut self, manager: &Manager) {
        match self.provider.machines(&manager.identity.id).await {
            Ok(machines) => (self.stock.machines, self.is_fresh) = (machines, true),
            Err(failure) => self.back_off(&failure),
        }
    }

    /// Stops at the first failure.
    pub(super) async fn act(&mut self, manager: &Manager) -> Result<()> {
        let acts = manager.settings.fleet_size.mode == SizingMode::Act;
        let mut due = machines::recent(&mut *manager.store.read().await?, Timestamp(i64::MAX)).await?;
        due.retain(|it| acts && matches!(it.shown.phase, MachinePhase::Launching | MachinePhase::Returning));
        if !due.is_empty() && !self.is_fresh && Instant::now() >= self.not_before {
            self.list(manager).await;
        }
        if !self.is_fresh {
            return Ok(());
        }
        due.extend(self.latecomers(manager).await?.into_iter().filter(|_| acts));
        due.sort_by_key(|it| it.shown.phase == MachinePhase::Launching);
        for mut machine in due {
            let next = match machine.shown.phase {
                MachinePhase::Launching => self.launch(manager, &mut machine.shown).await,
                _ => self.terminate(manager, &machine.shown).await,
            };
            let (phase, reason) = match next {
                Ok(Some(next)) => next,
                Ok(None) => continue,
                Err(failure) => {
                    self.back_off(&failure);
                    return Ok(());
                }
            };
            let mut db = manager.store.write().await?;
            enter(&mut db, &mut machine, phase, reason, now()).await?;
            db.commit().await?;
        }
        if self.stock.offer.is_some() {
            (self.problem, self.pause) = (None, FIRST_PAUSE);
        }
        Ok(())
    }

    /// The machines that were given up before the provider showed them. It also notes the strays.
    async fn latecomers(&mut self, manager: &Manager) -> Result<Vec<Machine>> {
        let known = machines::recent(&mut *manager.store.read().await?, Timestamp(i64::MIN)).await?;
        let is_running = |machine: &Machine| self.stock.listed(&machine.shown).is_some_and(|it| !it.has_ended);
        let is_known = |listed: &Listed| {
            known.iter().any(|it| it.shown.host == listed.host && self.stock.listed(&it.shown) == Some(listed))
        };
        let strays = self.stock.machines.iter().filter(|listed| !listed.has_ended && !is_known(listed));
        self.strays = strays.map(|listed| listed.id.clone()).collect();
        Ok(known.iter().filter(|it| it.shown.phase.has_ended() && is_running(it)).cloned().collect())
    }

    async fn launch(
        &self,
        manager: &Manager,
        machine: &mut api::Machine,
    ) -> std::result::Result<Option<(MachinePhase, String)>, Failure> {
        if self.stock.offer.is_none() || self.stock.listed(machine).is_some() {
            return Ok(None);
        }
        let launch = Launch {
            fleet: &manager.identity.id,
            fleet_token: &self.fleet_token,
            host: &machine.host,
            zone: &machine.zone,
        };
        Ok(Some(match self.provider.launch(launch).await {
            Ok(id) => (
                MachinePhase::Booting,
                format!("It was launched in {} as {}.", machine.zone, machine.provider_id.insert(id)),
            ),
            Err(Failure::NoCapacity(cause)) => {
                manager.shortage.notify_one();
                (MachinePhase::Unavailable, format!("There is no capacity: {}.", cause.trim_end_matches('.')))
            }
            Err(failure) => return Err(failure),
        }))
    }

    async fn terminate(
        &self,
        manager: &Manager,
        machine: &api::Machine,
    ) -> std::result::Result<Option<(MachinePhase, String)>, Failure> {
        let outcome = match self.stock.listed(machine) {
            Some(listed) if !listed.has_ended => {
                self.provider.terminate(&manager.identity.id, listed).await?;
                format!("{} was terminated.", listed.id)
            }
            Some(listed) => format!("{} has ended.", listed.id),
            None => "The provider lists no machine for it with this fleet's tag, so none was terminated.".into(),
        };
        let is_news = machine.phase != MachinePhase::Returned || !machine.reason.ends_with(&outcome);
        Ok(is_news.then(|| (MachinePhase::Returned, format!("{} {outcome}", machine.reason))))
    }

    fn back_off(&mut self, failure: &Failure) {
        tracing::warn!(%failure, "the provider failed, and will be asked again");
        metrics::counter!("tidepool_provider_failures_total").increment(1);
        // Fleets that share an account must not all come back at once.
        self.not_before = Instant::now() + self.pause.mul_f64(rand::random_range(0.5..1.0));
        (self.problem, self.pause) = (Some(failure.to_string()), (self.pause * 2).min(LONGEST_PAUSE));
    }
}
