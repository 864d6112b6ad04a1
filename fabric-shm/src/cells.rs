//! Where a ring's cells lie.
//!
//! They lie in a row, or scattered: then no cell is next to another and no step repeats, so the
//! hardware prefetcher finds no pattern.

use crate::ring::{CELL, LINE};

pub const MOST_CELLS: usize = 1 << u8::BITS;
/// Bytes for each cell. An odd number of lines uses every set of the cache.
pub const PITCH: usize = 3 * LINE;

/// Each frame's cell, by the low byte of its number, as an offset below `cells * PITCH`.
pub type Offsets = [u16; MOST_CELLS];

/// For each power of two of cells: in a row, and scattered.
static OFFSETS: [[Offsets; 2]; u8::BITS as usize + 1] = {
    let mut tables = [[[0; MOST_CELLS]; 2]; u8::BITS as usize + 1];
    let mut entry = 0;
    while entry < tables.len() * MOST_CELLS {
        let (power, frame) = (entry / MOST_CELLS, entry % MOST_CELLS);
        let (cells, cell) = (1 << power, frame % (1 << power));
        tables[power][0][frame] = (cell * CELL) as u16;
        // Triangular numbers take every value modulo a power of two.
        tables[power][1][frame] = (cell * (cell + 1) / 2 % cells * PITCH) as u16;
        entry += 1;
    }
    tables
};

/// `cells` is a power of two, up to [`MOST_CELLS`].
pub fn offsets(cells: u32, is_scattered: bool) -> &'static Offsets {
    &OFFSETS[cells.ilog2() as usize][usize::from(is_scattered)]
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::BTreeSet;

    #[test]
    fn each_cell_has_lines_of_its_own_in_every_lap() {
        for (cells, is_scattered) in (0..=8).flat_map(|it| [(1 << it, false), (1 << it, true)]) {
            let offsets = offsets(cells as u32, is_scattered);
            let lines: BTreeSet<_> = offsets[..cells]
                .iter()
                .flat_map(|&at| [0, LINE].map(|it| usize::from(at) + it))
                .collect();
            assert_eq!(lines.len(), 2 * cells);
            assert!(lines.iter().all(|at| at % LINE == 0 && at + LINE <= cells * PITCH));
            assert!(offsets.chunks(cells).all(|lap| lap == &offsets[..cells]));
        }
    }
}
