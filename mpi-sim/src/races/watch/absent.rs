//! Stands for the watch where instructions cannot be decoded or stepped: it sees nothing.

use super::act::{Habit, Hit, Reader};
use std::ops::Range;

#[derive(Default)]
pub(super) struct Watch {
    has_windows: bool,
    ran_unwatched: bool,
}

pub(crate) fn opened<T>(work: impl FnOnce() -> T) -> T {
    work()
}

impl Watch {
    pub fn new(_traps: u32) -> Self {
        Self::default()
    }

    pub fn enter_call(&mut self) {
        self.ran_unwatched = self.has_windows;
    }

    pub fn leave_call(
        &mut self,
        mut windows: impl Iterator<Item = Range<usize>>,
        _buffers: impl Iterator<Item = (Range<usize>, bool)>,
    ) {
        self.has_windows = windows.next().is_some();
        self.ran_unwatched = self.has_windows;
    }

    pub fn collect(&mut self) -> (Vec<Hit>, bool) {
        (Vec::new(), std::mem::take(&mut self.ran_unwatched))
    }

    pub fn caller(&mut self) -> Option<usize> {
        None
    }

    pub fn reader_of_call(&mut self, _is_atomic: bool) -> Reader {
        Reader { habit: Habit::Polls, ..Reader::default() }
    }

    pub fn stop(&mut self) {}
}
