//! End-to-end tests: real parts, real engines and real cgroups. Those marked `ignore` run in `make test-full`.

mod access;
mod api;
mod audit;
mod backups;
mod clients;
mod command_line;
mod copies;
mod deployment;
mod faults;
mod fleet_size;
mod frameworks;
mod gateway;
mod host_loss;
mod jobs;
mod lending;
mod lifecycle;
mod maintenance;
mod moves;
mod pausing;
mod planning;
mod postgres;
mod promotions;
mod readers;
mod replicas;
mod resizing;
mod session_memory;
mod simulating;
mod state;
#[expect(dead_code, unused_imports, reason = "the tests of guests use the rest")]
mod support;
mod tenants;
mod tools;
mod trust;
mod working_set;
