//! Copies a running guest to another QEMU, over TLS. It ends frozen on both, and neither thaws by itself after that.

mod convergence;
mod mirror;
mod sending;

use std::fs::{self, Permissions};
use std::io;
use std::net::{Ipv4Addr, SocketAddrV4, TcpListener};
use std::os::unix::fs::PermissionsExt;
use std::time::{Duration, Instant};

pub use sending::{Sent, Terms, send};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tidepool_network::Namespace;

use crate::launcher::KEYS_DIR;
use crate::vm::POLL_EVERY;
use crate::{Monitor, Vm};

const KEY: &str = "move-key";
/// The connection that was last passed to QEMU.
const LINK: &str = "link";
/// TLS 1.3 changes its key after some tens of GiB, which fails while QEMU's return path is reading (QEMU issue 1937).
const CIPHERS: &str = "NORMAL:-VERS-ALL:+VERS-TLS1.2:-CIPHER-ALL:+AES-128-GCM";
/// The group ffdhe2048 of RFC 7919. Without one, QEMU spends seconds finding its own.
const DH_GROUP: &str = include_str!("ffdhe2048.pem");
const CAPABILITIES: [&str; 5] =
    ["events", "return-path", "late-block-activate", "auto-converge", "pause-before-switchover"];
const ENDS_WITHIN: Duration = Duration::from_secs(10);

/// Where a destination listens.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Landing {
    pub memory: SocketAddrV4,
    pub volume: Option<SocketAddrV4>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Course {
    UnderWay,
    Completed,
}

pub(crate) fn course(migration: &Value) -> io::Result<Course> {
    match migration["status"].as_str().unwrap_or_default() {
        "completed" => Ok(Course::Completed),
        "failed" | "cancelled" => {
            let cause = migration["error-desc"].as_str().unwrap_or("it was cancelled");
            Err(io::Error::other(format!("the copy of its memory failed: {cause}")))
        }
        _ => Ok(Course::UnderWay),
    }
}

/// QEMU keeps these from one migration to the next, so each is set every time.
pub(crate) fn configure(monitor: &mut Monitor, on: &[&str], parameters: Value) -> io::Result<()> {
    let capabilities = CAPABILITIES.map(|name| json!({"capability": name, "state": on.contains(&name)}));
    monitor.call("migrate-set-capabilities", json!({"capabilities": capabilities}))?;
    monitor.call("migrate-set-parameters", parameters).map(drop)
}

fn install_key(vm: &Vm, monitor: &mut Monitor, key: &str, endpoint: &str) -> io::Result<()> {
    for (name, content) in [("keys.psk", format!("qemu:{key}\n").as_str()), ("dh-params.pem", DH_GROUP)] {
        fs::write(vm.keys().join(name), content)?;
        fs::set_permissions(vm.keys().join(name), Permissions::from_mode(0o644))?;
    }
    monitor.call("object-del", json!({"id": KEY})).ok();
    let object =
        json!({"qom-type": "tls-creds-psk", "id": KEY, "endpoint": endpoint, "dir": KEYS_DIR, "priority": CIPHERS});
    monitor.call("object-add", object).map(drop)
}

/// Has a QEMU that waits for its memory take it, and with `mirror` its volume, from whoever has the key.
pub fn listen(vm: &Vm, namespace: &Namespace, address: Ipv4Addr, key: &str, mirror: bool) -> io::Result<Landing> {
    let mut monitor = vm.migration_monitor()?;
    let free =
        || namespace.inside(|| Ok(SocketAddrV4::new(address, TcpListener::bind((address, 0))?.local_addr()?.port())));
    install_key(vm, &mut monitor, key, "server")?;
    let volume = mirror.then(free).transpose()?;
    volume.map(|volume| mirror::serve(&mut monitor, volume)).transpose()?;
    let memory = free()?;
    configure(&mut monitor, &["return-path", "late-block-activate"], json!({"tls-creds": KEY}))?;
    monitor.call("migrate-incoming", json!({"uri": format!("tcp:{memory}")}))?;
    Ok(Landing { memory, volume })
}

/// Ends whatever a move has left in a QEMU, at either end. A guest that a failed copy froze may thaw by itself.
pub fn end(monitor: &mut Monitor) -> io::Result<()> {
    let is_under_way = |monitor: &mut Monitor| {
        let migration = monitor.ask("query-migrate")?;
        io::Result::Ok(migration.get("status").is_some() && course(&migration).is_ok_and(|it| it == Course::UnderWay))
    };
    let mirroring = mirror::is_present(monitor)?;
    if !mirroring && !is_under_way(monitor)? {
        return mirror::stop_serving(monitor);
    }
    cut_links(monitor)?;
    monitor.ask("migrate_cancel")?;
    let began = Instant::now();
    while is_under_way(monitor)? {
        if began.elapsed() > ENDS_WITHIN {
            return Err(io::Error::other("QEMU does not give up its migration"));
        }
        std::thread::sleep(POLL_EVERY);
    }
    mirror::remove(monitor)?;
    monitor.announce()
}

/// Frees every thread that waits for the other host.
fn cut_links(monitor: &mut Monitor) -> io::Result<()> {
    let links = monitor.call_out_of_band("query-yank", json!({}))?;
    for link in links.as_array().into_iter().flatten().filter(|link| link["type"] != "chardev") {
        // It may have just closed.
        monitor.call_out_of_band("yank", json!({"instances": [link]})).ok();
    }
    Ok(())
}
