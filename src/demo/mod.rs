//! `tidepool demo`: a real fleet, real SQL, and only figures that were measured on the way.

mod clients;
mod stage;

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use mysql::prelude::Queryable;
use reqwest::Method;
use serde::Serialize;
use serde_json::json;
use tidepool_model::Bytes;
use tidepool_model::api::{Migration, Phase, Temperature, Usage};

use self::clients::{Database, Readers, Writer};
use self::stage::Stage;
use crate::client::output;

const FLEET: [&str; 10] = [
    "--hosts",
    "3",
    "--host-acu",
    "4.5",
    "--acu-memory",
    "512MiB",
    "--acu-cpu",
    "0.125",
    "--set",
    "scaling.shrink_after=5s",
];

#[derive(Serialize)]
struct Growth {
    from_acu: f64,
    to_acu: f64,
    seconds: f64,
    buffer_pool_before: Bytes,
    buffer_pool_after: Bytes,
    queries_per_second: f64,
}

#[derive(Serialize)]
struct Relief {
    cluster: String,
    from: String,
    to: String,
    reason: String,
    seconds: f64,
    longest_wait_seconds: f64,
    rows_acknowledged: usize,
    rows_found: usize,
}

#[derive(Serialize)]
struct Measured {
    growth: Growth,
    relief: Relief,
    shrink_seconds: f64,
    buffer_pool_at_rest: Bytes,
    acu_seconds: f64,
    acu_seconds_at_maximum: f64,
    bounds_enforced: bool,
}

pub fn run(json: bool) -> Result<()> {
    let mut stage = Stage::start(&FLEET, json)?;
    let measured = perform(&mut stage)?;
    stage.say("Stopping the fleet, and removing its files.");
    stage.stop()?;
    if json { output::json(&measured) } else { summarize(&measured) }
}

fn perform(stage: &mut Stage) -> Result<Measured> {
    stage.say("Three hosts are up, each of 4.5 ACU. One ACU is 512 MiB and an eighth of a core here.");
    stage.chapter("Creating three clusters. `shop` opts out of moves that would break its connections.");
    stage.say("The fleet would spread them. Two hosts are cordoned meanwhile, so that the third can be seen to fill.");
    set_spare_hosts(stage, "cordon")?;
    let shop = Database::create(stage, "shop", 3.0, false)?;
    let blog = Database::create(stage, "blog", 1.0, true)?;
    let reports = Database::create(stage, "reports", 1.0, true)?;
    let all = [&shop, &blog, &reports];
    for database in all {
        database.fill()?;
    }
    stage.watch_until("the clusters to rest", |view| view.clusters.iter().all(|it| view.capacity(&it.name) == 0.5))?;
    set_spare_hosts(stage, "uncordon")?;

    stage.chapter("One session opens a transaction on `shop`, and keeps it open. Then load arrives.");
    let mut session = shop.connect()?;
    session.query_drop("SET @basket = 'three apples'; BEGIN; INSERT INTO ledger VALUES (1)")?;
    let (growth, shop_readers) = grow(stage, &shop, &mut session)?;

    stage.chapter("Now `blog` gets busy too, on the same host. Rows are written to `blog` and `reports` throughout.");
    let (relief, blog_readers) = relieve(stage, &blog, &reports)?;

    stage.chapter("The load ends. Capacity falls once demand has stayed low for 5 s.");
    drop((shop_readers, blog_readers));
    let quiet = Instant::now();
    stage.watch_until("capacity to fall", |view| view.capacity("shop") == 0.5)?;
    let shrink_seconds = quiet.elapsed().as_secs_f64();
    let kept: Option<(Option<String>, bool)> = session.query_first("SELECT @basket, @@in_transaction")?;
    ensure!(kept == Some((Some("three apples".into()), true)), "the session lost its state: {kept:?}");
    session.query_drop("COMMIT")?;
    stage.say("The first session still has its variable and its open transaction, and commits it.");

    let (mut acu_seconds, mut acu_seconds_at_maximum) = (0.0, 0.0);
    for database in all {
        let usage: Usage =
            serde_json::from_value(stage.api.pages(&["clusters", &database.name, "usage"], &[], usize::MAX)?)?;
        let billed_for: Duration = usage.items.iter().map(|span| span.to.since(span.from)).sum();
        acu_seconds += usage.acu_seconds;
        acu_seconds_at_maximum += database.max_acu * billed_for.as_secs_f64();
    }
    Ok(Measured {
        growth,
        relief,
        shrink_seconds,
        buffer_pool_at_rest: clients::buffer_pool(&mut session)?,
        acu_seconds,
        acu_seconds_at_maximum,
        bounds_enforced: stage.view()?.hosts.iter().all(|host| host.bounds_enforced),
    })
}

fn set_spare_hosts(stage: &Stage, action: &str) -> Result<()> {
    let set = |host| stage.api.call(Method::POST, &["hosts", host, action], &json!({})).map(drop);
    ["host-2", "host-3"].into_iter().try_for_each(set)
}

fn grow(stage: &mut Stage, shop: &Database, session: &mut mysql::Conn) -> Result<(Growth, Readers)> {
    let (from_acu, buffer_pool_before) = (stage.view()?.capacity("shop"), clients::buffer_pool(session)?);
    let (readers, began) = (Readers::start(shop)?, Instant::now());
    let to_acu = stage.watch_until("shop to grow", |view| view.capacity("shop") == shop.max_acu)?.capacity("shop");
    let seconds = began.elapsed().as_secs_f64();
    let (queries, measuring) = (readers.queries(), Instant::now());
    stage.watch_until("a steady rate", |_| measuring.elapsed() > Duration::from_secs(3))?;
    let queries_per_second = (readers.queries() - queries) as f64 / measuring.elapsed().as_secs_f64();
    stage.say(&format!("Why this size? {}", stage.why_this_size(&shop.instance)?));
    let buffer_pool_after = clients::buffer_pool(session)?;
    Ok((Growth { from_acu, to_acu, seconds, buffer_pool_before, buffer_pool_after, queries_per_second }, readers))
}

fn relieve(stage: &mut Stage, blog: &Database, reports: &Database) -> Result<(Relief, Readers)> {
    let writers = [blog, reports].map(|database| (database, Writer::start(database)));
    let readers = Readers::start(blog)?;
    let view = stage.watch_until("an instance to move", |view| !view.moves.is_empty())?;
    let first = view.moves.last().context("no move")?;
    stage.say(&format!("Why a move? {}", first.reason));
    let view = stage.watch_until("the host to cool", |view| {
        view.moves.iter().all(|it| it.phase.has_ended())
            && view.hosts.iter().all(|it| it.temperature == Temperature::Cool)
    })?;
    let Migration { instance, from, to, reason, phase, started_at, ended_at, error, .. } =
        view.moves.last().context("no move")?.clone();
    ensure!(phase == Phase::Completed, "the move ended as {phase}: {}", error.unwrap_or_default());
    let settled = Instant::now();
    stage.watch_until("more writes", |_| settled.elapsed() > Duration::from_secs(2))?;

    let (moved, writer) =
        writers.into_iter().find(|(it, _)| it.instance == instance).context("the wrong cluster moved")?;
    let (acknowledged, longest_wait) = writer.finish()?;
    let stored: Vec<u64> = moved.connect()?.query("SELECT id FROM ledger")?;
    let rows_found = acknowledged.iter().filter(|id| stored.contains(id)).count();
    ensure!(
        rows_found == acknowledged.len(),
        "only {rows_found} of {} acknowledged rows are there",
        acknowledged.len()
    );
    let relief = Relief {
        cluster: moved.name.clone(),
        from: from.to_string(),
        to: to.to_string(),
        reason,
        seconds: ended_at.unwrap_or(started_at).since(started_at).as_secs_f64(),
        longest_wait_seconds: longest_wait.as_secs_f64(),
        rows_acknowledged: acknowledged.len(),
        rows_found,
    };
    Ok((relief, readers))
}

fn summarize(measured: &Measured) -> Result<()> {
    let Measured { growth, relief, shrink_seconds, acu_seconds, acu_seconds_at_maximum, .. } = measured;
    let pools = [growth.buffer_pool_before, growth.buffer_pool_after, measured.buffer_pool_at_rest];
    output::line("\nMeasured in this run\n")?;
    output::fields([
        (
            "growth",
            format!("{} to {} ACU in {:.2} s, with no reconnect", growth.from_acu, growth.to_acu, growth.seconds),
        ),
        ("throughput", format!("{:.0} range queries a second at {} ACU", growth.queries_per_second, growth.to_acu)),
        ("buffer pool", pools.map(|size| size.to_string()).join(", then ")),
        ("move", format!("{} from {} to {} in {:.2} s", relief.cluster, relief.from, relief.to, relief.seconds)),
        ("longest wait", format!("{:.2} s for a new connection and its commit", relief.longest_wait_seconds)),
        (
            "rows",
            format!("{} of {} acknowledged rows found after the move", relief.rows_found, relief.rows_acknowledged),
        ),
        ("shrink", format!("back at {} ACU {shrink_seconds:.1} s after the load ended", growth.from_acu)),
        ("billed", format!("{acu_seconds:.0} ACU-seconds, against {acu_seconds_at_maximum:.0} at each maximum")),
        (
            "bounds",
            if measured.bounds_enforced { "enforced by cgroups" } else { "NOT enforced; see `tidepool doctor`" }.into(),
        ),
    ])
}
