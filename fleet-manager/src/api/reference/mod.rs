//! The OpenAPI document, and the page that shows it. Neither needs a token or a leader.

use std::sync::Arc;

use axum::Router;
use axum::body::Bytes;
use axum::http::{HeaderName, header};
use axum::response::{Html, Redirect};
use axum::routing::{MethodRouter, get};
use utoipa_swagger_ui::Config;

use super::problem::ApiError;

/// People paste tokens into the page.
const GUARDS: [(HeaderName, &str); 3] = [
    (
        header::CONTENT_SECURITY_POLICY,
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src data:; connect-src 'self'; \
         base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    ),
    (header::X_FRAME_OPTIONS, "DENY"),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
];
const SCRIPT: &str = "text/javascript; charset=utf-8";

pub fn routes<S: Clone + Send + Sync + 'static>() -> Router<S> {
    let document = Bytes::from(super::openapi().to_string());
    Router::new()
        .route("/openapi.json", get(async move || ([(header::CONTENT_TYPE, "application/json")], document.clone())))
        .route("/docs", get(async || (GUARDS, Html(include_str!("page.html")))))
        .route("/docs/", get(async || Redirect::permanent("/docs")))
        .route("/docs/start.js", get(async || (GUARDS, [(header::CONTENT_TYPE, SCRIPT)], include_str!("start.js"))))
        .route("/docs/swagger-ui-bundle.js", of_swagger_ui("swagger-ui-bundle.js", SCRIPT))
        .route("/docs/swagger-ui.css", of_swagger_ui("swagger-ui.css", "text/css; charset=utf-8"))
}

/// The library has its files inside the binary.
fn of_swagger_ui<S: Clone + Send + Sync + 'static>(name: &'static str, content_type: &'static str) -> MethodRouter<S> {
    get(async move || {
        let file = utoipa_swagger_ui::serve(name, Arc::new(Config::default())).map_err(ApiError::internal)?;
        let file = file.ok_or_else(|| ApiError::internal(format!("Swagger UI has no {name}")))?;
        Ok::<_, ApiError>((GUARDS, [(header::CONTENT_TYPE, content_type)], file.bytes))
    })
}
