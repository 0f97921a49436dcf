//! One node's part of a run, from its files and first process to its delivered output. On the
//! first node that part is the script; on a sister it is only a place for tasks.

mod checkpoints;
mod children;
mod chores;
mod contact;
mod course;
mod ending;
mod limits;
mod reports;
mod starting;

use std::os::fd::BorrowedFd;

use checkpoints::Checkpoints;
use chores::Chores;
use nix::unistd::Pid;
use torsion_proto::{
    host,
    wire::{
        node::Course,
        shepherd::{Launch, command},
    },
};

use super::{
    bounds,
    crew::{Crew, Surroundings},
    halt::{Halt, Reasons},
    meter::Meter,
    output::Output,
    workplace::Workplace,
};
use crate::moment::Moment;

pub struct Job {
    launch: Launch,
    outputs: Vec<Output>,
    crew: Crew,
    chores: Chores,
    checkpoints: Checkpoints,
    meter: Meter,
    /// By the calendar.
    began_at: i64,
    stage: Stage,
    shell: Option<Pid>,
    shell_status: Option<i32>,
    has_children: bool,
    /// A stream that the shell could not open, so that nothing has run yet.
    unopened: Option<usize>,
    /// Set where the job's exit status is not simply the shell's.
    verdict: Option<i32>,
    /// The exit status that its record has had while it waited to be over.
    written_status: Option<i32>,
    holds_job: bool,
    /// It has passed a limit, here or on a sister.
    has_breached: bool,
    comments: Vec<String>,
    /// Set once it is ending, for the other nodes to end theirs by.
    kill_delay: Option<u32>,
    /// What its processes get in place of SIGTERM.
    stop_signal: Option<i32>,
    /// While `epilogue.precancel` runs, the delay that it will then be ended with.
    cancel_delay: Option<u32>,
    /// Its script has run, or on a sister, its tasks could.
    has_run: bool,
    /// The meter starts afresh after them.
    has_had_chores: bool,
    /// It was stopped in order to run again.
    has_yielded: bool,
    halt: Halt,
    course: Course,
    /// The serial of the last course that it has reached, and why that one's step failed.
    course_done: u32,
    failure: String,
    /// No other node is left to wait for.
    is_alone: bool,
    has_news: bool,
}

enum Stage {
    /// Stage-in and prologues.
    Preparing,
    Running,
    /// Its processes have had SIGTERM.
    Ending {
        kill_at: Moment,
    },
    /// None is left here. The first node waits for its sisters, and a sister for its output to
    /// reach the first.
    Gathering,
    /// Epilogues, stage-out, delivery and sweeping.
    Finishing,
    Over {
        time: i64,
        is_written_down: bool,
    },
}

impl Job {
    pub fn begin(launch: Launch, workplace: &mut Workplace) -> Self {
        let confined = workplace.confinement.begin(bounds(&launch));
        let mut job = Self {
            outputs: Vec::new(),
            crew: Crew::new(launch.team()),
            meter: Meter::start(workplace),
            chores: Chores::default(),
            checkpoints: Checkpoints::default(),
            began_at: host::now(),
            holds_job: false,
            has_breached: false,
            cancel_delay: None,
            has_run: false,
            has_had_chores: false,
            stage: Stage::Preparing,
            shell: None,
            shell_status: None,
            has_children: false,
            unopened: None,
            verdict: None,
            written_status: None,
            comments: Vec::new(),
            kill_delay: None,
            stop_signal: None,
            has_yielded: false,
            halt: Halt::default(),
            course: Course::default(),
            course_done: 0,
            failure: String::new(),
            is_alone: !launch.team().has_sisters(),
            has_news: false,
            launch,
        };
        if let Err(error) = confined.and_then(|()| job.set_up(workplace)) {
            job.give_back(workplace, &error);
        }
        job
    }

    pub fn is_over(&self) -> bool {
        matches!(self.stage, Stage::Over { .. })
    }

    pub fn is_written_down(&self) -> bool {
        matches!(self.stage, Stage::Over { is_written_down: true, .. })
    }

    pub fn pipes(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.crew.pipes()
    }

    pub fn deadline(&self) -> Option<Moment> {
        let of_stage = match self.stage {
            Stage::Running if self.halt.reasons().is_cut_off => None,
            Stage::Running if self.halt.is_on() => self.launch.freeze_at.map(Moment),
            Stage::Running => [
                self.walltime_left().map(|left| Moment::now() + left),
                Some(self.meter.next_sample),
                self.launch.freeze_at.map(Moment),
            ]
            .into_iter()
            .flatten()
            .min(),
            // Adopted processes give no sign when they exit.
            Stage::Ending { kill_at } => Some(kill_at.min(Moment::now() + ending::LOOK_AGAIN)),
            Stage::Preparing | Stage::Gathering | Stage::Finishing => None,
            Stage::Over { .. } => return None,
        };
        let chore = self.chores.current.as_ref().map(|underway| underway.kill_at);
        let others = [self.abandon_at(), self.crew.deadline(), self.halt.deadline(), chore];
        others.into_iter().chain([of_stage]).flatten().min()
    }

    pub fn obey(&mut self, command: command::Kind, workplace: &mut Workplace) {
        match command {
            command::Kind::Stop(stop) if stop.id == self.launch.id => self.stop(stop, workplace),
            command::Kind::Course(course) if course.id == self.launch.id => {
                self.set_course(course, workplace)
            }
            command::Kind::Poke(poke) if poke.id == self.launch.id => self.poke(poke, workplace),
            command::Kind::FreezeAt(moment) => self.renew_lease(Moment(moment), workplace),
            command::Kind::Muster(muster) => self.muster(&muster, workplace),
            command::Kind::Delivered(delivered) => self.crew.delivered(delivered),
            command::Kind::Call(call) => {
                self.hear_child(workplace);
                self.with_crew(workplace, |crew, surroundings| crew.take_call(call, surroundings));
            }
            _ => {}
        }
    }

    /// Reaps, and does what is due.
    pub fn advance(&mut self, workplace: &mut Workplace, has_exits: bool, has_rung: bool) {
        if has_exits || workplace.spawner.enclosure.is_some() {
            self.reap(workplace);
        }
        self.with_crew(workplace, Crew::work);
        self.heed_alarms(workplace, has_rung);
        if let Stage::Preparing = self.stage {
            self.prepare(workplace);
        }
        self.heed_silence(workplace);
        if let Stage::Running = self.stage {
            self.watch(workplace);
        }
        self.keep_course(workplace);
        self.wind_up(workplace);
        if let Stage::Ending { .. } | Stage::Gathering = self.stage {
            self.write_status_down(workplace);
        }
    }

    fn with_crew(
        &mut self,
        workplace: &mut Workplace,
        act: impl FnOnce(&mut Crew, &mut Surroundings),
    ) {
        let mut surroundings = Surroundings {
            launch: &self.launch,
            outputs: &self.outputs,
            workplace,
            is_running: matches!(self.stage, Stage::Running),
            is_frozen: self.halt.is_on(),
            is_checkpointing: self.halt.reasons().is_checkpointing,
            shell: self.shell,
            has_children: &mut self.has_children,
        };
        act(&mut self.crew, &mut surroundings);
    }

    /// Adds a line to the job's standard error, if that is on this node.
    fn say(&self, line: &str) {
        let _ = self
            .outputs
            .last()
            .map(|stderr| stderr.append(format!("=>> PBS: {line}\n").as_bytes(), &self.launch));
    }

    /// While it runs: the shell's exit, and the limits.
    fn watch(&mut self, workplace: &mut Workplace) {
        if let Some(kill_delay) = self.cancel_delay
            && self.do_chores(workplace)
        {
            return self.terminate(workplace, kill_delay);
        }
        if self.shell_status.is_some() {
            self.hear_child(workplace);
            let Some(output) = self.unopened.take().and_then(|stream| self.outputs.get_mut(stream))
            else {
                // The job is its shell: what that leaves behind does not keep it alive.
                return self.terminate(workplace, self.launch.kill_delay);
            };
            // The job may make the directory itself, so it is tried again at the end.
            let spooled = output.start_spooling(&self.launch, &workplace.home);
            return spooled
                .and_then(|()| self.spawn(workplace))
                .unwrap_or_else(|error| self.give_back(workplace, &error));
        }
        if !self.halt.is_on() {
            self.keep_limits(workplace);
        }
    }
}
