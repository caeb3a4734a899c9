//! The guests' network. Each host and gateway has a bridge, and VXLAN joins the bridges into one segment.
//!
//! ```text
//! gateway --- bridge === VXLAN === bridge --- tap --- guest
//! ```
//!
//! Only gateways and guests have addresses on it. A guest may answer a gateway or call its switchboard, and do
//! nothing else.

mod addresses;
mod namespace;
mod overlay;
mod switch;
mod tap;

pub use addresses::{Addresses, Mac};
pub use namespace::Namespace;
pub use overlay::{Overlay, check_tools};
pub use switch::{Switch, UPLINK, try_out};
pub use tap::Tap;

/// What VXLAN leaves of an ordinary Ethernet's 1,500 bytes.
pub const MTU: u32 = 1450;
/// Packets are lost while a moving guest is frozen. At Linux's own minimum, sending them again would take 200 ms.
pub const QUICK_RETRANSMISSION: &str = "rto_min 20ms";
