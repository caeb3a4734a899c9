//! The parts of `up` that join the fleet, and their tokens.

use std::io;
use std::path::PathBuf;

use anyhow::{Context, Result};
use tidepool_model::HostId;
use tidepool_model::api::{CreateToken, Token, TokenRole};
use tidepool_platform::stored;
use tidepool_platform::trust::Membership;

use super::layout::Layout;
use super::plan::Plan;
use crate::client::Api;

/// Of the default group's gateway. Any other group's has the name of its group.
const GATEWAY_ID: &str = "gateway-1";

#[derive(Clone)]
pub enum Kind {
    Host,
    Gateway { group: String },
}

#[derive(Clone)]
pub struct Member {
    pub kind: Kind,
    pub id: String,
    /// Of its log.
    pub name: String,
    pub dir: PathBuf,
    pub token_file: PathBuf,
}

impl Member {
    pub fn host(layout: &Layout, id: &str) -> Self {
        Self {
            kind: Kind::Host,
            id: id.into(),
            name: id.into(),
            dir: layout.host(id),
            token_file: layout.join_token(id),
        }
    }

    /// One that the sizing loop has added.
    pub fn added_host(layout: &Layout, id: &HostId) -> Self {
        Self { token_file: layout.requests().join_token(id), ..Self::host(layout, id.as_str()) }
    }

    pub fn gateway(layout: &Layout, group: &str) -> Self {
        let (kind, name) = (Kind::Gateway { group: group.into() }, format!("gateway-{group}"));
        let id = if group == tidepool_model::settings::DEFAULT_GROUP { GATEWAY_ID } else { group }.into();
        Self { kind, id, dir: layout.gateway(group), token_file: layout.join_token(&name), name }
    }

    pub fn has_joined(&self) -> io::Result<bool> {
        Membership::has_joined(&self.dir)
    }

    pub fn discard_token(&self) -> io::Result<()> {
        stored::remove(&self.token_file)
    }

    fn joined_with(&self, token: &Token) -> bool {
        let is_its = match &self.kind {
            Kind::Host => token.host.as_ref().is_some_and(|host| host.as_str() == self.id),
            Kind::Gateway { group } => {
                token.group.as_ref() == Some(group) && token.gateway.as_ref().is_some_and(|it| it.as_str() == self.id)
            }
        };
        is_its && token.joined_at.is_some()
    }

    fn fetch_token(&self, api: &Api) -> Result<()> {
        let (role, host, gateway, group) = match &self.kind {
            Kind::Host => (TokenRole::Host, self.id.parse().ok(), None, None),
            Kind::Gateway { group } => (TokenRole::Gateway, None, self.id.parse().ok(), Some(group.clone())),
        };
        let note = Some("made by `tidepool up`".into());
        let request = CreateToken { role, tenant: None, host, gateway, group, note, expires_in_seconds: None };
        let made: Token = serde_json::from_value(api.create(&["tokens"], &request, None)?)?;
        Ok(stored::write_private(&self.token_file, made.token.context("the answer has no token")?.as_bytes())?)
    }
}

/// Gives a token to each that has no certificate, or one that has expired or been revoked.
pub async fn admit(plan: &Plan, members: Vec<Member>) -> Result<()> {
    let connect = plan.connector();
    let admit = move || {
        let api = connect()?;
        let remedy = "cannot list the tokens; if operator.token has been revoked, remove that file for a new one";
        let (tokens, _) = api.list::<Token>(&["tokens"], &[], usize::MAX).context(remedy)?;
        members.iter().try_for_each(|member| {
            if member.has_joined()? && tokens.iter().any(|token| member.joined_with(token)) {
                return Ok(member.discard_token()?);
            }
            member.fetch_token(&api).with_context(|| format!("cannot get a join token for {}", member.name))
        })
    };
    tokio::task::spawn_blocking(admit).await?
}
