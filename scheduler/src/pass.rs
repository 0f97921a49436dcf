//! One scheduling pass: jobs in order of their queue's priority, then of submission.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

use torsion_proto::{JobId, JobNumber, Timestamp, resources::Request};

use crate::{Claim, Placement, Reason, Scheduler, backfill::Reservation, place, waiting::Line};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Start {
    pub job: JobId,
    pub placement: Placement,
}

/// The lowest goes first.
type Rank = (Reverse<i64>, JobId);

impl Scheduler {
    /// Every job that should start now; each counts as started from here on. It costs nothing if
    /// nothing has changed.
    pub fn plan(&mut self, now: Timestamp) -> Vec<Start> {
        let mut starts = Vec::new();
        if !std::mem::take(&mut self.stale) {
            return starts;
        }
        self.reservation = None;
        let mut heads: BTreeMap<_, _> = self.waiting.lines().filter_map(|l| self.head(l)).collect();
        while let Some(((_, job), line)) = heads.pop_first() {
            match self.judge(&line, now) {
                Ok(placement) => {
                    let (shares, until) = (placement.shares().to_vec(), end_of(&line.request, now));
                    if let Some(reservation) = &mut self.reservation {
                        reservation.admit(&shares, until);
                    }
                    self.started(job, Claim { who: line.who.clone(), shares, until });
                    starts.push(Start { job, placement });
                    heads.extend(self.head(&line));
                }
                Err(Reason::Busy(_)) if self.reservation.is_none() => {
                    let has_free_cores = self.offers().iter().any(|offer| offer.free.cores > 0);
                    if heads.is_empty() || !has_free_cores {
                        break;
                    }
                    self.reservation = Reservation::earliest(self, job.number, &line.request);
                }
                Err(_) => {}
            }
        }
        starts
    }

    /// Why a candidate has not started; `None` if it is no candidate, or nothing stops it.
    pub fn why_waiting(&self, number: JobNumber, now: Timestamp) -> Option<Reason> {
        let line = self.waiting.line_of(number)?;
        let reason = self.judge(line, now).err()?;
        let mut idle = self.offers();
        idle.iter_mut().for_each(|offer| offer.free = offer.node.capacity);
        match (&reason, place(&line.request, &idle)) {
            (Reason::Busy(_), Err(shortfall)) => Some(Reason::NodesUnavailable(shortfall)),
            _ => Some(reason),
        }
    }

    fn head(&self, line: &Arc<Line>) -> Option<(Rank, Arc<Line>)> {
        let priority = self.queues.get(&line.who.queue).map_or(0, |(queue, _)| queue.priority);
        Some(((Reverse(priority), self.waiting.head(line)?), line.clone()))
    }

    fn judge(&self, Line { who, request }: &Line, now: Timestamp) -> Result<Placement, Reason> {
        let Some((queue, counts)) = self.queues.get(&who.queue).filter(|(q, _)| q.started) else {
            return Err(Reason::QueueStopped(who.queue.clone()));
        };
        counts.allow(queue.limits, who, Some(&who.queue))?;
        self.server.1.allow(self.server.0, who, None)?;
        let mut offers = self.offers();
        let placement = place(request, &offers).map_err(Reason::Busy)?;
        let Some(reservation) = &self.reservation else { return Ok(placement) };
        reservation.restrict(&mut offers, end_of(request, now));
        place(request, &offers).map_err(|_| Reason::KeptFor(reservation.job))
    }
}

fn end_of(request: &Request, start: Timestamp) -> Option<Timestamp> {
    request.walltime.map(|walltime| start.saturating_add_unsigned(walltime))
}
