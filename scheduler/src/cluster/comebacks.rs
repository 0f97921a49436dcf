//! Time that is kept for a job that was suspended, or checkpointed for another.

use torsion_proto::{JobId, Timestamp};

use super::{Ask, Cluster, Tenancy};
use crate::{
    Share,
    terms::Job,
    time::{NEVER, Window, known},
};

#[derive(Debug, Clone)]
pub(crate) struct Comeback {
    pub id: JobId,
    pub job: Job,
    pub shares: Vec<Share>,
    pub tenancy: Tenancy,
    pub window: Window,
    /// Not set if it waits for a job with no walltime.
    pub due: Option<Timestamp>,
}

impl Comeback {
    /// A job with no walltime may end at any moment, so behind one no backfill ends in time.
    pub fn new(
        id: JobId,
        job: Job,
        shares: Vec<Share>,
        tenancy: Tenancy,
        window: Window,
        now: Timestamp,
    ) -> Self {
        let due = known(window.start);
        Self {
            id,
            job,
            shares,
            tenancy,
            window: Window { start: due.unwrap_or(now), ..window },
            due,
        }
    }
}

impl Cluster {
    pub fn hold_comeback(&mut self, comeback: Comeback) {
        let Comeback { id, job, shares, tenancy, window, .. } = &comeback;
        self.seat(*id, &job.terms, shares, *tenancy, *window);
        self.comebacks.push(comeback);
    }

    pub fn lift_comebacks(&mut self, is_lifted: impl Fn(&Comeback) -> bool) -> Vec<Comeback> {
        let lifted: Vec<_> = self.comebacks.extract_if(.., |one| is_lifted(one)).collect();
        for Comeback { id, job, shares, tenancy, window, .. } in &lifted {
            self.unseat(*id, &job.terms, shares, *tenancy, *window);
        }
        lifted
    }

    pub fn comeback(&self, id: JobId) -> Option<&Comeback> {
        self.comebacks.iter().find(|comeback| comeback.id == id)
    }

    /// When a suspended job first has its cores on all of its nodes for the time that it has left.
    pub fn earliest_resumption(
        &self,
        job: &Job,
        shares: &[Share],
        left: Option<u64>,
        from: Timestamp,
        now: Timestamp,
    ) -> Timestamp {
        let mut time = from;
        while time < NEVER {
            let ask = Ask { window: Window::of(time, left), ..Ask::new(job, time, now) };
            let crowded = shares.iter().filter_map(|share| {
                self.hosts.get(&share.node).filter(|host| !host.takes_back(ask, share.amount.cores))
            });
            // A job past its walltime leaves no change to wait for, and is gone a second later.
            let next = |host: &super::Host| match time <= now {
                true => now + 1,
                false => host.timeline.next_change(time).unwrap_or(NEVER),
            };
            let Some(next) = crowded.map(next).max() else { return time };
            time = next;
        }
        NEVER
    }
}
