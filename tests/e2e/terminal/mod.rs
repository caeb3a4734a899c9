//! What a person at a terminal gets.

mod completions;
mod pty;
mod top;
mod waiting;
