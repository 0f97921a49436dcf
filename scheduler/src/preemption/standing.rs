//! Who may preempt whom, and how.

use torsion_proto::Timestamp;

use super::Method;
use crate::{Flag, Scheduler, running::Running, terms::Job};

/// What of a job decides whether it gives way to another.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Standing {
    pub priority: f64,
    /// For a preemptor: the part of its priority that neither time nor usage changes.
    pub fixed: Option<f64>,
    is_preemptee: bool,
}

impl Standing {
    /// As in Maui, a higher priority protects a job. One preemptor yields to another only by a
    /// measure that never changes, so no chain of preemptions can lead back to its start.
    pub fn yields_to(self, preemptor: Self) -> bool {
        self.is_preemptee && self.priority <= preemptor.priority && self.fixed < preemptor.fixed
    }

    /// Whoever yields to `self`, or to a preemptor of lower priority, yields to this.
    pub fn at_its_strongest(self) -> Self {
        Self { fixed: Some(f64::INFINITY), ..self }
    }
}

impl Scheduler {
    pub(crate) fn standing(&self, job: &Job, waited: f64, now: Timestamp) -> Standing {
        Standing {
            priority: self.priority_after(job, waited, now),
            fixed: job.terms.is_preemptor.then(|| self.fixed_priority(job, now)),
            is_preemptee: job.terms.has(Flag::Preemptee),
        }
    }

    /// A job keeps what its wait had earned it when it started.
    pub(crate) fn standing_of(&self, running: &Running, now: Timestamp) -> Standing {
        self.standing(&running.job, running.waited() as f64, now)
    }
}

/// No job is destroyed for lack of what the policy's method needs.
pub(super) fn method_for(running: &Running) -> Option<Method> {
    let terms = &running.job.terms;
    let method = match terms.preemption.method {
        Method::Checkpoint if terms.wishes.checkpointable => running.for_checkpoint?,
        Method::Checkpoint => Method::Suspend,
        method => method,
    };
    Some(if method == Method::Requeue && !terms.wishes.rerunnable {
        Method::Suspend
    } else {
        method
    })
}
