//! Gets a request to one of the fleet managers, and never has a change made twice.

use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use reqwest::blocking::{Client, RequestBuilder, Response};
use reqwest::header::RETRY_AFTER;
use reqwest::{Method, StatusCode, Url, redirect};
use tidepool_model::api::Problem;
use tidepool_platform::root_cause;
use tidepool_platform::trust::{Trusted, api_client};

use crate::signals::HeldSignals;

const DEADLINE: Duration = Duration::from_secs(30);
/// It covers the TLS handshake.
const CONNECT_DEADLINE: Duration = Duration::from_secs(5);
/// The most that one request waits, in all, because of the rate limit.
const PATIENCE: Duration = Duration::from_secs(30);
const SHORTEST_WAIT: Duration = Duration::from_millis(100);

#[derive(Debug)]
pub enum Failure {
    /// The request has not arrived.
    Unreached(String),
    /// It may have, so what it asked for may have been done.
    Unanswered(String),
    /// What it names does not exist.
    NotFound(String),
}

impl std::fmt::Display for Failure {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (Self::Unreached(cause) | Self::Unanswered(cause) | Self::NotFound(cause)) = self;
        formatter.write_str(cause)
    }
}

impl std::error::Error for Failure {}

#[derive(Clone)]
pub struct Transport {
    client: Client,
    urls: Vec<Url>,
    /// The one that last answered is asked first.
    first: Arc<AtomicUsize>,
    token: String,
}

impl Transport {
    /// `urls` are separated by commas. Without an `authority`, those of the machine are trusted.
    pub fn new(urls: &str, token: &str, authority: Option<&Path>) -> Result<Self> {
        let urls: Vec<_> = urls.split(',').map(fleet_url).collect::<Result<_>>()?;
        let builder = match authority {
            Some(path) => std::fs::read_to_string(path)
                .and_then(|pem| api_client(Trusted::Authorities(&pem)))
                .with_context(|| format!("cannot use {} as the certificate authority", path.display()))?,
            None if urls.iter().any(|url| url.scheme() == "https") => api_client(Trusted::Machine)?,
            None => api_client(Trusted::Nobody)?,
        };
        for url in urls.iter().filter(|url| exposes_the_token(url)) {
            crate::tell(format_args!(
                "warning: {url} is not on loopback, and gets the token unencrypted; use https://"
            ));
        }
        let builder = builder.no_proxy().redirect(redirect::Policy::none());
        // The client starts a thread, which must leave signals to the one that may be putting them off.
        let _signals = HeldSignals::new()?;
        let client = builder.timeout(DEADLINE).connect_timeout(CONNECT_DEADLINE).build()?;
        Ok(Self { client, urls, first: Arc::default(), token: token.trim().to_owned() })
    }

    /// Gives the body of a success. Each segment of `path` stays one segment, whatever it holds.
    pub fn send(
        &self,
        method: &Method,
        path: &[&str],
        complete: &impl Fn(RequestBuilder) -> RequestBuilder,
    ) -> Result<String> {
        if let Some(segment) = path.iter().find(|segment| matches!(**segment, "" | "." | "..")) {
            bail!("{segment:?} is not a name or an id");
        }
        let mut patience = PATIENCE;
        loop {
            let response = self.deliver(method, path, complete)?;
            match asked_wait(&response).filter(|wait| *wait <= patience) {
                Some(wait) => {
                    patience -= wait;
                    std::thread::sleep(wait);
                }
                None => return body_of(response),
            }
        }
    }

    /// Goes on to the next URL only if no connection was made, since nothing can have arrived then.
    fn deliver(
        &self,
        method: &Method,
        path: &[&str],
        complete: &impl Fn(RequestBuilder) -> RequestBuilder,
    ) -> Result<Response> {
        let mut failures = Vec::new();
        let in_turn = self.urls.iter().enumerate().cycle().skip(self.first.load(Ordering::Relaxed));
        for (index, base) in in_turn.take(self.urls.len()) {
            let mut url = base.clone();
            url.path_segments_mut().map_err(|()| anyhow!("{base} cannot have a path"))?.pop_if_empty().extend(path);
            match complete(self.client.request(method.clone(), url).bearer_auth(&self.token)).send() {
                Ok(response) => {
                    self.first.store(index, Ordering::Relaxed);
                    return Ok(response);
                }
                Err(error) if error.is_connect() => failures.push(format!("{base}: {}", root_cause(&error))),
                Err(error) if error.is_builder() => bail!("the token or the idempotency key has a control character"),
                Err(error) => return Err(unanswered(base, &error)),
            }
        }
        let failures = failures.join("; nor at ");
        let remedy = "; give --ca or TIDEPOOL_CA a copy of authority.pem from the fleet manager's directory";
        let is_untrusted = ["UnknownIssuer", "BadSignature"].iter().any(|cause| failures.contains(cause));
        let remedy = if is_untrusted { remedy } else { "" };
        Err(Failure::Unreached(format!("cannot reach the fleet manager at {failures}{remedy}")).into())
    }
}

fn fleet_url(text: &str) -> Result<Url> {
    // It is not repeated, since it may hold a secret.
    ensure!(!text.contains('@'), "a fleet's URL has no user or password; the token goes in TIDEPOOL_TOKEN");
    let url = Url::parse(text.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.with_context(|| format!("{text:?} is not a fleet's URL; write it like https://fleet.example:7400"))
}

fn exposes_the_token(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    let is_loopback = host.parse().map_or(host == "localhost", |ip: IpAddr| ip.to_canonical().is_loopback());
    url.scheme() == "http" && !is_loopback
}

/// A request that is refused for its rate has done nothing.
fn asked_wait(response: &Response) -> Option<Duration> {
    let seconds = response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
    let wait = Duration::from_secs(seconds.unwrap_or(1)).max(SHORTEST_WAIT);
    (response.status() == StatusCode::TOO_MANY_REQUESTS).then_some(wait)
}

fn unanswered(url: &Url, error: &reqwest::Error) -> anyhow::Error {
    let server = url.origin().ascii_serialization();
    Failure::Unanswered(format!("no answer from the fleet manager at {server}: {}", root_cause(error))).into()
}

fn body_of(response: Response) -> Result<String> {
    let (status, url) = (response.status(), response.url().clone());
    let text = response.text().map_err(|error| unanswered(&url, &error))?;
    if status.is_success() {
        return Ok(text);
    }
    let refusal = serde_json::from_str(&text).map_or_else(
        |_| format!("the server answered {status}; is TIDEPOOL_URL a fleet manager's?"),
        |problem: Problem| format!("{} ({})", problem.detail, problem.code),
    );
    Err(match status.as_u16() {
        404 => Failure::NotFound(refusal).into(),
        // Gone between a follower or a proxy and the leader, or between the leader and its store.
        502..=504 => Failure::Unanswered(refusal).into(),
        _ => anyhow!(refusal),
    })
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Read, Write};
    use std::net::{SocketAddr, TcpListener};
    use std::sync::mpsc::{Receiver, channel};

    use serde_json::json;
    use socket2::{Domain, Socket, Type};

    use super::super::Api;
    use super::*;

    const OK: &str = "200 OK\r\nContent-Length: 2\r\n\r\n{}";
    const HANG_UP: &str = "";

    /// Gives these answers in turn. The head of each request is received before it is answered.
    fn server(answers: &[&'static str]) -> (String, Receiver<String>) {
        let (listener, (heard, heads)) = (TcpListener::bind("127.0.0.1:0").unwrap(), channel());
        let (url, answers) = (format!("http://{}", listener.local_addr().unwrap()), answers.to_vec());
        std::thread::spawn(move || {
            for answer in answers {
                let (mut stream, mut head) = (BufReader::new(listener.accept().unwrap().0), String::new());
                while stream.read_line(&mut head).unwrap() > 2 {}
                if head.starts_with("POST") {
                    stream.read_exact(&mut [0; "{}".len()]).unwrap();
                }
                heard.send(head).ok();
                if let Some((status, rest)) = answer.split_once("\r\n") {
                    write!(stream.get_mut(), "HTTP/1.1 {status}\r\nConnection: close\r\n{rest}").unwrap();
                }
            }
        });
        (url, heads)
    }

    /// Bound, so that nothing else takes the port, and not listening.
    fn closed_port() -> (String, Socket) {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        socket.bind(&SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
        (format!("http://{}", socket.local_addr().unwrap().as_socket().unwrap()), socket)
    }

    fn change(urls: &str) -> Result<serde_json::Value, String> {
        Api::new(urls, "t").unwrap().call(Method::POST, &["x"], &json!({})).map_err(|error| format!("{error:#}"))
    }

    #[test]
    fn a_change_goes_to_the_next_url_only_if_it_cannot_have_arrived() {
        let ((closed, _held), (up, heard)) = (closed_port(), server(&[OK, OK]));
        assert_eq!(change(&format!("{closed}, {up}")), Ok(json!({})));
        assert_eq!(heard.try_iter().count(), 1);

        let (hanging_up, also_heard) = server(&[HANG_UP, OK]);
        assert!(change(&format!("{hanging_up},{up}")).unwrap_err().contains("may have been made"));
        assert_eq!((also_heard.try_iter().count(), heard.try_iter().count()), (1, 0));
        assert!(change(&format!("{closed},{closed}")).unwrap_err().contains("; nor at http://127.0.0.1:"));
    }

    #[test]
    fn a_creation_whose_answer_is_lost_is_asked_for_again_with_the_same_key() {
        let (url, heard) = server(&[HANG_UP, OK, HANG_UP, "503 Unavailable\r\nContent-Length: 0\r\n\r\n"]);
        let api = Api::new(&url, "t").unwrap();
        api.create(&["x"], &json!({}), None).unwrap();
        let heads: Vec<_> = heard.try_iter().collect();
        assert!(heads[0].contains("idempotency-key: ") && heads[0] == heads[1], "{heads:?}");
        let error = api.create(&["x"], &json!({}), Some("k".into())).unwrap_err();
        assert!(error.to_string().contains("--idempotency-key k"), "{error}");
    }

    #[test]
    fn the_rate_limit_is_waited_out_but_not_for_ever() {
        let soon = "429 Too Many\r\nRetry-After: 0\r\nContent-Length: 0\r\n\r\n";
        let tomorrow = "429 Too Many\r\nRetry-After: 86400\r\nContent-Length: 0\r\n\r\n";
        let (url, heard) = server(&[soon, soon, OK, tomorrow, OK]);
        assert_eq!((change(&url), heard.try_iter().count()), (Ok(json!({})), 3));
        assert!(change(&url).unwrap_err().contains("429"));
    }

    #[test]
    fn only_plain_text_off_loopback_exposes_the_token() {
        let exposes = |text| exposes_the_token(&fleet_url(text).unwrap());
        let safe = ["http://127.0.0.2:1", "http://[::1]:1", "http://LOCALHOST", "https://fleet.example"];
        assert_eq!(safe.map(exposes), [false; 4]);
        assert_eq!(["http://192.0.2.1", "http://localhost.example", "http://[2001:db8::1]"].map(exposes), [true; 3]);
        for bad in ["", "fleet.example:7400", "ftp://fleet.example", "https://me:tp_secret@fleet.example"] {
            assert!(!fleet_url(bad).unwrap_err().to_string().contains("tp_secret"));
        }
    }
}
