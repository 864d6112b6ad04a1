//! Hashes that are the same on every build and machine. Schedule files hold values of [`mix`] and
//! [`mix_text`], so those must never change.

/// A well-spread number from a key and a place. A draw that is keyed by its place stays the same
/// when a schedule is shrunk, which the next number of a stream would not.
#[inline]
pub fn mix<const N: usize>(key: u64, place: [u64; N]) -> u64 {
    place.into_iter().fold(key, |state, word| {
        // SplitMix64's finaliser.
        let x = (state ^ word).wrapping_add(0x9e37_79b9_7f4a_7c15);
        let x = (x ^ (x >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let x = (x ^ (x >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        x ^ (x >> 31)
    })
}

/// FNV-1a from `key` on.
#[inline]
pub fn mix_text(key: u64, text: &str) -> u64 {
    text.bytes().fold(key, |sum, byte| (sum ^ byte as u64).wrapping_mul(0x100_0000_01b3))
}

/// Sums up a run. It is given no address and no payload, which may hold addresses.
/// Only the version that made it compares it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Digest(pub u64);

impl Digest {
    #[inline]
    pub fn add<const N: usize>(&mut self, words: [u64; N]) {
        let add =
            |sum: u64, word: u64| (sum ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29);
        self.0 = words.into_iter().fold(self.0, |sum, word| add(sum, word).wrapping_add(1));
    }

    #[inline]
    pub fn add_text(&mut self, text: &str) {
        self.0 = mix_text(self.0, text);
    }
}

pub(crate) fn label_word(label: fabric_trait::Label) -> u64 {
    (label.message as u64) << 32 | (label.step as u64) << 16 | label.attempt as u64
}

pub(crate) fn pair_word(from: fabric_trait::Rank, to: fabric_trait::Rank) -> u64 {
    (from.0 as u64) << 32 | to.0 as u64
}
