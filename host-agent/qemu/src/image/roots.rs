//! Root file systems, each named by its content.

use std::fs::{self, File, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;
use std::{cmp, fmt};

use ring::digest::{Context, SHA256};
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;
use tidepool_model::Bytes;
use tidepool_platform::{Doing, stored};

use super::Images;

const DIGITS: usize = 32;
const LARGEST: Bytes = Bytes::gib(4);
/// Beside those in use. A paused guest whose root has gone boots.
const UNUSED_KEPT: usize = 3;
const DRAFT_PREFIX: &str = ".tmp";
/// A draft that has not been written to for this long was left by a crash.
const ABANDONED_AFTER: Duration = Duration::from_secs(3600);

/// The first half of a file's SHA-256. Safe in a path, wherever it came from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct RootId(String);

impl RootId {
    pub(super) fn of(path: &Path) -> io::Result<Self> {
        let mut file = File::open(path).doing(format!("read {}", path.display()))?;
        let (mut hash, mut buffer) = (Context::new(&SHA256), vec![0; 1 << 20]);
        while let length @ 1.. = file.read(&mut buffer)? {
            hash.update(&buffer[..length]);
        }
        Ok(Self(hex::encode(&hash.finish().as_ref()[..DIGITS / 2])))
    }
}

impl TryFrom<String> for RootId {
    type Error = String;
    fn try_from(text: String) -> Result<Self, String> {
        let valid = text.len() == DIGITS && text.bytes().all(|digit| digit.is_ascii_hexdigit());
        if valid { Ok(Self(text)) } else { Err(format!("{text:?} is not the id of a guest image")) }
    }
}

impl FromStr for RootId {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        text.to_owned().try_into()
    }
}

impl fmt::Display for RootId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// A root stays in the cache while this is open.
pub fn hold(root: &Path) -> io::Result<File> {
    let file = File::open(root).doing(format!("open the guest image {}", root.display()))?;
    file.lock_shared()?;
    Ok(file)
}

impl Images {
    pub fn root(&self, id: &RootId) -> PathBuf {
        self.dir.join(format!("{id}.root"))
    }

    /// Takes in a root from another host.
    pub fn receive(&self, id: &RootId, source: impl Read) -> io::Result<()> {
        let mut draft = self.draft_root()?;
        io::copy(&mut source.take(LARGEST.0), &mut draft).doing("fetch the guest's image")?;
        self.keep_root(draft, Some(id)).map(drop)
    }

    pub(super) fn draft_root(&self) -> io::Result<NamedTempFile> {
        NamedTempFile::with_prefix_in(DRAFT_PREFIX, &self.dir)
    }

    pub(super) fn keep_root(&self, draft: NamedTempFile, expected: Option<&RootId>) -> io::Result<RootId> {
        let id = RootId::of(draft.path())?;
        if let Some(expected) = expected.filter(|expected| **expected != id) {
            return Err(io::Error::other(format!(
                "the guest's image arrived damaged: its hash is {id}, not {expected}"
            )));
        }
        draft.as_file().set_permissions(Permissions::from_mode(0o444))?;
        draft.as_file().sync_all()?;
        draft.persist(self.root(&id))?;
        if let Err(error) = self.prune() {
            tracing::warn!(%error, "cannot remove old guest images");
        }
        Ok(id)
    }

    fn prune(&self) -> io::Result<()> {
        let mut unused = Vec::new();
        for entry in fs::read_dir(&self.dir)?.flatten() {
            let (path, modified) = (entry.path(), entry.metadata()?.modified()?);
            if entry.file_name().as_encoded_bytes().starts_with(DRAFT_PREFIX.as_bytes()) {
                if modified.elapsed().is_ok_and(|age| age > ABANDONED_AFTER) {
                    stored::remove(&path)?;
                }
            } else if path.extension().is_some_and(|it| it == "root") && File::open(&path)?.try_lock().is_ok() {
                unused.push((cmp::Reverse(modified), path));
            }
        }
        unused.sort();
        unused.iter().skip(UNUSED_KEPT).try_for_each(|(_, path)| stored::remove(path))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_root_arrives_whole_or_not_at_all_and_stays_while_it_is_used() {
        let dir = tempfile::tempdir().unwrap();
        let images = Images { dir: dir.path().to_owned(), suite: "bookworm", mirror: None };
        let id_of = |content: u8| tidepool_platform::secret::hash([content])[..DIGITS].parse::<RootId>().unwrap();
        assert!(images.receive(&id_of(0), &[1][..]).unwrap_err().to_string().contains("arrived damaged"));
        assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 0);

        images.receive(&id_of(0), &[0][..]).unwrap();
        let _in_use = hold(&images.root(&id_of(0))).unwrap();
        (1..10).for_each(|content| images.receive(&id_of(content), &[content][..]).unwrap());
        assert_eq!(fs::read_dir(dir.path()).unwrap().count(), UNUSED_KEPT + 1);
        assert!(images.root(&id_of(0)).exists());
        assert!("../../../../../../../etc/shadow0".parse::<RootId>().is_err());
    }
}
