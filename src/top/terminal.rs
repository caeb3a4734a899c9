//! Takes the whole terminal, and gives it back as it was.

use std::io::{self, Stdout, stdout};
use std::mem::ManuallyDrop;

use crossterm::terminal::{
    Clear, ClearType, EnterAlternateScreen, LeaveAlternateScreen, disable_raw_mode, enable_raw_mode,
};
use crossterm::{cursor, execute};
use nix::sys::signal::{Signal, raise};
use ratatui::backend::CrosstermBackend;
use ratatui::{Frame, Terminal};

/// Ratatui's own ways of restoring print their failures, and so panic once the terminal has hung up.
pub struct FullScreen(ManuallyDrop<Terminal<CrosstermBackend<Stdout>>>);

impl FullScreen {
    pub fn enter() -> io::Result<Self> {
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            give_back();
            report(panic);
            // If it was another thread's, this one would draw over the report.
            std::process::exit(101);
        }));
        let screen = Self(ManuallyDrop::new(Terminal::new(CrosstermBackend::new(stdout()))?));
        take()?;
        Ok(screen)
    }

    pub fn draw(&mut self, draw: impl FnOnce(&mut Frame)) -> io::Result<()> {
        self.0.draw(draw).map(drop)
    }

    /// Has the next drawing write every cell.
    pub fn repaint(&mut self) -> io::Result<()> {
        self.draw(|_| {})?;
        execute!(stdout(), Clear(ClearType::All))
    }

    /// Returns when the shell brings it back.
    pub fn suspend(&mut self) -> io::Result<()> {
        give_back();
        raise(Signal::SIGTSTP)?;
        take()?;
        self.repaint()
    }
}

impl Drop for FullScreen {
    fn drop(&mut self) {
        give_back();
    }
}

fn take() -> io::Result<()> {
    enable_raw_mode()?;
    execute!(stdout(), EnterAlternateScreen, Clear(ClearType::All))
}

fn give_back() {
    disable_raw_mode().ok();
    execute!(stdout(), LeaveAlternateScreen, cursor::Show).ok();
}
