//! What a pass decides.

use torsion_proto::JobId;

use crate::{Placement, Preemption};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Start {
    pub job: JobId,
    pub placement: Placement,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Decision {
    Start(Start),
    Resume(JobId),
    Preempt(Preemption),
}

impl Decision {
    /// The job that gets to run.
    pub fn job(&self) -> JobId {
        match self {
            Self::Start(Start { job, .. })
            | Self::Resume(job)
            | Self::Preempt(Preemption { beneficiary: job, .. }) => *job,
        }
    }

    /// Not set for a job that has its place already.
    pub fn placement(&self) -> Option<&Placement> {
        match self {
            Self::Start(Start { placement, .. }) | Self::Preempt(Preemption { placement, .. }) => {
                Some(placement)
            }
            Self::Resume(_) => None,
        }
    }
}
