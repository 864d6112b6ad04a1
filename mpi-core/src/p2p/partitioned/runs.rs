//! A set of partitions. Most grow as one run, which takes no allocation.

use rangemap::RangeSet;
use std::ops::Range;

#[derive(Clone, Default)]
pub(super) struct Runs {
    /// The lowest. It is empty only if the set is.
    first: Range<u32>,
    rest: RangeSet<u32>,
}

impl Runs {
    /// `run` is not empty.
    pub fn insert(&mut self, run: Range<u32>) {
        if self.first.is_empty() {
            self.first = run;
        } else if self.rest.is_empty() && self.first.end == run.start {
            self.first.end = run.end;
        } else {
            self.rest.extend([self.first.clone(), run]);
            self.first = self.rest.first().expect("two have been added").clone();
            self.rest.remove(self.first.clone());
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = Range<u32>> {
        std::iter::once(&self.first).chain(self.rest.iter()).filter(|it| !it.is_empty()).cloned()
    }

    /// The lowest run that has some of `run`.
    pub fn overlapping(&self, run: &Range<u32>) -> Option<&Range<u32>> {
        if self.first.start < run.end && run.start < self.first.end {
            return Some(&self.first);
        }
        (!self.rest.is_empty()).then(|| self.rest.overlapping(run).next())?
    }

    pub fn covers(&self, run: &Range<u32>) -> bool {
        self.overlapping(run).is_some_and(|it| it.start <= run.start && run.end <= it.end)
    }

    pub fn gaps(&self, all: &Range<u32>) -> Vec<Range<u32>> {
        RangeSet::from_iter(self.iter()).gaps(all).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_a_range_set_after_any_three_runs() {
        let all = || (0..5).flat_map(|start| (start + 1..=5).map(move |end| start..end));
        for added in all().flat_map(|a| all().map(move |b| [a.clone(), b])) {
            for last in all() {
                let (mut runs, mut set) = (Runs::default(), RangeSet::new());
                for run in added.iter().chain([&last]) {
                    runs.insert(run.clone());
                    set.insert(run.clone());
                    assert!(runs.iter().eq(set.iter().cloned()));
                }
                for run in all() {
                    assert_eq!(runs.overlapping(&run), set.overlapping(&run).next());
                    assert_eq!(runs.covers(&run), set.gaps(&run).next().is_none());
                }
            }
        }
    }
}
