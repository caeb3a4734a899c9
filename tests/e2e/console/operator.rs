use fantoccini::key::Key;
use nix::sys::signal::Signal;
use serde_json::json;

use super::tab::Tab;
use super::write_to_store;
use crate::support::*;

#[test]
fn an_operator_finds_a_hot_host_drains_it_and_reads_why_each_move_went_as_it_did() {
    let Some(fleet) = Fleet::lending("--hosts 3 --set fleet.hot_threshold=0.8") else { return };
    let (api, Some(tab)) = (&fleet.api, Tab::open(&fleet.api)) else { return };
    tab.sign_in("tp_wrong");
    tab.wait_in("[role=alert]", "The token is not valid");
    tab.inspect("sign-in");
    let token = api.create_token(json!({"role": "operator"}));
    tab.sign_in(token["token"].as_str().unwrap());
    tab.wait_in_card("Heat map", "Hot, above 80% Critical, above 99.5%");
    tab.wait_in_card("Pending work", "Nothing is waiting");
    tab.wait_in_card("Latest moves", "Nothing has moved");

    // All of this shows with no reload.
    let shop = api.together_on_first_host(|| api.running("shop", 3.5, 3.5));
    api.create("huge", 16.0, 16.0);
    fleet.submit("small", STAY, json!({"band": "best-effort", "constraints": {"hosts": ["host-1"]}}));
    fleet.submit("vast", STAY, json!({"band": "batch", "memory": "64GiB"}));
    tab.wait_in(".heat-map .hot", "host-1 88% Hot 3.5 of 4 ACU · 1 instance");
    tab.wait_in_card("Pending work", "huge No host can take 16 ACU");
    tab.wait_in_card("Pending work", "Job vast");
    tab.hover("Hosts by heat", "0% on host-2");
    tab.inspect("fleet");

    tab.press("Hottest first");
    tab.tab_to("host-1");
    assert_mentions(tab.keys(&[Key::End, Key::Left, Key::Right]), "host-3");
    // The focus stays with its host when the order changes.
    api.on_host("host-2", "cordon").ok();
    api.create("blog", 1.0, 1.0);
    tab.wait_in(".heat-map .name", "host-1 host-3 host-2");
    assert_mentions(tab.keys(&[]), "host-3");
    api.on_host("host-2", "uncordon").ok();
    tab.keys(&[Key::Home, Key::Enter]);
    tab.wait_for("Headroom 0.5 ACU");
    tab.wait_in_card("Instances", &format!("{} shop Writer Running 3.5 ACU", shop.instance));
    assert_mentions(tab.wait_in_card("Lent capacity", "It runs 1 task"), "32 MiB of");
    tab.inspect("host");
    for (button, state) in [("Cordon", "cordoned"), ("Uncordon", "ready")] {
        tab.press(button);
        api.wait_for_host("host-1", state);
    }
    api.on_host("host-3", "cordon").ok();
    tab.press("Drain");
    tab.wait_in("dialog", "move its 1 instance away");
    assert_eq!(tab.keys(&[Key::Escape]), "Drain");
    assert_eq!(api.get("/v1/hosts/host-1")["state"], "ready");
    tab.keys(&[Key::Enter]);
    tab.press("Drain");
    tab.wait_in_card("Instances", "It has no instances");

    tab.press("Moves");
    tab.press(api.wait_for_move()["id"].as_str().unwrap());
    tab.wait_in_card("Why it moved", "host-1 is draining");
    tab.wait_in_card("Which instance leaves", &format!("{} Chosen No connections to break", shop.instance));
    let weighed = tab.wait_in_card("Where it goes", "Of 3 hosts, host-2 won, as the only one that passed the rules");
    assert_mentions(weighed, "Cordoned or draining 1 host-3");
    tab.press(&shop.instance);
    tab.wait_in_card("Why it is this size", "It moved here from host-1");
    tab.run("history.back()");
    tab.wait_in_card("Why it moved", "host-1 is draining");
    let background = || tab.run("return getComputedStyle(document.body).backgroundColor");
    let light = background();
    tab.press("Dark");
    assert_ne!(background(), light);
    tab.inspect("move");

    fleet.begin_outage("fleet-manager");
    assert_mentions(tab.wait_in("main", "This page is out of date"), "host-1 is draining");
    fleet.end_outage();
    until("the page to recover", || tab.text("main"), |text| !text.contains("out of date"));
    api.call(&format!("DELETE /v1/tokens/{}", token["id"].as_str().unwrap()), json!({})).ok();
    assert!(!tab.wait_in("main", "has expired or been revoked").contains("host-1"));
    assert_eq!(tab.run("return sessionStorage.length"), 0);
}

#[test]
fn five_thousand_hosts_are_all_on_the_map_and_any_can_be_found() {
    let mut fleet = Fleet::start("--hosts 1 --host-acu 4");
    fleet.stop(Signal::SIGTERM);
    let twins = "WITH RECURSIVE numbers (n) AS (SELECT 2 UNION ALL SELECT n + 1 FROM numbers WHERE n < 5000)
        INSERT INTO hosts (id, facts, schedule, journal_id, journal_seq, metered_ms)
        SELECT 'rack-' || n, facts, schedule, n, 0, 0 FROM numbers, hosts";
    write_to_store(&fleet, twins.into());
    fleet.start_again(SMALL_ACU);
    let Some(tab) = Tab::open(&fleet.api) else { return };
    tab.sign_in(&fleet.api.token);
    tab.wait_for("Hosts 5,000 4,999 silent");
    assert_eq!(tab.run("return document.querySelectorAll('.heat-map a').length"), 5000);
    tab.tab_to("host-1");
    assert_mentions(tab.keys(&[Key::End]), "rack-5000");
    tab.wait_in("host-readout", "rack-5000 · ");
    assert_eq!(tab.run("return [...document.querySelectorAll('.heat-map a')].filter(it => !it.tabIndex).length"), 1);
    tab.inspect("large-fleet");
    tab.fill("Find a host", "RACK-4321");
    assert_eq!(tab.wait_in(".tiles .name", "rack"), "rack-4321");
    tab.fill("Find a host", "nowhere");
    tab.wait_in_card("Heat map", "No host matches");
}
