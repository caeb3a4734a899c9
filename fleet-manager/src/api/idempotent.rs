//! `Idempotency-Key`: a repeated request gets the first answer again, and creates nothing.

use axum::http::{HeaderMap, StatusCode};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tidepool_platform::{now, secret};

use super::auth::Caller;
use super::problem::ApiError;
use crate::manager::Manager;
use crate::store::Db;
use crate::store::idempotency::{self, Kept};

const LONGEST_KEY: usize = 255;

pub struct Attempt {
    tenant: i64,
    key_hash: Option<String>,
    request_hash: String,
}

impl Attempt {
    pub fn new(caller: Caller, headers: &HeaderMap, request: &impl Serialize) -> Result<Self, ApiError> {
        let key = headers.get("idempotency-key");
        if key.is_some_and(|key| !(1..=LONGEST_KEY).contains(&key.len())) {
            return Err(ApiError::invalid(format!("Idempotency-Key must be 1 to {LONGEST_KEY} bytes")));
        }
        let request_hash = secret::hash(serde_json::to_vec(request).map_err(ApiError::internal)?);
        Ok(Self { tenant: caller.tenant, key_hash: key.map(secret::hash), request_hash })
    }

    pub async fn earlier_answer<T: DeserializeOwned>(
        &self,
        manager: &Manager,
        db: &mut Db,
    ) -> Result<Option<T>, ApiError> {
        let Some(key_hash) = &self.key_hash else { return Ok(None) };
        let Some(kept) = idempotency::find(db, self.tenant, key_hash, now()).await? else { return Ok(None) };
        if kept.request_hash != self.request_hash {
            let detail = "this Idempotency-Key was used in the last 24 hours for a different request";
            return Err(ApiError::new(StatusCode::UNPROCESSABLE_ENTITY, "idempotency_key_reused", detail));
        }
        let answer = manager.sealer.open(key_hash, &kept.sealed_answer);
        let answer =
            answer.ok_or_else(|| ApiError::internal("a kept answer does not open; was sealing.key replaced?"))?;
        serde_json::from_slice(&answer).map(Some).map_err(ApiError::internal)
    }

    /// In the same transaction as what was created.
    pub async fn keep(self, manager: &Manager, db: &mut Db, answer: &(impl Serialize + Sync)) -> Result<(), ApiError> {
        let Some(key_hash) = &self.key_hash else { return Ok(()) };
        let sealed = manager.sealer.seal(key_hash, serde_json::to_vec(answer).map_err(ApiError::internal)?);
        let sealed_answer = sealed.ok_or_else(|| ApiError::internal("cannot seal an answer"))?;
        let kept = Kept { request_hash: self.request_hash, sealed_answer };
        Ok(idempotency::keep(db, self.tenant, key_hash, &kept, now()).await?)
    }
}
