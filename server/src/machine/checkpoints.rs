//! Leading a run's nodes through a dump or a restore, one step at a time. Each step is stored
//! before it is sent, so a new server goes on where the last one stopped.

use itertools::Itertools;
use torsion_proto::{
    Code, JobId, Refusal,
    wire::{
        checkpoint::{Image, Plan, Step, step::Kind},
        store::run::{Stopping, conduct::Wish, past::Saved},
    },
};

use super::{Caller, Machine, timers::Alarm};
use crate::{
    accounting,
    model::{Job, Run},
};

/// Much that stands in a dump's way soon passes, such as a connection that is about to be accepted.
const TRIES: u32 = 3;
/// A dump that took this many seconds to fail is too costly to try again.
const SLOW_FAILURE: i64 = 60;

impl Machine {
    /// Has a checkpoint taken as soon as the run is free for one. With `vacate`, which says why,
    /// the run then ends, and the job waits to go on from it.
    pub(super) fn checkpoint(&mut self, run: Run, vacate: Option<String>) -> Result<(), Refusal> {
        let id = run.id.job;
        let job = self.state.job_of(id).ok_or(Code::UnknownJob)?;
        if job.checkpoints().is_none() {
            return Err(Code::Unsupported.because("it was not submitted with -c enabled"));
        }
        if run.stopping().is_some() || run.suspension().is_some() {
            return Err(Code::BadState.because("the job is ending or suspended"));
        }
        if let Some((signal, kill_delay)) = job.checkpoint_signal() {
            let reason = vacate.unwrap_or_else(|| "Job checkpointed itself".into());
            let (requeues, keeps_progress) = (true, true);
            let request = Stopping {
                signal,
                kill_delay,
                reason,
                requeues,
                keeps_progress,
                ..Default::default()
            };
            self.stop(run, request);
            return Ok(());
        }
        self.alter_conduct(run, |conduct| {
            let wish = conduct.wish.get_or_insert_with(Wish::default);
            wish.vacate = vacate.or(wish.vacate.take());
        });
        self.take_next_step(id);
        Ok(())
    }

    /// Of the runs of a job that has just been held, those that cannot be checkpointed go on.
    pub(super) fn checkpoint_held(&mut self, caller: &Caller, runs: Vec<Run>) {
        for run in runs {
            let why = format!("Job checkpointed at request of {}", caller.requestor());
            let _ = self.checkpoint(run, Some(why));
        }
    }

    /// Starts no more jobs, and checkpoints those that asked for it.
    pub fn halt(&mut self) {
        self.is_halting = true;
        self.checkpoint_for_shutdown(
            self.state.parts.keys().copied().sorted().collect(),
            "the server",
        );
    }

    /// Whether no checkpoint is under way on nodes that can be reached.
    pub fn has_halted(&self) -> bool {
        let mut runs = self.state.parts.keys().filter_map(|&id| Some(self.state.run_of(id)?.1));
        !runs.any(|run| {
            let is_busy = run.conduct().is_some_and(|c| c.wish.is_some() || c.step.is_some())
                || run.stopping().is_some_and(|stopping| stopping.requeues);
            is_busy && run.shares.iter().all(|share| self.session_of(&share.node).is_some())
        })
    }

    /// Checkpoints and ends the runs among these that asked for it with `-c shutdown`.
    pub(super) fn checkpoint_for_shutdown(&mut self, jobs: Vec<JobId>, of: &str) {
        for id in jobs {
            let is_wanted =
                self.state.job_of(id).and_then(Job::checkpoints).is_some_and(|c| c.shutdown);
            if let Some((_, run)) = self.state.run_of(id).filter(|_| is_wanted) {
                let why = format!("Job checkpointed for the shutdown of {of}");
                // One that is suspended or ending is left as it is.
                let _ = self.checkpoint(run.clone(), Some(why));
            }
        }
    }

    pub(super) fn plan_for(&self, job: &Job, run: &Run) -> Option<Plan> {
        job.image_request().map(|request| Plan {
            directory: request.directory.clone().unwrap_or_default(),
            origin: run.last_image(),
            on_shutdown: request.shutdown,
            key: self.state.secret_for(&format!("checkpoints of {}", run.id.job)).to_vec().into(),
        })
    }

    pub(super) fn plan_periodic_checkpoint(&mut self, id: JobId) -> Option<()> {
        let interval = self.state.checkpoint_interval(self.state.job_of(id)?)?;
        let run = self.state.run_of(id)?.1;
        let last = run.conduct().map_or(0, |conduct| conduct.last_dump).max(run.started);
        let due = last.saturating_add_unsigned(interval).max(self.now + 1);
        self.alarms.set(Alarm::Checkpoint(id), due);
        Some(())
    }

    pub(super) fn take_periodic_checkpoint(&mut self, id: JobId) {
        let Some((_, run)) = self.state.run_of(id).filter(|(_, run)| run.is_active()) else {
            return;
        };
        // Otherwise the next is planned when the present one is over, or the job is resumed.
        if run.conduct().is_none_or(|conduct| conduct.step.is_none()) {
            let _ = self.checkpoint(run.clone(), None);
        }
    }

    /// To be called after news of a run.
    pub(super) fn take_next_step(&mut self, id: JobId) -> Option<()> {
        let (run, parts) = (self.state.run_of(id)?.1, self.state.parts.get(&id)?);
        let conduct = run.conduct().filter(|c| c.step.is_some() || c.wish.is_some())?;
        let is_ending = run.stopping().is_some() || parts.first()?.state.kill_delay.is_some();
        if is_ending || parts.first()?.state.end.is_some() || !self.is_on_course(run) {
            return None;
        }
        let Some(step) = conduct.step else {
            self.begin_dump(run.clone(), 0);
            return Some(());
        };
        let (run, failure) = (run.clone(), self.step_failure(run));
        match conduct.dumps == 0 {
            true => self.go_on_restoring(run, step.kind(), failure),
            false => self.go_on_dumping(run, step, failure),
        }
        Some(())
    }

    fn begin_dump(&mut self, run: Run, failed_tries: u32) {
        let (attempt, now) = (run.id.attempt, self.now);
        self.alter_conduct(run, |conduct| {
            (conduct.dumps, conduct.last_dump) = (conduct.dumps + 1, now);
            let image = Some(Image { attempt, sequence: conduct.dumps });
            conduct.step = Some(Step { kind: Kind::Freeze.into(), image, failed_tries });
        });
    }

    fn step_failure(&self, run: &Run) -> Option<String> {
        let parts = self.state.parts.get(&run.id.job)?.iter().zip(&run.shares);
        let mut failures = parts.filter_map(|(part, share)| {
            let is_gone = part.state.end.is_some() || self.is_lost(&share.node);
            let why = if is_gone { "its part of the job is gone" } else { &part.state.failure };
            (!why.is_empty()).then(|| format!("on node {}: {why}", share.node))
        });
        failures.next()
    }

    fn go_on_restoring(&mut self, run: Run, done: Kind, failure: Option<String>) {
        // Once thawed it has worked, and may not be one to do that again: it has only lost a node.
        if let Some(why) = failure.filter(|_| done != Kind::Thaw) {
            let id = run.id.job;
            let reason = format!("Job held: its checkpoint, which is kept, was not restored {why}");
            self.stop(run, Stopping { reason, requeues: true, ..Stopping::default() });
            return self.hold_for_owner(id);
        }
        match done {
            Kind::Lock => self.set_step(run, Kind::Restore),
            Kind::Restore => self.set_step(run, Kind::Unlock),
            Kind::Unlock => self.set_step(run, Kind::Thaw),
            _ => self.leave_steps(run),
        }
    }

    fn go_on_dumping(&mut self, run: Run, done: Step, failure: Option<String>) {
        match (done.kind(), failure) {
            (Kind::Unlock, _) => self.set_step(run, Kind::Thaw),
            (Kind::Thaw | Kind::Restore, _) => {
                self.discard_unwanted_images(&run);
                let is_wished = run.conduct().is_some_and(|conduct| conduct.wish.is_some());
                match is_wished && done.failed_tries > 0 {
                    true => self.begin_dump(run, done.failed_tries),
                    false => self.leave_steps(run),
                }
            }
            (_, Some(why)) => self.back_out(run, done, why),
            (Kind::Freeze, None) => self.set_step(run, Kind::Lock),
            (Kind::Lock, None) => self.set_step(run, Kind::Dump),
            (Kind::Dump, None) => self.keep_image(run, done.image),
        }
    }

    fn set_step(&mut self, run: Run, kind: Kind) {
        self.alter_conduct(run, |conduct| conduct.step.iter_mut().for_each(|s| s.set_kind(kind)));
    }

    fn leave_steps(&mut self, run: Run) {
        let (id, now) = (run.id.job, self.now);
        self.alter_conduct(run, |conduct| (conduct.step, conduct.last_dump) = (None, now));
        self.plan_periodic_checkpoint(id);
    }

    fn back_out(&mut self, run: Run, failed: Step, why: String) {
        tracing::warn!("job {} was not checkpointed {why:?}", run.id.job);
        let (failed_tries, began) =
            (failed.failed_tries + 1, run.conduct().map_or(0, |conduct| conduct.last_dump));
        if failed_tries >= TRIES || self.now - began >= SLOW_FAILURE {
            return self.refuse_checkpoints(run, format!("Checkpoint failed {why}"));
        }
        let step = Step { kind: Kind::Unlock.into(), failed_tries, ..failed };
        self.alter_conduct(run, |conduct| conduct.step = Some(step));
    }

    /// Until one is taken after all, the run is preempted in some other way.
    pub(super) fn refuse_checkpoints(&mut self, run: Run, failure: String) {
        let fallback = self.fallback_for(run.id.job).map(Into::into);
        self.alter_conduct(run, |conduct| {
            // Before any dump, a step is one of a restore, which goes on.
            if conduct.dumps > 0 {
                conduct.step = conduct.step.map(last_unlock);
            }
            (conduct.wish, conduct.failure, conduct.fallback) = (None, failure, fallback);
        });
    }

    /// Every part is on disk, so from this commit on the image counts.
    fn keep_image(&mut self, mut run: Run, image: Option<Image>) {
        let id = run.id.job;
        let depth =
            self.state.job_of(id).and_then(|job| job.image_request()?.depth).unwrap_or(1) as usize;
        let link = self.state.nodes.named(run.first_node()).and_then(|entry| entry.link.as_ref());
        let saved = Saved {
            image,
            time: self.now,
            progress_millis: run.progress_before() + run.usage.wall_millis,
            shared_as: link
                .zip(self.state.job_of(id))
                .map(|(link, job)| link.shares_images_as(job).into())
                .unwrap_or_default(),
        };
        let images = &mut run.past.get_or_insert_default().images;
        images.push(saved);
        images.drain(..images.len().saturating_sub(depth));
        self.account(accounting::Kind::Checkpointed, id, String::new());
        match run.conduct().and_then(|conduct| conduct.wish.clone()?.vacate) {
            Some(reason) => {
                self.stop(run, Stopping { reason, requeues: true, ..Stopping::default() })
            }
            None => self.alter_conduct(run, |conduct| {
                conduct.step = conduct.step.map(last_unlock);
                (conduct.wish, conduct.failure) = (None, String::new());
            }),
        }
    }
}

/// No other try follows it.
fn last_unlock(step: Step) -> Step {
    Step { kind: Kind::Unlock.into(), failed_tries: 0, ..step }
}
