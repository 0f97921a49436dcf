//! What jobs hold, in every measure that a limit can name.

use std::ops::{AddAssign, SubAssign};

use torsion_proto::Timestamp;

use crate::{Amount, Measure};

/// Walltimes are kept as their ends, so that a sum stays right as time passes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Usage {
    jobs: i64,
    cores: i64,
    nodes: i64,
    megabytes: i64,
    /// In thousandths.
    equivalents: i64,
    /// The jobs, and their cores, that still have walltime left.
    timed_jobs: i64,
    timed_cores: i64,
    ends: i128,
    core_ends: i128,
}

impl Usage {
    /// One job on a cluster of size `whole`.
    pub fn of(amount: Amount, nodes: u32, end: Timestamp, whole: Amount) -> Self {
        let memory_share = (amount.memory as f64 / whole.memory.max(1) as f64).min(1.0);
        let equivalents = (memory_share * f64::from(whole.cores)).max(amount.cores.into());
        Self {
            jobs: 1,
            cores: amount.cores.into(),
            nodes: nodes.into(),
            megabytes: (amount.memory >> 20) as i64,
            equivalents: (equivalents * 1000.0) as i64,
            timed_jobs: 1,
            timed_cores: amount.cores.into(),
            ends: end.into(),
            core_ends: i128::from(end) * i128::from(amount.cores),
        }
    }

    /// For a job past its walltime, which has none left rather than less than none.
    pub fn overdue(self) -> Self {
        Self { timed_jobs: 0, timed_cores: 0, ends: 0, core_ends: 0, ..self }
    }

    pub fn get(&self, measure: Measure, now: Timestamp) -> u64 {
        let left = |ends: i128, count: i64| ends - i128::from(now) * i128::from(count);
        let value = match measure {
            Measure::Jobs => self.jobs.into(),
            Measure::Cores => self.cores.into(),
            Measure::Nodes => self.nodes.into(),
            Measure::Megabytes => self.megabytes.into(),
            Measure::Equivalents => ((self.equivalents + 999) / 1000).into(),
            Measure::CoreSeconds => left(self.core_ends, self.timed_cores),
            Measure::Walltime => left(self.ends, self.timed_jobs),
        };
        value.clamp(0, u64::MAX.into()) as u64
    }

    pub fn cores(&self) -> f64 {
        self.cores as f64
    }

    pub fn equivalents(&self) -> f64 {
        self.equivalents as f64 / 1000.0
    }

    fn add_times(&mut self, other: Self, sign: i64) {
        self.jobs += sign * other.jobs;
        self.cores += sign * other.cores;
        self.nodes += sign * other.nodes;
        self.megabytes += sign * other.megabytes;
        self.equivalents += sign * other.equivalents;
        self.timed_jobs += sign * other.timed_jobs;
        self.timed_cores += sign * other.timed_cores;
        self.ends += i128::from(sign) * other.ends;
        self.core_ends += i128::from(sign) * other.core_ends;
    }
}

impl AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        self.add_times(other, 1);
    }
}

impl SubAssign for Usage {
    fn sub_assign(&mut self, other: Self) {
        self.add_times(other, -1);
    }
}
