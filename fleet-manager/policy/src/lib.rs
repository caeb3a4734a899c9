//! The fleet policy, in three steps: which hosts are hot (`heat`), which instance leaves (`candidates`), and where it
//! goes (`destinations`). Pure: a snapshot gives actions and their explanation, and the same snapshot the same ones.

mod candidates;
mod choose;
mod destinations;
mod fleet;
mod heat;
mod relief;
mod snapshot;
mod way;

pub use destinations::Purpose;
pub use fleet::{Fleet, Move, Placement};
pub use heat::Heat;
pub use relief::Round;
pub use snapshot::{Activity, Host, Instance, Schedule, Snapshot};
pub use way::Way;

#[cfg(test)]
mod tests;
