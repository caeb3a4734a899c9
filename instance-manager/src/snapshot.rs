//! A copy of a running database, for a new reader or a backup: one line of JSON, and then the engine's own archive.

use std::io::{self, Write};
use std::sync::Mutex;
use std::thread::sleep;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tidepool_model::protocol::host::InstalledEngine;
use tidepool_model::protocol::switchboard::Want;
use tidepool_platform::frames::{FrameReader, FrameWriter};
use tidepool_platform::switchboard::{self, Line};
use tidepool_platform::{lock, secret, stored};

use crate::board::Board;
use crate::volume::{self, ACCOUNTS_MARK, ADMIN_SECRET, DRAFT_DIR};
use crate::{engine, peers, storage};

const FORMAT: u32 = 1;
/// A copy begins with a checkpoint, which is slow on a small instance.
pub(crate) const PATIENCE: Duration = Duration::from_secs(120);
const LOOK_EVERY: Duration = Duration::from_millis(100);
const LOOKS_BETWEEN_SIGNS_OF_LIFE: u32 = 100;
/// An hour.
const MOST_LOOKS: u32 = 36_000;

/// The tools run within the instance's own capacity, so one at a time.
static TURN: Mutex<()> = Mutex::new(());

#[derive(Serialize, Deserialize)]
struct Header {
    format: u32,
    engine: InstalledEngine,
    admin_secret: Option<String>,
    accounts_mark: Option<String>,
}

pub(crate) fn send(board: &Board, line: &Line) -> io::Result<()> {
    let mut out = FrameWriter::new(line);
    let outcome = pack(board, &mut out);
    out.finish(outcome)
}

fn pack(board: &Board, mut out: &mut dyn Write) -> io::Result<()> {
    for look in 1..=MOST_LOOKS {
        if let Ok(_turn) = TURN.try_lock() {
            let port = lock(&board.live).port.ok_or_else(|| io::Error::other("the writer's engine is restarting"))?;
            let read = |name| secret::read(&board.plan.volume.join(name)).ok();
            let (engine, admin_secret) = (board.plan.installation.engine.clone(), read(ADMIN_SECRET));
            let header = Header { format: FORMAT, engine, admin_secret, accounts_mark: read(ACCOUNTS_MARK) };
            switchboard::send(&mut out, &header)?;
            return engine::of(board).pack(port, out);
        }
        sleep(LOOK_EVERY);
        if look % LOOKS_BETWEEN_SIGNS_OF_LIFE == 0 {
            out.write_all(b" ")?;
        }
    }
    Err(io::Error::other("the writer has been busy with other copies for an hour"))
}

/// Replaces the volume's database, if the whole copy arrives.
pub(crate) fn fetch(board: &Board, want: Want) -> io::Result<()> {
    let (plan, line) = (&board.plan, peers::dial_writer(&board.charter(), want, PATIENCE)?);
    let mut copy = FrameReader::new(line.ok_or_else(|| io::Error::other("the writer is paused"))?);
    let header: Header = switchboard::receive(&mut copy)?;
    let (ours, theirs) = (&plan.installation.engine, &header.engine);
    if header.format > FORMAT {
        return Err(io::Error::other(format!("the copy has format {}, from a newer Tidepool", header.format)));
    }
    if !ours.is(theirs.engine, Some(&theirs.major())) {
        let cause =
            format!("the copy is of {} {}, not of {} {}", theirs.engine, theirs.major(), ours.engine, ours.major());
        return Err(io::Error::other(cause));
    }
    volume::make_room_for_copy(plan, storage::used(board))?;
    volume::fresh_directory(plan, DRAFT_DIR)?;
    if let Err(error) = engine::of(board).unpack(&mut copy) {
        return stored::remove(&plan.volume.join(DRAFT_DIR)).and(Err(error));
    }
    let keep = |name, content: Option<String>| {
        content.map_or(Ok(()), |content| stored::write_private(&plan.volume.join(name), content.as_bytes()))
    };
    stored::remove(&plan.volume.join(ACCOUNTS_MARK))?;
    keep(ADMIN_SECRET, header.admin_secret)?;
    volume::adopt_draft(plan)?;
    keep(ACCOUNTS_MARK, header.accounts_mark)
}
