use std::os::unix::fs::PermissionsExt;

use super::rig::*;

async fn greeting(mut stream: TcpStream) -> String {
    hear(&mut stream, 2).await
}

#[tokio::test]
async fn connections_share_a_call() {
    let rig = Rig::with_writer().await;
    for _ in 0..100 {
        assert_echoes(&mut greeted(rig.writer_port().await, "w0").await).await;
    }
    assert!((1..50).contains(&rig.causes("w0").len()));
}

#[tokio::test]
async fn the_writers_port_waits_for_an_engine_that_takes_writes() {
    let mut rig = Rig::patient(EngineKind::MariaDb).await;
    rig.set("w0", running("no", Service::Reads).await);
    rig.publish().await;
    let client = rig.writer_port().await;
    eventually("repeated calls", async || rig.causes("w0").len() > 2).await;
    assert!(rig.world().calls.iter().all(|(_, call)| call.awaits_writer));
    rig.set("w0", running("w0", Service::Writes).await);
    assert_eq!(greeting(client).await, "w0");
}

#[tokio::test]
async fn a_switchover_holds_new_connections_and_cuts_the_old_writers() {
    let mut rig = Rig::with_writer().await;
    let reader = running("r1", Service::Reads).await;
    rig.set("r1", reader.clone());
    rig.publish().await;
    let mut writing = greeted(rig.writer_port().await, "w0").await;
    let mut reading = greeted(rig.reader_port().await, "r1").await;

    rig.route.holds = true;
    rig.publish().await;
    let held = rig.writer_port().await;
    rig.wait_for_gauge("held", 1).await;
    assert_echoes(&mut writing).await;

    (rig.route.holds, rig.route.writer) = (false, id("r1"));
    rig.world().reaches.insert(id("r1"), Reach { service: Service::Writes, ..reader });
    rig.publish().await;
    assert_eq!(greeting(held).await, "r1");
    assert_eq!(hear_all(writing).await, "");
    assert_echoes(&mut reading).await;
}

#[tokio::test]
async fn readers_take_turns_and_one_that_lags_gets_none() {
    let mut rig = Rig::with_writer().await;
    for (name, service) in [("r1", Service::Reads), ("r2", Service::Nothing), ("r3", Service::Reads)] {
        rig.set(name, running(name, service).await);
    }
    rig.publish().await;
    for expected in ["r1", "r3", "r1", "r3"] {
        assert_eq!(greeting(rig.reader_port().await).await, expected);
    }
}

#[tokio::test]
async fn without_a_reader_that_serves_the_writer_does() {
    let mut rig = Rig::new(EngineKind::MariaDb, Span::seconds(6)).await;
    rig.set("w0", running("w0", Service::Writes).await);
    let closes = mock(async |stream| drop(stream)).await;
    let broken = Reach { addresses: Some(Addresses { engine: closes, manager: closes }), service: Service::Reads };
    for reach in [running("r1", Service::Nothing).await, running("r1", Service::Soon).await, broken] {
        rig.set("r1", reach);
        rig.publish().await;
        assert_eq!(greeting(rig.reader_port().await).await, "w0");
    }
}

#[tokio::test]
async fn a_reader_connection_wakes_the_readers_and_the_writer() {
    let mut rig = Rig::patient(EngineKind::MariaDb).await;
    rig.pause("w0", Service::Writes).await;
    rig.world().once_woken.insert(id("w0"), stopped(Service::Soon));
    rig.pause("r1", Service::Reads).await;
    rig.publish().await;
    let client = greeted(rig.reader_port().await, "r1").await;
    let cause = Cause::Client(client.local_addr().unwrap());
    eventually("the writer to be called", async || rig.causes("w0").contains(&cause)).await;
}

#[tokio::test]
async fn a_writer_connection_wakes_only_the_readers_that_wake_with_it() {
    let mut rig = Rig::patient(EngineKind::MariaDb).await;
    rig.pause("w0", Service::Writes).await;
    rig.pause("r1", Service::Reads).await;
    rig.pause("r2", Service::Reads).await.wakes_with_cluster = true;
    rig.publish().await;
    assert_eq!(greeting(rig.writer_port().await).await, "w0");
    eventually("the companion to be called", async || rig.causes("r2").contains(&Cause::WriterAwake)).await;
    assert_eq!(rig.causes("r1"), []);
}

#[tokio::test]
async fn a_route_with_an_awake_writer_wakes_its_companion_once() {
    let mut rig = Rig::with_writer().await;
    rig.set("r1", stopped(Service::Paused)).wakes_with_cluster = true;
    for companion in ["r2", "r3"] {
        rig.set(companion, stopped(Service::Paused)).wakes_with_cluster = true;
        rig.publish().await;
        eventually("a call", async || !rig.causes(companion).is_empty() && !rig.causes("r1").is_empty()).await;
    }
    assert_eq!(rig.causes("r1"), [Cause::WriterAwake]);
    assert_eq!(rig.causes("w0"), []);
}

#[tokio::test]
async fn connections_end_with_their_instance_and_with_their_cluster() {
    let mut rig = Rig::with_writer().await;
    rig.set("r1", running("r1", Service::Reads).await);
    rig.publish().await;
    let mut writing = greeted(rig.writer_port().await, "w0").await;
    let reading = greeted(rig.reader_port().await, "r1").await;
    rig.route.targets.pop();
    rig.route.holds = true;
    rig.publish().await;
    assert_eq!(hear_all(reading).await, "");
    assert_echoes(&mut writing).await;

    let held = rig.writer_port().await;
    rig.wait_for_gauge("held", 1).await;
    rig.publish_routes(Vec::new()).await;
    assert!(hear_all(held).await.ends_with("the cluster was deleted"));
    assert_eq!(hear_all(writing).await, "");
}

#[tokio::test]
async fn a_full_cluster_names_its_limit() {
    let mut rig = Rig::patient(EngineKind::MariaDb).await;
    rig.set("w0", running("w0", Service::Full(Bytes::gib(2))).await);
    rig.publish().await;
    let mut client = rig.writer_port().await;
    let mut head = [0; 7];
    client.read_exact(&mut head).await.unwrap();
    let message = hear_all(client).await;
    assert_eq!(
        (usize::from(head[0]), head[4], u16::from_le_bytes([head[5], head[6]])),
        (message.len() + 3, 0xff, 1114)
    );
    assert!(message.contains("limit of 2.0 GiB") && message.contains("--storage-limit"), "{message}");
}

#[tokio::test]
async fn it_restarts_from_a_private_file_and_serves_with_nobody_to_ask() {
    let mut rig = Rig::with_writer().await;
    let (path, switchboard) = (rig.dir.path().join("gateway.json"), rig.report().switchboard);
    eventually("the route to be stored", async || std::fs::read_to_string(&path).is_ok_and(|it| it.contains("w0")))
        .await;
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);

    rig.world().agent_is_down = true;
    rig.world().fleet_is_down = true;
    rig.restart().await;
    assert_eq!(greeting(rig.writer_port().await).await, "w0");
    assert_eq!(rig.report().switchboard, switchboard);
    eventually("a report of no version", async || rig.report().routes.is_none()).await;
}
