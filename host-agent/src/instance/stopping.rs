//! Stops an instance, and clears up after one that has ended.

use tidepool_model::protocol::host::Standing;
use tidepool_model::protocol::manager::ToManager;
use tidepool_model::{Acu, Span};
use tokio::task::block_in_place;
use tokio::time::{sleep, timeout};

use super::{Owner, POLL_EVERY, RETRY_EVERY};

impl Owner {
    /// Returns once nothing of the instance runs. Past the deadline it is killed, which loses no commit.
    pub(super) async fn stop(&mut self) {
        // A guest that cannot go on here is what a move has left at one of its ends.
        if self.presence().any() && (self.has_lost_volume() || self.thaw().await.is_err()) {
            self.kill().await;
        }
        if self.presence().any() {
            tracing::info!("stopping");
            self.stand(Standing::Stopping, None);
            self.balance();
            let moves = self.order.rules.moves.clone();
            let grace =
                if self.order.shutting_down || self.paused.is_some() { Span::default() } else { moves.session_grace };
            if timeout(*grace + *moves.stop_deadline, self.stop_cleanly(grace)).await.is_err() {
                let message = format!("The engine did not stop within {}, and was killed.", moves.stop_deadline);
                tracing::warn!("{message}");
                self.host.in_journal(|journal| journal.event(&self.id, "engine_killed", message));
            }
            self.kill().await;
            self.stopped_at = Some(std::time::Instant::now());
        }
        self.ended();
    }

    /// Ends it without another write to its volume, which may be another host's.
    pub(super) async fn abandon(&mut self) {
        self.host.in_journal(|journal| journal.bill(&self.id, Acu::ZERO));
        self.stand(Standing::Stopping, None);
        self.kill().await;
        self.ended();
    }

    pub(super) fn has_lost_volume(&self) -> bool {
        block_in_place(|| self.host.volumes.is_anothers(&self.id))
    }

    pub(super) async fn kill(&self) {
        while self.presence().any() {
            block_in_place(|| self.host.driver.kill(&self.id));
            sleep(POLL_EVERY * 10).await;
        }
    }

    async fn stop_cleanly(&mut self, grace: Span) {
        while self.presence().any() {
            if self.connect().await.is_ok()
                && self.send(&ToManager::Stop { grace }).await.is_ok()
                && let Some(link) = &mut self.link
            {
                while link.receive().await.is_ok() {}
            }
            self.link = None;
            sleep(POLL_EVERY).await;
            if self.presence().engine {
                sleep(RETRY_EVERY).await;
            }
        }
    }

    /// Nothing of the instance runs any more.
    pub(super) fn ended(&mut self) {
        (self.link, self.claim, self.resize, self.sizing, self.guest) = (None, None, None, None, None);
        self.checked_epoch = None;
        (self.packing, self.preparing, self.beats, self.unready_beats) = (false, None, 0, 0);
        self.host.in_journal(|journal| journal.bill(&self.id, Acu::ZERO));
        if let Err(error) = block_in_place(|| self.host.driver.clean_up(&self.id)) {
            tracing::warn!(%error, "cannot clean up");
        }
    }
}
