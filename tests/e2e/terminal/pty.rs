//! A command on a real pseudo-terminal, and the screen that a person would see.

use std::fs::File;
use std::io::{Read, Write};
use std::process::{Child, Command, ExitStatus};
use std::sync::{Arc, Mutex};

use nix::fcntl::OFlag;
use nix::pty::{grantpt, posix_openpt, ptsname_r, unlockpt};
use nix::sys::termios::{Termios, tcgetattr};
use vt100::{Parser, Screen};

use crate::support::*;

pub struct Terminal {
    child: Child,
    keyboard: File,
    /// The command's side. It is kept open so that its modes can be read after the command has ended.
    device: File,
    modes_before: Termios,
    parser: Arc<Mutex<Parser>>,
}

impl Terminal {
    pub fn run(command: &Command, rows: u16, columns: u16) -> Self {
        // Not `openpty`, whose files other tests' children would inherit.
        let master = posix_openpt(OFlag::O_RDWR | OFlag::O_NOCTTY | OFlag::O_CLOEXEC).unwrap();
        grantpt(&master).and_then(|()| unlockpt(&master)).unwrap();
        let flags = OFlag::O_RDWR | OFlag::O_NOCTTY | OFlag::O_CLOEXEC;
        let device = nix::fcntl::open(ptsname_r(&master).unwrap().as_str(), flags, nix::sys::stat::Mode::empty());
        let (device, keyboard) = (File::from(device.unwrap()), File::from(std::os::fd::OwnedFd::from(master)));
        set_size(&device, rows, columns);
        let modes_before = tcgetattr(&device).unwrap();

        // As its controlling terminal, and with no signal ignored, as from an interactive shell.
        let mut session = Command::new("setsid");
        session.args(["--ctty", "env", "--default-signal"]).arg(command.get_program()).args(command.get_args());
        session.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
        session.env("TERM", "xterm-256color").env_remove("NO_COLOR").env_remove("TIDEPOOL_CA");
        let end = || device.try_clone().unwrap();
        let child = session.stdin(end()).stdout(end()).stderr(end()).spawn().unwrap();

        let parser = Arc::new(Mutex::new(Parser::new(rows, columns, 0)));
        let (mut output, fed) = (keyboard.try_clone().unwrap(), parser.clone());
        std::thread::spawn(move || {
            let mut bytes = [0; 4096];
            while let Ok(length @ 1..) = output.read(&mut bytes) {
                fed.lock().unwrap().process(&bytes[..length]);
            }
        });
        Self { child, keyboard, device, modes_before, parser }
    }

    pub fn screen(&self) -> Screen {
        self.parser.lock().unwrap().screen().clone()
    }

    #[track_caller]
    pub fn wait_until(&self, what: &str, accepted: impl Fn(&str) -> bool) -> String {
        let look = || Vec::from_iter(self.screen().contents().lines().map(String::from));
        let screen = until(what, look, |lines| accepted(&lines.join("\n"))).join("\n");
        println!("--- {what}\n{screen}");
        screen
    }

    #[track_caller]
    pub fn wait_for(&self, texts: &[&str]) -> String {
        self.wait_until(&format!("{texts:?}"), |screen| texts.iter().all(|text| screen.contains(text)))
    }

    pub fn press(&mut self, keys: &str) {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
    }

    pub fn resize(&self, rows: u16, columns: u16) {
        self.parser.lock().unwrap().screen_mut().set_size(rows, columns);
        set_size(&self.device, rows, columns);
    }

    pub fn pid(&self) -> Pid {
        Pid(self.child.id().try_into().unwrap())
    }

    /// Waits for the command to end, and checks that it has left the terminal as it was.
    #[track_caller]
    pub fn ended(&mut self) -> ExitStatus {
        let status = until("the command to end", || self.child.try_wait().unwrap(), Option::is_some).unwrap();
        eventually("the shell's screen and cursor", || {
            !self.screen().alternate_screen() && !self.screen().hide_cursor()
        });
        assert_eq!(tcgetattr(&self.device).unwrap().local_flags, self.modes_before.local_flags);
        status
    }
}

fn set_size(device: &File, rows: u16, columns: u16) {
    let mut stty = Command::new("stty");
    output_of(stty.args(format!("rows {rows} cols {columns}").split(' ')).stdin(device.try_clone().unwrap()));
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}
