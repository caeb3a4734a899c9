//! An empty store of either kind.

use std::collections::BTreeMap;
use std::fs;
use std::io::Write;
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use sqlx::any::AnyRow;
use sqlx::{AssertSqlSafe, Column, Connection, Row};
use tempfile::TempDir;
use tidepool_model::settings;
use tidepool_platform::process::is_root;

use crate::store::transfer::layout;
use crate::store::{Db, Store};

const NOBODY: u32 = 65_534;
/// Far longer than anything takes.
pub const DEADLINE: Duration = Duration::from_secs(90);
/// A static is never dropped, so the shell cleans up when its input closes, however the tests end.
const UNTIL_THE_TESTS_END: &str =
    r#""$1" -D data -h '' -k "$2" -F >log 2>&1 & read -r _; kill -QUIT $!; wait; cd / && rm -rf "$2""#;

struct Server {
    dir: PathBuf,
    _lifeline: Child,
}

static SERVER: LazyLock<Option<Server>> = LazyLock::new(|| {
    let bins = fs::read_dir("/usr/lib/postgresql").ok()?.flatten().map(|version| version.path().join("bin"));
    let bin = bins.filter(|bin| bin.join("initdb").exists()).max()?;
    let dir = tempfile::Builder::new().prefix("tidepool-store-").tempdir_in("/var/tmp").unwrap();
    let command = |program: &Path| {
        let mut command = Command::new(program);
        if is_root() {
            chown(dir.path(), Some(NOBODY), Some(NOBODY)).unwrap();
            command.uid(NOBODY).gid(NOBODY);
        }
        command.current_dir(dir.path()).env_clear().env("PATH", "/usr/bin:/bin");
        command
    };
    // It trusts whoever reaches its socket.
    fs::set_permissions(dir.path(), PermissionsExt::from_mode(0o700)).unwrap();
    let flags = ["-D", "data", "-U", "tidepool", "-A", "trust", "-E", "UTF8", "--no-sync"];
    let made = command(&bin.join("initdb")).args(flags).output().unwrap();
    assert!(made.status.success(), "{made:?}");
    let (mut shell, mut probe) = (command(Path::new("/bin/sh")), command(&bin.join("pg_isready")));
    shell.args(["-c", UNTIL_THE_TESTS_END, "sh"]).arg(bin.join("postgres")).arg(dir.path()).process_group(0);
    let lifeline = shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    let (server, began) = (Server { dir: dir.keep(), _lifeline: lifeline }, Instant::now());
    probe.args(["-q", "-U", "tidepool", "-d", "postgres", "-h"]).arg(&server.dir);
    while !probe.status().unwrap().success() {
        assert!(began.elapsed() < DEADLINE, "{:?}", fs::read_to_string(server.dir.join("log")));
        std::thread::sleep(Duration::from_millis(20));
    }
    Some(server)
});

pub struct Site {
    scratch: TempDir,
    pub settings: settings::Store,
}

impl Site {
    pub fn sqlite() -> Self {
        // Starting it forks, and a fork holds another test's lock on a directory for a moment.
        LazyLock::force(&SERVER);
        sqlx::any::install_default_drivers();
        let scratch = tempfile::Builder::new().prefix("store's 100% #?: ").tempdir().unwrap();
        Self { scratch, settings: settings::Store::default() }
    }

    /// In CI a missing PostgreSQL is a failure. Elsewhere the test says that it was skipped.
    pub async fn postgres() -> Option<Self> {
        static DATABASES: AtomicUsize = AtomicUsize::new(0);
        let Some(server) = &*SERVER else {
            assert!(std::env::var_os("CI").is_none(), "CI needs PostgreSQL");
            let test = std::thread::current().name().unwrap_or_default().to_owned();
            // Not `eprintln!`, whose output is hidden when a test passes.
            writeln!(std::io::stderr(), "SKIPPED {test}: it needs PostgreSQL").ok();
            return None;
        };
        let url = |name: &str| format!("postgres://tidepool@localhost:5432/{name}?host={}", server.dir.display());
        let (mut site, name) = (Self::sqlite(), format!("test_{}", DATABASES.fetch_add(1, Ordering::Relaxed)));
        site.settings.url = Some(url("postgres"));
        site.run(&format!("CREATE DATABASE {name}")).await;
        site.settings.url = Some(url(&name));
        Some(site)
    }

    /// Another of the same kind.
    pub async fn another(&self) -> Self {
        if self.settings.url.is_none() { Self::sqlite() } else { Self::postgres().await.unwrap() }
    }

    pub fn dir(&self) -> &Path {
        self.scratch.path()
    }

    pub async fn open(&self) -> Store {
        Store::open(self.dir(), &self.settings, "test").await.unwrap()
    }

    /// It migrates nothing.
    pub async fn connect(&self) -> Db {
        Db::connect(&crate::store::url(self.dir(), &self.settings, "test").unwrap()).await.unwrap()
    }

    pub async fn run(&self, statements: &str) {
        let mut db = self.connect().await;
        sqlx::raw_sql(AssertSqlSafe(statements)).execute(&mut db).await.unwrap();
        db.close().await.unwrap();
    }

    /// Sorted, each with `|` between its cells.
    pub async fn rows(&self, query: &str) -> Vec<String> {
        let mut db = self.connect().await;
        let rows = read(&mut db, query).await;
        db.close().await.unwrap();
        rows
    }

    /// Every row of every table.
    pub async fn content(&self) -> BTreeMap<String, Vec<String>> {
        let (mut db, mut content) = (self.connect().await, BTreeMap::new());
        for table in layout::tables(layout::newest_schema()).await.unwrap() {
            content.insert(table.name.clone(), read(&mut db, &format!("SELECT * FROM {}", table.name)).await);
        }
        db.close().await.unwrap();
        content
    }
}

async fn read(db: &mut Db, query: &str) -> Vec<String> {
    let cell = |row: &AnyRow, index: usize| {
        let text = row.try_get::<Option<String>, _>(index).map(|text| text.unwrap_or("NULL".into()));
        let text = text.or_else(|_| row.try_get::<i64, _>(index).map(|number| number.to_string()));
        text.or_else(|_| row.try_get::<f64, _>(index).map(|real| real.to_string())).unwrap()
    };
    let line = |row: &AnyRow| row.columns().iter().map(|it| cell(row, it.ordinal())).collect::<Vec<_>>().join("|");
    let mut lines: Vec<_> = sqlx::query(AssertSqlSafe(query)).fetch_all(db).await.unwrap().iter().map(line).collect();
    lines.sort();
    lines
}
