//! How a running gateway passes its lock and its listeners to a new process.
//!
//! The new one says `HELLO`. The old one stores its state, and sends a count and then that many descriptors, the lock's
//! first. Both accept on the same sockets until the new one says `SERVING`, so no connection is refused, and up to then
//! the old one can carry on alone. Two releases speak this to each other: change `HELLO` with it.

use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags, recvmsg, sendmsg,
};
use tidepool_platform::Doing;
use tidepool_platform::state_dir::StateDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt, Interest};
use tokio::net::UnixStream;
use tokio::process::{Child, Command};
use tokio::time::timeout;

use crate::accepting::Spare;

/// Set for a process whose standard output leads to the gateway that it replaces.
const MARK: &str = "TIDEPOOL_HANDOVER";
const HELLO: &[u8] = b"tidepool gateway handover 1\n";
const SERVING: &[u8] = b"serving\n";
/// The kernel takes 253.
const MOST_IN_A_MESSAGE: usize = 250;
const CONTROL_BYTES: usize = rustix::cmsg_space!(ScmRights(MOST_IN_A_MESSAGE));
/// For each of the new process's two lines.
const PATIENCE: Duration = Duration::from_secs(20);
/// For the status of a process that has closed its end.
const EXIT_WITHIN: Duration = Duration::from_secs(1);

/// The new process's end.
pub struct Predecessor(pub UnixStream);

impl Predecessor {
    pub fn of_this_process() -> io::Result<Option<Self>> {
        let connect = |_| {
            let channel = std::os::unix::net::UnixStream::from(io::stdout().as_fd().try_clone_to_owned()?);
            channel.local_addr().and_then(|_| channel.set_nonblocking(true))?;
            UnixStream::from_std(channel).map(Self)
        };
        std::env::var_os(MARK).map(connect).transpose().doing(format!("take over from a gateway, as {MARK} asks"))
    }

    pub async fn inherit(&mut self, dir: &Path) -> io::Result<(StateDir, Spare)> {
        let mut received = self.receive().await.doing("take over from the running gateway")?.into_iter();
        let lock = received.next().ok_or_else(|| io::Error::other("the running gateway sent no lock"))?;
        Ok((StateDir::adopt(dir, File::from(lock))?, Spare::inherit(received)?))
    }

    async fn receive(&mut self) -> io::Result<Vec<OwnedFd>> {
        self.0.write_all(HELLO).await?;
        let (count, mut received) = (self.0.read_u64().await?, Vec::new());
        while (received.len() as u64) < count {
            received.extend(self.0.async_io(Interest::READABLE, || receive_some(&self.0)).await?);
        }
        Ok(received)
    }

    pub async fn relieve(mut self) -> io::Result<()> {
        self.0.write_all(SERVING).await.doing("take over from the running gateway")
    }
}

fn receive_some(from: &UnixStream) -> io::Result<Vec<OwnedFd>> {
    let mut space = [MaybeUninit::uninit(); CONTROL_BYTES];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let message = recvmsg(from, &mut [IoSliceMut::new(&mut [0])], &mut control, RecvFlags::CMSG_CLOEXEC)?;
    if message.bytes == 0 {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    if message.flags.contains(ReturnFlags::CTRUNC) {
        return Err(io::Error::other("the limit on open files is too low for its listeners"));
    }
    let rights = control.drain().filter_map(|message| match message {
        RecvAncillaryMessage::ScmRights(rights) => Some(rights),
        _ => None,
    });
    Ok(rights.flatten().collect())
}

fn send_some(to: &UnixStream, descriptors: &[BorrowedFd<'_>]) -> io::Result<usize> {
    let mut space = [MaybeUninit::uninit(); CONTROL_BYTES];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(descriptors));
    Ok(sendmsg(to, &[IoSlice::new(&[0])], &mut control, SendFlags::NOSIGNAL)?)
}

/// The old process's end. Dropping it kills a process that has not taken over.
pub struct Successor {
    channel: UnixStream,
    process: Option<Child>,
    is_serving: bool,
    pub patience: Duration,
}

impl Successor {
    pub fn new(channel: UnixStream, process: Option<Child>) -> Self {
        Self { channel, process, is_serving: false, patience: PATIENCE }
    }

    /// The channel is its standard output, since its input may be a supervisor's lifeline.
    pub fn spawn(mut command: Command) -> io::Result<Self> {
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        let (channel, running) =
            (UnixStream::from_std(ours)?, format!("run {}", command.as_std().get_program().display()));
        let process = command.env(MARK, "1").stdout(Stdio::from(OwnedFd::from(theirs))).spawn().doing(running)?;
        Ok(Self::new(channel, Some(process)))
    }

    pub async fn greeting(&mut self) -> io::Result<()> {
        let outcome = timeout(self.patience, self.expect(HELLO)).await;
        self.explain(outcome.ok()).await
    }

    /// `stored` is the writing of the state, which the new process reads once it has the lock.
    pub async fn bequeath(
        &mut self,
        stored: impl Future<Output = io::Result<()>>,
        descriptors: &[BorrowedFd<'_>],
    ) -> io::Result<()> {
        let patience = self.patience;
        let passing = async {
            stored.await?;
            self.channel.write_u64(descriptors.len() as u64).await?;
            for some in descriptors.chunks(MOST_IN_A_MESSAGE) {
                self.channel.async_io(Interest::WRITABLE, || send_some(&self.channel, some)).await?;
            }
            self.expect(SERVING).await
        };
        let outcome = timeout(patience, passing).await.ok();
        self.is_serving = matches!(outcome, Some(Ok(())));
        self.explain(outcome).await
    }

    /// Returns once its process has ended.
    pub async fn end(&mut self) -> Option<ExitStatus> {
        self.process.as_mut()?.wait().await.ok()
    }

    /// After this it writes nothing more.
    pub async fn dismiss(mut self) {
        if let Some(process) = &mut self.process {
            timeout(self.patience, process.kill()).await.ok();
        }
    }

    async fn expect(&mut self, line: &[u8]) -> io::Result<()> {
        for expected in line {
            if self.channel.read_u8().await? != *expected {
                return Err(io::Error::other("the new program is not a gateway that can take over from this one"));
            }
        }
        Ok(())
    }

    async fn explain(&mut self, outcome: Option<io::Result<()>>) -> io::Result<()> {
        use io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
        match outcome {
            None => Err(io::Error::other(format!("the new process did not answer within {:?}", self.patience))),
            Some(Err(error)) if matches!(error.kind(), BrokenPipe | ConnectionReset | UnexpectedEof) => {
                let status = timeout(EXIT_WITHIN, self.end()).await.ok().flatten();
                Err(status.map_or(error, |status| io::Error::other(format!("the new process ended ({status})"))))
            }
            Some(outcome) => outcome,
        }
    }
}

impl Drop for Successor {
    fn drop(&mut self) {
        if let Some(process) = self.process.as_mut().filter(|_| !self.is_serving) {
            process.start_kill().ok();
        }
    }
}
