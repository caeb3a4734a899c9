//! What is known and what is selected, and what each key does to that.

use std::time::{Duration, Instant};

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use tidepool_model::{HostId, Span};

use super::feed::{LONGEST_REST, Update};
use super::panes::Pane;
use super::snapshot::{Order, Snapshot};

const PAGE: usize = 10;

/// What a key asks for beyond the view.
pub enum Request {
    Quit,
    Suspend,
    Repaint,
    InstancesOf(HostId),
}

pub struct View {
    /// The latest, which stays on the screen through an outage.
    pub snapshot: Option<Box<Snapshot>>,
    pub focus: Pane,
    /// Each pane's first row on the screen.
    pub first_rows: [usize; 4],
    /// Until one is chosen, the hottest is selected.
    chosen: Option<HostId>,
    failure: Option<String>,
    heard_at: Instant,
    interval: Duration,
}

impl View {
    pub fn new(chosen: Option<HostId>, interval: Duration) -> Self {
        let (focus, heard_at) = (Pane::Hosts, Instant::now());
        Self { snapshot: None, focus, first_rows: [0; 4], chosen, failure: None, heard_at, interval }
    }

    pub fn take(&mut self, update: Update) {
        match (update, &mut self.snapshot) {
            (Update::Whole(mut snapshot), before) => {
                snapshot.sort_hosts(before.as_ref().map(|it| it.order).unwrap_or_default());
                self.chosen.take_if(|id| snapshot.hosts().iter().all(|host| host.id != *id));
                if !Pane::all(&snapshot).contains(&self.focus) {
                    self.focus = Pane::Instances;
                }
                (self.snapshot, self.failure, self.heard_at) = (Some(snapshot), None, Instant::now());
            }
            (Update::Instances(host, instances), Some(snapshot)) => {
                (snapshot.host, snapshot.instances) = (Some(host), instances);
            }
            (Update::Instances(..), None) => {}
            (Update::Failed(error), _) => self.failure = Some(format!("{error:#}")),
        }
    }

    /// Why the screen is not up to date, if it is not.
    pub fn trouble(&self) -> Option<String> {
        let age = self.heard_at.elapsed();
        let is_overdue = age > self.interval + 2 * LONGEST_REST;
        let cause = self.failure.as_deref().or(is_overdue.then_some("the fleet manager does not answer"))?;
        Some(format!("No update for {}, still trying: {cause}", Span::seconds(age.as_secs())))
    }

    pub fn selected(&self) -> Option<&HostId> {
        self.chosen.as_ref().or(self.snapshot.as_ref()?.host.as_ref())
    }

    pub fn selected_row(&self) -> Option<usize> {
        let selected = self.selected()?;
        self.snapshot.as_ref()?.hosts().iter().position(|host| host.id == *selected)
    }

    pub fn press(&mut self, key: KeyEvent) -> Option<Request> {
        match (key.code, key.modifiers.contains(KeyModifiers::CONTROL)) {
            (KeyCode::Char('c'), true) | (KeyCode::Char('q') | KeyCode::Esc, _) => Some(Request::Quit),
            (KeyCode::Char('z'), true) => Some(Request::Suspend),
            (KeyCode::Char('l'), true) => Some(Request::Repaint),
            (KeyCode::Up | KeyCode::Char('k'), _) => self.go(|row| row.saturating_sub(1)),
            (KeyCode::Down | KeyCode::Char('j'), _) => self.go(|row| row + 1),
            (KeyCode::PageUp, _) => self.go(|row| row.saturating_sub(PAGE)),
            (KeyCode::PageDown, _) => self.go(|row| row + PAGE),
            (KeyCode::Home | KeyCode::Char('g'), _) => self.go(|_| 0),
            (KeyCode::End | KeyCode::Char('G'), _) => self.go(|_| usize::MAX),
            (KeyCode::Tab | KeyCode::BackTab, _) => {
                let panes = Pane::all(self.snapshot.as_ref()?);
                let step = if key.code == KeyCode::Tab { 1 } else { panes.len() - 1 };
                self.focus = panes[(panes.iter().position(|pane| *pane == self.focus)? + step) % panes.len()];
                None
            }
            (KeyCode::Char('s'), _) => {
                let snapshot = self.snapshot.as_mut()?;
                snapshot.sort_hosts(match snapshot.order {
                    Order::Heat => Order::State,
                    Order::State => Order::Name,
                    Order::Name => Order::Heat,
                });
                self.select(|_| 0)
            }
            _ => None,
        }
    }

    /// Among hosts it moves the selection, and elsewhere it scrolls.
    fn go(&mut self, to: impl Fn(usize) -> usize) -> Option<Request> {
        if self.focus == Pane::Hosts {
            return self.select(to);
        }
        let last = self.focus.count(self.snapshot.as_ref()?).saturating_sub(1);
        let first_row = &mut self.first_rows[self.focus as usize];
        *first_row = to(*first_row).min(last);
        None
    }

    fn select(&mut self, to: impl Fn(usize) -> usize) -> Option<Request> {
        let hosts = self.snapshot.as_ref()?.hosts();
        let host = hosts.get(to(self.selected_row()?)).or(hosts.last())?.id.clone();
        (self.chosen, self.first_rows[Pane::Instances as usize]) = (Some(host.clone()), 0);
        Some(Request::InstancesOf(host))
    }
}
