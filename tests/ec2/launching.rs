//! What moto can show by itself.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::rig::*;
use crate::support::*;

#[test]
fn a_launched_machine_joins_by_its_user_data_and_is_terminated_only_once_it_holds_no_volume() {
    let mut rig = Rig::new();
    rig.run_with("min_hosts=0 return_after=1s");
    let api = rig.api.clone();
    let shop = api.create("shop", 1.0, 1.0);
    let machine = api.wait_for_machines(&["booting"]).remove(0);
    let _agent = rig.boot(&machine);
    api.wait_for_capacity(&shop, 1.0);
    let host = api.get(&format!("/v1/hosts/{}", machine["host"].as_str().unwrap()));
    // 8 GiB less the kernel's share and 1 GiB of overhead, in ACU of 512 MiB and their instance managers.
    assert_eq!((&host["capacity_acu"], &host["failure_domain"]), (&json!(12.5), &json!("eu-west-1a")));
    let described = rig.moto.call("DescribeInstances", &[("InstanceId.1", id_of(&machine))]);
    assert_eq!([texts(&described, "instanceType")[0], texts(&described, "subnetId")[0]], ["m5.large", &rig.subnets[0]]);

    // The fleet now wants no host, but this one has the only copy of a volume that can be restored.
    api.call("DELETE /v1/clusters/shop", json!({})).ok();
    let is_kept =
        |size: &Value| size["advice"]["reason"].to_string().contains("its volumes would not fit on the others");
    until("it to be kept", || api.get("/v1/fleet-size"), is_kept);
    rig.let_it_run();
    assert_eq!((rig.moto.instances("running").len(), rig.script.calls("TerminateInstances").len()), (1, 0));

    api.call(&format!("POST /v1/clusters/{}/restore", shop.id), json!({})).ok();
    api.wait_for_capacity(&shop, 1.0);
    rig.run_with("min_hosts=0 return_after=1s retention.deleted_volumes=0s");
    api.call("DELETE /v1/clusters/shop", json!({})).ok();
    api.wait_for_machines(&["returned"]);
    assert_eq!(rig.moto.instances("terminated"), [id_of(&machine)]);

    // The manual's policy allows what was used, and nothing else.
    let policy: Value = serde_json::from_str(include_str!("../../config/ec2-policy.json")).unwrap();
    let actions = policy["Statement"].as_array().unwrap().iter().flat_map(|it| it["Action"].as_array().unwrap());
    let allowed: BTreeSet<_> = actions.map(|action| action.as_str().unwrap().to_owned()).collect();
    let used = rig.script.calls("").into_iter().map(|call| format!("ec2:{}", call.action()));
    assert_eq!(allowed, used.chain(["ec2:CreateTags".to_owned()]).collect());
    let token = std::fs::read_to_string(rig.dir.path().join("machine/join.token")).unwrap();
    for log in ["manager.log", "agent.log"] {
        let secret = tidepool_platform::trust::secret_of(&token);
        assert!(!std::fs::read_to_string(rig.dir.path().join(log)).unwrap().contains(secret), "{log}");
    }
}

#[test]
fn machines_spread_over_the_zones_and_a_listing_is_read_to_its_last_page() {
    let mut rig = Rig::new();
    rig.script.follow(|call| {
        if call.action() == "DescribeInstances" { call.with("MaxResults", "1") } else { call.clone() }.pass_on()
    });
    rig.run_with("min_hosts=4");
    let machines = rig.api.wait_for_machines(&["booting"; 4]);
    let in_zone = |zone: &str| machines.iter().filter(|machine| machine["zone"] == zone).count();
    assert_eq!([in_zone("eu-west-1a"), in_zone("eu-west-1b")], [2, 2]);

    // None joins, and each is terminated, whichever page it is on.
    rig.run_with("min_hosts=0 boot=0s join_deadline=1s");
    let returned = rig.api.wait_for_machines(&["returned"; 4]);
    assert_mentions(&returned[0]["reason"], "It did not join within 1s.");
    assert_eq!((rig.moto.instances("running").len(), rig.moto.instances("terminated").len()), (0, 4));
    assert!(rig.script.calls("DescribeInstances").iter().any(|call| call.fields.contains_key("NextToken")));
}

#[test]
fn nothing_is_terminated_but_what_this_fleet_launched_and_still_carries_its_tag() {
    let mut rig = Rig::new();
    rig.run_with("min_hosts=2");
    let [untagged, ours] = rig.api.wait_for_machines(&["booting"; 2]).try_into().unwrap();
    let host = ours["host"].as_str().unwrap();
    let [foreign, clone] = ["another", rig.api.get("/v1/fleet-size")["fleet"].as_str().unwrap()]
        .map(|fleet| rig.moto.launch_other(fleet, host));
    rig.api.wait_for_warning(&format!("{clone} has this fleet's tag, but is not one that it launched"));
    rig.moto.call("DeleteTags", &[("ResourceId.1", id_of(&untagged)), ("Tag.1.Key", "tidepool:fleet")]);

    // Even if EC2 ignored the filter.
    rig.script.follow(|call| match call.fields.get("Filter.1.Name").map(String::as_str) {
        Some("tag:tidepool:fleet") => {
            call.with("Filter.1.Name", "instance-state-name").with("Filter.1.Value.1", "running").pass_on()
        }
        _ => call.pass_on(),
    });
    rig.run_with("min_hosts=0 boot=0s join_deadline=1s");
    rig.api.wait_for_machines(&["returned"; 2]);
    rig.let_it_run();
    let mut spared = [id_of(&untagged), &foreign, &clone];
    spared.sort_unstable();
    assert_eq!(rig.moto.instances("running"), spared);
}

#[test]
fn by_default_it_reads_the_size_and_launches_nothing() {
    let mut rig = Rig::new();
    rig.run_with("min_hosts=2 mode=recommend");
    until(
        "advice",
        || rig.api.get("/v1/fleet-size"),
        |size| size["advice"]["add"] == 2 && size["advice"]["host_acu"] == 12.5,
    );
    rig.let_it_run();
    assert!(rig.script.calls("").iter().all(|call| call.action().starts_with("Describe")));

    rig.subnets[1] = "subnet-0123456789abcdef0".into();
    rig.run_with("min_hosts=2");
    rig.api.wait_for_warning("DescribeSubnets gave InvalidSubnetID.NotFound");
    assert_eq!(rig.api.machines().len(), 0);
}
