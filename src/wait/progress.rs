//! A spinner or a bar on a terminal, and elsewhere a line for each change.

use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};

use crate::client::output::{or_blank, plain};

/// A count may change at every look, and must not flood a log.
const BETWEEN_COUNTS: Duration = Duration::from_secs(3);
const SPINNER: &str = "{spinner} {prefix} [{elapsed}] {msg}";
const BAR: &str = "{spinner} {prefix} [{elapsed}] {bar:20} {pos}/{len} {msg}";

pub struct Progress {
    bar: ProgressBar,
    phase: String,
    told_count: Option<(usize, usize)>,
    told_at: Instant,
}

impl Progress {
    pub fn new(doing: &str) -> Self {
        let bar = ProgressBar::no_length().with_style(style(SPINNER)).with_finish(ProgressFinish::AndClear);
        let bar = bar.with_prefix(plain(doing));
        Self { bar, phase: "no answer yet".into(), told_count: None, told_at: Instant::now() }
    }

    pub fn phase(&self) -> &str {
        &self.phase
    }

    pub fn show(&mut self, phase: &str, count: Option<(usize, usize)>) {
        let phase = plain(phase);
        if self.bar.is_hidden() {
            if phase != self.phase || (count != self.told_count && self.told_at.elapsed() >= BETWEEN_COUNTS) {
                let counted = or_blank(count.map(|(done, total)| format!("{done}/{total} ")));
                crate::tell(format_args!("{}: {counted}{phase}", self.bar.prefix()));
                (self.told_count, self.told_at) = (count, Instant::now());
            }
        } else {
            self.bar.set_style(style(if count.is_some() { BAR } else { SPINNER }));
            if let Some((done, total)) = count {
                self.bar.set_length(total as u64);
                self.bar.set_position(done as u64);
            }
            self.bar.set_message(phase.clone());
            self.bar.tick();
        }
        self.phase = phase;
    }

    pub fn tick(&self) {
        self.bar.tick();
    }

    /// The terminal's echo of Ctrl-C has moved the cursor, so the line can no longer be cleared.
    pub fn leave(&self) {
        if !self.bar.is_hidden() {
            self.bar.set_draw_target(ProgressDrawTarget::hidden());
            crate::tell("");
        }
    }
}

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_spinner())
}
