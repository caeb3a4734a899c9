//! Finds MariaDB on this machine, and checks that it can resize in place.

use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;

use tidepool_model::EngineKind;
use tidepool_model::protocol::host::InstalledEngine;
use tidepool_platform::{Doing, tool};

use crate::engine::Installation;

const REMEDY: &str = "install the package mariadb-server-core, or set engines.mariadb to the path of mariadbd";

pub(crate) fn locate(configured: Option<&Path>) -> io::Result<Installation> {
    let server = match configured {
        Some(path) => path.canonicalize().doing(format!("find the MariaDB server {}", path.display()))?,
        None => search().ok_or_else(|| io::Error::other(format!("MariaDB is not installed: {REMEDY}")))?,
    };
    let output = Command::new(&server).args(["--no-defaults", "--version"]).output();
    let output = output.doing(format!("run the MariaDB server {}", server.display()))?;
    let Some(version) = parse_version(&String::from_utf8_lossy(&output.stdout)) else {
        return Err(io::Error::other(format!("{} is not a MariaDB server: {REMEDY}", server.display())));
    };
    let shown = version.map(|number| number.to_string()).join(".");
    if !resizes_in_place(version) {
        return Err(io::Error::other(format!(
            "MariaDB {shown} cannot resize its buffer pool in small steps; Tidepool needs 10.11.12, 11.4.6, 11.8.2 \
             or a later release of one of those series, or 12"
        )));
    }
    tool(&server, "mariadb-install-db")?;
    Ok(Installation { engine: InstalledEngine { engine: EngineKind::MariaDb, version: shown }, server })
}

fn search() -> Option<PathBuf> {
    tool::find("mariadbd")?.canonicalize().ok()
}

/// A program of the same installation as `server`.
pub(super) fn tool(server: &Path, name: &str) -> io::Result<PathBuf> {
    let prefix = server.ancestors().nth(2).unwrap_or(Path::new("/"));
    let found = ["bin", "scripts"].map(|dir| prefix.join(dir).join(name));
    let remedy = if name == "mariadb-install-db" { REMEDY } else { "install the package mariadb-backup" };
    let missing = || io::Error::other(format!("{name} is not under {}: {remedy}", prefix.display()));
    found.into_iter().find(|file| file.is_file()).ok_or_else(missing)
}

fn parse_version(banner: &str) -> Option<[u32; 3]> {
    let (version, _) = banner.split_whitespace().find_map(|word| word.split_once("-MariaDB"))?;
    version.split('.').map(|number| number.parse().ok()).collect::<Option<Vec<_>>>()?.try_into().ok()
}

/// These releases brought `innodb_buffer_pool_size_max`.
fn resizes_in_place([major, minor, patch]: [u32; 3]) -> bool {
    matches!((major, minor, patch), (10, 11, 12..) | (11, 4, 6..) | (11, 8, 2..) | (12.., _, _))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_releases_with_a_pool_ceiling_are_accepted() {
        let accepted = |version: &str| {
            let banner = format!("/usr/sbin/mariadbd  Ver {version}-MariaDB-0+deb12u1 for debian-linux-gnu");
            resizes_in_place(parse_version(&banner).unwrap())
        };
        assert!(["10.11.12", "11.4.9", "11.8.3", "12.1.2"].into_iter().all(accepted));
        assert!(!["10.6.22", "10.11.11", "11.2.6", "11.4.5"].into_iter().any(accepted));
        assert_eq!(parse_version("mysqld  Ver 8.0.36 for Linux"), None);
    }
}
