//! Makes a volume ready for MariaDB.

use std::os::unix::fs::{MetadataExt, chown};
use std::path::Path;
use std::process::Command;
use std::{fs, io};

use tidepool_model::protocol::manager::Account;
use tidepool_platform::state_dir::create_private;
use tidepool_platform::{Doing, logs, secret, stored, tool};

use super::{ADMIN_SECRET, ADMIN_USER, SCRATCH_DIR, locate, path_option};
use crate::engine::DATA_DIR;
use crate::engine_process::complaint;
use crate::{Plan, RunDir, launcher};

const DRAFT_DIR: &str = "data.new";

pub(super) fn prepare(plan: &Plan, dir: &RunDir) -> io::Result<()> {
    fresh_directory(plan, &plan.volume.join(SCRATCH_DIR))?;
    let data = plan.volume.join(DATA_DIR);
    match fs::metadata(&data) {
        Ok(metadata) => match plan.uid {
            Some(uid) if uid != metadata.uid() => hand_over(&data, uid).doing("give the data to the instance's user"),
            _ => Ok(()),
        },
        Err(error) if error.kind() == io::ErrorKind::NotFound && !plan.has_data => install(plan, dir),
        Err(error) => Err(error).doing("find the database on its volume"),
    }
}

fn install(plan: &Plan, dir: &RunDir) -> io::Result<()> {
    let draft = plan.volume.join(DRAFT_DIR);
    fresh_directory(plan, &draft)?;
    let admin_password = secret::read_or_create(&plan.volume.join(ADMIN_SECRET))?;
    let script = Path::new(SCRATCH_DIR).join("accounts.sql");
    stored::write_private(&plan.volume.join(&script), accounts_sql(&plan.account, &admin_password)?.as_bytes())?;
    chown(plan.volume.join(&script), plan.uid, plan.uid)?;

    let log_offset = logs::length(&dir.engine_log());
    let status = installer(plan, dir, &script)?
        .args(["--innodb-buffer-pool-size=16M", "--key-buffer-size=4M", "--aria-pagecache-buffer-size=8M"])
        .status()
        .doing("run the installer")?;
    stored::remove(&plan.volume.join(&script))?;
    if !status.success() {
        let cause = complaint(dir, log_offset).unwrap_or_else(|| status.to_string());
        return Err(io::Error::other(format!("cannot create the database: {cause}")));
    }
    visit(&draft, &|path| fs::File::open(path)?.sync_all()).doing("write the new database to disk")?;
    fs::rename(&draft, plan.volume.join(DATA_DIR)).and_then(|()| stored::sync_parent(&draft)).doing("finish the volume")
}

/// Runs in the volume. `script` is relative to it.
fn installer(plan: &Plan, dir: &RunDir, script: &Path) -> io::Result<Command> {
    let Some(template) = &plan.template else {
        // It is a shell script that splits its arguments, so it sees no path that a user chose.
        let mut command = launcher::command(dir, None, &locate::installer(&plan.server)?)?;
        command.args(["--no-defaults", "--skip-test-db", "--skip-name-resolve", "--auth-root-socket-user=root"]);
        command.arg(format!("--datadir=./{DRAFT_DIR}")).arg(format!("--extra-file={}", script.display()));
        return Ok(command);
    };
    let draft = plan.volume.join(DRAFT_DIR);
    tool::run(Command::new("/bin/cp").arg("-RT").args([template, &draft]), "").doing("copy the empty database")?;
    plan.uid.map(|uid| hand_over(&draft, uid)).transpose()?;
    let mut command = launcher::command(dir, None, Path::new("/bin/sh"))?;
    command.args(["-c", r#"exec "$@" <"$0""#]).args([script, &plan.server]).args(["--no-defaults", "--bootstrap"]);
    command.arg(path_option("--datadir=", &draft));
    Ok(command)
}

/// The tenant owns its database, and any other whose name begins with it and an underscore. It has no global
/// privilege, so it can neither reach files nor change the engine's settings.
fn accounts_sql(account: &Account, admin_password: &str) -> io::Result<String> {
    let Account { database, username, password_hash } = account;
    for word in [database, username, password_hash.trim_start_matches('*'), &admin_password.replace('_', "")] {
        if word.is_empty() || !word.chars().all(|c| c.is_ascii_alphanumeric()) {
            return Err(io::Error::other("the account's names and secrets may hold only letters and digits"));
        }
    }
    Ok(format!(
        "FLUSH PRIVILEGES;\n\
         CREATE USER '{ADMIN_USER}'@'localhost' IDENTIFIED BY '{admin_password}';\n\
         GRANT ALL ON *.* TO '{ADMIN_USER}'@'localhost' WITH GRANT OPTION;\n\
         CREATE DATABASE `{database}` CHARACTER SET utf8mb4;\n\
         CREATE USER '{username}'@'%' IDENTIFIED BY PASSWORD '{password_hash}';\n\
         GRANT ALL ON `{database}`.* TO '{username}'@'%';\n\
         GRANT ALL ON `{database}\\_%`.* TO '{username}'@'%';\n"
    ))
}

fn fresh_directory(plan: &Plan, path: &Path) -> io::Result<()> {
    stored::remove(path)?;
    create_private(path).and_then(|()| chown(path, plan.uid, plan.uid)).doing(format!("create {}", path.display()))
}

/// For a volume that was made without root, or under another `host.first_uid`.
fn hand_over(data: &Path, uid: u32) -> io::Result<()> {
    visit(data, &|path| chown(path, Some(uid), Some(uid)))
}

/// Every file and directory beneath `dir`, and `dir` itself last. Links are passed over.
fn visit(dir: &Path, action: &dyn Fn(&Path) -> io::Result<()>) -> io::Result<()> {
    for entry in fs::read_dir(dir)? {
        let entry = entry?;
        let kind = entry.file_type()?;
        if kind.is_dir() {
            visit(&entry.path(), action)?;
        } else if kind.is_file() {
            action(&entry.path())?;
        }
    }
    action(dir)
}
