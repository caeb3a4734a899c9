//! `tidepool top`: the live fleet.

mod feed;
mod panes;
mod screen;
mod snapshot;
mod terminal;
mod view;

use std::io::{IsTerminal, stdin, stdout};
use std::sync::mpsc::{Sender, channel};
use std::time::Duration;

use anyhow::Result;
use crossterm::event::{self, Event};
use tidepool_model::{HostId, Span};

use self::feed::Update;
use self::panes::Pane;
use self::snapshot::{Documents, Snapshot};
use self::terminal::FullScreen;
use self::view::{Request, View};
use crate::client::{Api, is_outage, output};
use crate::signals::HeldSignals;

/// How soon a signal is noticed, and ages are brought up to date.
const TICK: Duration = Duration::from_millis(250);
/// Of each pane, in a printed snapshot.
const PRINTED_ROWS: usize = 20;
const PRINTED_WIDTH: u16 = 100;

#[derive(clap::Args)]
pub struct Arguments {
    /// Print one snapshot, and end. So it does with --json, and when it is not on a terminal.
    #[arg(long)]
    once: bool,
    /// Show this host's instances. By default, the hottest's.
    #[arg(long, value_name = "ID")]
    host: Option<HostId>,
    /// How often to look.
    #[arg(long, value_name = "DURATION", default_value = "2s", value_parser = interval)]
    interval: Duration,
}

fn interval(text: &str) -> Result<Duration, String> {
    let interval = *text.parse::<Span>()?;
    let is_sensible = (Duration::from_millis(100)..=Duration::from_hours(1)).contains(&interval);
    is_sensible.then_some(interval).ok_or_else(|| "it must be 100ms to 1h".into())
}

enum Input {
    Terminal(std::io::Result<Event>),
    Fleet(Update),
}

pub fn run(arguments: Arguments, json: bool) -> Result<()> {
    let api = Api::from_environment()?;
    let is_dumb = std::env::var_os("TERM").is_some_and(|kind| kind == "dumb");
    if !arguments.once && !json && !is_dumb && stdin().is_terminal() && stdout().is_terminal() {
        return watch(api, arguments);
    }
    let documents = Documents::fetch(&api, arguments.host.as_ref())?;
    documents.check_host(arguments.host.as_ref())?;
    if json { output::json(&documents) } else { print(&Snapshot::read(documents)?) }
}

fn print(snapshot: &Snapshot) -> Result<()> {
    panes::summary(snapshot).iter().try_for_each(output::line)?;
    for pane in Pane::all(snapshot) {
        let (count, host) = (pane.count(snapshot), snapshot.host.as_ref());
        output::line(format!("\n{}", pane.title(snapshot, host)))?;
        for line in pane.lines(snapshot, 0..count.min(PRINTED_ROWS), PRINTED_WIDTH) {
            output::line(line.to_string().trim_end())?;
        }
        if count > PRINTED_ROWS {
            output::line(format!("and {} more, which --json has", count - PRINTED_ROWS))?;
        }
    }
    Ok(())
}

fn watch(api: Api, Arguments { host, interval, .. }: Arguments) -> Result<()> {
    // Before the screen, so that a signal takes its course only once the terminal is restored.
    let signals = HeldSignals::new()?;
    let mut screen = FullScreen::enter()?;
    let (sender, inputs) = channel();
    read_keys(sender.clone());
    let choices = feed::start(api, host.clone(), interval, move |update| sender.send(Input::Fleet(update)).is_ok());
    let mut view = View::new(host, interval);
    while !signals.has_arrived() {
        screen.draw(|frame| screen::draw(frame, &mut view))?;
        for input in inputs.recv_timeout(TICK).into_iter().chain(inputs.try_iter()) {
            match input {
                // A wrong token or host does not mend itself.
                Input::Fleet(Update::Failed(error)) if view.snapshot.is_none() && !is_outage(&error) => {
                    return Err(error);
                }
                Input::Fleet(update) => view.take(update),
                Input::Terminal(event) => match event?.as_key_press_event().and_then(|key| view.press(key)) {
                    Some(Request::Quit) => return Ok(()),
                    Some(Request::Suspend) => screen.suspend()?,
                    Some(Request::Repaint) => screen.repaint()?,
                    Some(Request::InstancesOf(host)) => drop(choices.send(host)),
                    None => {}
                },
            }
        }
    }
    Ok(())
}

/// On a thread of its own, since a read may never return once the terminal has hung up.
fn read_keys(inputs: Sender<Input>) {
    std::thread::spawn(move || while inputs.send(Input::Terminal(event::read())).is_ok() {});
}
