//! The provider `ec2`, against moto's server. A scripted server stands before it, for the errors that moto cannot give.
//! Nothing here may reach AWS, or the instance metadata address.

mod faults;
mod launching;
mod rig;
#[path = "../e2e/support/mod.rs"]
#[expect(dead_code, unused_imports, reason = "the other tests use the rest")]
mod support;
