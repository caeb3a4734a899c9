//! Follows an agent that has been told to start its program again.

use std::time::Duration;

use tidepool_model::protocol::host::HostReport;

use crate::control::Control;
use crate::state::State;
use crate::store::events::About;
use crate::store::hosts::Host;

const DEADLINE: Duration = Duration::from_secs(120);

pub fn hear_from(state: &mut State, host: &mut Host, report: &HostReport) {
    match (host.upgrade, &report.cannot_upgrade) {
        (Some(upgrade), _) if report.run > upgrade.run => {
            let message =
                format!("The agent of {} has started again, as version {}.", host.id, host.facts.agent_version);
            state.event(About::Host(&host.id), "host_upgraded", &message);
            host.upgrade = None;
        }
        (Some(_), Some(cause)) => give_up(state, host, cause),
        _ => {}
    }
}

pub(super) fn round(control: &mut Control) {
    let is_late = |host: &Host| host.upgrade.is_some_and(|upgrade| control.waited_since(upgrade.since) >= DEADLINE);
    for mut host in control.state.hosts.iter().filter(|it| is_late(it)).map(|it| Host::clone(it)).collect::<Vec<_>>() {
        give_up(&mut control.state, &mut host, "it did not come back in time");
        control.state.put_host(host);
    }
}

fn give_up(state: &mut State, host: &mut Host, cause: &str) {
    let message = format!("The agent of {} was not upgraded: {cause}.", host.id);
    state.event(About::Host(&host.id), "host_upgrade_failed", &message);
    host.upgrade = None;
}
