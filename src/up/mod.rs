//! `tidepool up`: a whole fleet on this machine, with all of its state in one directory.

pub mod delegation;
mod layout;
mod local_provider;
mod machines;
mod members;
mod plan;
mod supervisor;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use tidepool_cgroups::Group;
use tidepool_host_agent::machine::Means;
use tidepool_host_agent::unenforced_warning;
use tidepool_model::api::{GatewayGroup, Host};
use tidepool_model::settings::DriverKind;
use tidepool_model::{Bytes, counted};
use tidepool_platform::{secret, stored};

pub use self::layout::Layout;
use self::layout::host_id;
use self::local_provider::Added;
pub use self::local_provider::{Local, Requests};
use self::members::Member;
use self::plan::Plan;
use self::supervisor::Part;
use crate::client::output;
use crate::configuration::Sources;
use crate::signals::Stops;
use crate::tell;

const START_DEADLINE: Duration = Duration::from_secs(60);
const STOP_DEADLINE: Duration = Duration::from_secs(10);

/// A flag that is left out keeps the value that it last had in this directory.
#[derive(clap::Args)]
pub struct Arguments {
    /// Holds all of the fleet's state. The next `up` on it brings back the same data at the same endpoints.
    #[arg(long)]
    dir: PathBuf,
    /// Where to serve the API. By default a free port on loopback is picked, and kept.
    #[arg(long, value_name = "ADDR")]
    listen: Option<SocketAddr>,
    /// How many hosts to run. The default is 2.
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(1..=64))]
    hosts: Option<u8>,
    /// What instances may reserve on each host. By default the hosts share the machine's memory.
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    host_acu: Option<f64>,
    /// The memory of one ACU. The default is 2GiB. It is fixed when the fleet is created.
    #[arg(long, value_name = "SIZE")]
    acu_memory: Option<Bytes>,
    /// The vCPUs of one ACU. The default is 0.25. It is fixed when the fleet is created.
    #[arg(long, value_name = "VCPUS", allow_negative_numbers = true)]
    acu_cpu: Option<f64>,
    /// What instances run in: process, or qemu, which needs root and moves them live.
    #[arg(long)]
    driver: Option<DriverKind>,
    /// Give each host volumes of its own, as if it had only local disks. It is fixed when the fleet is created.
    #[arg(long)]
    local_disks: bool,
    #[command(flatten)]
    sources: Sources,
    #[arg(long, hide = true)]
    supervised: bool,
}

pub fn run(arguments: Arguments, json: bool) -> Result<()> {
    // Before any part starts, so that on cgroup v2 they all begin in the leaf that this makes.
    let group = Group::own();
    if group.is_err() {
        delegation::restart_in_own_group();
    }
    let outcome = Plan::make(&arguments).and_then(|plan| {
        if let Err(cause) = &group {
            tell(format_args!("warning: {}", unenforced_warning(&cause.to_string())));
            if plan.settings.harvest.enabled {
                tell(format_args!("warning: without bounds the hosts lend nothing, so jobs will wait"));
            }
        }
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let outcome = runtime.block_on(supervise(&plan, arguments.supervised, json));
        runtime.shutdown_background();
        outcome
    });
    group.and_then(|group| group.give_back()).ok();
    outcome
}

async fn supervise(plan: &Plan, supervised: bool, json: bool) -> Result<()> {
    let stops = Stops::listen(supervised)?;
    let (mut parts, mut added) = (Vec::new(), Added::default());
    let running = async {
        start(plan, &mut parts, &mut added).await?;
        announce(plan, json)?;
        added.keep_following(plan).await
    };
    let outcome = tokio::select! {
        failure = running => failure,
        _ = stops.wait() => Ok(()),
    };
    if outcome.is_ok() {
        tell("Stopping.");
    }
    stored::remove(&plan.layout.env()).ok();
    // The fleet manager, which was started first, stays to take the agents' last reports.
    let members = parts.split_off(parts.len().min(1)).into_iter().chain(added.into_parts()).collect();
    supervisor::stop_all(members, *plan.settings.moves.stop_deadline + STOP_DEADLINE).await;
    supervisor::stop_all(parts, STOP_DEADLINE).await;
    outcome
}

async fn start(plan: &Plan, parts: &mut Vec<Part>, added: &mut Added) -> Result<()> {
    let (layout, connect) = (&plan.layout, plan.connector());
    parts.push(Part::fleet_manager(layout, plan.listen)?);
    let probe = connect.clone();
    wait_for("the fleet manager", parts, move || probe()?.text(&["readyz"]).map(|_| true)).await?;
    plan.remember()?;

    let hosts = (1..=plan.hosts).map(|number| Member::host(layout, &host_id(number)));
    let gateways = plan.settings.endpoints.keys().map(|group| Member::gateway(layout, group));
    let members: Vec<_> = hosts.chain(gateways).collect();
    members::admit(plan, members.clone()).await?;
    for (member, own) in members.iter().zip(plan.machines.hosts.iter().chain(&plan.machines.gateways)) {
        parts.push(Part::member(layout, &plan.parts_url(), member, own)?);
    }
    added.follow(plan).await?;
    let (expected, joining) = (usize::from(plan.hosts) + added.count(), members.clone());
    wait_for("the hosts and the gateway", parts, move || {
        let api = connect()?;
        let (hosts, _) = api.list::<Host>(&["hosts"], &[], usize::MAX)?;
        let gateways: Vec<GatewayGroup> = serde_json::from_value(api.get(&["gateways"], &[])?["items"].take())?;
        let reporting = hosts.iter().filter(|host| !host.state.is_silent()).count();
        let have_joined = joining.iter().all(|member| member.has_joined().is_ok_and(|has| has));
        Ok(have_joined && reporting >= expected && gateways.iter().all(|group| group.ready))
    })
    .await?;
    members.iter().try_for_each(Member::discard_token)?;
    parts.iter().for_each(Part::restart_from_now_on);
    Ok(())
}

/// A part that ends meanwhile has been given something that it cannot use, and its own error is passed on.
async fn wait_for(what: &str, parts: &[Part], ready: impl Fn() -> Result<bool> + Clone + Send + 'static) -> Result<()> {
    let began = Instant::now();
    loop {
        let outcome = tokio::task::spawn_blocking(ready.clone()).await?;
        if let Some(failure) = parts.iter().find_map(Part::failure) {
            bail!(failure);
        }
        match outcome {
            Ok(true) => return Ok(()),
            _ if began.elapsed() < START_DEADLINE => tokio::time::sleep(Duration::from_millis(25)).await,
            late => {
                let cause = late.err().map(|error| format!(": {error:#}")).unwrap_or_default();
                bail!("{what} did not start within {} s{cause}", START_DEADLINE.as_secs());
            }
        }
    }
}

fn announce(plan: &Plan, json: bool) -> Result<()> {
    let (url, env) = (plan.url(), plan.layout.env());
    let token = secret::read(&plan.layout.operator_token())?;
    // The brackets of an IPv6 address mean something to a shell.
    let quoted = if url.contains('[') { format!("'{url}'") } else { url.clone() };
    let mut exports = format!("export TIDEPOOL_URL={quoted}\nexport TIDEPOOL_TOKEN={token}\n");
    if let Some(authority) = plan.authority() {
        exports += &format!("export TIDEPOOL_CA={}\n", shlex::try_quote(&authority.to_string_lossy())?);
    }
    stored::write_private(&env, exports.as_bytes())?;
    let (acu, size) = (plan.settings.acu, plan.settings.host.acu.unwrap_or_default());
    let guests = match &plan.means {
        Means::Qemu(qemu) => format!("\nGuests run on {}.", qemu.describe()),
        Means::Engines(_) => String::new(),
    };
    // A fleet must not stop because nobody reads what it prints.
    let printed = if json {
        output::line(serde_json::json!({ "url": url, "env": env.to_string_lossy() }))
    } else {
        output::line(format!(
            "Tidepool is ready at {url}, with {} of {size} ACU. One ACU is {} and {} vCPU.{guests}\n\
             In another shell:\n\n  . {}\n  tidepool cluster create shop --min-acu 0.5 --max-acu 2\n\n\
             The console is at that address too. Sign in with TIDEPOOL_TOKEN from that file.\n\
             Logs are in {}. Ctrl-C stops everything.",
            counted(plan.hosts, "host"),
            acu.memory,
            acu.cpu,
            shlex::try_quote(&env.to_string_lossy())?,
            plan.layout.logs().display(),
        ))
    };
    printed.ok();
    Ok(())
}
