//! Takes in what an instance manager says. In a guest that may be anything, at any rate.

use std::io;
use std::time::{Duration, Instant};

use tidepool_model::protocol::charter::Condition;
use tidepool_model::protocol::gateway::Addresses;
use tidepool_model::protocol::host::{Assignment, Standing};
use tidepool_model::protocol::manager::ToAgent;

use super::Owner;
use super::pause::Idleness;

const LONGEST_TEXT: usize = 400;
const NOTICES_AT_ONCE: u32 = 10;
const NOTICE_EVERY: Duration = Duration::from_secs(30);

fn clamped(text: &str) -> String {
    text.chars().take(LONGEST_TEXT).map(|it| if it.is_control() { ' ' } else { it }).collect()
}

/// Keeps one instance from filling its host's journal.
#[derive(Default)]
pub(super) struct NoticeBudget {
    /// The host's uptime at which all of it is back.
    whole_at: Duration,
}

impl NoticeBudget {
    fn spend(&mut self, uptime: Duration) -> bool {
        let whole_at = self.whole_at.max(uptime) + NOTICE_EVERY;
        let is_allowed = whole_at <= uptime + NOTICE_EVERY * NOTICES_AT_ONCE;
        if is_allowed {
            self.whole_at = whole_at;
        }
        is_allowed
    }
}

impl Owner {
    pub(super) fn hear(&mut self, assignment: &Assignment, message: ToAgent) -> io::Result<()> {
        self.is_booting = false;
        match message {
            ToAgent::Ready(condition) => self.hear_ready(assignment, condition),
            ToAgent::ClockSet => {}
            ToAgent::Preparing { work } => {
                (self.standing, self.addresses, self.unready_beats) = (Standing::Starting, None, 0);
                self.preparing = Some(clamped(&work));
            }
            ToAgent::Notice { kind, message } => {
                if self.notices.spend(self.host.uptime()) {
                    self.host.in_journal(|journal| journal.event(&self.id, kind.as_str(), clamped(&message)));
                    self.host.news.notify_one();
                }
            }
            ToAgent::Claim(claim) => self.claim = Some(claim),
            ToAgent::Sizing(mut sizing) => {
                sizing.needed_because = sizing.needed_because.as_deref().map(clamped);
                self.idleness.measured(sizing.unused && sizing.needed_because.is_none());
                if sizing.connections > 0 {
                    self.used_at = Instant::now();
                }
                self.sizing = Some(sizing);
            }
            ToAgent::Failed { cause } => return Err(io::Error::other(cause)),
        }
        Ok(())
    }

    fn hear_ready(&mut self, assignment: &Assignment, mut condition: Condition) {
        if self.standing != Standing::Running {
            tracing::info!(port = condition.engine_port, "running");
            self.idleness = Idleness::new();
        }
        if !std::mem::replace(&mut self.has_data, true)
            && let Err(error) = self.host.dirs.save_served(&self.id)
        {
            tracing::warn!(%error, "cannot store that it has data");
        }
        let at = |port| (self.host.driver.address(assignment), port).into();
        self.addresses = Some(Addresses { engine: at(condition.engine_port), manager: at(condition.manager_port) });
        condition.progress.pending_restart = condition.progress.pending_restart.as_deref().map(clamped);
        (self.standing, self.condition) = (Standing::Running, Some(condition));
        (self.problem, self.preparing, self.unready_beats) = (None, None, 0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_guests_text_is_one_short_line() {
        assert_eq!(clamped("seeded\n\x1b[2J"), "seeded  [2J");
        assert_eq!(clamped(&"é".repeat(10_000)), "é".repeat(LONGEST_TEXT));
    }

    #[test]
    fn a_flood_of_notices_is_cut_and_the_budget_comes_back() {
        let mut budget = NoticeBudget::default();
        let mut taken_at = |seconds| (0..100).filter(|_| budget.spend(Duration::from_secs(seconds))).count();
        assert_eq!([0, 29, 30, 90, 86_400].map(&mut taken_at), [10, 0, 1, 2, 10]);
    }
}
