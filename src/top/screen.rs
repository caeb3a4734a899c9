//! Fits the panes into the terminal, whatever its size.

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Style, Stylize};
use ratatui::text::Line;
use ratatui::widgets::{Block, Borders, Paragraph, Wrap};

use super::panes::{self, Pane, text};
use super::snapshot::Snapshot;
use super::view::View;

/// A title, a header and two rows. With less for each, only the pane in focus is shown.
const LEAST_PANE_HEIGHT: usize = 4;
const WRAP: Wrap = Wrap { trim: false };

pub fn draw(frame: &mut Frame, view: &mut View) {
    let whole = frame.area();
    let trouble = view.trouble().map(|trouble| Line::from(text(trouble)).red().bold());
    let summary = view.snapshot.as_deref().map_or_else(|| vec!["Connecting…".into()], panes::summary);
    let heights = [trouble.as_ref().map_or(0, |it| wrapped_height(it, whole.width).min(4)), summary.len()];
    let [alarm, top] = heights.map(length);
    let [alarm, top, body, bottom] = Layout::vertical([alarm, top, Constraint::Fill(1), length(1)]).areas(whole);
    frame.render_widget(Paragraph::new(Vec::from_iter(trouble)).wrap(WRAP), alarm);
    frame.render_widget(Paragraph::new(summary), top);
    frame.render_widget(keys(view), bottom);

    let Some(snapshot) = &view.snapshot else { return };
    let (all, focus, room) = (Pane::all(snapshot), [view.focus], usize::from(body.height));
    let shown = if room < all.len() * LEAST_PANE_HEIGHT { &focus } else { all };
    let wanted: Vec<_> = shown.iter().map(|pane| wanted_height(*pane, snapshot, body)).collect();
    let areas = Layout::vertical(share(room, &wanted).into_iter().map(length)).split(body);
    for (pane, area) in shown.iter().zip(areas.iter()) {
        draw_pane(frame, *pane, *area, view);
    }
}

fn length(lines: usize) -> Constraint {
    Constraint::Length(lines.try_into().unwrap_or(u16::MAX))
}

fn keys(view: &View) -> Line<'static> {
    let has_hosts = view.snapshot.as_ref().is_some_and(|it| it.fleet.is_some());
    let arrows = if view.focus == Pane::Hosts { "select a host" } else { "scroll" };
    let keys = [("q", "quit"), ("↑↓", arrows), ("Tab", "next pane"), ("s", "sort hosts")];
    let keys = keys.into_iter().filter(|(key, _)| *key != "s" || has_hosts);
    keys.flat_map(|(key, does)| [format!(" {key} ").reversed(), format!(" {does}  ").into()]).collect()
}

/// Ratatui wraps at spaces, and does not say how many lines that takes.
fn wrapped_height(line: &Line, width: u16) -> usize {
    let (width, mut lines, mut column) = (usize::from(width).max(1), 1, 0);
    for word in line.to_string().split(' ').map(|word| word.chars().count()) {
        if column > 0 && column + word > width {
            (lines, column) = (lines + 1, 0);
        }
        lines += word.saturating_sub(1) / width;
        column += word.saturating_sub(1) % width + usize::from(word > 0) + 1;
    }
    lines
}

/// With its title, and a blank line below.
fn wanted_height(pane: Pane, snapshot: &Snapshot, body: Rect) -> usize {
    let rows = pane.count(snapshot).min(body.height.into());
    let lines = if pane.is_table() {
        rows + 1
    } else {
        pane.lines(snapshot, 0..rows, body.width).iter().map(|line| wrapped_height(line, body.width)).sum()
    };
    lines + 2
}

/// A line for each in turn, so that none gets more than it wants, and a long pane cannot crowd out a short one.
fn share(room: usize, wanted: &[usize]) -> Vec<usize> {
    let mut heights = vec![0; wanted.len()];
    let turns = (0..room).flat_map(|round| (0..wanted.len()).filter(move |pane| wanted[*pane] > round));
    turns.take(room).for_each(|pane| heights[pane] += 1);
    heights
}

fn draw_pane(frame: &mut Frame, pane: Pane, area: Rect, view: &mut View) {
    let Some(snapshot) = &view.snapshot else { return };
    let (count, selected_row) = (pane.count(snapshot), view.selected_row().filter(|_| pane == Pane::Hosts));
    let room = usize::from(area.height).saturating_sub(1 + usize::from(pane.is_table())).max(1);
    // A row that wraps takes several lines, so any of those may need to come first.
    let last_first = count.saturating_sub(if pane.is_table() { room } else { 1 });
    let first = view.first_rows[pane as usize].min(last_first);
    let first = selected_row.map_or(first, |row| first.clamp((row + 1).saturating_sub(room), row));
    let mut lines = pane.lines(snapshot, first..count.min(first + room), area.width);
    let mut rows_seen = count.min(room);
    if let Some(name) = selected_row.and_then(|row| lines[1 + row - first].spans.first_mut()) {
        name.style = Style::new().reversed().bold();
    }
    if pane == Pane::Instances && view.selected() != snapshot.host.as_ref() {
        (lines, rows_seen) = (vec!["Loading…".dim().into()], count);
    }
    if !pane.is_table() {
        let mut used = 0;
        let begins_on_screen = |line: &&Line| {
            let begins_at = used;
            used += wrapped_height(line, area.width);
            begins_at < room
        };
        rows_seen = lines.iter().take_while(begins_on_screen).count();
    }

    let title = text(format!("{} ", pane.title(snapshot, view.selected())));
    let (title, border) = match pane == view.focus {
        true => (title.cyan().bold(), Style::new().cyan()),
        false => (title.bold().not_dim(), Style::new().dim()),
    };
    let mut block = Block::new().borders(Borders::TOP).border_style(border).title(title);
    if rows_seen < count {
        block = block.title(Line::from(format!(" {}-{} of {count} ", first + 1, first + rows_seen)).right_aligned());
    }
    let paragraph = Paragraph::new(lines).block(block);
    frame.render_widget(if pane.is_table() { paragraph } else { paragraph.wrap(WRAP) }, area);
    view.first_rows[pane as usize] = first;
}
