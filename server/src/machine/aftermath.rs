//! What becomes of a job once its run is over: it is complete, or it waits for another.

use itertools::Itertools;
use torsion_proto::{
    Indices, JobId, exit_status,
    wire::node::{End, OnNodeFailure},
};

use super::{Machine, fitness::STARTS_ALLOWED};
use crate::{
    accounting,
    model::{Hold, Phase, Run, Share, stopping_reason},
    state::Write,
};

impl Machine {
    pub(super) fn finish(&mut self, mut run: Run, mut end: End) {
        // The node knows best when the run ended, but its clock may be off.
        end.time = if end.time == 0 { self.now } else { end.time.min(self.now) }.max(run.started);
        let (id, parts) = (run.id, self.state.parts.remove(&run.id.job).unwrap_or_default());
        let never_began = end.exit_status == exit_status::RETRY;
        if !never_began
            && parts
                .first()
                .and_then(|first| first.state.end.as_ref().and(first.state.usage))
                .is_none()
        {
            run.usage.wall_millis = (end.time - run.started).unsigned_abs() * 1000;
        }
        let named = |share: &Share| self.state.nodes.named(&share.node).map(|entry| entry.node.id);
        let nodes: Vec<_> = run.shares.iter().map(named).collect();
        match self.runs_again(&run, &end) {
            true => self.requeue(run, end),
            false => self.complete(run, end),
        }
        for (node, part) in nodes.into_iter().zip(&parts) {
            if let Some(node) = node {
                self.dispose_of_stray(node, id, part.state.end.is_some());
            }
        }
    }

    pub(super) fn runs_again(&self, run: &Run, end: &End) -> bool {
        let is_lost = end.exit_status == exit_status::LOST;
        let is_saved = run.last_image().is_some_and(|image| image.attempt == run.id.attempt);
        match run.stopping() {
            Some(stopping) if !stopping.requeues => false,
            _ if end.exit_status == exit_status::RETRY || run.is_restoring() => true,
            _ if is_lost && end.holds_job => true,
            // Without `has_yielded`, it may have finished just before it was told to stop.
            Some(_) => {
                let is_dumped = run.conduct().is_some_and(|conduct| conduct.step.is_some());
                end.has_yielded || is_lost || (is_saved && is_dumped)
            }
            None if self.is_asked_again(run, end) => true,
            None => {
                is_lost && run.active().is_some_and(|a| a.on_node_failure == OnNodeFailure::Requeue)
            }
        }
    }

    fn is_asked_again(&self, run: &Run, end: &End) -> bool {
        let job = self.state.job_of(run.id.job);
        job.is_some_and(|job| self.state.asks_to_requeue(job, end.exit_status))
    }

    fn requeue(&mut self, mut run: Run, mut end: End) {
        let id = run.id.job;
        let has_begun = end.exit_status != exit_status::RETRY && !run.is_restoring();
        let stopping = run.stopping().cloned();
        end.comment = match &stopping {
            Some(stopping) => stopping.reason.clone(),
            None if self.is_asked_again(&run, &end) => {
                format!("Job requeued: it ended with status {}", end.exit_status)
            }
            None => as_requeued(&end.comment),
        };
        if has_begun {
            run.earlier.clone_from(&end.comment);
        }
        let (was_preempted, worked) =
            (self.state.preemption_with(&run).is_some(), run.usage.wall_millis);
        let past = run.past.get_or_insert_default();
        past.failed_starts =
            if has_begun { 0 } else { past.failed_starts + u32::from(stopping.is_none()) };
        past.was_preempted = was_preempted || (past.was_preempted && !has_begun);
        if let Some(saved) = past.images.last() {
            past.progress_millis = saved.progress_millis;
        } else if has_begun && stopping.is_some_and(|stopping| stopping.keeps_progress) {
            past.progress_millis += worked;
        }
        let is_hopeless = past.failed_starts >= STARTS_ALLOWED;
        if is_hopeless {
            past.failed_starts = 0;
            end.comment = format!("Job held after {STARTS_ALLOWED} failed starts: {}", end.comment);
        }
        let is_held = is_hopeless || end.holds_job;
        self.account(
            accounting::Kind::Requeued,
            id,
            accounting::lost_field(&end).unwrap_or_default(),
        );
        run.phase = Phase::Requeued(end);
        if is_held {
            self.hold_for_owner(id);
        }
        self.discard_unwanted_images(&run);
        self.write(Write::Run(run));
    }

    fn complete(&mut self, run: Run, mut end: End) {
        // With no script to have a status, a node that was still restoring says 0.
        let never_began = end.exit_status == exit_status::RETRY || run.is_restoring();
        if let Some(stopping) = run.deletion() {
            let rest = Some(&end.comment).filter(|comment| !never_began && !comment.is_empty());
            end.comment = [stopping_reason(stopping)].into_iter().chain(rest.cloned()).join("; ");
        }
        if never_began {
            end.exit_status = exit_status::TERMINATED;
        }
        if run.deletion().is_some() {
            end.exit_status = self.state.canceled_status().unwrap_or(end.exit_status);
        }
        let mut run = Run { usage: run.total_usage(), past: None, ..run };
        if let Some(job) = self.state.job_of(run.id.job) {
            self.account(
                accounting::Kind::Ended,
                run.id.job,
                accounting::end_fields(job, &run, &end),
            );
        }
        run.phase = Phase::Ended(end);
        self.discard_unwanted_images(&run);
        self.write(Write::Run(run));
    }

    /// With a user hold, which the owner can release to have it tried again.
    pub(super) fn hold_for_owner(&mut self, id: JobId) {
        if let Some(mut job) = self.state.jobs.get(&id.number).map(|entry| entry.job.clone()) {
            job.holds[Hold::User as usize].add(&Indices::one(id.member()));
            self.write(Write::Job(job.touched(self.now)));
        }
    }
}

/// A node does not know that the job will run again. Its other remarks may quote a user's paths.
fn as_requeued(comment: &str) -> String {
    const KILLED: &str = "Job killed: ";
    let mut remarks = comment.split("; ").map(String::from).collect_vec();
    if let Some(remark) = remarks.iter_mut().find(|remark| remark.starts_with(KILLED)) {
        remark.replace_range(..KILLED.len(), "Job requeued: ");
    }
    remarks.join("; ")
}
