//! What a cluster has used and cost, and the range that it needs.

use anyhow::{Result, ensure};
use tidepool_model::api::{Suggestion, Usage};
use tidepool_model::{Span, Timestamp};

use super::output::{self, Session, or_blank, percent};

#[derive(clap::Args)]
pub struct Arguments {
    name: String,
    /// A time such as 2026-01-31T09:00:00Z. The default is the cluster's creation.
    #[arg(long, value_name = "TIME")]
    from: Option<Timestamp>,
    /// The default is now.
    #[arg(long, value_name = "TIME")]
    to: Option<Timestamp>,
    /// Print CSV, with a row for each stretch of time at one capacity.
    #[arg(long)]
    csv: bool,
}

pub fn show(Arguments { name, from, to, csv }: Arguments, session: &Session) -> Result<()> {
    let period = [("from", from), ("to", to)];
    let mut query: Vec<_> = period.into_iter().filter_map(|(end, time)| Some((end, time?.to_string()))).collect();
    if csv {
        ensure!(!session.json, "give --csv or --json, and not both");
        query.push(("format", "csv".into()));
        return output::printout(&session.api.text_with(&["v1", "clusters", &name, "usage"], &query)?);
    }
    session.show(&session.api.pages(&["clusters", &name, "usage"], &query, usize::MAX)?, |usage: Usage| {
        let rows = usage.items.iter().map(|span| {
            let seconds = format!("{:.3}", span.to.since(span.from).as_secs_f64());
            [span.from.to_string(), seconds, span.capacity_acu.to_string(), span.instance.to_string()]
        });
        output::table(["FROM", "SECONDS", "ACU", "INSTANCE"], rows)?;
        let Usage { acu_hours, acu_hours_at_maximum: most_hours, currency, .. } = &usage;
        output::line(format!("\n{acu_hours:.6} ACU-hours from {} to {}", usage.from, usage.to))?;
        // A young cluster has cost less than a cent.
        let money = |amount: f64| format!("{amount:.*} {currency}", if amount < 1.0 { 4 } else { 2 });
        let saving =
            format!("{} ({})", money(usage.cost_at_maximum - usage.cost), percent(1.0 - acu_hours / most_hours));
        output::fields([
            ("cost", format!("{}, at {} for an ACU-hour", money(usage.cost), usage.acu_hour_price)),
            ("at its maximum", format!("{}, for {most_hours:.6} ACU-hours", money(usage.cost_at_maximum))),
            ("saved", or_blank((most_hours > acu_hours).then_some(saving))),
        ])
    })
}

pub fn suggest(name: &str, session: &Session) -> Result<()> {
    session.show(&session.api.get(&["clusters", name, "suggestion"], &[])?, |it: Suggestion| {
        let Suggestion { min_acu, max_acu, why_this_minimum, why_this_maximum, observed_seconds } = it;
        output::fields([
            ("suggested", format!("{min_acu} to {max_acu} ACU")),
            ("minimum", why_this_minimum),
            ("maximum", why_this_maximum),
            ("history", Span::seconds(observed_seconds).to_string()),
            ("apply", format!("tidepool cluster set {name} --min-acu {min_acu} --max-acu {max_acu}")),
        ])
    })
}
