//! Small files that are replaced whole, and carry the version of their format.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::Doing;

/// A JSON document with a `format` number.
pub trait Stored: Serialize + DeserializeOwned {
    const FORMAT: u32;

    /// `None` if there is no such file.
    fn load(path: &Path) -> io::Result<Option<Self>> {
        #[derive(Deserialize)]
        struct Header {
            format: u32,
        }
        let reading = || format!("read {}", path.display());
        let text = match fs::read(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            other => other.doing(reading())?,
        };
        let Header { format } = serde_json::from_slice(&text).doing(reading())?;
        if format > Self::FORMAT {
            return Err(io::Error::other(format!(
                "{} has format {format}, from a newer Tidepool; this one reads up to format {}",
                path.display(),
                Self::FORMAT
            )));
        }
        serde_json::from_slice(&text).map(Some).doing(reading())
    }

    /// Survives a power cut once it returns.
    fn save(&self, path: &Path) -> io::Result<()> {
        write_private(path, &self.encode()?)
    }

    /// For facts about running processes, which a power cut makes void anyway.
    fn save_unsynced(&self, path: &Path) -> io::Result<()> {
        replace(path, &self.encode()?, false).doing(format!("write {}", path.display()))
    }

    fn encode(&self) -> io::Result<Vec<u8>> {
        #[derive(Serialize)]
        struct WithFormat<'a, T> {
            format: u32,
            #[serde(flatten)]
            content: &'a T,
        }
        Ok(serde_json::to_vec(&WithFormat { format: Self::FORMAT, content: self })?)
    }
}

/// Replaces a file atomically and durably, readable by its owner only.
pub fn write_private(path: &Path, content: &[u8]) -> io::Result<()> {
    replace(path, content, true).doing(format!("write {}", path.display()))
}

fn replace(path: &Path, content: &[u8], durably: bool) -> io::Result<()> {
    // A process's record is written both by itself and by its parent, and neither may take the other's draft.
    let draft = path.with_added_extension(if durably { "new".into() } else { format!("{}.new", std::process::id()) });
    let mut file = OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
    let written = file.write_all(content).and_then(|()| if durably { file.sync_all() } else { Ok(()) });
    // On a full disk, half a draft would hold the room that the next attempt needs.
    written.inspect_err(|_| drop(fs::remove_file(&draft)))?;
    fs::rename(&draft, path)?;
    if durably { sync_parent(path) } else { Ok(()) }
}

/// Makes the creation or renaming of `path` durable.
pub fn sync_parent(path: &Path) -> io::Result<()> {
    let parent = path.parent().filter(|parent| !parent.as_os_str().is_empty());
    File::open(parent.unwrap_or(Path::new(".")))?.sync_all()
}

/// Removing what is already gone is a success.
pub fn remove(path: &Path) -> io::Result<()> {
    let removed = if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) };
    match removed {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        other => other.doing(format!("remove {}", path.display())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Note {
        text: String,
    }

    impl Stored for Note {
        const FORMAT: u32 = 1;
    }

    #[test]
    fn a_newer_or_broken_file_is_refused_by_name() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("note.json");
        assert_eq!(Note::load(&path).unwrap(), None);

        let note = Note { text: "kept".into() };
        note.save(&path).unwrap();
        assert_eq!(fs::read_to_string(&path).unwrap(), r#"{"format":1,"text":"kept"}"#);
        assert_eq!(Note::load(&path).unwrap(), Some(note));

        fs::write(&path, r#"{"format":2,"text":"later"}"#).unwrap();
        assert!(Note::load(&path).unwrap_err().to_string().contains("format 2, from a newer Tidepool"));
        fs::write(&path, "{").unwrap();
        assert!(Note::load(&path).unwrap_err().to_string().contains("note.json"));
    }
}
