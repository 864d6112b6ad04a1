//! The control channel's sockets: Unix within a host, TCP between hosts, and never RDMA.
//!
//! A connection is made on first use, carries frames one way, and is closed when idle. Delivery
//! is in order and best effort. Only the progress thread touches the [`ControlChannel`].
//!
//! Each frame holds an `Option` of a message. `None` comes before an idle connection is closed, so
//! an end of the stream without it means that the peer has closed its sockets.

pub(crate) mod address;
mod call;
mod channel;
mod connection;
pub(crate) mod frame;
pub(crate) mod handshake;
mod incoming;
mod relay;
mod route;
#[cfg(test)]
mod tests;

use std::hash::Hash;
use std::io;
use std::time::Instant;

use fabric_trait::Rank;
use mio::Token;
use mpi_core::Name;
use serde::Serialize;
use serde::de::DeserializeOwned;
use socket2::SockAddr;

use crate::status::Topic;
pub(crate) use channel::ControlChannel;
pub(crate) use route::MOST_ADDRESSES;

/// What a channel knows its peers by: their ranks within a job, and their names between jobs.
pub(crate) trait Party: Copy + Hash + Ord + Serialize + DeserializeOwned {
    /// Whether its channel is the progress thread's.
    const IS_OF_THIS_JOB: bool;

    /// It has at most 60 bits.
    fn number(self) -> u64;

    fn from_number(number: u64) -> Self;
}

impl Party for Rank {
    const IS_OF_THIS_JOB: bool = true;

    fn number(self) -> u64 {
        self.0.into()
    }

    fn from_number(number: u64) -> Self {
        Self(number as u32)
    }
}

impl Party for Name {
    const IS_OF_THIS_JOB: bool = false;

    fn number(self) -> u64 {
        self.0
    }

    fn from_number(number: u64) -> Self {
        Self(number)
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Identity<P = Rank> {
    pub rank: P,
    /// Every peer's number is below this.
    pub size: u64,
    /// What callers must prove.
    pub secret: handshake::Secret,
    /// The listener through which Unix addresses are called, among ranks in different namespaces.
    pub relay: Option<std::os::fd::RawFd>,
}

/// Finds a peer's addresses, or none if that cannot be done now.
pub(crate) type Directory<P = Rank> = Box<dyn FnMut(P) -> Option<Vec<SockAddr>> + Send>;

/// What a turn of the control channel brings.
#[derive(Debug)]
pub(crate) enum ControlEvent<M, P = Rank> {
    Message {
        from: P,
        message: M,
    },
    /// `keel status` waits for [`ControlChannel::answer`].
    Inquiry {
        inquirer: Token,
        topic: Topic,
    },
    /// Something that the owner registered is ready.
    Ready(Token),
}

/// How the watched peer is doing.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Health {
    /// Its host acknowledges TCP. The rank itself may be stopped.
    Alive,
    /// Its own end has closed a connection that was in use, and it no longer listens.
    Gone,
    /// Calls fail, which proves nothing of the rank.
    Failing(Failure),
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Failure {
    /// Every address refuses, as opposed to being silent.
    pub refused: bool,

    pub ever_reached: bool,
    /// Every address has failed a call that began at this time or later.
    pub tried_at: Option<Instant>,
    pub attempts: Vec<String>,
}

fn is_descriptor_shortage(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE))
}
