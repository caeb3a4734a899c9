//! A port on loopback that leads to the cluster's writer, wherever and whichever that is. A reader's engine
//! replicates from it, and so needs no new settings when the writer moves, wakes or is replaced.

use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};
use std::{io, thread};

use tidepool_model::protocol::charter::Duty;
use tidepool_model::protocol::switchboard::Want;
use tidepool_platform::{lock, switchboard};

use crate::board::Board;

const MOST_PIPES: usize = 4;
/// Shorter than an engine waits for its writer's greeting.
const DIAL_FOR: Duration = Duration::from_secs(5);
const DIAL_EVERY: Duration = Duration::from_millis(100);

#[derive(Clone, Default)]
pub(crate) struct Relay(Arc<Mutex<Vec<Weak<TcpStream>>>>);

impl Relay {
    pub fn listen(board: Arc<Board>, listener: TcpListener) -> io::Result<Self> {
        let relay = Self::default();
        let shared = relay.clone();
        super::serve("relay", listener, MOST_PIPES, move |engine| shared.pipe(&board, &engine)).map(|()| relay)
    }

    /// The engine then connects again, and reaches the present writer.
    pub fn cut(&self) {
        for pipe in lock(&self.0).drain(..).filter_map(|pipe| pipe.upgrade()) {
            pipe.shutdown(Shutdown::Both).ok();
        }
    }

    fn pipe(&self, board: &Board, engine: &TcpStream) -> io::Result<()> {
        let writer = self.dial(board)?;
        engine.set_nodelay(true)?;
        writer.set_read_timeout(None)?;
        let pass = |mut from: &TcpStream, mut to: &TcpStream| {
            io::copy(&mut from, &mut to).ok();
            to.shutdown(Shutdown::Both).ok();
        };
        thread::scope(|scope| {
            let back = thread::Builder::new().name("relay".into()).spawn_scoped(scope, || pass(engine, &writer));
            back.map(|_| pass(&writer, engine))
        })
    }

    fn dial(&self, board: &Board) -> io::Result<Arc<TcpStream>> {
        let began = Instant::now();
        while began.elapsed() < DIAL_FOR {
            let terms = board.terms();
            if terms.charter.duty != Duty::Follow {
                break;
            }
            match switchboard::dial(terms.charter.switchboard, &terms.ask_writer(Want::Engine), DIAL_FOR) {
                Ok(Some(stream)) => {
                    let (stream, mut pipes) = (Arc::new(stream), lock(&self.0));
                    // Under the lock, so that no cut is missed.
                    if board.charter().writer == terms.charter.writer {
                        pipes.retain(|pipe| pipe.strong_count() > 0);
                        pipes.push(Arc::downgrade(&stream));
                        return Ok(stream);
                    }
                }
                Ok(None) | Err(_) => thread::sleep(DIAL_EVERY),
            }
        }
        Err(io::Error::other("there is no writer to replicate from"))
    }
}
