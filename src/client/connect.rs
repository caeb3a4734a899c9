//! Becomes the engine's own client, which then trusts the cluster's certificate authority alone.

use std::ffi::OsString;
use std::fs::File;
use std::io::Write;
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use nix::sys::memfd::{MFdFlags, memfd_create};
use tidepool_model::EngineKind;
use tidepool_model::api::{Cluster, ClusterStatus, Endpoint};
use tidepool_platform::tool;

pub fn exec(cluster: &Cluster, to_reader: bool, arguments: &[OsString]) -> Result<()> {
    let name = &cluster.name;
    ensure!(cluster.status != ClusterStatus::Deleted, "{name} is deleted");
    let endpoint = if to_reader { cluster.reader_endpoint.as_ref() } else { Some(&cluster.endpoint) };
    let endpoint = endpoint
        .with_context(|| format!("{name} has no readers; `tidepool cluster set {name} --readers 1` adds one"))?;
    // The client inherits it, and nothing is left to clean up.
    let mut authority = File::from(memfd_create("ca.pem", MFdFlags::empty())?);
    authority.write_all(cluster.ca_certificate.as_bytes())?;
    let path = format!("/proc/self/fd/{}", authority.as_raw_fd());
    let mut client = match cluster.engine {
        EngineKind::Postgres => psql(cluster, endpoint, &path, arguments)?,
        EngineKind::MariaDb => mariadb(cluster, endpoint, &path, arguments)?,
    };
    Err(client.exec()).with_context(|| format!("cannot run {}", client.get_program().display()))
}

/// In variables, so that `-d` changes the database and nothing else.
fn psql(cluster: &Cluster, endpoint: &Endpoint, authority: &str, arguments: &[OsString]) -> Result<Command> {
    let mut client = tool::command("psql", "postgresql-client")?;
    // Each of these would override the endpoint.
    client.env_remove("PGHOSTADDR").env_remove("PGSERVICE").env_remove("PGCLUSTER");
    client.env("PGHOST", &endpoint.host).env("PGPORT", endpoint.port.to_string());
    client.env("PGUSER", &cluster.username).env("PGDATABASE", &cluster.database);
    client.env("PGSSLMODE", "verify-full").env("PGSSLROOTCERT", authority).args(arguments);
    Ok(client)
}

fn mariadb(cluster: &Cluster, endpoint: &Endpoint, authority: &str, arguments: &[OsString]) -> Result<Command> {
    // It takes these only before any other.
    let is_about_files =
        |it: &&OsString| it.to_str().is_some_and(|it| it.starts_with("--defaults-") || it == "--no-defaults");
    let (first, last) = arguments.split_at(arguments.iter().take_while(is_about_files).count());
    let mut client = tool::command("mariadb", "mariadb-client-core")?;
    client.args(first).args(["--protocol=tcp", "--ssl-verify-server-cert"]).args([
        format!("--ssl-ca={authority}"),
        format!("--host={}", endpoint.host),
        format!("--port={}", endpoint.port),
        format!("--user={}", cluster.username),
        format!("--database={}", cluster.database),
    ]);
    // Unlike psql, it asks for a password only when it is told to.
    if std::env::var_os("MYSQL_PWD").is_none() && first.iter().all(|it| it == "--no-defaults") {
        client.arg("--password");
    }
    client.args(last);
    Ok(client)
}
