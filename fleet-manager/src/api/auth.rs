//! Who is asking. A handler says whom it serves by which of these it takes.

use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::StatusCode;
use axum::http::request::Parts;
use tidepool_platform::secret;

use super::problem::ApiError;
use crate::manager::Manager;
use crate::store::tenants::{self, TokenRole};

/// A tenant, or an operator, who also acts as the tenant `default`.
#[derive(Clone, Copy, Debug)]
pub struct Caller {
    pub tenant: i64,
    pub is_operator: bool,
}

pub struct Operator(pub Caller);

/// A host agent or a gateway.
pub struct Part;

fn token_hash(parts: &Parts) -> Result<String, ApiError> {
    let token = secret::bearer(&parts.headers);
    token.map(secret::hash).ok_or_else(|| unauthorized("send a token as `Authorization: Bearer TOKEN`"))
}

fn unauthorized(detail: &str) -> ApiError {
    ApiError::new(StatusCode::UNAUTHORIZED, "unauthorized", detail)
}

impl FromRequestParts<Arc<Manager>> for Caller {
    type Rejection = ApiError;
    async fn from_request_parts(parts: &mut Parts, manager: &Arc<Manager>) -> Result<Self, ApiError> {
        let hash = token_hash(parts)?;
        let holder = tenants::token_holder(&mut *manager.store.read().await?, &hash).await?;
        let (tenant, role) = holder.ok_or_else(|| unauthorized("the token is not valid for this fleet"))?;
        // Just after a start, everything would read as unknown.
        manager.warmed_up().await;
        Ok(Self { tenant, is_operator: role == TokenRole::Operator })
    }
}

impl FromRequestParts<Arc<Manager>> for Operator {
    type Rejection = ApiError;
    async fn from_request_parts(parts: &mut Parts, manager: &Arc<Manager>) -> Result<Self, ApiError> {
        match Caller::from_request_parts(parts, manager).await? {
            caller if caller.is_operator => Ok(Self(caller)),
            _ => Err(ApiError::new(StatusCode::FORBIDDEN, "forbidden", "this needs an operator's token")),
        }
    }
}

impl FromRequestParts<Arc<Manager>> for Part {
    type Rejection = ApiError;
    async fn from_request_parts(parts: &mut Parts, manager: &Arc<Manager>) -> Result<Self, ApiError> {
        if token_hash(parts)? == manager.fleet_token_hash {
            Ok(Self)
        } else {
            Err(unauthorized("the token is not this fleet's fleet.token"))
        }
    }
}
