use axum::Json;
use tidepool_model::api::{AuditEntry, List};

use super::auth::Caller;
use super::request::{Page, Params};
use super::{Answer, Shared, tokens};
use crate::store::audit;

/// List who changed what, newest first
///
/// An operator sees everything, and a tenant what its own tokens did. What the fleet does unasked is in the events.
#[utoipa::path(get, path = "/v1/audit", tag = "access", params(Page),
    responses((status = OK, description = "A page", body = List<AuditEntry>)))]
pub async fn list_audit(manager: Shared, caller: Caller, Params(page): Params<Page>) -> Answer<List<AuditEntry>> {
    tokens::check_not_planner(&caller)?;
    let tenant = (!caller.is_operator()).then_some(caller.tenant);
    let entries = audit::list(&mut *manager.replica.store.read().await?, tenant, page.lookahead()?).await?;
    page.list(entries.into_iter().map(|entry| (entry.id, entry)).collect()).map(Json)
}
