//! End-to-end tests: real parts, real engines and real cgroups. Those marked `ignore` run in `make test-full`.

mod api;
mod backups;
mod clients;
mod command_line;
mod copies;
mod deployment;
mod faults;
mod fleet_size;
mod gateway;
mod lifecycle;
mod moves;
mod pausing;
mod planning;
mod postgres;
mod promotions;
mod readers;
mod resizing;
mod session_memory;
mod simulating;
#[expect(dead_code, unused_imports, reason = "the tests of guests use the rest")]
mod support;
mod tenants;
mod tools;
mod working_set;
