//! A run that does not come to its script's own end needs a cause of its own: a command on its job,
//! a preemption, or a fault that told on one of its nodes while it ran.

use torsion_proto::{JobId, RunId, exit_status};

use super::{Job, Member, Witness};
use crate::world::{Millis, SECOND};

/// For a MOM to dial again and be heard.
const RECOVERY: Millis = 3 * SECOND;

impl Witness {
    /// From now on, for `span`.
    pub fn note_harm(&mut self, node: usize, span: Millis) {
        let until = self.harmed_until.entry(node).or_default();
        *until = (self.now + span + RECOVERY).max(*until);
    }

    fn is_harmed(&self, member: &Member) -> bool {
        member.nodes.iter().any(|node| self.harmed_until.get(node) >= Some(&member.started))
    }

    fn is_preempted(&self, job: JobId, member: &Member) -> bool {
        let run = RunId { job, attempt: member.starts };
        let mut known = self.victims.range((run, None)..).take_while(|(victim, _)| *victim == run);
        known.any(|(_, beneficiary)| beneficiary.is_some())
    }

    pub(super) fn check_requeue(
        &self,
        id: JobId,
        job: &Job,
        member: &Member,
    ) -> Result<(), String> {
        let is_saved = member.may_be_saved && job.plan.checkpoint != "none";
        // A server may die after it has told only some of the nodes.
        let was_not_joined = member.nodes.len() > 1
            && !self.begun.contains(&RunId { job: id, attempt: member.starts });
        if self.is_harmed(member) || member.may_be_rerun || was_not_joined {
            Ok(())
        } else if member.script_end.is_some_and(|(attempt, _)| attempt == member.starts) {
            Err("was requeued, although it had finished".into())
        } else if is_saved || self.is_preempted(id, member) {
            Ok(())
        } else {
            Err("was requeued without a cause".into())
        }
    }

    pub(super) fn check_end(
        &self,
        id: JobId,
        job: &Job,
        member: &Member,
        status: i32,
    ) -> Result<(), String> {
        let has_cause = match status {
            0..=255 if member.script_end == Some((member.starts, status)) => true,
            0..=255 => return Err(format!("ended with status {status}, and its script did not")),
            exit_status::OVER_WALLTIME => {
                // One that saves itself is charged for its earlier runs, and the model starts it afresh.
                let is_short =
                    |limit| limit * SECOND <= job.plan.script.length || job.plan.saves_itself();
                member.may_have_less_time || job.plan.walltime.is_some_and(is_short)
            }
            exit_status::LOST => self.is_harmed(member),
            _ => member.may_be_deleted || self.is_preempted(id, member) || self.is_harmed(member),
        };
        has_cause.then_some(()).ok_or_else(|| format!("ended with status {status} without a cause"))
    }
}
