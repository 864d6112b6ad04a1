//! Holds a rank's tests, and its waits for any or some requests, to the answers of an earlier run.
//!
//! Tests are numbered by those that succeed, so a loop that polls takes one number however long
//! it lasts.

use super::Decision;
use fabric_trait::Rank;
use mpi_core::Answer;
use rustc_hash::FxHashMap;
use std::collections::BTreeSet;

#[derive(Default)]
pub(super) struct Answers {
    /// For each test that succeeds, how many fail before it, and whether it is known to come.
    tests: FxHashMap<u32, (u64, bool)>,
    /// Each call's number, with a place that it returns.
    returns: BTreeSet<(u32, u32)>,
    eager_bounds: FxHashMap<Rank, u32>,
    hits: u32,
    misses: u64,
    returned: u32,
    /// What the present call waits for, only because it is forced to.
    pub held: Option<Decision>,
    /// The last test was forced to fail.
    pub is_missing: bool,
}

impl Answers {
    /// Returns whether `decision` is of a kind that is forced here.
    pub fn force(&mut self, decision: Decision) -> bool {
        match decision {
            Decision::Tested { number, misses } => _ = self.tests.insert(number, (misses, true)),
            Decision::Missed { number, misses } => _ = self.tests.insert(number, (misses, false)),
            Decision::Returned { number, index } => _ = self.returns.insert((number, index)),
            Decision::EagerBound { to, bytes } => _ = self.eager_bounds.insert(to, bytes),
            _ => return false,
        }
        true
    }

    /// Whether the next test succeeds.
    pub fn test(&mut self) -> Option<bool> {
        self.is_missing = false;
        let &(misses, succeeds) = self.tests.get(&self.hits)?;
        if self.misses < misses {
            self.is_missing = true;
            return Some(false);
        }
        self.held = succeeds.then_some(Decision::Tested { number: self.hits, misses });
        succeeds.then_some(true)
    }

    pub fn returned(&mut self, from: u32) -> Option<u32> {
        let number = self.returned;
        let &(_, index) = self.returns.range((number, from)..=(number, u32::MAX)).next()?;
        self.held = Some(Decision::Returned { number, index });
        Some(index)
    }

    pub fn is_unbuffered(&self, to: Rank, len: usize) -> bool {
        self.eager_bounds.get(&to).is_some_and(|&bound| len >= bound as usize)
    }

    /// Counts an answer, and returns what would force it.
    pub fn note(&mut self, answer: Answer) -> Decision {
        self.held = None;
        match answer {
            Answer::Missed => {
                self.misses += 1;
                Decision::Missed { number: self.hits, misses: self.misses }
            }
            Answer::Hit => {
                let (number, misses) = (self.hits, std::mem::take(&mut self.misses));
                self.hits = number.wrapping_add(1);
                Decision::Tested { number, misses }
            }
            Answer::Returned { index, is_first } => {
                self.returned = self.returned.wrapping_add(is_first.into());
                Decision::Returned { number: self.returned.wrapping_sub(1), index }
            }
            Answer::Cancelled { number } => Decision::Cancelled { number },
        }
    }
}
