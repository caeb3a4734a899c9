//! Keeps one caller from crowding out the others, or from racing itself.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use axum::http::StatusCode;
use tidepool_model::api::TokenRole;
use tidepool_model::{TokenId, settings};
use tidepool_platform::lock;

use super::problem::ApiError;
use crate::store::tokens::Token;

/// This long's requests may come at once.
const BURST: Duration = Duration::from_secs(5);
const KEY_LOCKS: u16 = 4096;

/// A tenant gains nothing by making more tokens.
#[derive(PartialEq, Eq, Hash)]
enum Payer {
    Tenant(Option<i64>),
    Token(TokenId),
}

pub struct Limits {
    per_second: u32,
    /// When each will have made up for the requests that it has had.
    paid_up: Mutex<HashMap<Payer, Instant>>,
    key_locks: Vec<tokio::sync::Mutex<()>>,
    key_hasher: RandomState,
}

impl Limits {
    pub fn new(settings: &settings::Api) -> Self {
        let key_locks = (0..KEY_LOCKS).map(|_| Default::default()).collect();
        Self {
            per_second: settings.requests_per_second,
            paid_up: Mutex::default(),
            key_locks,
            key_hasher: RandomState::new(),
        }
    }

    pub fn admit(&self, token: &Token) -> Result<(), ApiError> {
        let payer =
            if token.role == TokenRole::Tenant { Payer::Tenant(token.tenant) } else { Payer::Token(token.id.clone()) };
        if self.take(payer, Instant::now()) {
            return Ok(());
        }
        let (rate, burst) = (self.per_second, u64::from(self.per_second) * BURST.as_secs());
        let detail = format!("the limit is {rate} requests a second, and {burst} at once");
        Err(ApiError::new(StatusCode::TOO_MANY_REQUESTS, "rate_limited", detail))
    }

    fn take(&self, payer: Payer, now: Instant) -> bool {
        let mut paid_up = lock(&self.paid_up);
        if paid_up.len() == paid_up.capacity() {
            paid_up.retain(|_, until| *until > now);
        }
        let until = paid_up.entry(payer).or_insert(now);
        let next = now.max(*until) + Duration::from_secs(1) / self.per_second;
        let may = next <= now + BURST;
        *until = if may { next } else { *until };
        may
    }

    /// Requests with one key, such as an Idempotency-Key, take turns.
    pub async fn turn_for(&self, key_hash: &str) -> tokio::sync::MutexGuard<'_, ()> {
        let index = self.key_hasher.hash_one(key_hash) % u64::from(KEY_LOCKS);
        self.key_locks[usize::try_from(index).unwrap_or_default()].lock().await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_is_let_through_and_then_the_rate_and_each_payer_has_its_own() {
        let (limits, start) =
            (Limits::new(&settings::Api { requests_per_second: 10, ..Default::default() }), Instant::now());
        let admitted = |tenant, second| {
            (0..1000).filter(|_| limits.take(Payer::Tenant(Some(tenant)), start + Duration::from_secs(second))).count()
        };
        assert_eq!([admitted(1, 0), admitted(1, 1), admitted(2, 1), admitted(1, 60)], [50, 10, 50, 50]);
    }
}
