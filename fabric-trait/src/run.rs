//! Frames that follow one another from one peer.

use crate::Frame;

/// How a [`Fabric::take_run`](crate::Fabric::take_run) ended.
pub enum Run {
    /// This frame was not taken, and is still to be released.
    Left(Frame),
    Enough,
    Dry,
}

impl Run {
    /// Takes a run from `source`, which has just given `frame`.
    #[inline(always)]
    pub fn of<S>(
        source: &mut S,
        mut frame: Frame,
        mut take: impl FnMut(Frame) -> Option<bool>,
        release: impl Fn(&mut S),
        next: impl Fn(&mut S) -> Option<Frame>,
    ) -> Self {
        loop {
            let Some(wants_more) = take(frame) else { return Self::Left(frame) };
            release(source);
            if !wants_more {
                return Self::Enough;
            }
            let Some(behind) = next(source) else { return Self::Dry };
            frame = behind;
        }
    }
}
