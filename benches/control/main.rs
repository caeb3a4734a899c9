//! `make bench-control`. docs/benchmarks.md has the method.

mod api;
mod census;
mod console;
mod creation;
mod figures;
mod fleet;
mod load;
mod manager;
#[path = "../shared/median.rs"]
mod median;
mod restart;
mod stand_ins;
mod steady;

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use clap::{Parser, ValueEnum};
use tidepool_model::{Bytes, EngineKind};
use tokio::signal::unix::{SignalKind, signal};

use self::figures::Figures;
use self::fleet::{Fleet, TENANTS};

/// More would not fit under the hot threshold.
const MOST_PER_HOST: usize = 25;
/// For the fleet that the API is compared with: one cluster for each tenant, so that every route has an answer.
const PEER_HOSTS: usize = 10;
const PEER_LOAD: Duration = Duration::from_secs(20);
const MEMORY_TARGET: Bytes = Bytes::gib(1);

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Phase {
    /// Nothing but what every run does: hosts join, and the fleet is filled.
    Creation,
    /// The API load on a nearly empty fleet.
    Peer,
    /// What a host and an instance cost, without API load.
    Costs,
    Steady,
    /// The fleet page, in Chromium.
    Console,
    Restart,
    /// A fiftieth as many clusters again, with PostgreSQL's costlier password hash.
    PostgresClusters,
}

#[derive(Parser)]
struct Arguments {
    #[arg(long, default_value_t = 5000)]
    hosts: usize,
    #[arg(long, default_value_t = 100_000)]
    instances: usize,
    /// Keep the state in Debian's PostgreSQL, not in SQLite.
    #[arg(long)]
    postgres: bool,
    #[arg(long, value_delimiter = ',', default_value = "peer,costs,steady,console,restart,postgres-clusters")]
    only: Vec<Phase>,
    /// Of the steady state.
    #[arg(long, default_value_t = 60, value_parser = clap::value_parser!(u64).range(1..=86_400))]
    seconds: u64,
    #[arg(long, default_value_t = 1)]
    restarts: usize,
    /// Creations that are asked for at once.
    #[arg(long, default_value_t = 256)]
    concurrency: usize,
    /// Cargo passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let arguments @ Arguments { hosts, instances, concurrency, .. } = Arguments::parse();
    let most = hosts.saturating_mul(MOST_PER_HOST);
    ensure!((1..=most).contains(&instances), "--instances must be 1 to {most}, which is {MOST_PER_HOST} a host");
    ensure!((1..=1000).contains(&concurrency), "--concurrency must be 1 to 1000");
    tidepool_platform::process::raise_open_file_limit();
    let (files, _) = nix::sys::resource::getrlimit(nix::sys::resource::Resource::RLIMIT_NOFILE)?;
    let needed = 2 * hosts as u64 + 4000;
    ensure!(files >= needed, "{hosts} hosts need {needed} open files, and the hard limit is {files}");

    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let mut figures = Figures::default();
    let outcome = tokio::select! {
        outcome = run(&arguments, &mut figures) => outcome,
        _ = interrupt.recv() => bail!("interrupted"),
        _ = terminate.recv() => bail!("terminated"),
    };
    let store = if arguments.postgres { "PostgreSQL" } else { "SQLite" };
    let cores = std::thread::available_parallelism()?;
    println!("\n{hosts} hosts, {instances} instances, {store}, {cores} cores. {}", stand_ins::describe());
    figures.print();
    outcome?;
    figures.verdict()
}

async fn run(arguments: &Arguments, figures: &mut Figures) -> Result<()> {
    let mut peer = None;
    if arguments.only.contains(&Phase::Peer) {
        let mut fleet = Fleet::start(arguments.postgres, TENANTS).await?;
        let outcome = load_peer(&mut fleet, arguments, figures).await;
        peer = Some(outcome.map_err(|error| fleet.manager.explain(error))?);
    }
    let clusters = arguments.instances + postgres_clusters(arguments) + arguments.restarts;
    let mut fleet = Fleet::start(arguments.postgres, clusters).await?;
    measure(&mut fleet, arguments, peer, figures).await.map_err(|error| fleet.manager.explain(error))
}

fn postgres_clusters(arguments: &Arguments) -> usize {
    arguments.instances.div_ceil(50)
}

struct Peer {
    p99: Duration,
    console: Vec<console::Load>,
}

async fn load_peer(fleet: &mut Fleet, arguments: &Arguments, figures: &mut Figures) -> Result<Peer> {
    let length = PEER_LOAD.min(Duration::from_secs(arguments.seconds));
    fleet.join(PEER_HOSTS).await?;
    creation::create(fleet, EngineKind::MariaDb, TENANTS, 16).await?;
    let answers = load::apply(fleet, &census::take(fleet).await?, length).await?;
    figures.expect_none("requests to the nearly empty fleet failed", load::errors(&answers));
    let [_, p99, _] = load::spread(&answers);
    figures.add(&format!("API p99 with {TENANTS} instances on {PEER_HOSTS} hosts"), figures::millis(p99));
    let console = if arguments.only.contains(&Phase::Console) { console::load(fleet).await? } else { Vec::new() };
    Ok(Peer { p99, console })
}

async fn measure(fleet: &mut Fleet, arguments: &Arguments, peer: Option<Peer>, figures: &mut Figures) -> Result<()> {
    let (wants, bare) = (|phase| arguments.only.contains(&phase), fleet.manager.footprint()?);
    let meter = fleet.meter()?;
    fleet.join(arguments.hosts).await?;
    let joining = meter.read(fleet)?;
    figures.add("hosts join", format!("{:.1} s; {joining}", joining.seconds));
    let empty = if wants(Phase::Costs) { Some(steady::rest(fleet).await?) } else { None };

    creation::fill(fleet, arguments.instances, arguments.concurrency, figures).await?;
    let cursors = census::take(fleet).await?;
    if let Some(empty) = empty {
        steady::costs(fleet, bare, &empty, &steady::rest(fleet).await?, figures);
    }
    if wants(Phase::Steady) {
        steady::measure(
            fleet,
            &cursors,
            Duration::from_secs(arguments.seconds),
            peer.as_ref().map(|it| it.p99),
            figures,
        )
        .await?;
    }
    if wants(Phase::Console) {
        console::compare(&console::load(fleet).await?, peer.as_ref().map(|it| &it.console[..]), figures);
    }
    memory(fleet, "memory", figures)?;
    let (reliefs, others) = {
        let tally = fleet.stand_ins.tally();
        (tally.counts.reliefs, tally.stopped.len())
    };
    figures.add("moves so far", format!("{reliefs} off hot hosts, {others} others"));
    fleet.expect_no_faults(figures);
    if wants(Phase::Restart) {
        for _ in 0..arguments.restarts {
            restart::measure(fleet, figures).await?;
            memory(fleet, "memory since the restart", figures)?;
        }
    }
    if wants(Phase::PostgresClusters) {
        creation::add_postgres(fleet, postgres_clusters(arguments), arguments.concurrency, figures).await?;
        census::take(fleet).await?;
    }
    fleet.expect_no_faults(figures);
    Ok(())
}

fn memory(fleet: &Fleet, name: &str, figures: &mut Figures) -> Result<()> {
    let manager::Footprint { peak, resident, .. } = fleet.manager.footprint()?;
    figures.against(name, format!("{peak} at its peak, {resident} now"), "1 GiB", peak <= MEMORY_TARGET);
    Ok(())
}
