//! The files that a long run writes, which are checked before it begins.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

/// Each comes with its flag.
pub fn check_apart(source: Option<&Path>, results: [(&str, &Option<PathBuf>); 2]) -> Result<()> {
    let place = |path: &Path| path.canonicalize().or_else(|_| std::path::absolute(path)).ok();
    let [first, second] = results.map(|(_, path)| path.as_deref().and_then(place));
    if let Some(source) = source {
        ensure!(![&first, &second].contains(&&place(source)), "{} would be overwritten", source.display());
    }
    ensure!(first.is_none() || first != second, "{} and {} name the same file", results[0].0, results[1].0);
    Ok(())
}

/// So that no earlier result is emptied unless all can be written. It leaves no new file behind.
pub fn check_writable<'a>(paths: impl IntoIterator<Item = &'a PathBuf>) -> Result<()> {
    for path in paths {
        let is_new = path.symlink_metadata().is_err();
        File::options().append(true).create(true).open(path).with_context(|| cannot_write(path))?;
        if is_new {
            std::fs::remove_file(path).with_context(|| cannot_write(path))?;
        }
    }
    Ok(())
}

pub fn create(path: &Path) -> Result<File> {
    File::create(path).with_context(|| cannot_write(path))
}

pub fn write(path: &Path, text: &str) -> Result<()> {
    std::fs::write(path, text).with_context(|| cannot_write(path))
}

pub fn name_of(source: &Path) -> String {
    source.file_name().unwrap_or(source.as_os_str()).to_string_lossy().into_owned()
}
