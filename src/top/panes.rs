//! A snapshot as lines, for the screen and for print. Only the rows that are asked for are made.

use std::collections::BTreeMap;
use std::ops::Range;

use ratatui::style::{Color, Style, Stylize};
use ratatui::text::{Line, Span};
use tidepool_model::HostId;
use tidepool_model::api::threshold_percent;
use tidepool_model::api::{
    HostBrief, HostState, Instance, InstanceState, Migration, Overview, Phase, Temperature, Waiting, WaitingKind,
};

use super::snapshot::{MOST_INSTANCES, Order, Snapshot};
use crate::client::output::{or_blank, or_dash, percent, plain};

#[derive(Clone, Copy, PartialEq)]
pub enum Pane {
    Hosts,
    Instances,
    Moves,
    Waiting,
}

impl Pane {
    pub fn all(snapshot: &Snapshot) -> &'static [Self] {
        match snapshot.fleet {
            Some(_) => &[Self::Hosts, Self::Instances, Self::Moves, Self::Waiting],
            None => &[Self::Instances, Self::Waiting],
        }
    }

    /// A table has a header, and is cut at the right edge. The other panes have sentences, which wrap.
    pub fn is_table(self) -> bool {
        matches!(self, Self::Hosts | Self::Instances)
    }

    pub fn count(self, snapshot: &Snapshot) -> usize {
        match self {
            Self::Hosts => snapshot.hosts().len(),
            Self::Instances => snapshot.instances.len(),
            Self::Moves => snapshot.moves.len(),
            Self::Waiting => waiting(snapshot).len(),
        }
    }

    pub fn title(self, snapshot: &Snapshot, selected: Option<&HostId>) -> String {
        match (self, &snapshot.fleet) {
            (Self::Hosts, Some(fleet)) => {
                let order = match snapshot.order {
                    Order::Heat => "heat",
                    Order::State => "state",
                    Order::Name => "name",
                };
                let [hot, critical] = [fleet.hot_threshold, fleet.critical_threshold].map(threshold_percent);
                format!("Hosts by {order} (hot over {hot}, critical over {critical})")
            }
            (Self::Hosts, None) => "Hosts".into(),
            (Self::Instances, _) => format!("Busiest instances{}", or_blank(selected.map(|it| format!(" on {it}")))),
            (Self::Moves, _) => "Moves".into(),
            (Self::Waiting, _) => "Waiting".into(),
        }
    }

    pub fn lines(self, snapshot: &Snapshot, rows: Range<usize>, width: u16) -> Vec<Line<'static>> {
        match (self, &snapshot.fleet) {
            (Self::Hosts, Some(fleet)) if !fleet.hosts.is_empty() => {
                let header = ["HOST", "STATE", "HEAT", "", "RESERVED ACU", "INSTANCES"];
                table(header, fleet.hosts[rows].iter().map(|host| host_row(host, fleet, width)))
            }
            (Self::Instances, _) if !snapshot.instances.is_empty() => {
                let last = if snapshot.host.is_some() { "INSTANCE" } else { "HOST" };
                let header = ["CLUSTER", "ROLE", "STATE", "ACU", "RESERVED", "USED", "CONNS", last];
                table(header, snapshot.instances[rows].iter().map(|it| instance_row(it, snapshot.host.is_some())))
            }
            (Self::Moves, Some(fleet)) if !snapshot.moves.is_empty() => {
                snapshot.moves[rows].iter().map(|it| move_line(it, fleet)).collect()
            }
            (Self::Waiting, _) if self.count(snapshot) > 0 => {
                waiting(snapshot)[rows].iter().map(waiting_line).collect()
            }
            (Self::Hosts, _) => vec!["No host has joined.".dim().into()],
            (Self::Instances, _) => vec!["No instances.".dim().into()],
            (Self::Moves, _) => vec!["Nothing has moved.".dim().into()],
            (Self::Waiting, _) => vec!["Nothing waits.".dim().into()],
        }
    }
}

/// Whatever the server says goes through here, and so stays text.
pub fn text(words: impl ToString) -> Span<'static> {
    Span::raw(plain(&words.to_string()))
}

pub fn summary(snapshot: &Snapshot) -> Vec<Line<'static>> {
    let Some(fleet) = &snapshot.fleet else {
        let Snapshot { caller, instances, .. } = snapshot;
        let acu = instances.iter().fold(0.0, |sum, it| sum + it.capacity_acu.as_f64());
        let connections: u64 = instances.iter().map(|it| u64::from(it.connections)).sum();
        let cut = if instances.len() == MOST_INSTANCES { " (the oldest only)" } else { "" };
        let totals = format!("{}{cut} with {acu} ACU, and {connections} connections", instances.len());
        return vec![labelled("Tenant", [text(&caller.tenant)]), labelled("Instances", [text(totals)])];
    };
    let mut conditions = BTreeMap::<_, (usize, Style)>::new();
    for host in &fleet.hosts {
        let state = (host.state != HostState::Ready).then(|| (host.state.as_str(), state_style(host.state)));
        let is_warm = host.temperature != Temperature::Cool;
        for (word, style) in state.into_iter().chain(is_warm.then(|| (host.temperature.as_str(), heat_style(host)))) {
            conditions.entry(word).or_insert((0, style)).0 += 1;
        }
    }
    let conditions =
        conditions.into_iter().map(|(word, (count, style))| text(format!(", {count} {word}")).style(style));
    let Overview { reserved_acu, capacity_acu, instances, moving_instances, pending_instances, .. } = fleet;
    let share = or_blank((*capacity_acu > 0.0).then(|| format!(" ({})", percent(reserved_acu / capacity_acu))));
    let totals = format!(
        "{instances}, {moving_instances} moving, {pending_instances} pending; \
         {reserved_acu:.1} of {capacity_acu} ACU reserved{share}"
    );
    vec![
        labelled("Hosts", [text(fleet.hosts.len())].into_iter().chain(conditions)),
        labelled("Instances", [text(totals)]),
    ]
}

fn labelled(label: &str, value: impl IntoIterator<Item = Span<'static>>) -> Line<'static> {
    [format!("{label:<11}").bold()].into_iter().chain(value).collect()
}

fn table<const N: usize>(
    header: [&'static str; N],
    rows: impl Iterator<Item = [Span<'static>; N]>,
) -> Vec<Line<'static>> {
    let rows: Vec<_> = [header.map(|name| name.dim())].into_iter().chain(rows).collect();
    let widths: [_; N] = std::array::from_fn(|column| rows.iter().map(|row| row[column].width()).max().unwrap_or(0));
    let padded = |(cell, width): (Span<'static>, usize)| {
        let gap = " ".repeat(width + 2 - cell.width());
        [cell, gap.into()]
    };
    rows.into_iter().map(|row| row.into_iter().zip(widths).flat_map(padded).collect()).collect()
}

fn state_style(state: HostState) -> Style {
    match state {
        HostState::Ready => Style::new(),
        _ if state.is_silent() => Style::new().red(),
        _ => Style::new().cyan(),
    }
}

fn heat_style(host: &HostBrief) -> Style {
    Style::new().fg(match host.temperature {
        _ if host.state.is_silent() => Color::DarkGray,
        Temperature::Cool => Color::Green,
        Temperature::Hot => Color::Yellow,
        Temperature::Critical => Color::Red,
    })
}

fn host_row(host: &HostBrief, fleet: &Overview, width: u16) -> [Span<'static>; 6] {
    let cells = if width < 100 { 20 } else { 40 };
    let temperature = or_blank((host.temperature != Temperature::Cool).then_some(host.temperature));
    [
        text(&host.id),
        text(host.state).style(state_style(host.state)),
        text(heat_bar(host.heat, [fleet.hot_threshold, fleet.critical_threshold], cells)).style(heat_style(host)),
        text(format!("{:>4} {temperature}", percent(host.heat))).style(heat_style(host)),
        text(format!("{:.1} of {}", host.reserved_acu.as_f64(), host.capacity_acu)),
        text(host.instances),
    ]
}

/// The marks stand between the cells, so that they show however full it is, and without colour.
fn heat_bar(heat: f64, thresholds: [f64; 2], cells: u8) -> String {
    let cells_in = |share: f64| (0..cells).filter(|cell| (f64::from(*cell) + 0.5) / f64::from(cells) <= share).count();
    let mut bar: Vec<_> = (0..usize::from(cells)).map(|cell| if cell < cells_in(heat) { '█' } else { '·' }).collect();
    for threshold in thresholds.into_iter().rev() {
        bar.insert(cells_in(threshold), '│');
    }
    bar.into_iter().collect()
}

fn instance_row(instance: &Instance, is_of_one_host: bool) -> [Span<'static>; 8] {
    let state = match instance.state {
        InstanceState::Running => Style::new(),
        InstanceState::Paused => Style::new().dim(),
        InstanceState::Pending | InstanceState::Restarting | InstanceState::Unknown => Style::new().red(),
        _ => Style::new().cyan(),
    };
    [
        text(&instance.cluster_name),
        text(instance.role),
        text(instance.state).style(state),
        text(instance.capacity_acu),
        text(format!("{:.1}", instance.reserved_acu.as_f64())),
        text(percent(instance.utilization)),
        text(instance.connections),
        if is_of_one_host { text(&instance.id) } else { text(or_dash(instance.host.as_ref())) },
    ]
}

fn move_line(it: &Migration, fleet: &Overview) -> Line<'static> {
    let age = match fleet.time.since(it.started_at).as_secs() {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    };
    let colour = match it.phase {
        Phase::Completed => Color::Green,
        Phase::Cancelled | Phase::Failed => Color::Red,
        _ => Color::Cyan,
    };
    let error = or_blank(it.error.as_ref().map(|error| format!(" Then {error}.")));
    Line::from(vec![
        text(format!("{:<10} ", it.phase)).fg(colour),
        text(format!("{} → {}", it.from, it.to)).bold(),
        text(format!("  {}, {age} ago. {}{error}", it.instance, it.reason)),
    ])
}

/// A tenant learns what waits from its own instances.
fn waiting(snapshot: &Snapshot) -> Vec<Waiting> {
    let of_instance = |it: &Instance| {
        let (reason, name) = (it.reason.clone()?, Some(it.cluster_name.clone()));
        Some(Waiting { kind: WaitingKind::Instance, id: it.id.to_string(), name, reason })
    };
    match &snapshot.fleet {
        Some(fleet) => fleet.waiting.clone(),
        None => snapshot.instances.iter().filter_map(of_instance).collect(),
    }
}

fn waiting_line(Waiting { kind, id, name, reason }: &Waiting) -> Line<'static> {
    Line::from(vec![
        text(format!("{kind:<10} ")).yellow(),
        text(name.as_ref().unwrap_or(id)).bold(),
        text(format!("  {}{reason}", or_blank(name.as_ref().map(|_| format!("{id}: "))))),
    ])
}
