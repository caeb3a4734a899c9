//! Units, ids, settings and wire types. Nothing here does I/O or reads a clock.

mod acu;
pub mod api;
mod bytes;
mod choice;
pub mod harvest;
mod ids;
pub mod ownership;
pub mod protocol;
mod range;
mod resources;
pub mod settings;
mod time;
mod words;

pub use acu::Acu;
pub use bytes::Bytes;
pub use choice::{Choice, Decision, Filtered, Scored};
pub use ids::{BackupId, ClusterId, GatewayId, HostId, InstanceId, JobId, OfferId, TokenId, check_name};
pub use range::{AcuRange, FieldError};
pub use resources::{AcuSize, PerResource, Resource};
pub use time::{Span, Timestamp};
pub use words::{EngineKind, counted};
