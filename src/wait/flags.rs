//! `--wait` and `--timeout`.

use tidepool_model::Span;

/// For a command that returns as soon as its operation has begun, unless it is told to wait.
#[derive(Clone, Copy, clap::Args)]
pub struct MayWait {
    /// Wait until it is done, with progress on standard error, and fail if it fails.
    #[arg(long)]
    wait: bool,
    /// Wait, and fail after this long, such as 10m. The operation goes on. By default there is no limit.
    #[arg(long, value_name = "DURATION")]
    pub timeout: Option<Span>,
}

impl MayWait {
    pub fn is_asked(self) -> bool {
        self.wait || self.timeout.is_some()
    }
}

/// For a command that waits unasked. It takes `--wait` too, so that a script need not know which do.
#[derive(Clone, Copy, clap::Args)]
pub struct AlwaysWaits {
    /// Wait until it is done, which is the default.
    #[arg(long)]
    wait: bool,
    /// Stop waiting and fail after this long, such as 10m.
    #[arg(long, value_name = "DURATION")]
    pub timeout: Option<Span>,
}

impl AlwaysWaits {
    /// For `mut_arg("timeout", ...)`.
    pub fn at_most(default: &'static str) -> impl FnOnce(clap::Arg) -> clap::Arg {
        move |timeout| timeout.default_value(default)
    }
}
