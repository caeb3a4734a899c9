//! The configuration file. One file serves every part, and each reads its own tables.

mod layers;
mod limits;

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};
use std::path::PathBuf;
use std::time::Duration;

pub use layers::{Layers, SettingsError};
use serde::{Deserialize, Serialize};

use crate::{Acu, AcuSize, Bytes, Span, words};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Settings {
    pub acu: AcuSize,
    pub scaling: Scaling,
    pub fleet: Fleet,
    pub fleet_size: FleetSize,
    pub ec2: Ec2,
    pub moves: Moves,
    pub recovery: Recovery,
    pub readers: Readers,
    pub storage: Storage,
    pub backups: Backups,
    pub harvest: Harvest,
    pub billing: Billing,
    pub retention: Retention,
    pub store: Store,
    pub api: Api,
    /// Gateway groups, by name.
    pub endpoints: BTreeMap<String, EndpointGroup>,
    pub gateway: Gateway,
    pub host: Host,
    pub engines: Engines,
    pub qemu: Qemu,
    pub network: Network,
}

pub const DEFAULT_GROUP: &str = "default";

impl Default for Settings {
    fn default() -> Self {
        Self {
            acu: AcuSize::default(),
            scaling: Scaling::default(),
            fleet: Fleet::default(),
            fleet_size: FleetSize::default(),
            ec2: Ec2::default(),
            moves: Moves::default(),
            recovery: Recovery::default(),
            readers: Readers::default(),
            storage: Storage::default(),
            backups: Backups::default(),
            harvest: Harvest::default(),
            billing: Billing::default(),
            retention: Retention::default(),
            store: Store::default(),
            api: Api::default(),
            endpoints: BTreeMap::from([(DEFAULT_GROUP.to_owned(), EndpointGroup::default())]),
            gateway: Gateway::default(),
            host: Host::default(),
            engines: Engines::default(),
            qemu: Qemu::default(),
            network: Network::default(),
        }
    }
}

/// Declares a table with each key's default beside it.
macro_rules! table {
    ($name:ident { $($(#[$doc:meta])* $key:ident: $type:ty = $default:expr),+ $(,)? }) => {
        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
        #[serde(default)]
        pub struct $name {
            $($(#[$doc])* pub $key: $type,)+
        }

        impl Default for $name {
            fn default() -> Self {
                Self { $($key: $default,)+ }
            }
        }
    };
}

// What each key means is written once, in config/tidepool.toml.

table!(Scaling {
    shrink_after: Span = Span::seconds(60),
    target_utilization: f64 = 0.8,
    headroom: f64 = 0.0,
    hot_growth_interval: Span = Span::seconds(1),
});

words! {
    /// The rule by which the fleet places and moves instances.
    PolicyName {
        Tidepool = "tidepool",
        Aurora = "aurora",
    }
}

table!(Fleet {
    policy: PolicyName = PolicyName::Tidepool,
    interval: Span = Span::seconds(2),
    hot_threshold: f64 = 0.9,
    critical_threshold: f64 = 0.995,
    silent_after: Span = Span::seconds(10),
    min_free_disk: Bytes = Bytes::mib(512),
});

words! {
    /// Whether the sizing loop does what it advises.
    SizingMode {
        Recommend = "recommend",
        Act = "act",
    }
}

words! {
    /// Where hosts come from.
    ProviderKind {
        Local = "local",
        Ec2 = "ec2",
    }
}

table!(FleetSize {
    mode: SizingMode = SizingMode::Recommend,
    provider: Option<ProviderKind> = None,
    interval: Span = Span::seconds(10),
    min_hosts: u32 = 1,
    max_hosts: Option<u32> = None,
    headroom: f64 = 0.07,
    swing_room: f64 = 5.0,
    spare_hosts: u32 = 0,
    adds_per_hour: u32 = 30,
    returns_per_hour: u32 = 10,
    return_after: Span = Span::seconds(7200),
    boot: Span = Span::seconds(300),
    join_deadline: Span = Span::seconds(900),
    empty_deadline: Span = Span::seconds(7200),
});

table!(Ec2 {
    region: Option<String> = None,
    launch_template: Option<String> = None,
    launch_template_version: String = "$Default".to_owned(),
    subnets: Vec<String> = Vec::new(),
    join_url: Option<String> = None,
    host_dir: String = "/var/lib/tidepool".to_owned(),
    endpoint: Option<String> = None,
});

table!(Moves {
    cooldown: Span = Span::seconds(300),
    per_host: u32 = 1,
    disruption_budget: u32 = 10,
    session_grace: Span = Span::seconds(1),
    reserve_deadline: Span = Span::seconds(15),
    copy_deadline: Span = Span::seconds(900),
    longest_freeze: Span = Span(Duration::from_millis(300)),
    stop_deadline: Span = Span::seconds(120),
    start_deadline: Span = Span::seconds(300),
});

table!(Recovery {
    lost_after: Span = Span::seconds(60),
    fence_command: Option<Vec<String>> = None,
    fence_deadline: Span = Span::seconds(60),
    instances_per_minute: u32 = 120,
    most_silent: f64 = 0.3,
    failures_per_pairing: u32 = 4,
});

table!(Readers {
    kept_log: Bytes = Bytes::gib(1),
    switchover_deadline: Span = Span::seconds(10),
    failover_after: Span = Span::seconds(30),
    wait_for_reader: Span = Span::seconds(15),
});

/// Holds an empty database of either engine.
pub const LEAST_STORAGE: Bytes = Bytes::mib(64);

table!(Storage { default_limit: Bytes = Bytes::gib(32), largest_limit: Bytes = Bytes::gib(1024) });

table!(Backups {
    directory: Option<PathBuf> = None,
    s3_url: Option<String> = None,
    s3_region: String = "us-east-1".to_owned(),
    s3_credentials: Option<PathBuf> = None,
    at_once: u32 = 2,
    verify_every: Span = Span::days(7),
});

table!(Harvest {
    enabled: bool = false,
    margin: f64 = 0.25,
    step: f64 = 0.25,
    notice: Span = Span::seconds(10),
    offer_life: Span = Span::seconds(10),
    reserved_memory: Bytes = Bytes::mib(512),
    nodes: Option<Vec<u32>> = None,
    paths: Vec<PathBuf> = Vec::new(),
});

table!(Billing { acu_hour_price: f64 = 0.12, currency: String = "USD".to_owned() });

table!(Retention {
    deleted_volumes: Span = Span::days(7),
    events: Span = Span::days(30),
    usage: Span = Span::days(400),
    demand: Span = Span::days(14),
    audit: Span = Span::days(400),
    jobs: Span = Span::days(7),
});

table!(Store {
    url: Option<String> = None,
    password_file: Option<PathBuf> = None,
    lease: Span = Span::seconds(4),
});

table!(Api {
    names: Vec<String> = Vec::new(),
    certificate: Option<PathBuf> = None,
    key: Option<PathBuf> = None,
    requests_per_second: u32 = 200,
    instance_series: usize = 1000,
});

table!(EndpointGroup {
    host: String = "127.0.0.1".to_owned(),
    // Below the kernel's ephemeral range, where an outgoing connection could take a cluster's port.
    first_port: u16 = 20_000,
    last_port: u16 = 29_999,
});

table!(Gateway {
    bind: IpAddr = Ipv4Addr::LOCALHOST.into(),
    hold_deadline: Span = Span::seconds(30),
    max_held: usize = 1000,
    switchboard_port: u16 = 0,
    drain_deadline: Span = Span::seconds(3600),
});

words! {
    /// What an instance runs in.
    DriverKind {
        Process = "process",
        Qemu = "qemu",
    }
}

table!(Host {
    acu: Option<Acu> = None,
    driver: DriverKind = DriverKind::Process,
    address: IpAddr = Ipv4Addr::LOCALHOST.into(),
    volumes: Option<PathBuf> = None,
    storage_domain: Option<String> = None,
    failure_domain: Option<String> = None,
    network: Bytes = Bytes::mib(1200),
    disk: Bytes = Bytes::gib(2),
    move_bandwidth: Bytes = Bytes::mib(600),
    overhead: Bytes = Bytes::gib(1),
    first_uid: Option<u32> = None,
    cgroup: Option<String> = None,
});

table!(Engines {
    mariadb: Option<PathBuf> = None,
    postgres: Option<Vec<PathBuf>> = None,
});

words! {
    /// What runs a guest's instructions.
    Accelerator {
        Kvm = "kvm",
        Emulation = "emulation",
    }
}

table!(Qemu {
    program: PathBuf = "qemu-system-x86_64".into(),
    accelerator: Option<Accelerator> = None,
    cpu: Option<String> = None,
    images: PathBuf = "/var/cache/tidepool".into(),
    debian_mirror: Option<String> = None,
    volume_size: Bytes = Bytes::gib(64),
});

table!(Network {
    allow_plain_text: bool = false,
    certificate_life: Span = Span::days(30),
    guests: Ipv4Addr = Ipv4Addr::new(10, 192, 0, 0),
    address: Option<Ipv4Addr> = None,
    namespace: Option<PathBuf> = None,
});

/// The length of the prefix of `network.guests`. Its lower half is the gateways', and its upper half the guests'.
pub const GUESTS_PREFIX: u32 = 11;
