//! One client's connection: held until an engine greets it, and then passed through.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tidepool_model::EngineKind;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use crate::cluster::{Cluster, Side};
use crate::postgres;
use crate::refusal::Refusal;
use crate::search::{Pick, Search};

/// Another reader may be quicker. There is no other writer, so it has all of the hold deadline.
const READER_GREETS_WITHIN: Duration = Duration::from_secs(3);
const BUFFER_BYTES: usize = 16 << 10;

pub struct Client {
    pub stream: TcpStream,
    pub address: SocketAddr,
    pub cluster: Arc<Cluster>,
    pub side: Side,
}

/// An engine that is stopping can still accept. Only its first words show that it will serve.
pub trait Greeting {
    /// Gives the bytes that it took from the engine, or `None` if the engine says to try later.
    async fn exchange(&self, engine: &mut TcpStream) -> io::Result<Option<Vec<u8>>>;
}

struct EngineSpeaksFirst;

impl Greeting for EngineSpeaksFirst {
    async fn exchange(&self, engine: &mut TcpStream) -> io::Result<Option<Vec<u8>>> {
        match engine.peek(&mut [0]).await? {
            0 => Err(io::ErrorKind::UnexpectedEof.into()),
            _ => Ok(Some(Vec::new())),
        }
    }
}

pub struct Greeted {
    engine: TcpStream,
    pick: Pick,
    /// What the engine has said, and the client has yet to hear.
    pub said: Vec<u8>,
}

pub fn count(outcome: &'static str) {
    metrics::counter!("tidepool_gateway_connections_total", "outcome" => outcome).increment(1);
}

/// Either side may reset its connection, which is no fault of ours.
async fn splice(one: &mut TcpStream, other: &mut TcpStream, cut: impl Future<Output = ()>) {
    tokio::select! {
        biased;
        () = cut => {}
        _ = tokio::io::copy_bidirectional_with_sizes(one, other, BUFFER_BYTES, BUFFER_BYTES) => {}
    }
}

impl Client {
    pub async fn serve(mut self) {
        match self.cluster.engine {
            EngineKind::Postgres => postgres::serve(self).await,
            EngineKind::MariaDb => match self.hold(&EngineSpeaksFirst).await {
                Ok(Some(greeted)) => self.pass_through(greeted).await,
                Ok(None) => count("abandoned"),
                Err(refusal) => self.refuse(&refusal).await,
            },
        }
    }

    /// `None` if the client leaves first.
    pub async fn hold(&self, greeting: &impl Greeting) -> Result<Option<Greeted>, Refusal> {
        let limits = &self.cluster.settings;
        let _held = self.cluster.held.enter_below(limits.max_held).ok_or(Refusal::TooManyHeld(limits.max_held))?;
        tokio::select! {
            biased;
            greeted = timeout(*limits.hold_deadline, self.reach_engine(greeting)) => {
                greeted.map_err(|_| Refusal::Deadline(limits.hold_deadline))?.map(Some)
            }
            () = self.departure() => Ok(None),
        }
    }

    pub async fn pass_through(mut self, Greeted { mut engine, pick, said }: Greeted) {
        count("served");
        if pick.is_writer && self.side == Side::Reader {
            metrics::counter!("tidepool_gateway_reader_fallbacks_total").increment(1);
        }
        let _open = self.cluster.open.enter();
        if self.stream.write_all(&said).await.is_ok() {
            splice(&mut self.stream, &mut engine, self.cluster.until(|view| pick.is_void(view))).await;
        }
    }

    pub async fn refuse(&mut self, refusal: &Refusal) {
        self.note(refusal);
        self.stream.write_all(&refusal.packet(self.cluster.engine)).await.ok();
    }

    pub fn note(&self, refusal: &Refusal) {
        count(refusal.label());
        tracing::debug!(cluster = %self.cluster.id, %refusal, "refused a connection");
    }

    async fn reach_engine(&self, greeting: &impl Greeting) -> Result<Greeted, Refusal> {
        let mut search = Search::new(&self.cluster, self.side, self.address);
        loop {
            let pick = search.next().await?;
            let attempt = async {
                let mut engine = self.cluster.dialer.connect(pick.addresses.engine).await?;
                io::Result::Ok(greeting.exchange(&mut engine).await?.map(|said| (engine, said)))
            };
            let outcome = tokio::select! {
                biased;
                () = self.cluster.until(|view| pick.is_void(view) || (pick.is_writer && view.route.holds)) => continue,
                outcome = attempt => outcome,
                () = async { sleep(READER_GREETS_WITHIN).await }, if !pick.is_writer => Ok(None),
            };
            match outcome {
                Ok(Some((engine, said))) => return Ok(Greeted { engine, pick, said }),
                Ok(None) => pick.lease.doubt(),
                Err(_) => pick.lease.forget(pick.addresses),
            }
        }
    }

    async fn departure(&self) {
        if self.stream.peek(&mut [0]).await.is_ok_and(|bytes| bytes > 0) {
            // What it sent early stays queued for the engine.
            std::future::pending::<()>().await;
        }
    }
}
