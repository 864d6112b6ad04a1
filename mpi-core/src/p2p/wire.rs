//! The frames of the point-to-point protocol. Ranks share one byte order and one build.

use crate::communicator::Context;
use crate::matching::Envelope;
use bytemuck::{Pod, Zeroable};
use fabric_trait::{Rank, RemoteAddress};

/// A whole message: [`Header`], then the payload.
pub const EAGER: u32 = 1;
/// A message that waits for its match: [`Header`], [`Rts`], then none, some or all of the payload.
pub const RTS: u32 = 2;
/// The kinds from here on start with a [`Piece`], or with a word where bytes follow. This one asks
/// the sender for part of a payload.
pub const CTS: u32 = 3;
/// Part of a payload, which follows.
pub const DATA: u32 = 4;
/// The sender has written part of a payload in place.
pub const WRITTEN: u32 = 5;
/// The receiver has the whole payload, and the send is complete.
pub const FIN: u32 = 6;
pub const CANCEL: u32 = 7;
pub const CANCELLED: u32 = 8;
/// From now on payloads wait at the sender if `len` is 1, and sends for their match if `offset` is.
pub const THROTTLE: u32 = 9;
/// Bytes for the layer above follow.
pub const ACTIVE_MESSAGE: u32 = 10;
/// Part of the payload of the last RTS, sent before its CTS.
pub const PIPELINED: u32 = 11;
/// As `CTS_ALL`, less what was pipelined.
pub const CTS_REST: u32 = 12;
/// On one host: asks for all that is missing, in frames. The send is complete with the last of
/// them, and no `FIN` follows.
pub const CTS_ALL: u32 = 13;
/// The sender is in `MPI_Finalize`, and stays until `DRAINED` says that it is no longer needed.
pub const DRAIN: u32 = 14;
pub const DRAINED: u32 = 15;
/// Asks for an `ECHO_REPLY` with the same `send`.
pub const ECHO_REQUEST: u32 = 16;
pub const ECHO_REPLY: u32 = 17;
/// A notice of `partitioned/protocol.rs` follows.
pub const PARTITIONED: u32 = 18;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Header {
    pub kind: u32,
    /// What the receiver must expect, or 0 for anything.
    pub signature: u32,
    pub context: u64,
    pub tag: i32,
    pub source: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Rts {
    pub len: u64,
    pub send: u32,
    /// The fabric on which `address` and `key` can be read, or 0.
    pub fabric: u32,
    pub address: u64,
    pub key: u64,
}

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Piece {
    pub kind: u32,
    pub send: u32,
    pub receive: u32,
    /// In `CTS`: the fabric on which the piece may be written to `address` and `key`, or 0.
    pub fabric: u32,
    pub offset: u64,
    pub len: u64,
    pub address: u64,
    pub key: u64,
}

pub const HEADER: usize = size_of::<Header>();
pub const RTS_BODY: usize = size_of::<Rts>();
pub const PIECE: usize = size_of::<Piece>();
// Each of these frames fits one cache line of the shared-memory ring.
const _: () = assert!(HEADER == 24 && HEADER + RTS_BODY == 56 && PIECE == 48);
const _: () = assert!(cfg!(target_endian = "little"), "`Header::words` puts low halves first");

impl Header {
    #[inline(always)]
    pub fn words(
        kind: u32,
        Envelope { context, source, tag }: Envelope,
        signature: u32,
    ) -> [u64; 3] {
        let pair = |low: u32, high: u32| u64::from(low) | u64::from(high) << 32;
        [pair(kind, signature), context.0, pair(tag.cast_unsigned(), source)]
    }

    /// Keel's own messages have the sending process as their source, which another job numbers
    /// otherwise.
    #[inline(always)]
    pub fn envelope(&self, from: Rank) -> Envelope {
        let (context, mut source) = (Context(self.context), self.source);
        if from.is_of_other_job() {
            fabric_trait::hint::unlikely();
            source = if context.is_collective() { from.0 } else { source };
        }
        Envelope { context, source, tag: self.tag }
    }
}

impl Piece {
    #[inline(always)]
    pub fn words(self) -> [u64; 6] {
        bytemuck::cast(self)
    }
}

impl Rts {
    pub fn remote(&self) -> RemoteAddress {
        RemoteAddress { address: self.address, key: self.key }
    }
}

/// As much of `room` as keeps the pieces of a payload aligned alike.
pub fn whole_lines(room: usize) -> usize {
    if room < 64 { room } else { room / 64 * 64 }
}

/// Splits a value off the front of a frame.
#[inline(always)]
pub fn read<T: Pod>(bytes: &[u8]) -> Option<(T, &[u8])> {
    let (front, rest) = bytes.split_at_checked(size_of::<T>())?;
    Some((bytemuck::pod_read_unaligned(front), rest))
}
