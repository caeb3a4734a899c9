//! Makes an empty MariaDB database, with the instance manager's account and the tenant's schema.

use std::io;
use std::os::unix::fs::chown;
use std::path::Path;

use tidepool_platform::{secret, stored};

use super::locate;
use crate::board::Board;
use crate::engine::{SCRATCH_DIR, path_option};
use crate::tools::Tool;
use crate::volume::{self, ADMIN_SECRET, ADMIN_USER, DRAFT_DIR};

pub(super) fn install(board: &Board) -> io::Result<()> {
    let (plan, database) = (&board.plan, &board.plan.charter.account.database);
    let password = secret::read_or_create(&plan.volume.join(ADMIN_SECRET))?;
    volume::plain(&password).and(volume::plain(database))?;
    let sql = format!(
        "FLUSH PRIVILEGES;\n\
         CREATE USER '{ADMIN_USER}'@'localhost' IDENTIFIED BY '{password}';\n\
         GRANT ALL ON *.* TO '{ADMIN_USER}'@'localhost' WITH GRANT OPTION;\n\
         CREATE DATABASE `{database}` CHARACTER SET utf8mb4;\n"
    );
    let script = Path::new(SCRATCH_DIR).join("accounts.sql");
    stored::write_private(&plan.volume.join(&script), sql.as_bytes())?;
    chown(plan.volume.join(&script), plan.uid, plan.uid)?;

    let mut installer = installer(board, &script)?;
    installer.command.args([
        "--innodb-buffer-pool-size=16M",
        "--key-buffer-size=4M",
        "--aria-pagecache-buffer-size=8M",
    ]);
    // A server removes the temporary tables that it finds as it starts, so in /tmp it would take others'.
    installer.command.arg(format!("--tmpdir=../{SCRATCH_DIR}"));
    installer.run().and(stored::remove(&plan.volume.join(&script)))
}

/// `script` is relative to the volume.
fn installer<'a>(board: &'a Board, script: &Path) -> io::Result<Tool<'a>> {
    let (plan, server) = (&board.plan, &board.plan.installation.server);
    let Some(template) = &plan.template else {
        // It is a shell script that splits its arguments, so it sees no path that a user chose.
        let mut tool = Tool::new(board, &locate::tool(server, "mariadb-install-db")?)?;
        tool.command.args(["--no-defaults", "--skip-test-db", "--skip-name-resolve", "--auth-root-socket-user=root"]);
        tool.command.arg(format!("--datadir=./{DRAFT_DIR}")).arg(format!("--extra-file={}", script.display()));
        return Ok(tool);
    };
    volume::copy_template(plan, template)?;
    let mut tool = Tool::new(board, Path::new("/bin/sh"))?;
    tool.command.args(["-c", r#"exec "$@" <"$0""#]).args([script, server]).args(["--no-defaults", "--bootstrap"]);
    tool.command.arg(path_option("--datadir=", &plan.volume.join(DRAFT_DIR)));
    Ok(tool)
}
