//! The engine has no clock: it is handed the time.

use serde::{Deserialize, Serialize};
use std::ops::{Add, Sub};
use std::time::Duration;

/// Nanoseconds on the driver's clock, real or virtual.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Instant(pub u64);

impl Instant {
    /// The time after `span`, doubled `times` times.
    #[inline]
    pub(crate) fn after_doubled(self, span: Duration, times: u32) -> Self {
        let seconds = span.as_secs().saturating_mul(1_000_000_000);
        let nanoseconds = seconds.saturating_add(span.subsec_nanos().into());
        Self(self.0.saturating_add(nanoseconds.saturating_mul(1 << times)))
    }
}

impl Add<Duration> for Instant {
    type Output = Self;

    #[inline]
    fn add(self, span: Duration) -> Self {
        self.after_doubled(span, 0)
    }
}

impl Sub for Instant {
    type Output = Duration;

    #[inline]
    fn sub(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}

/// The earlier of two deadlines, either of which may be absent.
#[inline]
pub(crate) fn earlier(a: Option<Instant>, b: Option<Instant>) -> Option<Instant> {
    match (a, b) {
        (Some(a), Some(b)) => Some(a.min(b)),
        (only, None) | (None, only) => only,
    }
}
