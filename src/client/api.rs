//! A client of the REST API.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use reqwest::blocking::{Client, RequestBuilder, Response};
use reqwest::{Method, Url};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tidepool_model::Span;
use tidepool_model::api::Problem;
use tidepool_platform::{root_cause, secret};

const DEADLINE: Duration = Duration::from_secs(30);
const LARGEST_PAGE: usize = 1000;

#[derive(Clone)]
pub struct Api {
    client: Client,
    url: Url,
    token: String,
}

impl Api {
    /// The token is never a flag, where other users could read it.
    pub fn from_environment() -> Result<Self> {
        let variable = |name| {
            let value = std::env::var(name).ok().filter(|value| !value.is_empty());
            value.with_context(|| {
                format!("{name} is not set; for a fleet from `tidepool up --dir DIR`, run `. DIR/env`")
            })
        };
        Self::new(&variable("TIDEPOOL_URL")?, &variable("TIDEPOOL_TOKEN")?)
    }

    pub fn new(url: &str, token: &str) -> Result<Self> {
        let parsed = Url::parse(url).ok().filter(|url| url.scheme() == "http");
        let url =
            parsed.with_context(|| format!("{url:?} is not a fleet's URL; write it like http://127.0.0.1:7400"))?;
        Ok(Self {
            client: Client::builder().no_proxy().timeout(DEADLINE).build()?,
            url,
            token: token.trim().to_owned(),
        })
    }

    /// `path` is beneath `/v1`. Each of its segments stays one segment, whatever it holds.
    pub fn get(&self, path: &[&str], query: &[(&str, String)]) -> Result<Value> {
        Ok(self.send(self.request(Method::GET, path)?.query(query))?.json()?)
    }

    pub fn call(&self, method: Method, path: &[&str], body: &impl Serialize) -> Result<Value> {
        Ok(self.send(self.request(method, path)?.json(body))?.json()?)
    }

    /// Credentials are shown only once, so an answer that was lost on the way is asked for again.
    pub fn create(&self, path: &[&str], body: &impl Serialize, key: Option<String>) -> Result<Value> {
        let key = key.unwrap_or_else(|| secret::random_text(26));
        let request = || anyhow::Ok(self.request(Method::POST, path)?.header("Idempotency-Key", &key).json(body));
        let response = match request()?.send() {
            Ok(response) => checked(response)?,
            Err(_) => self.send(request()?)?,
        };
        Ok(response.json()?)
    }

    /// Asks for a document, less and less often, until it `has_ended`.
    pub fn follow(
        &self,
        path: &[&str],
        deadline: Duration,
        has_ended: impl Fn(&Value) -> Result<bool>,
    ) -> Result<Value> {
        let began = Instant::now();
        loop {
            let document = self.get(path, &[])?;
            if has_ended(&document)? {
                return Ok(document);
            }
            ensure!(began.elapsed() < deadline, "it has not ended within {}, and goes on", Span(deadline));
            std::thread::sleep((began.elapsed() / 10).clamp(Duration::from_millis(50), Duration::from_secs(2)));
        }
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

    /// For the routes outside `/v1`.
    pub fn text(&self, route: &str) -> Result<String> {
        Ok(self.send(self.at(Method::GET, &[route])?)?.text()?)
    }

    fn request(&self, method: Method, path: &[&str]) -> Result<RequestBuilder> {
        self.at(method, &[&["v1"], path].concat())
    }

    fn at(&self, method: Method, path: &[&str]) -> Result<RequestBuilder> {
        if let Some(segment) = path.iter().find(|segment| matches!(**segment, "" | "." | "..")) {
            bail!("{segment:?} is not a name or an id");
        }
        let mut url = self.url.clone();
        url.path_segments_mut().map_err(|()| anyhow!("{} cannot have a path", self.url))?.pop_if_empty().extend(path);
        Ok(self.client.request(method, url).bearer_auth(&self.token))
    }

    fn send(&self, request: RequestBuilder) -> Result<Response> {
        let unreachable = |error| anyhow!("cannot reach the fleet manager at {}: {}", self.url, root_cause(&error));
        checked(request.send().map_err(unreachable)?)
    }
}

fn checked(response: Response) -> Result<Response> {
    let status = response.status();
    ensure!(
        status.is_success(),
        response.json::<Problem>().map_or_else(
            |_| format!("the server answered {status}; is TIDEPOOL_URL a fleet manager's?"),
            |problem| format!("{} ({})", problem.detail, problem.code)
        )
    );
    Ok(response)
}

pub fn parse<T: DeserializeOwned>(document: &Value) -> Result<T> {
    T::deserialize(document).context("cannot read the answer, perhaps from a newer fleet; --json prints it as it is")
}
