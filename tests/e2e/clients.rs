//! What a tenant's client meets: TLS, passwords, cancelling, and the limit on storage.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, thread};

use serde_json::json;

use crate::support::*;

fn certificate_of(fleet: &Fleet, database: &Database) -> PathBuf {
    let pem = fleet.command_text(&format!("cluster certificate {}", database.name));
    assert_eq!(pem.trim(), fleet.api.cluster(database)["ca_certificate"].as_str().unwrap().trim());
    let file = fleet.scratch().join(format!("{}.pem", database.name));
    fs::write(&file, pem).unwrap();
    file
}

/// The client's arguments that print the session's version of TLS.
fn asking_for_tls(database: &Database) -> [&'static str; 2] {
    database.dialect(
        ["-BNe", "SHOW SESSION STATUS LIKE 'Ssl_version'"],
        ["-XAtc", "SELECT version FROM pg_stat_ssl WHERE pid = pg_backend_pid()"],
    )
}

/// The engine's own client, which accepts only a server that `authority` vouches for.
fn verifying(database: &Database, authority: &Path) -> Command {
    let mut client = database.tool(database.dialect("mariadb", "psql"));
    match database.engine {
        MariaDb => client.arg("--ssl-verify-server-cert").arg(format!("--ssl-ca={}", authority.display())),
        Postgres => client.env("PGSSLMODE", "verify-full").env("PGSSLROOTCERT", authority),
    };
    client.args(asking_for_tls(database));
    client
}

#[test]
fn clients_verify_both_endpoints_and_a_rotated_password_replaces_the_old_one() {
    let fleet = Fleet::roomy("--hosts 2 --host-acu 8");
    let clusters = [("shop", Postgres), ("blog", MariaDb)];
    let clusters = clusters.map(|(name, engine)| fleet.api.create_with(name, engine, json!({"readers": 1})));
    let authorities = clusters.each_ref().map(|cluster| certificate_of(&fleet, cluster));

    for (at, database) in clusters.iter().enumerate() {
        let (name, own, other) = (&database.name, &authorities[at], &authorities[1 - at]);
        fleet.api.wait_for_readers(database);
        let endpoints = [database.clone(), fleet.api.reader_endpoint(database)];
        for (endpoint, flag) in endpoints.iter().zip(["", "--reader"]) {
            assert_mentions(output_of(&mut verifying(endpoint, own)), "TLSv1.");
            assert_mentions(complaint_of(&mut verifying(endpoint, other)), "SSL");

            let connect = |arguments: [&str; 2]| {
                let mut command = fleet.client(&format!("cluster connect {name} {flag} --"));
                output_of(command.args(arguments).env(database.dialect("MYSQL_PWD", "PGPASSWORD"), &database.password))
            };
            assert_mentions(connect(asking_for_tls(database)), "TLSv1.");
            let port = connect(database.dialect(["-BNe", "SELECT @@port"], ["-XAtc", "SHOW port"]));
            assert_eq!(port, endpoint.connect().engine_port().to_string());
        }

        let address = format!("app@127.0.0.1:{}/app", database.port);
        let url = database.dialect(format!("mysql://{address}"), format!("postgresql://{address}?sslmode=verify-full"));
        let shown = fleet.command_text(&format!("cluster show {name}"));
        assert!(shown.contains(&url) && !shown.contains(&database.password), "{shown}");
        if database.engine == Postgres {
            let mut psql = database.tool("psql");
            psql.env_remove("PGPORT").env("PGSSLROOTCERT", own).args(asking_for_tls(database)).arg(&url);
            assert_mentions(output_of(&mut psql), "TLSv1.");
        }

        let (mut session, mut thief) = (database.connect().begin_work(), database.connect());
        thief.run(database.dialect("BEGIN", "BEGIN; ALTER ROLE app PASSWORD 'kept'"));
        let password = Database::from_answer(&fleet.command_json(&format!("cluster rotate-password {name}"))).password;
        assert_ne!(password, database.password);
        fleet.api.wait_for_cluster(database, "the password to apply", |it| it["pending_changes"] == json!([]));
        Database { password: password.clone(), ..database.clone() }.connect();
        for old in endpoints {
            let refusal = until("the old password to be refused", || old.try_connect().err(), Option::is_some);
            assert_mentions(refusal.unwrap(), database.dialect("Access denied", "password authentication failed"));
            Database { password: password.clone(), ..old }.connect();
        }
        session.assert_work_goes_on();
        let told = fleet.api.fetch(&format!("/v1/clusters/{name}/events")).text + &fleet.output();
        assert!(!told.contains(&password), "the password is in an event or a log");
    }
}

#[test]
fn a_cancel_reaches_the_instance_that_runs_the_query() {
    let fleet = Fleet::roomy("--hosts 1 --host-acu 8");
    let shop = fleet.api.running_with("shop", Postgres, json!({"readers": 2}));
    let endpoint = fleet.api.reader_endpoint(&shop);
    let on_each = || endpoint.spread_over(2).into_values().chain([shop.connect()]);
    for (mut session, mut observer) in on_each().zip(on_each()) {
        let Session::Postgres(client) = &session else { unreachable!() };
        let token = client.cancel_token();
        let outcome = thread::scope(|scope| {
            let query = scope.spawn(|| session.try_run("SELECT pg_sleep(600)"));
            let sleeping = "SELECT COUNT(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'";
            eventually("the query to run", || observer.one::<u8>(sleeping) == 1);
            token.cancel_query(postgres::NoTls).unwrap();
            query.join().unwrap()
        });
        assert_mentions(outcome.unwrap_err(), "due to user request");
        assert_eq!(session.engine_port(), observer.engine_port());
    }
}

#[test]
fn a_full_cluster_tells_its_tenant_why_harms_no_neighbour_and_serves_again_once_its_limit_is_raised() {
    const LIMIT: u64 = 96 << 20;
    const BATCH_ROWS: u64 = 512;
    let fleet = Fleet::roomy("--hosts 1 --host-acu 8");
    let clusters = [("shop", Postgres), ("blog", MariaDb)];
    let clusters = clusters.map(|(name, it)| fleet.api.create_with(name, it, json!({"storage_limit_bytes": LIMIT})));
    let neighbour = fleet.api.running("neighbour", 0.5, 1.0);
    let (writer, mut neighbours) = (Writer::start(&neighbour), neighbour.connect().begin_work());

    for database in &clusters {
        let (mut rows, mut session) = (database.fill(tidepool_model::Bytes::mib(1)), database.connect());
        let add_rows = || {
            assert!(rows * 4096 < 8 * LIMIT, "{} still takes rows at eight times its limit", database.name);
            session.try_run(&database.wide_rows(rows + 1, rows + BATCH_ROWS)).map(|()| rows += BATCH_ROWS)
        };
        until("a write to fail", add_rows, Result::is_err).unwrap_err();
        let full = fleet.api.wait_for_cluster(database, "it to be full", |it| it["status"] == "storage_full");
        assert!(full["storage_used_bytes"].as_u64() >= Some(LIMIT), "{full:#}");
        let is_clear = |error: &Option<String>| error.as_ref().is_some_and(|text| text.contains("storage limit of 96"));
        until("a refusal that names the limit", || database.try_connect().err(), is_clear);
        writer.wait_for_more();

        // As for a tenant whose limit cannot be raised, and who has only just passed it.
        let used = || fleet.api.cluster(database)["storage_used_bytes"].as_u64().unwrap();
        fleet.api.change(database, json!({"storage_limit_bytes": used() / 100 * 97}));
        fleet.api.call(&format!("POST /v1/clusters/{}/restart", database.name), json!({})).ok();
        fleet.api.wait_for_cluster(database, "it to restart", |it| it["pending_changes"] == json!([]));
        until("a restart to let a client in", || database.try_connect()?.try_run("SELECT 1"), Result::is_ok).unwrap();

        fleet.api.change(database, json!({"storage_limit_bytes": 16 * LIMIT}));
        fleet.api.wait_for_cluster(database, "it to be available", |it| it["status"] == "available");
        let kept = format!("SELECT COUNT(*) FROM wide WHERE id <= {rows}");
        assert_eq!(until("it to serve", || database.try_connect()?.try_one::<u64>(&kept), Result::is_ok), Ok(rows));
        database.connect().run(&database.wide_rows(0, 0));
    }
    neighbours.assert_work_goes_on();
    writer.assert_nothing_lost();
}
