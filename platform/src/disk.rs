//! The room on a file system.

use std::io;
use std::path::Path;

use tidepool_model::Bytes;

#[derive(Clone, Copy, Debug)]
pub struct Space {
    pub size: Bytes,
    /// To a user other than root.
    pub free: Bytes,
}

/// Of the one that holds `path`.
pub fn space(path: &Path) -> io::Result<Space> {
    let disk = nix::sys::statvfs::statvfs(path)?;
    let bytes = |blocks: u64| Bytes(blocks.saturating_mul(disk.fragment_size()));
    Ok(Space { size: bytes(disk.blocks()), free: bytes(disk.blocks_available()) })
}
