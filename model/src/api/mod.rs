//! The REST API's documents. Requests refuse unknown fields; answers may gain new ones.

mod access;
mod backups;
mod clusters;
mod fleet;
mod fleet_size;
mod forecast;
mod frameworks;
mod history;
mod instances;
mod jobs;
mod overview;
mod plans;
mod promotions;
mod sizes;
mod tenants;

pub use access::*;
pub use backups::*;
pub use clusters::*;
pub use fleet::*;
pub use fleet_size::*;
pub use forecast::*;
pub use frameworks::*;
pub use history::*;
pub use instances::*;
pub use jobs::*;
pub use overview::*;
pub use plans::*;
pub use promotions::*;
use serde::{Deserialize, Deserializer, Serialize};
pub use tenants::*;
use utoipa::ToSchema;

/// One page of a list.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct List<T> {
    pub items: Vec<T>,
    /// Pass this as `cursor` for the next page. Null on the last.
    pub next: Option<String>,
}

/// An error, as RFC 9457 has it.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Problem {
    #[serde(rename = "type")]
    pub kind: String,
    pub title: String,
    pub status: u16,
    /// Stable, for programs.
    pub code: String,
    /// For people: the field and the rule.
    pub detail: String,
}

/// For an optional field in which null is not the same as absent.
fn given<'de, D: Deserializer<'de>, T: Deserialize<'de>>(deserializer: D) -> Result<Option<T>, D::Error> {
    T::deserialize(deserializer).map(Some)
}
