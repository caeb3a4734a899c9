//! What a part tells systemd. Without systemd nothing is sent.

use sd_notify::NotifyState;

/// This process serves, and is the unit's main one from now on.
pub fn announce_ready() {
    if let Err(error) = sd_notify::notify(false, &[NotifyState::MainPid(std::process::id()), NotifyState::Ready]) {
        tracing::warn!(%error, "cannot tell systemd that this part is ready");
    }
}
