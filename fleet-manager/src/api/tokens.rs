use std::ops::Bound;
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::http::{HeaderMap, StatusCode};
use tidepool_model::api::{self, CreateToken, List, TokenRole};
use tidepool_model::settings::{DEFAULT_GROUP, Settings};
use tidepool_model::{FieldError, TokenId};
use tidepool_platform::{secret, trust};

use super::auth::Caller;
use super::idempotent::Attempt;
use super::problem::ApiError;
use super::request::{Body, Named, Page, Params};
use super::{Answer, Shared, cluster_rules};
use crate::ids;
use crate::state::{Change, State};
use crate::store::tokens::{Part, Token};

/// For each tenant, and for the operators and planners together.
const MOST_TOKENS: usize = 100;
const LONGEST_NOTE: usize = 200;
const JOIN_WITHIN: Duration = Duration::from_secs(3600);
const TEN_YEARS: u64 = 315_576_000;

fn describe(state: &State, token: &Token) -> api::Token {
    let (host, gateway, group) = match token.part.clone() {
        Some(Part::Host(id)) => (Some(id), None, None),
        Some(Part::Gateway { group, id }) => (None, Some(id), Some(group)),
        None => (None, None, None),
    };
    let tenant =
        token.tenant.filter(|_| token.role == TokenRole::Tenant).and_then(|seq| state.access.tenants.get(&seq));
    api::Token {
        id: token.id.clone(),
        role: token.role,
        tenant: tenant.map(|tenant| tenant.name.clone()),
        host,
        gateway,
        group,
        note: token.note.clone(),
        created_at: token.created_at,
        expires_at: token.expires_at.filter(|_| token.joined.is_none()),
        joined_at: token.joined.as_ref().map(|(at, _)| *at),
        token: None,
    }
}

/// One that never expires, and its secret.
pub(super) fn draft(state: &mut State, role: TokenRole, tenant: Option<i64>, note: String) -> (Token, String) {
    let (id, secret) = (ids::new("tk", state.now, &mut state.random), secret::new_token());
    let (hash, created_at) = (secret::hash(&secret), state.now);
    (
        Token { id, hash, role, tenant, part: None, note, created_at, expires_at: None, joined: None, revoked: false },
        secret,
    )
}

pub(super) fn check_not_planner(caller: &Caller) -> Result<(), ApiError> {
    match caller.token.role {
        TokenRole::Planner => Err(ApiError::forbidden("this needs an operator's token, or a tenant's for its own")),
        _ => Ok(()),
    }
}

/// The tenant that it is to act as, or else the part that it is for.
fn holder(
    state: &State,
    settings: &Settings,
    caller: &Caller,
    request: &CreateToken,
) -> Result<(Option<i64>, Option<Part>), ApiError> {
    let CreateToken { role, tenant, host, gateway, group, .. } = request;
    let fields = [
        ("tenant", tenant.is_some(), TokenRole::Tenant),
        ("host", host.is_some(), TokenRole::Host),
        ("gateway", gateway.is_some(), TokenRole::Gateway),
        ("group", group.is_some(), TokenRole::Gateway),
    ];
    let named = tenant.as_ref().map(|name| state.access.tenant_named(name).map(|tenant| tenant.seq));
    if !caller.is_operator() && (*role != TokenRole::Tenant || named.is_some_and(|seq| seq != Some(caller.tenant))) {
        return Err(ApiError::forbidden("a tenant may make tokens only for itself"));
    }
    if let Some((field, _, its)) = fields.into_iter().find(|(_, is_given, its)| *is_given && its != role) {
        return Err(FieldError::new(field, format!("is only for the role {its}")).into());
    }
    let missing = || FieldError::new(role.as_str(), format!("must be given, for the role {role}"));
    Ok(match role {
        TokenRole::Tenant if named == Some(None) => {
            return Err(FieldError::new("tenant", "must be one that exists").into());
        }
        TokenRole::Tenant if caller.is_operator() => (Some(named.flatten().ok_or_else(missing)?), None),
        TokenRole::Tenant | TokenRole::Operator | TokenRole::Planner => (Some(caller.tenant), None),
        TokenRole::Host => (None, Some(Part::Host(host.clone().ok_or_else(missing)?))),
        TokenRole::Gateway => {
            let group = group.clone().unwrap_or_else(|| DEFAULT_GROUP.into());
            if !settings.endpoints.contains_key(&group) {
                return Err(FieldError::new("group", "must be one of the fleet manager's `endpoints`").into());
            }
            (None, Some(Part::Gateway { group, id: gateway.clone().ok_or_else(missing)? }))
        }
    })
}

/// Create a token
///
/// Only this answer has it. An operator may make any, and a tenant its own. A host's or a gateway's lets that part join,
/// once. It expires no later than the token that made it.
#[utoipa::path(post, path = "/v1/tokens", tag = "access", request_body = CreateToken,
    params(("Idempotency-Key" = Option<String>, Header, description = "A repeat within 24 hours gets the same answer")),
    responses((status = CREATED, description = "The token", body = api::Token)))]
pub async fn create_token(
    manager: Shared,
    caller: Caller,
    headers: HeaderMap,
    Body(request): Body<CreateToken>,
) -> Result<(StatusCode, Json<api::Token>), ApiError> {
    let attempt = Attempt::begin(&manager, &caller, &headers, &request).await?;
    if let Some(answer) = attempt.earlier_answer().await? {
        return Ok((StatusCode::CREATED, Json(answer)));
    }
    let note = request.note.clone().unwrap_or_default();
    if note.chars().count() > LONGEST_NOTE || note.contains(char::is_control) {
        return Err(FieldError::new("note", format!("must be one line of at most {LONGEST_NOTE} characters")).into());
    }
    let life = request.expires_in_seconds.map(|it| cluster_rules::within("expires_in_seconds", it, 1..=TEN_YEARS));
    let life = life.transpose()?.map(Duration::from_secs).or(request.role.is_for_a_part().then_some(JOIN_WITHIN));
    let creating = caller.change(&manager, |control| {
        let state = &mut control.state;
        let (tenant, part) = holder(state, &manager.settings, &caller, &request)?;
        let others = match &part {
            Some(part) => state.access.tokens_for(part).count(),
            None => state.access.tokens_of(tenant.filter(|_| request.role == TokenRole::Tenant)).count(),
        };
        if others >= MOST_TOKENS {
            return Err(ApiError::conflict(
                "too_many_tokens",
                format!("there are {MOST_TOKENS} already; revoke one first"),
            ));
        }
        let (token, mut secret) = draft(state, request.role, tenant, note);
        if part.is_some() {
            secret = trust::join_token(&secret, &manager.replica.authority.certificate).map_err(ApiError::internal)?;
        }
        // Or else a token that expires could be traded for one that does not.
        let ends = [life.map(|life| state.now + life), caller.token.expires_at];
        let token = Token { part, expires_at: ends.into_iter().flatten().min(), ..token };
        let answer = api::Token { token: Some(secret), ..describe(state, &token) };
        state.put(Change::Token(Arc::new(token)));
        attempt.keep(state, &answer);
        Ok(answer)
    });
    Ok((StatusCode::CREATED, Json(creating.await?)))
}

fn is_shown(state: &State, caller: &Caller, token: &Token) -> bool {
    let is_own = token.role == TokenRole::Tenant && token.tenant == Some(caller.tenant);
    (caller.is_operator() || is_own) && (token.is_valid(state.now) || token.joined.is_some())
}

/// List tokens, by id
///
/// An operator sees all, and a tenant its own.
#[utoipa::path(get, path = "/v1/tokens", tag = "access", params(Page),
    responses((status = OK, description = "A page", body = List<api::Token>)))]
pub async fn list_tokens(manager: Shared, caller: Caller, Params(page): Params<Page>) -> Answer<List<api::Token>> {
    check_not_planner(&caller)?;
    let ((after, most), state) = (page.stretch_by_id::<TokenId>()?, &manager.control().state);
    let tokens: Box<dyn Iterator<Item = _>> = if caller.is_operator() {
        Box::new(
            state
                .access
                .tokens
                .range((after.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded))
                .map(|it| it.1),
        )
    } else {
        Box::new(state.access.tokens_of(Some(caller.tenant)).filter(move |token| Some(&token.id) > after.as_ref()))
    };
    let shown = tokens.filter(|token| is_shown(state, &caller, token)).take(most);
    page.list(shown.map(|token| (token.id.clone(), describe(state, token))).collect()).map(Json)
}

/// Revoke a token
///
/// It stops working at once. So does the certificate of a part that has joined with it, at the fleet manager.
#[utoipa::path(delete, path = "/v1/tokens/{id}", tag = "access", params(("id" = String, Path)),
    responses((status = OK, description = "The token", body = api::Token)))]
pub async fn revoke_token(manager: Shared, caller: Caller, Named(id): Named) -> Answer<api::Token> {
    let revoking = caller.change(&manager, |control| {
        let state = &mut control.state;
        let found = id.parse::<TokenId>().ok().and_then(|id| state.access.tokens.get(&id).cloned());
        // The id is not repeated, since a secret may have been given by mistake.
        let token = found
            .filter(|it| is_shown(state, &caller, it))
            .ok_or_else(|| ApiError::not_found("there is no such token"))?;
        let lasts = |it: &Token| it.role == TokenRole::Operator && !it.revoked && it.expires_at.is_none();
        if lasts(&token) && state.access.tokens_of(None).filter(|it| lasts(it)).count() == 1 {
            let detail = "it is the last operator's token that does not expire; make another first";
            return Err(ApiError::conflict("last_operator_token", detail));
        }
        if let Some(Part::Gateway { id, .. }) = token.part.as_ref().filter(|_| token.joined.is_some()) {
            state.put(Change::NoGateway(id.clone()));
            control.observed.forget_gateway(id);
        }
        state.put(match token.id.as_str().starts_with(Token::IN_A_FILE) {
            true => Change::Token(Arc::new(Token { revoked: true, ..Token::clone(&token) })),
            false => Change::NoToken(token.id.clone()),
        });
        Ok(describe(state, &token))
    });
    revoking.await.map(Json)
}
