//! End-to-end tests of the QEMU driver, on real guests. Those marked `ignore` run in `make test-full`.

mod cgroups;
mod deployment;
mod engines;
mod faults;
mod isolation;
mod moves;
mod numa;
mod pausing;
mod resizing;
mod rig;
#[path = "../e2e/support/mod.rs"]
#[expect(dead_code, unused_imports, reason = "the other tests use the rest")]
mod support;
