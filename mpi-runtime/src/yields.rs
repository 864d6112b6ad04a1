//! Which fruitless tests give up the core, where cores are short.
//!
//! Tests that go on finding nothing are likely made between pieces of work, and yield ever more
//! seldom. If the program only waits after all, its turns take twice as long at most.

/// So many in a row each yield.
const EAGER: u8 = 32;
/// So many take about as long as a change of process.
const MOST_TESTS_BETWEEN: u8 = 96;

/// Since a test last succeeded.
#[derive(Default)]
pub(crate) struct Yields {
    made: u8,
    tests_until_next: u8,
}

impl Yields {
    /// Counts a fruitless test.
    #[inline]
    pub fn is_due(&mut self) -> bool {
        let is_due = self.tests_until_next == 0;
        self.made = self.made.saturating_add(is_due.into());
        self.tests_until_next = match is_due {
            true => self.made.saturating_sub(EAGER).min(MOST_TESTS_BETWEEN),
            false => self.tests_until_next - 1,
        };
        is_due
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn yields_thin_out_but_never_stop() {
        let mut yields = Yields::default();
        let due: Vec<u32> = (0..100_000).filter(|_| yields.is_due()).collect();
        let gaps: Vec<_> = due.windows(2).map(|pair| pair[1] - pair[0]).collect();
        assert_eq!(gaps[..32], [1; 32]);
        assert!(gaps.is_sorted() && gaps.last() == Some(&97) && due.last() > Some(&99_900));
    }
}
