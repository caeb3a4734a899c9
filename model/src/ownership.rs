//! Which host may open a volume.

use serde::{Deserialize, Serialize};

use crate::HostId;

/// What a volume's record says.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Owner {
    pub epoch: i64,
    pub host: HostId,
    /// This is a copy that a move between storage domains is filling, or has left behind. That host removes it.
    pub spare_of: Option<HostId>,
}

impl Owner {
    /// Whether it may take the place of the one that is `recorded`. If so, says whether it is on record already.
    pub fn check_claim(&self, recorded: Option<&Self>) -> Result<bool, String> {
        match recorded {
            Some(owner) if owner == self => Ok(true),
            Some(Self { epoch, host, .. }) if *epoch >= self.epoch => {
                Err(format!("the volume belongs to {host} in epoch {epoch}; this host has epoch {}", self.epoch))
            }
            Some(Self { host, spare_of: Some(_), .. }) if *host != self.host => {
                Err(format!("this is only a copy of the volume, which belongs to {host}"))
            }
            _ => Ok(false),
        }
    }
}
