//! Clusters of either engine, with their readers, promotions and backups.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{Api, Database, EngineKind, Session, until};

fn instances(cluster: &Value) -> &[Value] {
    cluster["instances"].as_array().unwrap()
}

impl Api {
    /// From 0.5 to 2 ACU, unless `fields` say otherwise. Returns before the engine runs.
    #[track_caller]
    pub fn create_with(&self, name: &str, engine: EngineKind, fields: Value) -> Database {
        let mut request = json!({"name": name, "engine": engine, "min_acu": 0.5, "max_acu": 2});
        request.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        Database::from_answer(&self.call("POST /v1/clusters", request).ok())
    }

    #[track_caller]
    pub fn running_with(&self, name: &str, engine: EngineKind, fields: Value) -> Database {
        let database = self.create_with(name, engine, fields);
        self.wait_for_readers(&database);
        database
    }

    #[track_caller]
    pub fn wait_for_cluster(&self, database: &Database, what: &str, accepted: impl Fn(&Value) -> bool) -> Value {
        until(what, || self.cluster(database), accepted)
    }

    /// Until it has just the readers that it should, all are running, and each has caught up.
    #[track_caller]
    pub fn wait_for_readers(&self, database: &Database) -> Vec<Database> {
        let is_current = |it: &Value| it["role"] == "writer" || it["lag_seconds"].as_f64().is_some_and(|lag| lag < 1.0);
        let cluster = self.wait_for_cluster(database, "all of its instances to run and catch up", |cluster| {
            let all = instances(cluster);
            cluster["readers"] == all.len() - 1 && all.iter().all(|it| it["state"] == "running" && is_current(it))
        });
        instances(&cluster)[1..].iter().map(|reader| database.at(reader)).collect()
    }

    #[track_caller]
    pub fn wait_for_all(&self, database: &Database, state: &str) {
        let are_so = |cluster: &Value| instances(cluster).iter().all(|instance| instance["state"] == state);
        self.wait_for_cluster(database, &format!("all of its instances to be {state}"), are_so);
    }

    /// The instance that writes now.
    #[track_caller]
    pub fn writer(&self, database: &Database) -> Database {
        let cluster = self.cluster(database);
        assert_eq!(cluster["instances"][0]["role"], "writer", "{cluster:#}");
        database.at(&cluster["instances"][0])
    }

    /// Once it reaches a reader. Without one, it reaches the writer.
    #[track_caller]
    pub fn reader_endpoint(&self, database: &Database) -> Database {
        let cluster = self.wait_for_cluster(database, "a reader endpoint", |it| !it["reader_endpoint"].is_null());
        let port = cluster["reader_endpoint"]["port"].as_u64().unwrap().try_into().unwrap();
        let endpoint = Database { port, ..database.clone() };
        until("it to reach a reader", || endpoint.try_connect()?.is_reader(), |it| *it == Ok(true)).unwrap();
        endpoint
    }

    #[track_caller]
    pub fn set_tier(&self, reader: &Database, tier: u8) {
        let changed = self.call(&format!("PATCH /v1/instances/{}", reader.instance), json!({"promotion_tier": tier}));
        assert_eq!(changed.ok()["promotion_tier"], tier);
    }

    /// The latest promotion, once it has completed. It must be of this kind.
    #[track_caller]
    pub fn wait_for_promotion(&self, database: &Database, kind: &str) -> Value {
        let has_ended = |cluster: &Value| !cluster["promotion"]["ended_at"].is_null();
        let mut cluster = self.wait_for_cluster(database, "a promotion to end", has_ended);
        let promotion = cluster["promotion"].take();
        assert_eq!([&promotion["kind"], &promotion["phase"]], [kind, "completed"], "{promotion:#}");
        assert_eq!(cluster["instances"][0]["id"], promotion["to"], "{cluster:#}");
        promotion
    }

    /// Waits for the readers, and then for the switchover to complete.
    #[track_caller]
    pub fn switch_over(&self, database: &Database, request: Value) -> Value {
        self.wait_for_readers(database);
        let begun = self.call(&format!("POST /v1/clusters/{}/switchover", database.name), request).ok();
        let promotion = self.wait_for_promotion(database, "switchover");
        assert_eq!(promotion["id"], begun["id"]);
        promotion
    }

    /// Gives the backup once it is available.
    #[track_caller]
    pub fn back_up(&self, database: &Database) -> Value {
        let begun = self.call(&format!("POST /v1/clusters/{}/backups", database.name), json!({})).ok();
        let look = || self.get(&format!("/v1/backups/{}", begun["id"].as_str().unwrap()));
        let backup = until("the backup to end", look, |it| it["state"] != "waiting" && it["state"] != "running");
        assert_eq!(backup["state"], "available", "{backup:#}");
        backup
    }
}

impl Database {
    /// The same cluster and endpoint, for the helpers that look at one instance.
    pub fn at(&self, instance: &Value) -> Self {
        Self { instance: instance["id"].as_str().unwrap().to_owned(), ..self.clone() }
    }

    /// Leaves the reader that it reaches unable to apply anything, until the session is dropped.
    #[track_caller]
    pub fn hold_back_a_reader(&self, reader_endpoint: &Self) -> Session {
        self.connect().run("CREATE TABLE held (id INT)");
        let mut session = reader_endpoint.connect();
        assert_eq!(session.is_reader(), Ok(true));
        until("the table to reach the reader", || session.try_run("SELECT * FROM held"), Result::is_ok).unwrap();
        session.run("BEGIN");
        session.run("SELECT * FROM held");
        self.connect().run("DROP TABLE held");
        session
    }

    /// A session on each of this many readers, by the port of its engine, once new connections reach just so many.
    #[track_caller]
    pub fn spread_over(&self, readers: usize) -> BTreeMap<u16, Session> {
        let mut reached = BTreeMap::new();
        let look = || {
            let sessions: Vec<_> = (0..3 * readers + 2).map(|_| self.connect()).collect();
            reached = sessions.into_iter().map(|mut session| (session.engine_port(), session)).collect();
            reached.values_mut().map(Session::is_reader).collect::<Vec<_>>()
        };
        until(&format!("connections to reach {readers} readers"), look, |seen| *seen == vec![Ok(true); readers]);
        reached
    }
}
