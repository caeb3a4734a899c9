//! The sizing loop's advice, and its machines.

use anyhow::Result;
use tidepool_model::api::{FleetSize, Machine};

use super::output::{self, Session, or_blank, or_dash};

pub fn show(session: &Session) -> Result<()> {
    session.show(&session.api.get(&["fleet-size"], &[])?, |size: FleetSize| {
        let advice = size.advice.as_ref();
        let fields = [
            ("fleet", size.fleet),
            ("mode", size.mode.to_string()),
            ("provider", or_blank(size.provider)),
            ("hosts", or_blank(advice.map(|it| format!("{}, and {} wanted", it.hosts, it.wanted_hosts)))),
            ("advice", advice.map_or("none yet".into(), |it| it.reason.clone())),
            ("forecast", size.forecast.map_or("none, with too little history".into(), |method| method.to_string())),
        ];
        output::fields(fields.into_iter().chain(size.warnings.into_iter().map(|warning| ("warning", warning))))?;
        if size.machines.is_empty() {
            return Ok(());
        }
        let row = |it: Machine| {
            [
                it.host.to_string(),
                or_dash(it.provider_id),
                it.zone,
                it.phase.to_string(),
                it.phase_since.to_string(),
                it.reason,
            ]
        };
        output::line("")?;
        output::table(["HOST", "MACHINE", "ZONE", "PHASE", "SINCE", "REASON"], size.machines.into_iter().map(row))
    })
}
