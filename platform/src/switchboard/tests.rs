use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener};
use std::sync::atomic::{AtomicU8, Ordering};
use std::thread::{self, JoinHandle};

use tidepool_model::protocol::switchboard::Want;

use super::*;
use crate::frames::{FrameReader, FrameWriter};

const SECRET: &str = "the secret of the cluster";
const PATIENCE: Duration = Duration::from_secs(60);

fn request() -> Request {
    let (cluster, instance) = ("c_1".parse().unwrap(), "the-writer".parse().unwrap());
    Request { cluster, secret: SECRET.into(), instance, want: Want::Snapshot }
}

/// At an address of its own, since `dial` remembers those that have failed.
fn listen() -> (TcpListener, SocketAddr) {
    static TAKEN: AtomicU8 = AtomicU8::new(1);
    let own = [127, 76, std::process::id().to_le_bytes()[0], TAKEN.fetch_add(1, Ordering::Relaxed)];
    let listener = TcpListener::bind(SocketAddr::from((own, 0))).unwrap();
    let address = listener.local_addr().unwrap();
    (listener, address)
}

fn key_for(secret: &str) -> Key {
    Key::of_gateway(&secret::hash(secret)).unwrap()
}

/// It serves the callers that have its key, one after another.
fn gateway(secret: &str, answer: Answer, then: impl Fn(&Line) + Send + 'static) -> SocketAddr {
    let ((listener, address), key) = (listen(), key_for(secret));
    thread::spawn(move || {
        for line in listener.incoming().filter_map(|socket| Line::accept(socket.ok()?, &key, PATIENCE).ok()) {
            assert_eq!(receive::<Request>(&line).unwrap(), request());
            send(&line, &answer).unwrap();
            then(&line);
        }
    });
    address
}

fn saying(words: &'static str) -> SocketAddr {
    gateway(SECRET, Answer::Connected, move |mut line| line.write_all(words.as_bytes()).unwrap())
}

fn connected(addresses: &[SocketAddr]) -> Line {
    dial(addresses, &request(), PATIENCE).unwrap().unwrap()
}

/// Passes one connection on, but only `most` bytes of the way back. Gives all that it passed.
fn recorder(to: SocketAddr, most: u64) -> (SocketAddr, JoinHandle<Vec<u8>>) {
    fn pass(from: &TcpStream, mut to: &TcpStream, most: u64) -> Vec<u8> {
        let (mut from, mut seen, mut piece) = (from.take(most), Vec::new(), [0; 4096]);
        while let Ok(count @ 1..) = from.read(&mut piece)
            && to.write_all(&piece[..count]).is_ok()
        {
            seen.extend(&piece[..count]);
        }
        to.shutdown(Shutdown::Write).ok();
        seen
    }
    let (listener, address) = listen();
    let record = move || {
        let (near, far) = (listener.accept().unwrap().0, TcpStream::connect(to).unwrap());
        thread::scope(|scope| {
            let there = scope.spawn(|| pass(&near, &far, u64::MAX));
            [pass(&far, &near, most), there.join().unwrap()].concat()
        })
    };
    (address, thread::spawn(record))
}

#[test]
fn a_recorded_call_shows_only_the_clusters_id() {
    let (address, recording) = recorder(saying("the tenant's rows"), u64::MAX);
    assert_eq!(io::read_to_string(connected(&[address])).unwrap(), "the tenant's rows");
    let recording = recording.join().unwrap();
    let shows = |text: &str| recording.windows(text.len()).any(|it| it == text.as_bytes());
    assert!(shows("c_1"));
    for hidden in [SECRET, &secret::hash(SECRET), "the-writer", "snapshot", "connected", "the tenant's rows"] {
        assert!(!shows(hidden), "{hidden}");
    }
}

#[test]
fn a_gateway_with_another_secret_is_not_spoken_to() {
    let other = gateway("another", Answer::Connected, |_| {});
    let error = dial(&[other], &request(), PATIENCE).unwrap_err().to_string();
    assert!(error.contains("no cluster with this id and secret") && error.contains(&other.to_string()), "{error}");
}

#[test]
fn a_plain_caller_and_one_with_the_other_hops_key_are_not_accepted() {
    let plain = |socket| send(socket, &request()).unwrap();
    let of_the_other_hop = |socket| {
        let tls = Key::of_gateway(SECRET).unwrap().calling(&request().cluster).unwrap();
        assert!(key::is_mismatch(&Line::open(socket, tls, PATIENCE).unwrap_err()));
    };
    for call in [plain, of_the_other_hop] as [fn(TcpStream); 2] {
        let (listener, address) = listen();
        let caller = thread::spawn(move || call(TcpStream::connect(address).unwrap()));
        assert!(Line::accept(listener.accept().unwrap().0, &Key::of_manager(SECRET).unwrap(), PATIENCE).is_err());
        caller.join().unwrap();
    }
}

#[test]
fn a_caller_must_prove_the_key_too() {
    let (ours, theirs) = (key_for(SECRET), key_for("a guess"));
    for (shown, signing) in [(&theirs, &theirs), (&ours, &theirs)] {
        let ((listener, address), tls) = (listen(), ours.calling_as(shown, signing));
        let caller = thread::spawn(move || Line::open(TcpStream::connect(address).unwrap(), tls, PATIENCE).unwrap());
        let error = Line::accept(listener.accept().unwrap().0, &ours, PATIENCE).unwrap_err();
        assert!(error.to_string().contains("invalid peer certificate"), "{error}");
        caller.join().unwrap();
    }
}

#[test]
fn it_gets_past_gateways_that_are_dead_hang_or_refuse_and_then_tries_them_last() {
    let (dead, (_never_accepting, hanging)) = (listen().1, listen());
    let refusing = gateway(SECRET, Answer::Refused("no way there".into()), |_| {});
    let (stale, working) = (gateway("another", Answer::Connected, |_| {}), saying("here"));
    let all = [dead, hanging, refusing, stale, working];
    assert_eq!(io::read_to_string(connected(&all)).unwrap(), "here");
    assert_eq!(best_first(&all), [working, dead, hanging, refusing, stale]);

    let error = dial(&[dead, refusing], &request(), PATIENCE).unwrap_err().to_string();
    assert!(error.contains(&dead.to_string()) && error.ends_with("; no way there"), "{error}");
    assert!(dial(&[dead, gateway(SECRET, Answer::Paused, |_| {})], &request(), PATIENCE).unwrap().is_none());
}

#[test]
fn a_copy_arrives_whole_or_is_known_to_be_cut_or_stalled() {
    let rows = "tide".repeat(100_000);
    let sent = rows.clone();
    let sending = gateway(SECRET, Answer::Connected, move |line| {
        let mut out = FrameWriter::new(line);
        let outcome = out.write_all(sent.as_bytes());
        out.finish(outcome).ok();
    });
    let read = |line| io::read_to_string(FrameReader::new(line)).map_err(|error| error.to_string());
    assert!(read(connected(&[sending])) == Ok(rows));
    assert_eq!(read(connected(&[recorder(sending, 50_000).0])).unwrap_err(), "the copy was cut short");

    let stalled = connected(&[gateway(SECRET, Answer::Connected, |line| drop(io::read_to_string(line)))]);
    stalled.set_patience(Some(Duration::from_millis(10)), PATIENCE).unwrap();
    assert_eq!(read(stalled).unwrap_err(), "the copy has stalled");
}

#[test]
fn one_thread_reads_while_another_writes_and_a_cut_ends_the_read() {
    let echoing = gateway(SECRET, Answer::Connected, |line| drop(io::copy(&mut &*line, &mut &*line)));
    // More than the sockets hold.
    let (line, sent) = (connected(&[echoing]), "tide".repeat(6 << 20));
    thread::scope(|scope| {
        scope.spawn(|| (&line).write_all(sent.as_bytes()).unwrap());
        assert!(io::read_to_string((&line).take(sent.len() as u64)).unwrap() == sent);
        let waiting = scope.spawn(|| io::read_to_string(&line).unwrap());
        line.cut();
        assert_eq!(waiting.join().unwrap(), "");
    });
}
