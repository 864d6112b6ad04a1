//! What an origin tells a target.

use crate::communicator::{Context, PersistentTag};
use crate::matching::{Envelope, Pattern};
use crate::op::FloatMode;
use fabric_trait::Rank;

pub const PUT: u8 = 0;
pub const GET: u8 = 1;
pub const ACCUMULATE: u8 = 2;
pub const GET_ACCUMULATE: u8 = 3;
/// The data is the new value, then the one to compare with.
pub const COMPARE_AND_SWAP: u8 = 4;
/// Answered once all earlier operations are done: with one byte if any was out of range.
pub const FLUSH: u8 = 5;
/// A flush that also gives up the lock.
pub const UNLOCK: u8 = 6;
/// These are answered when the lock is granted.
pub const LOCK_EXCLUSIVE: u8 = 7;
pub const LOCK_SHARED: u8 = 8;
pub const LOCK_ALL: u8 = 9;
/// A rank has freed the lock by itself while requests wait. It is not answered.
pub const RELEASED: u8 = 10;

/// The tags of post-start epochs, which no ticket has.
pub const POSTED: i32 = PersistentTag::MARK;
pub const COMPLETED: i32 = PersistentTag::MARK + 1;

/// The target's layout and then the data follow, in the frame or as a message each. With a word of
/// data, the frame fits one cache line.
#[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct RmaHeader {
    pub kind: u8,
    pub operation: u8,
    pub basic: u8,
    /// That of the origin's call, so that an accumulate's bits do not depend on who serves it.
    pub float_mode: FloatMode,
    /// The target's own number for the window.
    pub window: u32,
    /// The tag of the messages that belong to this operation, either way.
    pub ticket: i32,
    /// 0 if the target's bytes are contiguous.
    pub layout_len: u32,
    /// From the window's start.
    pub offset: i64,
    pub target_len: u64,
    pub data_len: u64,
}

impl RmaHeader {
    /// The bytes of an accumulate that go a segment at a time, so that its target holds no more.
    /// Each segment has a message each way that has any bytes of it.
    pub fn segmented_len(&self) -> usize {
        match self.kind {
            ACCUMULATE => self.data_len as usize,
            GET_ACCUMULATE | COMPARE_AND_SWAP => self.target_len as usize,
            _ => 0,
        }
    }
}

/// The direction of a window's messages. Its communicator is its own, so these contexts are free.
#[derive(Clone, Copy)]
pub enum Way {
    Out,
    Back,
}

impl Way {
    pub fn context(self, window: Context) -> Context {
        match self {
            Self::Out => window.for_subgroups(),
            Self::Back => window.for_bridges(),
        }
    }

    pub fn envelope(self, window: Context, me: Rank, tag: i32) -> Envelope {
        Envelope { context: self.context(window), source: me.0, tag }
    }

    pub fn pattern(self, window: Context, from: Rank, tag: i32) -> Pattern {
        Pattern::new(self.context(window), Some(from.0), Some(tag))
    }
}
