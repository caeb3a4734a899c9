//! A client of the REST API, which has a token and no certificate.

use std::io;

use reqwest::blocking::ClientBuilder;
use rustls::{ClientConfig, RootCertStore};

use super::identity::{provider, roots};

/// Whose word is taken for a server's name.
#[derive(Clone, Copy)]
pub enum Trusted<'a> {
    /// For plain HTTP, which then does not wait for the machine's list to be read.
    Nobody,
    Machine,
    /// In PEM.
    Authorities(&'a str),
}

pub fn api_client(trusted: Trusted<'_>) -> io::Result<ClientBuilder> {
    let roots = match trusted {
        Trusted::Nobody => RootCertStore::empty().into(),
        Trusted::Authorities(pem) => roots(pem)?,
        Trusted::Machine => {
            provider().as_ref().clone().install_default().ok();
            return Ok(ClientBuilder::new());
        }
    };
    let tls = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
    let tls = tls.map_err(io::Error::other)?.with_root_certificates(roots).with_no_client_auth();
    Ok(ClientBuilder::new().tls_backend_preconfigured(tls))
}
