//! The provider that the settings name.

use std::io;
use std::path::PathBuf;

use tidepool_model::settings::{ProviderKind, Settings};
use tidepool_platform::provider::Provider;

use crate::up::{Local, Requests};

/// `requests` is given by `tidepool up` alone.
pub async fn named_by(settings: &Settings, requests: Option<PathBuf>) -> io::Result<Option<Box<dyn Provider>>> {
    Ok(Some(match (settings.fleet_size.provider, requests.zip(settings.host.acu)) {
        (None, _) => return Ok(None),
        (Some(ProviderKind::Local), Some((requests, size))) => Box::new(Local { requests: Requests(requests), size }),
        (Some(ProviderKind::Local), None) => {
            return Err(io::Error::other("fleet_size.provider = local works only under `tidepool up`"));
        }
        #[cfg(feature = "ec2")]
        (Some(ProviderKind::Ec2), _) => {
            Box::new(tidepool_ec2::Ec2::new(settings, tidepool_host_agent::machine::size_of_another).await)
        }
        #[cfg(not(feature = "ec2"))]
        (Some(ProviderKind::Ec2), _) => {
            return Err(io::Error::other(
                "this tidepool was built without EC2; install the Debian package, or build it with `--features ec2`",
            ));
        }
    }))
}
