//! The tree along which all ranks are asked. A rank answers for the range of ranks that it heads.

use super::Members;
use fabric_trait::Rank;
use std::ops::Range;

const FAN_OUT: u32 = 16;

/// Cuts `ranks` into at most [`FAN_OUT`] ranges, each headed by its first rank.
fn cut(ranks: Range<u32>) -> impl Iterator<Item = Range<u32>> {
    let (end, each) = (ranks.end, (ranks.len() as u32).div_ceil(FAN_OUT).max(1));
    ranks.step_by(each as usize).map(move |head| head..head.saturating_add(each).min(end))
}

/// The ranges whose heads are asked in order to reach `ranks`, going round the `silent`.
pub(super) fn branches(ranks: Range<u32>, silent: &Members) -> Vec<Range<u32>> {
    let round = |branch: Range<u32>| match silent.contains(Rank(branch.start)) {
        true => branches(branch.start + 1..branch.end, silent),
        false => vec![branch],
    };
    cut(ranks).flat_map(round).collect()
}

/// The levels below the head of a range of `len` ranks.
pub(super) fn depth(len: usize) -> u32 {
    if len <= 1 { 0 } else { 1 + depth((len - 1).div_ceil(FAN_OUT as usize)) }
}

/// Whom `rank` turns to, in order: its ancestors up to rank 0, then rank 1 in rank 0's place.
pub(super) fn superiors(rank: Rank, size: u32) -> Vec<Rank> {
    let mut above = Vec::new();
    let mut range = Some(0..size);
    while let Some(Range { start, end }) = range.filter(|range| range.start != rank.0) {
        above.insert(0, Rank(start));
        range = cut(start + 1..end).find(|branch| branch.contains(&rank.0));
    }
    if rank.0 > 1 && !above.contains(&Rank(1)) {
        above.push(Rank(1));
    }
    above
}
