//! A whole gateway on loopback, between a mock fleet manager, a mock agent and mock engines.

mod endpoints;
mod fleet;
mod postgres;
mod rig;
mod routes;
mod switchboard;
mod upgrade;
