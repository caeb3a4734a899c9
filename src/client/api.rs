//! A client of the REST API.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use anyhow::{Context, Result};
use reqwest::Method;
use reqwest::blocking::RequestBuilder;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tidepool_platform::secret;

use super::transport::{Failure, Transport};

const LARGEST_PAGE: usize = 1000;

/// What `--ca` names. It takes the place of `TIDEPOOL_CA`.
pub static AUTHORITY: OnceLock<PathBuf> = OnceLock::new();

#[derive(Clone)]
pub struct Api(Transport);

impl Api {
    /// The token is never a flag, where other users could read it.
    pub fn from_environment() -> Result<Self> {
        let variable = |name| {
            let value = std::env::var(name).ok().filter(|value| !value.is_empty());
            value.with_context(|| {
                format!("{name} is not set; for a fleet from `tidepool up --dir DIR`, run `. DIR/env`")
            })
        };
        let named = std::env::var_os("TIDEPOOL_CA").filter(|path| !path.is_empty()).map(PathBuf::from);
        let authority = AUTHORITY.get().or(named.as_ref()).map(PathBuf::as_path);
        Self::trusting(&variable("TIDEPOOL_URL")?, &variable("TIDEPOOL_TOKEN")?, authority)
    }

    pub fn new(urls: &str, token: &str) -> Result<Self> {
        Self::trusting(urls, token, None)
    }

    pub fn trusting(urls: &str, token: &str, authority: Option<&Path>) -> Result<Self> {
        Transport::new(urls, token, authority).map(Self)
    }

    /// `path` is beneath `/v1`.
    pub fn get(&self, path: &[&str], query: &[(&str, String)]) -> Result<Value> {
        self.repeatable(&Method::GET, path, &|request| request.query(query))
    }

    pub fn call(&self, method: Method, path: &[&str], body: &impl Serialize) -> Result<Value> {
        let outcome = self.once(&method, path, &|request| request.json(body));
        if_unanswered(outcome, "the change may have been made, so look before you ask again".into())
    }

    /// Credentials are shown only once, so an answer that was lost on the way is asked for again.
    pub fn create(&self, path: &[&str], body: &impl Serialize, key: Option<String>) -> Result<Value> {
        let key = key.unwrap_or_else(|| secret::random_text(26));
        let outcome = self.repeatable(&Method::POST, path, &|it| it.header("Idempotency-Key", &key).json(body));
        if_unanswered(outcome, format!("it may have been created, so ask again with --idempotency-key {key}"))
    }

    /// Follows the pages, up to `most` items. Gives the first page's document with all of the items in it.
    pub fn pages(&self, path: &[&str], query: &[(&str, String)], most: usize) -> Result<Value> {
        let (mut document, mut items, mut next) = (Value::Null, Vec::new(), Value::Null);
        loop {
            let mut query = query.to_vec();
            query.push(("limit", (most - items.len()).min(LARGEST_PAGE).to_string()));
            query.extend(next.as_str().map(|cursor| ("cursor", cursor.to_owned())));
            let mut page = self.get(path, &query)?;
            items.append(page.get_mut("items").and_then(Value::as_array_mut).context("the answer is not a list")?);
            next = page["next"].take();
            if document.is_null() {
                document = page;
            }
            if next.is_null() || items.len() >= most {
                (document["items"], document["next"]) = (items.into(), next);
                return Ok(document);
            }
        }
    }

    /// The items, and the document that they came from.
    pub fn list<T: DeserializeOwned>(
        &self,
        path: &[&str],
        query: &[(&str, String)],
        most: usize,
    ) -> Result<(Vec<T>, Value)> {
        let document = self.pages(path, query, most)?;
        Ok((parse(&document["items"])?, document))
    }

    /// For what is not JSON. `path` is the whole of it.
    pub fn text(&self, path: &[&str]) -> Result<String> {
        self.text_with(path, &[])
    }

    pub fn text_with(&self, path: &[&str], query: &[(&str, String)]) -> Result<String> {
        self.0.send(&Method::GET, path, &|request| request.query(query))
    }

    fn once(
        &self,
        method: &Method,
        path: &[&str],
        complete: &impl Fn(RequestBuilder) -> RequestBuilder,
    ) -> Result<Value> {
        let text = self.0.send(method, &[&["v1"], path].concat(), complete)?;
        serde_json::from_str(&text).context("the answer is not JSON; is TIDEPOOL_URL a fleet manager's?")
    }

    /// For a request that does no more if it arrives twice.
    fn repeatable(
        &self,
        method: &Method,
        path: &[&str],
        complete: &impl Fn(RequestBuilder) -> RequestBuilder,
    ) -> Result<Value> {
        match self.once(method, path, complete) {
            // The first may still have been carried out, if the second reaches nobody.
            Err(first) if is_unanswered(&first) => self.once(method, path, complete).map_err(|second| {
                if matches!(second.downcast_ref(), Some(Failure::Unreached(_))) { first } else { second }
            }),
            outcome => outcome,
        }
    }
}

/// Whether asking again later may do better.
pub fn is_outage(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(Failure::Unreached(_) | Failure::Unanswered(_)))
}

pub fn is_not_found(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(Failure::NotFound(_)))
}

fn is_unanswered(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(Failure::Unanswered(_)))
}

fn if_unanswered(outcome: Result<Value>, advice: String) -> Result<Value> {
    outcome.map_err(|error| if is_unanswered(&error) { error.context(advice) } else { error })
}

pub fn parse<T: DeserializeOwned>(document: &Value) -> Result<T> {
    T::deserialize(document).context("cannot read the answer, perhaps from a newer fleet; --json prints it as it is")
}
