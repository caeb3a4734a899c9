//! MariaDB, unmodified. Its elastic cache is InnoDB's buffer pool.

mod binlog;
mod duty;
mod install;
mod locate;
mod session;
mod shrink;

use std::ffi::OsString;
use std::io::{self, Read, Write};

pub(super) use locate::locate;
use tidepool_model::Bytes;
use tidepool_platform::process::Signal;
use tidepool_platform::{Doing, secret};

use super::{DATA_DIR, Engine, MOST_CONNECTIONS, SCRATCH_DIR, Session, max_connections, path_option};
use crate::board::{Board, Terms};
use crate::launcher;
use crate::tools::Tool;
use crate::volume::{ADMIN_SECRET, ADMIN_USER, CERTIFICATE, DRAFT_DIR, KEY, SETTINGS_DIR};

/// In the volume's scratch directory.
const SOCKET: &str = "engine.sock";
/// Above any tenant's own limit, so that no number of sessions locks the instance manager out.
const ALL_CONNECTIONS: u64 = MOST_CONNECTIONS + 100;

pub(super) struct MariaDb<'a>(pub &'a Board);

impl MariaDb<'_> {
    fn tool(&self, name: &str) -> io::Result<Tool<'_>> {
        Tool::new(self.0, &locate::tool(&self.0.plan.installation.server, name)?)
    }
}

impl Engine for MariaDb<'_> {
    fn install(&self) -> io::Result<()> {
        install::install(self.0)
    }

    fn pack(&self, _: u16, out: &mut dyn Write) -> io::Result<()> {
        let (program, volume) =
            (locate::tool(&self.0.plan.installation.server, "mariadb-backup")?, &self.0.plan.volume);
        // It goes there between two connections, and both must find the socket.
        let mut backup = Tool::within(self.0, DATA_DIR, &program)?;
        backup.command.env(launcher::PASSWORD, secret::read(&volume.join(ADMIN_SECRET))?);
        backup.command.args(["--no-defaults", "--backup", "--stream=xbstream", "--skip-ssl"]);
        backup.command.args([format!("--user={ADMIN_USER}"), format!("--socket=../{SCRATCH_DIR}/{SOCKET}")]);
        backup
            .command
            .args(["--target-dir=", "--tmpdir="].map(|option| path_option(option, &volume.join(SCRATCH_DIR))));
        backup.write_to(out)
    }

    fn unpack(&self, copy: &mut dyn Read) -> io::Result<()> {
        let mut extract = self.tool("mbstream")?;
        extract.command.args(["--extract", "--directory", DRAFT_DIR]);
        extract.read_from(copy)?;
        let mut recover = self.tool("mariadb-backup")?;
        recover.command.args(["--no-defaults", "--prepare", "--use-memory=32M"]);
        recover.command.arg(path_option("--target-dir=", &self.0.plan.volume.join(DRAFT_DIR)));
        recover.run()
    }

    fn before_start(&self, terms: &Terms, port: u16, cache: Bytes) -> io::Result<Vec<OsString>> {
        let plan = &self.0.plan;
        binlog::cut_unfinished(&plan.volume.join(DATA_DIR)).doing("check the end of the binary log")?;
        let mut arguments = vec![
            "--no-defaults".into(),
            path_option("--datadir=", &plan.volume.join(DATA_DIR)),
            // Relative to the data directory: a socket's path is short, and a colon would split `tmpdir`.
            format!("--socket=../{SCRATCH_DIR}/{SOCKET}").into(),
            format!("--tmpdir=../{SCRATCH_DIR}").into(),
            "--pid-file=engine.pid".into(),
            format!("--bind-address={}", plan.address).into(),
            format!("--port={port}").into(),
            format!("--server-id={}", terms.charter.server_id).into(),
            format!("--innodb-buffer-pool-size={}", cache.0).into(),
            format!("--innodb-buffer-pool-size-max={}", plan.host_memory.max(cache).0).into(),
            format!("--max-connections={ALL_CONNECTIONS}").into(),
            format!("--max-user-connections={}", max_connections(self.0, terms)).into(),
            format!("--innodb-lru-scan-depth={}", shrink::FREE_PAGES).into(),
            format!("--innodb-old-blocks-time={}", shrink::REUSED_AFTER_MILLIS).into(),
        ];
        if !terms.charter.identity.certificate.is_empty() {
            let files = [("cert", CERTIFICATE), ("key", KEY)];
            arguments.extend(files.map(|(option, file)| format!("--ssl-{option}=../{SETTINGS_DIR}/{file}").into()));
        }
        arguments.extend(FIXED_OPTIONS.iter().chain(duty::OPTIONS).map(OsString::from));
        Ok(arguments)
    }

    fn connect(&self, _: u16, _: Bytes) -> io::Result<Box<dyn Session + '_>> {
        Ok(Box::new(session::AdminSession::open(self.0)?))
    }

    fn stop_signal(&self) -> Signal {
        Signal::SIGTERM
    }

    fn is_log(&self, name: &str) -> bool {
        ["binlog.", "relay.", "ib_logfile", "aria_log"].iter().any(|prefix| name.starts_with(prefix))
    }
}

const FIXED_OPTIONS: &[&str] = &[
    // An acknowledged commit is on disk, and nothing is cached twice.
    "--innodb-flush-log-at-trx-commit=1",
    "--loose-innodb-flush-method=O_DIRECT",
    // Every client has the gateway's address, so no client's failures may count against an address.
    "--skip-name-resolve",
    "--host-cache-size=0",
    "--max-connect-errors=4294967295",
    // `warm_up` loads the list that a stop writes.
    "--innodb-buffer-pool-load-at-startup=OFF",
    // These are fixed at start and hold 256 MiB by default, more than the smallest instance has.
    "--key-buffer-size=4M",
    "--aria-pagecache-buffer-size=8M",
    "--innodb-log-buffer-size=4M",
    // Idle threads keep their stacks and buffers.
    "--thread-cache-size=16",
    "--open-files-limit=32768",
    "--character-set-server=utf8mb4",
    // No statement reaches a file outside the data directory. `DATA DIRECTORY` needs no privilege, and would.
    "--secure-file-priv=/dev/null",
    "--skip-symbolic-links",
    // At the default level, a client could fill the log with failed logins.
    "--log-warnings=1",
];
