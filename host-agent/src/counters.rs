//! The agent's counters.

use tidepool_platform::part_server::declare_counter;

pub fn declare() {
    let kinds: (_, &[_]) = ("kind", &["engine_failed", "manager_restarted"]);
    declare_counter("tidepool_agent_failures_total", "Failures of engines and instance managers", &[kinds]);
    declare_counter("tidepool_agent_wakes_total", "Paused instances that were woken", &[]);
    let ways: (_, &[_]) = ("how", &["with_notice", "at_once"]);
    declare_counter("tidepool_agent_evictions_total", "Tasks whose room was taken back", &[ways]);
}
