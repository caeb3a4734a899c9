//! Says what this machine can do, and how to mend what it cannot.

use std::path::Path;

use anyhow::{Result, ensure};
use nix::unistd::{User, geteuid};
use serde::Serialize;
use tidepool_cgroups::Group;
use tidepool_host_agent::machine::{self, Means};
use tidepool_host_agent::unenforced_warning;
use tidepool_instance_manager::engine;
use tidepool_model::EngineKind;
use tidepool_model::api::Host;
use tidepool_model::settings::{DriverKind, Settings};
use tidepool_platform::process::is_root;
use tidepool_platform::tool;
use tidepool_qemu::Installation;
use tidepool_qemu::image::{self, Images};

use crate::client::{Api, output};
use crate::configuration::Sources;
use crate::up::delegation;

#[derive(Serialize)]
struct Check {
    check: &'static str,
    /// `ok`, `warning` or `failed`.
    result: &'static str,
    detail: String,
}

enum Finding {
    Ok(String),
    Warning(String),
    Failed(String),
}

#[derive(clap::Args)]
pub struct Arguments {
    /// Check for this driver: process or qemu. By default, for host.driver.
    #[arg(long)]
    driver: Option<DriverKind>,
    #[command(flatten)]
    sources: Sources,
}

pub fn run(arguments: &Arguments, json: bool) -> Result<()> {
    let mut settings = arguments.sources.settings()?;
    settings.host.driver = arguments.driver.unwrap_or(settings.host.driver);
    let mut findings = match settings.host.driver {
        DriverKind::Process => engines(&settings).into_iter().chain([("users", users())]).collect(),
        DriverKind::Qemu => vec![("qemu", qemu(&settings)), ("network", network()), ("image", image(&settings))],
    };
    findings.extend([("cgroups", cgroups()), ("clients", clients())]);
    findings.extend(settings.harvest.enabled.then(|| ("harvest", harvest(&settings))));
    findings.extend(Means::find(&settings).map(|means| ("memory", memory(&settings, &means))));
    findings.extend(std::env::var_os("TIDEPOOL_URL").map(|_| ("fleet", fleet())));
    let checks: Vec<_> = findings
        .into_iter()
        .map(|(check, finding)| match finding {
            Finding::Ok(detail) => Check { check, result: "ok", detail },
            Finding::Warning(detail) => Check { check, result: "warning", detail },
            Finding::Failed(detail) => Check { check, result: "failed", detail },
        })
        .collect();
    if json {
        output::json(&serde_json::json!({ "items": checks, "next": null }))?;
    } else {
        let rows = checks.iter().map(|it| [it.check.to_owned(), it.result.to_owned(), it.detail.clone()]);
        output::table(["CHECK", "RESULT", "DETAIL"], rows)?;
    }
    let failed: Vec<_> =
        checks.iter().filter(|check| check.result == "failed").map(|check| check.detail.as_str()).collect();
    ensure!(failed.is_empty(), "{}", failed.join("; "));
    Ok(())
}

/// One engine is enough for a host.
fn engines(settings: &Settings) -> Vec<(&'static str, Finding)> {
    let found = match engine::installed(&settings.engines) {
        Ok(found) => found,
        Err(error) => return vec![("engine", Finding::Failed(error.to_string()))],
    };
    let describe =
        |it: &engine::Installation| format!("{} {} at {}", it.engine.engine, it.engine.version, it.server.display());
    let described = found.iter().map(describe).collect::<Vec<_>>().join("; ");
    let of = |kind| found.iter().find(|it| it.engine.engine == kind);
    let lacking = match (of(EngineKind::MariaDb), of(EngineKind::Postgres)) {
        (None, _) => {
            Some("MariaDB that Tidepool can run: install the package mariadb-server-core, or set engines.mariadb")
        }
        (_, None) => Some("PostgreSQL 15 or later: install the package postgresql, or set engines.postgres"),
        _ => None,
    };
    let finding = match lacking {
        Some(lacking) => Finding::Warning(format!("{described}. There is no {lacking}")),
        None => Finding::Ok(described),
    };
    let copying = of(EngineKind::MariaDb).map(|mariadb| ("mariadb-backup", mariadb_backup(&mariadb.server)));
    [("engine", finding)].into_iter().chain(copying).collect()
}

/// Only that of the server's own installation is used.
fn mariadb_backup(server: &Path) -> Finding {
    let dir = server.ancestors().nth(2).unwrap_or(Path::new("/")).join("bin");
    match ["mariadb-backup", "mbstream"].into_iter().find(|name| !dir.join(name).is_file()) {
        None => Finding::Ok("MariaDB clusters can have readers and backups".into()),
        Some(missing) => Finding::Warning(format!(
            "{missing} is not in {}, so MariaDB clusters can have no readers or backups: install the package \
             mariadb-backup",
            dir.display()
        )),
    }
}

fn harvest(settings: &Settings) -> Finding {
    let check = |parent: Group| {
        let outcome = tidepool_host_agent::check_lending(&settings.harvest, &parent);
        parent.give_back().ok();
        outcome
    };
    match Group::own().and_then(check) {
        Ok(nodes) => Finding::Ok(format!("tasks can run in sandboxes; NUMA nodes that are open to them: {nodes}")),
        Err(error) => Finding::Warning(format!("this host would lend nothing: {error}")),
    }
}

fn clients() -> Finding {
    match tool::command("psql", "postgresql-client").and(tool::command("mariadb", "mariadb-client-core")) {
        Ok(_) => Finding::Ok("`tidepool cluster connect` has psql and mariadb".into()),
        Err(error) => Finding::Warning(format!("{error}, for `tidepool cluster connect`")),
    }
}

fn qemu(settings: &Settings) -> Finding {
    match Installation::find(&settings.qemu).map(|qemu| (qemu.describe(), qemu.cannot_migrate(), qemu.no_kvm)) {
        Ok((found, None, None)) => Finding::Ok(found),
        Ok((found, None, Some(_))) => Finding::Warning(found),
        Ok((found, Some(too_old), _)) => Finding::Warning(format!("{found}. {too_old}")),
        Err(error) => Finding::Failed(error.to_string()),
    }
}

fn network() -> Finding {
    match tidepool_network::try_out() {
        Ok(()) => Finding::Ok("bridges, VXLAN, taps, filters and rate limits work".into()),
        Err(error) => Finding::Failed(error.to_string()),
    }
}

fn image(settings: &Settings) -> Finding {
    match Images::new(&settings.qemu).and_then(|images| image::check_tools().map(|()| images.base())) {
        Ok(base) if base.is_dir() => Finding::Ok(format!("it is cached in {}", settings.qemu.images.display())),
        Ok(_) => Finding::Warning("there is none yet: run `tidepool image build`, as `tidepool up` would".into()),
        Err(error) => Finding::Failed(error.to_string()),
    }
}

fn users() -> Finding {
    if is_root() {
        Finding::Ok("each instance runs under a user id of its own".into())
    } else {
        let is_nameless = matches!(User::from_uid(geteuid()), Ok(None));
        let nameless =
            if is_nameless { ". PostgreSQL cannot create a database, since your user id has no name" } else { "" };
        Finding::Warning(format!(
            "without root, every instance runs as you, and could read the others' files{nameless}"
        ))
    }
}

fn cgroups() -> Finding {
    match Group::own() {
        Ok(group) => {
            group.give_back().ok();
            let version = if group.is_v2() { "v2" } else { "v1" };
            let disk = if group.bounds_disk() { ", disk I/O" } else { "" };
            Finding::Ok(format!("{version}; bounds are enforced for CPU{disk} and memory"))
        }
        Err(_) if delegation::is_available() => {
            Finding::Ok("`tidepool up` gets a group from systemd; a host agent's own unit needs Delegate=yes".into())
        }
        Err(cause) => Finding::Warning(format!(
            "{}. Run as root, or in a group that is delegated to you",
            unenforced_warning(&cause.to_string())
        )),
    }
}

fn memory(settings: &Settings, means: &Means) -> Finding {
    match machine::acu_by_memory(settings.acu, settings.host.overhead, means) {
        Ok(acu) if acu.as_f64() >= 4.0 => Finding::Ok(format!("holds {acu} ACU of {}", settings.acu.memory)),
        Ok(acu) => {
            Finding::Warning(format!("holds only {acu} ACU of {}; try --acu-memory 512MiB", settings.acu.memory))
        }
        Err(error) => Finding::Failed(format!("cannot read the machine's memory: {error}")),
    }
}

fn fleet() -> Finding {
    let hosts = Api::from_environment().and_then(|api| api.list::<Host>(&["hosts"], &[], usize::MAX));
    match hosts {
        Ok((hosts, _)) => match hosts.iter().filter(|host| host.state.is_silent()).count() {
            0 => Finding::Ok(format!("the fleet manager answers, and hears from all of its hosts ({})", hosts.len())),
            silent => Finding::Warning(format!(
                "{silent} of {} hosts are suspect, lost or fenced; see `tidepool host list`",
                hosts.len()
            )),
        },
        Err(error) => Finding::Warning(format!("{error:#}")),
    }
}
