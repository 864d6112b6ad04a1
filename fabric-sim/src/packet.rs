//! A frame's bytes on their way. They stay in one buffer, which then serves another frame.

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_bytes::Bytes;
use std::cell::Cell;
use std::mem::ManuallyDrop;

/// Most frames fit, so most buffers never grow.
const LEAST_WORDS: usize = 12;
/// Bounds what a thread keeps once a large job has ended.
const MOST_SPARES: u32 = 256;

thread_local! {
    static SPARES: Cell<Option<Box<Buffer>>> = const { Cell::new(None) };
}

#[derive(Default)]
struct Buffer {
    /// Words, since a slot of an RDMA ring is aligned to 8.
    words: Vec<u64>,
    len: usize,
    /// Among the spares: those below it, and their number.
    next: Option<Box<Buffer>>,
    depth: u32,
}

/// One pointer, since it is moved a dozen times between a post and its release.
pub(crate) struct Packet(ManuallyDrop<Box<Buffer>>);

impl Packet {
    /// `fill` must write all `len` bytes, which hold an earlier frame's.
    #[inline(always)]
    pub fn new(len: usize, fill: impl FnOnce(&mut [u8])) -> Self {
        let spare = SPARES.try_with(|spares| {
            let mut top = spares.take()?;
            spares.set(top.next.take());
            Some(top)
        });
        let mut buffer = spare.ok().flatten().unwrap_or_default();
        if buffer.words.len() * 8 < len {
            buffer.words.resize(len.div_ceil(8).max(LEAST_WORDS), 0);
        }
        buffer.len = len;
        let mut packet = Self(ManuallyDrop::new(buffer));
        fill(packet.bytes_mut());
        packet
    }

    #[inline]
    pub fn of(head: &[u8], rest: &[u8]) -> Self {
        Self::new(head.len() + rest.len(), |bytes| {
            let (front, back) = bytes.split_at_mut(head.len());
            front.copy_from_slice(head);
            back.copy_from_slice(rest);
        })
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.0.len
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &bytemuck::cast_slice(&self.0.words)[..self.0.len]
    }

    #[inline]
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        let Buffer { words, len, .. } = &mut **self.0;
        &mut bytemuck::cast_slice_mut(words)[..*len]
    }
}

impl Drop for Packet {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: the field is not used again.
        let mut buffer = unsafe { ManuallyDrop::take(&mut self.0) };
        // A thread that is ending has no more use for it.
        let _ = SPARES.try_with(|spares| {
            let below = spares.take();
            buffer.depth = below.as_ref().map_or(0, |below| below.depth + 1);
            if buffer.depth == MOST_SPARES {
                return spares.set(below);
            }
            buffer.next = below;
            spares.set(Some(buffer));
        });
    }
}

impl std::fmt::Debug for Packet {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.bytes().fmt(out)
    }
}

impl Serialize for Packet {
    #[inline(always)]
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(self.bytes())
    }
}

impl<'de> Deserialize<'de> for Packet {
    #[inline(always)]
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes: &Bytes = serde_bytes::deserialize(deserializer)?;
        Ok(Self::new(bytes.len(), |room| fabric_trait::bytes::copy(bytes, room)))
    }
}
