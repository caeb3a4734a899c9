//! Both ends of a move to another storage domain with the engine stopped. It is handed over as a live move is, once the
//! destination has read its copy back from disk and found the same fingerprint as the source.

use std::io::{self, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use tidepool_model::protocol::host::{Assignment, Passage, Standing};
use tidepool_model::protocol::peer::{Delivery, Handover};
use tidepool_model::{Acu, Bytes};
use tokio::task::{block_in_place, spawn_blocking};
use tokio::time::sleep;
use tokio_util::io::SyncIoBridge;

use super::departure::is_called_off;
use super::{Owner, RETRY_EVERY};
use crate::parcel::{self, Pace};
use crate::peers::{Approach, PIPE};

/// Only the fleet manager starts the engine on the copy, so nothing is handed over unless that answers within this.
const CONTACT_DEADLINE: Duration = Duration::from_secs(3);

impl Owner {
    /// Tries once. Gives the time to wait before looking again.
    pub(super) async fn send_volume(&mut self, assignment: &Assignment, passage: &Passage) -> Duration {
        let outcome = match self.stop_for_copy().await {
            Ok(()) => self.copy(assignment, passage).await,
            Err(refusal) => Err(refusal),
        };
        self.conclude_passage(passage, outcome);
        Duration::ZERO
    }

    /// What can be foreseen is refused before the engine stops.
    async fn stop_for_copy(&mut self) -> io::Result<()> {
        if self.host.driver.live().is_some() && self.standing == Standing::Running {
            return Err(io::Error::other("it was woken, and must now move live"));
        }
        let volume = self.host.volumes.path(&self.id);
        // A running engine may remove a file while it is being listed.
        match block_in_place(|| parcel::check(&volume)) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            _ => self.stop().await,
        }
        self.addresses = None;
        self.stand(Standing::Stopping, None);
        Ok(())
    }

    async fn copy(&self, assignment: &Assignment, passage: &Passage) -> io::Result<String> {
        let (mut orders, cancelled) = (self.orders.clone(), Arc::new(AtomicBool::new(false)));
        let (host, id, began) = (&self.host, &self.id, Instant::now());
        let lock = block_in_place(|| host.volumes.claim(id, assignment.epoch, assignment.has_data))?;
        let volume = host.volumes.path(id);
        let size = block_in_place(|| parcel::size(&volume))?;
        let (deadline, (reader, writer)) = (*self.order.rules.moves.copy_deadline, tokio::io::duplex(PIPE));
        // The rest of the time is for reading the copy back.
        let pace = Pace { most: passage.bandwidth, least: size.times(2.0 / deadline.as_secs_f64()) };
        let (writer, packed, given_up) = (SyncIoBridge::new(writer), volume.clone(), cancelled.clone());
        let packing = spawn_blocking(move || parcel::pack(&packed, writer, pace));
        let printing = spawn_blocking(move || parcel::fingerprint(&volume, || given_up.load(Ordering::Relaxed)));
        let delivery = Delivery { passage: passage.number, bytes: size.0 };
        let theirs = tokio::select! {
            theirs = host.peers.deliver(id, passage, delivery, reader, deadline) => theirs,
            _ = orders.wait_for(|order| is_called_off(order, passage)) => Err(io::Error::other("it was called off")),
        };
        cancelled.store(theirs.is_err(), Ordering::Relaxed);
        let ours = printing.await?;
        // An archive that could not be made is the cause of whatever the destination says of it.
        if packing.is_finished() {
            packing
                .await?
                .or_else(|cause| if cause.kind() == io::ErrorKind::BrokenPipe { Ok(()) } else { Err(cause) })?;
        }
        if theirs? != ours? {
            return Err(io::Error::other(format!("the copy on {} differs from the volume", passage.to)));
        }
        if !host.reaches_fleet_manager(CONTACT_DEADLINE).await {
            return Err(io::Error::other("the fleet manager was away when the copy was ready"));
        }
        host.peers.hand_over(id, passage, false).await?;
        if is_called_off(&self.orders.borrow(), passage) {
            return Err(io::Error::other("it was called off"));
        }
        drop(lock);
        tracing::info!(passage = passage.number, "handing over");
        block_in_place(|| host.volumes.hand_over(id, passage))?;
        Ok(format!("Copied its volume of {size} to {} in {:.1?}, and verified the copy.", passage.to, began.elapsed()))
    }

    /// Deals with one approach at most. Gives the time to wait before looking again.
    pub(super) async fn await_volume(&mut self, assignment: &Assignment, passage: &Passage) -> Duration {
        self.stop().await;
        self.set_paused(assignment.start == Acu::ZERO);
        self.hold_room(&Assignment { has_data: false, ..assignment.clone() });
        let approach = tokio::select! {
            approach = self.approaches.recv() => approach,
            _ = self.orders.changed() => None,
            () = sleep(RETRY_EVERY) => None,
        };
        match approach {
            Some(Approach::Delivery(delivery, archive, reply)) if delivery.passage == passage.number => {
                reply.send(block_in_place(|| self.receive_volume(passage, Bytes(delivery.bytes), archive))).ok();
            }
            Some(Approach::Handover(Handover { passage: number, done }, reply)) if number == passage.number => {
                let promote = || self.host.volumes.promote_spare(&self.id, passage.epoch, assignment.has_data);
                reply.send(block_in_place(|| if done { promote() } else { self.mark_whole(passage) })).ok();
            }
            _ => {}
        }
        Duration::ZERO
    }

    fn receive_volume(&self, passage: &Passage, size: Bytes, archive: impl Read) -> io::Result<String> {
        let (volumes, must_stay_free) = (&self.host.volumes, self.order.rules.fleet.min_free_disk);
        self.take_up(passage)?;
        volumes.make_spare(&self.id, passage)?;
        // Otherwise a later copy to another host of this domain could be written into, if this one stalls.
        let _lock = volumes.lock(&self.id)?;
        if volumes.free_space() < size + must_stay_free {
            return Err(io::Error::other(format!("it has no space for {size}, with {must_stay_free} left free")));
        }
        parcel::unpack(archive, &volumes.path(&self.id))?;
        parcel::fingerprint(&volumes.path(&self.id), || !self.orders.borrow().awaits(passage.number))
    }
}
