use std::fs::{self, File, OpenOptions, Permissions, TryLockError};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::fs::{FileExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use crate::Doing;
use crate::stored::sync_parent;

/// A directory that one process at a time may use.
#[derive(Debug)]
pub struct StateDir {
    path: PathBuf,
    lock: File,
}

impl StateDir {
    /// Creates it if need be. The lock lasts as long as the value.
    pub fn open(path: &Path) -> io::Result<Self> {
        let using = || format!("use {} as a state directory", path.display());
        create_passable(path).doing(using())?;
        let path = path.canonicalize().doing(using())?;
        let lock_path = path.join("lock");
        let Some(lock) = try_lock(&lock_path).doing(using())? else {
            let holder = fs::read_to_string(&lock_path).unwrap_or_default();
            let message = format!("the state directory {} is in use by process {}", path.display(), holder.trim());
            return Err(io::Error::new(io::ErrorKind::ResourceBusy, message));
        };
        Self::adopt(&path, lock)
    }

    /// With a lock that is held already, as when another process has passed it on.
    pub fn adopt(path: &Path, lock: File) -> io::Result<Self> {
        let adopted = path.canonicalize().map(|path| Self { path, lock }).and_then(|dir| dir.sign().map(|()| dir));
        adopted.doing(format!("use {} as a state directory", path.display()))
    }

    /// Names this process as the lock's holder.
    pub fn sign(&self) -> io::Result<()> {
        let line = format!("{}\n", std::process::id());
        self.lock.write_all_at(line.as_bytes(), 0).and_then(|()| self.lock.set_len(line.len() as u64))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn join(&self, name: impl AsRef<Path>) -> PathBuf {
        self.path.join(name)
    }
}

/// Its lock, which lasts until every copy of this is closed.
impl AsFd for StateDir {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.lock.as_fd()
    }
}

/// Creates a directory that only its owner can enter. One that exists keeps its mode.
pub fn create_private(path: &Path) -> io::Result<()> {
    create(path, 0o700)
}

/// Creates a directory that others can pass through but not list, since engines' users must reach their volumes.
pub fn create_passable(path: &Path) -> io::Result<()> {
    create(path, 0o711)
}

fn create(path: &Path, mode: u32) -> io::Result<()> {
    if path.is_dir() {
        return Ok(());
    }
    fs::create_dir_all(path)?;
    fs::set_permissions(path, Permissions::from_mode(mode))?;
    sync_parent(path)
}

/// A socket's path may be only 107 bytes long, so reach it through its open directory.
pub fn with_short_path<T>(dir: &Path, name: &str, using: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    let dir = File::open(dir)?;
    using(Path::new(&format!("/proc/self/fd/{}/{name}", dir.as_raw_fd())))
}

/// Takes a file's exclusive lock, or gives `None` if it is held. Processes that inherit the file hold it too.
pub fn try_lock(path: &Path) -> io::Result<Option<File>> {
    let file = OpenOptions::new().write(true).create(true).truncate(false).mode(0o600).open(path)?;
    match file.try_lock() {
        Ok(()) => Ok(Some(file)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(error),
    }
}
