//! How good a schedule was.

use itertools::Itertools;
use serde::Serialize;
use torsion_proto::Timestamp;

use super::{RecordedJob, Run, Workload};
use crate::time::elapsed;

/// Slowdown takes a shorter job to have run this many seconds.
const SHORTEST_RUN: f64 = 10.0;

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Summary {
    #[serde(flatten)]
    pub all: Waits,
    pub never_started: u64,
    /// From 0 to 1, between the first submission and the last end.
    pub utilisation: f64,
    pub widest_tenth: Waits,
    pub by_size: Vec<SizeClass>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize)]
pub struct Waits {
    pub jobs: u64,
    pub mean_bounded_slowdown: f64,
    pub mean_wait_seconds: f64,
    pub max_wait_seconds: u64,
}

/// The jobs with more than half of `most_cores`, up to all of it.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub struct SizeClass {
    pub most_cores: u64,
    #[serde(flatten)]
    pub waits: Waits,
}

/// Means over one stretch of a replay.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub struct Sample {
    pub start: Timestamp,
    pub utilisation: f64,
    pub jobs_waiting: f64,
}

impl Waits {
    fn of(runs: &[(&RecordedJob, Run)]) -> Self {
        let mut waits = Self { jobs: runs.len() as u64, ..Self::default() };
        for (job, run) in runs {
            let (waited, ran) = (elapsed(job.submit, run.start), job.run_time as f64);
            let slowdown = ((waited as f64 + ran) / ran.max(SHORTEST_RUN)).max(1.0);
            waits.mean_bounded_slowdown += slowdown / runs.len() as f64;
            waits.mean_wait_seconds += waited as f64 / runs.len() as f64;
            waits.max_wait_seconds = waits.max_wait_seconds.max(waited);
        }
        waits
    }
}

impl RecordedJob {
    pub fn end(&self, run: Run) -> Timestamp {
        run.start.saturating_add_unsigned(self.run_time)
    }
}

impl Workload {
    /// The jobs that ran, each with its entry in what `replay` returned.
    pub fn started<'a>(
        &'a self,
        runs: &'a [Option<Run>],
    ) -> impl Iterator<Item = (&'a RecordedJob, Run)> {
        self.jobs.iter().zip(runs).filter_map(|(job, run)| Some((job, (*run)?)))
    }

    pub fn summarise(&self, runs: &[Option<Run>]) -> Summary {
        let by_width = self.started(runs).sorted_by_key(|(_, run)| run.cores).collect_vec();
        let class = |run: &Run| u64::from(run.cores).next_power_of_two();
        let classes = by_width.chunk_by(|(_, a), (_, b)| class(a) == class(b));
        let by_size =
            classes.map(|runs| SizeClass { most_cores: class(&runs[0].1), waits: Waits::of(runs) });
        Summary {
            all: Waits::of(&by_width),
            never_started: (self.jobs.len() - by_width.len()) as u64,
            utilisation: self.samples(runs, 1).first().map_or(0.0, |all| all.utilisation),
            widest_tenth: Waits::of(&by_width[by_width.len() - by_width.len().div_ceil(10)..]),
            by_size: by_size.collect(),
        }
    }

    /// The time from the first submission to the last end, in `count` equal stretches.
    pub fn samples(&self, runs: &[Option<Run>], count: usize) -> Vec<Sample> {
        let last = self.started(runs).map(|(job, run)| job.end(run)).max();
        let Some((first, last)) = self.jobs.first().map(|job| job.submit).zip(last) else {
            return Vec::new();
        };
        let length = (last - first) as f64 / count as f64;
        let spread = |sums: &mut [f64], from: Timestamp, to: Timestamp, weight: f64| {
            let (from, to) = ((from - first) as f64 / length, (to - first) as f64 / length);
            for (index, sum) in
                sums.iter_mut().enumerate().take(to.ceil() as usize).skip(from as usize)
            {
                *sum += weight * (to.min(index as f64 + 1.0) - from.max(index as f64));
            }
        };
        let (mut busy, mut waiting) = (vec![0.0; count], vec![0.0; count]);
        let cores = self.cores() as f64;
        for (job, run) in self.started(runs) {
            spread(&mut busy, run.start, job.end(run), f64::from(run.cores) / cores);
            spread(&mut waiting, job.submit, run.start, 1.0);
        }
        let sample = |index: usize| Sample {
            start: first + (index as f64 * length) as i64,
            utilisation: busy[index],
            jobs_waiting: waiting[index],
        };
        (0..count).map(sample).collect()
    }
}
