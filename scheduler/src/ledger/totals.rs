//! Statistics on the jobs that have ended.

use serde::{Deserialize, Serialize};

/// Divide a sum by `jobs` for its mean. Times are in seconds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Totals {
    pub jobs: u64,
    pub core_seconds_requested: f64,
    pub core_seconds_used: f64,
    pub wait_sum: f64,
    pub wait_most: f64,
    /// Of (wait + run time) / walltime.
    pub expansion_sum: f64,
    pub expansion_most: f64,
    /// Of run time / walltime.
    pub accuracy_sum: f64,
}

impl Totals {
    /// A job with no walltime counts as having asked for what it used.
    pub(crate) fn add(&mut self, cores: f64, waited: u64, ran: u64, walltime: Option<u64>) {
        let walltime = walltime.unwrap_or(ran).max(1) as f64;
        let (waited, ran) = (waited as f64, ran as f64);
        let expansion = (waited + ran) / walltime;
        self.jobs += 1;
        self.core_seconds_requested += cores * walltime;
        self.core_seconds_used += cores * ran;
        self.wait_sum += waited;
        self.wait_most = self.wait_most.max(waited);
        self.expansion_sum += expansion;
        self.expansion_most = self.expansion_most.max(expansion);
        self.accuracy_sum += (ran / walltime).min(1.0);
    }
}
