//! What a collective call asks for, and what its ranks must agree on.

use crate::communicator::{Communicator, Context, PersistentTag};
use crate::datatype::Buffer;
use crate::op::{Op, Operation};
use serde::{Deserialize, Serialize};
use std::mem::{Discriminant, discriminant};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Root {
    /// In an inter-communicator, a rank of the remote group.
    Rank(u32),
    /// `MPI_ROOT`: this rank of an inter-communicator.
    Here,
    /// `MPI_PROC_NULL`: another rank on this side of an inter-communicator.
    Elsewhere,
}

/// One rank's part in a collective.
///
/// `None` is `MPI_IN_PLACE`. A `Buffer` for many ranks holds all their equal blocks, and a `Vec`
/// has one buffer for each rank. An argument that is not significant here may be empty.
#[derive(Clone, Debug)]
#[repr(u64)]
pub enum Collective {
    /// No rank leaves before all have entered.
    Barrier,
    /// The root's `buffer` goes to every rank.
    Bcast { buffer: Buffer, root: Root },
    /// `receive` matters only at the root.
    Gather { send: Option<Buffer>, receive: Buffer, root: Root },
    /// As `Gather`, with blocks of any length.
    Gatherv { send: Option<Buffer>, receive: Vec<Buffer>, root: Root },
    /// `send` matters only at the root.
    Scatter { send: Buffer, receive: Option<Buffer>, root: Root },
    /// As `Scatter`, with blocks of any length.
    Scatterv { send: Vec<Buffer>, receive: Option<Buffer>, root: Root },
    /// In place, the rank's own block is in `receive` already.
    Allgather { send: Option<Buffer>, receive: Buffer },
    /// As `Allgather`, with blocks of any length.
    Allgatherv { send: Option<Buffer>, receive: Vec<Buffer> },
    /// In place, each block of `receive` is sent and then replaced.
    Alltoall { send: Option<Buffer>, receive: Buffer },
    /// `MPI_Alltoallw` too.
    Alltoallv { send: Option<Vec<Buffer>>, receive: Vec<Buffer> },
    /// `receive` matters only at the root.
    Reduce { send: Option<Buffer>, receive: Buffer, op: Op, root: Root },
    /// Every rank gets the same bits.
    Allreduce { send: Option<Buffer>, receive: Buffer, op: Op },
    /// A rank's result covers the ranks up to and including it.
    Scan { send: Option<Buffer>, receive: Buffer, op: Op },
    /// At rank 0, `receive` matters only in place.
    Exscan { send: Option<Buffer>, receive: Buffer, op: Op },
    /// In place, `receive` is the whole input, and the result replaces its start.
    ReduceScatterBlock { send: Option<Buffer>, receive: Buffer, op: Op },
    /// As `ReduceScatterBlock`, with each rank's count of elements.
    ReduceScatter { send: Option<Buffer>, receive: Buffer, op: Op, counts: Vec<usize> },
    /// One buffer for each source in the topology. `MPI_Neighbor_allgatherv` too.
    NeighborAllgather { send: Buffer, receive: Vec<Buffer> },
    /// One buffer for each destination, and each source. The v and w forms too.
    NeighborAlltoall { send: Vec<Buffer>, receive: Vec<Buffer> },
}

/// A collective, and which one it is. Where the compiler knows that as this is made, it leaves out
/// the code for all others, though it cannot see that calls in between leave the collective alone.
#[derive(Clone, Copy)]
pub struct Known<'a>(&'a Collective, Discriminant<Collective>);

impl Collective {
    #[inline(always)]
    pub fn known(&self) -> Known<'_> {
        Known(self, discriminant(self))
    }
}

impl<'a> Known<'a> {
    #[inline(always)]
    pub(super) fn get(self) -> &'a Collective {
        assert!(discriminant(self.0) == self.1);
        self.0
    }
}

#[derive(Clone, Copy)]
pub enum Start {
    /// The caller waits for it.
    Blocking,
    Immediate,
    /// Once more. Its last start must be complete.
    Persistent(PersistentTag),
}

macro_rules! kinds {
    ($($variant:ident $name:literal,)*) => {
        /// Every call that runs as a plan.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
        pub enum CollectiveKind { $(#[doc = $name] $variant,)* }

        impl CollectiveKind {
            /// The name of its blocking form.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }
        }
    };
}

kinds! {
    Barrier "MPI_Barrier",
    Bcast "MPI_Bcast",
    Gather "MPI_Gather",
    Gatherv "MPI_Gatherv",
    Scatter "MPI_Scatter",
    Scatterv "MPI_Scatterv",
    Allgather "MPI_Allgather",
    Allgatherv "MPI_Allgatherv",
    Alltoall "MPI_Alltoall",
    Alltoallv "MPI_Alltoallv",
    Reduce "MPI_Reduce",
    Allreduce "MPI_Allreduce",
    Scan "MPI_Scan",
    Exscan "MPI_Exscan",
    ReduceScatterBlock "MPI_Reduce_scatter_block",
    ReduceScatter "MPI_Reduce_scatter",
    NeighborAllgather "MPI_Neighbor_allgather",
    NeighborAlltoall "MPI_Neighbor_alltoall",
    Duplicate "MPI_Comm_dup",
    Split "MPI_Comm_split",
    SplitType "MPI_Comm_split_type",
    Create "MPI_Comm_create",
    CreateGroup "MPI_Comm_create_group",
    CreateInter "MPI_Intercomm_create",
    Merge "MPI_Intercomm_merge",
    CreateCartesian "MPI_Cart_create",
    SubCartesian "MPI_Cart_sub",
    CreateGraph "MPI_Graph_create",
    CreateDistributed "MPI_Dist_graph_create",
    CreateAdjacent "MPI_Dist_graph_create_adjacent",
    CreateWindow "MPI_Win_create",
    Fence "MPI_Win_fence",
    FreeWindow "MPI_Win_free",
    OpenFile "MPI_File_open",
    CloseFile "MPI_File_close",
    SetFileSize "MPI_File_set_size",
    Preallocate "MPI_File_preallocate",
    SetFileInfo "MPI_File_set_info",
    SetView "MPI_File_set_view",
    SetAtomicity "MPI_File_set_atomicity",
    SyncFile "MPI_File_sync",
    SeekShared "MPI_File_seek_shared",
    OrderedAccess "MPI_File_write_ordered",
    ReadFile "MPI_File_read_all",
    WriteFile "MPI_File_write_all",
    WindowStart "MPI_Win_start",
    WindowComplete "MPI_Win_complete",
    WindowWait "MPI_Win_wait",
    WindowLock "MPI_Win_lock",
    WindowLockAll "MPI_Win_lock_all",
    WindowFlush "MPI_Win_flush",
}

impl CollectiveKind {
    /// Whether production may let a rank give it more room than is sent.
    pub(crate) fn may_have_slack(self) -> bool {
        use CollectiveKind::*;
        matches!(
            self,
            Gather
                | Gatherv
                | Scatter
                | Scatterv
                | Alltoall
                | Alltoallv
                | NeighborAllgather
                | NeighborAlltoall
        )
    }

    pub(crate) fn is_on_file(self) -> bool {
        (Self::OpenFile as u8..=Self::WriteFile as u8).contains(&(self as u8))
    }

    pub(crate) fn makes_topology(self) -> bool {
        matches!(self, Self::CreateCartesian | Self::CreateGraph)
    }

    /// False for the calls that synchronise only some of a window's ranks.
    #[inline]
    pub fn is_collective(self) -> bool {
        (self as u8) < Self::WindowStart as u8
    }
}

/// What every rank of one collective must give alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CollectiveSignature {
    pub kind: CollectiveKind,
    pub root: Option<u32>,
    /// `None` for a user's operation too.
    pub operation: Option<Operation>,
    /// The bytes of the data, or of one rank's block. `None` where ranks may differ.
    pub bytes: Option<u64>,
    /// With `bytes`, the data's type signature under the costly checks, where 0 fits any. Without,
    /// whatever else must agree.
    pub details: u32,
    /// A receive may be longer than its message. MPI forbids that and MPICH lets it pass, so it is
    /// never set under the costly checks.
    pub has_slack: bool,
    /// A non-blocking call does not match a blocking one (MPI 4.1, section 6.12).
    pub is_nonblocking: bool,
    /// Under the costly checks, for the calls in which all ranks or none must give `MPI_IN_PLACE`.
    pub is_in_place: bool,
    /// A rule has silenced the check of its types, so it fits any.
    pub is_untyped: bool,
}

impl CollectiveSignature {
    #[inline]
    pub(crate) const fn on(kind: CollectiveKind) -> Self {
        let (has_slack, is_nonblocking, is_in_place) = (false, false, false);
        Self {
            kind,
            root: None,
            operation: None,
            bytes: None,
            details: 0,
            has_slack,
            is_nonblocking,
            is_in_place,
            is_untyped: false,
        }
    }

    /// Travels with each message, where the receiver compares it with its own. It is never 0.
    #[inline(always)]
    pub fn digest(&self) -> u32 {
        const MIX: u64 = 0x9e37_79b9_7f4a_7c15;
        let operation = self.operation.map_or(0, |operation| operation as u64 + 1);
        let root = self.root.map_or(0, |root| u64::from(root) + 1);
        let sizes = self.bytes.filter(|_| !self.has_slack).unwrap_or(!u64::from(self.details));
        let form = u64::from(self.is_nonblocking) << 14 | u64::from(self.is_in_place) << 15;
        let mixed =
            sizes.wrapping_mul(MIX) ^ (root << 16 | form | operation << 8 | self.kind as u64);
        (mixed.wrapping_mul(MIX) >> 32) as u32 | 1
    }
}

/// Whether the program's call of this name only starts a collective. Others start some for their
/// own ends, and wait for them.
#[inline]
pub(super) fn is_nonblocking(call: &str) -> bool {
    match call.as_bytes().strip_prefix(b"MPI_").unwrap_or_default() {
        [b'I', b'n', next, ..] => *next == b'e',
        [b'I', ..] => true,
        rest => rest.starts_with(b"Comm_idup") || rest.starts_with(b"File_i"),
    }
}

/// A collective that this rank has started.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CollectiveCall {
    /// The context of its messages.
    pub context: Context,
    /// Their tag: how many collectives came before it on the communicator, or a persistent one's.
    pub tag: i32,
    pub signature: CollectiveSignature,
    /// The program's call, which may be another than the kind's. It is empty if that is not known.
    pub called_as: &'static str,
}

impl CollectiveCall {
    pub(super) const BLANK: Self =
        Self::new(Context(0), 0, CollectiveSignature::on(CollectiveKind::Barrier));

    #[inline(always)]
    pub(crate) const fn new(context: Context, tag: i32, signature: CollectiveSignature) -> Self {
        Self { context, tag, signature, called_as: "" }
    }

    /// The next on `comm`, where there is nothing to agree on but its kind.
    pub(crate) fn next(comm: &Communicator, kind: CollectiveKind) -> Self {
        Self::new(comm.collective_context(), comm.next_tag(), CollectiveSignature::on(kind))
    }

    /// As the program made it.
    pub fn name(&self) -> &'static str {
        if self.called_as.is_empty() { self.signature.kind.name() } else { self.called_as }
    }
}
