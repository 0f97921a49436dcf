//! The node's monotonic clock. Unlike an `Instant`, a moment can be sent to another process.

use std::{ops::Add, time::Duration};

use nix::time::ClockId;

/// Milliseconds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment(pub u64);

impl Moment {
    pub fn now() -> Self {
        Self(
            ClockId::CLOCK_MONOTONIC
                .now()
                .map_or(0, |time| Duration::from(time).as_millis() as u64),
        )
    }

    /// Zero if `earlier` is later.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0))
    }
}

impl Add<Duration> for Moment {
    type Output = Self;

    fn add(self, span: Duration) -> Self {
        Self(self.0.saturating_add(span.as_millis().try_into().unwrap_or(u64::MAX)))
    }
}
