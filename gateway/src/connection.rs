//! One client's connection: held until an engine greets it, and then passed through.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tidepool_model::protocol::gateway::Call;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use crate::endpoint::Endpoint;
use crate::refusal::Refusal;

const RECONNECT_AFTER: Duration = Duration::from_millis(20);
const BUFFER_BYTES: usize = 16 << 10;

pub async fn serve(mut client: TcpStream, call: Call, endpoint: Arc<Endpoint>) {
    match hold(&client, &call, &endpoint).await {
        Ok(Some(mut engine)) => {
            metrics::counter!("tidepool_gateway_connections_total", "outcome" => "served").increment(1);
            let _open = endpoint.open.enter();
            engine.set_nodelay(true).ok();
            // Either side may reset its connection, which is no fault of ours.
            tokio::io::copy_bidirectional_with_sizes(&mut client, &mut engine, BUFFER_BYTES, BUFFER_BYTES).await.ok();
        }
        Ok(None) => metrics::counter!("tidepool_gateway_connections_total", "outcome" => "abandoned").increment(1),
        Err(refusal) => {
            metrics::counter!("tidepool_gateway_connections_total", "outcome" => refusal.label()).increment(1);
            tracing::debug!(cluster = %endpoint.cluster(), %refusal, "refused a connection");
            client.write_all(&refusal.packet(endpoint.engine)).await.ok();
        }
    }
}

/// `None` if the client leaves first.
async fn hold(client: &TcpStream, call: &Call, endpoint: &Endpoint) -> Result<Option<TcpStream>, Refusal> {
    let limits = &endpoint.settings;
    if endpoint.held.get() >= limits.max_held {
        return Err(Refusal::TooManyHeld(limits.max_held));
    }
    let _held = endpoint.held.enter();
    tokio::select! {
        biased;
        engine = timeout(*limits.hold_deadline, reach_engine(endpoint, call)) => {
            engine.map_err(|_| Refusal::Deadline(limits.hold_deadline))?.map(Some).ok_or(Refusal::Deleted)
        }
        () = departure(client) => Ok(None),
    }
}

async fn reach_engine(endpoint: &Endpoint, call: &Call) -> Option<TcpStream> {
    let mut failed = None;
    loop {
        let address = endpoint.engine_address(call, failed).await?;
        match greeted_by(endpoint, address).await {
            Ok(engine) => return Some(engine),
            Err(_) if failed.replace(address).is_some() => sleep(RECONNECT_AFTER).await,
            Err(_) => {}
        }
    }
}

/// An engine that is stopping can still accept. Only its greeting shows that it will serve.
async fn greeted_by(endpoint: &Endpoint, address: SocketAddr) -> io::Result<TcpStream> {
    let engine = endpoint.dialer.connect(address).await?;
    match engine.peek(&mut [0]).await? {
        0 => Err(io::ErrorKind::UnexpectedEof.into()),
        _ => Ok(engine),
    }
}

async fn departure(client: &TcpStream) {
    if client.peek(&mut [0]).await.is_ok_and(|bytes| bytes > 0) {
        // What it sent early stays queued for the engine.
        std::future::pending::<()>().await;
    }
}
