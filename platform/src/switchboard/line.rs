//! A blocking TLS connection that one thread can read while another writes, which rustls's own stream cannot do.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use rustls::{Connection, ServerConnection};

use super::Key;
use crate::lock;

const PIECE: usize = 32 << 10;

/// It ends as TCP does, whether the other end closed it or was cut off. What must arrive whole goes in `frames`.
#[derive(Debug)]
pub struct Line {
    socket: TcpStream,
    /// Never held while the socket is waited for.
    tls: Mutex<Connection>,
    incoming: Mutex<BufReader<TcpStream>>,
    /// Held until they are sent, so that records keep their order.
    outgoing: Mutex<Vec<u8>>,
}

impl Line {
    /// Succeeds once the caller has shown that it has `key`, which it must within `patience`.
    pub fn accept(socket: TcpStream, key: &Key, patience: Duration) -> io::Result<Self> {
        Self::open(socket, ServerConnection::new(key.server()?).map_err(io::Error::other)?, patience)
    }

    pub(super) fn open(socket: TcpStream, tls: impl Into<Connection>, patience: Duration) -> io::Result<Self> {
        socket.set_nodelay(true)?;
        let incoming = Mutex::new(BufReader::with_capacity(PIECE, socket.try_clone()?));
        let line = Self { socket, tls: Mutex::new(tls.into()), incoming, outgoing: Mutex::default() };
        let began = Instant::now();
        while lock(&line.tls).is_handshaking() {
            let left = patience.checked_sub(began.elapsed()).filter(|left| !left.is_zero());
            line.set_patience(Some(left.ok_or(io::ErrorKind::TimedOut)?), patience)?;
            line.give_out(&[])?;
            match line.take_in() {
                Ok(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
                Err(error) if error.kind() != io::ErrorKind::Interrupted => return Err(error),
                _ => {}
            }
        }
        line.give_out(&[])?;
        line.set_patience(Some(patience), patience).map(|()| line)
    }

    /// For each read, and each write. Without one a read waits until the line ends.
    pub fn set_patience(&self, reading: Option<Duration>, writing: Duration) -> io::Result<()> {
        self.socket.set_read_timeout(reading).and(self.socket.set_write_timeout(Some(writing)))
    }

    /// Also ends the reads and writes that other threads are waiting in.
    pub fn cut(&self) {
        self.socket.shutdown(Shutdown::Both).ok();
    }

    /// Waits for the other end. Gives how much was taken, which is nothing once it has ended.
    fn take_in(&self) -> io::Result<usize> {
        let mut incoming = lock(&self.incoming);
        if incoming.fill_buf()?.is_empty() {
            return Ok(0);
        }
        let mut tls = lock(&self.tls);
        let count = tls.read_tls(&mut *incoming)?;
        tls.process_new_packets().map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))?;
        Ok(count)
    }

    /// Sends what TLS itself has to say, and as much of `bytes` as it gives the count of.
    fn give_out(&self, bytes: &[u8]) -> io::Result<usize> {
        let (mut outgoing, mut tls) = (lock(&self.outgoing), lock(&self.tls));
        let count = tls.writer().write(bytes)?;
        outgoing.clear();
        while tls.wants_write() {
            tls.write_tls(&mut *outgoing)?;
        }
        drop(tls);
        (&self.socket).write_all(&outgoing).map(|()| count)
    }
}

impl Read for &Line {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            match lock(&self.tls).reader().read(buffer) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                settled => return settled,
            }
            if self.take_in()? == 0 {
                return Ok(0);
            }
        }
    }
}

impl Write for &Line {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.give_out(&bytes[..bytes.len().min(PIECE)])
    }

    /// No write leaves anything behind.
    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Read for Line {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        (&*self).read(buffer)
    }
}

impl Write for Line {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        (&*self).write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        (&*self).flush()
    }
}
