//! Frames on a control socket: a little-endian 32-bit length, then a value in postcard's format.

use serde::Serialize;
use serde::de::DeserializeOwned;

/// The longest frame from a peer that has not yet proved the job's secret.
pub(crate) const LONGEST_GREETING: usize = 128;
/// The longest frame from one that has. Memory is taken as bytes arrive, not as they are promised.
pub(crate) const LONGEST_FRAME: usize = 64 << 20;

const HEADER: usize = 4;

/// The peer sent an oversize frame, or one that holds no value of the expected type.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Garbage;

pub(crate) fn encode(value: &impl Serialize) -> Vec<u8> {
    let mut frame = postcard::to_extend(value, vec![0; HEADER]).expect("a Vec has room");
    let len = u32::try_from(frame.len() - HEADER).unwrap_or(u32::MAX);
    frame[..HEADER].copy_from_slice(&len.to_le_bytes());
    frame
}

#[derive(Default)]
pub(crate) struct Decoder {
    bytes: Vec<u8>,
    taken: usize,
}

impl Decoder {
    pub fn push(&mut self, bytes: &[u8]) {
        self.bytes.drain(..std::mem::take(&mut self.taken));
        self.bytes.extend_from_slice(bytes);
    }

    /// The next value, once all of it has come.
    pub fn next<T: DeserializeOwned>(&mut self, longest: usize) -> Result<Option<T>, Garbage> {
        let Some((header, rest)) = self.bytes[self.taken..].split_first_chunk::<HEADER>() else {
            return Ok(None);
        };
        let len = u32::from_le_bytes(*header) as usize;
        if len > longest {
            return Err(Garbage);
        }
        let Some(body) = rest.get(..len) else { return Ok(None) };
        let Ok((value, [])) = postcard::take_from_bytes(body) else { return Err(Garbage) };
        self.taken += HEADER + len;
        if self.taken == self.bytes.len() {
            *self = Self::default();
        }
        Ok(Some(value))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn an_oversize_frame_is_refused_at_its_header() {
        let mut decoder = Decoder::default();
        decoder.push(&129u32.to_le_bytes());
        assert_eq!(decoder.next::<String>(LONGEST_GREETING), Err(Garbage));
    }

    proptest! {
        #![proptest_config(crate::seeded_cases(500))]

        #[test]
        fn values_survive_any_cutting(values: Vec<String>, piece in 1..40usize) {
            let stream: Vec<u8> = values.iter().flat_map(encode).collect();
            let (mut decoder, mut read) = (Decoder::default(), Vec::<String>::new());
            for piece in stream.chunks(piece) {
                decoder.push(piece);
                read.extend(std::iter::from_fn(|| decoder.next(LONGEST_FRAME).unwrap()));
            }
            prop_assert_eq!(read, values);
        }
    }
}
