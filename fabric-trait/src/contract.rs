//! The [`Fabric`] trait and the values that cross it.

use crate::Rank;
use crate::work::{Outgoing, Work, WorkId};
use serde::{Deserialize, Serialize};
use std::fmt;
use std::os::fd::RawFd;
use std::ptr::NonNull;

/// The real fabric that a backend is, or that the simulator imitates.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum FabricKind {
    Shm,
    Verbs,
    Tcp,
}

impl fmt::Display for FabricKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Shm => "shm",
            Self::Verbs => "verbs",
            Self::Tcp => "tcp",
        })
    }
}

/// What a fabric's links can do. It never changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Profile {
    pub kind: FabricKind,
    /// Tells a rank's fabrics of one kind apart: 0, or 1 for a spare port.
    pub port: u8,
    /// Links never fail and need no handshake: after `open` alone, frames reach a peer that has
    /// opened nothing. Sends never complete and take no room in the send queue; transfers do.
    pub lossless: bool,
    /// The longest frame, at least [`MIN_FRAME_SIZE`]. Every rank's is the same for one kind.
    pub frame_size: usize,
    /// The longest frame that travels inside its work request.
    pub inline_size: usize,
    /// Whether [`Fabric::expose`] is offered, and an inline frame can be sent to such memory.
    pub rdma_writes: bool,
    /// Whether [`Fabric::expose`] is offered, and the host's ranks can [`Fabric::map`] such memory.
    /// That takes no link, and holds for ranks that the fabric does not reach.
    pub shares_memory: bool,
    /// The posts that a link holds, at least 4. A post's room is free again once its own
    /// completion, or that of a later post on the link, has been polled.
    pub send_queue: u32,
    /// The frames that can wait to be polled, from all peers together.
    pub receive_slots: u32,
    /// The longest transfer, or 0 where a peer's memory cannot be read or written.
    pub max_transfer: usize,
    /// The packet size that `connect` may lower, or 0 where packets are not the fabric's concern.
    pub mtu: u32,
    /// Where [`Transport::Datagram`] is offered: the most connected links that may be open.
    pub most_connections: Option<u32>,
    /// How long the device tries a post again before it gives up.
    pub retry_millis: u32,
    /// Whether memory that is registered again mostly costs nothing.
    pub caches_registrations: bool,
    /// If not, its events wake a sleeper whether or not [`Fabric::set_armed`] is called.
    pub needs_arming: bool,
}

/// The kind of a link. A peer has one or the other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Transport {
    /// RC, or a stream: it delivers in order or breaks.
    Connected,
    /// UD, which takes nothing of the device for each peer. A frame is at most a packet, and may be
    /// dropped or overtaken with no error. There are no transfers and no writes.
    Datagram,
}

/// Room for the engine's longest header and some payload.
pub const MIN_FRAME_SIZE: usize = 128;

/// What a peer needs to connect to one end of a link. It travels over the control channel, and
/// only the backend that made it can read it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Endpoint(pub smallvec::SmallVec<[u8; 16]>);

/// Who may do what with registered memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Access {
    /// It is only read, so it may be mapped read-only.
    Read,
    /// Transfers from either end may also write it.
    ReadWrite,
    /// The same for long, with writes that land in order, as the program may watch it meanwhile.
    Window,
}

/// Registered memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Region {
    /// Names the registration to the backend that made it.
    pub handle: u64,
    /// How a peer names the region's first byte.
    pub remote: RemoteAddress,
}

/// A place in a peer's registered memory. Add to `address` to reach later bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RemoteAddress {
    pub address: u64,
    pub key: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Direction {
    Read,
    Write,
}

/// An RDMA read or write.
#[derive(Clone, Copy, Debug)]
pub struct Transfer {
    pub direction: Direction,
    pub local: *mut u8,
    /// The [`Region::handle`] of the registration that holds `local`.
    pub handle: u64,
    pub remote: RemoteAddress,
    pub len: usize,
}

/// Memory that a fabric has allocated for peers to write, or a mapping of it. A peer names it only
/// in the ways that the [`Profile`] offers, and not in a transfer.
#[derive(Clone, Copy, Debug)]
pub struct Exposed {
    /// It starts on a cache line, as zeroes.
    pub start: NonNull<u8>,
    pub region: Region,
}

/// How the bytes of one RDMA write reach memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WriteOrder {
    /// By their addresses, so whoever sees the last has the rest.
    Ascending,
    Any,
}

/// A received frame, where it landed. It is valid until [`Fabric::release`], even if its link is
/// closed meanwhile.
#[derive(Clone, Copy, Debug)]
pub struct Frame(pub NonNull<[u8]>);

/// What [`Fabric::poll`] finds. Any of these may come from a link that has since been closed.
#[derive(Clone, Copy, Debug)]
pub enum Event {
    /// Frames from one link arrive in the order posted, but one whose completion is lost is
    /// skipped. The caller must [`Fabric::release`] it before it polls again.
    Received { peer: Rank, frame: Frame },
    /// Completions on one link come in the order posted. After an error the link is broken.
    Completed { peer: Rank, id: WorkId, result: Result<(), LinkError> },
    /// The link that is open to `peer` broke, with no work to blame.
    Broken { peer: Rank, error: LinkError },
    /// Every link broke and completions were lost. The fabric itself works again once all of
    /// its links have been closed.
    Reset { error: LinkError },
    /// The port went down or came back. Links may survive it.
    Port { up: bool },
}

/// Why work failed or a link broke. Failed work may have been delivered all the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "kebab-case")]
pub enum LinkError {
    #[error("RETRY_EXC: the peer's card did not answer")]
    RetryExceeded,
    #[error("RNR_RETRY_EXC: the peer had no receive buffer")]
    ReceiverNotReady,
    #[error("the work was flushed from a broken link")]
    Flushed,
    #[error("access to the peer's memory was refused")]
    AccessDenied,
    #[error("the connection was closed or reset")]
    Disconnected,
    #[error("the completion queue overran")]
    Overrun,
    #[error("the device reported status {0}")]
    Device(u32),
}

/// Why a fabric could not do what was asked.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{action} failed: {cause}")]
pub struct FabricError {
    pub action: String,
    pub cause: String,
}

impl FabricError {
    pub fn new(action: impl Into<String>, cause: impl fmt::Display) -> Self {
        Self { action: action.into(), cause: cause.to_string() }
    }
}

/// No room now; an ordinary answer. Polling, here or at the peer, makes room.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Full;

/// One way for a rank to reach others, with at most one link to each peer.
///
/// No call blocks. A failed or flushed send may have been delivered, and a completion may never
/// come. The trait can be used as `dyn`, which is how the simulator plugs into a real rank.
///
/// # Safety
/// The engine trusts each pointer that it is given. A [`Frame`] must be readable until it is
/// released, and [`Exposed`] memory must be valid until it is deregistered or the fabric is
/// dropped. Other memory may be touched only as `register` and `transfer` allow.
pub unsafe trait Fabric {
    fn profile(&self) -> Profile;

    /// Whether a link to `peer` is worth trying. A lossless fabric's two ends must agree.
    fn reaches(&self, peer: Rank) -> bool;

    /// Makes this end of a link to `peer`. No link to it may be open.
    fn open(&mut self, peer: Rank, transport: Transport) -> Result<Endpoint, FabricError>;

    /// Joins the open link to the peer's end, with packets of at most `mtu` bytes. The rank with
    /// the higher number connects first and posts second, so work may be posted at once.
    fn connect(
        &mut self,
        peer: Rank,
        remote: &Endpoint,
        mtu: u32,
    ) -> Result<WriteOrder, FabricError>;

    /// Destroys this end, if it is open. Once this returns, the link touches no memory here.
    /// The peer is not told, and completions not yet polled may or may not appear.
    fn close(&mut self, peer: Rank);

    /// Sends a copy of `frame`. A broken link takes posts and flushes them, or is full.
    fn send(&mut self, peer: Rank, frame: Outgoing<'_>, work: Work) -> Result<(), Full>;

    /// The next thing that happened, if any. A fabric with no HCA does its work here.
    fn poll(&mut self) -> Option<Event>;

    /// Gives back the slot of the frame last polled.
    fn release(&mut self);

    /// Lets transfers use `len` bytes at `start`, with `len` above 0.
    ///
    /// # Safety
    /// The memory must stay valid for `access` until it is deregistered.
    unsafe fn register(
        &mut self,
        start: *mut u8,
        len: usize,
        access: Access,
    ) -> Result<Region, FabricError>;

    /// Allocates `len` zeroed bytes for peers to write, with `len` above 0.
    fn expose(&mut self, _len: usize) -> Result<Exposed, FabricError> {
        Err(FabricError::new("exposing memory", "this fabric cannot"))
    }

    /// Maps all that another rank on this host has exposed, named by its region and its length.
    fn map(&mut self, _remote: RemoteAddress, _len: usize) -> Result<Exposed, FabricError> {
        Err(FabricError::new("mapping a peer's memory", "this fabric cannot"))
    }

    /// Ends a registration or a mapping. Memory that was exposed is freed, so a peer that still
    /// maps it may find zeroes.
    fn deregister(&mut self, handle: u64);

    /// Starts an RDMA read or write, in order with the link's other posts, except that a read may
    /// miss a write that is not complete. It always completes, signalled or not. A lossless link
    /// stays whole when a transfer fails.
    ///
    /// # Safety
    /// The local bytes must lie in their region, and nothing else may use them until the
    /// transfer completes or the link is closed.
    unsafe fn transfer(&mut self, peer: Rank, transfer: Transfer, work: Work) -> Result<(), Full>;

    /// With `true`, asks that one of [`Fabric::wake_fds`] become readable at the next event, and
    /// clears an earlier wake-up. Poll once more before sleeping. Neither room to post nor a write
    /// to exposed memory is an event, so sleep only briefly while one is awaited.
    ///
    /// With `false`, says that nobody sleeps, which spares peers the cost of waking this rank.
    fn set_armed(&mut self, is_armed: bool);

    /// What the driver sleeps on. A simulated fabric has none.
    fn wake_fds(&self) -> Vec<RawFd>;

    /// This end, for reports: the device, port, address and any error counters that are not 0.
    fn describe(&self) -> String;

    /// Breaks the link to `peer` at this end without a word, so that the peer's next post fails
    /// in the device itself. Returns whether the fabric can do that. Fault plans use it.
    fn sabotage(&mut self, _peer: Rank) -> bool {
        false
    }
}
