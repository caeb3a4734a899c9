//! Follows a change of writer to its end.

use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::Value;
use tidepool_model::api::{Promotion, PromotionPhase};

use super::api::parse;
use super::output::{self, Session};

const DEADLINE: Duration = Duration::from_secs(900);

/// Fails unless the reader has become the writer.
pub fn follow(begun: &Value, cluster: &str, session: &Session) -> Result<()> {
    let Promotion { id, .. } = parse(begun)?;
    let has_ended = |cluster: &Value| {
        let promotion: Promotion = parse(&cluster["promotion"])?;
        ensure!(promotion.id == id, "another promotion has begun since; `tidepool cluster events` has the outcome");
        Ok(promotion.phase.has_ended())
    };
    let ended = session.api.follow(&["clusters", cluster], DEADLINE, has_ended)?["promotion"].take();
    let Promotion { phase, error, .. } = parse(&ended)?;
    ensure!(phase == PromotionPhase::Completed, "the promotion ended as {phase}: {}", error.unwrap_or_default());
    session.show(&ended, |it: Promotion| output::line(format!("{} is now the writer, in place of {}.", it.to, it.from)))
}

pub fn describe(Promotion { kind, from, to, phase, error, started_at, .. }: &Promotion) -> String {
    let cause = output::or_blank(error.as_ref().map(|error| format!(": {error}")));
    format!("{kind} from {from} to {to} at {started_at}, {phase}{cause}")
}
