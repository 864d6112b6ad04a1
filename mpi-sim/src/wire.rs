//! The pipes between `keel sim` and one rank's process. The two speak strictly in turn.
//!
//! A message is a head and then a tail of items: notices after a request, and commands after a
//! reply. They are read into lists that are used again, so most turns allocate nothing.

use crate::races::Located;
use crate::rank::turn::{Examination, Setup, TurnInput, TurnOutput, World};
use crate::reply_slot::ReplySlot;
use fabric_sim::{Command, Notice, Place};
use mpi_core::report::Check;
use mpi_runtime::variables::{Question, Variable};
use nix::poll::{PollFd, PollFlags, ppoll};
use postcard::ser_flavors::Flavor;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use std::io::{self, ErrorKind, PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Duration;

/// `REQUESTS:REPLIES:INODE`: the two descriptors, and the first one's inode, so that a rank's own
/// children do not take other descriptors of those numbers for them.
pub(crate) const PIPES_VARIABLE: &str = "KEEL_INTERNAL_SIMULATOR";
/// The descriptor of the [`ReplySlot`].
pub(crate) const REPLY_SLOT_VARIABLE: &str = "KEEL_INTERNAL_REPLY_SLOT";
/// How often the end that does not block looks up from a silent process.
pub(crate) const LOOK_EVERY: Duration = Duration::from_millis(200);
pub(crate) const VERSION: &str =
    concat!(env!("CARGO_PKG_VERSION"), " (protocol ", env!("FINGERPRINT"), ")");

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
pub(crate) struct StartMode {
    /// A copy runs the job, and the process waits for the next.
    pub forks: bool,
    /// The rank is trusted to come back to MPI, which saves starting the thread that watches it.
    pub is_trusted: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Request {
    /// The first turn.
    Start {
        setup: Arc<Setup>,
        /// Unless it is the first.
        world: Option<Arc<World>>,
        rank: u32,
        mode: StartMode,
        input: TurnInput,
    },
    Resume(TurnInput),
    Progress(TurnInput),
    Read {
        place: Place,
        len: usize,
    },
    Examine,
    /// A call site of the witness's, for a finding of this check.
    Locate(Check, u64),
    Answer(Vec<Variable>),
    /// The job has ended. With `trap`, a debugger is to stop the rank first.
    Quit {
        trap: bool,
    },
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Reply {
    Turn(TurnOutput),
    Bytes(Option<ByteBuf>),
    Examined(Option<Box<Examination>>),
    Located(Box<Located>),
    /// The turn goes on once it is answered.
    Question(Question),
    /// In a run that is recorded in full: the rank has finalized, and now exits or waits.
    Aside,
    /// The copy has ended, with this wait status.
    Ended(i32),
}

pub(crate) struct Wire {
    reader: PipeReader,
    writer: PipeWriter,
    slot: Option<ReplySlot>,
    outgoing: Vec<u8>,
    incoming: Vec<u8>,
    filled: usize,
}

/// Where the pipes do not block, it is asked each [`LOOK_EVERY`] of silence whether to go on.
type Idle<'a> = &'a mut dyn FnMut() -> io::Result<()>;

impl Wire {
    pub fn new(reader: PipeReader, writer: PipeWriter, slot: Option<ReplySlot>) -> Self {
        Self { reader, writer, slot, outgoing: Vec::new(), incoming: Vec::new(), filled: 0 }
    }

    pub fn send(&mut self, message: &impl Serialize, idle: Idle<'_>) -> io::Result<()> {
        self.encode::<()>(message, &[])?;
        self.write_out(idle)
    }

    /// Sends a request with `notices`, and returns its reply, whose tail is added to `commands`.
    #[inline(always)]
    pub fn ask(
        &mut self,
        (request, notices): (&Request, &[Notice]),
        commands: &mut Vec<Command>,
        idle: Idle<'_>,
    ) -> io::Result<Reply> {
        self.slot.iter_mut().for_each(ReplySlot::watch);
        self.encode(request, notices)?;
        self.write_out(idle)?;
        self.outgoing.clear();
        if self.slot.as_mut().is_some_and(|slot| slot.collect(&mut self.outgoing)) {
            return decode(&self.outgoing, commands);
        }
        self.receive_with(commands, idle)
    }

    #[inline(always)]
    pub fn answer(&mut self, reply: &Reply, commands: &[Command]) -> io::Result<()> {
        self.encode(reply, commands)?;
        let is_left = self.slot.as_ref().is_some_and(|slot| slot.leave(&self.outgoing[HEADER..]));
        if is_left { Ok(()) } else { self.write_out(&mut || Ok(())) }
    }

    #[inline(always)]
    fn encode<I: Serialize>(&mut self, head: &impl Serialize, tail: &[I]) -> io::Result<()> {
        self.outgoing.clear();
        self.outgoing.extend([0; HEADER]);
        let mut serializer = postcard::Serializer { output: Appender(&mut self.outgoing) };
        head.serialize(&mut serializer)
            .and_then(|()| tail.iter().try_for_each(|item| item.serialize(&mut serializer)))
            .map_err(io::Error::other)?;
        let len = (self.outgoing.len() - HEADER) as u32;
        self.outgoing[..HEADER].copy_from_slice(&len.to_le_bytes());
        Ok(())
    }

    #[inline(always)]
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

    /// Whether the other end speaks, or ends, within [`LOOK_EVERY`].
    pub fn is_stirring(&self) -> bool {
        let pipe = PollFd::new(self.reader.as_fd(), PollFlags::POLLIN);
        ppoll(&mut [pipe], Some(LOOK_EVERY.into()), None) != Ok(0)
    }

    /// For a message that has no tail.
    pub fn receive<T: DeserializeOwned>(&mut self, idle: Idle<'_>) -> io::Result<T> {
        self.receive_with::<T, Command>(&mut Vec::new(), idle)
    }

    pub fn receive_with<T: DeserializeOwned, I: DeserializeOwned>(
        &mut self,
        tail: &mut Vec<I>,
        idle: Idle<'_>,
    ) -> io::Result<T> {
        loop {
            let header = self.incoming[..self.filled].first_chunk();
            let end = HEADER + header.map_or(0, |header| u32::from_le_bytes(*header) as usize);
            if end > LONGEST {
                return Err(ErrorKind::InvalidData.into());
            } else if self.filled >= end {
                let message = decode(&self.incoming[HEADER..end], tail);
                if self.filled > end {
                    self.incoming.copy_within(end..self.filled, 0);
                }
                self.filled -= end;
                return message;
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

fn decode<T: DeserializeOwned, I: DeserializeOwned>(
    bytes: &[u8],
    tail: &mut Vec<I>,
) -> io::Result<T> {
    let garbled = |_| io::Error::from(ErrorKind::InvalidData);
    let (head, mut rest) = postcard::take_from_bytes(bytes).map_err(garbled)?;
    while !rest.is_empty() {
        let (item, after) = postcard::take_from_bytes(rest).map_err(garbled)?;
        tail.push(item);
        rest = after;
    }
    Ok(head)
}

/// Most pieces are numbers of a byte or two, for which a call to `memcpy` is the dearest part.
struct Appender<'a>(&'a mut Vec<u8>);

impl Flavor for Appender<'_> {
    type Output = ();

    #[inline(always)]
    fn try_push(&mut self, byte: u8) -> postcard::Result<()> {
        self.0.push(byte);
        Ok(())
    }

    #[inline(always)]
    fn try_extend(&mut self, bytes: &[u8]) -> postcard::Result<()> {
        match bytes.len() {
            ..=10 => bytes.iter().for_each(|byte| self.0.push(*byte)),
            _ => self.0.extend_from_slice(bytes),
        }
        Ok(())
    }

    fn finalize(self) -> postcard::Result<()> {
        Ok(())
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
