//! A run that does not come to its script's own end needs a cause of its own: a command on its job,
//! a preemption, or a fault that struck one of its nodes while it ran or just before.

use torsion_proto::{JobId, RunId, exit_status};

use super::{Job, Member, Witness};
use crate::world::{Millis, SECOND};

/// For a MOM to dial again and be heard.
const RECOVERY: Millis = 3 * SECOND;

#[derive(Clone, Copy)]
pub enum Harm {
    /// It may end a run, but a script that has ended keeps its status.
    Blow,
    /// All that the node knew may be lost.
    Loss,
}

#[derive(Default)]
pub(super) struct Ailments {
    /// By [`Harm`]: until when it may have told.
    harmed_until: [Option<Millis>; 2],
    /// The start and the end of the latest spell in which it was hard to reach.
    silence: Option<(Millis, Millis)>,
}

impl Witness {
    /// From now on, for `span`.
    pub fn note_harm(&mut self, node: usize, harm: Harm, span: Millis) {
        let until = &mut self.ailments.entry(node).or_default().harmed_until[harm as usize];
        *until = Some(self.now + span + RECOVERY).max(*until);
    }

    /// Of its MOM or its network. A spell of less than half a `node_timeout` must cost nothing.
    pub fn note_silence(&mut self, node: usize, span: Millis) {
        let half = |timeout: Option<&Millis>| timeout.map_or(0, |timeout| timeout / 2);
        let (shortest, longest) = (half(self.timeouts.first()), half(self.timeouts.last()));
        let silence = &mut self.ailments.entry(node).or_default().silence;
        // Between two that come close together, no poll need get through.
        let (start, end) =
            silence.filter(|&(_, end)| self.now <= end + longest).unwrap_or((self.now, 0));
        let end = end.max(self.now + span);
        *silence = Some((start, end));
        if end - start >= shortest {
            self.note_harm(node, Harm::Loss, end - self.now);
        }
    }

    fn has_suffered(&self, member: &Member, harm: Harm) -> bool {
        let mut ailments = member.nodes.iter().filter_map(|node| self.ailments.get(node));
        ailments.any(|it| it.harmed_until[harm as usize] >= Some(member.started))
    }

    fn is_harmed(&self, member: &Member) -> bool {
        self.has_suffered(member, Harm::Blow) || self.has_suffered(member, Harm::Loss)
    }

    pub(super) fn check_requeue(
        &self,
        id: JobId,
        job: &Job,
        member: &Member,
    ) -> Result<(), String> {
        let run = RunId { job: id, attempt: member.starts };
        let is_saved = member.saved_up_to >= run.attempt && job.plan.checkpoint != "none";
        let is_rerun = member.rerun_up_to >= run.attempt;
        if !self.begun.contains(&run) || is_rerun || self.has_suffered(member, Harm::Loss) {
            Ok(())
        } else if member.script_end == Some((run.attempt, 0)) {
            Err("was requeued, although it had succeeded".into())
        } else if is_saved || self.evicted.contains(&run) || self.is_harmed(member) {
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
            _ => {
                member.may_be_deleted
                    || self.evicted.contains(&RunId { job: id, attempt: member.starts })
                    || self.is_harmed(member)
            }
        };
        has_cause.then_some(()).ok_or_else(|| format!("ended with status {status} without a cause"))
    }
}
