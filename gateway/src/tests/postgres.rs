use std::sync::{Arc, Mutex};

use rustls::{ClientConfig, RootCertStore};
use tidepool_model::protocol::charter::TlsIdentity;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use super::rig::*;

const STARTUP: &[u8] = b"\0\0\0\x12\0\x03\0\0user\0app\0\0";
const SSL_REQUEST: &[u8] = b"\0\0\0\x08\x04\xd2\x16\x2f";
const GSSENC_REQUEST: &[u8] = b"\0\0\0\x08\x04\xd2\x16\x30";
const CANCEL: &[u8] = b"\0\0\0\x10\x04\xd2\x16\x2e.pid.key";
const WELCOME: &str = "R\0\0\0\x08\0\0\0\0";
const STARTING_UP: &str = "E\0\0\0\x14SFATAL\0C57P03\0M\0";
const NO_SUCH_ROLE: &str = "E\0\0\0\x14SFATAL\0C28000\0M\0";

type Packets = Arc<Mutex<Vec<Vec<u8>>>>;

/// It notes each first packet. Its nth connection gets the nth answer, or the last, and is closed if that is empty.
async fn engine(service: Service, answers: &'static [&'static str]) -> (Reach, Packets) {
    let packets = Packets::default();
    let noted = packets.clone();
    let address = mock(move |mut stream| {
        let noted = noted.clone();
        async move {
            let length = stream.read_u32().await.unwrap();
            let mut rest = vec![0; length as usize - 4];
            stream.read_exact(&mut rest).await.unwrap();
            let packet = [&length.to_be_bytes()[..], &rest].concat();
            let answer = answers[lock(&noted).len().min(answers.len() - 1)];
            lock(&noted).push(packet.clone());
            if !answer.is_empty() && packet != CANCEL {
                greet_and_echo(stream, answer.into()).await;
            }
        }
    });
    let address = address.await;
    (Reach { addresses: Some(Addresses { engine: address, manager: address }), service }, packets)
}

async fn rig_with_writer(service: Service, answers: &'static [&'static str]) -> (Rig, Packets) {
    let (mut rig, (reach, packets)) = (Rig::patient(EngineKind::Postgres).await, engine(service, answers).await);
    rig.set("w0", reach);
    rig.publish().await;
    (rig, packets)
}

async fn sending(mut stream: TcpStream, packet: &[u8]) -> TcpStream {
    stream.write_all(packet).await.unwrap();
    stream
}

/// Gives the route an identity, and a client that verifies it.
async fn secure(rig: &mut Rig) -> TlsConnector {
    let made = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    rig.route.identity = Some(TlsIdentity { certificate: made.cert.pem(), key: made.signing_key.serialize_pem() });
    rig.publish().await;
    let mut roots = RootCertStore::empty();
    roots.add(made.cert.der().clone()).unwrap();
    let config = ClientConfig::builder_with_provider(tidepool_platform::trust::provider());
    Arc::new(config.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots).with_no_client_auth())
        .into()
}

async fn over_tls(tls: &TlsConnector, stream: TcpStream, packet: &[u8]) -> TlsStream<TcpStream> {
    let mut stream = tls.connect("localhost".try_into().unwrap(), stream).await.unwrap();
    stream.write_all(packet).await.unwrap();
    stream
}

async fn asking_for_tls(rig: &Rig) -> TcpStream {
    let mut stream = sending(rig.writer_port().await, SSL_REQUEST).await;
    assert_eq!(hear(&mut stream, 1).await, "S");
    stream
}

async fn assert_refused(mut client: impl AsyncRead + Unpin, sqlstate: &str, cause: &str) {
    assert_eq!(hear(&mut client, 1).await, "E");
    let length = client.read_u32().await.unwrap() as usize;
    let fields = hear_all(client).await;
    assert_eq!(length, fields.len() + 4);
    assert!(fields.contains(&format!("\0C{sqlstate}\0")) && fields.contains(cause), "{fields}");
}

#[tokio::test]
async fn the_startup_packet_is_sent_again_until_an_engine_takes_it() {
    let (rig, packets) = rig_with_writer(Service::Writes, &["", STARTING_UP, WELCOME]).await;
    let mut client = sending(rig.writer_port().await, STARTUP).await;
    assert_eq!(hear(&mut client, WELCOME.len()).await, WELCOME);
    assert_echoes(&mut client).await;
    assert_eq!(*lock(&packets), [STARTUP; 3]);
}

#[tokio::test]
async fn any_other_error_is_the_clients() {
    let (rig, _) = rig_with_writer(Service::Writes, &[NO_SUCH_ROLE, WELCOME]).await;
    let mut client = sending(rig.writer_port().await, STARTUP).await;
    assert_eq!(hear(&mut client, NO_SUCH_ROLE.len()).await, NO_SUCH_ROLE);
}

#[tokio::test]
async fn gss_is_declined_and_tls_is_left_to_the_engine() {
    let (rig, packets) = rig_with_writer(Service::Writes, &["", "S"]).await;
    let mut client = sending(rig.writer_port().await, GSSENC_REQUEST).await;
    assert_eq!(hear(&mut client, 1).await, "N");
    let mut client = sending(client, SSL_REQUEST).await;
    assert_eq!(hear(&mut client, 1).await, "S");
    assert_echoes(&mut client).await;
    assert_eq!(*lock(&packets), [SSL_REQUEST; 2]);
}

#[tokio::test]
async fn a_cancel_reaches_every_awake_candidate_and_wakes_nothing() {
    let (mut rig, writer) = rig_with_writer(Service::Writes, &[WELCOME]).await;
    let (serving, lagging) = (engine(Service::Reads, &[WELCOME]).await, engine(Service::Nothing, &[WELCOME]).await);
    rig.set("r1", serving.0);
    rig.set("r2", lagging.0);
    rig.set("r3", stopped(Service::Paused));
    rig.route.holds = true;
    rig.publish().await;
    let received = || [&writer, &serving.1, &lagging.1].map(|packets| lock(packets).clone());

    assert_eq!(hear_all(sending(rig.reader_port().await, CANCEL).await).await, "");
    assert_eq!(received(), [[CANCEL]; 3]);
    assert_eq!(hear_all(sending(rig.writer_port().await, CANCEL).await).await, "");
    assert_eq!(received().map(|packets| packets.len()), [2, 1, 1]);
    assert!(rig.world().calls.iter().all(|(_, call)| call.cause.is_none()));
}

#[tokio::test]
async fn a_cancel_after_a_declined_request_for_tls_reaches_them_too() {
    let (mut rig, writer) = rig_with_writer(Service::Writes, &["N"]).await;
    let (reach, reader) = engine(Service::Reads, &["N"]).await;
    rig.set("r1", reach);
    rig.publish().await;
    let mut client = sending(rig.reader_port().await, SSL_REQUEST).await;
    assert_eq!(hear(&mut client, 1).await, "N");
    assert_eq!(hear_all(sending(client, CANCEL).await).await, "");
    assert_eq!(*lock(&writer), [CANCEL]);
    assert_eq!(*lock(&reader), [SSL_REQUEST, CANCEL]);
}

#[tokio::test]
async fn a_refusal_comes_as_the_client_asked_and_a_cancel_still_passes() {
    let (mut rig, packets) = rig_with_writer(Service::Full(Bytes::gib(2)), &[WELCOME]).await;
    let cause = "storage limit of 2.0 GiB";
    assert_refused(sending(rig.writer_port().await, STARTUP).await, "53100", cause).await;
    let mut declined = sending(rig.writer_port().await, SSL_REQUEST).await;
    assert_eq!(hear(&mut declined, 1).await, "N");
    assert_refused(sending(declined, STARTUP).await, "53100", cause).await;

    let tls = secure(&mut rig).await;
    assert_refused(over_tls(&tls, asking_for_tls(&rig).await, STARTUP).await, "53100", cause).await;
    assert_refused(over_tls(&tls, rig.writer_port().await, STARTUP).await, "53100", cause).await;
    assert_eq!(hear_all(over_tls(&tls, asking_for_tls(&rig).await, CANCEL).await).await, "");
    assert_eq!(*lock(&packets), [CANCEL]);
}

#[tokio::test]
async fn past_the_deadline_a_client_is_told_why() {
    let mut rig = Rig::new(EngineKind::Postgres, Span::seconds(1)).await;
    rig.set("w0", stopped(Service::Nothing));
    rig.publish().await;
    assert_refused(sending(rig.writer_port().await, STARTUP).await, "57P03", "available within 1s").await;
}

#[tokio::test]
async fn another_protocol_is_refused_and_wakes_nothing() {
    let (rig, _) = rig_with_writer(Service::Writes, &[WELCOME]).await;
    assert_refused(sending(rig.writer_port().await, b"GET ").await, "08P01", "a PostgreSQL endpoint").await;
    assert_eq!(rig.world().calls, []);
}
