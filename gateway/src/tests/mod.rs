//! A whole gateway on loopback, between a mock fleet manager, a mock agent and mock engines.

mod endpoints;
mod postgres;
mod rig;
mod switchboard;
