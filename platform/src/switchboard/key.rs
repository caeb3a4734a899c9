//! The key that both ends of a hop derive, and that each demands of the other. It is a raw public key (RFC 7250), so it
//! needs no authority and no clock: an instance manager has no certificate, and a guest's time may be wrong.

use std::io;
use std::sync::Arc;

use ring::hmac;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{AlwaysResolvesClientRawPublicKeys, Resumption};
use rustls::crypto::{CryptoProvider, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{AlwaysResolvesServerRawPublicKeys, ClientHello, NoServerSessionStorage};
use rustls::sign::CertifiedKey;
use rustls::version::TLS13;
use rustls::{
    CertificateError, ClientConfig, ClientConnection, DigitallySignedStruct, DistinguishedName, Error,
    PeerIncompatible, ServerConfig, SignatureScheme,
};
use tidepool_model::ClusterId;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use crate::trust::provider;

/// What comes before the seed of an Ed25519 key in PKCS #8 (RFC 8410).
const BEFORE_SEED: [u8; 16] = [0x30, 0x2e, 2, 1, 0, 0x30, 5, 6, 3, 0x2b, 0x65, 0x70, 4, 0x22, 4, 0x20];
const MISMATCH: Error = Error::InvalidCertificate(CertificateError::ApplicationVerificationFailure);

#[derive(Clone, Debug)]
pub struct Key {
    pair: Arc<CertifiedKey>,
    provider: Arc<CryptoProvider>,
}

/// A caller names its cluster as its only application protocol, since not every id is a DNS name.
pub fn cluster_named_in(greeting: &ClientHello<'_>) -> Option<ClusterId> {
    str::from_utf8(greeting.alpn()?.next()?).ok()?.parse().ok()
}

/// Whether a greeting failed because the other end has another key.
pub(super) fn is_mismatch(error: &io::Error) -> bool {
    error.get_ref().and_then(|cause| cause.downcast_ref()) == Some(&MISMATCH)
}

/// It is neither sent nor checked.
fn any_name() -> ServerName<'static> {
    std::net::Ipv4Addr::UNSPECIFIED.into()
}

impl Key {
    /// From a caller to a gateway, which keeps only the secret's hash.
    pub fn of_gateway(secret_hash: &str) -> io::Result<Self> {
        Self::derive(secret_hash, "tidepool switchboard: gateway")
    }

    /// From a gateway to an instance manager. The gateway has the secret from its caller.
    pub fn of_manager(secret: &str) -> io::Result<Self> {
        Self::derive(secret, "tidepool switchboard: instance manager")
    }

    fn derive(secret: &str, purpose: &str) -> io::Result<Self> {
        let seed = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes()), purpose.as_bytes());
        let (private, provider) = (PrivatePkcs8KeyDer::from([&BEFORE_SEED, seed.as_ref()].concat()), provider());
        let private = provider.key_provider.load_private_key(private.into()).map_err(io::Error::other)?;
        let public = private.public_key().ok_or_else(|| io::Error::other("the key has no public half"))?.to_vec();
        Ok(Self { pair: Arc::new(CertifiedKey::new(vec![public.into()], private)), provider })
    }

    pub fn server(&self) -> io::Result<Arc<ServerConfig>> {
        let builder = ServerConfig::builder_with_provider(self.provider.clone()).with_protocol_versions(&[&TLS13]);
        let builder = builder.map_err(io::Error::other)?.with_client_cert_verifier(Arc::new(self.clone()));
        let mut config =
            builder.with_cert_resolver(Arc::new(AlwaysResolvesServerRawPublicKeys::new(self.pair.clone())));
        (config.session_storage, config.send_tls13_tickets) = (Arc::new(NoServerSessionStorage {}), 0);
        Ok(Arc::new(config))
    }

    pub async fn connect(&self, socket: TcpStream, cluster: &ClusterId) -> io::Result<TlsStream<TcpStream>> {
        TlsConnector::from(self.client(cluster)?).connect(any_name(), socket).await
    }

    pub(super) fn calling(&self, cluster: &ClusterId) -> io::Result<ClientConnection> {
        ClientConnection::new(self.client(cluster)?, any_name()).map_err(io::Error::other)
    }

    fn client(&self, cluster: &ClusterId) -> io::Result<Arc<ClientConfig>> {
        let builder = ClientConfig::builder_with_provider(self.provider.clone()).with_protocol_versions(&[&TLS13]);
        let builder = builder.map_err(io::Error::other)?.dangerous();
        let mut config = builder
            .with_custom_certificate_verifier(Arc::new(self.clone()))
            .with_client_cert_resolver(Arc::new(AlwaysResolvesClientRawPublicKeys::new(self.pair.clone())));
        (config.alpn_protocols, config.resumption) = (vec![cluster.as_str().into()], Resumption::disabled());
        Ok(Arc::new(config))
    }

    fn check(&self, shown: &CertificateDer<'_>) -> Result<(), Error> {
        if self.pair.end_entity_cert()? == shown { Ok(()) } else { Err(MISMATCH) }
    }
}

/// The methods that both of rustls's verifiers have.
macro_rules! checks_signatures {
    () => {
        fn verify_tls12_signature(
            &self,
            _: &[u8],
            _: &CertificateDer<'_>,
            _: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            Err(PeerIncompatible::Tls12NotOffered.into())
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            key: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            let algorithms = &self.provider.signature_verification_algorithms;
            verify_tls13_signature_with_raw_key(message, &key.as_ref().into(), signature, algorithms)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            vec![SignatureScheme::ED25519]
        }

        fn requires_raw_public_keys(&self) -> bool {
            true
        }
    };
}

impl ServerCertVerifier for Key {
    fn verify_server_cert(
        &self,
        shown: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.check(shown).map(|()| ServerCertVerified::assertion())
    }

    checks_signatures!();
}

impl ClientCertVerifier for Key {
    fn verify_client_cert(
        &self,
        shown: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.check(shown).map(|()| ClientCertVerified::assertion())
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    checks_signatures!();
}

#[cfg(test)]
impl Key {
    /// A caller that expects this key, but shows the public half of one and signs with another.
    pub(super) fn calling_as(&self, shown: &Self, signing: &Self) -> ClientConnection {
        let pair = CertifiedKey::new(shown.pair.cert.clone(), signing.pair.key.clone());
        let mut config = Arc::unwrap_or_clone(self.client(&"c_1".parse().unwrap()).unwrap());
        config.client_auth_cert_resolver = Arc::new(AlwaysResolvesClientRawPublicKeys::new(pair.into()));
        ClientConnection::new(config.into(), any_name()).unwrap()
    }
}
