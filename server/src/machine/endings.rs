//! When a run is over: when its first node has ended it or is lost for good, and every other node
//! has ended its part or is lost too.

use itertools::Itertools;
use torsion_proto::{
    JobId, Timestamp, exit_status,
    wire::{
        checkpoint::step,
        node::{End, OnNodeFailure, Usage},
    },
};

use super::{Machine, timers::Alarm};
use crate::{
    model::{Phase, Run},
    state::Part,
};

impl Machine {
    /// Takes stock of a run after news of one of its parts or nodes.
    pub(super) fn settle(&mut self, job: JobId) {
        self.step.changed_jobs.push(job.number);
        self.sum_usage(job);
        self.enforce_memory(job);
        self.settle_suspension(job);
        self.take_next_step(job);
        let Some(end) = self.verdict(job) else { return };
        let (Some((entry, run)), Some(parts)) =
            (self.state.run_of(job), self.state.parts.get(&job))
        else {
            return;
        };
        let is_open = |&place: &usize| {
            parts[place].state.end.is_none() && !self.is_lost(&run.shares[place].node)
        };
        let open: Vec<usize> = (0..parts.len()).filter(is_open).collect();
        if open.is_empty() {
            return self.finish_once_safe(run.clone(), end);
        }
        let (id, kill_delay) = (run.id, self.state.kill_delay_of(entry.job_of(run.member())));
        let untold = open.into_iter().filter(|&place| !parts[place].is_stopped);
        let untold: Vec<_> = untold
            .filter_map(|place| Some((place, self.session_of(&run.shares[place].node)?)))
            .collect();
        for (place, session) in untold {
            self.state.parts.entry(job).and_modify(|parts| parts[place].is_stopped = true);
            self.abandon(session, id, kill_delay, String::new());
        }
    }

    /// Only a lease stops a part that is cut off before its node is lost. So without one, a run
    /// that was told to make way for the next must be known to have stopped in some other way.
    fn finish_once_safe(&mut self, mut run: Run, end: End) {
        let is_leased = run.active().is_some_and(|a| a.on_node_failure == OnNodeFailure::Requeue);
        let step = run.conduct().and_then(|conduct| conduct.step);
        let is_frozen = run.is_restoring() || step.is_some_and(|it| it.kind() == step::Kind::Dump);
        let has_begun = end.exit_status != exit_status::RETRY;
        if is_leased || is_frozen || !has_begun || !self.runs_again(&run, &end) {
            return self.finish(run, end);
        }
        let parts = self.state.parts.get(&run.id.job).map_or(&[][..], Vec::as_slice);
        if parts.first().and_then(end_of).is_none() {
            // Its script may never have heard, so it ends as any other on a lost node.
            if let Phase::Active(active) = &mut run.phase {
                active.stopping = None;
            }
            return self.finish(run, end);
        }
        // A sister kills its tasks once the polls have stopped for long enough.
        let unended = parts.iter().filter(|part| end_of(part).is_none());
        let polled = unended.filter_map(|part| part.heard).max();
        let due = polled.map(|last| last + self.state.node_timeout().server_seconds());
        match due.filter(|&due| due > self.steady) {
            Some(due) => self.countdowns.set(Alarm::Overdue(run.id.job), due),
            None => self.finish(run, end),
        }
    }

    fn sum_usage(&mut self, job: JobId) -> Option<()> {
        let usages =
            self.state.parts.get(&job)?.iter().map(|part| part.state.usage.unwrap_or_default());
        let sum = usages.reduce(|sum, more| Usage {
            cpu_millis: sum.cpu_millis.saturating_add(more.cpu_millis),
            memory_bytes: sum.memory_bytes.saturating_add(more.memory_bytes),
            virtual_bytes: sum.virtual_bytes.saturating_add(more.virtual_bytes),
            ..sum
        })?;
        self.state.jobs.get_mut(&job.number)?.runs.get_mut(&job.member())?.usage = sum;
        Some(())
    }

    /// How the run ends, once that is known.
    fn verdict(&mut self, job: JobId) -> Option<End> {
        let (run, parts) = (self.state.run_of(job)?.1, self.state.parts.get(&job)?);
        let (first, sisters) = parts.split_first()?;
        let sister_with =
            |status| sisters.iter().filter_map(end_of).find(|end| end.exit_status == status);
        let mut end = match end_of(first) {
            // The first node gives up when a sister cannot start; the sister knows whether for good.
            Some(end) if end.exit_status == exit_status::RETRY => {
                let held = sisters.iter().filter_map(end_of).find(|end| end.holds_job);
                return Some(
                    [exit_status::START_FAILED, exit_status::REFUSED]
                        .into_iter()
                        .find_map(sister_with)
                        .or(held)
                        .unwrap_or(end)
                        .clone(),
                );
            }
            Some(end) => end.clone(),
            None if self.is_lost(run.first_node()) => {
                let left = self.seconds_left(run, first);
                // Without a lease or a witness, the job may be alive and well behind a broken link.
                let has_stopped = run.active()?.on_node_failure == OnNodeFailure::Requeue
                    || self.is_witnessed(run, parts)
                    || left.is_some_and(|left| left <= 0);
                if !has_stopped {
                    self.countdowns.set(Alarm::Overdue(job), self.steady.saturating_add(left?));
                    return None;
                }
                let (node, exit_status) = (run.first_node(), exit_status::LOST);
                End {
                    exit_status,
                    comment: format!("Job killed: node {node} was lost"),
                    lost_nodes: vec![node.into()],
                    ..End::default()
                }
            }
            None => return None,
        };
        // Such as where a sister has kept output that it could not pass on.
        let remarks = sisters.iter().filter_map(end_of).map(|end| end.comment.as_str());
        let remarks: Vec<_> = [end.comment.as_str()].into_iter().chain(remarks).unique().collect();
        end.comment = remarks.into_iter().filter(|remark| !remark.is_empty()).join("; ");
        Some(end)
    }

    /// Until its first node has killed it for its walltime. Both clocks must say so: the wall clock
    /// may have been set, and the steady one knows only what this server has seen.
    fn seconds_left(&self, run: &Run, first: &Part) -> Option<Timestamp> {
        let grace = self.state.kill_delay_of(self.state.job_of(run.id.job)?);
        let limit = self.state.time_allowed(run)?.saturating_add(grace.into());
        let by_wall = run.origin_of_time(self.now).saturating_add_unsigned(limit) - self.now;
        let unused = limit.saturating_sub(run.usage.wall_millis / 1000);
        let by_steady = first.heard.map(|at| (at - self.steady).saturating_add_unsigned(unused));
        by_steady.max(Some(by_wall))
    }

    /// Whether the sisters have lost the first node too. One that the job had already lost is no witness.
    fn is_witnessed(&self, run: &Run, parts: &[Part]) -> bool {
        let sisters = (0..).zip(parts.iter().zip(&run.shares)).skip(1);
        let remaining = sisters.filter(|(place, (_, share))| {
            !parts[0].state.lost_nodes.contains(place) && !self.is_lost(&share.node)
        });
        let mut ends = remaining.map(|(_, (part, _))| end_of(part)).peekable();
        ends.peek().is_some() && ends.all(|end| end.is_some())
    }

    pub(super) fn is_lost(&self, node: &str) -> bool {
        self.state.nodes.named(node).is_none_or(|entry| entry.is_lost)
    }
}

fn end_of(part: &Part) -> Option<&End> {
    part.state.end.as_ref()
}
