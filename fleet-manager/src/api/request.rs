//! Reads bodies, paths and queries, and refuses bad ones with a problem document that names the cause.

use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{FromRequest, FromRequestParts, Path, Query, Request};
use axum::http::StatusCode;
use axum::http::request::Parts;
use http_body_util::BodyExt;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tidepool_model::api::List;
use utoipa::IntoParams;

use super::auth::Asked;
use super::numbers;
use super::problem::ApiError;
use crate::store::Window;

const LARGEST_BODY: usize = 64 << 10;
/// A client that is still sending would see a reset instead of the refusal, so this much is read and dropped.
const LARGEST_DISCARD: usize = 128 << 20;
const LONGEST_AUDITED: usize = 2 << 10;
const BODY_DEADLINE: Duration = Duration::from_secs(10);
const DEFAULT_LIMIT: i64 = 100;
const LARGEST_LIMIT: i64 = 1000;

/// A JSON object. An empty body counts as `{}`.
pub struct Body<T>(pub T);

impl<T: DeserializeOwned, S: Sync> FromRequest<S> for Body<T> {
    type Rejection = ApiError;
    async fn from_request(request: Request, _: &S) -> Result<Self, ApiError> {
        let asked = request.extensions().get::<Arc<Asked>>().cloned();
        let bytes = bytes_of(request.into_body()).await?;
        let parsed = parse(&bytes)?;
        // Written afresh, so that padding takes no room in the audit log.
        if let (Some(asked), Ok(json)) = (asked, serde_json::from_slice::<serde_json::Value>(&bytes)) {
            let mut text = json.to_string();
            text.truncate(text.floor_char_boundary(LONGEST_AUDITED));
            asked.body.set(text).ok();
        }
        Ok(Self(parsed))
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NoFields {}

pub async fn bytes_of(body: axum::body::Body) -> Result<Vec<u8>, ApiError> {
    let slow = |_| {
        let detail = format!("the body did not arrive within {} s", BODY_DEADLINE.as_secs());
        ApiError::new(StatusCode::REQUEST_TIMEOUT, "request_timeout", detail)
    };
    tokio::time::timeout(BODY_DEADLINE, read(body)).await.map_err(slow)?
}

async fn read(mut body: axum::body::Body) -> Result<Vec<u8>, ApiError> {
    let (mut bytes, mut length) = (Vec::new(), 0);
    while length <= LARGEST_DISCARD
        && let Some(frame) = body.frame().await
    {
        let data =
            frame.map_err(|error| not_json(format!("it is cut short ({error})")))?.into_data().unwrap_or_default();
        length += data.len();
        if length <= LARGEST_BODY {
            bytes.extend_from_slice(&data);
        }
    }
    if length > LARGEST_BODY {
        let detail = format!("the body is larger than the limit of {} KiB", LARGEST_BODY >> 10);
        return Err(ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, "body_too_large", detail));
    }
    Ok(bytes)
}

fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, ApiError> {
    let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes).trim_ascii();
    let text = if text.is_empty() { b"{}" } else { text };
    serde_json::from_slice::<serde::de::IgnoredAny>(text).map_err(not_json)?;
    // serde would take a list as the fields in order.
    if !text.starts_with(b"{") {
        return Err(not_json("it must begin with `{`"));
    }
    let text = numbers::written_whole(text);
    serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_slice(&text)).map_err(|error| {
        let message = error.inner().to_string();
        let message = message.rsplit_once(" at line ").map_or(message.as_str(), |(message, _)| message);
        let message = message.replace("f64", "a number").replace("i64", "a whole number");
        // What serde says of an enum that is given anything but text.
        let message = if message == "expected value" { "invalid type, expected a string".into() } else { message };
        match error.path().to_string() {
            path if path == "." || message.starts_with("unknown field") => ApiError::invalid(message),
            path => ApiError::invalid(format!("{path}: {message}")),
        }
    })
}

fn not_json(cause: impl std::fmt::Display) -> ApiError {
    ApiError::new(StatusCode::BAD_REQUEST, "invalid_json", format!("the body is not a JSON object: {cause}"))
}

/// The one name or id in the path, or a tuple of them.
pub struct Named<T = String>(pub T);

impl<T: DeserializeOwned + Send, S: Send + Sync> FromRequestParts<S> for Named<T> {
    type Rejection = ApiError;
    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, ApiError> {
        let path = Path::from_request_parts(parts, state).await;
        path.map(|Path(name)| Self(name)).map_err(|_| ApiError::not_found("the path is not valid UTF-8"))
    }
}

/// The query string. Unknown parameters are refused by `T`.
pub struct Params<T>(pub T);

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Params<T> {
    type Rejection = ApiError;
    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ApiError> {
        let query = Query::try_from_uri(&parts.uri).map_err(|error| {
            ApiError::invalid(error.body_text().replace("Failed to deserialize query string", "in the query"))
        });
        query.map(|Query(params)| Self(params))
    }
}

#[derive(Debug, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Page {
    /// The `next` of the page before.
    pub cursor: Option<String>,
    /// The default is 100.
    #[param(minimum = 1, maximum = 1000)]
    pub limit: Option<i64>,
}

fn bad_cursor() -> ApiError {
    ApiError::invalid("cursor must be the `next` of an earlier page")
}

impl Page {
    pub fn limit(&self) -> Result<i64, ApiError> {
        match self.limit.unwrap_or(DEFAULT_LIMIT) {
            limit @ 1..=LARGEST_LIMIT => Ok(limit),
            other => Err(ApiError::invalid(format!("limit must be 1 to {LARGEST_LIMIT}, not {other}"))),
        }
    }

    pub fn window(&self) -> Result<Window, ApiError> {
        let number = |cursor: &String| cursor.parse().ok().filter(|number| *number >= 0);
        Ok(Window {
            after: self.cursor.as_ref().map(|it| number(it).ok_or_else(bad_cursor)).transpose()?,
            limit: self.limit()?,
        })
    }

    /// Asks for one row more than the page holds, to learn whether there is another page.
    pub fn lookahead(&self) -> Result<Window, ApiError> {
        self.window().map(|window| Window { limit: window.limit + 1, ..window })
    }

    /// The same, for a list that is in memory: the seq to begin after, and how many to take.
    pub fn stretch(&self) -> Result<(i64, usize), ApiError> {
        self.lookahead().map(|window| (window.after.unwrap_or(0), usize::try_from(window.limit).unwrap_or(1)))
    }

    /// For a list in the order of its ids.
    pub fn stretch_by_id<I: FromStr>(&self) -> Result<(Option<I>, usize), ApiError> {
        let after = self.cursor.as_ref().map(|cursor| cursor.parse().map_err(|_| bad_cursor())).transpose()?;
        Ok((after, usize::try_from(self.limit()? + 1).unwrap_or(1)))
    }

    /// The page, from rows that each come with their cursor.
    pub fn list<C: ToString, T>(&self, mut rows: Vec<(C, T)>) -> Result<List<T>, ApiError> {
        let limit = usize::try_from(self.limit()?).unwrap_or(1);
        let next = (rows.len() > limit).then(|| rows[limit - 1].0.to_string());
        rows.truncate(limit);
        Ok(List { items: rows.into_iter().map(|(_, item)| item).collect(), next })
    }
}
