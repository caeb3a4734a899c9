//! The source of a live move. It alone decides whether the move is made, by writing the volume's record.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use tidepool_model::protocol::host::{Assignment, Intent, Passage, Standing};
use tidepool_model::protocol::peer::Offer;
use tidepool_model::settings::Moves;
use tidepool_model::{Acu, InstanceId};
use tokio::task::{block_in_place, spawn_blocking};
use tokio::time::sleep;

use super::{Owner, POLL_EVERY, RETRY_EVERY};
use crate::driver::{Departure, Live};
use crate::host::{Host, Order};
use crate::peers::KeyHalf;

fn passage_to_send(order: &Order) -> Option<(&Assignment, &Passage)> {
    let assignment = order.assignment.as_ref().filter(|it| it.intent == Intent::Send && !order.shutting_down)?;
    Some((assignment, assignment.passage.as_ref()?))
}

pub(super) fn is_called_off(order: &Order, passage: &Passage) -> bool {
    passage_to_send(order).is_none_or(|(_, it)| it.number != passage.number)
}

impl Owner {
    pub(super) fn is_ready_to_depart(&self) -> bool {
        let serving = self.standing == Standing::Running && self.link.is_some();
        serving && passage_to_send(&self.order).is_some() && self.why_not_departed().is_none()
    }

    pub(super) fn why_not_departed(&self) -> Option<String> {
        let (number, cause) = self.gave_up.as_ref()?;
        passage_to_send(&self.order).filter(|(_, passage)| passage.number == *number).map(|_| cause.clone())
    }

    /// No later order is answered until this has ended, so a source that answers one with `Running` has kept the
    /// instance. Its size stays as it is meanwhile: QEMU plugs no memory during a copy.
    pub(super) async fn depart(&mut self, assignment: &Assignment, passage: &Passage) -> Duration {
        let reserved = self.holding().1;
        self.apply(self.resize.map_or(reserved, |resize| resize.bounds.reserved), true);
        self.publish();
        let attempt = Arc::new(Attempt {
            host: self.host.clone(),
            id: self.id.clone(),
            passage: passage.clone(),
            moves: self.order.rules.moves.clone(),
            cancelled: AtomicBool::new(false),
        });
        let outcome = attempt.clone().run(reserved);
        tokio::pin!(outcome);
        let outcome = loop {
            let heard = async { Some(self.link.as_mut()?.receive().await) };
            tokio::select! {
                outcome = &mut outcome => break outcome,
                Ok(()) = self.orders.changed() => {
                    if is_called_off(&self.orders.borrow(), passage) {
                        attempt.cancelled.store(true, Ordering::Relaxed);
                    }
                    if self.pass_on_charter().await.is_err() {
                        self.link = None;
                    }
                }
                Some(message) = heard => {
                    if message.and_then(|message| self.hear(assignment, message)).is_err() {
                        self.link = None;
                    }
                    self.publish();
                }
            }
        };
        // Whatever is left of the guest here is resumed or ended, as the volume's record says.
        self.link = None;
        self.conclude_passage(passage, outcome);
        Duration::ZERO
    }

    /// A copy can take minutes, and the charter is no part of the move.
    async fn pass_on_charter(&mut self) -> io::Result<()> {
        let latest = self.orders.borrow().assignment.as_ref().map(|it| it.charter.clone());
        match self.order.assignment.as_mut().zip(latest) {
            Some((assignment, latest)) if assignment.charter != latest => assignment.charter = latest,
            _ => return Ok(()),
        }
        self.take_charter();
        self.configure().await
    }

    pub(super) fn conclude_passage(&mut self, passage: &Passage, outcome: io::Result<String>) {
        match outcome {
            Ok(summary) => {
                tracing::info!("{summary}");
                self.host.in_journal(|journal| journal.event(&self.id, "instance_handed_over", summary));
            }
            Err(cause) => {
                tracing::warn!(%cause, "the move is given up");
                self.gave_up = Some((passage.number, cause.to_string()));
            }
        }
    }

    pub(super) async fn stay_departed(&mut self, assignment: &Assignment, passage: &Passage) -> Duration {
        // First, since the destination may be waiting to hear it from the fleet manager.
        self.stand(Standing::Departed, None);
        self.kill().await;
        self.ended();
        self.host.in_ledger(|ledger| ledger.release(&self.id));
        self.publish();
        // The fleet manager may be away, and a destination with a mirror cannot read the record for itself.
        let heard =
            assignment.intent == Intent::Stop || self.host.peers.hand_over(&self.id, passage, true).await.is_ok();
        if heard { Duration::MAX } else { RETRY_EVERY }
    }
}

struct Attempt {
    host: Arc<Host>,
    id: InstanceId,
    passage: Passage,
    moves: Moves,
    cancelled: AtomicBool,
}

impl Attempt {
    fn live(&self) -> io::Result<&dyn Live> {
        self.host.driver.live().ok_or_else(|| io::Error::other("this host's driver cannot move an instance live"))
    }

    fn is_cancelled(&self) -> bool {
        self.cancelled.load(Ordering::Relaxed)
    }

    async fn run(self: Arc<Self>, reserved: Acu) -> io::Result<String> {
        let (began, Self { host, id, passage, .. }) = (Instant::now(), &*self);
        let half = KeyHalf::new()?;
        let offer = Offer {
            passage: passage.number,
            agent: host.facts.address,
            reserved,
            public_key: half.public.clone(),
            machine: block_in_place(|| self.live()?.describe(id))?,
        };
        let called_off = async {
            while !self.is_cancelled() {
                sleep(POLL_EVERY * 10).await;
            }
        };
        let acceptance = tokio::select! {
            acceptance = host.peers.offer(id, passage, &offer, *self.moves.copy_deadline) => acceptance?,
            () = called_off => return Err(io::Error::other("it was called off")),
        };
        let (key, this) = (half.join(&acceptance.public_key)?, self.clone());
        let copy = move || {
            let Self { id, passage, moves, .. } = &*this;
            let cancelled = &|| this.is_cancelled();
            this.live()?.send(id, Departure { passage, moves, landing: acceptance.landing, key: &key, cancelled })
        };
        let sent = spawn_blocking(copy).await??;
        // Its QEMU goes on receiving after its agent has died, and nothing would thaw the guest there.
        host.peers.hand_over(id, passage, false).await?;
        if self.is_cancelled() {
            return Err(io::Error::other("it was called off"));
        }
        tracing::info!(passage = passage.number, "handing over");
        block_in_place(|| host.volumes.hand_over(id, passage))?;

        let mut summary = format!("Sent {} of memory to {} in {:.1?}", sent.memory, passage.to, began.elapsed());
        summary += if passage.mirror { ", with its volume." } else { "." };
        if sent.throttle > 0 {
            summary += &format!(" It changed memory so fast that it was throttled by {}%.", sent.throttle);
        }
        Ok(match host.peers.hand_over(id, passage, true).await {
            Ok(()) => format!("{summary} It was frozen for {} ms.", sent.frozen_at.elapsed().as_millis()),
            Err(cause) => format!("{summary} It stays frozen until that host hears of it: {cause}."),
        })
    }
}
