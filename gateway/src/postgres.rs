//! The start of a PostgreSQL connection. Its client speaks first, so its first packet is kept until an engine answers.
//! TLS ends in the engine. The gateway speaks it only to refuse, since clients ignore an error that comes before it.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tidepool_model::EngineKind;
use tidepool_model::protocol::charter::TlsIdentity;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use crate::cluster::{Cluster, Side, View};
use crate::connection::{Client, Greeting, count};
use crate::refusal::Refusal;

const CANCEL_REQUEST: u32 = 80_877_102;
const SSL_REQUEST: u32 = 80_877_103;
const GSSENC_REQUEST: u32 = 80_877_104;
const TLS_HANDSHAKE: u8 = 0x16;
/// The engine's own limit.
const LONGEST_PACKET: usize = 10_004;
const CANNOT_CONNECT_NOW: &[u8] = b"C57P03";
/// For each of a client's first packets, for a refusal, and for a cancel.
const NEGOTIATION_DEADLINE: Duration = Duration::from_secs(10);

enum Opening {
    Startup(Vec<u8>),
    Cancel(Vec<u8>),
    SslRequest,
    GssRequest,
    /// A handshake with no request before it, none of which has been read.
    DirectTls,
    Unknown,
}

async fn read_packet(from: &mut (impl AsyncRead + Unpin)) -> io::Result<Opening> {
    let length = from.read_u32().await?;
    if !(8..=LONGEST_PACKET).contains(&(length as usize)) {
        return Ok(Opening::Unknown);
    }
    let mut packet = length.to_be_bytes().to_vec();
    packet.resize(length as usize, 0);
    from.read_exact(&mut packet[4..]).await?;
    Ok(match u32::from_be_bytes([packet[4], packet[5], packet[6], packet[7]]) {
        CANCEL_REQUEST => Opening::Cancel(packet),
        SSL_REQUEST => Opening::SslRequest,
        GSSENC_REQUEST => Opening::GssRequest,
        _ => Opening::Startup(packet),
    })
}

async fn read_opening(client: &mut TcpStream) -> io::Result<Opening> {
    let mut first = [0];
    client.peek(&mut first).await?;
    if first == [TLS_HANDSHAKE] { Ok(Opening::DirectTls) } else { read_packet(client).await }
}

impl Greeting for Opening {
    async fn exchange(&self, engine: &mut TcpStream) -> io::Result<Option<Vec<u8>>> {
        match self {
            Self::SslRequest => {
                engine.write_all([8, SSL_REQUEST].map(u32::to_be_bytes).as_flattened()).await?;
                Ok(Some(vec![engine.read_u8().await?]))
            }
            Self::Startup(packet) => {
                engine.write_all(packet).await?;
                let mut said = vec![0; 5];
                engine.read_exact(&mut said).await?;
                let length = u32::from_be_bytes([said[1], said[2], said[3], said[4]]) as usize;
                if said[0] != b'E' || !(4..=LONGEST_PACKET).contains(&length) {
                    return Ok(Some(said));
                }
                said.resize(1 + length, 0);
                engine.read_exact(&mut said[5..]).await?;
                let is_too_early = said[5..].split(|byte| *byte == 0).any(|field| field == CANNOT_CONNECT_NOW);
                Ok((!is_too_early).then_some(said))
            }
            // An engine before 17 closes on a direct handshake, and would on each replay.
            _ => Ok(Some(Vec::new())),
        }
    }
}

pub async fn serve(mut client: Client) {
    let cluster = client.cluster.clone();
    // The view is taken now, since a cluster that is deleted meanwhile has no identity to say so with.
    let (limit, view) = (cluster.settings.max_held, cluster.view());
    // A client may ask for each of two kinds of encryption before it starts up.
    for _ in 0..3 {
        let Some(negotiating) = cluster.negotiating.enter_below(limit) else {
            return client.refuse(&Refusal::TooManyHeld(limit)).await;
        };
        let Ok(Ok(opening)) = timeout(NEGOTIATION_DEADLINE, read_opening(&mut client.stream)).await else {
            return count("abandoned");
        };
        match &opening {
            Opening::Unknown => break,
            Opening::Cancel(packet) => return cancel(&cluster, client.side, packet).await,
            Opening::GssRequest => {}
            Opening::Startup(_) | Opening::SslRequest | Opening::DirectTls => {
                drop(negotiating);
                match client.hold(&opening).await {
                    // What follows is in the clear, and may be a cancel for another engine.
                    Ok(Some(greeted)) if greeted.said == b"N" => {}
                    Ok(Some(greeted)) => return client.pass_through(greeted).await,
                    Ok(None) => return count("abandoned"),
                    Err(refusal) => return refuse(client, &opening, view.as_deref(), &refusal).await,
                }
            }
        }
        if client.stream.write_all(b"N").await.is_err() {
            return count("abandoned");
        }
    }
    client.refuse(&Refusal::NotPostgres).await;
}

/// Only the engine that has the session knows its key, and the others ignore it. The client waits for the close.
async fn cancel(cluster: &Cluster, side: Side, packet: &[u8]) {
    count("cancel");
    let Some(view) = cluster.view() else { return };
    let mut deliveries = JoinSet::new();
    for lease in view.leases.iter().filter(|lease| side == Side::Reader || lease.instance == view.route.writer) {
        let (lease, dialer, packet) = (lease.clone(), cluster.dialer.clone(), packet.to_vec());
        deliveries.spawn(async move {
            let mut engine = dialer.connect(lease.look().await.addresses?.engine).await.ok()?;
            engine.write_all(&packet).await.ok()?;
            engine.read(&mut [0]).await.ok()
        });
    }
    timeout(NEGOTIATION_DEADLINE, deliveries.join_all()).await.ok();
}

async fn refuse(mut client: Client, opening: &Opening, view: Option<&View>, refusal: &Refusal) {
    let cluster = client.cluster.clone();
    let negotiating = cluster.negotiating.enter_below(cluster.settings.max_held);
    if negotiating.is_none() || matches!(opening, Opening::Startup(_)) {
        return client.refuse(refusal).await;
    }
    client.note(refusal);
    let tls = view.and_then(|view| view.route.identity.as_ref()).and_then(|identity| {
        acceptor(identity).inspect_err(|error| tracing::warn!(cluster = %cluster.id, %error, "cannot use TLS")).ok()
    });
    let Client { mut stream, side, .. } = client;
    let telling = async {
        if matches!(opening, Opening::SslRequest) {
            stream.write_all(if tls.is_some() { b"S" } else { b"N" }).await?;
        }
        match tls {
            Some(tls) => answer(tls.accept(stream).await?, &cluster, side, refusal).await,
            None => answer(stream, &cluster, side, refusal).await,
        }
    };
    timeout(NEGOTIATION_DEADLINE, telling).await.ok();
}

/// Only now does it show whether the client came to cancel, which is never refused.
async fn answer(
    mut client: impl AsyncRead + AsyncWrite + Unpin,
    cluster: &Cluster,
    side: Side,
    refusal: &Refusal,
) -> io::Result<()> {
    match read_packet(&mut client).await? {
        Opening::Cancel(packet) => cancel(cluster, side, &packet).await,
        _ => client.write_all(&refusal.packet(EngineKind::Postgres)).await?,
    }
    client.shutdown().await
}

fn acceptor(identity: &TlsIdentity) -> Result<TlsAcceptor, Box<dyn std::error::Error>> {
    let chain = CertificateDer::pem_slice_iter(identity.certificate.as_bytes()).collect::<Result<_, _>>()?;
    let mut config = ServerConfig::builder_with_provider(tidepool_platform::trust::provider())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, PrivateKeyDer::from_pem_slice(identity.key.as_bytes())?)?;
    config.alpn_protocols = vec![b"postgresql".to_vec()];
    Ok(Arc::new(config).into())
}
