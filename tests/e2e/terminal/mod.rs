//! What a person at a terminal gets.

mod completions;
