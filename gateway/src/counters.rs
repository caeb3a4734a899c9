//! The gateway's counters.

use tidepool_platform::part_server::declare_counter;

pub fn declare() {
    let outcomes: (_, &[_]) = ("outcome", &["served", "deadline", "too_many_held", "storage_full"]);
    declare_counter("tidepool_gateway_connections_total", "Clients' connections", &[outcomes]);
    declare_counter("tidepool_gateway_reader_fallbacks_total", "Reader connections that the writer served", &[]);
    declare_counter("tidepool_gateway_switchboard_calls_total", "Calls at the switchboard", &[("outcome", &[])]);
    declare_counter("tidepool_gateway_agent_calls_total", "Questions to host agents", &[("outcome", &[])]);
    declare_counter("tidepool_gateway_failed_upgrades_total", "Handovers to a new process that failed", &[]);
}
