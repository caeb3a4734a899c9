//! What the host holds for a guest that was full, and has shrunk.

use std::time::{Duration, Instant};

use serde_json::json;
use tidepool_model::Bytes;

use crate::rig::Guest;
use crate::support::*;

const ACU_MEMORY: Bytes = Bytes::mib(512);
const TABLE: Bytes = Bytes::mib(1200);
const SETTLES_WITHIN: Duration = Duration::from_secs(5);

pub fn measure(fleet: &Fleet) {
    let shop = fleet.api.running("bench", 4.0, 4.0);
    let (guest, mut session) = (Guest::only(&shop), shop.connect());
    session.run("CREATE TABLE wide (id INT PRIMARY KEY, body VARBINARY(4000))");
    for first in (0..TABLE.0 / 4096).step_by(10_000) {
        session.run(&format!("INSERT INTO wide SELECT seq, REPEAT('x', 3700) FROM seq_{first}_to_{}", first + 9999));
    }
    let (fixed, share) = tidepool_qemu::memory_overhead(guest.launch().machine.accelerator);
    println!(
        "Resident on the host at 4 ACU: {}. The stated overhead is {fixed} and {:.1}%.",
        guest.pid.resident(),
        share * 100.0
    );
    for (min, max) in [(2.0, 2.0), (1.0, 1.0), (0.5, 1.0)] {
        let began = Instant::now();
        fleet.api.change(&shop, json!({"min_acu": min, "max_acu": max}));
        fleet.api.wait_for_capacity(&shop, min);
        let (took, at_once) = (began.elapsed(), guest.pid.resident());
        std::thread::sleep(SETTLES_WITHIN);
        let (resident, allowed) = (guest.pid.resident(), ACU_MEMORY.times(min * (1.0 + share)) + fixed);
        println!(
            "  {min} ACU after {took:.1?}: {at_once} at once, then {resident}, which is {:.2} of capacity and overhead ({allowed})",
            resident.as_f64() / allowed.as_f64()
        );
    }
}
