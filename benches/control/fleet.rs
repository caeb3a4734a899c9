//! A real fleet manager with its stand-ins and its tenants.

use std::time::{Duration, Instant};
use std::{fmt, fs};

use anyhow::{Context, Result, ensure};
use procfs::process::Process;
use serde_json::json;
use tidepool_fleet_manager::{AUTHORITY_FILE, OPERATOR_TOKEN_FILE};
use tidepool_model::InstanceId;
use tidepool_model::settings::DEFAULT_GROUP;
use tidepool_platform::secret;
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::api::{self, Api};
use crate::figures::Figures;
use crate::manager::{self, Manager};
use crate::stand_ins::{self, Counts, StandIns};

/// So many that none comes near `api.requests_per_second`.
pub const TENANTS: usize = 100;
const PORTS_IN_GROUP: usize = 10_000;
/// Each operator's token makes this many hosts' tokens, which is within its burst.
const HOSTS_FOR_OPERATOR: usize = 250;
/// A wait is given up once nothing has come of it for this long.
pub const PATIENCE: Duration = Duration::from_secs(60);
const LOOK_EVERY: Duration = Duration::from_millis(25);
const TELL_EVERY: Duration = Duration::from_secs(5);

pub struct Fleet {
    pub stand_ins: StandIns,
    pub manager: Manager,
    pub operator: Api,
    pub tenants: Vec<Api>,
    /// Each cluster's one instance. A cluster's place here gives its name and its tenant.
    pub clusters: Vec<InstanceId>,
    pub hosts: usize,
}

pub fn cluster_name(number: usize) -> String {
    format!("shop-{number}")
}

impl Fleet {
    /// With gateways for this many clusters, and no hosts yet.
    pub async fn start(on_postgres: bool, clusters: usize) -> Result<Self> {
        let more = (1..clusters.div_ceil(PORTS_IN_GROUP)).map(|number| format!("group-{number}"));
        let groups: Vec<_> = more.chain([DEFAULT_GROUP.to_owned()]).collect();
        let manager = Manager::start(on_postgres, &groups).await?;
        let stand_ins = StandIns::new(&manager.url)?;
        let ready = retry(&manager, async || {
            let token = secret::read(&manager.file(OPERATOR_TOKEN_FILE))?;
            let operator = Api::new(&manager.url, &fs::read(manager.file(AUTHORITY_FILE))?, &token)?;
            api::send(operator.get("/readyz")).await.map(|_| operator)
        });
        let operator = ready.await.map_err(|error| manager.explain(error))?;
        let mut fleet = Self { stand_ins, manager, operator, tenants: Vec::new(), clusters: Vec::new(), hosts: 0 };
        fleet.furnish(&groups).await.map_err(|error| fleet.manager.explain(error))?;
        Ok(fleet)
    }

    async fn furnish(&mut self, groups: &[String]) -> Result<()> {
        for group in groups {
            let request = json!({"role": "gateway", "gateway": group, "group": group});
            self.stand_ins.starter.gateway(group, self.operator.secret_from("/v1/tokens", request).await?).await?;
        }
        for number in 0..TENANTS {
            let token = self.operator.secret_from("/v1/tenants", json!({"name": format!("tenant-{number}")})).await?;
            self.tenants.push(self.operator.with_token(&token));
        }
        Ok(())
    }

    /// Each gets a token, joins, takes its orders and reports.
    pub async fn join(&mut self, hosts: usize) -> Result<()> {
        let (began, mut joining) = (Instant::now(), JoinSet::new());
        for first in (0..hosts).step_by(HOSTS_FOR_OPERATOR) {
            let token = self.operator.secret_from("/v1/tokens", json!({"role": "operator"})).await?;
            let (operator, starter) = (self.operator.with_token(&token), self.stand_ins.starter.clone());
            joining.spawn(async move {
                for number in first..hosts.min(first + HOSTS_FOR_OPERATOR) {
                    let request = json!({"role": "host", "host": stand_ins::host_name(number)});
                    starter.host(number, operator.secret_from("/v1/tokens", request).await?).await?;
                }
                anyhow::Ok(())
            });
        }
        self.hosts = hosts;
        let reporting = || self.stand_ins.tally().hosts_known_since(began, 0);
        tokio::try_join!(finish(joining), self.count_up("hosts have joined", hosts, reporting)).map(drop)
    }

    pub fn tenant_of(&self, cluster: usize) -> &Api {
        &self.tenants[cluster % TENANTS]
    }

    /// Waits for a count to reach its goal, for as long as it rises.
    pub async fn count_up(&self, what: &str, goal: usize, count: impl Fn() -> usize) -> Result<()> {
        let (mut best, mut told) = ((0, Instant::now()), (0, Instant::now()));
        loop {
            let present = count();
            if present >= goal {
                return Ok(());
            }
            if present > best.0 {
                best = (present, Instant::now());
            }
            self.manager.check_alive()?;
            ensure!(best.1.elapsed() < PATIENCE, "only {present} of {goal} {what}, and none more for {PATIENCE:?}");
            if told.1.elapsed() >= TELL_EVERY {
                let rate = present.saturating_sub(told.0) as f64 / told.1.elapsed().as_secs_f64();
                println!("{present} of {goal} {what}, {rate:.0} a second, in {}", self.manager.footprint()?.resident);
                told = (present, Instant::now());
            }
            sleep(LOOK_EVERY).await;
        }
    }

    pub fn expect_no_faults(&self, figures: &mut Figures) {
        let mut tally = self.stand_ins.tally();
        figures.expect_none("reports failed", std::mem::take(&mut tally.failed_reports));
        figures.expect_none("orders were wrong", std::mem::take(&mut tally.wrong_orders));
    }

    pub fn meter(&self) -> Result<Meter> {
        let counts = self.stand_ins.tally().counts;
        Ok(Meter {
            postgres: self.manager.postgres_cpu_seconds()?,
            manager: self.manager.cpu_seconds()?,
            own: manager::cpu_seconds(&Process::myself()?.stat()?),
            at: Instant::now(),
            counts,
        })
    }
}

/// Ends with the first that fails.
pub async fn finish<T: 'static>(mut tasks: JoinSet<Result<T>>) -> Result<Vec<T>> {
    let mut outcomes = Vec::new();
    while let Some(outcome) = tasks.join_next().await {
        outcomes.push(outcome??);
    }
    Ok(outcomes)
}

pub async fn retry<T>(manager: &Manager, attempt: impl AsyncFn() -> Result<T>) -> Result<T> {
    let began = Instant::now();
    loop {
        match attempt().await {
            Err(_) if began.elapsed() < PATIENCE => manager.check_alive()?,
            outcome => return outcome.with_context(|| format!("still, after {PATIENCE:?}")),
        }
        sleep(LOOK_EVERY).await;
    }
}

/// The seconds of CPU that each has used so far.
pub struct Meter {
    at: Instant,
    manager: f64,
    postgres: Option<f64>,
    own: f64,
    counts: Counts,
}

/// Over a stretch of time: the cores that each used, and what the stand-ins did a second.
pub struct Rates {
    pub seconds: f64,
    pub manager: f64,
    pub postgres: Option<f64>,
    own: f64,
    pub reports: f64,
    pub instance_reports: f64,
    pub resizes: f64,
}

impl Meter {
    pub fn read(&self, fleet: &Fleet) -> Result<Rates> {
        let present = fleet.meter()?;
        let seconds = (present.at - self.at).as_secs_f64();
        let rate = |count: fn(&Counts) -> usize| (count(&present.counts) - count(&self.counts)) as f64 / seconds;
        Ok(Rates {
            seconds,
            manager: (present.manager - self.manager) / seconds,
            postgres: present.postgres.zip(self.postgres).map(|(present, before)| (present - before) / seconds),
            own: (present.own - self.own) / seconds,
            reports: rate(|counts| counts.reports),
            instance_reports: rate(|counts| counts.instance_reports),
            resizes: rate(|counts| counts.resizes),
        })
    }
}

impl fmt::Display for Rates {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let postgres = self.postgres.map(|cores| format!(", PostgreSQL {cores:.2}")).unwrap_or_default();
        write!(f, "cores: fleet manager {:.2}{postgres}, stand-ins and clients {:.2}", self.manager, self.own)
    }
}
