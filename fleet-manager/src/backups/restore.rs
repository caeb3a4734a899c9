//! Sends a backup to the cluster that is created from it.

use std::io::{self, Write};
use std::sync::Arc;

use tidepool_platform::frames::{FrameWriter, LARGEST_FRAME};
use tokio::io::{AsyncWriteExt, DuplexStream};
use tokio::runtime::Handle;

use super::archive::{self, Fault};
use super::{PATIENCE, jobs};
use crate::manager::Manager;
use crate::store::backups::Backup;

/// Its content in frames, which end with the cause if it cannot all be read. `None` while too many are being sent.
pub fn open(manager: &Arc<Manager>, Backup { shown, digest, .. }: Backup) -> Option<DuplexStream> {
    let turn = manager.backups.restores.clone().try_acquire_owned().ok()?;
    let (manager, shelf) = (manager.clone(), manager.backups.shelf.clone()?);
    let (sending, receiving) = tokio::io::duplex(LARGEST_FRAME);
    tokio::task::spawn_blocking(move || {
        let mut frames = FrameWriter::new(Blocking(sending));
        let outcome = archive::read(&shelf, &shown.id, &digest.unwrap_or_default(), |piece| frames.write_all(piece));
        let outcome = outcome.map_err(|fault| match fault {
            Fault::Other(cause) => cause,
            Fault::Damage(cause) => {
                if let Err(error) = Handle::current().block_on(jobs::mark_damaged(&manager, &shown.id, cause.clone())) {
                    tracing::error!(backup = %shown.id, %error, "cannot record that a backup is damaged");
                }
                io::Error::other(format!("the backup {} is damaged: {cause}", shown.id))
            }
        });
        if let Err(error) = frames.finish(outcome) {
            tracing::warn!(backup = %shown.id, %error, "a restore was cut short");
        }
        drop(turn);
    });
    Some(receiving)
}

/// Gives up on a receiver that has stopped reading.
struct Blocking(DuplexStream);

impl Write for Blocking {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        Handle::current().block_on(async { tokio::time::timeout(PATIENCE, self.0.write(bytes)).await? })
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
