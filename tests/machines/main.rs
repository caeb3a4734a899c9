//! Fleets on several machines, each of which is a set of namespaces. They need root.

mod chaos;
mod deployment;
mod rig;
#[path = "../e2e/support/mod.rs"]
#[expect(dead_code, unused_imports, reason = "the other tests use the rest")]
mod support;
