//! A datatype's type map, written out.

use super::{Basic, Datatype};
use std::ops::Range;

impl Datatype {
    /// The contiguous runs of one predefined type that `count` elements are, in the order in which
    /// they are packed. No data may lie before the buffer's start.
    pub fn pieces(&self, count: usize) -> Vec<(Basic, Range<usize>)> {
        let (mut places, mut pieces) = (Vec::new(), Vec::new());
        if self.size() > 0 {
            let size = count * self.size();
            self.layout().plan.list_runs(0, self.extent(), size, usize::MAX, &mut places);
        }
        let (mut places, mut start, mut end) = (places.into_iter(), 0, 0);
        self.for_each_run(count, &mut |basic, count| {
            let mut left = count * basic.size();
            while left > 0 {
                if start == end {
                    (start, end) = places.next().expect("a plan has the bytes of its signature");
                }
                let len = left.min(end - start);
                pieces.push((basic, start..start + len));
                (start, left) = (start + len, left - len);
            }
        });
        pieces
    }
}
