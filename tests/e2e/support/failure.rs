//! What a test that fails leaves to be read.

use std::cell::RefCell;
use std::fs;
use std::path::Path;
use std::sync::Once;
use std::time::Duration;

use serde_json::Value;

use super::Api;

const LONGEST_CAUSE: usize = 700;

thread_local! {
    static CAUSE: RefCell<String> = const { RefCell::new(String::new()) };
}

/// The logs that follow a panic bury its message, and often only the end of a run's output is kept.
pub(super) fn remember_causes() {
    static HOOKED: Once = Once::new();
    HOOKED.call_once(|| {
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            CAUSE.set(panic.to_string().split_whitespace().collect::<Vec<_>>().join(" "));
            report(panic);
        }));
    });
}

pub struct LogsOnFailure<'a>(pub &'a Path);

impl Drop for LogsOnFailure<'_> {
    fn drop(&mut self) {
        describe(self.0, None);
    }
}

/// Prints nothing unless the test has failed.
pub(super) fn describe(dir: &Path, api: Option<&Api>) {
    if std::thread::panicking() {
        print_logs(dir);
        api.into_iter().for_each(print_state);
        CAUSE.with_borrow(|cause| println!("--- the test {cause:.LONGEST_CAUSE$}"));
    }
}

fn print_state(api: &Api) {
    for path in ["/v1/events?limit=60", "/v1/clusters"] {
        let reply = Api::send(api.request(&format!("GET {path}")).timeout(Duration::from_secs(2)));
        let mut page: Value = serde_json::from_str(&reply.text).unwrap_or_default();
        println!("--- {path}");
        for item in page["items"].as_array_mut().into_iter().flatten().rev().filter_map(Value::as_object_mut) {
            item.remove("ca_certificate");
            println!("{}", Value::from(item.clone()));
        }
    }
}

fn print_logs(dir: &Path) {
    for path in fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path()) {
        if path.is_dir() && !path.ends_with("volumes") {
            print_logs(&path);
        } else if path.extension().is_some_and(|extension| extension == "log") {
            let text = tidepool_platform::logs::tail(&path, 0);
            let lines: Vec<_> = text.lines().collect();
            println!("--- {}\n{}", path.display(), lines[lines.len().saturating_sub(20)..].join("\n"));
        }
    }
}
