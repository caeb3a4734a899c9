//! Follows a change of writer to its end.

use anyhow::Result;
use reqwest::Method;
use serde_json::{Value, json};
use tidepool_model::api::{Instance, PromoteInstance, Promotion, PromotionPhase, Switchover};
use tidepool_model::{InstanceId, Span};

use super::api::parse;
use super::event_tail::EventTail;
use super::output::{self, Session, or_blank};
use crate::wait::{MayWait, Standing, Wait};

/// Fails unless the reader has become the writer.
pub fn switch_over(cluster: String, to: Option<InstanceId>, timeout: Option<Span>, session: &Session) -> Result<()> {
    let api = session.api.clone();
    let begun = api.call(Method::POST, &["clusters", &cluster, "switchover"], &Switchover { instance: to })?;
    let wait = Wait::new(format!("switching {cluster} over"), timeout, &format!("cluster show {cluster}"))?;
    let own = begun.clone();
    let waited = wait.until(begun, move || {
        let latest = api.get(&["clusters", &cluster], &[])?["promotion"].take();
        if latest["id"] != own["id"] {
            let cause = "another promotion has begun since; `tidepool cluster events` has the outcome";
            return Ok((own.clone(), Standing::Failed(cause.into())));
        }
        with_standing(latest)
    });
    session.show_if_done(waited, show)
}

pub fn force(reader: &str, request: &PromoteInstance, wait: MayWait, session: &Session) -> Result<()> {
    let api = &session.api;
    let begin = || api.call(Method::POST, &["instances", reader, "promote"], request);
    if !wait.is_asked() {
        return session.show(&begin()?, show);
    }
    // The cluster may be another tenant's, of which an operator reads only the instances and the events.
    let Instance { cluster, .. } = parse(&api.get(&["instances", reader, "explain"], &[])?["instance"])?;
    let mut events = EventTail::from_now(api)?;
    let begun = begin()?;
    let mut promotion = begun.clone();
    let waited = Wait::new(format!("promoting {reader}"), wait.timeout, "events")?.until(begun, move || {
        let outcome =
            |kind: &str| kind.strip_prefix("promotion_")?.parse().ok().filter(|it: &PromotionPhase| it.has_ended());
        if let Some(end) = events.find(|it| it.cluster.as_ref() == Some(&cluster) && outcome(&it.kind).is_some())? {
            let phase = outcome(&end.kind);
            promotion["error"] = json!((phase != Some(PromotionPhase::Completed)).then_some(end.message));
            (promotion["phase"], promotion["ended_at"]) = (json!(phase), json!(end.time));
        }
        with_standing(promotion.clone())
    });
    session.conclude(waited, show)
}

fn with_standing(document: Value) -> Result<(Value, Standing)> {
    let Promotion { phase, to, error, .. } = parse(&document)?;
    let standing = match phase {
        PromotionPhase::Completed => Standing::Done,
        _ if phase.has_ended() => Standing::Failed(format!("the promotion ended as {phase}: {}", or_blank(error))),
        _ => Standing::Underway(format!("{phase}, for {to} to be the writer")),
    };
    Ok((document, standing))
}

fn show(Promotion { phase, from, to, .. }: Promotion) -> Result<()> {
    match phase {
        PromotionPhase::Completed => output::line(format!("{to} is now the writer, in place of {from}.")),
        _ if phase.has_ended() => Ok(()),
        _ => output::line(format!("Promoting {to} in place of {from}. `tidepool events` has the outcome.")),
    }
}

pub fn describe(Promotion { kind, from, to, phase, error, started_at, .. }: &Promotion) -> String {
    let cause = or_blank(error.as_ref().map(|error| format!(": {error}")));
    format!("{kind} from {from} to {to} at {started_at}, {phase}{cause}")
}
