//! The OpenAPI document: what the routes declare, and what holds for all of them.

use serde_json::{Value, json};
use tidepool_model::api::Problem;
use utoipa::OpenApi;

use super::{front, idempotent, problem};

const ID_PATTERN: &str = "^[A-Za-z0-9][A-Za-z0-9._-]{0,62}$";

#[derive(OpenApi)]
#[openapi(
    info(
        title = "Tidepool",
        description = "Serverless databases on your own hosts.\n\n\
            Clients must accept new fields, and new values of `status`, `state`, `phase` and `kind`. \
            Errors are RFC 9457 problem documents: `code` is stable, and `detail` names the cause."
    ),
    tags(
        (name = "clusters", description = "Databases, each with a writer and any readers"),
        (name = "instances", description = "The writers and readers"),
        (name = "backups"),
        (name = "jobs", description = "Work that runs on idle capacity"),
        (name = "frameworks", description = "Schedulers of your own, which are offered that capacity"),
        (name = "tenants"),
        (name = "access", description = "Tokens, and the audit log"),
        (name = "fleet", description = "Hosts, gateways, moves and events"),
        (name = "planning"),
        (name = "monitoring"),
    ),
    paths(front::get_health, front::get_readiness),
    components(schemas(Problem)),
    security(("token" = [])),
)]
pub struct Base;

pub fn openapi() -> Value {
    let (_, mut declared) = super::public_routes();
    declared.info.license = None;
    let mut document = json!(declared);
    document["components"]["securitySchemes"] = json!({"token": {"type": "http", "scheme": "bearer"}});
    for (_, schema) in members(&mut document["components"]["schemas"]).filter(|(name, _)| name.ends_with("Id")) {
        schema["pattern"] = ID_PATTERN.into();
    }
    let schemas = document["components"]["schemas"].clone();
    for (method, operation) in members(&mut document["paths"]).flat_map(|(_, path)| members(path)) {
        operation.get_mut("parameters").and_then(Value::as_array_mut).into_iter().flatten().for_each(finish_parameter);
        if let Some(body) = operation.get_mut("requestBody") {
            // An empty body counts as `{}`.
            let reference = body["content"]["application/json"]["schema"]["$ref"].as_str().unwrap_or_default();
            body["required"] = schemas[reference.rsplit('/').next().unwrap_or_default()]["required"].is_array().into();
        }
        add_errors(method, operation);
    }
    document
}

fn members(object: &mut Value) -> impl Iterator<Item = (&String, &mut Value)> {
    object.as_object_mut().into_iter().flatten()
}

fn finish_parameter(parameter: &mut Value) {
    if parameter["name"] == "Idempotency-Key" {
        parameter["schema"] = json!({"type": "string", "minLength": 1, "maxLength": idempotent::LONGEST_KEY});
    }
}

/// A route declares only those errors that do not follow from its shape.
fn add_errors(method: &str, operation: &mut Value) {
    let takes = |place: &str| operation["parameters"].as_array().into_iter().flatten().any(|it| it["in"] == place);
    let (is_leaders, changes) = (operation.get("security").is_none(), method != "get");
    let usual = [
        (400, true, "The body is not a JSON object, or TLS is required"),
        (401, is_leaders, "The token is missing, or not valid"),
        (403, is_leaders, "The token may not do this"),
        (404, takes("path") || takes("query"), "What it names does not exist, or is another tenant's"),
        (408, changes, "The body did not arrive in time"),
        (409, changes, "The present state does not allow it"),
        (413, changes, "The body is too large"),
        (422, changes || takes("query"), "A field or a parameter is unknown, or breaks a rule"),
        (429, is_leaders, "Too many requests"),
        (500, is_leaders, "The fleet manager failed"),
        (503, is_leaders, "The leader, the store or a host cannot be reached"),
    ];
    let responses = &mut operation["responses"];
    for (status, _, description) in usual.into_iter().filter(|(_, applies, _)| *applies) {
        responses[status.to_string()] = json!({"description": description});
    }
    let always = |name: &str, kind: &str| json!({name: {"required": true, "schema": {"type": kind}}});
    for (status, response) in members(responses).filter(|(status, _)| !status.starts_with('2')) {
        response["content"] = json!({problem::CONTENT_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}});
        match status.as_str() {
            "401" => response["headers"] = always("WWW-Authenticate", "string"),
            "429" | "503" => response["headers"] = always("Retry-After", "integer"),
            _ => {}
        }
    }
}
