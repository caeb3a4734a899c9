//! The fleet policy, in three steps: which hosts are hot (`heat`), which instance leaves (`candidates`), and where it
//! goes (`destinations`). `aurora` takes them on present load, and `tidepool` on an `outlook` too.
//! A round also parts `kin` that share a host. A slower loop decides the fleet's `size`.
//!
//! Pure: what it has been told gives actions and their explanation, and the same telling the same ones.

mod candidates;
mod capture;
mod choose;
mod destinations;
mod fleet;
mod gain;
mod heat;
mod kin;
mod outlook;
mod relief;
mod requests;
mod rooms;
mod size;
mod snapshot;
mod way;

pub use capture::{Capture, Captured, Peaks};
pub use destinations::Purpose;
pub use fleet::{Fleet, Key};
pub use heat::Heat;
pub use outlook::Weights;
pub use relief::Round;
pub use requests::{Move, Placement};
pub use size::{Advice, Sizer, Supply};
pub use snapshot::{Activity, Host, Instance, MOVES_REMEMBERED, Reading, Schedule, Snapshot};
pub use way::Way;

#[cfg(test)]
mod tests;
