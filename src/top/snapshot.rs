//! One look at the fleet, in four requests however large it is.

use anyhow::{Result, ensure};
use serde::Serialize;
use serde_json::Value;
use tidepool_model::HostId;
use tidepool_model::api::{Caller, HostBrief, Instance, Migration, Overview, TokenRole};

use crate::client::{Api, parse};

/// Only a tenant can have more, since others see one host's.
pub const MOST_INSTANCES: usize = 5000;
const MOST_MOVES: usize = 20;

/// As the server sent them, for `--json`.
#[derive(Serialize)]
pub struct Documents {
    caller: Value,
    /// Null for a tenant.
    fleet: Value,
    /// The one whose instances these are.
    host: Option<HostId>,
    /// Busiest first.
    instances: Vec<Value>,
    migrations: Vec<Value>,
}

impl Documents {
    /// With the instances of the hottest host, unless the fleet has the `chosen` one.
    pub fn fetch(api: &Api, chosen: Option<&HostId>) -> Result<Self> {
        let caller = api.get(&["caller"], &[])?;
        if parse::<Caller>(&caller)?.role == TokenRole::Tenant {
            let (host, instances) = (chosen.cloned(), busiest(api, chosen)?);
            return Ok(Self { caller, fleet: Value::Null, host, instances, migrations: Vec::new() });
        }
        let fleet = api.get(&["fleet"], &[])?;
        let hosts: Vec<HostBrief> = parse(&fleet["hosts"])?;
        let named = hosts.iter().find(|host| Some(&host.id) == chosen);
        let host = named.or_else(|| hosts.iter().min_by(|a, b| b.heat.total_cmp(&a.heat))).map(|it| it.id.clone());
        let instances = if host.is_some() { busiest(api, host.as_ref())? } else { Vec::new() };
        Ok(Self { caller, fleet, host, instances, migrations: api.list(&["migrations"], &[], MOST_MOVES)?.0 })
    }

    pub fn check_host(&self, named: Option<&HostId>) -> Result<()> {
        let Some(named) = named else { return Ok(()) };
        ensure!(self.host.as_ref() == Some(named), "there is no host {named}; `tidepool host list` shows them");
        Ok(())
    }
}

/// By the ACU that each has in use, and then by those that it holds.
fn busiest(api: &Api, host: Option<&HostId>) -> Result<Vec<Value>> {
    let query = Vec::from_iter(host.map(|host| ("host", host.to_string())));
    let (mut instances, _) = api.list::<Value>(&["instances"], &query, MOST_INSTANCES)?;
    let held = |it: &Value| it["capacity_acu"].as_f64().unwrap_or_default();
    let used = |it: &Value| held(it) * it["utilization"].as_f64().unwrap_or_default();
    instances.sort_by(|a, b| used(b).total_cmp(&used(a)).then(held(b).total_cmp(&held(a))));
    Ok(instances)
}

pub fn instances_of(api: &Api, host: &HostId) -> Result<Vec<Instance>> {
    parse(&busiest(api, Some(host))?.into())
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Order {
    #[default]
    Heat,
    /// Those that are silent or out of service first.
    State,
    Name,
}

pub struct Snapshot {
    pub caller: Caller,
    pub fleet: Option<Overview>,
    pub order: Order,
    pub host: Option<HostId>,
    pub instances: Vec<Instance>,
    /// Those under way, and then the newest.
    pub moves: Vec<Migration>,
}

impl Snapshot {
    pub fn read(Documents { caller, fleet, host, instances, migrations }: Documents) -> Result<Self> {
        let (caller, fleet, instances) = (parse(&caller)?, parse(&fleet)?, parse(&instances.into())?);
        let mut moves: Vec<Migration> = parse(&migrations.into())?;
        moves.sort_by_key(|it| it.phase.has_ended());
        let mut snapshot = Self { caller, fleet, order: Order::Heat, host, instances, moves };
        snapshot.sort_hosts(Order::Heat);
        Ok(snapshot)
    }

    pub fn hosts(&self) -> &[HostBrief] {
        self.fleet.as_ref().map_or(&[], |fleet| &fleet.hosts)
    }

    pub fn sort_hosts(&mut self, order: Order) {
        self.order = order;
        let Some(Overview { hosts, .. }) = &mut self.fleet else { return };
        hosts.sort_by(|a, b| {
            let by_heat = b.heat.total_cmp(&a.heat).then_with(|| a.id.cmp(&b.id));
            match order {
                Order::Heat => by_heat,
                Order::State => b.state.cmp(&a.state).then(by_heat),
                Order::Name => a.id.cmp(&b.id),
            }
        });
    }
}
