//! Who is asking. A handler says whom it serves by which of these it takes.

use std::net::IpAddr;
use std::sync::{Arc, OnceLock};

use axum::extract::FromRequestParts;
use axum::http::Method;
use axum::http::request::Parts;
use tidepool_model::api::TokenRole;
use tidepool_platform::trust::{Name, Peer};
use tidepool_platform::{now, secret};

use super::front::FORWARDED_FOR;
use super::problem::ApiError;
use crate::control::Control;
use crate::manager::Manager;
use crate::state::{Record, State};
use crate::store::audit;
use crate::store::tokens::Token;

/// A request, as the audit log has it.
#[derive(Debug, Default)]
pub struct Asked {
    pub address: String,
    pub method: Method,
    pub path: String,
    /// Once it has been read. No request has a field for a secret.
    pub body: OnceLock<String>,
}

impl Asked {
    pub fn of(parts: &Parts) -> Self {
        let address = parts.extensions.get::<Peer>().map(|peer| {
            let forwarded = parts.headers.get(FORWARDED_FOR).filter(|_| peer.is(Name::Manager));
            forwarded
                .and_then(|it| it.to_str().ok()?.parse::<IpAddr>().ok())
                .unwrap_or(peer.address.ip().to_canonical())
        });
        let (address, method) = (address.map(|it| it.to_string()).unwrap_or_default(), parts.method.clone());
        Self { address, method, path: parts.uri.path().to_owned(), body: OnceLock::new() }
    }

    /// With the change that it has made.
    pub fn record(&self, state: &mut State, token: &Token) {
        let entry = audit::Entry {
            seq: state.next_number(),
            at: state.now,
            token: token.id.clone(),
            role: token.role,
            tenant: token.tenant,
            address: self.address.clone(),
            method: self.method.to_string(),
            path: self.path.clone(),
            request: self.body.get().cloned(),
        };
        state.record(Record::Audit(entry));
    }
}

/// A tenant, or else an operator or a planner, who also act as the tenant `default`. A planner may only read.
#[derive(Clone, Debug)]
pub struct Caller {
    pub tenant: i64,
    pub token: Arc<Token>,
    pub asked: Arc<Asked>,
}

pub struct Operator(pub Caller);

/// An operator or a planner, for what changes nothing in the fleet.
pub struct Observer;

impl Caller {
    pub fn is_operator(&self) -> bool {
        self.token.role == TokenRole::Operator
    }

    pub fn sees_everything(&self) -> bool {
        self.token.role != TokenRole::Tenant
    }

    /// Makes a change, with its entry in the audit log, and returns once both are stored. `change` must check everything
    /// before it changes anything.
    pub async fn change<T>(
        &self,
        manager: &Manager,
        change: impl FnOnce(&mut Control) -> Result<T, ApiError>,
    ) -> Result<T, ApiError> {
        let (outcome, mark) = {
            let mut control = manager.control();
            let outcome = change(&mut control)?;
            self.asked.record(&mut control.state, &self.token);
            (outcome, control.state.mark())
        };
        manager.stored(mark).await?;
        Ok(outcome)
    }

    async fn identify(parts: &mut Parts, manager: &Manager) -> Result<Self, ApiError> {
        let token = secret::bearer(&parts.headers);
        let token = token.ok_or_else(|| ApiError::unauthorized("send a token as `Authorization: Bearer TOKEN`"))?;
        let hash = secret::hash(token);
        let token = manager.control().state.access.token_with(&hash).cloned();
        let token = token.filter(|token| token.is_valid(now())).and_then(|token| token.tenant.zip(Some(token)));
        let invalid =
            || ApiError::unauthorized("the token is not valid for this fleet, or has expired or been revoked");
        let (tenant, token) = token.ok_or_else(invalid)?;
        manager.limits.admit(&token)?;
        // Just after a term begins, everything would read as unknown.
        manager.warmed_up().await;
        let asked = Arc::new(Asked::of(parts));
        parts.extensions.insert(asked.clone());
        Ok(Self { tenant, token, asked })
    }
}

impl FromRequestParts<Arc<Manager>> for Caller {
    type Rejection = ApiError;
    async fn from_request_parts(parts: &mut Parts, manager: &Arc<Manager>) -> Result<Self, ApiError> {
        match Self::identify(parts, manager).await? {
            caller if caller.token.role != TokenRole::Planner || parts.method.is_safe() => Ok(caller),
            _ => Err(ApiError::forbidden("a planner's token changes nothing")),
        }
    }
}

impl FromRequestParts<Arc<Manager>> for Operator {
    type Rejection = ApiError;
    async fn from_request_parts(parts: &mut Parts, manager: &Arc<Manager>) -> Result<Self, ApiError> {
        let caller = Some(Caller::identify(parts, manager).await?).filter(Caller::is_operator);
        caller.map(Self).ok_or_else(|| ApiError::forbidden("this needs an operator's token"))
    }
}

impl FromRequestParts<Arc<Manager>> for Observer {
    type Rejection = ApiError;
    async fn from_request_parts(parts: &mut Parts, manager: &Arc<Manager>) -> Result<Self, ApiError> {
        let may = Caller::identify(parts, manager).await?.sees_everything();
        may.then_some(Self).ok_or_else(|| ApiError::forbidden("this needs an operator's token, or a planner's"))
    }
}
