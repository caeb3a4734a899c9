//! Keeps a copy of the volume on the destination level with the source's, by NBD.

use std::io;
use std::net::SocketAddrV4;
use std::time::Instant;

use serde_json::{Value, json};
use tidepool_model::Bytes;

use super::{ENDS_WITHIN, KEY, LINK};
use crate::Monitor;
use crate::vm::POLL_EVERY;

const VOLUME: &str = "volume";
/// The job, and the node that it writes to.
const COPY: &str = "copy";

pub(super) struct Progress {
    pub copied: u64,
    pub level: bool,
}

pub(super) fn serve(monitor: &mut Monitor, address: SocketAddrV4) -> io::Result<()> {
    let address = json!({"host": address.ip().to_string(), "port": address.port().to_string()});
    monitor.call("nbd-server-start", json!({"addr": {"type": "inet", "data": address}, "tls-creds": KEY}))?;
    monitor
        .call("block-export-add", json!({"type": "nbd", "id": COPY, "node-name": VOLUME, "writable": true}))
        .map(drop)
}

pub(super) fn stop_serving(monitor: &mut Monitor) -> io::Result<()> {
    if monitor.ask("query-block-exports")? != json!([]) {
        monitor.ask("nbd-server-stop")?;
    }
    Ok(())
}

/// The guest's writes wait for both copies. Otherwise a busy guest could stay ahead for ever.
pub(super) fn begin(monitor: &mut Monitor, bandwidth: Bytes) -> io::Result<()> {
    let server = json!({"type": "fd", "str": LINK});
    let node = json!({
        "driver": "nbd", "node-name": COPY, "server": server, "export": VOLUME, "tls-creds": KEY, "discard": "unmap",
    });
    monitor.call("blockdev-add", node)?;
    let job = json!({
        "job-id": COPY, "device": VOLUME, "target": COPY, "sync": "full", "copy-mode": "write-blocking",
        "speed": bandwidth.0, "auto-dismiss": false,
    });
    monitor.call("blockdev-mirror", job).map(drop)
}

fn job(monitor: &mut Monitor) -> io::Result<Option<Value>> {
    Ok(monitor.ask("query-jobs")?.get_mut(0).map(Value::take))
}

fn failure(job: &Value) -> io::Error {
    io::Error::other(format!("the copy of its volume failed: {}", job["error"].as_str().unwrap_or("it has ended")))
}

pub(super) fn progress(monitor: &mut Monitor) -> io::Result<Progress> {
    let job = job(monitor)?.unwrap_or_default();
    match job["status"].as_str() {
        None | Some("concluded" | "aborting") => Err(failure(&job)),
        Some(status) => Ok(Progress {
            copied: job["current-progress"].as_u64().unwrap_or(0),
            level: ["ready", "standby"].contains(&status),
        }),
    }
}

/// While the guest is frozen. Success means that the destination's disk holds every write.
pub(super) fn finish(monitor: &mut Monitor) -> io::Result<()> {
    if !progress(monitor)?.level {
        return Err(io::Error::other("the copy of its volume has fallen behind"));
    }
    // Without `force`, this completes a level mirror, flushes it, and leaves the guest on its own disk.
    monitor.call("block-job-cancel", json!({"device": COPY}))?;
    let job = concluded(monitor)?;
    if job.get("error").is_some() {
        return Err(failure(&job));
    }
    remove(monitor)
}

fn concluded(monitor: &mut Monitor) -> io::Result<Value> {
    let began = Instant::now();
    loop {
        match job(monitor)? {
            Some(job) if job["status"] == "concluded" => return Ok(job),
            _ if began.elapsed() > monitor.patience.min(ENDS_WITHIN) => {
                return Err(io::Error::other("the copy of its volume does not end"));
            }
            _ => std::thread::sleep(POLL_EVERY),
        }
    }
}

pub(super) fn is_present(monitor: &mut Monitor) -> io::Result<bool> {
    let links = monitor.call_out_of_band("query-yank", json!({}))?;
    Ok(links.as_array().is_some_and(|links| links.iter().any(|link| link["node-name"] == COPY)))
}

pub(super) fn remove(monitor: &mut Monitor) -> io::Result<()> {
    if job(monitor)?.is_some() {
        // It may have concluded already.
        monitor.call("job-cancel", json!({"id": COPY})).ok();
        concluded(monitor)?;
        monitor.call("job-dismiss", json!({"id": COPY}))?;
    }
    if is_present(monitor)? {
        monitor.call("blockdev-del", json!({"node-name": COPY}))?;
    }
    Ok(())
}
