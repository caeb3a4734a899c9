//! Each engine's own tools, across a resize, a pause, a switchover and a restore.

use std::fs::File;
use std::path::Path;
use std::process::Command;
use std::thread;

use serde_json::json;

use crate::support::*;

fn sysbench(database: &Database, scratch: &Path, command: &str) -> Command {
    database.sysbench(scratch, &format!("oltp_read_write --table-size=5000 --threads=2 --time=2 {command}"))
}

fn prepare(database: &Database, scratch: &Path) {
    match database.engine {
        MariaDb => output_of(&mut sysbench(database, scratch, "prepare")),
        Postgres => output_of(database.tool("pgbench").args(["--initialize", "--quiet"])),
    };
}

/// Either tool fails if it loses a connection.
#[track_caller]
fn work(database: &Database, scratch: &Path) {
    let before = digest(database);
    match database.engine {
        MariaDb => output_of(&mut sysbench(database, scratch, "run")),
        Postgres => output_of(database.tool("pgbench").args(["--no-vacuum", "--client=2", "--time=2"])),
    };
    assert_ne!(digest(database), before, "it wrote nothing");
}

/// Sums up what the tool has written, through the engine's own client.
#[track_caller]
fn digest(database: &Database) -> String {
    if database.engine == MariaDb {
        let query = "SELECT COUNT(*), SUM(k), SUM(CRC32(c)) FROM sbtest1";
        return output_of(database.tool("mariadb").args(["-BNe", query, &database.schema]));
    }
    let query = "SELECT (SELECT SUM(abalance) FROM pgbench_accounts) = COALESCE(SUM(delta), 0), COUNT(*), SUM(delta) \
                 FROM pgbench_history";
    let digest = output_of(database.tool("psql").args(["-XAtc", query]));
    assert!(digest.starts_with("t|"), "the accounts do not match their history: {digest}");
    digest
}

#[track_caller]
fn dump(database: &Database, file: &Path) {
    let mut tool = database.tool(database.dialect("mariadb-dump", "pg_dump"));
    let arguments = database.dialect(["--single-transaction", "--quick"], ["--format=custom", "--dbname"]);
    output_of(tool.args(arguments).arg(&database.schema).stdout(File::create(file).unwrap()));
}

/// In place of the tables that are there.
#[track_caller]
fn load(database: &Database, file: &Path) {
    let mut tool = database.tool(database.dialect("mariadb", "pg_restore"));
    let arguments = database.dialect(["--batch", "--silent", "--database"], ["--clean", "--exit-on-error", "--dbname"]);
    output_of(tool.args(arguments).arg(&database.schema).stdin(File::open(file).unwrap()));
}

fn use_throughout(engine: EngineKind) {
    let fleet = Fleet::roomy("--hosts 2 --host-acu 4");
    let shop = fleet.api.running_with("shop", engine, json!({"readers": 1}));
    let (scratch, file) = (fleet.scratch(), fleet.scratch().join("shop.dump"));
    prepare(&shop, scratch);

    thread::scope(|scope| {
        let resizing = scope.spawn(|| {
            fleet.api.wait_for_instance(&shop, "the tool to connect", |it| it["connections"].as_u64() >= Some(2));
            for acu in [2.0, 1.0] {
                fleet.api.change(&shop, json!({"min_acu": acu, "max_acu": acu}));
                fleet.api.wait_for_capacity(&shop, acu);
            }
        });
        while !resizing.is_finished() {
            work(&shop, scratch);
        }
    });
    let dumped = digest(&shop);

    fleet.api.change(&shop, json!({"min_acu": 0, "auto_pause_seconds": 5}));
    fleet.api.wait_for_all(&shop, "paused");
    dump(&shop, &file);
    fleet.api.change(&shop, json!({"min_acu": 1}));

    fleet.api.switch_over(&shop, json!({}));
    assert_eq!(digest(&shop), dumped);
    work(&shop, scratch);
    let (backed_up, endpoint) = (digest(&shop), fleet.api.reader_endpoint(&shop));
    until("the old writer to follow", || digest(&endpoint), |found| *found == backed_up);
    dump(&endpoint, &scratch.join("reader.dump"));

    let copy = fleet.api.running_with("copy", engine, json!({"backup": fleet.api.back_up(&shop)["id"]}));
    assert_eq!(digest(&copy), backed_up);
    work(&copy, scratch);
    for (file, expected) in [(file, &dumped), (scratch.join("reader.dump"), &backed_up)] {
        load(&copy, &file);
        assert_eq!(digest(&copy), *expected, "{}", file.display());
    }
    assert_eq!(digest(&shop), backed_up);
}

#[test]
fn psql_pg_dump_pg_restore_and_pgbench_work_across_a_resize_a_pause_a_switchover_and_a_restore() {
    use_throughout(Postgres);
}

#[test]
fn so_do_mariadb_dump_and_sysbench() {
    use_throughout(MariaDb);
}
