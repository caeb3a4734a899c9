//! What docs/deployment.md says, read from its own text.

use std::net::Ipv4Addr;

const TEXT: &str = include_str!("../../../docs/deployment.md");

/// One block of commands.
pub struct Step {
    pub heading: &'static str,
    /// Such as `managers, host-1`.
    pub machines: &'static str,
    pub script: &'static str,
}

pub struct Opening {
    pub on: &'static str,
    pub ports: &'static str,
    pub from: &'static str,
}

fn sections() -> impl Iterator<Item = (&'static str, &'static str)> {
    TEXT.split("\n## ").skip(1).map(|section| section.split_once('\n').unwrap())
}

fn rows(heading: &str) -> impl Iterator<Item = Vec<&'static str>> {
    let (_, body) = sections().find(|(it, _)| *it == heading).unwrap();
    let rows = body.lines().filter_map(|line| line.strip_prefix('|')).skip(2);
    rows.map(|row| row.split('|').map(str::trim).collect())
}

pub fn machines() -> Vec<(&'static str, Ipv4Addr)> {
    let pairs = rows("Machines").flat_map(|row| row[0].split(", ").zip(row[1].split(", ")));
    pairs.map(|(name, address)| (name.trim_matches('`'), address.parse().unwrap())).collect()
}

pub fn openings() -> Vec<Opening> {
    rows("Ports").map(|row| Opening { on: row[0], ports: row[1], from: row[2] }).collect()
}

pub fn steps() -> Vec<Step> {
    let step = |heading, block: &'static str| {
        let parts = block.strip_prefix("sh\n# on ").and_then(|rest| rest.split_once('\n'));
        let (machines, script) = parts.unwrap_or_else(|| panic!("this block does not say where it runs: {block}"));
        Step { heading, machines, script }
    };
    let blocks =
        |(heading, body): (_, &'static str)| body.split("```").skip(1).step_by(2).map(move |it| step(heading, it));
    sections().flat_map(blocks).collect()
}
