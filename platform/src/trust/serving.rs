//! A part's HTTP listener. One port takes mutual TLS from parts, TLS from people, and plain text where that is safe.

use std::convert::Infallible;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::http::{StatusCode, header};
use hyper::service::Service;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use rustls::ServerConfig;
use rustls::pki_types::CertificateDer;
use rustls::server::{Acceptor, ParsedCertificate};
use tidepool_model::api::Problem;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;
use tokio_rustls::LazyConfigAcceptor;

use super::{Identity, Keys, Name, PARTS_PROTOCOL};

const TLS_HANDSHAKE: u8 = 0x16;
const GREETING_DEADLINE: Duration = Duration::from_secs(20);
/// For a request's head, counted from the end of the last answer.
const HEAD_DEADLINE: Duration = Duration::from_secs(60);
/// It is also what a connection buffers, and a fleet manager has two for each host.
const LARGEST_HEAD: usize = 16 << 10;
/// For when the process has run out of file descriptors.
const ACCEPT_RETRY: Duration = Duration::from_millis(50);

pub struct Door {
    pub identity: Identity,
    /// Shown to all but the parts, in place of the identity's own.
    pub public: Option<Arc<Keys>>,
    /// Off loopback too.
    pub allows_plain_text: bool,
}

/// Who is at the other end. Each request has it as an extension.
#[derive(Clone, Debug)]
pub struct Peer {
    pub address: SocketAddr,
    certificate: Option<Arc<CertificateDer<'static>>>,
}

impl Peer {
    /// Whether it has shown a certificate of the fleet's with this name.
    pub fn is(&self, name: Name<'_>) -> bool {
        let certificate = self.certificate.as_deref().and_then(|it| ParsedCertificate::try_from(it).ok());
        let pair = certificate.zip(name.for_tls().ok());
        pair.is_some_and(|(certificate, name)| rustls::client::verify_server_name(&certificate, &name).is_ok())
    }
}

struct Listening {
    for_parts: Arc<ServerConfig>,
    for_people: Arc<ServerConfig>,
    allows_plain_text: bool,
    router: Router,
}

/// Dropping it closes the listener. Connections that are open go on.
pub async fn serve(listener: TcpListener, door: Door, router: Router) -> io::Result<Infallible> {
    let listening = Arc::new(Listening {
        for_parts: door.identity.parts_server()?.into(),
        for_people: door.public.unwrap_or(door.identity.keys).public_server()?.into(),
        allows_plain_text: door.allows_plain_text,
        // Or else each request would build its route anew.
        router: router.with_state(()),
    });
    loop {
        match listener.accept().await {
            Ok((stream, address)) => drop(tokio::spawn(listening.clone().attend(stream, address))),
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                tokio::time::sleep(ACCEPT_RETRY).await;
            }
        }
    }
}

impl Listening {
    async fn attend(self: Arc<Self>, stream: TcpStream, address: SocketAddr) {
        if let Err(error) = self.admit(stream, address).await {
            tracing::debug!(%address, %error, "a connection failed");
        }
    }

    async fn admit(&self, stream: TcpStream, address: SocketAddr) -> io::Result<()> {
        stream.set_nodelay(true)?;
        let mut first = [0];
        timeout(HEAD_DEADLINE, stream.peek(&mut first)).await??;
        if first != [TLS_HANDSHAKE] {
            let router = plain_text_router(&self.router, stream.local_addr()?.ip(), self.allows_plain_text);
            return Box::pin(answer(stream, Peer { address, certificate: None }, router)).await;
        }
        // Boxed, so that a connection does not keep the room of its handshake.
        let greeting = Box::pin(async {
            let start = LazyConfigAcceptor::new(Acceptor::default(), stream).await?;
            let is_part = start.client_hello().alpn().is_some_and(|mut offered| offered.any(|it| it == PARTS_PROTOCOL));
            start.into_stream(if is_part { &self.for_parts } else { &self.for_people }.clone()).await.map(Box::new)
        });
        let stream = timeout(GREETING_DEADLINE, greeting).await??;
        let certificate = stream.get_ref().1.peer_certificates().and_then(<[_]>::first).cloned().map(Arc::new);
        answer(stream, Peer { address, certificate }, self.router.clone()).await
    }
}

async fn answer(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    peer: Peer,
    router: Router,
) -> io::Result<()> {
    let router = TowerToHyperService::new(router);
    let service = hyper::service::service_fn(move |mut request: hyper::Request<hyper::body::Incoming>| {
        request.extensions_mut().insert(peer.clone());
        router.call(request)
    });
    let mut http = hyper::server::conn::http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(HEAD_DEADLINE).max_buf_size(LARGEST_HEAD);
    http.serve_connection(TokioIo::new(stream), service).await.map_err(io::Error::other)
}

/// For a connection that came to the address `local`.
pub(super) fn plain_text_router(router: &Router, local: IpAddr, is_allowed: bool) -> Router {
    let is_safe = is_allowed || local.to_canonical().is_loopback();
    if is_safe { router.clone() } else { Router::new().fallback(async || needs_tls()) }
}

fn needs_tls() -> impl axum::response::IntoResponse {
    let problem = Problem {
        kind: "about:blank".into(),
        title: "Bad Request".into(),
        status: StatusCode::BAD_REQUEST.as_u16(),
        code: "tls_required".into(),
        detail: "off loopback this port takes only https://, unless network.allow_plain_text is set".into(),
    };
    let headers = [(header::CONTENT_TYPE, "application/problem+json"), (header::CONNECTION, "close")];
    (StatusCode::BAD_REQUEST, headers, axum::Json(problem))
}
