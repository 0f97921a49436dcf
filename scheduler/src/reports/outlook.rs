//! When jobs will start: a copy of the scheduler is run forward, with every job lasting its
//! walltime and no new ones coming. So an estimate follows the very rules that will start the job.

use std::{cmp::Reverse, collections::BinaryHeap};

use serde::Serialize;
use torsion_proto::{JobId, Timestamp};

use super::jobs::as_text;
use crate::{
    Candidate, Name, Scheduler, Share, queue::LINES_IN_ROTATION, running::Phase, terms::Job,
    time::known,
};

/// Bounds the work of one estimate: passes, times the effort of each.
const EFFORT: usize = 2_000_000;
const MOST_PASSES: usize = 100_000;

/// Independent of the scheduler that it was taken from, so another thread can do the looking.
#[derive(Debug, Clone)]
pub struct Outlook {
    scheduler: Scheduler,
    now: Timestamp,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct BookedJob {
    #[serde(serialize_with = "as_text")]
    pub job: JobId,
    pub user: Name,
    /// Not set if it waits for a job with no walltime.
    pub start: Option<Timestamp>,
    pub end: Option<Timestamp>,
    pub shares: Vec<Share>,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Estimate {
    /// It is running.
    Started { start: Timestamp },
    /// Backfill will not make it later than this.
    Booked { start: Timestamp, shares: Vec<Share> },
    /// If no job comes that outranks it.
    Expected { start: Timestamp, shares: Vec<Share> },
    /// Too many jobs are ahead to look further.
    After { time: Timestamp },
    /// It waits for a job with no walltime, or for an admin: `why_waiting` says which.
    Unknown,
}

impl Scheduler {
    pub fn outlook(&self, now: Timestamp) -> Outlook {
        Outlook { scheduler: self.clone(), now }
    }

    /// It may look at the shelves, at the lines under an idle limit, and at every node for each booking.
    fn effort_of_a_pass(&self) -> usize {
        let shelves = || self.waiting.shelves();
        let sifted: u32 = shelves().map(|shelf| 1 + shelf.occupied.count_ones() / 16).sum();
        let limited = shelves().filter(|shelf| shelf.terms.has_idle_limit);
        let reviewed: u32 = limited.map(|shelf| shelf.occupied.count_ones()).sum();
        let nodes = self.cluster.hosts.values().len() * self.cluster.bookings.len().max(1);
        (sifted + reviewed.min(LINES_IN_ROTATION)) as usize + nodes
    }
}

impl Outlook {
    /// The jobs that hold a reservation, the earliest first.
    pub fn bookings(&mut self) -> Vec<BookedJob> {
        self.book_all();
        let cluster = &self.scheduler.cluster;
        let bookings = cluster.kept().map(|(job, Job { terms, .. }, shares, window)| BookedJob {
            job,
            user: terms.who.user.clone(),
            start: cluster.comeback(job).map_or(known(window.start), |comeback| comeback.due),
            end: known(window.end),
            shares: shares.to_vec(),
        });
        let mut bookings: Vec<_> = bookings.collect();
        bookings.sort_by_key(|booking| (booking.start.is_none(), booking.start, booking.job));
        bookings
    }

    pub fn start_of(mut self, id: JobId) -> Estimate {
        self.book_all();
        let scheduler = &self.scheduler;
        if let Some(comeback) = scheduler.cluster.comeback(id) {
            let booked = |start| Estimate::Booked { start, shares: comeback.shares.clone() };
            return comeback.due.map_or(Estimate::Unknown, booked);
        }
        if let Some(running) = scheduler.running.get(&id) {
            return match running.phase {
                Phase::Working => Estimate::Started { start: running.window.start },
                Phase::Awaited => {
                    Estimate::Booked { start: self.now, shares: running.shares.clone() }
                }
                Phase::Suspended { .. } => Estimate::Unknown,
            };
        }
        if scheduler.waiting.find(id).is_none() {
            return Estimate::Unknown;
        }
        if let Some(booking) = scheduler.cluster.booking(id) {
            let shares = booking.placement.shares().to_vec();
            let start = known(booking.window.start);
            return start.map_or(Estimate::Unknown, |start| Estimate::Booked { start, shares });
        }
        self.run_until_start(id, None)
    }

    /// For a job that is held or deferred: its start if it became free at `candidate.since`.
    pub fn start_once_free(mut self, id: JobId, candidate: Candidate) -> Estimate {
        self.book_all();
        self.run_until_start(id, Some(candidate))
    }

    fn run_until_start(mut self, id: JobId, mut arrival: Option<Candidate>) -> Estimate {
        let Self { scheduler, now } = &mut self;
        let end_of = |scheduler: &Scheduler, id| {
            let working = scheduler.running.get(&id).filter(|r| r.phase == Phase::Working)?;
            Some(Reverse((known(working.window.end)?, id)))
        };
        scheduler.carry_out_preemptions(*now);
        let mut ends: BinaryHeap<_> =
            scheduler.running.keys().filter_map(|&id| end_of(scheduler, id)).collect();
        for _ in 0..(EFFORT / scheduler.effort_of_a_pass().max(1)).min(MOST_PASSES) {
            let arrives = arrival.as_ref().map(|candidate| candidate.since);
            let events = [ends.peek().map(|next| next.0.0), scheduler.next_pass(), arrives];
            let Some(next) = events.into_iter().flatten().min() else { return Estimate::Unknown };
            *now = next.max(*now + 1);
            while let Some(&Reverse((end, job))) = ends.peek().filter(|next| next.0.0 <= *now) {
                ends.pop();
                // A job that was preempted since has another end, or none as yet.
                if end_of(scheduler, job) == Some(Reverse((end, job))) {
                    scheduler.ended(job, *now);
                }
            }
            if let Some(candidate) = arrival.take_if(|candidate| candidate.since <= *now) {
                scheduler.set_candidates(id.number, Some(candidate));
            }
            let decisions = scheduler.plan(*now);
            scheduler.carry_out_preemptions(*now);
            for decision in decisions {
                if let Some(placement) = decision.placement().filter(|_| decision.job() == id) {
                    return Estimate::Expected { start: *now, shares: placement.shares().to_vec() };
                }
                ends.extend(end_of(scheduler, decision.job()));
            }
            let found = scheduler.waiting.find(id).filter(|_| ends.is_empty());
            if found.is_some_and(|(line, _)| !scheduler.could_run(line, *now)) {
                return Estimate::Unknown;
            }
        }
        if ends.is_empty() { Estimate::Unknown } else { Estimate::After { time: *now } }
    }

    pub(super) fn book_all(&mut self) -> &Scheduler {
        self.scheduler.catch_up(self.now);
        self.scheduler.pass(true, self.now);
        &self.scheduler
    }

    pub(super) fn now(&self) -> Timestamp {
        self.now
    }
}
