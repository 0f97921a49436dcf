//! Stretches of time, for jobs with and without a walltime.

use torsion_proto::Timestamp;

/// When a running job with no walltime is taken to end.
pub(crate) const NEVER: Timestamp = 1 << 40;
/// The length of a job with no walltime. It reaches past `NEVER`, so that one such job cannot be
/// backfilled ahead of a job that waits for another.
pub(crate) const UNLIMITED: u64 = 1 << 41;
/// Later than every claim and booking: only a permanent reservation is left by then.
pub(crate) const ALL_IDLE: Timestamp = 1 << 61;
/// Every standing reservation repeats within this time.
pub(crate) const WEEK: Timestamp = 7 * 86_400;

/// From `start` up to, but not including, `end`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Window {
    pub start: Timestamp,
    pub end: Timestamp,
}

impl Window {
    pub fn of(start: Timestamp, walltime: Option<u64>) -> Self {
        let length = walltime.unwrap_or(UNLIMITED).clamp(1, UNLIMITED);
        Self { start, end: start.saturating_add_unsigned(length) }
    }

    pub fn overlap(self, other: Self) -> Option<Self> {
        let both = Self { start: self.start.max(other.start), end: self.end.min(other.end) };
        (both.start < both.end).then_some(both)
    }

    pub fn contains(self, time: Timestamp) -> bool {
        (self.start..self.end).contains(&time)
    }

    pub fn seconds(self) -> u64 {
        elapsed(self.start, self.end)
    }
}

/// `None` for a time that hangs on a job with no walltime.
pub(crate) fn known(time: Timestamp) -> Option<Timestamp> {
    (time < NEVER).then_some(time)
}

/// Zero if the clock was set back in between.
pub(crate) fn elapsed(from: Timestamp, to: Timestamp) -> u64 {
    to.saturating_sub(from).max(0).unsigned_abs()
}
