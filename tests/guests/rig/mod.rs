//! Fleets of guests, and ways to look at them that do not go through Tidepool.

mod bare;
mod guest;
mod wire;

use std::path::PathBuf;
use std::process::Command;
use std::sync::OnceLock;

pub use bare::{Bare, Memory};
pub use guest::Guest;
use serde_json::{Value, json};
use tidepool_model::settings::Qemu;
use tidepool_network::Namespace;
use tidepool_qemu::Installation;
pub use wire::Sniffer;

use crate::support::*;

/// Emulation needs more CPU for each byte of memory, and a boot can outlast the gateway's usual patience.
const FLAGS: &str = "--driver qemu --acu-memory 512MiB --acu-cpu 0.5 --set scaling.shrink_after=3s \
    --set fleet.interval=300ms --set gateway.hold_deadline=90s";

pub fn qemu_settings() -> Qemu {
    Qemu { images: concat!(env!("CARGO_TARGET_TMPDIR"), "/guests' images #1").into(), ..Qemu::default() }
}

/// The binary, with the tests' own cache of images, which is awkwardly named on purpose.
pub fn with_images(words: &str) -> Command {
    let mut command = tidepool(words);
    command.arg("--set").arg(format!("qemu.images={}", qemu_settings().images.display()));
    command
}

/// Builds the image, once. Gives its root, or nothing if this machine cannot run guests.
pub fn image() -> Option<&'static PathBuf> {
    static ROOT: OnceLock<PathBuf> = OnceLock::new();
    let doctor = with_images("doctor --driver qemu").output().unwrap();
    let too_old = || Installation::find(&qemu_settings()).unwrap().cannot_migrate();
    let missing =
        if doctor.status.success() { too_old() } else { Some(String::from_utf8_lossy(&doctor.stderr).into()) };
    given(missing.is_none(), &format!("a machine that can move guests: {}", missing.unwrap_or_default())).then(|| {
        ROOT.get_or_init(|| {
            let built = with_images("image build --json").output().unwrap();
            assert!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));
            serde_json::from_slice::<Value>(&built.stdout).unwrap()["root"].as_str().unwrap().into()
        })
    })
}

pub fn guest_fleet(flags: &str) -> Option<Fleet> {
    image().map(|_| Fleet::start_with(with_images(&format!("up {FLAGS} {flags}")), scratch_dir()))
}

/// The network namespace that `up` gave to a part, such as `host-agent host-1`.
pub fn namespace_of(fleet: &Fleet, part: &str) -> Namespace {
    let arguments = procfs::process::Process::new(fleet.part(part).0).unwrap().cmdline().unwrap();
    let path = arguments.iter().find_map(|argument| argument.strip_prefix("network.namespace=")).unwrap();
    Namespace::open(Some(path.as_ref())).unwrap()
}

/// Has it moved to whichever host the policy chooses, and gives the move once it has ended.
#[track_caller]
pub fn move_live(api: &Api, database: &Database) -> Value {
    assert_eq!(api.migrate(database, json!({})).ok()["live"], true);
    api.wait_for_move()
}
