//! Where hosts come from. The fleet manager keeps the state and repeats a call that fails, so a provider does neither.

pub use async_trait::async_trait;
use tidepool_model::{Acu, HostId};

#[derive(Clone, Debug, PartialEq)]
pub struct Offer {
    /// What instances may reserve on a new host.
    pub size: Acu,
    /// Never empty.
    pub zones: Vec<String>,
}

#[derive(Clone, Copy)]
pub struct Launch<'a> {
    pub fleet: &'a str,
    /// Lets this host join, once. It is the same each time that the host is asked for.
    pub join_token: &'a str,
    /// Never used for another machine.
    pub host: &'a HostId,
    /// The same each time that this host is asked for.
    pub zone: &'a str,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Machine {
    /// The provider's own.
    pub id: String,
    pub host: HostId,
    /// It has been terminated, or is being.
    pub has_ended: bool,
    /// It is known to run no more, and so is fenced.
    pub is_terminated: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    /// Nothing was launched, and another zone may do better.
    #[error("{0}")]
    NoCapacity(String),
    /// It may have been done all the same.
    #[error("{0}")]
    Unsure(String),
}

#[async_trait]
pub trait Provider: Send + Sync {
    /// Comes before any launch.
    async fn offer(&self) -> Result<Offer, Failure>;
    /// Gives the machine's id. However often it is repeated for a host, there is one machine.
    async fn launch(&self, launch: Launch<'_>) -> Result<String, Failure>;
    /// Those that were launched for the fleet. A new one may be missing for a while.
    async fn machines(&self, fleet: &str) -> Result<Vec<Machine>, Failure>;
    /// Refuses one that is not the fleet's.
    async fn terminate(&self, fleet: &str, machine: &Machine) -> Result<(), Failure>;
}
