//! What travels on a connection. Headers are in the host's byte order, as Keel's frames are.

use bytemuck::{Pod, Zeroable};
use fabric_trait::Rank;
use serde::{Deserialize, Serialize};
use std::net::IpAddr;

pub const FRAME_SIZE: usize = 64 * 1024 + 64;
/// Frames wait behind a transfer, so one must not hold the connection for long.
pub const MAX_TRANSFER: usize = 4 << 20;
pub const SEND_QUEUE: usize = 64;

pub type Token = [u8; 16];

/// The lower rank's endpoint. The higher rank dials, and says `guest` and `password`. Only the
/// inviter can answer with `countersign`.
#[derive(Clone, Serialize, Deserialize)]
pub struct Invitation {
    pub addresses: Vec<IpAddr>,
    pub port: u16,
    /// The inviter's number for it, which in another job is not its own.
    pub guest: Rank,
    pub password: Token,
    pub countersign: Token,
}

/// Takes the same time wherever the tokens differ.
pub fn same_token(left: &Token, right: &Token) -> bool {
    u128::from_ne_bytes(*left) ^ u128::from_ne_bytes(*right) == 0
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Header {
    pub kind: u32,
    pub len: u32,
}

pub mod kind {
    /// A frame follows, padded to 8 bytes.
    pub const FRAME: u32 = 1;
    /// A [`Place`](super::Place) follows.
    pub const READ: u32 = 2;
    /// A [`Place`](super::Place) follows, and then the bytes, at [`BYTES_AT`](super::BYTES_AT).
    pub const WRITE: u32 = 3;
    /// The bytes of the oldest read follow, at [`BYTES_AT`](super::BYTES_AT).
    pub const ANSWER: u32 = 4;
    /// The oldest write has landed.
    pub const WRITTEN: u32 = 5;
    /// The oldest transfer named memory that it may not use.
    pub const REFUSED: u32 = 6;
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Place {
    pub address: u64,
    pub key: u64,
}

pub const HEADER: usize = size_of::<Header>();
pub const PLACE: usize = size_of::<Place>();
/// How far a transfer's bytes lie from the start of its header, which is often that of one of the
/// kernel's pages. Zen 4 copies thirty times slower to a place 8 bytes further into its page.
pub const BYTES_AT: usize = 256;
