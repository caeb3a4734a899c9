//! Progress on standard error: a bar on a terminal, and elsewhere a line now and then.

use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

const BETWEEN_LINES: Duration = Duration::from_secs(3);

pub struct Progress {
    bar: ProgressBar,
    doing: &'static str,
    unit: &'static str,
    told_at: Instant,
}

impl Progress {
    pub fn of(doing: &'static str, unit: &'static str, total: Option<usize>) -> Self {
        let (bar, template) = match total {
            Some(total) => (ProgressBar::new(total as u64), format!("{doing} {{wide_bar}} {{percent}}%, {{eta}} left")),
            None => (ProgressBar::no_length(), format!("{doing}: {{pos}} {unit}")),
        };
        let style = ProgressStyle::with_template(&template).unwrap_or_else(|_| ProgressStyle::default_bar());
        Self { bar: bar.with_style(style).with_finish(ProgressFinish::AndClear), doing, unit, told_at: Instant::now() }
    }

    pub fn reach(&mut self, done: usize) {
        self.bar.set_position(done as u64);
        if self.bar.is_hidden() && self.told_at.elapsed() >= BETWEEN_LINES {
            let total = self.bar.length().map(|total| format!(" of {total}")).unwrap_or_default();
            crate::tell(format_args!("{}: {done}{total} {}", self.doing, self.unit));
            self.told_at = Instant::now();
        }
    }
}
