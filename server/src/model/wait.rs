//! One dependency that is still open. Each is a record of its own, so that meeting one costs the
//! same however many more its jobs have.

use torsion_proto::{
    JobId, JobName,
    attributes::{Dependency, Milestone, Side},
};

/// Those of one job or member lie together, the ones that hold it back first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Wait {
    /// With no index, a whole job.
    pub waiter: JobId,
    /// It does not hold the waiter back, but ends it if the milestone comes before its start.
    pub is_deadline: bool,
    pub milestone: Milestone,
    pub target: JobName,
    /// How many members must reach the milestone; by default all.
    pub count: Option<u32>,
}

/// How far a job, or a member, has come.
#[derive(Debug, Clone, Copy)]
pub struct Tally {
    pub total: u32,
    pub started: u32,
    /// Deleted without ever having started.
    pub dropped: u32,
    pub ended: u32,
    pub succeeded: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Open,
    /// The waiter is free of it.
    Lifted,
    /// The waiter must never start.
    Fatal,
}

/// A whole array has no index, as a plain job has none.
pub fn scope_of(name: JobName) -> JobId {
    match name {
        JobName::One(id) => id,
        JobName::Array(number) => JobId { number, index: None },
    }
}

impl Tally {
    pub fn reached(&self, milestone: Milestone) -> u32 {
        match milestone {
            Milestone::Start => self.started,
            Milestone::Ok => self.succeeded,
            Milestone::NotOk => self.ended - self.succeeded,
            Milestone::Any => self.ended,
        }
    }

    /// How many have reached the milestone or still may.
    pub fn possible(&self, milestone: Milestone) -> u32 {
        match milestone {
            Milestone::Start => self.total - self.dropped,
            _ => self.reached(milestone) + (self.total - self.ended),
        }
    }
}

impl From<Wait> for Dependency {
    fn from(Wait { is_deadline, milestone, target, count, .. }: Wait) -> Self {
        let side = if is_deadline { Side::Until } else { Side::After };
        Self { side, milestone, job: target, server: String::new(), count }
    }
}

impl Wait {
    /// Sorts before every other of this waiter.
    pub const fn first_of(waiter: JobId) -> Self {
        let target = JobName::One(JobId { number: 0, index: None });
        Self { waiter, is_deadline: false, milestone: Milestone::Start, target, count: None }
    }

    /// The milestone whose count decides it. Without a count, `notok` is the opposite of `ok`: all
    /// have ended, and not all well.
    pub fn gauge(&self) -> Milestone {
        match (self.milestone, self.count) {
            (Milestone::NotOk, None) => Milestone::Any,
            (milestone, _) => milestone,
        }
    }

    pub fn verdict(&self, tally: &Tally) -> Verdict {
        let needed = self.count.unwrap_or(tally.total);
        let is_reached = if tally.reached(self.gauge()) >= needed {
            tally.reached(self.milestone) > 0
        } else if tally.possible(self.gauge()) < needed {
            false
        } else {
            return Verdict::Open;
        };
        if is_reached == self.is_deadline { Verdict::Fatal } else { Verdict::Lifted }
    }
}
