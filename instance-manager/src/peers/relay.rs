//! A port on loopback that leads to the cluster's writer, wherever and whichever that is. A reader's engine
//! replicates from it, and so needs no new settings when the writer moves, wakes or is replaced.

use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};
use std::{io, thread};

use tidepool_model::protocol::charter::Duty;
use tidepool_model::protocol::switchboard::Want;
use tidepool_platform::lock;
use tidepool_platform::switchboard::Line;

use crate::board::Board;

const MOST_PIPES: usize = 4;
/// Shorter than an engine waits for its writer's greeting.
const DIAL_FOR: Duration = Duration::from_secs(5);
const DIAL_EVERY: Duration = Duration::from_millis(100);

#[derive(Clone, Default)]
pub(crate) struct Relay(Arc<Mutex<Vec<Weak<Line>>>>);

impl Relay {
    pub fn listen(board: Arc<Board>, listener: TcpListener) -> io::Result<Self> {
        let relay = Self::default();
        let shared = relay.clone();
        let pipe = move |engine: TcpStream| super::join(&engine, &*shared.dial(&board)?, DIAL_FOR);
        super::serve("relay", listener, MOST_PIPES, pipe).map(|()| relay)
    }

    /// The engine then connects again, and reaches the present writer.
    pub fn cut(&self) {
        lock(&self.0).drain(..).filter_map(|pipe| pipe.upgrade()).for_each(|pipe| pipe.cut());
    }

    fn dial(&self, board: &Board) -> io::Result<Arc<Line>> {
        let began = Instant::now();
        while began.elapsed() < DIAL_FOR {
            let charter = board.charter();
            if charter.duty != Duty::Follow {
                break;
            }
            match super::dial_writer(&charter, Want::Engine, DIAL_FOR) {
                Ok(Some(line)) => {
                    let (line, mut pipes) = (Arc::new(line), lock(&self.0));
                    // Under the lock, so that no cut is missed.
                    if board.charter().writer == charter.writer {
                        pipes.retain(|pipe| pipe.strong_count() > 0);
                        pipes.push(Arc::downgrade(&line));
                        return Ok(line);
                    }
                }
                Ok(None) | Err(_) => thread::sleep(DIAL_EVERY),
            }
        }
        Err(io::Error::other("there is no writer to replicate from"))
    }
}
