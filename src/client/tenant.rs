use anyhow::Result;
use reqwest::Method;
use tidepool_model::api::{Allowance, ChangeTenant, CreateTenant, GivenAllowance, GivenAmount, Tenant};

use super::cluster::amount;
use super::output::{self, Session, or_blank};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Create a tenant, and print its token, which is shown only once.
    #[command(allow_negative_numbers = true)]
    Create {
        name: String,
        /// Limits max_acu summed over its instances. By default there is no limit.
        #[arg(long, value_name = "ACU", value_parser = amount)]
        quota_acu: Option<f64>,
        #[command(flatten)]
        jobs: Jobs,
        /// Repeating the command with the same key within 24 hours gives the same answer.
        #[arg(long, value_name = "KEY")]
        idempotency_key: Option<String>,
    },
    /// List tenants.
    List,
    /// Show a tenant's quota, and how much of it is in use.
    Show { name: String },
    /// Change a tenant's quota, or replace what it may run on lent capacity.
    #[command(allow_negative_numbers = true)]
    Set {
        name: String,
        #[arg(long, value_name = "ACU", value_parser = amount, required_unless_present_any = ["no_quota", "no_jobs", "batch", "best_effort"])]
        quota_acu: Option<f64>,
        /// Remove the limit.
        #[arg(long, conflicts_with = "quota_acu")]
        no_quota: bool,
        #[command(flatten)]
        jobs: Jobs,
        /// Let it run no jobs, and stop those that it has.
        #[arg(long, conflicts_with = "bands")]
        no_jobs: bool,
    },
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("bands").multiple(true))]
pub struct Jobs {
    /// Let it run batch jobs, with this quota, such as 8,16GiB.
    #[arg(long, value_name = "VCPUS,SIZE", value_parser = cpu_and_memory, group = "bands")]
    batch: Option<GivenAmount>,
    /// Likewise, best-effort jobs.
    #[arg(long, value_name = "VCPUS,SIZE", value_parser = cpu_and_memory, group = "bands")]
    best_effort: Option<GivenAmount>,
    /// Its share of lent capacity beside other tenants. The default is 1.
    #[arg(long, value_parser = amount, requires = "bands")]
    weight: Option<f64>,
    /// The highest priority of its jobs, which preempts other tenants' lower ones. The default is 0.
    #[arg(long, value_name = "N", requires = "bands")]
    max_priority: Option<i64>,
}

impl Jobs {
    fn allowance(self) -> Option<GivenAllowance> {
        let Self { batch, best_effort, weight, max_priority } = self;
        batch.or(best_effort).map(|_| GivenAllowance { batch, best_effort, weight, max_priority })
    }
}

fn cpu_and_memory(text: &str) -> Result<GivenAmount, String> {
    let (cpu, memory) = text.split_once(',').ok_or("write it like 8,16GiB")?;
    Ok(GivenAmount { cpu: amount(cpu)?, memory: memory.parse()? })
}

fn in_words(Allowance { batch, best_effort, weight, max_priority }: Allowance) -> String {
    let quotas = [("batch", batch), ("best-effort", best_effort)];
    let quotas: String = quotas.iter().filter_map(|(band, quota)| Some(format!("{band}: {}; ", (*quota)?))).collect();
    format!("{quotas}weight {weight}, priority up to {max_priority}")
}

pub fn run(command: Command, session: &Session) -> Result<()> {
    let api = &session.api;
    let quota = |tenant: &Tenant| tenant.quota_acu.map_or("none".to_owned(), |acu| acu.to_string());
    let tenant = match command {
        Command::Create { name, quota_acu, jobs, idempotency_key } => {
            api.create(&["tenants"], &CreateTenant { name, quota_acu, harvest: jobs.allowance() }, idempotency_key)?
        }
        Command::Show { name } => api.get(&["tenants", &name], &[])?,
        Command::Set { name, quota_acu, no_quota, jobs, no_jobs } => {
            let quota_acu = Some(quota_acu).filter(|given| given.is_some() || no_quota);
            let harvest = Some(jobs.allowance()).filter(|given| given.is_some() || no_jobs);
            api.call(Method::PATCH, &["tenants", &name], &ChangeTenant { quota_acu, harvest })?
        }
        Command::List => {
            let row = |tenant: &Tenant| [tenant.name.clone(), quota(tenant), tenant.used_acu.to_string()];
            return session.show_list(&api.pages(&["tenants"], &[], usize::MAX)?, ["TENANT", "QUOTA", "USED"], row);
        }
    };
    session.show(&tenant, |tenant: Tenant| {
        output::fields([
            ("tenant", tenant.name.clone()),
            ("quota (ACU)", quota(&tenant)),
            ("used (ACU)", tenant.used_acu.to_string()),
            ("jobs", or_blank(tenant.harvest.map(in_words))),
            ("token", or_blank(tenant.token.map(|token| format!("{token} (shown only now)")))),
        ])
    })
}
