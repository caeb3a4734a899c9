//! Frameworks register and answer their offers themselves, over HTTP.

use anyhow::Result;
use reqwest::Method;
use serde_json::json;
use tidepool_model::api::Framework;

use super::output::{self, Session, or_blank};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List frameworks.
    List,
    /// Show a framework, with its open offers.
    Show { name: String },
    /// Remove a framework, and kill its tasks.
    Delete { name: String },
}

pub fn run(command: Command, session: &Session) -> Result<()> {
    let api = &session.api;
    match command {
        Command::Show { name } => session.show(&api.get(&["frameworks", &name], &[])?, show),
        Command::Delete { name } => {
            let removed = api.call(Method::DELETE, &["frameworks", &name], &json!({}))?;
            session.show(&removed, |framework: Framework| output::line(format!("Removed {}.", framework.name)))
        }
        Command::List => {
            let row = |it: &Framework| {
                [
                    it.name.clone(),
                    it.state.to_string(),
                    it.band.to_string(),
                    it.held.to_string(),
                    it.offers.len().to_string(),
                ]
            };
            session.show_list(
                &api.pages(&["frameworks"], &[], usize::MAX)?,
                ["FRAMEWORK", "STATE", "BAND", "HOLDS", "OFFERS"],
                row,
            )
        }
    }
}

fn show(it: Framework) -> Result<()> {
    let fields = [
        ("framework", it.name),
        ("state", format!("{}{}", it.state, if it.wants_offers { "" } else { ", and wants no offers" })),
        ("band", format!("{}, priority {}, weight {}", it.band, it.priority, it.weight)),
        ("holds", it.held.to_string()),
        ("least", or_blank(it.least)),
        ("hosts", Vec::from_iter(it.hosts.iter().map(ToString::to_string)).join(", ")),
    ];
    let offers =
        it.offers.iter().map(|it| format!("{} vCPU and {} on {}, until {}", it.cpu, it.memory, it.host, it.expires_at));
    output::fields(fields.into_iter().chain(offers.map(|offer| ("offer", offer))))
}
