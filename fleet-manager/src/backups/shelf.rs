//! Where backups are kept: a folder of files for each, in a directory or a bucket. It blocks.

use std::fs::File;
use std::io::{self, Read};
use std::path::PathBuf;

use tidepool_model::settings::Backups;
use tidepool_model::{BackupId, Bytes};
use tidepool_platform::state_dir::create_private;
use tidepool_platform::{Doing, stored};

use super::s3::Bucket;

/// Tells a backup that is gone from a store that is, as when a directory is not mounted.
const MARKER: &str = "tidepool-backups";

pub enum Shelf {
    Directory(PathBuf),
    Bucket(Box<Bucket>),
}

impl Shelf {
    /// Each fleet has a folder of its own, so that several can share a store. Nothing is touched yet.
    pub fn of(settings: &Backups, fleet: &str) -> io::Result<Option<Self>> {
        Ok(match (&settings.s3_url, &settings.s3_credentials) {
            (Some(url), Some(credentials)) => {
                Some(Self::Bucket(Box::new(Bucket::new(url, &settings.s3_region, credentials, fleet)?)))
            }
            _ => settings.directory.as_ref().map(|directory| Self::Directory(directory.join(fleet))),
        })
    }

    pub fn make_room_for(&self, backup: &BackupId) -> io::Result<()> {
        match self {
            Self::Directory(root) => {
                for dir in [root.clone(), root.join(backup.as_str())] {
                    create_private(&dir).doing(format!("create {}", dir.display()))?;
                }
                // Empty, and made in place, so that two backups can do so at once.
                let marker = root.join(MARKER);
                let made = File::create(&marker).and_then(|_| stored::sync_parent(&marker));
                made.doing(format!("write {}", marker.display()))
            }
            Self::Bucket(bucket) => bucket.put(MARKER, &[]),
        }
    }

    /// The file appears whole or not at all, and survives a power cut.
    pub fn put(&self, backup: &BackupId, name: &str, content: &[u8]) -> io::Result<()> {
        let key = format!("{backup}/{name}");
        match self {
            Self::Directory(root) => stored::write_private(&root.join(key), content),
            Self::Bucket(bucket) => bucket.put(&key, content),
        }
    }

    /// Its first `most` bytes. `None` only if the store is there and the file is not.
    pub fn get(&self, backup: &BackupId, name: &str, most: u64) -> io::Result<Option<Vec<u8>>> {
        match self.read(&format!("{backup}/{name}"), most)? {
            None => self.check_presence().map(|()| None),
            found => Ok(found),
        }
    }

    pub fn check_presence(&self) -> io::Result<()> {
        let absent =
            || io::Error::other("the backup store has nothing of this fleet's; is it the right one, and mounted?");
        self.read(MARKER, 1)?.map(drop).ok_or_else(absent)
    }

    /// A directory may share its disk with databases.
    pub fn check_spare(&self, least: Bytes) -> io::Result<()> {
        let Self::Directory(root) = self else { return Ok(()) };
        if tidepool_platform::disk::space(root)?.free < least {
            return Err(io::Error::other(format!("the backup store has less than {least} free")));
        }
        Ok(())
    }

    pub fn clear(&self, backup: &BackupId) -> io::Result<()> {
        match self {
            Self::Directory(root) => stored::remove(&root.join(backup.as_str())),
            Self::Bucket(bucket) => bucket.clear(backup.as_str()),
        }
    }

    fn read(&self, key: &str, most: u64) -> io::Result<Option<Vec<u8>>> {
        match self {
            Self::Directory(root) => {
                let (path, mut content) = (root.join(key), Vec::new());
                match File::open(&path).and_then(|file| file.take(most).read_to_end(&mut content)) {
                    Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
                    other => other.map(|_| Some(content)).doing(format!("read {}", path.display())),
                }
            }
            Self::Bucket(bucket) => bucket.get(key, most),
        }
    }
}
