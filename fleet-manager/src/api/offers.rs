//! A framework's answers to its offers. Either ends the offer, and what it has not used goes back to everyone.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::http::StatusCode;
use tidepool_model::FieldError;
use tidepool_model::api::{self, AcceptOffer, CreateJob, DeclineOffer, Job, List};
use tidepool_model::harvest::Amount;
use tidepool_model::protocol::harvest::MOST_RUNS;

use super::auth::Caller;
use super::job_rules::{self, Draft};
use super::problem::ApiError;
use super::request::{Body, Named};
use super::{Answer, Shared, job_views, jobs};
use crate::control::Control;
use crate::harvest::{Offer, tasks};
use crate::store::jobs::Framework;

fn find(control: &Control, caller: &Caller, id: &str) -> Result<(i64, Offer, Arc<Framework>), ApiError> {
    let found = control.market.offers.iter().find(|(_, offer)| offer.id.as_str() == id).and_then(|(number, offer)| {
        let framework = control.state.jobs.frameworks.get(&offer.framework).filter(|it| it.tenant == caller.tenant)?;
        Some((*number, offer.clone(), framework.clone()))
    });
    found.ok_or_else(|| {
        ApiError::not_found(format!("there is no offer {id:?}; it may have expired, or been rescinded or answered"))
    })
}

fn draft(index: usize, request: CreateJob) -> Result<Draft, FieldError> {
    let set = [
        ("band", request.band.is_some()),
        ("priority", request.priority.is_some()),
        ("retries", request.retries.is_some()),
        ("constraints", request.constraints.is_some()),
    ];
    let draft = match set.into_iter().find(|(_, is_set)| *is_set) {
        Some((field, _)) => Err(FieldError::new(field, "is not for a job that a framework launches")),
        None => Draft::of(request),
    };
    draft.map_err(|error| FieldError::new(format!("jobs[{index}].{}", error.field), error.rule))
}

/// Launch jobs on an offer
///
/// They have their framework's band and priority. A task that fails or is evicted is not started again.
#[utoipa::path(post, path = "/v1/offers/{id}/accept", tag = "frameworks", request_body = AcceptOffer,
    params(("id" = String, Path)),
    responses((status = CREATED, description = "The jobs", body = List<Job>)))]
pub async fn accept_offer(
    manager: Shared,
    caller: Caller,
    Named(id): Named,
    Body(request): Body<AcceptOffer>,
) -> Result<(StatusCode, Json<List<Job>>), ApiError> {
    let mut drafts =
        request.jobs.into_iter().enumerate().map(|(index, job)| draft(index, job)).collect::<Result<Vec<_>, _>>()?;
    if drafts.is_empty() {
        return Err(ApiError::invalid("jobs must have one job or more; to launch none, decline the offer"));
    }
    let accepting = caller.change(&manager, |control| {
        let (number, offer, framework) = find(control, &caller, &id)?;
        let wanted: Amount = drafts.iter().map(|draft| draft.work.size.times(draft.tasks.into())).sum();
        if !offer.size.holds(wanted) {
            return Err(ApiError::invalid(format!("jobs need {wanted}, and the offer has {}", offer.size)));
        }
        let runs =
            control.state.jobs.on_host(&offer.host).count() + drafts.iter().map(|it| it.tasks as usize).sum::<usize>();
        if runs > MOST_RUNS {
            return Err(ApiError::conflict("too_many_jobs", format!("a host runs {MOST_RUNS} tasks at most")));
        }
        drafts.iter_mut().for_each(|draft| draft.rank = framework.rank);
        let counts = Vec::from_iter(drafts.iter().map(|draft| draft.tasks));
        let seqs = job_rules::add(control, &caller, drafts, Some(&framework))?;
        for (seq, count) in seqs.iter().zip(counts) {
            (0..count).for_each(|index| tasks::place(&mut control.state, (*seq, index), &offer.host));
        }
        control.market.offers.remove(&number);
        Ok(List { items: jobs::show(control, &seqs), next: None })
    });
    Ok((StatusCode::CREATED, Json(accepting.await?)))
}

/// Decline an offer, and further ones from its host for a while
#[utoipa::path(post, path = "/v1/offers/{id}/decline", tag = "frameworks", request_body = DeclineOffer,
    params(("id" = String, Path)),
    responses((status = OK, description = "The offer as it was", body = api::Offer)))]
pub async fn decline_offer(
    manager: Shared,
    caller: Caller,
    Named(id): Named,
    Body(request): Body<DeclineOffer>,
) -> Answer<api::Offer> {
    let seconds = job_rules::whole("refuse_seconds", request.refuse_seconds.unwrap_or(5), 1..=86_400)?;
    let mut control = manager.control();
    let ((number, offer, _), now) = (find(&control, &caller, &id)?, control.observed.clock);
    control.market.offers.remove(&number);
    control.market.shun(offer.framework, offer.host.clone(), now + Duration::from_secs(seconds));
    control.bells.harvest = true;
    Ok(Json(job_views::offer(&control, &offer)))
}
