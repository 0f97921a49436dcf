//! From SIGTERM to the last copied file.

use std::{io, time::Duration};

use nix::sys::signal::Signal;
use torsion_proto::{
    exit_status, host,
    wire::node::{OnNodeFailure, Stop},
};

use super::{Job, Reasons, Stage, Workplace, chores::Chore};
use crate::{checkpoint::Enclosure, moment::Moment, shepherd::hooks::Occasion};

pub(super) const LOOK_AGAIN: Duration = Duration::from_millis(100);

impl Job {
    pub(super) fn stop(&mut self, stop: Stop, workplace: &mut Workplace) {
        self.is_alone |= stop.is_abandoned;
        if self.is_over() {
            return;
        }
        let is_first_word = self.kill_delay.is_none() && self.cancel_delay.is_none();
        if is_first_word {
            // Its script may have ended a moment ago, and must then not be run again.
            self.reap(workplace);
            self.hear_child(workplace);
            let is_unfinished = self.shell_status.is_none() || self.unopened.is_some();
            self.has_yielded = stop.is_requeue && is_unfinished && self.verdict.is_none();
            self.stop_signal = Some(stop.signal).filter(|&signal| signal != 0);
            if !stop.reason.is_empty() {
                self.say(&stop.reason);
                self.comments.extend(self.launch.team().is_first().then_some(stop.reason));
            }
        }
        // The owner chooses this delay, and must not gain time by it.
        let left = self
            .walltime_left()
            .map(|left| left.as_secs().saturating_add(self.launch.kill_delay.into()));
        let kill_delay =
            left.map_or(stop.kill_delay, |left| left.min(stop.kill_delay.into()) as u32);
        if is_first_word
            && !stop.is_requeue
            && !stop.is_abandoned
            && matches!(self.stage, Stage::Running)
        {
            self.plan_hooks(Occasion::Cancel, workplace);
            if !self.chores.agenda.is_empty() {
                return self.cancel_delay = Some(kill_delay);
            }
        }
        // The first node's polls also bring the news, which must not cut a sister's last chores short.
        if self.launch.team().is_first()
            || stop.is_abandoned
            || !matches!(self.stage, Stage::Finishing)
        {
            self.terminate(workplace, kill_delay);
        }
    }

    pub(super) fn kill_for(&mut self, workplace: &mut Workplace, exit_status: i32, why: &str) {
        self.hear_child(workplace);
        self.say(&format!("job killed: {why}"));
        self.verdict = Some(exit_status);
        self.comments.push(format!("Job killed: {why}"));
        self.terminate(workplace, self.launch.kill_delay);
    }

    /// Asks its processes to end, or shortens the time that they have left for it.
    pub(super) fn terminate(&mut self, workplace: &mut Workplace, kill_delay: u32) {
        // Another run may be at work by now, or go on from an image, so this one runs no further.
        let Reasons { is_cut_off, is_checkpointing, .. } = self.halt.reasons();
        let stays_frozen = is_cut_off || is_checkpointing;
        let kill_delay = if stays_frozen { 0 } else { kill_delay };
        let soon = Moment::now() + Duration::from_secs(kill_delay.into());
        if self.kill_delay.is_none_or(|earlier| kill_delay < earlier) {
            self.kill_delay = Some(kill_delay);
            self.has_news |= !self.is_alone;
        }
        match &mut self.stage {
            Stage::Preparing => {
                self.verdict.get_or_insert(exit_status::TERMINATED);
                self.chores.agenda.clear();
                self.chores.current.iter_mut().for_each(|underway| underway.hurry(Moment::now()));
            }
            Stage::Running => {
                // An `epilogue.precancel` that is still at work ends with the job's processes.
                self.chores.agenda.clear();
                self.chores.current = None;
                if is_checkpointing {
                    self.break_off_steps(workplace);
                }
                if (self.has_children || workplace.has_adopted()) && !stays_frozen {
                    self.meter.sample(workplace);
                    self.signal(self.stop_signal.unwrap_or(Signal::SIGTERM as i32), workplace);
                    workplace.spawner.enclosure.iter().for_each(Enclosure::end_when_empty);
                    // A stopped process would not act on it.
                    workplace.processes().signal(Signal::SIGCONT);
                    self.set_halt(Reasons::default(), workplace);
                }
                self.stage = Stage::Ending { kill_at: soon };
            }
            Stage::Ending { kill_at } => *kill_at = soon.min(*kill_at),
            Stage::Finishing => {
                self.chores.current.iter_mut().for_each(|underway| underway.hurry(soon))
            }
            Stage::Gathering | Stage::Over { .. } => {}
        }
    }

    /// Goes through as many of the last stages as it can.
    pub(super) fn wind_up(&mut self, workplace: &mut Workplace) {
        if let Stage::Ending { kill_at } = &mut self.stage
            && (self.has_children || workplace.has_adopted())
        {
            if *kill_at <= Moment::now() {
                *kill_at = Moment::now() + LOOK_AGAIN;
                workplace.kill_all();
            }
            return;
        }
        if let Stage::Ending { .. } = self.stage {
            self.hear_child(workplace);
            if self.unopened.is_some() {
                self.verdict.get_or_insert(exit_status::TERMINATED);
            }
            self.remove_lock(workplace);
            self.set_halt(Reasons::default(), workplace);
            self.meter.take_times(workplace, Duration::ZERO);
            self.meter.take_memory(workplace);
            self.review_limits(workplace);
            self.with_crew(workplace, |crew, surroundings| crew.work(surroundings));
            self.stage = Stage::Gathering;
            self.has_news |= self.stop_signal.is_some();
        }
        let is_passed_on = !self.launch.team().is_first() && self.crew.has_passed_everything_on();
        if matches!(self.stage, Stage::Gathering) && (self.is_alone || is_passed_on) {
            self.comments.extend(self.crew.keep_what_is_left(&self.launch, &workplace.home));
            self.plan_last_chores(workplace);
            self.stage = Stage::Finishing;
        }
        if matches!(self.stage, Stage::Finishing) && self.do_chores(workplace) {
            self.close(workplace);
        }
    }

    fn plan_last_chores(&mut self, workplace: &Workplace) {
        if self.chores.owes_epilogues {
            self.plan_hooks(Occasion::End, workplace);
        }
        let will_run_again = self.runs_again_after(self.exit_status());
        if will_run_again && self.checkpoints.has_image {
            self.chores.staged.clear();
        }
        if self.has_run && !will_run_again {
            self.chores.agenda.extend((0..self.launch.stage_out.len()).map(Chore::StageOut));
        }
        self.chores
            .agenda
            .extend((0..self.outputs.len()).map(Chore::Deliver).chain([Chore::Sweep]));
    }

    pub(super) fn runs_again_after(&self, status: i32) -> bool {
        let is_leased = self.launch.team().on_node_failure() == OnNodeFailure::Requeue;
        self.has_yielded || (status == exit_status::LOST && is_leased)
    }

    /// The fault is the node's and nothing of the job's has run, so it can go elsewhere.
    pub(super) fn give_back(&mut self, workplace: &mut Workplace, error: &io::Error) {
        self.verdict = Some(exit_status::RETRY);
        self.comments.push(format!("a node could not start it: {error}"));
        self.outputs.iter_mut().for_each(|output| output.delivered(&workplace.home));
        if self.has_had_chores || self.has_children || self.halt.is_on() {
            (self.has_run, self.stage) = (false, Stage::Running);
            return self.terminate(workplace, 0);
        }
        workplace.scratch.take_back(&self.launch.temporary_directory);
        self.close(workplace);
    }

    fn close(&mut self, workplace: &Workplace) {
        self.outputs.clear();
        self.chores.preamble.clear();
        workplace.files.take_back(&self.launch);
        let time = host::now();
        // The record is made from the stage, so that is set first.
        self.stage = Stage::Over { time, is_written_down: false };
        self.stage = Stage::Over { time, is_written_down: self.write_down(workplace).is_ok() };
        self.has_news = true;
    }
}
