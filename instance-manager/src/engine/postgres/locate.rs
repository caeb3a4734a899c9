//! Finds the major versions of PostgreSQL that this machine has.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, io};

use tidepool_model::EngineKind;
use tidepool_model::protocol::host::InstalledEngine;
use tidepool_platform::{Doing, tool};

use crate::engine::Installation;

const VERSIONS_DIR: &str = "/usr/lib/postgresql";
/// Before it, every role could create objects where the instance manager's own session looks for them.
const OLDEST: u32 = 15;
const TOOLS: [&str; 3] = ["initdb", "pg_basebackup", "pg_controldata"];

pub(crate) fn locate(configured: Option<&[PathBuf]>) -> io::Result<Vec<Installation>> {
    if let Some(servers) = configured {
        return servers.iter().map(|server| examine(server)).collect();
    }
    let versions = fs::read_dir(VERSIONS_DIR).into_iter().flatten().flatten();
    let mut servers: Vec<_> = versions.map(|dir| dir.path().join("bin/postgres")).filter(|it| it.is_file()).collect();
    servers.sort();
    let passed_over = |error: &io::Error| tracing::warn!(%error, "a PostgreSQL server is not used");
    Ok(servers.iter().filter_map(|server| examine(server).inspect_err(passed_over).ok()).collect())
}

fn examine(server: &Path) -> io::Result<Installation> {
    let server = server.canonicalize().doing(format!("find the PostgreSQL server {}", server.display()))?;
    let refuse = |cause: String| Err(io::Error::other(format!("{} {cause}", server.display())));
    let Some((major, version)) = parse_version(&tool::run(Command::new(&server).arg("--version"), "")?) else {
        return refuse("is not a released PostgreSQL server; engines.postgres names the program `postgres`".into());
    };
    if major < OLDEST {
        return refuse(format!("is PostgreSQL {version}, and Tidepool needs {OLDEST} or later"));
    }
    if let Some(missing) = TOOLS.iter().find(|name| !server.with_file_name(name).is_file()) {
        return refuse(format!("has no {missing} beside it: install the package postgresql-client-{major}"));
    }
    Ok(Installation { engine: InstalledEngine { engine: EngineKind::Postgres, version }, server })
}

fn parse_version(banner: &str) -> Option<(u32, String)> {
    let version = banner.strip_prefix("postgres (PostgreSQL) ")?.split_whitespace().next()?;
    Some((version.split_once('.')?.0.parse().ok()?, version.to_owned()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_released_server_has_a_version() {
        assert_eq!(parse_version("postgres (PostgreSQL) 15.18 (Debian 15.18-0+deb12u1)\n"), Some((15, "15.18".into())));
        assert_eq!(parse_version("postgres (PostgreSQL) 19beta1"), None);
        assert_eq!(parse_version("psql (PostgreSQL) 15.18"), None);
    }
}
