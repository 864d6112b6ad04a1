//! The pipes between `keel sim` and one rank's process. The two speak strictly in turn.
//!
//! A message is a head and then a tail of items: notices after a request, and commands after a
//! reply. They are read into lists that are used again, so most turns allocate nothing. The
//! system calls are made in line: after a change of process, each page of code is slow to reach.

use crate::races::Located;
use crate::rank::turn::{Examination, Setup, TurnInput, TurnOutput, World};
use crate::reply_slot::ReplySlot;
use fabric_sim::{Command, Notice, Place};
use fabric_trait::hint::out_of_line;
use mpi_core::report::Check;
use mpi_runtime::variables::{Question, Variable};
use nix::poll::{PollFd, PollFlags, ppoll};
use postcard::ser_flavors::Flavor;
use rustix::io::Errno;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use std::io::{self, ErrorKind, PipeReader, PipeWriter};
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
const LEAST_ROOM: usize = 1 << 10;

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
    collected: Vec<u8>,
    incoming: Vec<u8>,
    filled: usize,
}

/// Where the pipes do not block, it is asked each [`LOOK_EVERY`] of silence whether to go on.
type Idle<'a> = &'a mut dyn FnMut() -> io::Result<()>;

impl Wire {
    pub fn new(reader: PipeReader, writer: PipeWriter, slot: Option<ReplySlot>) -> Self {
        let (outgoing, collected, incoming) = Default::default();
        Self { reader, writer, slot, outgoing, collected, incoming, filled: 0 }
    }

    pub fn send(&mut self, message: &impl Serialize, idle: Idle<'_>) -> io::Result<()> {
        let len = self.encode::<()>(message, &[])?;
        self.write_out(len, idle)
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
        let len = self.encode(request, notices)?;
        self.write_out(len, idle)?;
        self.collected.clear();
        if self.slot.as_mut().is_some_and(|slot| slot.collect(&mut self.collected)) {
            return decode(&self.collected, commands);
        }
        self.receive_with(commands, idle)
    }

    #[inline(always)]
    pub fn answer(&mut self, reply: &Reply, commands: &[Command]) -> io::Result<()> {
        let len = self.encode(reply, commands)?;
        match &self.slot {
            Some(slot) if slot.leave(&self.outgoing[HEADER..len]) => Ok(()),
            _ => self.write_out(len, &mut || Ok(())),
        }
    }

    /// Returns how much of `outgoing` the message fills.
    #[inline(always)]
    fn encode<I: Serialize>(&mut self, head: &impl Serialize, tail: &[I]) -> io::Result<usize> {
        loop {
            let output = Filler { room: &mut self.outgoing, filled: HEADER };
            let mut serializer = postcard::Serializer { output };
            let mut outcome = head.serialize(&mut serializer);
            for item in tail {
                outcome = outcome.and_then(|()| item.serialize(&mut serializer));
            }
            let len = serializer.output.filled;
            match outcome {
                Ok(()) => {
                    self.outgoing[..HEADER].copy_from_slice(&((len - HEADER) as u32).to_le_bytes());
                    return Ok(len);
                }
                Err(_) if len > self.outgoing.len() => out_of_line(|| {
                    self.outgoing.resize((len + LEAST_ROOM).max(2 * self.outgoing.len()), 0);
                }),
                Err(error) => return Err(io::Error::other(error)),
            }
        }
    }

    #[inline(always)]
    fn write_out(&mut self, len: usize, idle: Idle<'_>) -> io::Result<()> {
        let mut rest = &self.outgoing[..len];
        while !rest.is_empty() {
            match rustix::io::write(&self.writer, rest) {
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
            match rustix::io::read(&self.reader, &mut self.incoming[self.filled..]) {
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

/// Most pieces are numbers of one byte, for which a call to `memcpy` is the dearest part.
struct Filler<'a> {
    room: &'a mut [u8],
    /// It also counts the piece that did not fit.
    filled: usize,
}

impl Flavor for Filler<'_> {
    type Output = ();

    #[inline(always)]
    fn try_push(&mut self, byte: u8) -> postcard::Result<()> {
        self.try_extend(&[byte])
    }

    #[inline(always)]
    fn try_extend(&mut self, bytes: &[u8]) -> postcard::Result<()> {
        let place = self.filled..self.filled + bytes.len();
        self.filled = place.end;
        match (self.room.get_mut(place).ok_or(postcard::Error::SerializeBufferFull)?, bytes) {
            ([to], [byte]) => *to = *byte,
            (room, _) => room.copy_from_slice(bytes),
        }
        Ok(())
    }

    fn finalize(self) -> postcard::Result<()> {
        Ok(())
    }
}

/// Returns once what failed with `error` is worth trying again.
#[cold]
fn wait(error: Errno, pipe: BorrowedFd, event: PollFlags, idle: Idle<'_>) -> io::Result<()> {
    match error {
        Errno::INTR => Ok(()),
        Errno::AGAIN => {
            match ppoll(&mut [PollFd::new(pipe, event)], Some(LOOK_EVERY.into()), None) {
                Ok(0) => idle(),
                _ => Ok(()),
            }
        }
        _ => Err(error.into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_of_every_length_near_the_buffers_arrive_whole() {
        let (reader, writer) = io::pipe().unwrap();
        let mut wire = Wire::new(reader, writer, None);
        for len in (0..3 * LEAST_READ).chain([60_000, 1]) {
            let sent = (ByteBuf::from(vec![len as u8; len]), u64::MAX);
            wire.send(&sent, &mut || Ok(())).unwrap();
            assert_eq!(wire.receive::<(ByteBuf, u64)>(&mut || Ok(())).unwrap(), sent);
        }
    }
}
