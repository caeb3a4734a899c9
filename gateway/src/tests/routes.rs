use tidepool_model::protocol::Known;

use super::fleet::TERM;
use super::rig::*;

#[tokio::test]
async fn a_change_leaves_other_routes_alone_and_a_port_can_pass_to_another_cluster() {
    let mut rig = Rig::with_writer().await;
    let mut session = greeted(rig.writer_port().await, "w0").await;
    let first = Route { reader_port: None, ..rig.route.clone() };
    rig.route.targets.clear();
    rig.set("x0", running("x0", Service::Writes).await);
    let port = rig.route.reader_port.unwrap();
    let second =
        Route { cluster: "c_2".parse().unwrap(), port, reader_port: None, writer: id("x0"), ..rig.route.clone() };
    rig.publish_routes(vec![second, first.clone()]).await;
    greeted(rig.reader_port().await, "x0").await;
    assert_eq!((rig.report().listening, rig.report().failed), (2, Vec::new()));

    rig.publish_routes(vec![first]).await;
    let address = (rig.settings.gateway.bind, port);
    eventually("its port to close", async || TcpStream::connect(address).await.is_err()).await;
    assert_echoes(&mut session).await;
    assert_eq!(rig.report().listening, 1);
}

#[tokio::test]
async fn after_a_start_it_asks_for_all_routes_and_drops_those_that_have_gone() {
    let mut rig = Rig::with_writer().await;
    let path = rig.dir.path().join("gateway.json");
    eventually("the route to be stored", async || std::fs::read_to_string(&path).is_ok_and(|it| it.contains("w0")))
        .await;
    rig.world().fleet_is_down = true;
    rig.restart().await;
    let session = greeted(rig.writer_port().await, "w0").await;
    rig.world().polls.clear();
    rig.fleet.publish(Vec::new());
    rig.world().fleet_is_down = false;
    assert_eq!(hear_all(session).await, "");
    assert_eq!(rig.world().polls[0], Known { term: TERM, version: String::new() });
}

#[tokio::test]
async fn a_port_that_cannot_serve_is_reported_until_it_can() {
    let mut rig = Rig::patient(EngineKind::MariaDb).await;
    let squatter = TcpListener::bind((rig.settings.gateway.bind, rig.route.port)).await.unwrap();
    rig.route.via = vec![[127, 0, 0, 9].into()];
    rig.publish().await;
    let error = |port| rig.report().failed.into_iter().find(|it| it.port == port).unwrap().error;
    assert!(error(rig.route.port).contains("already in use"));
    assert!(error(rig.route.reader_port.unwrap()).contains("host.driver"));
    assert_eq!(rig.report().listening, 0);

    drop(squatter);
    rig.route.via.clear();
    rig.publish().await;
    eventually("both ports", async || (rig.report().listening, rig.report().failed.len()) == (2, 0)).await;
}

#[tokio::test]
async fn an_agent_is_connected_to_before_any_client_comes() {
    let rig = Rig::with_writer().await;
    eventually("a connection to the agent", async || rig.world().is_agent_warmed).await;
    assert_eq!(rig.world().calls, []);
}

#[tokio::test]
async fn no_client_is_sent_to_an_address_that_has_passed_to_another_host() {
    let mut rig = Rig::new(EngineKind::MariaDb, Span::seconds(1)).await;
    rig.set("w0", running("w0", Service::Writes).await).agent.as_mut().unwrap().host = "host-2".parse().unwrap();
    rig.publish().await;
    // On a busy machine the first calls may time out before any certificate is seen.
    eventually("a refusal", async || hear(&mut rig.writer_port().await, 2).await != "w0").await;
    rig.wait_for_metric("agent_calls_total{outcome=\"another_host\"}").await;
    assert_eq!(rig.world().calls, []);
}

#[tokio::test]
async fn a_gateway_that_is_cut_off_serves_until_a_reader_turns_out_to_be_a_writer() {
    let mut rig = Rig::with_writer().await;
    let reader = running("r1", Service::Reads).await;
    rig.set("r1", reader.clone());
    rig.publish().await;
    rig.wait_for_metric("cut_off 0").await;
    rig.world().fleet_is_down = true;
    rig.wait_for_metric("cut_off 1").await;
    greeted(rig.writer_port().await, "w0").await;
    assert_eq!(rig.causes("r1"), []);

    rig.world().reaches.insert(id("r1"), Reach { service: Service::Writes, ..reader });
    let mut held = None;
    eventually("a client to be held", async || {
        let (client, asked) = (held.insert(rig.writer_port().await), rig.causes("w0").len());
        tokio::select! {
            _ = client.read_u8() => false,
            () = eventually("repeated calls", async || rig.causes("w0").len() > asked + 5) => true,
        }
    })
    .await;

    rig.route.writer = id("r1");
    rig.route.targets.remove(0);
    rig.world().fleet_is_down = false;
    rig.publish().await;
    greeted(held.unwrap(), "r1").await;
}
