//! Which interactive jobs still have their qsub. Nothing of it is stored: a new server gives every
//! qsub time to come back.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::{Duration, Instant},
};

use torsion_proto::{JobNumber, silence::NodeTimeout};

/// However short node_timeout is, a qsub needs a moment to dial again.
const SHORTEST_GRACE: Duration = Duration::from_secs(4);

#[derive(Default)]
pub struct Attendance(HashMap<JobNumber, Seat>);

#[derive(Default)]
struct Seat {
    presences: Presence,
    was_taken: bool,
    empty_since: Option<Instant>,
}

/// The job is attended for as long as this is kept.
#[derive(Default, Clone)]
pub struct Presence(Arc<()>);

impl Attendance {
    pub fn arrive(&mut self, job: JobNumber) -> Presence {
        let seat = self.0.entry(job).or_default();
        (seat.was_taken, seat.empty_since) = (true, None);
        seat.presences.clone()
    }

    pub fn is_attended(&self, job: JobNumber) -> bool {
        self.0.get(&job).is_some_and(Seat::is_taken)
    }

    pub fn abandoned(
        &mut self,
        jobs: &BTreeSet<JobNumber>,
        timeout: NodeTimeout,
        now: Instant,
    ) -> Vec<JobNumber> {
        self.0.retain(|job, _| jobs.contains(job));
        let is_abandoned = |job: &JobNumber| {
            let seat = self.0.entry(*job).or_default();
            let grace = if seat.was_taken { timeout.patience() } else { timeout.duration() };
            !seat.is_taken()
                && now - *seat.empty_since.get_or_insert(now) >= grace.max(SHORTEST_GRACE)
        };
        jobs.iter().copied().filter(is_abandoned).collect()
    }
}

impl Seat {
    fn is_taken(&self) -> bool {
        Arc::strong_count(&self.presences.0) > 1
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_qsub_that_stays_away_loses_its_job() {
        let (mut attendance, began) = (Attendance::default(), Instant::now());
        let at = |attendance: &mut Attendance, seconds| {
            let now = began + Duration::from_secs(seconds);
            attendance.abandoned(&[1, 2, 3, 4].into(), NodeTimeout(120), now)
        };
        let _stays = attendance.arrive(1);
        drop([attendance.arrive(2), attendance.arrive(3)]);
        assert!(at(&mut attendance, 0).is_empty() && at(&mut attendance, 29).is_empty());
        let _is_back = attendance.arrive(3);
        assert_eq!(at(&mut attendance, 30), [2]);
        assert_eq!(at(&mut attendance, 119), [2]);
        assert_eq!(at(&mut attendance, 120), [2, 4]);
        assert_eq!(at(&mut attendance, 1_000_000), [2, 4]);
    }
}
