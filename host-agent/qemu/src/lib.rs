//! Guests: the image that they boot, and the QEMU that runs, resizes, saves and moves one.
//!
//! QMP is spoken as plain JSON, because the `qapi` crate rejects the states and events of QEMU after 9.1.

pub mod image;
mod installation;
pub mod launcher;
mod machine;
pub mod migration;
mod monitor;
pub mod saved;
mod vm;

pub use installation::Installation;
pub use machine::{Machine, cpu_overhead, memory_overhead};
pub use monitor::Monitor;
pub use vm::{RunState, Vm};

/// In a volume: the guest's disk.
pub const DISK_FILE: &str = "disk.img";
