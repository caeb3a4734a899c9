//! A client of the REST API, over TLS. It is asynchronous, so that hundreds of requests need no threads.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use reqwest::{Client, Method, RequestBuilder, Response};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use serde::de::DeserializeOwned;

const DEADLINE: Duration = Duration::from_secs(30);
/// Less than the fleet manager waits for the next request, so that it is never the one to close.
const LONGEST_IDLE: Duration = Duration::from_secs(40);

/// One token's view. Copies share their connections.
#[derive(Clone)]
pub struct Api {
    client: Client,
    url: Arc<str>,
    token: Arc<str>,
}

impl Api {
    pub fn new(url: &str, authority: &[u8], token: &str) -> Result<Self> {
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_slice(authority)?)?;
        let tls = ClientConfig::builder_with_provider(tidepool_platform::trust::provider());
        let tls = tls.with_safe_default_protocol_versions()?.with_root_certificates(roots).with_no_client_auth();
        let builder = Client::builder().no_proxy().tls_backend_preconfigured(tls);
        let client = builder.timeout(DEADLINE).pool_idle_timeout(LONGEST_IDLE).build()?;
        Ok(Self { client, url: url.into(), token: token.into() })
    }

    pub fn with_token(&self, token: &str) -> Self {
        Self { token: token.into(), ..self.clone() }
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.client.request(method, format!("{}{path}", self.url)).bearer_auth(&self.token)
    }

    pub fn get(&self, path: &str) -> RequestBuilder {
        self.request(Method::GET, path)
    }

    /// Creates a tenant or a token, and gives the secret.
    pub async fn secret_from(&self, path: &str, body: serde_json::Value) -> Result<String> {
        #[derive(serde::Deserialize)]
        struct Created {
            token: String,
        }
        Ok(json::<Created>(self.request(Method::POST, path).json(&body)).await?.token)
    }
}

/// Anything but a success is an error.
pub async fn send(request: RequestBuilder) -> Result<Response> {
    let response = request.send().await?;
    if response.status().is_success() {
        return Ok(response);
    }
    let (status, path) = (response.status(), response.url().path().to_owned());
    let problem = response.text().await?;
    bail!("{path} answered {status}: {problem}")
}

pub async fn json<T: DeserializeOwned>(request: RequestBuilder) -> Result<T> {
    Ok(send(request).await?.json().await?)
}
