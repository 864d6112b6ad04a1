//! What a rank's mailbox and the network tell each other.

use crate::packet::Packet;
use fabric_trait::{Access, Direction, FabricKind, LinkError, Rank, Work, WorkId};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

/// A byte of registered memory. A region's offsets start at its `base`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Place {
    pub(crate) key: u64,
    pub(crate) offset: u64,
}

impl Place {
    pub(crate) fn plus(self, bytes: usize) -> Self {
        Self { key: self.key, offset: self.offset.saturating_add(bytes as u64) }
    }
}

/// One end of a link, as its own rank names it. No two ends of a rank share a number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct End {
    pub path: FabricKind,
    pub peer: Rank,
    pub number: u32,
    /// It carries the second half of striped reads, which have the labels of the first.
    pub is_second: bool,
    /// Which of the host's ports.
    pub port: u8,
    /// Its receive slots. The first [`QUEUES`] go with the queues, and the rest are a card's.
    pub pool: u16,
    /// The protection domain, whose keys alone it may use.
    pub domain: u8,
}

impl End {
    #[inline]
    pub fn queue(self) -> usize {
        if usize::from(self.pool) < QUEUES { self.pool.into() } else { VERBS_QUEUE }
    }
}

/// Each kind of fabric has a completion queue, and so have the second and the spare port.
pub(crate) const QUEUES: usize = 5;
pub(crate) const VERBS_QUEUE: usize = FabricKind::Verbs as usize;
pub(crate) const SECOND_QUEUE: usize = 3;
pub(crate) const SPARE_QUEUE: usize = 4;

/// What a NIC is told of the far end of a connection.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Connection {
    /// The peer's end, unless the address leads nowhere.
    pub remote: Option<u32>,
    pub mtu: u32,
    /// This end's first PSN, and the one that it expects.
    pub first_packets: [u32; 2],
    pub retries: Retries,
}

/// The nanoseconds between tries, and how many follow the first.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Retries {
    pub timeout: u64,
    pub count: u32,
    pub not_ready_wait: u64,
    pub not_ready_count: u32,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Registered {
    pub base: u64,
    pub len: usize,
    pub access: Access,
    pub domain: u8,
    pub has_relaxed_ordering: bool,
}

/// `end` is the rank's one end for datagrams, but for its peer.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Datagram {
    pub end: End,
    pub remote: Option<u32>,
    pub at: u64,
    pub serial: u32,
    pub work: Work,
    pub packet: Packet,
}

#[derive(Debug, Serialize, Deserialize)]
#[repr(u64)]
pub(crate) enum Load {
    Frame(Packet),
    /// An inline RDMA write.
    Write(Packet, Place),
    Transfer {
        direction: Direction,
        local: Place,
        remote: Place,
        len: usize,
    },
}

impl Load {
    #[inline]
    pub fn len(&self) -> usize {
        match self {
            Self::Frame(packet) | Self::Write(packet, _) => packet.len(),
            Self::Transfer { len, .. } => *len,
        }
    }
}

/// Something that a rank asked of its NIC.
#[derive(Debug, Serialize, Deserialize)]
pub struct Command(pub(crate) Asked);

/// Around a tag of one byte it would be moved in odd pieces, which stalls the processor.
#[derive(Debug, Serialize, Deserialize)]
#[repr(u64)]
pub(crate) enum Asked {
    Open(End),
    Connect(End, Connection),
    /// Opens an end for datagrams, from and to any peer.
    Listen(End),
    Datagram(Box<Datagram>),
    UseBondMember(End, u8),
    /// A card has this many more queue pairs.
    CountPairs {
        port: u8,
        change: i32,
    },
    /// A card's pool has this many more slots.
    Supply {
        pool: u16,
        slots: u32,
    },
    Close(End),
    Sabotage(End),
    /// `serial` counts the posts on this end that take room in its send queue.
    Post {
        end: End,
        #[serde(with = "postcard::fixint::le")]
        at: u64,
        serial: u32,
        work: Work,
        load: Load,
    },
    Release {
        pool: u16,
        peer: Rank,
    },
    Register {
        key: u64,
        region: Registered,
    },
    Deregister {
        key: u64,
    },
    RegistrationRefused {
        fault: usize,
    },
}

/// Something that the network did to a rank.
#[derive(Debug, Serialize, Deserialize)]
pub struct Notice(pub(crate) Told);

#[derive(Debug, Serialize, Deserialize)]
#[repr(u64)]
pub(crate) enum Told {
    Received {
        end: End,
        packet: Packet,
    },
    Completed {
        end: End,
        serial: u32,
        id: WorkId,
        result: Result<(), LinkError>,
    },
    Broken {
        end: End,
        error: LinkError,
    },
    Overrun,
    Port {
        port: u8,
        up: bool,
    },
    /// The peer took a frame out of the shared-memory ring.
    Room {
        peer: Rank,
    },
    Written {
        place: Place,
        bytes: ByteBuf,
    },
    RefuseRegistrations {
        count: u32,
        fault: usize,
    },
}

impl Told {
    #[inline]
    pub fn end(&self) -> Option<End> {
        match self {
            Self::Received { end, .. } | Self::Completed { end, .. } | Self::Broken { end, .. } => {
                Some(*end)
            }
            _ => None,
        }
    }
}
