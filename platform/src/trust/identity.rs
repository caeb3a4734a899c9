//! A part's certificate, and the TLS that it speaks with it.

use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{ResolvesClientCert, Resumption, WebPkiServerVerifier};
use rustls::crypto::CryptoProvider;
use rustls::crypto::ring::kx_group;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::{ClientHello, ResolvesServerCert, WebPkiClientVerifier};
use rustls::sign::CertifiedKey;
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, ServerConfig, SignatureScheme};

use super::{HTTP, Name, PARTS_PROTOCOL};
use crate::lock;

const CONNECT_DEADLINE: Duration = Duration::from_secs(5);
/// Less than a listener waits for the next request, so that it is never the one to close.
const LONGEST_IDLE: Duration = Duration::from_secs(40);

/// It has no post-quantum key exchange.
#[expect(deprecated, reason = "aws-lc-rs, which rustls prefers, would need cmake to build")]
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

pub(super) fn certificates(pem: &str) -> io::Result<Vec<CertificateDer<'static>>> {
    let found = CertificateDer::pem_slice_iter(pem.trim_start_matches('\u{feff}').as_bytes());
    let found: Vec<_> = found.collect::<Result<_, _>>().map_err(io::Error::other)?;
    if found.is_empty() { Err(io::Error::other("it holds no certificate in PEM")) } else { Ok(found) }
}

pub(super) fn roots(pem: &str) -> io::Result<Arc<RootCertStore>> {
    let mut roots = RootCertStore::empty();
    certificates(pem)?.into_iter().try_for_each(|certificate| roots.add(certificate)).map_err(io::Error::other)?;
    Ok(Arc::new(roots))
}

/// A certificate and its key. They can be replaced while they are in use.
#[derive(Debug)]
pub struct Keys(Mutex<Arc<CertifiedKey>>);

impl Keys {
    pub fn from_pem(chain: &str, key: &str) -> io::Result<Self> {
        let key = PrivateKeyDer::from_pem_slice(key.trim_start_matches('\u{feff}').as_bytes());
        let key = key.map_err(|_| io::Error::other("the key is not a private key in PEM, without a passphrase"))?;
        let keys = CertifiedKey::from_der(certificates(chain)?, key, &provider());
        Ok(Self(Arc::new(keys.map_err(|error| io::Error::other(format!("the key does not fit: {error}")))?).into()))
    }

    pub fn replace(&self, other: Self) {
        *lock(&self.0) = other.present();
    }

    fn present(&self) -> Arc<CertifiedKey> {
        lock(&self.0).clone()
    }

    /// For people and their tools.
    pub(super) fn public_server(self: Arc<Self>) -> io::Result<ServerConfig> {
        let builder = ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
        let mut config = builder.map_err(io::Error::other)?.with_no_client_auth().with_cert_resolver(self);
        config.alpn_protocols = vec![HTTP.into()];
        Ok(config)
    }
}

impl ResolvesServerCert for Keys {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(self.present())
    }
}

impl ResolvesClientCert for Keys {
    fn resolve(&self, _: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        Some(self.present())
    }

    fn has_certs(&self) -> bool {
        true
    }
}

#[derive(Clone)]
pub struct Identity {
    roots: Arc<RootCertStore>,
    pub keys: Arc<Keys>,
}

impl Identity {
    pub fn new(authority: &str, keys: Keys) -> io::Result<Self> {
        Ok(Self { roots: roots(authority)?, keys: Arc::new(keys) })
    }

    /// It speaks only to a part that has this name, at whatever `https://` address.
    pub fn client(&self, expected: Name<'_>) -> io::Result<reqwest::Client> {
        http_client(self.client_tls(expected)?)
    }

    pub fn client_tls(&self, expected: Name<'_>) -> io::Result<ClientConfig> {
        parts_tls(Arc::new(ByName::new(self.roots.clone(), expected)?), Some(self.keys.clone()))
    }

    /// A part that has yet to join has no certificate, so each route says whom it serves.
    pub(super) fn parts_server(&self) -> io::Result<ServerConfig> {
        let verifier = WebPkiClientVerifier::builder_with_provider(self.roots.clone(), provider());
        let verifier = verifier.allow_unauthenticated().build().map_err(io::Error::other)?;
        let builder =
            ServerConfig::builder_with_provider(provider()).with_protocol_versions(&[&rustls::version::TLS13]);
        let builder = builder.map_err(io::Error::other)?.with_client_cert_verifier(verifier);
        let mut config = builder.with_cert_resolver(self.keys.clone());
        // A resumed session would outlast its certificate.
        (config.alpn_protocols, config.send_tls13_tickets) = (vec![HTTP.into()], 0);
        Ok(config)
    }
}

pub(super) fn parts_tls(verifier: Arc<dyn ServerCertVerifier>, keys: Option<Arc<Keys>>) -> io::Result<ClientConfig> {
    // It is as strong as the parts' keys. A listener takes P-384 whenever that is offered, at several times the cost.
    let provider = Arc::new(CryptoProvider { kx_groups: vec![kx_group::X25519], ..Arc::unwrap_or_clone(provider()) });
    let builder = ClientConfig::builder_with_provider(provider).with_protocol_versions(&[&rustls::version::TLS13]);
    let builder = builder.map_err(io::Error::other)?.dangerous().with_custom_certificate_verifier(verifier);
    let mut config = match keys {
        Some(keys) => builder.with_client_cert_resolver(keys),
        None => builder.with_no_client_auth(),
    };
    (config.alpn_protocols, config.resumption) = (vec![PARTS_PROTOCOL.into(), HTTP.into()], Resumption::disabled());
    Ok(config)
}

/// No proxy should see the fleet's own traffic.
pub(super) fn http_client(tls: ClientConfig) -> io::Result<reqwest::Client> {
    let builder = reqwest::Client::builder().no_proxy().https_only(true).tls_backend_preconfigured(tls);
    let builder = builder.redirect(reqwest::redirect::Policy::none()).pool_idle_timeout(LONGEST_IDLE);
    builder.connect_timeout(CONNECT_DEADLINE).build().map_err(io::Error::other)
}

/// Checks for one of the fleet's names, in place of the address that was dialled.
#[derive(Debug)]
pub(super) struct ByName {
    verifier: Arc<WebPkiServerVerifier>,
    name: ServerName<'static>,
}

impl ByName {
    fn new(roots: Arc<RootCertStore>, name: Name<'_>) -> io::Result<Self> {
        let verifier = WebPkiServerVerifier::builder_with_provider(roots, provider()).build();
        Ok(Self { verifier: verifier.map_err(io::Error::other)?, name: name.for_tls()? })
    }

    pub fn under(authority: &str, name: Name<'_>) -> io::Result<Self> {
        Self::new(roots(authority)?, name)
    }
}

impl ServerCertVerifier for ByName {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        self.verifier.verify_server_cert(leaf, intermediates, &self.name, ocsp, now)
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.verifier.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.verifier.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.verifier.supported_verify_schemes()
    }
}
