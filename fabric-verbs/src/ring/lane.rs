//! What one end of a link counts, and the form of a frame in a ring.

use super::{LONGEST_FRAME, SLOT_WORDS, SLOTS};
use serde::{Deserialize, Serialize};

/// Room for an inline frame, or for a ring's frame and its trailer.
pub type Staging = fabric_trait::ShortFrame;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Place {
    pub address: u64,
    pub key: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Note {
    /// Frames for this ring need a checksum if it is `checked`.
    Offer {
        place: Place,
        checked: bool,
    },
    Recall,
    Return,
}

impl Note {
    pub const LONGEST: usize = 24;

    pub fn bytes(self) -> [u8; Self::LONGEST] {
        let mut bytes = [0; Self::LONGEST];
        postcard::to_slice(&self, &mut bytes).expect("it fits");
        bytes
    }
}

/// The first `len` bytes of the staging area are to be written to the peer.
#[derive(Clone, Copy, Debug)]
pub struct Write {
    pub to: Place,
    pub len: usize,
}

/// Its counts go on from one loan to the next.
#[derive(Default)]
pub struct Lane {
    next_out: u16,
    pub(super) next_in: u16,
    /// The peer's ring, and whether it is checked.
    pub(super) borrowed: Option<(Place, bool)>,
    written: u8,
    /// How many of those the peer has taken.
    freed: u8,
    pub(super) taken: u8,
    pub(super) streak: u8,
    /// The peer could be offered a ring, and has none.
    pub(super) may_borrow: bool,
    pub(super) lends_checked: bool,
}

impl Lane {
    /// Lets the peer be offered a ring. Unless the card places each write `in_order`, a frame
    /// could be seen before all of it has landed, and so needs a checksum.
    pub fn allow_ring(&mut self, in_order: bool) {
        (self.may_borrow, self.lends_checked) = (true, !in_order);
    }

    /// The immediate data of the link's next send.
    #[inline]
    pub fn tag(&mut self, is_note: bool) -> u32 {
        let number = self.next_out;
        self.next_out = number.wrapping_add(1);
        u32::from(number) | u32::from(self.taken) << 16 | u32::from(is_note) << 24
    }

    #[inline]
    pub fn has_ring(&self) -> bool {
        self.borrowed.is_some()
    }

    /// Whether a send with this immediate data is a frame, with none in a ring before it.
    #[inline]
    pub fn expects_frame(&self, tag: u32) -> bool {
        Tag(tag).number() == self.next_in && !Tag(tag).is_note()
    }

    /// Makes the link's next frame one for the ring, if it can be.
    #[inline]
    pub fn seal(&mut self, staging: &mut Staging, len: usize) -> Option<Write> {
        let (place, checked) = self.borrowed?;
        if len > LONGEST_FRAME || usize::from(self.written.wrapping_sub(self.freed)) == SLOTS {
            return None;
        }
        let words = len.div_ceil(8);
        let facts = u64::from(self.tag(false)) | (len as u64) << 24 | stamp(self.written) << 32;
        let mut trailer = facts << CHECKSUM_BITS;
        if checked {
            trailer |= checksum(&staging[..words], trailer);
        }
        staging[words] = trailer;
        let address = place.address + 8 * (last_word(self.written) - words) as u64;
        self.written = self.written.wrapping_add(1);
        Some(Write { to: Place { address, ..place }, len: 8 * (words + 1) })
    }

    #[inline]
    pub(super) fn hear(&mut self, tag: Tag) {
        self.next_in = tag.number().wrapping_add(1);
        self.freed = (tag.0 >> 16) as u8;
    }
}

/// From its low bits: the frame's number, the ring frames taken, and whether it is a note.
#[derive(Clone, Copy)]
pub(super) struct Tag(pub u32);

impl Tag {
    #[inline]
    pub fn number(self) -> u16 {
        self.0 as u16
    }

    #[inline]
    pub fn is_note(self) -> bool {
        self.0 >> 24 != 0
    }
}

const CHECKSUM_BITS: u32 = 24;
const CHECKSUM: u64 = (1 << CHECKSUM_BITS) - 1;

/// A slot's last word, which its frame lies just before. From its low bits: a checksum, the low
/// 24 bits of a tag, the frame's length, and a stamp, which is thus the last byte to land.
#[derive(Clone, Copy)]
pub(super) struct Trailer(pub u64);

const _: () = assert!(cfg!(target_endian = "little"), "the stamp must be the last byte");

impl Trailer {
    #[inline]
    pub fn is_of(self, count: u8) -> bool {
        self.0 >> 56 == stamp(count)
    }

    #[inline]
    pub fn len(self) -> usize {
        usize::from((self.0 >> 48) as u8)
    }

    #[inline]
    pub fn tag(self) -> Tag {
        Tag((self.0 >> CHECKSUM_BITS) as u32 & 0xff_ffff)
    }

    pub fn vouches_for(self, words: &[u64]) -> bool {
        checksum(words, self.0 & !CHECKSUM) == self.0 & CHECKSUM
    }
}

/// Differs from the lap before, and from a ring that was cleared.
#[inline]
fn stamp(count: u8) -> u64 {
    1 + u64::from(count) / SLOTS as u64
}

/// Where in its ring the trailer of a link's frame number `count` is.
#[inline]
pub(super) fn last_word(count: u8) -> usize {
    (usize::from(count) % SLOTS + 1) * SLOT_WORDS - 1
}

#[cold]
fn checksum(words: &[u64], trailer: u64) -> u64 {
    let mix =
        |sum: u64, word: &u64| (sum ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29);
    mix(words.iter().fold(mix(1, &trailer), mix), &0) & CHECKSUM
}
