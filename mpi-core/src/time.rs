//! The engine has no clock: it is handed the time.

use serde::{Deserialize, Serialize};
use std::ops::{Add, Sub};
use std::time::Duration;

/// Nanoseconds on the driver's clock, real or virtual.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Instant(pub u64);

impl Instant {
    /// The deadline of what has none. Taking the least of several then needs no branch.
    pub(crate) const NEVER: Self = Self(u64::MAX);

    #[inline]
    pub(crate) fn or_never(deadline: Option<Self>) -> Self {
        deadline.unwrap_or(Self::NEVER)
    }

    #[inline]
    pub(crate) fn if_ever(self) -> Option<Self> {
        (self != Self::NEVER).then_some(self)
    }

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
