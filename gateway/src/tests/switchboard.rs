use std::io::{self, Write};
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use tidepool_model::protocol::switchboard::{Answer, GUESTS_PORTS, LONGEST_LINE, Request, Want};
use tidepool_platform::secret;
use tidepool_platform::switchboard::{Key, Line, dial, receive, receive_async, send};
use tokio::task::spawn_blocking;

use super::rig::*;
use crate::dialer::listen_on_a_guests_port;
use crate::switchboard::{MOST_FOR_A_CLUSTER, MOST_STRANGERS_EACH};

const LONG: Duration = Duration::from_secs(60);

type Secured = tokio_rustls::client::TlsStream<TcpStream>;

fn request(instance: &str, want: Want) -> Request {
    Request { cluster: "c_1".parse().unwrap(), secret: SECRET.into(), instance: id(instance), want }
}

fn line(request: &Request) -> String {
    serde_json::to_string(request).unwrap() + "\n"
}

/// An instance manager with this secret. It blocks, as a real one does.
async fn manager(secret: &'static str, serve: fn(&Line, Request) -> io::Result<()>) -> SocketAddr {
    mock(move |stream| async move {
        let socket = stream.into_std().unwrap();
        std::thread::spawn(move || {
            socket.set_nonblocking(false)?;
            let line = Line::accept(socket, &Key::of_manager(secret)?, LONG)?;
            serve(&line, receive(&line)?)
        });
    })
    .await
}

/// Greets with the instance that was asked for, and says "end" once its caller has no more to say.
fn name_and_echo(mut line: &Line, request: Request) -> io::Result<()> {
    send(line, &Answer::Connected)?;
    line.write_all(request.instance.as_str().as_bytes())?;
    io::copy(&mut &*line, &mut line)?;
    line.write_all(b"end")
}

async fn managed_at(manager: SocketAddr, service: Service) -> Reach {
    let reach = running("w0", service).await;
    Reach { addresses: reach.addresses.map(|it| Addresses { manager, ..it }), ..reach }
}

async fn managed(service: Service) -> Reach {
    managed_at(manager(SECRET, name_and_echo).await, service).await
}

async fn plain(rig: &Rig) -> TcpStream {
    let address = rig.report().switchboard.address;
    TcpStream::connect(address).await.unwrap()
}

async fn secured(rig: &Rig) -> io::Result<Secured> {
    Key::of_gateway(&secret::hash(SECRET))?.connect(plain(rig).await, &"c_1".parse().unwrap()).await
}

async fn say(rig: &Rig, text: &str) -> (Answer, Secured) {
    let mut stream = secured(rig).await.unwrap();
    stream.write_all(text.as_bytes()).await.unwrap();
    (tokio::time::timeout(LONG, receive_async(&mut stream)).await.unwrap().unwrap(), stream)
}

async fn connected(rig: &Rig, request: &Request) -> Secured {
    let (answer, stream) = say(rig, &line(request)).await;
    assert_eq!(answer, Answer::Connected);
    stream
}

async fn assert_refused(rig: &Rig, text: &str, cause: &str) {
    let (answer, _) = say(rig, text).await;
    assert!(matches!(&answer, Answer::Refused(said) if said.contains(cause)), "{answer:?}");
}

/// All that a real caller is sent.
async fn dialled(rig: &Rig, request: Request) -> io::Result<String> {
    let address = rig.report().switchboard.address;
    spawn_blocking(move || io::read_to_string(dial(&[address], &request, LONG)?.unwrap())).await.unwrap()
}

async fn rig_with(writer: Reach) -> Rig {
    let mut rig = Rig::patient(EngineKind::MariaDb).await;
    rig.set("w0", writer);
    rig.publish().await;
    rig
}

async fn rig_with_writer() -> Rig {
    rig_with(managed(Service::Writes).await).await
}

#[tokio::test]
async fn a_detached_writer_is_reached_until_it_leaves_the_route() {
    let mut rig = Rig::patient(EngineKind::MariaDb).await;
    rig.set("w0", managed(Service::Nothing).await);
    rig.route.holds = true;
    rig.publish().await;
    let mut engine = connected(&rig, &request("w0", Want::Engine)).await;
    let mut pulses = connected(&rig, &request("w0", Want::Pulses)).await;
    assert_eq!([hear(&mut engine, 2).await, hear(&mut pulses, 2).await], ["w0", "w0"]);
    assert_eq!(rig.causes("w0"), []);

    rig.set("r1", managed(Service::Writes).await);
    (rig.route.holds, rig.route.writer) = (false, id("r1"));
    rig.publish().await;
    engine.write_all(b"ping").await.unwrap();
    assert_eq!(hear(&mut engine, 4).await, "ping");
    rig.route.targets.remove(0);
    rig.publish().await;
    assert_eq!([hear_all(engine).await, hear_all(pulses).await], ["", ""]);
}

#[tokio::test]
async fn a_call_that_is_closed_one_way_goes_on_the_other() {
    let rig = rig_with_writer().await;
    let mut engine = connected(&rig, &request("w0", Want::Engine)).await;
    engine.write_all(b" ping ").await.unwrap();
    engine.shutdown().await.unwrap();
    assert_eq!(hear_all(engine).await, "w0 ping end");
}

#[tokio::test]
async fn all_that_a_manager_sent_before_it_closed_arrives() {
    let send_and_close: fn(&Line, Request) -> _ =
        |mut line, _| send(line, &Answer::Connected).and_then(|()| line.write_all("tide".repeat(1 << 21).as_bytes()));
    let rig = rig_with(managed_at(manager(SECRET, send_and_close).await, Service::Writes).await).await;
    assert!(dialled(&rig, request("w0", Want::Snapshot)).await.unwrap() == "tide".repeat(1 << 21));
}

#[tokio::test]
async fn only_a_manager_with_the_secret_is_called_and_its_successor_is_found() {
    let rig = rig_with(managed_at(manager("another", name_and_echo).await, Service::Writes).await).await;
    let engine = request("w0", Want::Engine);
    assert_refused(&rig, &line(&engine), "cannot reach w0: invalid peer certificate").await;

    let refusing = manager(SECRET, |line, _| send(line, &Answer::Refused("its engine is restarting".into()))).await;
    let (refusing, serving) = (managed_at(refusing, Service::Writes).await, managed(Service::Writes).await);
    // Only its agent knows.
    rig.world().reaches.insert(id("w0"), refusing);
    let is_passed_on = |answer| answer == Answer::Refused("cannot reach w0: its engine is restarting".into());
    eventually("its refusal", async || is_passed_on(say(&rig, &line(&engine)).await.0)).await;
    rig.world().reaches.insert(id("w0"), serving);
    eventually("the next manager", async || say(&rig, &line(&engine)).await.0 == Answer::Connected).await;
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
    let (rig, awake) = (rig_with(stopped(Service::Paused)).await, managed(Service::Writes).await);
    rig.world().once_woken.insert(id("w0"), awake);
    for want in [Want::Engine, Want::Pulses] {
        assert_eq!(say(&rig, &line(&request("w0", want))).await.0, Answer::Paused);
    }
    assert_eq!(rig.causes("w0"), []);
    assert_eq!(hear(&mut connected(&rig, &request("w0", Want::Snapshot)).await, 2).await, "w0");
    assert_eq!(rig.causes("w0")[0], Cause::Snapshot);
}

#[tokio::test]
async fn a_caller_without_the_key_or_without_tls_is_told_nothing_and_reaches_no_agent() {
    let (rig, good) = (rig_with_writer().await, request("w0", Want::Snapshot));
    let unknown = Request { cluster: "c_2".parse().unwrap(), ..good.clone() };
    for bad in [Request { secret: "a guess".into(), ..good.clone() }, unknown] {
        let error = dialled(&rig, bad).await.unwrap_err().to_string();
        assert!(error.contains("no cluster with this id and secret"), "{error}");
    }
    let mut stream = plain(&rig).await;
    stream.write_all(line(&good).as_bytes()).await.unwrap();
    // At most an alert.
    assert!(hear_all(stream).await.len() <= 7);
    assert_eq!(rig.world().calls, []);
}

#[tokio::test]
async fn a_bad_request_is_told_why_and_reaches_no_agent() {
    let mut rig = rig_with_writer().await;
    let good = request("w0", Want::Snapshot);
    for (text, cause) in [
        (line(&Request { secret: secret::hash(SECRET), ..good.clone() }), "no cluster with this id and secret"),
        (line(&Request { secret: String::new(), ..request("w0", Want::Backup) }), "no cluster with this id and secret"),
        (line(&Request { cluster: "c_2".parse().unwrap(), ..good.clone() }), "for another cluster"),
        (line(&request("x9", Want::Engine)), "x9 is not an instance of the cluster"),
        ("{}\n".into(), "not a message"),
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
    assert!(dialled(&rig, request("w0", Want::Backup)).await.unwrap() == backup);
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
    let call = |_| std::net::TcpStream::connect(rig.report().switchboard.address).unwrap();
    let silent: Vec<_> = (0..MOST_STRANGERS_EACH).map(call).collect();
    assert!(secured(&rig).await.is_err());
    drop(silent);
    eventually("room", async || secured(&rig).await.is_ok()).await;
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
