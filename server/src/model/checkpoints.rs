//! What a job allows to be done to its runs.

use torsion_proto::attributes::{CheckpointRequest, JobAttribute};

use torsion_scheduler::Wishes;

use super::Job;

const DEFAULT_GRACE: u32 = 60;

impl Job {
    /// What it asks of the policy, and what it allows a preemption to do.
    pub fn wishes(&self) -> Wishes {
        Wishes {
            user_priority: self.settings.number(JobAttribute::Priority).unwrap_or(0) as i16,
            rerunnable: self.is_rerunnable(),
            checkpointable: self.checkpoints().is_some(),
            needs_checkpoints: self.image_request().is_some(),
            ..self.needs.wishes.clone()
        }
    }

    pub fn is_rerunnable(&self) -> bool {
        self.settings.flag(JobAttribute::Rerunnable) != Some(false)
            && !self.settings.is_on(JobAttribute::Interactive)
    }

    /// Its `-c`, if that can be honoured. A job that checkpoints itself has to be run again.
    pub fn checkpoints(&self) -> Option<&CheckpointRequest> {
        let request = self.settings.checkpoint(JobAttribute::Checkpoint)?;
        let is_possible = match request.signal {
            Some(_) => self.is_rerunnable(),
            None => !self.settings.is_on(JobAttribute::Interactive),
        };
        (request.is_wanted() && is_possible).then_some(request)
    }

    /// As `checkpoints`, if they are for its nodes to take.
    pub fn image_request(&self) -> Option<&CheckpointRequest> {
        self.checkpoints().filter(|request| request.signal.is_none())
    }

    /// The signal on which it checkpoints itself, and the seconds that it has for that.
    pub fn checkpoint_signal(&self) -> Option<(i32, u32)> {
        let request = self.checkpoints()?;
        Some((request.signal? as i32, request.grace.unwrap_or(DEFAULT_GRACE)))
    }
}
