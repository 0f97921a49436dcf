//! What the server asks of a job that runs: suspension, a new walltime, signals and messages.

use nix::sys::signal::Signal;
use torsion_proto::wire::node::{Course, Poke};

use super::{Job, Reasons, Stage, Workplace, bounds};
use crate::checkpoint::Enclosure;

/// These act on a job as a whole. Any other is meant for the script, and would kill the login shell
/// around it, and so end the job, before the script could act on it.
const FOR_THE_SHELL_TOO: [Signal; 4] =
    [Signal::SIGTERM, Signal::SIGKILL, Signal::SIGSTOP, Signal::SIGCONT];

impl Job {
    pub(super) fn set_course(&mut self, course: Course, workplace: &mut Workplace) {
        if course.serial <= self.course.serial {
            return;
        }
        if self.launch.team().is_first() && course.walltime.is_some() {
            self.launch.walltime = course.walltime;
        }
        // A job that is not bound has none.
        if let Some(bounds) = self.launch.bounds.as_mut().filter(|it| !it.slots.is_empty())
            && !course.own_slots.is_empty()
        {
            bounds.slots.clone_from(&course.own_slots);
        }
        self.course = course;
        if let Stage::Running = self.stage {
            // If that fails it stays on its old cores, which is better than not running.
            let _ = workplace.confinement.adjust(bounds(&self.launch));
            self.follow_course(workplace);
        }
    }

    pub(super) fn follow_course(&mut self, workplace: &Workplace) {
        let reasons = Reasons { is_suspended: self.course.is_suspended, ..self.halt.reasons() };
        self.set_halt(reasons, workplace);
    }

    /// Reports the latest course, once the job is on it.
    pub(super) fn keep_course(&mut self, workplace: &mut Workplace) {
        let step = self.take_step(workplace);
        self.halt.advance(workplace);
        let is_reached = match self.stage {
            Stage::Running => self.halt.is_settled(),
            Stage::Preparing | Stage::Ending { .. } => !self.course.is_suspended,
            _ => true,
        };
        if let Some(step) = step.filter(|_| self.course_done != self.course.serial && is_reached) {
            self.course_done = self.course.serial;
            self.failure = step.err().unwrap_or_default();
            self.has_news = true;
        }
    }

    pub(super) fn set_halt(&mut self, reasons: Reasons, workplace: &Workplace) {
        self.halt.set(reasons, workplace);
        self.meter.set_paused(self.halt.is_on(), workplace);
    }

    pub(super) fn poke(&mut self, poke: Poke, workplace: &Workplace) {
        self.hear_child(workplace);
        if let Some(remark) = poke.remark {
            let line = format!("{}\n", remark.text.trim_end_matches('\n'));
            let is_joined = self.outputs.len() == 1 && remark.to_output;
            let output = self.outputs.first().filter(|_| remark.to_output);
            let error = self.outputs.last().filter(|_| remark.to_error && !is_joined);
            for file in output.into_iter().chain(error) {
                let _ = file.append(line.as_bytes(), &self.launch);
            }
        }
        if self.halt.reasons().is_checkpointing {
            return self.checkpoints.signals.extend([poke.signal]);
        }
        let would_resume = poke.signal == Signal::SIGCONT as i32 && self.halt.is_on();
        if poke.signal != 0
            && !would_resume
            && matches!(self.stage, Stage::Running | Stage::Ending { .. })
        {
            self.signal(poke.signal, workplace);
        }
    }

    pub(super) fn signal(&self, signal: i32, workplace: &Workplace) {
        let is_for_all = FOR_THE_SHELL_TOO.iter().any(|&own| own as i32 == signal);
        let is_wrapper = self.launch.login || !self.launch.terminal.is_empty();
        workplace
            .processes()
            .sparing(workplace.spawner.enclosure.as_ref().map(Enclosure::init))
            .sparing(self.shell.filter(|_| is_wrapper && !is_for_all))
            .send(signal);
    }
}
