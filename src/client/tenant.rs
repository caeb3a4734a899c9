use anyhow::Result;
use reqwest::Method;
use tidepool_model::api::{ChangeTenant, CreateTenant, Tenant};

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
        /// Repeating the command with the same key within 24 hours gives the same answer.
        #[arg(long, value_name = "KEY")]
        idempotency_key: Option<String>,
    },
    /// List tenants.
    List,
    /// Show a tenant's quota, and how much of it is in use.
    Show { name: String },
    /// Change a tenant's quota.
    #[command(allow_negative_numbers = true)]
    Set {
        name: String,
        #[arg(long, value_name = "ACU", value_parser = amount, required_unless_present = "no_quota")]
        quota_acu: Option<f64>,
        /// Remove the limit.
        #[arg(long, conflicts_with = "quota_acu")]
        no_quota: bool,
    },
}

pub fn run(command: Command, session: &Session) -> Result<()> {
    let api = &session.api;
    let quota = |tenant: &Tenant| tenant.quota_acu.map_or("none".to_owned(), |acu| acu.to_string());
    let tenant = match command {
        Command::Create { name, quota_acu, idempotency_key } => {
            api.create(&["tenants"], &CreateTenant { name, quota_acu }, idempotency_key)?
        }
        Command::Show { name } => api.get(&["tenants", &name], &[])?,
        Command::Set { name, quota_acu, .. } => {
            api.call(Method::PATCH, &["tenants", &name], &ChangeTenant { quota_acu: Some(quota_acu) })?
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
            ("token", or_blank(tenant.token.map(|token| format!("{token} (shown only now)")))),
        ])
    })
}
