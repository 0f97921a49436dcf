//! The order of the queue.

use std::cmp::Reverse;

use ordered_float::OrderedFloat;
use torsion_proto::Timestamp;

use super::{Extreme, LineId, Shelf, Ticket};
use crate::{
    Scheduler,
    policy::Style,
    terms::{Job, Terms, nominal_walltime},
};

/// The balanced policy books a start for a job this short without making it wait for others.
pub(crate) const SHORT_WALLTIME: u64 = 3600;
/// Added to each wait, so that size also orders the jobs that have only just come.
const HEAD_START: f64 = 600.0;

/// The greatest goes first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Rank {
    pub priority: OrderedFloat<f64>,
    /// A preemptor goes before the jobs that it would only have to stop again.
    preempts: bool,
    /// The balanced policy: its owner holds no more than half of the cluster.
    modest: bool,
    /// The balanced policy: its wait over its size.
    pub urgency: OrderedFloat<f64>,
}

/// A waiting job, ordered by when a pass comes to it: the greatest first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Turn {
    pub rank: Rank,
    ticket: Reverse<Ticket>,
    pub line: LineId,
}

impl Turn {
    fn new(line: LineId, ticket: Ticket, terms: &Terms, priority: f64) -> Self {
        let (priority, preempts) = (priority.into(), terms.is_preemptor);
        let rank = Rank { priority, preempts, modest: true, urgency: OrderedFloat(0.0) };
        Self { rank, ticket: Reverse(ticket), line }
    }

    pub fn ticket(&self) -> Ticket {
        self.ticket.0
    }
}

impl Scheduler {
    pub(crate) fn turn(&self, line: LineId, ticket: Ticket, now: Timestamp) -> Turn {
        let job = self.waiting.job(line);
        self.balanced(self.turn_by_age(line, ticket, now), &job.terms, || {
            let area = f64::from(job.cores) * nominal_walltime(job.request.walltime) as f64;
            (self.waited(job, ticket, now), area * self.expected_run_time(job))
        })
    }

    /// By priority, and then by nothing but the time of arrival.
    pub(crate) fn turn_by_age(&self, line: LineId, ticket: Ticket, now: Timestamp) -> Turn {
        let job = self.waiting.job(line);
        Turn::new(line, ticket, &job.terms, self.priority_of(job, ticket, now))
    }

    /// No line of the shelf has an earlier turn than this.
    pub(super) fn turn_bound(&self, shelf: &Shelf, now: Timestamp) -> Turn {
        self.balanced(self.bound_by_age(shelf, Extreme::Highest, now), &shelf.terms, || {
            (self.longest_wait(shelf, now), self.least_size(shelf))
        })
    }

    pub(crate) fn bound_by_age(&self, shelf: &Shelf, extreme: Extreme, now: Timestamp) -> Turn {
        let line = LineId { shelf: shelf.id, slot: u8::MAX };
        Turn::new(line, shelf.bounds.first, &shelf.terms, self.priority_bound(shelf, extreme, now))
    }

    fn balanced(
        &self,
        mut turn: Turn,
        terms: &Terms,
        wait_and_size: impl FnOnce() -> (f64, f64),
    ) -> Turn {
        if self.site.policy.style == Style::Balanced {
            let (held, (waited, size)) = (self.ledger[terms.user].running.cores(), wait_and_size());
            turn.rank.modest = 2.0 * held <= self.cluster.capacity.cores.into();
            turn.rank.urgency = OrderedFloat((waited + HEAD_START) / size);
        }
        turn
    }

    pub(crate) fn expected_run_time(&self, job: &Job) -> f64 {
        let run_times = &self.ledger[job.terms.user].run_times;
        let expected = run_times.expect((job.cores, job.request.walltime));
        expected.unwrap_or(f64::MAX).min(nominal_walltime(job.request.walltime) as f64)
    }

    fn least_size(&self, Shelf { terms, bounds, .. }: &Shelf) -> f64 {
        let run_times = &self.ledger[terms.user].run_times;
        let unknown = run_times.any.unwrap_or(f64::MAX).min(bounds.least.walltime as f64);
        let known = run_times.by_request.iter().filter_map(|&((cores, walltime), mean)| {
            let walltime = nominal_walltime(walltime) as f64;
            let area = f64::from(cores) * walltime;
            (area >= bounds.least_area).then(|| area * mean.min(walltime))
        });
        known.fold(bounds.least_area * unknown, f64::min)
    }
}
