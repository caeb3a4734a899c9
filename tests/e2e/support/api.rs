//! The REST API as a script sees it: plain JSON, without the product's own types.

use std::collections::BTreeSet;
use std::path::Path;

use reqwest::blocking::{Client, ClientBuilder, RequestBuilder};
use serde_json::{Value, json};
use tidepool_platform::trust::{Trusted, api_client};

use super::{Database, MariaDb, until};

#[derive(Clone)]
pub struct Api {
    pub url: String,
    pub token: String,
    client: Client,
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub content_type: String,
    pub text: String,
}

impl Reply {
    #[track_caller]
    pub fn ok(self) -> Value {
        assert!(self.status < 300, "{self:?}");
        serde_json::from_str(&self.text).unwrap()
    }

    /// Checks that it is a problem document of this status and code, whose detail has these words.
    #[track_caller]
    pub fn refused(self, status: u16, code: &str, detail: &str) {
        assert_eq!((self.status, self.content_type.as_str()), (status, "application/problem+json"), "{self:?}");
        let problem: Value = serde_json::from_str(&self.text).unwrap();
        assert_eq!((&problem["status"], &problem["code"]), (&json!(status), &json!(code)), "{self:?}");
        super::assert_mentions(problem["detail"].as_str().unwrap(), detail);
    }
}

impl Api {
    pub fn new(url: &str, token: &str) -> Self {
        Self::with_client(url, token, api_client(Trusted::Nobody).unwrap())
    }

    /// For an `https://` URL. `authority` is a file in PEM, such as the fleet's authority.pem.
    pub fn trusting(url: &str, token: &str, authority: &Path) -> Self {
        let authority = std::fs::read_to_string(authority).unwrap();
        Self::with_client(url, token, api_client(Trusted::Authorities(&authority)).unwrap())
    }

    pub fn with_client(url: &str, token: &str, client: ClientBuilder) -> Self {
        let client = client.no_proxy().pool_max_idle_per_host(0).build().unwrap();
        Self { url: url.to_owned(), token: token.to_owned(), client }
    }

    pub fn with_token(&self, token: &str) -> Self {
        Self { token: token.to_owned(), ..self.clone() }
    }

    /// `route` is like `GET /v1/hosts`, or has a whole URL.
    pub fn request(&self, route: &str) -> RequestBuilder {
        let (method, path) = route.split_once(' ').unwrap();
        let url = if path.starts_with('/') { format!("{}{path}", self.url) } else { path.to_owned() };
        let request = self.client.request(method.parse().unwrap(), url);
        if self.token.is_empty() { request } else { request.bearer_auth(&self.token) }
    }

    /// Status 0 is no answer.
    pub fn send(request: RequestBuilder) -> Reply {
        let reply = request.send().and_then(|response| {
            let content_type = response.headers().get("content-type").map(|value| value.to_str().unwrap().to_owned());
            Ok(Reply {
                status: response.status().as_u16(),
                content_type: content_type.unwrap_or_default(),
                text: response.text()?,
            })
        });
        reply.unwrap_or_else(|error| Reply { status: 0, content_type: String::new(), text: format!("{error:?}") })
    }

    pub fn call(&self, route: &str, body: Value) -> Reply {
        Self::send(self.request(route).json(&body))
    }

    /// Each route of the OpenAPI document, like `GET /v1/hosts/{id}`.
    pub fn routes(&self) -> BTreeSet<String> {
        let document = self.get("/openapi.json");
        let of_path = |(path, methods): (&String, &Value)| -> Vec<_> {
            methods.as_object().unwrap().keys().map(|method| format!("{} {path}", method.to_uppercase())).collect()
        };
        document["paths"].as_object().unwrap().iter().flat_map(of_path).collect()
    }

    /// Waits out a fleet manager that is restarting.
    #[track_caller]
    pub fn fetch(&self, path: &str) -> Reply {
        until("an answer", || Self::send(self.request(&format!("GET {path}"))), |reply| reply.status != 0)
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.fetch(path).ok()
    }

    #[track_caller]
    pub fn items(&self, path: &str) -> Vec<Value> {
        self.get(path)["items"].as_array().unwrap().clone()
    }

    /// Returns as soon as the answer comes, before the engine runs.
    #[track_caller]
    pub fn create(&self, name: &str, min_acu: f64, max_acu: f64) -> Database {
        self.create_with(name, MariaDb, json!({"min_acu": min_acu, "max_acu": max_acu}))
    }

    #[track_caller]
    pub fn running(&self, name: &str, min_acu: f64, max_acu: f64) -> Database {
        let database = self.create(name, min_acu, max_acu);
        self.wait_for_instance(&database, "it to run", |instance| instance["state"] == "running");
        database
    }

    #[track_caller]
    pub fn change(&self, database: &Database, change: Value) -> Value {
        self.call(&format!("PATCH /v1/clusters/{}", database.name), change).ok()
    }

    pub fn cluster(&self, database: &Database) -> Value {
        self.get(&format!("/v1/clusters/{}", database.id))
    }

    pub fn instance(&self, database: &Database) -> Value {
        let cluster = self.cluster(database);
        let own = cluster["instances"].as_array().unwrap().iter().find(|it| it["id"] == database.instance);
        own.unwrap_or_else(|| panic!("{} is not in {cluster:#}", database.instance)).clone()
    }

    pub fn host_of(&self, database: &Database) -> String {
        self.instance(database)["host"].as_str().unwrap().to_owned()
    }

    pub fn explain(&self, database: &Database) -> Value {
        self.get(&format!("/v1/instances/{}/explain", database.instance))
    }

    pub fn migrate(&self, database: &Database, request: Value) -> Reply {
        self.call(&format!("POST /v1/instances/{}/migrate", database.instance), request)
    }

    /// Oldest first.
    pub fn events(&self, database: &Database, kind: &str) -> Vec<Value> {
        let events = self.items(&format!("/v1/clusters/{}/events", database.id));
        events.into_iter().rev().filter(|event| event["kind"] == kind).collect()
    }

    /// A failure shows the instance's explanation.
    #[track_caller]
    pub fn wait_for_instance(&self, database: &Database, what: &str, accepted: impl Fn(&Value) -> bool) -> Value {
        until(what, || self.explain(database), |explanation| accepted(&explanation["instance"]))["instance"].take()
    }

    #[track_caller]
    pub fn wait_for_capacity(&self, database: &Database, acu: f64) -> Value {
        let settled = |it: &Value| it["state"] == "running" && it["capacity_acu"] == acu && it["reserved_acu"] == acu;
        self.wait_for_instance(database, &format!("{acu} ACU"), settled)
    }

    /// `request` is like `{"role": "planner"}`. Gives the whole answer, with its `id` and `token`.
    #[track_caller]
    pub fn create_token(&self, request: Value) -> Value {
        self.call("POST /v1/tokens", request).ok()
    }

    /// `verb` is like `drain`.
    pub fn on_host(&self, id: &str, verb: &str) -> Reply {
        self.call(&format!("POST /v1/hosts/{id}/{verb}"), json!({}))
    }

    #[track_caller]
    pub fn wait_for_host(&self, id: &str, state: &str) -> Value {
        let look = || serde_json::from_str(&self.fetch(&format!("/v1/hosts/{id}")).text).unwrap_or_default();
        until(&format!("{id} to be {state}"), look, |host: &Value| host["state"] == state)
    }

    /// Those of every group.
    pub fn gateways(&self) -> Vec<Value> {
        self.items("/v1/gateways").iter().flat_map(|group| group["gateways"].as_array().unwrap().clone()).collect()
    }

    /// The whole fleet's, oldest first.
    pub fn fleet_events(&self, kind: &str) -> Vec<Value> {
        self.items("/v1/events?limit=1000").into_iter().rev().filter(|event| event["kind"] == kind).collect()
    }

    /// The policy would spread what `create` makes.
    pub fn together_on_first_host<T>(&self, create: impl FnOnce() -> T) -> T {
        let hosts = self.items("/v1/hosts");
        let with_others = |action| {
            for host in &hosts[1..] {
                self.call(&format!("POST /v1/hosts/{}/{action}", host["id"].as_str().unwrap()), json!({})).ok();
            }
        };
        with_others("cordon");
        let created = create();
        with_others("uncordon");
        created
    }

    /// The provider's, oldest first.
    pub fn machines(&self) -> Vec<Value> {
        self.get("/v1/fleet-size")["machines"].as_array().unwrap().iter().rev().cloned().collect()
    }

    /// Waits until the machines, oldest first, are in these phases.
    #[track_caller]
    pub fn wait_for_machines(&self, phases: &[&str]) -> Vec<Value> {
        let are_so = |size: &Value| size["machines"].as_array().unwrap().iter().rev().map(|it| &it["phase"]).eq(phases);
        until(&format!("machines that are {phases:?}"), || self.get("/v1/fleet-size"), are_so);
        self.machines()
    }

    #[track_caller]
    pub fn wait_for_warning(&self, words: &str) {
        until(words, || self.get("/v1/fleet-size"), |size| size["warnings"].to_string().contains(words));
    }

    /// The newest move, once it has ended.
    #[track_caller]
    pub fn wait_for_move(&self) -> Value {
        let ended = |moves: &Vec<Value>| moves.first().is_some_and(|newest| !newest["ended_at"].is_null());
        until("a move to end", || self.items("/v1/migrations"), ended).remove(0)
    }
}
