use std::net::Ipv4Addr;

use tidepool_model::protocol::switchboard::{Answer, GUESTS_PORTS, LONGEST_LINE, Request, Want};

use super::rig::*;
use crate::dialer::listen_on_a_guests_port;
use crate::switchboard::{MOST_FOR_A_CLUSTER, MOST_STRANGERS_EACH};

fn request(instance: &str, want: Want) -> Request {
    Request { cluster: "c_1".parse().unwrap(), secret: SECRET.into(), instance: id(instance), want }
}

fn line(request: &Request) -> String {
    serde_json::to_string(request).unwrap() + "\n"
}

async fn say(rig: &Rig, text: &str) -> (Answer, TcpStream) {
    let mut stream = TcpStream::connect(rig.report().switchboard.address).await.unwrap();
    stream.write_all(text.as_bytes()).await.unwrap();
    let mut answer = String::new();
    while !answer.ends_with('\n') {
        answer += &hear(&mut stream, 1).await;
    }
    (serde_json::from_str(&answer).unwrap(), stream)
}

async fn connected(rig: &Rig, request: &Request) -> TcpStream {
    let (answer, stream) = say(rig, &line(request)).await;
    assert_eq!(answer, Answer::Connected);
    stream
}

async fn assert_refused(rig: &Rig, text: &str, cause: &str) {
    let (answer, _) = say(rig, text).await;
    assert!(matches!(&answer, Answer::Refused(said) if said.contains(cause)), "{answer:?}");
}

async fn rig_with_writer() -> Rig {
    let mut rig = Rig::patient(EngineKind::MariaDb).await;
    rig.set("w0", running("w0", Service::Writes).await);
    rig.publish().await;
    rig
}

#[tokio::test]
async fn a_detached_writer_is_reached_until_it_leaves_the_route() {
    let mut rig = Rig::patient(EngineKind::MariaDb).await;
    rig.set("w0", running("w0", Service::Nothing).await);
    rig.route.holds = true;
    rig.publish().await;
    let mut engine = connected(&rig, &request("w0", Want::Engine)).await;
    assert_eq!(hear(&mut engine, 2).await, "w0");
    let pulses = request("w0", Want::Pulses);
    let (mut manager, expected) = (connected(&rig, &pulses).await, format!("W0{}", line(&pulses)));
    assert_eq!(hear(&mut manager, expected.len()).await, expected);
    assert_eq!(rig.causes("w0"), []);

    rig.set("r1", running("r1", Service::Writes).await);
    (rig.route.holds, rig.route.writer) = (false, id("r1"));
    rig.publish().await;
    assert_echoes(&mut engine).await;
    rig.route.targets.remove(0);
    rig.publish().await;
    assert_eq!([hear_all(engine).await, hear_all(manager).await], ["", ""]);
}

#[tokio::test]
async fn a_quiet_call_does_not_stand_for_a_clients() {
    let rig = rig_with_writer().await;
    connected(&rig, &request("w0", Want::Engine)).await;
    let mut client = rig.writer_port().await;
    hear(&mut client, 2).await;
    eventually("a call with its cause", async || rig.causes("w0") == [Cause::Client(client.local_addr().unwrap())])
        .await;
}

#[tokio::test]
async fn only_a_snapshot_wakes() {
    let mut rig = Rig::patient(EngineKind::MariaDb).await;
    rig.pause("w0", Service::Writes).await;
    rig.publish().await;
    for want in [Want::Engine, Want::Pulses] {
        assert_eq!(say(&rig, &line(&request("w0", want))).await.0, Answer::Paused);
    }
    assert_eq!(rig.causes("w0"), []);
    assert_eq!(hear(&mut connected(&rig, &request("w0", Want::Snapshot)).await, 2).await, "W0");
    assert_eq!(rig.causes("w0")[0], Cause::Snapshot);
}

#[tokio::test]
async fn a_bad_request_is_told_why_and_reaches_no_agent() {
    let mut rig = rig_with_writer().await;
    let good = request("w0", Want::Snapshot);
    for (text, cause) in [
        (line(&Request { secret: "a guess".into(), ..good.clone() }), "no cluster with this id and secret"),
        (line(&Request { secret: String::new(), ..request("w0", Want::Backup) }), "no cluster with this id and secret"),
        (line(&Request { cluster: "c_2".parse().unwrap(), ..good.clone() }), "no cluster with this id and secret"),
        (line(&request("x9", Want::Engine)), "x9 is not an instance of the cluster"),
        ("{}\n".into(), "not a request"),
        (" ".repeat(LONGEST_LINE), "longer than 4096 bytes"),
        (String::new(), "did not come in time"),
    ] {
        assert_refused(&rig, &text, cause).await;
    }
    assert_eq!(rig.world().calls, []);
    rig.set("w0", stopped(Service::Nothing));
    rig.publish().await;
    assert_refused(&rig, &line(&request("w0", Want::Engine)), "w0 is not running").await;
}

#[tokio::test]
async fn a_backup_or_the_reason_for_none_comes_from_the_fleet_manager() {
    let rig = rig_with_writer().await;
    assert_refused(&rig, &line(&request("w0", Want::Backup)), "it is not being restored").await;
    let backup = "tide".repeat(1 << 18);
    rig.world().backup = Some(backup.clone());
    assert!(hear_all(connected(&rig, &request("w0", Want::Backup)).await).await == backup);
}

#[tokio::test]
async fn a_clusters_calls_are_bounded() {
    let (rig, engine) = (rig_with_writer().await, request("w0", Want::Engine));
    let mut open = Vec::new();
    for _ in 0..MOST_FOR_A_CLUSTER {
        open.push(connected(&rig, &engine).await);
    }
    assert_refused(&rig, &line(&engine), "128 calls open").await;
    open.clear();
    rig.wait_for_gauge("switchboard", 0).await;
    connected(&rig, &engine).await;
}

#[tokio::test]
async fn callers_that_say_nothing_are_bounded() {
    let rig = rig_with_writer().await;
    let dial = |_| std::net::TcpStream::connect(rig.report().switchboard.address).unwrap();
    let silent: Vec<_> = (0..MOST_STRANGERS_EACH).map(dial).collect();
    assert_refused(&rig, "", "too many callers").await;
    drop(silent);
    eventually("room", async || say(&rig, &line(&request("w0", Want::Engine))).await.0 == Answer::Connected).await;
}

#[tokio::test]
async fn each_gateway_of_a_machine_takes_a_port_for_guests() {
    let own = Ipv4Addr::new(127, 79, std::process::id().to_le_bytes()[0], 1);
    let kept = listen_on_a_guests_port(own, Some(5530)).unwrap();
    assert_eq!(kept.local_addr().unwrap().port(), 5530);
    let others: Vec<_> = GUESTS_PORTS.map_while(|_| listen_on_a_guests_port(own, Some(5530)).ok()).collect();
    assert_eq!(others.len(), 15);
    assert!(listen_on_a_guests_port(own, None).unwrap_err().to_string().contains("5520 to 5535 are all in use"));
}
