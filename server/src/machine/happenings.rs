//! What a step has done that the metrics count, once it is durable.

use torsion_proto::exit_status::{OVER_CPU_TIME, OVER_MEMORY, OVER_WALLTIME};
use torsion_scheduler::{Method, Name};

use super::Machine;
use crate::model::{Phase, Run};

pub enum Happening {
    /// For the first time, so many seconds after it became eligible.
    Started {
        queue: Name,
        waited: u64,
    },
    Ended {
        queue: Name,
        outcome: Outcome,
    },
    Preempted(Method),
}

#[derive(Clone, Copy, strum::EnumIter, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Outcome {
    Succeeded,
    /// By its script's own account.
    Failed,
    Deleted,
    OverLimit,
    /// It could not be started, or lost a node.
    Aborted,
    Requeued,
}

impl Machine {
    /// Before the run is written.
    pub(super) fn happening_of(&self, run: &Run) -> Option<Happening> {
        let entry = self.state.jobs.get(&run.id.job.number)?;
        let (job, old) = (entry.job_of(run.member()), entry.runs.get(&run.member()));
        let queue = || job.who().queue.clone();
        let outcome = match (&run.phase, old) {
            (Phase::Active(_), None) => {
                let waited = run.started.saturating_sub(job.eligible.unwrap_or(run.started));
                return Some(Happening::Started { queue: queue(), waited: waited.max(0) as u64 });
            }
            (Phase::Requeued(_), Some(old)) if old.is_active() => Outcome::Requeued,
            (Phase::Ended(end), Some(old)) if old.is_active() => match end.exit_status {
                OVER_CPU_TIME | OVER_MEMORY | OVER_WALLTIME => Outcome::OverLimit,
                _ if old.stopping().is_some_and(|stop| !stop.requestor.is_empty()) => {
                    Outcome::Deleted
                }
                0 => Outcome::Succeeded,
                ..0 => Outcome::Aborted,
                _ => Outcome::Failed,
            },
            _ => return None,
        };
        Some(Happening::Ended { queue: queue(), outcome })
    }
}
