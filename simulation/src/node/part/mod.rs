//! One node's part of a run. It follows `mom/src/shepherd/job` stage by stage and under the same
//! names, with a script that only takes time in place of processes and files.

mod contact;
mod ending;
mod reports;
mod script;
mod steps;

use std::collections::BTreeSet;

pub use reports::Record;
pub use script::Script;
use steps::Steps;
use torsion_proto::{
    Timestamp, exit_status,
    wire::{
        node::{self, Course},
        shepherd::{Launch, Team, command},
    },
};

use super::Images;
use crate::{
    Situation,
    dice::Dice,
    faults::Climate,
    witness::{Harm, Witness},
    world::{Millis, SECOND},
};

const SAMPLE_INTERVAL: Millis = 6 * SECOND;

pub struct Surroundings<'a> {
    pub node: usize,
    /// On the node's monotonic clock, as are all times in a part.
    pub now: Millis,
    pub time: Timestamp,
    pub dice: &'a mut Dice,
    pub climate: &'a Climate,
    pub images: &'a mut Images,
    pub witness: &'a mut Witness,
}

impl Surroundings<'_> {
    fn is_unlucky(&mut self, odds: u64) -> bool {
        let is_unlucky = self.climate.is_stormy && self.dice.one_in(odds);
        if is_unlucky {
            self.witness.note_harm(self.node, Harm::Blow, 0);
        }
        is_unlucky
    }

    /// Most jobs have no prologue or epilogue.
    fn after_chores(&mut self) -> Millis {
        let longest = if self.dice.one_in(4) { 3 * SECOND } else { 0 };
        self.now + self.dice.span(longest)
    }
}

#[derive(Default)]
pub struct Part {
    launch: Launch,
    script: Script,
    stage: Stage,
    /// How much of the script is done, and how much of that in this run.
    progress: Millis,
    elapsed: Millis,
    metered_until: Millis,
    next_sample: Millis,
    has_processes: bool,
    shell_status: Option<i32>,
    verdict: Option<i32>,
    written_status: Option<i32>,
    kill_delay: Option<u32>,
    has_stop_signal: bool,
    has_run: bool,
    has_yielded: bool,
    halt: Reasons,
    /// It was suspended, and has been continued only to act on SIGTERM.
    is_woken_to_end: bool,
    course: Course,
    course_done: u32,
    failure: String,
    steps: Steps,
    lost_nodes: BTreeSet<u32>,
    is_alone: bool,
    has_news: bool,
    record: Option<Record>,
}

#[derive(Default, Clone, Copy, PartialEq)]
enum Stage {
    Preparing {
        until: Millis,
    },
    #[default]
    Running,
    Ending {
        gone_at: Millis,
    },
    Gathering,
    Finishing {
        until: Millis,
    },
    Over {
        time: Timestamp,
    },
}

#[derive(Default, Clone, Copy, PartialEq)]
struct Reasons {
    is_suspended: bool,
    is_cut_off: bool,
    is_checkpointing: bool,
}

impl Part {
    pub fn begin(launch: Launch, around: &mut Surroundings) -> Self {
        let text = launch.script.as_ref().map(|file| &file.content[..]);
        let mut part = Self {
            script: text.and_then(Script::read).unwrap_or_default(),
            stage: Stage::Preparing { until: around.after_chores() },
            is_alone: !launch.team().has_sisters(),
            launch,
            ..Self::default()
        };
        part.write_down();
        if around.is_unlucky(around.climate.failed_start) {
            part.verdict = Some(exit_status::RETRY);
            part.close(around);
        }
        part
    }

    pub fn id(&self) -> node::RunId {
        self.launch.id.unwrap_or_default()
    }

    pub fn team(&self) -> &Team {
        self.launch.team()
    }

    pub fn is_over(&self) -> bool {
        matches!(self.stage, Stage::Over { .. })
    }

    pub fn deadline(&self) -> Option<Millis> {
        let is_at_work = self.stage == Stage::Running && !self.is_halted();
        let of_stage = match self.stage {
            Stage::Preparing { until } | Stage::Finishing { until } => Some(until),
            Stage::Ending { gone_at } => Some(gone_at),
            Stage::Running if is_at_work && self.team().is_first() => {
                let left = self.script.length.saturating_sub(self.progress);
                Some(self.metered_until + left.min(self.walltime_left().unwrap_or(left)))
            }
            Stage::Running | Stage::Gathering => None,
            Stage::Over { .. } => return None,
        };
        let freeze_at = self.launch.freeze_at.filter(|&moment| moment > self.metered_until);
        let sample = is_at_work.then_some(self.next_sample);
        [of_stage, sample, freeze_at, self.abandon_at(), self.steps.deadline()]
            .into_iter()
            .flatten()
            .min()
    }

    pub fn obey(&mut self, command: command::Kind, around: &mut Surroundings) {
        self.meter(around);
        match command {
            command::Kind::Stop(stop) if stop.id == self.launch.id => self.stop(&stop, around),
            command::Kind::Course(course) if course.id == self.launch.id => self.set_course(course),
            command::Kind::FreezeAt(moment) => {
                self.launch.freeze_at = Some(moment);
                if moment > around.now && self.stage == Stage::Running && self.halt.is_cut_off {
                    around.witness.reach(Situation::ThawedByLease);
                    self.halt.is_cut_off = false;
                }
            }
            command::Kind::Muster(muster) => self.muster(&muster, around),
            _ => {}
        }
    }

    pub fn advance(&mut self, around: &mut Surroundings) {
        self.meter(around);
        if matches!(self.stage, Stage::Preparing { until } if until <= around.now) {
            self.prepare(around);
        }
        self.heed_silence(around);
        if self.stage == Stage::Running {
            self.watch(around);
        }
        self.keep_course(around);
        self.wind_up(around);
        if let Stage::Ending { .. } | Stage::Gathering = self.stage {
            self.write_status_down();
        }
    }

    fn is_halted(&self) -> bool {
        self.halt != Reasons::default()
    }

    fn walltime_left(&self) -> Option<Millis> {
        Some((self.launch.walltime? * SECOND).saturating_sub(self.elapsed))
    }

    /// Lets the script work until now.
    fn meter(&mut self, around: &mut Surroundings) {
        let span = around.now - std::mem::replace(&mut self.metered_until, around.now);
        if self.stage != Stage::Running || self.is_halted() || !self.has_processes {
            return;
        }
        (self.progress, self.elapsed) = (self.progress + span, self.elapsed + span);
        if self.team().is_first() {
            around.witness.note_progress(self.id().into(), self.progress);
            if self.progress >= self.script.length {
                around.witness.note_script_end(self.id().into(), self.script.status);
                (self.shell_status, self.has_processes) = (Some(self.script.status), false);
            }
        }
    }

    fn prepare(&mut self, around: &mut Surroundings) {
        self.stage = Stage::Running;
        if self.kill_delay.is_some() || self.verdict.is_some() {
            return self.terminate(0, around);
        }
        (self.has_run, self.next_sample) = (true, around.now + SECOND / 2);
        self.has_news |= !self.team().is_first();
        self.halt.is_suspended = self.course.is_suspended;
        if self.origin().is_some() {
            (self.steps.awaits_restore, self.halt.is_checkpointing) = (true, true);
            return;
        }
        self.has_processes = true;
        if self.team().is_first() {
            around.witness.note_script_start(self.id().into(), &self.script, None);
        }
    }

    fn watch(&mut self, around: &mut Surroundings) {
        if self.shell_status.is_some() {
            self.terminate(self.launch.kill_delay, around);
        } else if !self.is_halted() && self.walltime_left() == Some(0) {
            around.witness.reach(Situation::OverWalltime);
            self.kill_for(exit_status::OVER_WALLTIME, around);
        } else if !self.is_halted() && self.next_sample <= around.now {
            (self.next_sample, self.has_news) = (around.now + SAMPLE_INTERVAL, true);
        }
    }

    fn set_course(&mut self, course: Course) {
        if course.serial <= self.course.serial {
            return;
        }
        if self.team().is_first() && course.walltime.is_some() {
            self.launch.walltime = course.walltime;
        }
        if self.stage == Stage::Running {
            self.halt.is_suspended = course.is_suspended;
        }
        let takes_slots = matches!(self.stage, Stage::Preparing { .. } | Stage::Running);
        if let Some(bounds) = self.launch.bounds.as_mut().filter(|_| takes_slots) {
            bounds.slots.clone_from(&course.own_slots);
        }
        self.course = course;
    }

    fn keep_course(&mut self, around: &mut Surroundings) {
        let step = self.take_step(around);
        let is_reached = !self.course.is_suspended
            || !matches!(self.stage, Stage::Preparing { .. } | Stage::Ending { .. });
        if let Some(step) = step.filter(|_| self.course_done != self.course.serial && is_reached) {
            self.course_done = self.course.serial;
            self.failure = step.err().unwrap_or_default().into();
            self.has_news = true;
        }
    }
}
