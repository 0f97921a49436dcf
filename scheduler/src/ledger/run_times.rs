//! How long a user's jobs really run, which is mostly far less than their walltimes.

use serde::{Deserialize, Serialize};

const REMEMBERED_REQUESTS: usize = 64;
/// Below this, differences say nothing about a job.
const SHORTEST: f64 = 10.0;

/// Running geometric means in seconds, in which the latest job weighs half.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct RunTimes {
    pub any: Option<f64>,
    /// By cores and walltime, the latest first.
    pub by_request: Vec<((u32, Option<u64>), f64)>,
}

impl RunTimes {
    pub(crate) fn learn(&mut self, request: (u32, Option<u64>), seconds: u64) {
        let seconds = SHORTEST.max(seconds as f64);
        let blend = |mean: Option<f64>| mean.map_or(seconds, |mean| (mean * seconds).sqrt());
        let known = self.by_request.iter().position(|(known, _)| *known == request);
        let mean = known.map(|position| self.by_request.remove(position).1);
        self.by_request.truncate(REMEMBERED_REQUESTS - 1);
        self.by_request.insert(0, (request, blend(mean)));
        self.any = Some(blend(self.any));
    }

    pub(crate) fn expect(&self, request: (u32, Option<u64>)) -> Option<f64> {
        let alike = self.by_request.iter().find(|(known, _)| *known == request);
        alike.map(|(_, mean)| *mean).or(self.any)
    }
}
