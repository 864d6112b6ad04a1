//! A frame's bytes on their way. Most are few, and travel with no allocation.

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_bytes::Bytes;

/// A slot of an RDMA ring fits.
const SHORT_WORDS: usize = 8;

/// Words, since a slot is aligned to 8.
#[derive(Debug)]
pub(crate) enum Packet {
    Short { len: u32, words: [u64; SHORT_WORDS] },
    Long { len: u32, words: Box<[u64]> },
}

impl Packet {
    #[inline]
    pub fn zeroed(len: usize) -> Self {
        match len.div_ceil(8) {
            ..=SHORT_WORDS => Self::Short { len: len as u32, words: [0; SHORT_WORDS] },
            words => Self::Long { len: len as u32, words: vec![0; words].into() },
        }
    }

    #[cfg(feature = "verbs")]
    pub fn of(head: &[u8], rest: &[u8]) -> Self {
        let mut packet = Self::zeroed(head.len() + rest.len());
        let (front, back) = packet.bytes_mut().split_at_mut(head.len());
        front.copy_from_slice(head);
        back.copy_from_slice(rest);
        packet
    }

    #[inline]
    pub fn len(&self) -> usize {
        let (Self::Short { len, .. } | Self::Long { len, .. }) = self;
        *len as usize
    }

    pub fn bytes(&self) -> &[u8] {
        let words = match self {
            Self::Short { words, .. } => &words[..],
            Self::Long { words, .. } => words,
        };
        &bytemuck::cast_slice(words)[..self.len()]
    }

    #[inline]
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        let (len, words) = match self {
            Self::Short { len, words } => (*len, &mut words[..]),
            Self::Long { len, words } => (*len, &mut words[..]),
        };
        &mut bytemuck::cast_slice_mut(words)[..len as usize]
    }
}

impl Serialize for Packet {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(self.bytes())
    }
}

impl<'de> Deserialize<'de> for Packet {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes: std::borrow::Cow<Bytes> = serde_bytes::deserialize(deserializer)?;
        let mut packet = Self::zeroed(bytes.len());
        packet.bytes_mut().copy_from_slice(&bytes);
        Ok(packet)
    }
}
