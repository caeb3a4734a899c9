//! PostgreSQL in a guest, and either engine's readers between guests.

use serde_json::json;
use tidepool_model::Acu;

use crate::rig::*;
use crate::support::*;

#[test]
fn postgres_is_resized_moved_and_paused_and_loses_no_commit() {
    let Some(fleet) = guest_fleet("--hosts 2 --host-acu 4") else { return };
    let shop = fleet.api.running_with("shop", Postgres, json!({"min_acu": 0}));
    let (guest, mut session, writer) = (Guest::only(&shop), shop.connect().begin_work(), Writer::start(&shop));
    let version = fleet.api.cluster(&shop)["engine_version"].take();
    assert_eq!((session.one::<u32>("SHOW server_version_num") / 10_000).to_string(), version.as_str().unwrap());

    for acu in [2.0, 1.0] {
        fleet.api.change(&shop, json!({"min_acu": acu, "max_acu": acu}));
        fleet.api.wait_for_capacity(&shop, acu);
        let plugged = guest.launch().machine.plugged_for(Acu::from_f64(acu));
        until("its memory to follow", || guest.plugged(), |memory| *memory == (plugged, plugged));
    }
    assert_eq!(move_live(&fleet.api, &shop)["phase"], "completed");
    assert_ne!(Guest::only(&shop).host, guest.host);
    session.assert_work_goes_on();
    writer.assert_nothing_lost();
    drop(session);

    let started_at = || shop.connect().one::<String>("SELECT pg_postmaster_start_time()");
    let before = (started_at(), shop.ledger());
    fleet.api.change(&shop, json!({"min_acu": 0, "auto_pause_seconds": 5}));
    fleet.api.wait_for_all(&shop, "paused");
    assert_eq!(Guest::all(&shop), []);
    assert_eq!((started_at(), shop.ledger()), before, "a wake is no boot");

    // So that the rows are read from the disk.
    Guest::only(&shop).pid.kill();
    until("a boot", || fleet.api.events(&shop, "engine_failed"), |events| !events.is_empty());
    assert_eq!(shop.ledger(), before.1);
}

fn a_reader_on_another_host_takes_over(engine: EngineKind) {
    let Some(fleet) = guest_fleet("--hosts 2 --host-acu 4 --set readers.switchover_deadline=60s") else { return };
    let shop = fleet.api.running_with("shop", engine, json!({"min_acu": 2, "max_acu": 2}));
    let writer = Writer::start(&shop);
    fleet.api.change(&shop, json!({"readers": 1}));
    // In stages, since together they can outlast one wait under emulation.
    fleet.api.wait_for_cluster(&shop, "the reader to boot", |it| {
        it["instances"][1]["reason"].to_string().contains("copying")
    });
    until("the copy", || fleet.api.events(&shop, "instance_seeded"), |events| !events.is_empty());
    let reader = fleet.api.wait_for_readers(&shop).remove(0);
    let guests = || [&shop, &reader].map(Guest::only);
    let before = guests();
    assert_ne!(before[0].host, before[1].host);

    assert_eq!(fleet.api.switch_over(&shop, json!({}))["to"], reader.instance);
    writer.assert_nothing_lost();
    assert_eq!(fleet.api.wait_for_readers(&shop)[0].instance, shop.instance);
    let (endpoint, written) = (fleet.api.reader_endpoint(&shop), shop.ledger());
    until("the old writer to follow", || endpoint.ledger().len(), |rows| *rows == written.len());
    let refusal = || endpoint.connect().try_run("DELETE FROM ledger WHERE id < 0");
    assert_mentions(until("a reader to answer", refusal, Result::is_err).unwrap_err(), "read-only");
    assert_eq!(guests(), before);
}

#[test]
fn a_postgres_reader_on_another_host_takes_over() {
    a_reader_on_another_host_takes_over(Postgres);
}

#[test]
#[ignore = "slow under emulation"]
fn a_mariadb_reader_on_another_host_takes_over() {
    a_reader_on_another_host_takes_over(MariaDb);
}
