//! What an instance manager keeps on its volume, for either engine. Only `data` and `scratch` are the engine's.

use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, io};

use serde::{Deserialize, Serialize};
use tidepool_model::Bytes;
use tidepool_model::protocol::charter::{Charter, TlsIdentity};
use tidepool_platform::state_dir::{create_passable, create_private};
use tidepool_platform::stored::{self, Stored};
use tidepool_platform::{Doing, disk, secret, tool};
use walkdir::WalkDir;

use crate::Plan;
use crate::engine::{DATA_DIR, FORMER_DIR, SCRATCH_DIR};

pub(crate) const DRAFT_DIR: &str = "data.new";
/// The engine reads its files here, and cannot add any.
pub(crate) const SETTINGS_DIR: &str = "settings";
pub(crate) const CERTIFICATE: &str = "certificate.pem";
pub(crate) const KEY: &str = "key.pem";
pub(crate) const ADMIN_USER: &str = "tidepool_admin";
pub(crate) const REPLICA_USER: &str = "tidepool_replica";
pub(crate) const ADMIN_SECRET: &str = "admin.secret";
/// Says which passwords were last set, so that one that the tenant has changed in SQL lasts until the next rotation.
pub(crate) const ACCOUNTS_MARK: &str = "accounts.mark";
/// All that is left in the data directory of a reader that had no room for a second copy.
const DISCARDED: &str = "tidepool.discarded";
const CHARTER: &str = "charter.json";

#[derive(Serialize, Deserialize)]
struct KeptCharter {
    charter: Charter,
}

impl Stored for KeptCharter {
    const FORMAT: u32 = 1;
}

pub(crate) fn kept_charter(plan: &Plan) -> io::Result<Option<Charter>> {
    Ok(KeptCharter::load(&plan.volume.join(CHARTER))?.map(|kept| kept.charter))
}

/// Before it is acted on: an instance that has given up writing must not take it up again on old orders.
pub(crate) fn keep_charter(plan: &Plan, charter: &Charter) -> io::Result<()> {
    KeptCharter { charter: charter.clone() }.save(&plan.volume.join(CHARTER))
}

/// Clears away what a crash left, and says whether there is a database.
pub(crate) fn open(plan: &Plan) -> io::Result<bool> {
    let (data, former) = (plan.volume.join(DATA_DIR), plan.volume.join(FORMER_DIR));
    if former.exists() && !data.exists() {
        fs::rename(&former, &data).doing("put the database back")?;
    }
    stored::remove(&former)?;
    stored::remove(&plan.volume.join(DRAFT_DIR))?;
    fresh_directory(plan, SCRATCH_DIR)?;
    match fs::metadata(&data) {
        Ok(_) if is_discarded(plan) => Ok(false),
        Ok(metadata) if plan.uid.is_some_and(|uid| uid != metadata.uid()) => hand_over(plan, &data).map(|()| true),
        Ok(_) => Ok(true),
        Err(error) if error.kind() == io::ErrorKind::NotFound && !plan.has_data => Ok(false),
        Err(error) => Err(error).doing("find the database on its volume"),
    }
}

pub(crate) fn is_discarded(plan: &Plan) -> bool {
    plan.volume.join(DATA_DIR).join(DISCARDED).exists()
}

/// Gives up a stale reader's database, of this size, if another would not fit beside it.
pub(crate) fn make_room_for_copy(plan: &Plan, size: Bytes) -> io::Result<()> {
    let data = plan.volume.join(DATA_DIR);
    if !data.exists() || disk::space(&plan.volume)?.free > size.times(1.25) {
        return Ok(());
    }
    stored::write_private(&data.join(DISCARDED), b"")?;
    let mut entries = fs::read_dir(&data)?.flatten().filter(|entry| entry.file_name() != DISCARDED);
    entries.try_for_each(|entry| stored::remove(&entry.path()))
}

pub(crate) fn fresh_directory(plan: &Plan, name: &str) -> io::Result<PathBuf> {
    let path = plan.volume.join(name);
    stored::remove(&path)?;
    create_private(&path)
        .and_then(|()| chown(&path, plan.uid, plan.uid))
        .doing(format!("create {}", path.display()))?;
    Ok(path)
}

pub(crate) fn copy_template(plan: &Plan, template: &Path) -> io::Result<()> {
    let draft = plan.volume.join(DRAFT_DIR);
    tool::run(Command::new("/bin/cp").arg("-RT").args([template, &draft]), "").doing("copy the empty database")?;
    hand_over(plan, &draft)
}

/// Makes the draft the database, in place of any other.
pub(crate) fn adopt_draft(plan: &Plan) -> io::Result<()> {
    let [draft, data, former] = [DRAFT_DIR, DATA_DIR, FORMER_DIR].map(|name| plan.volume.join(name));
    fs::set_permissions(&draft, fs::Permissions::from_mode(0o700))?;
    visit(&draft, |path| fs::File::open(path)?.sync_all()).doing("write the new database to disk")?;
    if data.exists() {
        fs::rename(&data, &former).doing("put the old database aside")?;
    }
    fs::rename(&draft, &data).and_then(|()| stored::sync_parent(&data)).doing("finish the volume")?;
    stored::remove(&former)
}

/// Says whether the file changed. It is written again at each start, so it need not survive a power cut.
pub(crate) fn write_setting(plan: &Plan, name: &str, content: &str) -> io::Result<bool> {
    let (dir, owner) = (plan.volume.join(SETTINGS_DIR), plan.uid);
    let (path, draft) = (dir.join(name), dir.join(name).with_added_extension("new"));
    let is_readable = fs::metadata(&path).is_ok_and(|metadata| owner.is_none_or(|uid| uid == metadata.uid()));
    if is_readable && fs::read(&path).is_ok_and(|present| present == content.as_bytes()) {
        return Ok(false);
    }
    let write = || {
        create_passable(&dir)?;
        fs::File::create(&draft)?.set_permissions(fs::Permissions::from_mode(0o600))?;
        fs::write(&draft, content)?;
        chown(&draft, owner, owner)?;
        fs::rename(&draft, &path)
    };
    write().doing(format!("write {}", path.display())).map(|()| true)
}

pub(crate) fn write_identity(plan: &Plan, identity: &TlsIdentity) -> io::Result<bool> {
    Ok(write_setting(plan, CERTIFICATE, &identity.certificate)? | write_setting(plan, KEY, &identity.key)?)
}

/// Runs `set` unless the charter's passwords have been set already. They are then known to be safe in SQL's quotes.
pub(crate) fn set_accounts(plan: &Plan, charter: &Charter, set: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
    let Charter { account, secret, .. } = charter;
    let (path, mark) = (plan.volume.join(ACCOUNTS_MARK), secret::hash(format!("{} {secret}", account.password_hash)));
    if secret::read(&path).is_ok_and(|present| present == mark) {
        return Ok(());
    }
    [&account.database, &account.username, &account.password_hash, secret].into_iter().try_for_each(|it| plain(it))?;
    set().and_then(|()| stored::write_private(&path, mark.as_bytes()))
}

pub(crate) fn plain(word: &str) -> io::Result<()> {
    let is_plain = !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "_*$:+/=-".contains(c));
    is_plain.then_some(()).ok_or_else(|| io::Error::other("the cluster's names and secrets may hold no punctuation"))
}

/// For a volume that was made without root, or under another `host.first_uid`.
fn hand_over(plan: &Plan, data: &Path) -> io::Result<()> {
    visit(data, |path| chown(path, plan.uid, plan.uid)).doing("give the data to the instance's user")
}

/// Every file and directory beneath `dir`, and `dir` itself last. Links are passed over.
fn visit(dir: &Path, action: impl Fn(&Path) -> io::Result<()>) -> io::Result<()> {
    WalkDir::new(dir).contents_first(true).into_iter().try_for_each(|entry| {
        let entry = entry?;
        if entry.file_type().is_dir() || entry.file_type().is_file() { action(entry.path()) } else { Ok(()) }
    })
}
