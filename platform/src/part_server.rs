//! What the parts' HTTP listeners have in common.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::io;
use std::net::SocketAddr;
use std::sync::OnceLock;

use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use metrics_exporter_prometheus::formatting::sanitize_label_value;
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use tokio::net::{TcpListener, TcpSocket};

use crate::secret;

const BACKLOG: u32 = 4096;
static COUNTERS: OnceLock<PrometheusHandle> = OnceLock::new();

pub fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let bind = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(BACKLOG)
    };
    bind().map_err(|error| listen_error(address, &error))
}

pub fn listen_error(address: SocketAddr, error: &io::Error) -> io::Error {
    let cause = match error.kind() {
        io::ErrorKind::AddrInUse => format!("port {} is already in use", address.port()),
        _ => error.to_string(),
    };
    io::Error::new(error.kind(), format!("cannot listen on {address}: {cause}"))
}

/// With port 0, keeps the port of the last run if it is free, so that those who know it need not be told again.
pub fn listen_as_before(address: SocketAddr, before: Option<u16>) -> io::Result<TcpListener> {
    match before {
        Some(port) if address.port() == 0 => listen(SocketAddr::new(address.ip(), port)).or_else(|_| listen(address)),
        _ => listen(address),
    }
}

/// Starts collecting this process's counters.
pub fn install_metrics() {
    COUNTERS.get_or_init(|| {
        let recorder = PrometheusBuilder::new().build_recorder();
        let handle = recorder.handle();
        if metrics::set_global_recorder(recorder).is_err() {
            tracing::warn!("another metrics recorder is installed; counters will be missing");
        }
        handle
    });
}

/// Gives a counter its help text, and begins a series at 0 for each combination of these values of its labels.
/// Prometheus sees no increase in a series that begins at 1, so an alert would miss the first failure.
pub fn declare_counter(name: &'static str, help: &'static str, labels: &[(&'static str, &[&'static str])]) {
    metrics::describe_counter!(name, help);
    let mut series = vec![Vec::new()];
    for &(label, values) in labels {
        let with_each = |before: Vec<_>| values.iter().map(move |&value| [&before[..], &[(label, value)]].concat());
        series = series.into_iter().flat_map(with_each).collect();
    }
    series.iter().for_each(|labels| metrics::counter!(name, labels).increment(0));
}

/// Those of one scrape, so a series ends with its subject. A recorder would spend far longer on hashing each series.
#[derive(Default)]
pub struct Gauges(BTreeMap<&'static str, String>);

impl Gauges {
    pub fn add(&mut self, name: &'static str, help: &str, labels: &[(&str, &str)], value: f64) {
        let text = self.0.entry(name).or_insert_with(|| format!("# HELP {name} {help}\n# TYPE {name} gauge\n"));
        text.push_str(name);
        for (index, (label, value)) in labels.iter().enumerate() {
            text.extend([if index == 0 { "{" } else { "," }, label, "=\"", &sanitize_label_value(value), "\""]);
        }
        writeln!(text, "{} {value}", if labels.is_empty() { "" } else { "}" }).ok();
    }

    /// Prometheus text, with this process's counters.
    pub fn into_page(self) -> Response {
        let mut text = COUNTERS.get().map(PrometheusHandle::render).unwrap_or_default();
        text.extend(self.0.into_values());
        ([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text).into_response()
    }
}

/// Whether the request bears a token with one of these hashes.
pub fn authorize(headers: &HeaderMap, hashes: &[String]) -> Result<(), (StatusCode, &'static str)> {
    match secret::bearer(headers) {
        Some(token) if hashes.contains(&secret::hash(token)) => Ok(()),
        _ => Err((StatusCode::UNAUTHORIZED, "send a valid token as `Authorization: Bearer TOKEN`\n")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gauges_series_stand_together_and_labels_stay_text() {
        let mut gauges = Gauges::default();
        gauges.add("b", "Bees", &[("hive", "one"), ("note", "\"}\n")], 0.5);
        gauges.add("a", "Ants", &[], 3.0);
        gauges.add("b", "Bees", &[("hive", "two")], 1e12);
        let ants = "# HELP a Ants\n# TYPE a gauge\na 3\n";
        let bees = [r#"b{hive="one",note="\"}\n"} 0.5"#, r#"b{hive="two"} 1000000000000"#].join("\n");
        assert_eq!(String::from_iter(gauges.0.into_values()), format!("{ants}# HELP b Bees\n# TYPE b gauge\n{bees}\n"));
    }
}
