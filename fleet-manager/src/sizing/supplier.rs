//! Calls the provider for the machines that are launching or returning, and backs off while it fails.

use std::collections::BTreeMap;
use std::sync::Arc;

use rand::seq::SliceRandom;
use tidepool_model::HostId;
use tidepool_model::api::{self, MachinePhase, TokenRole};
use tidepool_model::settings::SizingMode;
use tidepool_platform::provider::{Failure, Launch, Machine as Listed, Offer, Provider};
use tidepool_platform::{secret, trust};

use super::backoff::Backoff;
use super::{enter, present};
use crate::ids;
use crate::manager::Manager;
use crate::state::Change;
use crate::store::Result;
use crate::store::machines::Machine;
use crate::store::tokens::{Part, Token};

/// While nothing is on its way in or out, the provider is asked only in one of this many rounds.
const QUIET_ROUNDS: u32 = 30;

/// What the provider last said.
#[derive(Default)]
pub(super) struct Stock {
    pub offer: Option<Offer>,
    machines: BTreeMap<HostId, Vec<Listed>>,
    is_listed: bool,
}

impl Stock {
    /// Once a machine's id is known, no other passes for it, whatever its tags.
    pub fn listed(&self, machine: &api::Machine) -> Option<&Listed> {
        self.machines.get(&machine.host)?.iter().find(|it| machine.provider_id.as_ref().is_none_or(|id| *id == it.id))
    }

    /// For one that has joined. EC2 stops listing an instance an hour after its end.
    pub fn is_gone(&self, machine: &api::Machine) -> bool {
        self.is_listed && self.listed(machine).is_none_or(|listed| listed.has_ended)
    }
}

pub(super) struct Supplier {
    provider: Arc<dyn Provider>,
    pub(super) stock: Stock,
    /// Listed machines that the store has no record of.
    strays: Vec<String>,
    /// The listing is of this round.
    is_fresh: bool,
    quiet_rounds: u32,
    backoff: Backoff,
    /// The machines that could not be terminated.
    stubborn: BTreeMap<HostId, Backoff>,
}

impl Supplier {
    pub fn new(provider: Arc<dyn Provider>) -> Self {
        Self {
            provider,
            stock: Stock::default(),
            strays: Vec::new(),
            is_fresh: false,
            quiet_rounds: 0,
            backoff: Backoff::default(),
            stubborn: BTreeMap::new(),
        }
    }

    pub(super) fn warnings(&self) -> impl Iterator<Item = String> {
        let stray =
            |id: &String| format!("{id} has this fleet's tag, but is not one that it launched, and is left alone");
        let problems = self.stubborn.values().chain([&self.backoff]).filter_map(|it| it.problem.clone());
        problems.chain(self.strays.iter().map(stray))
    }

    pub(super) async fn look(&mut self, manager: &Manager) {
        let is_settled = {
            let control = manager.control();
            // The provider may know why a host is silent.
            let is_heard = |it: &Machine| {
                control.observed.host(&it.shown.host).is_some() || control.state.hosts.is_fenced(&it.shown.host)
            };
            let is_serving =
                |it: &Machine| it.shown.phase == MachinePhase::Serving && self.stock.listed(&it.shown).is_some();
            present(&control.state).iter().all(|machine| is_serving(machine) && is_heard(machine))
        };
        let is_due = self.quiet_rounds == 0 || self.stock.offer.is_none();
        self.is_fresh = false;
        if !self.backoff.has_passed() {
            return;
        }
        if is_due || !is_settled {
            self.list(manager).await;
        }
        // After the listing, so that a broken template keeps no host from being returned.
        if is_due && self.is_fresh {
            let offer = self.provider.offer().await;
            self.stock.offer = offer.map_err(|failure| self.backoff.after(&failure)).ok();
        }
        if self.is_fresh || !is_due {
            self.quiet_rounds = (self.quiet_rounds + 1) % QUIET_ROUNDS;
        }
    }

    async fn list(&mut self, manager: &Manager) {
        match self.provider.machines(&manager.replica.identity.id).await {
            Ok(machines) => {
                (self.stock.machines, self.stock.is_listed, self.is_fresh) = (BTreeMap::new(), true, true);
                machines.into_iter().for_each(|it| self.stock.machines.entry(it.host.clone()).or_default().push(it));
            }
            Err(failure) => self.backoff.after(&failure),
        }
    }

    /// A launch that fails ends the round. A termination that fails holds up nothing else.
    pub(super) async fn act(&mut self, manager: &Manager) -> Result<()> {
        let acts = manager.settings.fleet_size.mode == SizingMode::Act;
        let mut due = present(&manager.control().state);
        due.retain(|it| acts && matches!(it.shown.phase, MachinePhase::Launching | MachinePhase::Returning));
        if !due.is_empty() && !self.is_fresh && self.backoff.has_passed() {
            self.list(manager).await;
        }
        if !self.is_fresh {
            return Ok(());
        }
        due.extend(self.latecomers(manager).into_iter().filter(|_| acts));
        self.stubborn.retain(|host, _| due.iter().any(|it| it.shown.host == *host));
        due.retain(|it| self.stubborn.get(&it.shown.host).is_none_or(Backoff::has_passed));
        // So that one launch that keeps failing is not always the first.
        due.shuffle(&mut rand::rng());
        due.sort_by_key(|it| it.shown.phase == MachinePhase::Launching);
        for mut machine in due {
            let token = (machine.shown.phase == MachinePhase::Launching).then(|| admit(manager, &machine.shown.host));
            // A transaction shows that this is still the leader, and stores what the call is for.
            manager.flush().await?;
            let next = match token {
                Some(token) => self.launch(manager, &mut machine.shown, &token).await,
                None => self.terminate(manager, &machine.shown).await,
            };
            let (phase, reason) = match next {
                Ok(Some(next)) => next,
                Ok(None) => continue,
                Err(failure) if machine.shown.phase == MachinePhase::Launching => {
                    self.backoff.after(&failure);
                    return Ok(());
                }
                Err(failure) => {
                    self.stubborn.entry(machine.shown.host).or_default().after(&failure);
                    continue;
                }
            };
            enter(&mut manager.control().state, machine, phase, reason);
        }
        if self.stock.offer.is_some() {
            self.backoff = Backoff::default();
        }
        Ok(())
    }

    /// The machines that were given up before the provider showed them. It also notes the strays.
    fn latecomers(&mut self, manager: &Manager) -> Vec<Machine> {
        let known = &manager.control().state.machines;
        let is_running = |machine: &Machine| self.stock.listed(&machine.shown).is_some_and(|it| !it.has_ended);
        let is_known =
            |listed: &Listed| known.get(&listed.host).is_some_and(|it| self.stock.listed(&it.shown) == Some(listed));
        let strays = self.stock.machines.values().flatten().filter(|listed| !listed.has_ended && !is_known(listed));
        self.strays = strays.map(|listed| listed.id.clone()).collect();
        known.values().filter(|it| it.shown.phase.has_ended() && is_running(it)).cloned().collect()
    }

    async fn launch(
        &self,
        manager: &Manager,
        machine: &mut api::Machine,
        secret: &str,
    ) -> std::result::Result<Option<(MachinePhase, String)>, Failure> {
        if self.stock.offer.is_none() || self.stock.listed(machine).is_some() {
            return Ok(None);
        }
        let token = trust::join_token(secret, &manager.replica.authority.certificate);
        let join_token = &token.map_err(|error| Failure::Unsure(error.to_string()))?;
        let launch =
            Launch { fleet: &manager.replica.identity.id, join_token, host: &machine.host, zone: &machine.zone };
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
                self.provider.terminate(&manager.replica.identity.id, listed).await?;
                format!("{} was terminated.", listed.id)
            }
            Some(listed) => format!("{} has ended.", listed.id),
            None => "The provider lists no machine for it with this fleet's tag, so none was terminated.".into(),
        };
        let is_news = machine.phase != MachinePhase::Returned || !machine.reason.ends_with(&outcome);
        Ok(is_news.then(|| (MachinePhase::Returned, format!("{} {outcome}", machine.reason))))
    }
}

/// Gives the secret of the token that a new host joins with. It is derived, so that a launch that is repeated is the same.
fn admit(manager: &Manager, host: &HostId) -> String {
    let secret = format!("tp_{}", manager.replica.sealer.derive(&format!("join {host}")));
    let (state, hash) = (&mut manager.control().state, secret::hash(&secret));
    let known = state.access.token_with(&hash).cloned();
    if known.as_ref().is_none_or(|token| token.joined.is_none()) {
        let id = known.map_or_else(|| ids::new("tk", state.now, &mut state.random), |token| token.id.clone());
        state.put(Change::Token(Arc::new(Token {
            id,
            hash,
            role: TokenRole::Host,
            tenant: None,
            part: Some(Part::Host(host.clone())),
            note: "for a machine from the provider".into(),
            created_at: state.now,
            expires_at: Some(state.now + *manager.settings.fleet_size.join_deadline * 2),
            joined: None,
            revoked: false,
        })));
    }
    secret
}
