//! PostgreSQL, unmodified. Its shared buffers are small and fixed, and its elastic cache is its cgroup's page cache.

mod cache;
mod duty;
mod locate;
mod session;
mod settings;
mod traffic;

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;
use std::process::Command;

pub(super) use locate::locate;
use tidepool_model::Bytes;
use tidepool_model::protocol::charter::Duty;
use tidepool_platform::process::Signal;
use tidepool_platform::{Doing, stored, tool};

use super::{DATA_DIR, Engine, SCRATCH_DIR, Session, path_option};
use crate::board::{Board, Terms};
use crate::tools::Tool;
use crate::volume::{self, ADMIN_USER, DRAFT_DIR, SETTINGS_DIR};

const LOG_DIR: &str = "pg_wal";

pub(super) struct Postgres<'a>(pub &'a Board);

impl Postgres<'_> {
    fn tool(&self, name: &str) -> io::Result<Tool<'_>> {
        Tool::new(self.0, &self.0.plan.installation.server.with_file_name(name))
    }

    /// A reader must allow as many as the writer whose log it applies.
    fn writers_connections(&self) -> io::Result<u64> {
        let plan = &self.0.plan;
        let mut command = Command::new(plan.installation.server.with_file_name("pg_controldata"));
        let control = tool::run(command.env("LC_ALL", "C").arg(plan.volume.join(DATA_DIR)), "")?;
        let setting =
            control.lines().find_map(|line| line.strip_prefix("max_connections setting:")?.trim().parse().ok());
        setting.ok_or_else(|| io::Error::other("pg_controldata does not give max_connections"))
    }
}

impl Engine for Postgres<'_> {
    fn install(&self) -> io::Result<()> {
        if let Some(template) = &self.0.plan.template {
            return volume::copy_template(&self.0.plan, template);
        }
        let mut initdb = self.tool("initdb")?;
        initdb.command.args(["--pgdata", DRAFT_DIR, "--username", ADMIN_USER, "--encoding=UTF8", "--locale=C.UTF-8"]);
        initdb.command.args(["--auth=reject", "--data-checksums", "--wal-segsize=4", "--no-sync"]);
        initdb.run()
    }

    fn pack(&self, port: u16, out: &mut dyn Write) -> io::Result<()> {
        // The log from the copy's beginning is added at its end. The slot keeps it, and goes with the session.
        let mut keeper = session::connect(&self.0.plan, port)?;
        let slot = "SELECT pg_create_physical_replication_slot('copy_' || pg_backend_pid(), true, true)";
        keeper.batch_execute(slot).map_err(session::failed)?;
        let mut backup = self.tool("pg_basebackup")?;
        backup.command.args([format!("--host=/proc/self/cwd/{SCRATCH_DIR}"), format!("--port={port}")]);
        backup.command.args(["--username", ADMIN_USER, "--no-password", "--pgdata=-", "--format=tar"]);
        backup.command.args(["--wal-method=fetch", "--checkpoint=fast", "--no-manifest"]);
        backup.write_to(out)
    }

    fn unpack(&self, copy: &mut dyn Read) -> io::Result<()> {
        let mut tar = Tool::new(self.0, Path::new("tar"))?;
        tar.command.args(["--extract", "--file=-", "--touch", "--directory", DRAFT_DIR]);
        tar.read_from(copy)
    }

    fn before_start(&self, terms: &Terms, port: u16, cache: Bytes) -> io::Result<Vec<OsString>> {
        let (plan, data) = (&self.0.plan, self.0.plan.volume.join(DATA_DIR));
        // The volume's lock has shown that no engine runs. The number in this file may be another process's by now.
        stored::remove(&data.join("postmaster.pid"))?;
        let signal = data.join("standby.signal");
        if terms.charter.duty != Duty::Write && !signal.exists() {
            let created =
                File::create_new(&signal).and_then(|file| std::os::unix::fs::fchown(file, plan.uid, plan.uid));
            created.and_then(|()| stored::sync_parent(&signal)).doing("make the engine a standby")?;
        }
        let least = if signal.exists() { self.writers_connections()? } else { 0 };
        settings::write(self.0, terms, cache)?;
        let in_settings = |option, name| path_option(option, &plan.volume.join(SETTINGS_DIR).join(name));
        Ok(vec![
            "-D".into(),
            data.into(),
            in_settings("--config-file=", settings::MAIN_FILE),
            in_settings("--hba-file=", settings::ACCESS_FILE),
            in_settings("--ident-file=", settings::NAMES_FILE),
            format!("--listen-addresses={}", plan.address).into(),
            format!("--port={port}").into(),
            format!("--max-connections={}", settings::connections(self.0, terms).max(least)).into(),
            format!("--shared-buffers={}kB", settings::shared_buffers(plan.acu).0 >> 10).into(),
        ])
    }

    fn connect(&self, port: u16, cache: Bytes) -> io::Result<Box<dyn Session + '_>> {
        Ok(Box::new(session::AdminSession::open(self.0, port, cache)?))
    }

    fn staleness(&self, log: &str) -> Option<String> {
        duty::staleness(log)
    }

    /// Pages that stayed would be charged to no instance, and be used again without counting.
    fn after_stop(&self) {
        cache::drop_cold(&self.0.plan, &[], || false);
    }

    fn stop_signal(&self) -> Signal {
        Signal::SIGINT
    }

    fn is_log(&self, name: &str) -> bool {
        name == LOG_DIR
    }
}
