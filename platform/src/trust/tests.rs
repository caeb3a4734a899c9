//! Parts on real loopback listeners, with stand-ins for the fleet managers.

use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Extension, Json, Router};
use serde_json::json;
use tidepool_model::protocol::joining::Application;
use tidepool_model::protocol::{Known, NOT_LEADER, Versioned};
use tokio::net::TcpListener;

use super::*;
use crate::fleet_link::{FleetLink, LinkError};
use crate::{lock, now, root_cause};

const DAY: Duration = Duration::from_secs(86_400);
const DEADLINE: Duration = Duration::from_secs(60);
const PART: &str = "hosts/first";
/// Only root could listen there.
const DEAD: &str = "https://127.0.0.1:1";

fn host(id: &str) -> HostId {
    id.parse().unwrap()
}

fn problem(status: StatusCode, code: &str) -> Response {
    let body = json!({"type": "about:blank", "title": "", "status": status.as_u16(), "code": code, "detail": code});
    (status, Json(body)).into_response()
}

async fn listen(identity: &Identity, router: Router) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("https://{}", listener.local_addr().unwrap());
    tokio::spawn(serve(listener, Door { identity: identity.clone(), public: None, allows_plain_text: false }, router));
    url
}

/// Says which of a few names the caller has.
fn mirror() -> Router {
    let describe = async |Extension(peer): Extension<Peer>| {
        let (first, second) = (host("first"), host("second"));
        let names = [("first", Name::Host(&first)), ("second", Name::Host(&second)), ("gateway", Name::AnyGateway)];
        names.into_iter().filter(|(_, name)| peer.is(*name)).map(|(word, _)| word).collect::<String>()
    };
    Router::new().route("/", get(describe))
}

async fn ask(caller: &Identity, expected: Name<'_>, url: &str) -> Result<String, String> {
    let response = caller.client(expected).unwrap().get(url).timeout(DEADLINE).send().await;
    Ok(response.map_err(|error| root_cause(&error))?.text().await.unwrap())
}

#[derive(Clone)]
struct Fleet(Arc<Authority>);

impl Fleet {
    fn new() -> Self {
        let (certificate, key) = Authority::create("fleet").unwrap();
        Self(Authority::open("fleet", certificate, &key).unwrap().into())
    }

    fn keys(&self, name: Name<'_>) -> Keys {
        self.0.issue_here("test", vec![name.in_dns(), "127.0.0.1".into()], DAY).unwrap()
    }

    fn part(&self, name: Name<'_>) -> Identity {
        Identity::new(&self.0.certificate, self.keys(name)).unwrap()
    }

    fn link(&self, urls: &[String]) -> FleetLink {
        FleetLink::new(urls, PART, self.part(Name::AnyHost).client(Name::Manager).unwrap()).unwrap()
    }

    async fn follower(&self) -> String {
        let refuse = async || problem(StatusCode::SERVICE_UNAVAILABLE, NOT_LEADER);
        listen(&self.part(Name::Manager), Router::new().fallback(refuse)).await
    }

    /// Answers every call with its orders, and counts them.
    async fn leader(&self, term: i64) -> (String, Arc<AtomicI64>) {
        let calls = Arc::new(AtomicI64::new(0));
        let (fleet_id, version, counted) = ("fleet".into(), format!("of {term}"), calls.clone());
        let orders = Versioned { fleet_id, term, version, metrics_tokens: Vec::new(), content: term };
        let answer = async move || {
            counted.fetch_add(1, Ordering::Relaxed);
            Json(orders.clone())
        };
        (listen(&self.part(Name::Manager), Router::new().fallback(answer)).await, calls)
    }

    /// Gives the keys that it is shown. It loses its first answer, and its first certificate is due for renewal.
    async fn registrar(&self) -> (Vec<String>, Arc<Mutex<Vec<String>>>) {
        let (keys, fleet) = (Arc::new(Mutex::new(Vec::new())), self.clone());
        let shown = keys.clone();
        let issue = async move |Extension(peer): Extension<Peer>, headers: HeaderMap, Json(it): Json<Application>| {
            let is_renewal = peer.is(Name::Host(&host("first")));
            if !is_renewal && !matches!(secret::bearer(&headers), Some("good" | "later")) {
                return problem(StatusCode::UNAUTHORIZED, "bad_token");
            }
            lock(&shown).push(it.public_key.clone());
            if lock(&shown).len() == 1 {
                return problem(StatusCode::SERVICE_UNAVAILABLE, "store_unavailable");
            }
            let (name, at) = if is_renewal { (host("second"), now()) } else { (host("first"), now() - DAY / 2) };
            Json(fleet.0.issue(&it.public_key, PART, vec![Name::Host(&name).in_dns()], at, DAY).unwrap())
                .into_response()
        };
        let router = Router::new().route("/internal/v1/tokens/join", post(issue.clone()));
        let router = router.route("/internal/v1/hosts/first/certificate", post(issue));
        (vec![listen(&self.part(Name::Manager), router).await], keys)
    }

    fn token(&self, secret: &str) -> String {
        join_token(secret, &self.0.certificate).unwrap()
    }
}

#[tokio::test]
async fn each_end_knows_the_other_by_its_name_alone() {
    let (fleet, first, second) = (Fleet::new(), host("first"), host("second"));
    let url = listen(&fleet.part(Name::Host(&second)), mirror()).await;
    for (name, word) in [(Name::Host(&first), "first"), (Name::AnyGateway, "gateway"), (Name::Manager, "")] {
        assert_eq!(ask(&fleet.part(name), Name::Host(&second), &url).await.unwrap(), word);
    }
    for other in [Name::Host(&first), Name::Manager] {
        let refusal = ask(&fleet.part(Name::AnyGateway), other, &url).await.unwrap_err();
        assert!(refusal.contains("not valid for name"), "{refusal}");
    }
}

#[tokio::test]
async fn people_have_no_name_and_may_use_plain_text_on_loopback() {
    let fleet = Fleet::new();
    let url = listen(&fleet.part(Name::Manager), mirror()).await;
    let visit = move || {
        let get = |trusted, url: &str| api_client(trusted).unwrap().no_proxy().build().unwrap().get(url).send()?.text();
        assert_eq!(get(Trusted::Authorities(&fleet.0.certificate), &url).unwrap(), "");
        assert_eq!(get(Trusted::Nobody, &url.replace("https", "http")).unwrap(), "");
        assert!(root_cause(&get(Trusted::Nobody, &url).unwrap_err()).contains("UnknownIssuer"));
    };
    tokio::task::spawn_blocking(visit).await.unwrap();
}

#[tokio::test]
async fn plain_text_off_loopback_is_refused_unless_it_is_allowed() {
    use hyper::service::Service;

    let router = Router::new().fallback(async || "served");
    let status = async |local: &str, is_allowed| {
        let router = serving::plain_text_router(&router, local.parse().unwrap(), is_allowed);
        let request = hyper::Request::new(axum::body::Body::empty());
        hyper_util::service::TowerToHyperService::new(router).call(request).await.unwrap().status().as_u16()
    };
    assert_eq!(status("192.0.2.1", false).await, 400);
    assert_eq!([status("192.0.2.1", true).await, status("::ffff:127.0.0.1", false).await], [200; 2]);
}

#[tokio::test]
async fn a_certificate_of_another_fleet_or_one_that_has_expired_counts_at_neither_end() {
    let (fleet, key) = (Fleet::new(), super::authority::new_key_pair().unwrap());
    let (point, names) = (hex::encode(key.public_key_raw()), vec![Name::AnyGateway.in_dns()]);
    let old = fleet.0.issue(&point, "test", names, now() - DAY * 2, DAY).unwrap();
    let expired = Keys::from_pem(&old.certificate, &key.serialize_pem()).unwrap();
    let sound = fleet.part(Name::AnyGateway);
    let url = listen(&sound, mirror()).await;
    assert_eq!(ask(&sound, Name::AnyGateway, &url).await.unwrap(), "gateway");
    for keys in [Fleet::new().keys(Name::AnyGateway), expired] {
        let unsound = Identity::new(&fleet.0.certificate, keys).unwrap();
        assert!(ask(&unsound, Name::AnyGateway, &url).await.is_err());
        let refusal = ask(&sound, Name::AnyGateway, &listen(&unsound, mirror()).await).await.unwrap_err();
        assert!(refusal.contains("invalid peer certificate"), "{refusal}");
    }
}

#[tokio::test]
async fn a_listener_shows_its_new_keys_at_once() {
    let fleet = Fleet::new();
    let (server, caller) = (fleet.part(Name::AnyHost), fleet.part(Name::AnyGateway));
    let url = listen(&server, mirror()).await;
    assert!(ask(&caller, Name::Manager, &url).await.is_err());
    server.keys.replace(fleet.keys(Name::Manager));
    assert_eq!(ask(&caller, Name::Manager, &url).await.unwrap(), "gateway");
}

#[tokio::test]
async fn a_link_finds_the_leader_among_followers_and_dead_urls() {
    let fleet = Fleet::new();
    let mut urls = vec![DEAD.to_owned(), fleet.follower().await];
    assert!(matches!(fleet.link(&urls).report::<()>(&()).await, Err(LinkError::NotConnected(_))));
    urls.push(fleet.leader(7).await.0);
    assert_eq!(fleet.link(&urls).first_orders::<i64>().await.unwrap().content, 7);
}

#[tokio::test]
async fn a_deposed_leaders_orders_are_refused_and_a_later_one_is_found() {
    let fleet = Fleet::new();
    let ((deposed, calls), (present, _)) = (fleet.leader(4).await, fleet.leader(6).await);
    let (link, known) = (fleet.link(&[deposed, present]), Known { term: 5, version: "of 5".into() });
    let orders = tokio::time::timeout(DEADLINE, link.next_orders::<i64>("fleet", &known)).await.unwrap();
    assert_eq!((orders.content, calls.load(Ordering::Relaxed)), (6, 1));
}

#[tokio::test]
async fn a_part_joins_again_with_the_same_key_and_then_needs_neither_token_nor_fleet_manager() {
    let (fleet, dir) = (Fleet::new(), tempfile::tempdir().unwrap());
    let (urls, keys) = fleet.registrar().await;
    let open = async |urls: &[String], part, token: Option<String>| {
        let opened = tokio::time::timeout(DEADLINE, Membership::open(dir.path(), urls, part, token.as_deref())).await;
        opened.unwrap().map_or_else(|error| error.to_string(), |_| "joined".into())
    };
    assert!(open(&urls, PART, None).await.contains("has not joined a fleet"));
    assert!(open(&urls, PART, Some("good".into())).await.contains("the join token is not one"));
    assert!(open(&urls, PART, Some(fleet.token("bad"))).await.contains("bad_token"));
    assert!(!Membership::has_joined(dir.path()).unwrap());

    assert_eq!(open(&urls, PART, Some(fleet.token("good"))).await, "joined");
    assert!(matches!(&lock(&keys)[..], [first, second] if first == second));
    assert!(open(&urls, PART, Some(fleet.token("bad"))).await.contains("bad_token"));
    assert!(open(&urls, PART, Some(Fleet::new().token("good"))).await.contains("of another authority"));
    assert!(open(&urls, "hosts/second", None).await.contains("holds the state of hosts/first"));
    for token in [None, Some(fleet.token("good"))] {
        assert_eq!(open(&[DEAD.into()], PART, token).await, "joined");
    }
    assert_eq!(open(&urls, PART, Some(fleet.token("later"))).await, "joined");
    assert!(matches!(&lock(&keys)[..], [first, _, later] if first != later));
}

#[tokio::test]
async fn a_renewal_has_a_new_key_which_is_used_at_once_and_stored_once_that_is_possible() {
    let (fleet, dir) = (Fleet::new(), tempfile::tempdir().unwrap());
    let ((urls, keys), mirror) = (fleet.registrar().await, listen(&fleet.part(Name::AnyHost), mirror()).await);
    let member = Membership::open(dir.path(), &urls, PART, Some(&fleet.token("good"))).await.unwrap();
    let name_of = async |member: &Membership| ask(&member.identity, Name::AnyHost, &mirror).await.unwrap();
    let stored_name = async || name_of(&Membership::open(dir.path(), &urls, PART, None).await.unwrap()).await;
    let obstacle = dir.path().join("identity.json.new");
    std::fs::create_dir(&obstacle).unwrap();
    let watch = async {
        while name_of(&member).await != "second" {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        assert_eq!(stored_name().await, "first");
        std::fs::remove_dir(&obstacle).unwrap();
        while stored_name().await != "second" {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    };
    tokio::select! {
        never = member.keep_renewing() => match never {},
        watched = tokio::time::timeout(DEADLINE, watch) => watched.unwrap(),
    }
    assert!(matches!(&lock(&keys)[..], [_, joined, renewed] if joined != renewed));
}

#[tokio::test]
async fn parts_agree_on_the_cheapest_key_exchange() {
    let fleet = Fleet::new();
    let url = listen(&fleet.part(Name::Manager), mirror()).await;
    let stream = tokio::net::TcpStream::connect(url.trim_start_matches("https://")).await.unwrap();
    let connector =
        tokio_rustls::TlsConnector::from(Arc::new(fleet.part(Name::AnyHost).client_tls(Name::Manager).unwrap()));
    let stream = connector.connect(Name::Manager.for_tls().unwrap(), stream).await.unwrap();
    assert_eq!(stream.get_ref().1.negotiated_key_exchange_group().unwrap().name(), rustls::NamedGroup::X25519);
}
