//! Comparing another host's clock with this one's.

use std::ops::RangeInclusive;

use jiff::{SignedDuration, Timestamp};

/// Below this, no one is misled by the times of files and jobs.
const TOLERANCE_MILLIS: i64 = 5000;

pub const FIX: &str = "have every host follow one time server, as with `timedatectl set-ntp true` \
                       or chrony; make, and the times that jobs record, depend on it";

/// This host's time, in milliseconds, before and after a question.
pub struct Window(RangeInclusive<i64>);

impl Window {
    pub fn around<T>(ask: impl FnOnce() -> T) -> (T, Self) {
        let (before, answer) = (Timestamp::now(), ask());
        (answer, Self(before.as_millisecond()..=Timestamp::now().as_millisecond()))
    }

    /// Such as `5m ahead of`, if a clock that was read meanwhile is off however slow the answer was.
    pub fn skew(&self, millis: i64) -> Option<String> {
        let (ahead, behind) =
            (millis.saturating_sub(*self.0.end()), self.0.start().saturating_sub(millis));
        let (gap, side) = if ahead > 0 { (ahead, "ahead of") } else { (behind, "behind") };
        let rounded = SignedDuration::from_secs(gap.saturating_add(500) / 1000);
        (gap > TOLERANCE_MILLIS).then(|| format!("{rounded:#} {side}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_answer_is_not_taken_for_a_wrong_clock() {
        let skews = [10_000, 95_000, 160_000, 460_000].map(|at| Window(100_000..=160_000).skew(at));
        assert_eq!(skews, [Some("1m 30s behind".into()), None, None, Some("5m ahead of".into())]);
    }
}
