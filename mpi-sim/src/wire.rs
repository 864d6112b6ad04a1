//! The pipes between `keel sim` and one rank's process. The two speak strictly in turn.

use crate::rank::turn::{Briefing, Debriefing, Examination, Setup};
use crate::tray::Tray;
use fabric_sim::{Notice, Place};
use nix::poll::{PollFd, PollFlags, ppoll};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use std::io::{self, ErrorKind, PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Duration;

/// `ORDERS:REPLIES:INODE`: the two descriptors, and the first one's inode, so that a rank's own
/// children do not take other descriptors of those numbers for them.
pub(crate) const PIPES_VARIABLE: &str = "KEEL_INTERNAL_SIMULATOR";
/// The descriptor of the [`Tray`].
pub(crate) const TRAY_VARIABLE: &str = "KEEL_INTERNAL_TRAY";
/// How often the end that does not block looks up from a silent process.
pub(crate) const LOOK_EVERY: Duration = Duration::from_millis(200);
pub(crate) const VERSION: &str = env!("CARGO_PKG_VERSION");

const HEADER: usize = size_of::<u32>();
const LONGEST: usize = 1 << 30;
const LEAST_READ: usize = 2 << 10;

/// A process's first word, from `MPI_Init`. Its form must never change.
#[derive(Serialize, Deserialize)]
pub(crate) struct Hello {
    pub version: String,
    pub pid: u32,
    /// It has one thread, so a copy of it can stand for it.
    pub can_fork: bool,
    /// More than one thread may come to use MPI.
    pub is_threaded: bool,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Manner {
    /// A copy runs the job, and the process waits for the next.
    pub forks: bool,
    /// The rank is trusted to come back to MPI, which saves starting the thread that watches it.
    pub is_trusted: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Order {
    /// The first turn.
    Start {
        setup: Arc<Setup>,
        rank: u32,
        manner: Manner,
        briefing: Briefing,
    },
    Resume(Briefing),
    Help(Briefing),
    Read {
        unread: Vec<Notice>,
        place: Place,
        len: usize,
    },
    Examine,
    /// The job has ended. With `trap`, a debugger is to stop the rank first.
    Quit {
        trap: bool,
    },
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Reply {
    Turn(Debriefing),
    Bytes(Option<ByteBuf>),
    Examined(Option<Box<Examination>>),
    /// The copy has ended, with this wait status.
    Ended(i32),
}

pub(crate) struct Wire {
    reader: PipeReader,
    writer: PipeWriter,
    tray: Option<Tray>,
    outgoing: Vec<u8>,
    incoming: Vec<u8>,
    filled: usize,
}

/// Where the pipes do not block, it is asked each [`LOOK_EVERY`] of silence whether to go on.
type Idle<'a> = &'a mut dyn FnMut() -> io::Result<()>;

impl Wire {
    pub fn new(reader: PipeReader, writer: PipeWriter, tray: Option<Tray>) -> Self {
        Self { reader, writer, tray, outgoing: Vec::new(), incoming: Vec::new(), filled: 0 }
    }

    pub fn send(&mut self, message: &impl Serialize, idle: Idle<'_>) -> io::Result<()> {
        self.encode(message)?;
        self.write_out(idle)
    }

    /// Sends an order, and returns its reply.
    pub fn ask(&mut self, order: &Order, idle: Idle<'_>) -> io::Result<Reply> {
        self.tray.iter_mut().for_each(Tray::watch);
        self.send(order, idle)?;
        self.outgoing.clear();
        if self.tray.as_mut().is_some_and(|tray| tray.collect(&mut self.outgoing)) {
            return postcard::from_bytes(&self.outgoing).map_err(|_| ErrorKind::InvalidData.into());
        }
        self.receive(idle)
    }

    pub fn answer(&mut self, reply: &Reply) -> io::Result<()> {
        self.encode(reply)?;
        let is_left = self.tray.as_ref().is_some_and(|tray| tray.leave(&self.outgoing[HEADER..]));
        if is_left { Ok(()) } else { self.write_out(&mut || Ok(())) }
    }

    fn encode(&mut self, message: &impl Serialize) -> io::Result<()> {
        let mut bytes = std::mem::take(&mut self.outgoing);
        bytes.clear();
        bytes.extend([0; HEADER]);
        self.outgoing = postcard::to_extend(message, bytes).map_err(io::Error::other)?;
        let len = (self.outgoing.len() - HEADER) as u32;
        self.outgoing[..HEADER].copy_from_slice(&len.to_le_bytes());
        Ok(())
    }

    fn write_out(&mut self, idle: Idle<'_>) -> io::Result<()> {
        let mut rest = &self.outgoing[..];
        while !rest.is_empty() {
            match self.writer.write(rest) {
                Ok(len) => rest = &rest[len..],
                Err(error) => wait(error, self.writer.as_fd(), PollFlags::POLLOUT, idle)?,
            }
        }
        Ok(())
    }

    pub fn receive<T: DeserializeOwned>(&mut self, idle: Idle<'_>) -> io::Result<T> {
        loop {
            let header = self.incoming[..self.filled].first_chunk();
            let end = HEADER + header.map_or(0, |header| u32::from_le_bytes(*header) as usize);
            if end > LONGEST {
                return Err(ErrorKind::InvalidData.into());
            } else if self.filled >= end {
                let message = postcard::from_bytes(&self.incoming[HEADER..end]);
                self.incoming.copy_within(end..self.filled, 0);
                self.filled -= end;
                return message.map_err(|_| ErrorKind::InvalidData.into());
            }
            self.incoming.resize(self.incoming.len().max(end).max(LEAST_READ), 0);
            match self.reader.read(&mut self.incoming[self.filled..]) {
                Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
                Ok(len) => self.filled += len,
                Err(error) => wait(error, self.reader.as_fd(), PollFlags::POLLIN, idle)?,
            }
        }
    }
}

/// Returns once what failed with `error` is worth trying again.
fn wait(error: io::Error, pipe: BorrowedFd, event: PollFlags, idle: Idle<'_>) -> io::Result<()> {
    match error.kind() {
        ErrorKind::Interrupted => Ok(()),
        ErrorKind::WouldBlock => {
            match ppoll(&mut [PollFd::new(pipe, event)], Some(LOOK_EVERY.into()), None) {
                Ok(0) => idle(),
                _ => Ok(()),
            }
        }
        _ => Err(error),
    }
}
