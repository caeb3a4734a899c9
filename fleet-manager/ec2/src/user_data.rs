//! The script that a new machine runs at its first boot, which makes it a host of the fleet.

use tidepool_model::Acu;
use tidepool_model::settings::Settings;
use tidepool_platform::provider::{Failure, Launch};

pub(crate) fn script(launch: Launch<'_>, size: Acu, settings: &Settings) -> Result<String, Failure> {
    let values = [
        ("dir", settings.ec2.host_dir.as_str()),
        ("token", launch.join_token),
        ("host", launch.host.as_str()),
        ("urls", settings.ec2.join_url.as_deref().unwrap_or_default()),
        ("zone", launch.zone),
        ("acu", &size.to_string()),
        ("driver", settings.host.driver.as_str()),
    ];
    let assign = |(name, value): (&str, &str)| shlex::try_quote(value).map(|quoted| format!("{name}={quoted}\n"));
    let assignments: Result<String, _> = values.into_iter().map(assign).collect();
    let assignments = assignments.map_err(|error| Failure::Unsure(format!("cannot write the user data: {error}")))?;
    Ok(include_str!("join.sh").replacen("# VALUES\n", &assignments, 1))
}
