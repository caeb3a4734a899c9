use std::time::Duration;

use tidepool_platform::process::ProcessIdentity;
use tidepool_platform::state_dir::StateDir;
use tokio::net::UnixStream;
use tokio::process::Command;

use super::rig::*;
use crate::handover::{Predecessor, Successor};

async fn offer(rig: &Rig, successor: Successor) {
    assert!(rig.process.as_ref().unwrap().upgrades.send(successor).await.is_ok());
}

fn shell(script: &str) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", script, "sh"]);
    command
}

#[tokio::test]
async fn every_listener_and_the_lock_pass_on_without_the_fleet_manager() {
    let mut rig = Rig::with_writer().await;
    // More than one message holds. They are below the ports that the kernel picks.
    let copy =
        |port| Route { cluster: format!("c_{port}").parse().unwrap(), port, reader_port: None, ..rig.route.clone() };
    rig.publish_routes((9000..9260).map(copy).chain([rig.route.clone()]).collect()).await;
    let (before, mut session) = (rig.report(), greeted(rig.writer_port().await, "w0").await);
    rig.world().fleet_is_down = true;

    let old = rig.upgrade().await;
    assert_echoes(&mut session).await;
    assert!(!old.is_finished());
    drop(session);
    eventually("the old one to end", async || old.is_finished()).await;
    old.await.unwrap();

    rig.world().report = None;
    eventually("a report", async || rig.world().report.is_some()).await;
    assert_eq!(rig.report(), before);
    greeted(TcpStream::connect((rig.settings.gateway.bind, 9259)).await.unwrap(), "w0").await;
    rig.wait_for_metric("endpoints ").await;
    assert!(StateDir::open(rig.dir.path()).unwrap_err().to_string().contains("is in use"));
}

#[tokio::test]
async fn the_old_process_sees_its_connections_through_a_promotion() {
    let mut rig = Rig::with_writer().await;
    let writing = greeted(rig.writer_port().await, "w0").await;
    rig.route.holds = true;
    rig.publish().await;
    let held = rig.writer_port().await;
    rig.wait_for_gauge("held", 1).await;

    let old = rig.upgrade().await;
    rig.route.targets.clear();
    rig.set("r1", running("r1", Service::Writes).await);
    (rig.route.holds, rig.route.writer) = (false, id("r1"));
    rig.publish().await;
    assert_eq!(hear_all(writing).await, "");
    greeted(held, "r1").await;
    eventually("the old one to end", async || old.is_finished()).await;
}

#[tokio::test]
async fn draining_has_a_deadline() {
    let mut rig = Rig::with_writer().await;
    rig.settings.gateway.drain_deadline = Span::seconds(1);
    rig.upgrade().await;
    let _session = greeted(rig.writer_port().await, "w0").await;
    let old = rig.upgrade().await;
    eventually("the old one to end", async || old.is_finished()).await;
    old.await.unwrap();
}

#[tokio::test]
async fn it_carries_on_after_a_program_that_fails_talks_or_hangs() {
    let mut rig = Rig::with_writer().await;
    for script in ["exit 3", "echo usage: another program"] {
        offer(&rig, Successor::spawn(shell(script)).unwrap()).await;
    }
    let (mut hangs, note) = (shell(r#"echo $$ > "$1"; exec sleep 600"#), rig.dir.path().join("pid"));
    hangs.arg(&note);
    let mut hanging = Successor::spawn(hangs).unwrap();
    let pid = || std::fs::read_to_string(&note).ok()?.trim().parse().ok();
    eventually("it to start", async || pid().is_some()).await;
    hanging.patience = Duration::from_millis(100);
    offer(&rig, hanging).await;
    eventually("it to be killed", async || pid().and_then(ProcessIdentity::of).is_none()).await;

    // This one takes everything first.
    let (ours, theirs) = UnixStream::pair().unwrap();
    offer(&rig, Successor::new(ours, None)).await;
    Predecessor(theirs).inherit(rig.dir.path()).await.unwrap();
    rig.wait_for_metric("failed_upgrades_total 4\n").await;

    rig.set("r1", running("r1", Service::Reads).await);
    rig.publish().await;
    greeted(rig.reader_port().await, "r1").await;
    assert!(StateDir::open(rig.dir.path()).is_err());
}
