//! Issues the parts' certificates.

use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use tidepool_model::protocol::joining::{Application, Issued};
use tidepool_platform::trust::{Name, Peer};
use tidepool_platform::{now, secret};

use super::auth::Asked;
use super::internal::Speaker;
use super::problem::ApiError;
use super::request::bytes_of;
use super::{Answer, Shared};
use crate::manager::Manager;
use crate::state::Change;
use crate::store::tokens::{Part, Token};

pub struct Applicant {
    token_hash: String,
    peer: Peer,
    asked: Asked,
}

impl<S: Sync> FromRequestParts<S> for Applicant {
    type Rejection = ApiError;
    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ApiError> {
        let both = secret::bearer(&parts.headers).map(secret::hash).zip(parts.extensions.get::<Peer>().cloned());
        let (token_hash, peer) = both.ok_or_else(|| ApiError::unauthorized("this needs a join token"))?;
        Ok(Self { token_hash, peer, asked: Asked::of(parts) })
    }
}

/// It also names the address that the part has come from, for whoever reads its metrics.
fn issue(
    manager: &Manager,
    token: &Token,
    part: &Part,
    peer: &Peer,
    application: &Application,
) -> Result<Issued, ApiError> {
    if application.part != part.to_string() {
        return Err(ApiError::forbidden(format!("the token is for {part}, not {}", application.part)));
    }
    let names = match part {
        Part::Host(id) => vec![Name::AnyHost, Name::Host(id)],
        Part::Gateway { .. } => vec![Name::AnyGateway],
    };
    let names = names.into_iter().chain([Name::JoinedWith(&token.id)]).map(Name::in_dns);
    // A part behind a proxy that is also the API's address must not pass for the API.
    let address = Some(peer.address.ip().to_canonical().to_string());
    let names = names.chain(address.filter(|it| !manager.settings.api.names.contains(it))).collect();
    let (holder, life) = (format!("Tidepool {}", part.role()), *manager.settings.network.certificate_life);
    manager.replica.authority.issue(&application.public_key, &holder, names, now(), life).map_err(ApiError::invalid)
}

/// A part whose answer was lost may ask again, with the same key.
fn check(token: Option<Arc<Token>>, key_hash: &str) -> Result<(Arc<Token>, Part), ApiError> {
    let unknown =
        || ApiError::unauthorized("the join token is not valid for this fleet, or has expired or been revoked");
    let (part, token) = token.and_then(|token| token.part.clone().zip(Some(token))).ok_or_else(unknown)?;
    match &token.joined {
        Some((at, its_key)) if its_key != key_hash => {
            Err(ApiError::unauthorized(format!("the join token has been used already, at {at}")))
        }
        _ if !token.is_valid(now()) => Err(unknown()),
        _ => Ok((token, part)),
    }
}

pub async fn join(manager: Shared, applicant: Applicant, body: Body) -> Answer<Issued> {
    // Anyone may send one, so it has the public routes' limits.
    let application: Application = serde_json::from_slice(&bytes_of(body).await?).map_err(ApiError::invalid)?;
    let (Applicant { token_hash, peer, asked }, key_hash) = (applicant, secret::hash(&application.public_key));
    let found = manager.control().state.access.token_with(&token_hash).cloned();
    let (token, part) = check(found, &key_hash)?;
    let issued = issue(&manager, &token, &part, &peer, &application)?;
    {
        let state = &mut manager.control().state;
        // Another may have joined with it meanwhile.
        if check(state.access.token_with(&token_hash).cloned(), &key_hash)?.0.joined.is_none() {
            let older = state.access.tokens_for(&part).filter(|other| other.joined.is_some()).map(|it| it.id.clone());
            older.collect::<Vec<_>>().into_iter().for_each(|id| state.put(Change::NoToken(id)));
            state.put(Change::Token(Arc::new(Token { joined: Some((state.now, key_hash)), ..Token::clone(&token) })));
            asked.body.get_or_init(|| serde_json::json!({"part": application.part}).to_string());
            asked.record(state, &token);
        }
    }
    manager.all_stored().await?;
    Ok(Json(issued))
}

pub async fn renew(manager: Shared, speaker: Speaker, Json(application): Json<Application>) -> Answer<Issued> {
    issue(&manager, &speaker.token, &speaker.part, &speaker.peer, &application).map(Json)
}
