//! What guests boot, kept in a cache that the machine's agents share:
//!
//! ```text
//! base-RECIPE/            Debian's kernel and packages, which take a minute to fetch
//!   PROGRAM.json          which root holds this build of Tidepool
//! ID.root                 a base's root with Tidepool's binary added, named by its hash
//! ```
//!
//! A running guest caches blocks of its root, so wherever it goes on it needs that very file.

mod roots;

use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

pub use roots::{RootId, hold};
use serde::{Deserialize, Serialize};
use tidepool_model::EngineKind;
use tidepool_model::protocol::host::InstalledEngine;
use tidepool_model::settings::Qemu;
use tidepool_platform::state_dir::create_passable;
use tidepool_platform::stored::{self, Stored};
use tidepool_platform::{Doing, secret, tool};

pub const KERNEL: &str = "vmlinuz";
pub const RAM_DISK: &str = "initrd";
/// Tidepool's binary, in a guest.
pub const PROGRAM: &str = "/usr/bin/tidepool";
const BUILD_SCRIPT: &str = include_str!("build-base.sh");
const INIT_SCRIPT: &str = include_str!("init.sh");
/// The binary is linked against this machine's C library, so a guest's must be no older.
const SUITES: [(&str, [u32; 2]); 2] = [("bookworm", [2, 36]), ("trixie", [2, 41])];

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Image {
    pub root: RootId,
    pub suite: String,
    pub engines: Vec<InstalledEngine>,
}

impl Stored for Image {
    const FORMAT: u32 = 1;
}

#[derive(Clone, Debug)]
pub struct Images {
    dir: PathBuf,
    suite: &'static str,
    mirror: Option<String>,
}

/// Fails, with the remedy, unless this machine can build a base.
pub fn check_tools() -> io::Result<()> {
    let needed = [("mmdebstrap", "mmdebstrap"), ("mkfs.ext4", "e2fsprogs"), ("debugfs", "e2fsprogs")];
    needed.into_iter().try_for_each(|(program, package)| tool::command(program, package).map(drop))
}

impl Images {
    pub fn new(settings: &Qemu) -> io::Result<Self> {
        let library = tool::run(tool::command("getconf", "libc-bin")?.arg("GNU_LIBC_VERSION"), "")?;
        let suite = suite_for(&library).ok_or_else(|| {
            io::Error::other(format!(
                "no Debian release that Tidepool knows runs programs built for {}",
                library.trim()
            ))
        })?;
        Ok(Self { dir: std::path::absolute(&settings.images)?, suite, mirror: settings.debian_mirror.clone() })
    }

    /// Holds the kernel and the RAM disk.
    pub fn base(&self) -> PathBuf {
        self.dir.join(format!("base-{}-{:.12}", self.suite, secret::hash([BUILD_SCRIPT, INIT_SCRIPT].concat())))
    }

    /// The image with this `program`. It is made from the base if need be, which fetches nothing.
    pub fn current(&self, program: &Path) -> io::Result<Image> {
        if !self.base().is_dir() {
            let dir = self.dir.display();
            return Err(io::Error::other(format!("there is no guest image in {dir}: run `tidepool image build`")));
        }
        let _only_builder = self.lock()?;
        self.add_program(program)
    }

    /// Shows its progress on standard error. With `refresh` it fetches the packages again, for their updates.
    pub fn build(&self, program: &Path, refresh: bool) -> io::Result<Image> {
        let _only_builder = self.lock()?;
        if refresh || !self.base().is_dir() {
            self.build_base()?;
            eprintln!("[4/4] Adding Tidepool");
        }
        self.add_program(program)
    }

    fn lock(&self) -> io::Result<File> {
        let using = format!("use {} for guest images, which qemu.images sets", self.dir.display());
        let lock = create_passable(&self.dir).and_then(|()| File::create(self.dir.join("lock"))).doing(using)?;
        lock.lock()?;
        Ok(lock)
    }

    fn build_base(&self) -> io::Result<()> {
        check_tools()?;
        // Not a temporary name, so that the next build clears up after one that was killed.
        let draft = self.dir.join("draft");
        stored::remove(&draft)?;
        fs::create_dir(&draft)?;
        fs::set_permissions(&draft, Permissions::from_mode(0o755))?;
        // The installer's mounts end with it, however it ends. One gives it a plain path, since apt parses the path.
        let mut script = tool::command("unshare", "util-linux")?;
        script.args(["--mount", "sh", "-c", r#"mount --bind . /mnt && cd /mnt && exec "$@""#, "sh"]);
        script.args(["bash", "-c", BUILD_SCRIPT, "build-base", self.suite, INIT_SCRIPT]).args(&self.mirror);
        script.current_dir(&draft).stdin(Stdio::null()).stdout(io::stderr().as_fd().try_clone_to_owned()?);
        let status = script.status().doing("run the image's builder")?;
        if !status.success() {
            stored::remove(&draft)?;
            let hint = "if the packages could not be fetched, qemu.debian_mirror names another source";
            return Err(io::Error::other(format!("the image's builder failed ({status}); {hint}")));
        }
        fs::read_dir(&draft)?.try_for_each(|file| File::open(file?.path())?.sync_all())?;
        stored::remove(&self.base())?;
        fs::rename(&draft, self.base())
    }

    fn add_program(&self, program: &Path) -> io::Result<Image> {
        let record = self.base().join(format!("{}.json", RootId::of(program)?));
        if let Some(image) = Image::load(&record)?.filter(|image| self.root(&image.root).exists()) {
            return Ok(image);
        }
        let draft = self.draft_root()?;
        tool::run(Command::new("cp").arg("--sparse=always").arg(self.base().join("root.img")).arg(draft.path()), "")?;
        // debugfs parses paths, so it gets only plain names. It also hides failures, so its work is read back.
        let scratch = tempfile::tempdir_in(&self.dir)?;
        std::os::unix::fs::symlink(program, scratch.path().join("program"))?;
        std::os::unix::fs::symlink(draft.path(), scratch.path().join("root"))?;
        let commands = format!("write program {PROGRAM}\nsif {PROGRAM} mode 0100755\ndump {PROGRAM} written\n");
        let mut debugfs = tool::command("debugfs", "e2fsprogs")?;
        tool::run(debugfs.args(["-w", "-f", "-", "root"]).current_dir(scratch.path()), &commands)?;
        if RootId::of(&scratch.path().join("written")).ok() != Some(RootId::of(program)?) {
            return Err(io::Error::other(format!("{} does not fit in the guest's root", program.display())));
        }
        let installed = |engine| {
            let version = fs::read_to_string(self.base().join(format!("{engine}.version")))?;
            Ok(InstalledEngine { engine, version })
        };
        let engines =
            [EngineKind::MariaDb, EngineKind::Postgres].into_iter().map(installed).collect::<io::Result<_>>()?;
        let image = Image { root: self.keep_root(draft, None)?, suite: self.suite.to_owned(), engines };
        image.save(&record).map(|()| image)
    }
}

fn suite_for(library: &str) -> Option<&'static str> {
    let mut numbers = library.trim().strip_prefix("glibc ")?.split('.').map(str::parse);
    let version: [u32; 2] = [numbers.next()?.ok()?, numbers.next()?.ok()?];
    SUITES.into_iter().find(|(_, has)| version <= *has).map(|(suite, _)| suite)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_guest_has_a_c_library_no_older_than_its_hosts() {
        let suites = ["glibc 2.35\n", "glibc 2.36", "glibc 2.39", "glibc 2.42.9000", "musl"].map(suite_for);
        assert_eq!(suites, [Some("bookworm"), Some("bookworm"), Some("trixie"), None, None]);
    }
}
