//! Usage by interval, for fairshare. Running jobs are charged as they run, not when they end.

use torsion_proto::Timestamp;

use super::Usage;
use crate::{
    policy::{Fairshare, FairshareMetric},
    time::elapsed,
};

#[derive(Debug, Clone, Default)]
pub(crate) struct Meter {
    /// The current interval, up to `read_at`.
    current: f64,
    read_at: Timestamp,
    /// Charged for each second from `read_at` on.
    rate: f64,
    /// The latest first.
    earlier: Vec<f64>,
    /// The sum of `earlier`, decayed.
    decayed: f64,
}

impl Meter {
    /// `intervals` has the current one first.
    pub fn restore(&mut self, intervals: &[f64], at: Timestamp, policy: &Fairshare) {
        let mut sound = intervals.iter().map(|&used| if used.is_finite() { used } else { 0.0 });
        (self.current, self.read_at) = (sound.next().unwrap_or(0.0), at);
        self.earlier = sound.collect();
        self.decay(policy);
    }

    pub fn intervals(&self, now: Timestamp) -> Vec<f64> {
        [self.current_at(now)].into_iter().chain(self.earlier.iter().copied()).collect()
    }

    pub fn total(&self, now: Timestamp) -> f64 {
        self.current_at(now) + self.decayed
    }

    /// From `now` on, charges for `running`.
    pub fn charge(&mut self, running: &Usage, now: Timestamp, policy: &Fairshare) {
        (self.current, self.read_at) = (self.current_at(now), now);
        self.rate = match policy.metric {
            FairshareMetric::None => 0.0,
            FairshareMetric::DedicatedPs => running.cores(),
            FairshareMetric::DedicatedPes => running.equivalents(),
        };
    }

    /// Closes the interval that ends at `end`, and `whole` more after it.
    pub fn close(&mut self, end: Timestamp, whole: u64, policy: &Fairshare) {
        let kept = whole.min(policy.depth as u64) as usize;
        let closed = std::iter::repeat_n(self.rate * policy.interval as f64, kept);
        self.earlier.splice(..0, closed.chain([self.current_at(end)]));
        self.current = 0.0;
        self.read_at = end.saturating_add_unsigned(whole.saturating_mul(policy.interval));
        self.decay(policy);
    }

    pub fn decay(&mut self, policy: &Fairshare) {
        self.earlier.truncate(policy.depth.saturating_sub(1));
        self.decayed = self.earlier.iter().rev().fold(0.0, |sum, used| (sum + used) * policy.decay);
    }

    fn current_at(&self, now: Timestamp) -> f64 {
        self.current + self.rate * elapsed(self.read_at, now) as f64
    }
}
