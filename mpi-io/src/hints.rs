//! The hints that shape two-phase I/O (MPI 4.1, section 14.2.8).

/// Among few hosts, so many ranks aggregate. Among more, one on each does.
const AGGREGATORS: usize = 8;
/// On one host the buffer is to stay in a core's cache, and among several to keep a server busy.
const BUFFER_ON_ONE_HOST: usize = 512 << 10;
const BUFFER: usize = 16 << 20;
const LARGEST_BUFFER: usize = 1 << 30;
const PAGE: usize = 4096;

const KEYS: [&str; 4] = ["cb_nodes", "cb_buffer_size", "striping_unit", "collective_buffering"];

/// The values given for [`KEYS`], or 0. False and true are 1 and 2.
pub(crate) type Given = [usize; KEYS.len()];

/// The same on all of a file's ranks.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Hints {
    pub aggregators: usize,
    pub buffer_size: usize,
    pub striping_unit: usize,
    /// If not, the unit is a page and is given out as 0, since libraries lay files out by it.
    is_striped: bool,
    pub aggregates: bool,
    ranks: usize,
}

/// What is unknown or makes no sense is left out, since a hint never makes a call fail.
pub(crate) fn parse(pairs: &[(Vec<u8>, Vec<u8>)]) -> Given {
    KEYS.map(|known| {
        let value = pairs.iter().rfind(|(key, _)| key == known.as_bytes());
        match (known, value.and_then(|(_, value)| str::from_utf8(value).ok()).map(str::trim)) {
            ("collective_buffering", Some("false")) => 1,
            ("collective_buffering", Some("true")) => 2,
            ("collective_buffering", _) | (_, None) => 0,
            (_, Some(number)) => number.parse().unwrap_or(0),
        }
    })
}

impl Hints {
    /// `block_size` is 0 on a local file system.
    pub fn new(ranks: usize, hosts: usize, block_size: usize) -> Self {
        let striping_unit = if block_size == 0 { PAGE } else { block_size.min(BUFFER) };
        let buffer_size = if hosts == 1 { BUFFER_ON_ONE_HOST } else { BUFFER };
        Self {
            aggregators: ranks.min(AGGREGATORS).max(hosts),
            buffer_size: buffer_size.max(striping_unit),
            striping_unit,
            is_striped: block_size > 0,
            aggregates: true,
            ranks,
        }
    }

    pub fn with(self, [aggregators, buffer_size, striping_unit, aggregates]: Given) -> Self {
        let or =
            |given: usize, old: usize, most: usize| if given == 0 { old } else { given.min(most) };
        let unit = or(striping_unit, self.striping_unit, LARGEST_BUFFER);
        // A buffer that is not given grows to hold a stripe that is.
        let old_size =
            if striping_unit == 0 { self.buffer_size } else { self.buffer_size.max(unit) };
        Self {
            aggregators: or(aggregators, self.aggregators, self.ranks),
            buffer_size: or(buffer_size, old_size, LARGEST_BUFFER),
            striping_unit: unit,
            is_striped: self.is_striped || striping_unit > 0,
            aggregates: if aggregates == 0 { self.aggregates } else { aggregates == 2 },
            ..self
        }
    }

    pub fn pairs(self) -> Vec<(Vec<u8>, Vec<u8>)> {
        let unit = if self.is_striped { self.striping_unit } else { 0 };
        let numbers = [self.aggregators, self.buffer_size, unit].map(|it| it.to_string());
        let values = numbers.into_iter().chain([self.aggregates.to_string()]);
        KEYS.into_iter().zip(values).map(|(key, value)| (key.into(), value.into())).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rand::seq::IndexedRandom;
    use rand::{Rng, SeedableRng};

    #[test]
    fn any_text_leaves_usable_hints_that_can_be_given_again() {
        let rng = &mut rand_chacha::ChaCha8Rng::seed_from_u64(1);
        let pieces: [&[u8]; 9] =
            [b"0", b"7", b"-", b" ", b"99999999999", b"true", b"false", b"\xff", b"k"];
        for _ in 0..10_000 {
            let mut value = || {
                (0..rng.random_range(0..4))
                    .flat_map(|_| pieces.choose(rng).unwrap().to_vec())
                    .collect()
            };
            let pairs = KEYS.map(|key| (key.into(), value()));
            let hints = Hints::new(5, 2, 4096).with(parse(&pairs));
            assert!((1..=5).contains(&hints.aggregators), "{pairs:?}");
            assert!(
                [hints.buffer_size, hints.striping_unit]
                    .iter()
                    .all(|it| (1..=LARGEST_BUFFER).contains(it))
            );
            assert_eq!(Hints::new(5, 1, 1).with(parse(&hints.pairs())).pairs(), hints.pairs());
        }
    }
}
