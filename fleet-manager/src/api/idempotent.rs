//! `Idempotency-Key`: a repeated request gets the first answer again, and creates nothing.

use axum::http::request::Parts;
use axum::http::{HeaderMap, Method, StatusCode};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tidepool_platform::{now, secret};
use tokio::sync::MutexGuard;

use super::auth::Caller;
use super::problem::ApiError;
use crate::manager::Manager;
use crate::state::{Record, State};
use crate::store::idempotency::{self, Kept};
use crate::store::rows::json;

const HEADER: &str = "idempotency-key";
pub const LONGEST_KEY: usize = 255;

/// Only the routes that create something look at the key.
pub fn can_be_repeated(request: &Parts) -> bool {
    let creates = request.method == Method::POST
        && matches!(request.uri.path(), "/v1/clusters" | "/v1/jobs" | "/v1/tenants" | "/v1/tokens");
    creates && request.headers.contains_key(HEADER)
}

/// It must be kept until its change has been stored.
pub struct Attempt<'a> {
    manager: &'a Manager,
    tenant: i64,
    key: Option<(String, MutexGuard<'a, ()>)>,
    request_hash: String,
}

impl<'a> Attempt<'a> {
    pub async fn begin(
        manager: &'a Manager,
        caller: &Caller,
        headers: &HeaderMap,
        request: &(impl Serialize + Sync),
    ) -> Result<Self, ApiError> {
        let key = match headers.get(HEADER) {
            None => None,
            Some(key) if !(1..=LONGEST_KEY).contains(&key.len()) => {
                return Err(ApiError::invalid(format!("Idempotency-Key must be 1 to {LONGEST_KEY} bytes")));
            }
            Some(key) => {
                // An operator shares the tenant `default` with tokens that must not be shown its answers.
                let hash =
                    secret::hash([key.as_bytes(), if caller.is_operator() { &[] } else { b"\n".as_slice() }].concat());
                let turn = manager.limits.turn_for(&hash).await;
                Some((hash, turn))
            }
        };
        Ok(Self { manager, tenant: caller.tenant, key, request_hash: secret::hash(json(request)) })
    }

    pub async fn earlier_answer<T: DeserializeOwned>(&self) -> Result<Option<T>, ApiError> {
        let (Some((key_hash, _)), replica) = (&self.key, &self.manager.replica) else { return Ok(None) };
        let kept = idempotency::find(&mut *replica.store.read().await?, self.tenant, key_hash, now()).await?;
        let Some(kept) = kept else { return Ok(None) };
        if kept.request_hash != self.request_hash {
            let detail = "this Idempotency-Key was used in the last 24 hours for a different request";
            return Err(ApiError::new(StatusCode::UNPROCESSABLE_ENTITY, "idempotency_key_reused", detail));
        }
        let answer = replica.sealer.open(key_hash, &kept.sealed_answer);
        let answer = answer.ok_or_else(|| ApiError::internal("a kept answer does not open"))?;
        serde_json::from_slice(&answer).map(Some).map_err(ApiError::internal)
    }

    /// Together with what was created.
    pub fn keep(&self, state: &mut State, answer: &impl Serialize) {
        if let Some((key_hash, _)) = &self.key
            && let Some(sealed_answer) = self.manager.replica.sealer.seal(key_hash, json(answer).into_bytes())
        {
            let (tenant, key_hash, request_hash) = (self.tenant, key_hash.clone(), self.request_hash.clone());
            state.record(Record::Answer(Kept { tenant, key_hash, request_hash, sealed_answer, created_at: state.now }));
        }
    }
}
