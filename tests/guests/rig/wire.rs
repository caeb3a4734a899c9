//! Records the frames that pass one device of a test's own network.

use std::io::Read;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::Duration;

use socket2::{Domain, Protocol, SockFilter, Socket, Type};
use tidepool_network::Namespace;

const EVERY_PROTOCOL: u16 = 3;

pub struct Sniffer {
    ended: Arc<AtomicBool>,
    thread: JoinHandle<Vec<Vec<u8>>>,
}

impl Sniffer {
    pub fn start(namespace: &Namespace, device: &str) -> Self {
        let open = || {
            let socket =
                Socket::new(Domain::PACKET, Type::RAW, Some(Protocol::from(i32::from(EVERY_PROTOCOL.to_be()))))?;
            // Loads the device's index, and keeps the whole frame if it is this one's.
            let index = nix::net::if_::if_nametoindex(device)?;
            let program = [(0x20, 0, 0, 0xffff_f008), (0x15, 0, 1, index), (0x06, 0, 0, u32::MAX), (0x06, 0, 0, 0)];
            socket.attach_filter(&program.map(|(code, yes, no, value)| SockFilter::new(code, yes, no, value)))?;
            socket.set_recv_buffer_size(8 << 20)?;
            socket.set_read_timeout(Some(Duration::from_millis(50))).map(|()| socket)
        };
        let (mut socket, ended) = (namespace.inside(open).unwrap(), Arc::new(AtomicBool::new(false)));
        let told = ended.clone();
        let thread = std::thread::spawn(move || {
            let (mut frames, mut buffer) = (Vec::new(), vec![0; 1 << 17]);
            while !told.load(Ordering::Relaxed) {
                frames.extend(socket.read(&mut buffer).map(|length| buffer[..length].to_vec()));
            }
            frames
        });
        Self { ended, thread }
    }

    pub fn frames(self) -> Vec<Vec<u8>> {
        self.ended.store(true, Ordering::Relaxed);
        self.thread.join().unwrap()
    }
}
