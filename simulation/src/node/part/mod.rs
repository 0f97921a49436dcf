//! One node's part of a run. It follows `mom/src/shepherd/job` stage by stage and under the same
//! names, with a script that only takes time in place of processes and files.

mod script;
mod steps;

use std::collections::BTreeSet;

pub use script::Script;
use steps::Steps;
use torsion_proto::{
    Timestamp, exit_status,
    wire::{
        node::{self, Course, End, OnNodeFailure, RunState, Stop, Usage},
        shepherd::{Launch, Muster, Team, command},
    },
};

use super::Images;
use crate::{
    Situation,
    dice::Dice,
    faults::Climate,
    witness::{Activity, Presence, Witness},
    world::{Millis, SECOND},
};

const SAMPLE_INTERVAL: Millis = 6 * SECOND;
const KILLED: i32 = exit_status::SIGNAL_BASE + 9;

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
        self.climate.is_stormy && self.dice.one_in(odds)
    }

    /// Most jobs have no prologue or epilogue.
    fn after_chores(&mut self) -> Millis {
        let longest = if self.dice.one_in(4) { 3 * SECOND } else { 0 };
        self.now + self.dice.span(longest)
    }
}

#[derive(Clone)]
pub struct Record {
    pub state: RunState,
    pub exit_status: Option<i32>,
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

    pub fn state(&self) -> RunState {
        let end = match self.stage {
            Stage::Over { time } => Some(End {
                exit_status: self.exit_status(),
                time,
                lost_nodes: self.team().names_of(self.lost_nodes.iter().copied()),
                has_yielded: self.has_yielded,
                ..End::default()
            }),
            _ => None,
        };
        let session = u32::from(self.has_run && self.team().is_first());
        let usage = Usage { session, wall_millis: self.elapsed, ..Usage::default() };
        let is_saving_itself =
            self.has_stop_signal && matches!(self.stage, Stage::Running | Stage::Ending { .. });
        RunState {
            id: self.launch.id,
            usage: (self.has_run || self.team().is_first()).then_some(usage),
            end,
            lost_nodes: self.lost_nodes.iter().copied().collect(),
            kill_delay: self.kill_delay.filter(|_| !is_saving_itself),
            course: self.course_done,
            failure: self.failure.clone(),
            is_exiting: matches!(self.stage, Stage::Finishing { .. }),
        }
    }

    pub fn take_news(&mut self) -> Option<RunState> {
        std::mem::take(&mut self.has_news).then(|| self.state())
    }

    pub fn take_record(&mut self) -> Option<Record> {
        self.record.take()
    }

    /// `None` while it has no processes.
    pub fn presence(&self, node: usize) -> Option<Presence> {
        let team = self.team();
        self.has_processes.then(|| Presence {
            run: self.id().into(),
            node,
            activity: match self.is_halted() {
                true => Activity::Halted,
                false if self.is_woken_to_end => Activity::WokenToEnd,
                false => Activity::Working,
            },
            slots: self.launch.bounds.iter().flat_map(|bounds| &bounds.slots).copied().collect(),
            gpus: team.hosts[team.own_node as usize].gpus.clone(),
        })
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
    }

    fn is_halted(&self) -> bool {
        self.halt != Reasons::default()
    }

    fn exit_status(&self) -> i32 {
        self.verdict.or(self.shell_status).unwrap_or(0)
    }

    fn walltime_left(&self) -> Option<Millis> {
        Some((self.launch.walltime? * SECOND).saturating_sub(self.elapsed))
    }

    fn write_down(&mut self) {
        let is_known = matches!(self.stage, Stage::Gathering | Stage::Finishing { .. });
        let exit_status = is_known.then(|| self.exit_status());
        self.record = Some(Record { state: self.state(), exit_status });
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

    fn muster(&mut self, muster: &Muster, around: &mut Surroundings) {
        if self.is_alone {
            return;
        }
        self.launch.abandon_at = Some(muster.abandon_at);
        let known = self.lost_nodes.len();
        self.lost_nodes.extend(&muster.lost_nodes);
        if self.lost_nodes.len() > known {
            self.has_news = true;
            if self.team().is_first() {
                self.mourn(around);
            }
        }
        self.is_alone = muster.is_alone;
    }

    fn mourn(&mut self, around: &mut Surroundings) {
        let has_failed = self.verdict.is_none() && self.shell_status.is_some_and(|it| it != 0);
        let is_alive = matches!(self.stage, Stage::Preparing { .. } | Stage::Running);
        if self.team().on_node_failure() == OnNodeFailure::Continue {
            around.witness.reach_if(is_alive, Situation::WentOnWithoutSister);
        } else if is_alive || has_failed {
            around.witness.reach(Situation::KilledForLostSister);
            self.kill_for(exit_status::LOST, around);
        }
    }

    fn abandon_at(&self) -> Option<Millis> {
        self.launch.abandon_at.filter(|_| !self.is_alone)
    }

    fn heed_silence(&mut self, around: &mut Surroundings) {
        if self.abandon_at().is_some_and(|moment| moment <= around.now) {
            around.witness.reach(Situation::AbandonedInSilence);
            self.is_alone = true;
            match (self.team().is_first(), self.stage) {
                (true, Stage::Preparing { .. } | Stage::Running) => {
                    self.lost_nodes.insert(0);
                    self.kill_for(exit_status::LOST, around);
                }
                (true, _) => {}
                (false, _) => self.verdict = Some(exit_status::LOST),
            }
            self.terminate(0, around);
        }
        if self.launch.freeze_at.is_none_or(|moment| moment > around.now) {
            return;
        }
        match self.stage {
            Stage::Running => self.halt.is_cut_off = true,
            Stage::Ending { .. } if self.kill_delay != Some(0) => self.terminate(0, around),
            _ => {}
        }
    }

    fn stop(&mut self, stop: &Stop, around: &mut Surroundings) {
        self.is_alone |= stop.is_abandoned;
        if self.is_over() {
            return;
        }
        if self.kill_delay.is_none() {
            self.has_yielded =
                stop.is_requeue && self.shell_status.is_none() && self.verdict.is_none();
            self.has_stop_signal = stop.signal != 0;
        }
        let left = self.walltime_left().map(|left| (left / SECOND) as u32 + self.launch.kill_delay);
        if self.team().is_first()
            || stop.is_abandoned
            || !matches!(self.stage, Stage::Finishing { .. })
        {
            self.terminate(left.map_or(stop.kill_delay, |left| left.min(stop.kill_delay)), around);
        }
    }

    fn kill_for(&mut self, exit_status: i32, around: &mut Surroundings) {
        self.verdict = Some(exit_status);
        self.terminate(self.launch.kill_delay, around);
    }

    fn terminate(&mut self, kill_delay: u32, around: &mut Surroundings) {
        let stays_frozen = self.halt.is_cut_off || self.halt.is_checkpointing;
        let kill_delay = if stays_frozen { 0 } else { kill_delay };
        let soon = around.now + Millis::from(kill_delay) * SECOND;
        if self.kill_delay.is_none_or(|earlier| kill_delay < earlier) {
            self.kill_delay = Some(kill_delay);
            self.has_news |= !self.is_alone;
        }
        match &mut self.stage {
            Stage::Preparing { until } => {
                *until = around.now;
                self.verdict.get_or_insert(exit_status::TERMINATED);
            }
            Stage::Running => {
                self.has_run &= !self.steps.awaits_restore;
                self.steps.break_off();
                if !stays_frozen {
                    self.is_woken_to_end = std::mem::take(&mut self.halt).is_suspended;
                }
                // Some processes do not heed SIGTERM.
                let lingers = self.has_processes && around.dice.one_in(3);
                self.stage = Stage::Ending { gone_at: if lingers { soon } else { around.now } };
            }
            Stage::Ending { gone_at: until } | Stage::Finishing { until } => {
                *until = soon.min(*until)
            }
            Stage::Gathering | Stage::Over { .. } => {}
        }
    }

    fn wind_up(&mut self, around: &mut Surroundings) {
        if matches!(self.stage, Stage::Ending { gone_at } if gone_at <= around.now) {
            if std::mem::take(&mut self.has_processes) && self.team().is_first() {
                self.shell_status = Some(KILLED);
            }
            (self.halt, self.stage) = (Reasons::default(), Stage::Gathering);
            self.has_news |= self.has_stop_signal;
        }
        if self.stage == Stage::Gathering && (self.is_alone || !self.team().is_first()) {
            self.stage = Stage::Finishing { until: around.after_chores() };
            self.write_down();
        }
        if matches!(self.stage, Stage::Finishing { until } if until <= around.now) {
            self.close(around);
        }
    }

    fn close(&mut self, around: &Surroundings) {
        (self.stage, self.has_news) = (Stage::Over { time: around.time }, true);
        self.write_down();
    }
}
