//! MariaDB, unmodified. Its elastic cache is InnoDB's buffer pool.

mod install;
mod locate;
mod session;
mod shrink;

use std::ffi::OsString;
use std::io;
use std::path::Path;

pub(super) use locate::locate;
use tidepool_model::Bytes;

use super::{DATA_DIR, Engine, SCRATCH_DIR, Session};
use crate::{Plan, RunDir};

const ADMIN_USER: &str = "tidepool_admin";
/// In the volume, where the engine's user cannot read it.
const ADMIN_SECRET: &str = "admin.secret";
/// In the volume: the engine's socket and temporary files.
const SOCKET: &str = "engine.sock";

pub(super) struct MariaDb<'a>(pub &'a Plan);

impl Engine for MariaDb<'_> {
    fn prepare_volume(&self, dir: &RunDir) -> io::Result<()> {
        install::prepare(self.0, dir)
    }

    fn server_arguments(&self, port: u16, cache: Bytes) -> Vec<OsString> {
        let plan = self.0;
        let mut arguments = vec![
            "--no-defaults".into(),
            path_option("--datadir=", &plan.volume.join(DATA_DIR)),
            // Relative to the data directory: a socket's path is short, and a colon would split `tmpdir`.
            format!("--socket=../{SCRATCH_DIR}/{SOCKET}").into(),
            format!("--tmpdir=../{SCRATCH_DIR}").into(),
            "--pid-file=engine.pid".into(),
            format!("--bind-address={}", plan.address).into(),
            format!("--port={port}").into(),
            format!("--innodb-buffer-pool-size={}", cache.0).into(),
            format!("--innodb-buffer-pool-size-max={}", plan.host_memory.max(cache).0).into(),
            format!("--max-connections={}", session::ALL_CONNECTIONS).into(),
            format!("--max-user-connections={}", session::max_connections(plan.acu, plan.range.max)).into(),
            format!("--innodb-lru-scan-depth={}", shrink::FREE_PAGES).into(),
            format!("--innodb-old-blocks-time={}", shrink::REUSED_AFTER_MILLIS).into(),
        ];
        arguments.extend(FIXED_OPTIONS.iter().map(OsString::from));
        arguments
    }

    fn connect(&self) -> io::Result<Box<dyn Session>> {
        Ok(Box::new(session::AdminSession::open(self.0)?))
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

fn path_option(option: &str, path: &Path) -> OsString {
    let mut argument = OsString::from(option);
    argument.push(path);
    argument
}
