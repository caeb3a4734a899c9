//! Which instance a client gets, and which others it wakes.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tidepool_model::protocol::gateway::{Addresses, Cause, Reach, Service};
use tokio::time::{Instant, timeout};

use crate::cluster::{Cluster, Side, View};
use crate::lease::{CONFIRM_DEADLINE, Lease, Sight};
use crate::refusal::Refusal;

/// How long a client waits for a reader that is about to serve, before it gets the writer.
const READER_PATIENCE: Duration = Duration::from_secs(5);
const LOOK_AT_CLOCK_EVERY: Duration = Duration::from_millis(100);

pub struct Pick {
    pub lease: Arc<Lease>,
    pub addresses: Addresses,
    pub is_writer: bool,
}

impl Pick {
    /// Whether a connection to it must be cut.
    pub fn is_void(&self, view: &View) -> bool {
        view.lease(&self.lease.instance).is_none() || (self.is_writer && view.route.writer != self.lease.instance)
    }
}

enum Readers {
    Serve(Pick),
    Soon,
    None,
}

/// One client's.
pub struct Search<'a> {
    cluster: &'a Cluster,
    side: Side,
    cause: Cause,
    began: Instant,
    has_tried_a_reader: bool,
}

impl<'a> Search<'a> {
    pub fn new(cluster: &'a Cluster, side: Side, client: SocketAddr) -> Self {
        Self { cluster, side, cause: Cause::Client(client), began: Instant::now(), has_tried_a_reader: false }
    }

    /// The next instance to try. It waits for as long as there is none.
    pub async fn next(&mut self) -> Result<Pick, Refusal> {
        let cluster = self.cluster;
        let turn = if self.side == Side::Reader { cluster.turn.fetch_add(1, Ordering::Relaxed) } else { 0 };
        loop {
            let news = cluster.news.notified();
            let view = cluster.view().ok_or(Refusal::Deleted)?;
            if let Some(pick) = self.choose(&view, turn)? {
                self.has_tried_a_reader |= !pick.is_writer;
                return Ok(pick);
            }
            match self.side {
                Side::Writer => news.await,
                Side::Reader => timeout(LOOK_AT_CLOCK_EVERY, news).await.unwrap_or_default(),
            }
        }
    }

    fn choose(&self, view: &View, turn: usize) -> Result<Option<Pick>, Refusal> {
        let writer = view.lease(&view.route.writer).map(|lease| (lease, lease.sight(self.cause)));
        if self.side == Side::Writer {
            for (_, lease) in view.readers().filter(|(target, _)| target.wakes_with_cluster) {
                lease.sight(Cause::WriterAwake);
            }
        } else {
            match self.among_readers(view, turn) {
                Readers::Serve(pick) => return Ok(Some(pick)),
                Readers::Soon => return Ok(None),
                Readers::None => {}
            }
        }
        // A gateway that is cut off hears of no promotion, and the old writer's host may be cut off with it. Counting
        // asks every reader at once.
        let has_rival = self.cluster.common.is_cut_off.load(Ordering::Relaxed)
            && view.readers().filter(|(_, lease)| lease.may_be_a_writer()).count() > 0;
        let Some((lease, Sight { reach, is_trusted: true, .. })) = writer.filter(|_| !view.route.holds) else {
            return Ok(None);
        };
        match reach {
            Reach { service: Service::Writes, addresses: Some(addresses) } if !has_rival => {
                Ok(Some(Pick { lease: lease.clone(), addresses, is_writer: true }))
            }
            Reach { service: Service::Full(limit), .. } => Err(Refusal::StorageFull(limit)),
            _ => {
                lease.ask_again(self.cause);
                Ok(None)
            }
        }
    }

    fn among_readers(&self, view: &View, turn: usize) -> Readers {
        let waited = self.began.elapsed();
        let is_patient = waited < READER_PATIENCE.min(*self.cluster.settings.hold_deadline / 2);
        if self.has_tried_a_reader && !is_patient {
            return Readers::None;
        }
        let (mut serving, mut is_worth_waiting) = (Vec::new(), false);
        let mut coming = Vec::new();
        for (_, lease) in view.readers() {
            let Sight { reach, is_trusted, is_silent } = lease.sight(self.cause);
            match (reach.service, reach.addresses) {
                (Service::Reads, Some(addresses)) => serving.push((lease, addresses, is_trusted)),
                _ if is_silent => {}
                (Service::Soon | Service::Paused, _) => coming.push(lease),
                _ => is_worth_waiting |= !is_trusted && waited < CONFIRM_DEADLINE,
            }
        }
        match serving.get(turn % serving.len().max(1)) {
            Some(&(lease, addresses, true)) => {
                Readers::Serve(Pick { lease: lease.clone(), addresses, is_writer: false })
            }
            Some(_) => Readers::Soon,
            None if is_patient && (is_worth_waiting || !coming.is_empty()) => {
                coming.iter().for_each(|lease| lease.ask_again(self.cause));
                Readers::Soon
            }
            None => Readers::None,
        }
    }
}
