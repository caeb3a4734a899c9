//! Tokens, and the audit log.

use anyhow::{Result, ensure};
use reqwest::Method;
use serde_json::json;
use tidepool_model::api::{AuditEntry, CreateToken, Token, TokenRole};
use tidepool_model::{GatewayId, HostId};

use super::cluster_options::seconds;
use super::fleet::Newest;
use super::output::{self, Session, or_blank, or_dash};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Create a token, which is shown only once. Nothing else goes to standard output.
    Create {
        /// operator, planner or tenant; or host or gateway, with which one part joins once.
        #[arg(long)]
        role: TokenRole,
        /// For the role tenant. A tenant may leave out its own name.
        #[arg(long, value_name = "NAME", group = "holder")]
        tenant: Option<String>,
        /// For the role host.
        #[arg(long, value_name = "ID", group = "holder", required_if_eq("role", "host"))]
        host: Option<HostId>,
        /// For the role gateway.
        #[arg(long, value_name = "ID", group = "holder", required_if_eq("role", "gateway"))]
        gateway: Option<GatewayId>,
        /// The gateway's group, if it is not `default`.
        #[arg(long, value_name = "NAME", requires = "gateway")]
        group: Option<String>,
        /// What it is for.
        #[arg(long)]
        note: Option<String>,
        /// Such as 90d. By default a part's token lasts an hour, and any other until it is revoked.
        #[arg(long, value_name = "DURATION", value_parser = seconds)]
        expires_in: Option<i64>,
        /// Repeating the command with the same key within 24 hours gives the same answer.
        #[arg(long, value_name = "KEY")]
        idempotency_key: Option<String>,
    },
    /// List tokens, without their secrets.
    List,
    /// Revoke a token. A part that joined with it is turned away from then on.
    Revoke {
        /// From `tidepool token list`.
        id: String,
    },
}

pub fn token(command: Command, session: &Session) -> Result<()> {
    let api = &session.api;
    match command {
        Command::Create { role, tenant, host, gateway, group, note, expires_in, idempotency_key } => {
            let request = CreateToken { role, tenant, host, gateway, group, note, expires_in_seconds: expires_in };
            session.show(&api.create(&["tokens"], &request, idempotency_key)?, |it: Token| {
                let until = it.expires_at.map_or("it is revoked".to_owned(), |time| time.to_string());
                crate::tell(format_args!("Created {}, which lasts until {until}. It is shown only now.", it.id));
                output::line(or_blank(it.token))
            })
        }
        Command::List => {
            let header = ["TOKEN", "ROLE", "FOR", "CREATED", "EXPIRES", "JOINED", "NOTE"];
            session.show_list(&api.pages(&["tokens"], &[], usize::MAX)?, header, |it: &Token| {
                [
                    it.id.to_string(),
                    it.role.to_string(),
                    or_dash(holder(it)),
                    it.created_at.to_string(),
                    or_dash(it.expires_at),
                    or_dash(it.joined_at),
                    it.note.clone(),
                ]
            })
        }
        Command::Revoke { id } => {
            ensure!(!id.starts_with("tp_"), "give the token's id, from `tidepool token list`, and not the token");
            let revoked = api.call(Method::DELETE, &["tokens", &id], &json!({}))?;
            session.show(&revoked, |it: Token| output::line(format!("Revoked {}.", it.id)))
        }
    }
}

fn holder(token: &Token) -> Option<String> {
    let gateway = token.gateway.as_ref().map(|id| format!("{id} in {}", or_blank(token.group.as_ref())));
    token.host.as_ref().map(HostId::to_string).or(gateway).or_else(|| token.tenant.clone())
}

pub fn audit(newest: &Newest, session: &Session) -> Result<()> {
    let entries = session.api.pages(&["audit"], &[], newest.limit.get())?;
    session.show_list(&entries, ["TIME", "TOKEN", "ROLE", "TENANT", "FROM", "REQUEST"], |it: &AuditEntry| {
        [
            it.time.to_string(),
            it.token.to_string(),
            it.role.to_string(),
            or_dash(it.tenant.as_ref()),
            it.address.clone(),
            format!("{} {} {}", it.method, it.path, or_blank(it.request.as_ref())),
        ]
    })
}
