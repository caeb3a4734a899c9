//! The fleet manager's counters.

use tidepool_platform::part_server::declare_counter;

const ENDS: (&str, &[&str]) = ("outcome", &["completed", "cancelled", "failed"]);
const RESULTS: (&str, &[&str]) = ("outcome", &["ok", "failed"]);

pub fn declare() {
    declare_counter("tidepool_terms_total", "Times that this fleet manager has begun to lead", &[]);
    declare_counter("tidepool_fleet_rounds_total", "Rounds of the fleet policy", &[]);
    declare_counter("tidepool_store_batches_total", "Transactions that stored changes", &[]);
    declare_counter("tidepool_store_rows_total", "Changes that were stored", &[]);
    declare_counter("tidepool_api_requests_total", "Requests, with those of the parts", &[("route", &[])]);
    declare_counter("tidepool_api_failures_total", "Users' requests that failed", &[("status", &["500", "503"])]);
    declare_counter("tidepool_migrations_total", "Moves that have ended", &[ENDS]);
    let kinds: (_, &[_]) = ("kind", &["switchover", "failover", "forced"]);
    declare_counter("tidepool_promotions_total", "Promotions that have ended", &[kinds, ENDS]);
    let jobs: (_, &[_]) = ("job", &["make", "verify", "clear"]);
    declare_counter("tidepool_backup_jobs_total", "Work on backups that has ended", &[jobs, RESULTS]);
    declare_counter("tidepool_fence_commands_total", "Runs of the fence command", &[RESULTS]);
    declare_counter("tidepool_provider_failures_total", "Calls to the provider of hosts that failed", &[]);
    declare_counter("tidepool_machine_phases_total", "Phases that machines have entered", &[("phase", &[])]);
    declare_counter("tidepool_task_attempts_total", "Attempts at tasks that have ended", &[("outcome", &[])]);
}
