//! Serves the console's files from the binary. They hold no data: the page asks the API for all of it, with the user's token.

use std::io::Read;

use axum::Router;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use flate2::read::GzDecoder;

/// The chart library makes its own style sheet. No script runs but from these files.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; \
    img-src 'self' data:; connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

struct File {
    path: &'static str,
    kind: &'static str,
    tag: &'static str,
    gzip: &'static [u8],
}

static FILES: &[File] = include!(concat!(env!("OUT_DIR"), "/files.rs"));

pub fn routes<S: Clone + Send + Sync + 'static>() -> Router<S> {
    FILES.iter().fold(Router::new(), |routes, file| {
        let path = if file.path == "index.html" { "/".to_owned() } else { format!("/console/{}", file.path) };
        routes.route(&path, get(async move |asked: HeaderMap| file.answer(&asked)))
    })
}

impl File {
    fn answer(&self, asked: &HeaderMap) -> Response {
        let mentions = |name, word| asked.get(name).and_then(|it| it.to_str().ok()).is_some_and(|it| it.contains(word));
        let headers = [
            (header::CONTENT_TYPE, self.kind),
            (header::CONTENT_SECURITY_POLICY, POLICY),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (header::REFERRER_POLICY, "no-referrer"),
            // An upgrade shows at the next load.
            (header::CACHE_CONTROL, "no-cache"),
            (header::ETAG, self.tag),
            (header::VARY, "accept-encoding"),
        ];
        let mut plain = Vec::new();
        if mentions(header::IF_NONE_MATCH, self.tag) {
            (StatusCode::NOT_MODIFIED, headers).into_response()
        } else if mentions(header::ACCEPT_ENCODING, "gzip") {
            (headers, [(header::CONTENT_ENCODING, "gzip")], self.gzip).into_response()
        } else if GzDecoder::new(self.gzip).read_to_end(&mut plain).is_ok() {
            (headers, plain).into_response()
        } else {
            StatusCode::INTERNAL_SERVER_ERROR.into_response()
        }
    }
}
