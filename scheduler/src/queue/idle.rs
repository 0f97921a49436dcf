//! Limits such as MAXIJOB, which let only the first few of a credential's jobs compete.

use std::collections::BinaryHeap;

use rustc_hash::{FxHashMap, FxHashSet};
use torsion_proto::{JobId, Timestamp};

use super::LineId;
use crate::{
    Reason, Scheduler, Stage,
    ledger::{AccountId, Usage},
    policy::Level,
    terms::{Job, Rule},
};

/// Of the jobs under an idle limit, those that are within it.
#[derive(Debug, Clone, Default)]
pub(crate) struct IdleGate {
    admitted: FxHashMap<JobId, (Timestamp, Level)>,
    /// What stopped the first job of each line that was not let in.
    refusals: FxHashMap<Job, Reason>,
    /// Even idle nodes could not take these, so they use up no limit and none stops them.
    unplaceable: FxHashSet<Job>,
    /// Before the first pass nobody knows since when a job has been within its limit.
    has_run: bool,
}

impl IdleGate {
    pub fn admitted_at(&self, id: JobId) -> Option<Timestamp> {
        self.admitted.get(&id).map(|&(since, _)| since)
    }

    pub fn has_refused(&self) -> bool {
        !self.refusals.is_empty()
    }

    pub fn check(&self, job: &Job, id: JobId, level: Level) -> Result<(), Reason> {
        if !job.terms.has_idle_limit
            || self.admitted.get(&id).is_some_and(|&(_, l)| l <= level)
            || self.unplaceable.contains(job)
        {
            return Ok(());
        }
        let first_rule = || idle_rules(job).next().map(|rule| rule.refusal(level));
        self.refusals.get(job).cloned().or_else(first_rule).map_or(Ok(()), Err)
    }
}

fn idle_rules(job: &Job) -> impl Iterator<Item = &Rule> {
    job.terms.rules.iter().filter(|rule| rule.limit.stage == Stage::Idle)
}

impl Scheduler {
    /// Lets jobs in by rank. It looks at no more jobs than the limits admit, and one for each line.
    pub(crate) fn admit_idle(&mut self, now: Timestamp) {
        let limited = self.waiting.lines().filter(|(_, job, _)| {
            job.terms.has_idle_limit && self.check_runnable(job, Level::Hard, now).is_ok()
        });
        let (placeable, unplaceable) =
            self.split_placeable(limited.map(|(id, ..)| id).collect(), now);
        let front = |id| Some(self.turn(id, self.waiting.line(id).front()?, now));
        let mut turns: BinaryHeap<_> = placeable.into_iter().filter_map(front).collect();
        let mut gate = IdleGate { has_run: true, ..IdleGate::default() };
        gate.unplaceable.extend(unplaceable.into_iter().map(|id| self.waiting.job(id).clone()));
        let mut counted = FxHashMap::<AccountId, Usage>::default();
        while let Some(turn) = turns.pop() {
            let (job, ticket) = (self.waiting.job(turn.line), turn.ticket());
            let usage = self.cluster.least_usage(job, job.cores, now);
            let broken = |level| {
                let others = |rule: &Rule| counted.get(&rule.account).copied().unwrap_or_default();
                idle_rules(job).find(|rule| !rule.allows(others(rule), usage, level, now))
            };
            if let Some(rule) = broken(Level::Hard) {
                gate.refusals.insert(job.clone(), rule.refusal(Level::Hard));
                continue;
            }
            let level = if broken(Level::Soft).is_some() { Level::Hard } else { Level::Soft };
            let newly = if self.idle.has_run { now } else { ticket.arrival.since };
            gate.admitted
                .insert(ticket.id, (self.idle.admitted_at(ticket.id).unwrap_or(newly), level));
            job.terms.accounts.iter().for_each(|&id| *counted.entry(id).or_default() += usage);
            let next = self.waiting.line(turn.line).behind(ticket);
            turns.extend(next.map(|next| self.turn(turn.line, next, now)));
        }
        self.idle = gate;
    }

    fn split_placeable(
        &mut self,
        lines: Vec<LineId>,
        now: Timestamp,
    ) -> (Vec<LineId>, Vec<LineId>) {
        // A job's own booking must not make its reservation look too full for it.
        let any_confined = lines.iter().any(|&id| self.waiting.job(id).terms.needs_reservation());
        let lifted = self.cluster.lift(|_| any_confined);
        let split = lines.into_iter().partition(|&id| self.could_run(id, now));
        lifted.into_iter().for_each(|booking| self.cluster.hold(booking));
        split
    }
}
