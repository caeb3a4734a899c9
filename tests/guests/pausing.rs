//! A paused guest keeps its memory, and that memory is never put over a newer disk.

use std::fs;
use std::time::{SystemTime, UNIX_EPOCH};

use serde_json::json;

use crate::rig::*;
use crate::support::*;

fn paused_cluster(fleet: &Fleet) -> Database {
    let request = json!({"name": "shop", "engine": "mariadb", "min_acu": 0, "max_acu": 2, "auto_pause_seconds": 5});
    let shop = Database::from_answer(&fleet.api.call("POST /v1/clusters", request).ok());
    shop.connect().run("CREATE TABLE kept (id INT PRIMARY KEY); CREATE TABLE fleeting (id INT) ENGINE = MEMORY");
    write_and_pause(fleet, &shop, 1);
    shop
}

fn write_and_pause(fleet: &Fleet, shop: &Database, id: u32) {
    shop.connect().run(&format!("INSERT INTO kept VALUES ({id}); INSERT INTO fleeting VALUES ({id})"));
    let paused = fleet.api.wait_for_instance(shop, "a pause", |instance| instance["state"] == "paused");
    assert_eq!((Guest::all(shop), &paused["reserved_acu"]), (vec![], &json!(0)));
}

/// The rows on disk, and those that only memory holds.
fn rows(shop: &Database) -> (u32, u32) {
    shop.connect().one("SELECT (SELECT COUNT(*) FROM kept), (SELECT COUNT(*) FROM fleeting)")
}

#[test]
fn a_wake_restores_the_memory_once_and_a_crash_just_after_it_boots() {
    let Some(fleet) = guest_fleet("--hosts 2 --host-acu 4") else { return };
    let shop = paused_cluster(&fleet);
    // Its memory is in its volume, so it moves without waking.
    assert_eq!(fleet.api.migrate(&shop, json!({})).ok()["live"], false);
    assert_eq!(fleet.api.wait_for_move()["phase"], "completed");
    std::thread::sleep(std::time::Duration::from_secs(3));
    let asked_at = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs();
    let mut session = shop.connect();
    assert!(session.one::<u64>("SELECT UNIX_TIMESTAMP()") + 1 >= asked_at);
    assert_eq!((rows(&shop), Guest::only(&shop).host.as_str()), ((1, 1), "host-2"));
    assert!(!fleet.volume(&shop).join("memory.json").exists());

    session.run("INSERT INTO kept VALUES (2)");
    fleet.begin_outage("host-agent host-2");
    Guest::only(&shop).pid.kill();
    fleet.end_outage();
    assert_eq!(rows(&shop), (2, 0));
    assert_eq!(fleet.api.events(&shop, "restore_failed").len(), 0);

    drop(session);
    write_and_pause(&fleet, &shop, 3);
    let memory = fs::File::options().write(true).open(fleet.volume(&shop).join("memory")).unwrap();
    memory.set_len(memory.metadata().unwrap().len() / 2).unwrap();
    assert_eq!(rows(&shop), (3, 0));
    let events = until("the cause", || fleet.api.events(&shop, "restore_failed"), |events| events.len() == 1);
    assert_mentions(&events[0]["message"], "load of migration failed");
}

#[test]
#[ignore = "a long matrix"]
fn saved_memory_that_cannot_be_trusted_is_never_run() {
    let Some(fleet) = guest_fleet("--hosts 1 --host-acu 4") else { return };
    let shop = paused_cluster(&fleet);
    let file = |name: &str| fleet.volume(&shop).join(name);
    let edit = |old: &str, new: &str| {
        fs::write(file("memory.json"), fs::read_to_string(file("memory.json")).unwrap().replace(old, new)).unwrap();
    };
    let touch_disk = || fs::File::open(file("disk.img")).unwrap().set_modified(SystemTime::now()).unwrap();
    let cases: [(&dyn Fn(), &str); 5] = [
        (&touch_disk, "its disk has been changed since"),
        (&|| fs::remove_file(file("memory")).unwrap(), "No such file"),
        (&|| edit(r#""cpu":""#, r#""cpu":"other-"#), "it has the CPU other-"),
        (&|| edit(r#""format":1"#, r#""format":2"#), "from a newer Tidepool"),
        (&|| edit("{", ""), "memory.json"),
    ];
    for (count, (spoil, cause)) in (1..).zip(cases) {
        spoil();
        assert_eq!(rows(&shop), (count, 0), "{cause}");
        let all_told = |events: &Vec<_>| events.len() == count as usize;
        let events = until("the cause", || fleet.api.events(&shop, "restore_failed"), all_told);
        assert_mentions(&events.last().unwrap()["message"], cause);
        write_and_pause(&fleet, &shop, count + 1);
    }
    assert_eq!(rows(&shop), (6, 1));
}
