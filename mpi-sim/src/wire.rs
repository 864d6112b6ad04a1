//! The socket between `keel sim` and one rank's process. The two speak strictly in turn.

use crate::rank::turn::{Briefing, Debriefing, Examination, Setup};
use fabric_sim::{Notice, Place};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::Arc;

/// Holds the socket's descriptor and inode, so that a rank's own children do not take another
/// descriptor of that number for it.
pub(crate) const SOCKET_VARIABLE: &str = "KEEL_INTERNAL_SIMULATOR";
pub(crate) const VERSION: &str = env!("CARGO_PKG_VERSION");

const HEADER: usize = size_of::<u32>();
const LONGEST: usize = 1 << 30;
const LEAST_READ: usize = 16 << 10;

/// A process's first word, from `MPI_Init`. Its form must never change.
#[derive(Serialize, Deserialize)]
pub(crate) struct Hello {
    pub version: String,
    pub pid: u32,
    /// It has one thread, so a copy of it can stand for it.
    pub can_fork: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Order {
    /// The first turn. With `fork`, a copy takes it, and the process waits for the next job.
    Start {
        setup: Arc<Setup>,
        rank: u32,
        fork: bool,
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
    Turn(Box<Debriefing>),
    Bytes(Option<ByteBuf>),
    Examined(Option<Box<Examination>>),
    /// The copy has ended, with this wait status.
    Ended(i32),
}

pub(crate) struct Wire {
    socket: UnixStream,
    outgoing: Vec<u8>,
    incoming: Vec<u8>,
    filled: usize,
}

impl Wire {
    pub fn new(socket: UnixStream) -> Self {
        Self { socket, outgoing: Vec::new(), incoming: Vec::new(), filled: 0 }
    }

    pub fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        let mut bytes = std::mem::take(&mut self.outgoing);
        bytes.clear();
        bytes.extend([0; HEADER]);
        self.outgoing = postcard::to_extend(message, bytes).map_err(io::Error::other)?;
        let len = (self.outgoing.len() - HEADER) as u32;
        self.outgoing[..HEADER].copy_from_slice(&len.to_le_bytes());
        self.socket.write_all(&self.outgoing)
    }

    /// Asks `idle` whether to go on each time that the socket's time limit for reading passes.
    pub fn receive<T: DeserializeOwned>(
        &mut self,
        mut idle: impl FnMut() -> io::Result<()>,
    ) -> io::Result<T> {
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
            match self.socket.read(&mut self.incoming[self.filled..]) {
                Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
                Ok(len) => self.filled += len,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) if error.kind() == ErrorKind::WouldBlock => idle()?,
                Err(error) => return Err(error),
            }
        }
    }
}
