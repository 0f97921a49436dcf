//! One node's part of a run, from its files and first process to its delivered output. On the
//! first node that part is the script; on a sister it is only a place for tasks.

mod checkpoints;
mod chores;
mod contact;
mod course;
mod ending;
mod limits;

use std::{io, os::fd::BorrowedFd, os::unix::process::ExitStatusExt, process::ExitStatus};

use checkpoints::Checkpoints;
use chores::{Chore, Chores};
use nix::unistd::Pid;
use torsion_proto::{
    exit_status, host,
    wire::{
        batch::Variable,
        node::{Course, End, RunState, Usage},
        shepherd::{Launch, Notice, Record, command},
    },
};

use super::{
    bounds,
    cgroup::Controller,
    crew::{Crew, Surroundings},
    halt::{Halt, Reasons},
    hooks::Occasion,
    job_files::JobFiles,
    meter::{Meter, scaled},
    output::Output,
    scratch,
    spawn::Word,
    workplace::Workplace,
};
use crate::{
    checkpoint::{self, Enclosure},
    moment::Moment,
    sys::{self, Reaped},
};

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

    pub fn state(&self) -> RunState {
        let lost_nodes: Vec<u32> = self.crew.lost_nodes().collect();
        let end = match self.stage {
            Stage::Over { time, .. } => Some(End {
                exit_status: self.exit_status(),
                comment: self.comment(),
                time,
                lost_nodes: self.launch.team().names_of(lost_nodes.iter().copied()),
                has_yielded: self.has_yielded,
                holds_job: self.holds_job,
            }),
            _ => None,
        };
        RunState {
            id: self.launch.id,
            // The first node takes it for a sister's word that it is ready.
            usage: (self.has_run || self.launch.team().is_first()).then(|| self.usage()),
            end,
            lost_nodes,
            kill_delay: self.delay_for_sisters(),
            course: self.course_done,
            failure: self.failure.clone(),
            is_exiting: matches!(self.stage, Stage::Finishing),
        }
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
        let chore = self.chores.current.as_ref().map(|errand| errand.kill_at);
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
    }

    /// Adds to `notice` what the MOM has not heard; a new MOM has heard nothing.
    pub fn tell(&mut self, notice: &mut Notice, is_new_mom: bool) {
        if std::mem::take(&mut self.has_news) || is_new_mom {
            notice.run = Some(self.state());
        }
        if is_new_mom {
            notice.team.clone_from(&self.launch.team);
        }
        self.crew.tell(notice, is_new_mom);
        notice.outgoing.iter_mut().for_each(|outgoing| outgoing.id = self.launch.id);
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

    fn comment(&self) -> String {
        let mut comment = self.comments.join("; ");
        torsion_proto::limits::abridge(&mut comment);
        comment
    }

    fn exit_status(&self) -> i32 {
        self.verdict.or(self.shell_status).unwrap_or(0)
    }

    /// A program that was signalled to save itself needs its ranks elsewhere until it has.
    fn delay_for_sisters(&self) -> Option<u32> {
        match (self.stop_signal, &self.stage) {
            (None, _) => self.kill_delay,
            (Some(_), Stage::Running | Stage::Ending { .. }) => None,
            (Some(_), _) => self.kill_delay.map(|delay| delay.min(self.launch.kill_delay)),
        }
    }

    fn usage(&self) -> Usage {
        let (usage, bounds) = (self.meter.usage, bounds(&self.launch));
        Usage {
            cpu_millis: scaled(usage.cpu_millis, bounds.cpu_factor),
            wall_millis: scaled(usage.wall_millis, bounds.wall_factor),
            ..usage
        }
    }

    /// Adds a line to the job's standard error, if that is on this node.
    fn say(&self, line: &str) {
        let _ = self
            .outputs
            .last()
            .map(|stderr| stderr.append(format!("=>> PBS: {line}\n").as_bytes(), &self.launch));
    }

    fn write_down(&self, workplace: &Workplace) -> io::Result<()> {
        let is_known = matches!(self.stage, Stage::Gathering | Stage::Finishing);
        workplace.record.write(Record {
            run: Some(self.state()),
            cookie: self.launch.team().cookie.clone(),
            files: JobFiles::of(&self.launch).map(|file| file.path.clone()).collect(),
            spool_names: self
                .launch
                .streams
                .iter()
                .map(|stream| stream.spool_name.clone())
                .collect(),
            exit_status: is_known.then(|| self.exit_status()),
            temporary_directory: self.launch.temporary_directory.clone(),
            team: self
                .launch
                .team
                .as_ref()
                .filter(|team| self.is_over() && !team.is_first())
                .cloned(),
            uid: self.launch.team().uid,
            gid: self.launch.gid,
            is_enclosed: self.is_enclosed(),
            ..Record::default()
        })
    }

    fn set_up(&mut self, workplace: &Workplace) -> io::Result<()> {
        let made = scratch::make(&self.launch);
        self.launch.temporary_directory = made.as_ref().cloned().unwrap_or_default();
        self.set_variable("TMPDIR", made?);
        if let Some(gpus) = bounds(&self.launch).renumbered_gpus.clone()
            && workplace.confinement.has(Controller::Devices)
        {
            self.set_variable("CUDA_VISIBLE_DEVICES", gpus);
        }
        // Before anything runs: a run with no record is taken never to have begun.
        self.write_down(workplace)?;
        workplace.files.put_out(&self.launch)?;
        for stream in &self.launch.streams {
            self.outputs.push(Output::new(stream.clone(), &self.launch, &workplace.home)?);
        }
        if !checkpoint::is_restored(&self.launch) {
            self.chores.agenda.extend((0..self.launch.stage_in.len()).map(Chore::StageIn));
        }
        self.plan_hooks(Occasion::Start, workplace);
        self.has_had_chores = !self.chores.agenda.is_empty();
        Ok(())
    }

    fn set_variable(&mut self, name: &'static str, value: String) {
        self.launch.environment.retain(|variable| variable.name != name);
        self.launch.environment.push(Variable::new(name, value));
    }

    /// Goes on to run once the chores before that are done.
    fn prepare(&mut self, workplace: &mut Workplace) {
        if !self.do_chores(workplace) {
            return;
        }
        let is_first = self.launch.team().is_first();
        // A refused job's files are still opened, to say why.
        let is_refused = is_first && self.verdict == Some(exit_status::REFUSED);
        self.stage = Stage::Running;
        if self.kill_delay.is_some() || (self.verdict.is_some() && !is_refused) {
            self.outputs.iter_mut().for_each(|output| output.delivered(&workplace.home));
            return self.terminate(workplace, 0);
        }
        let mut confined = Ok(());
        if self.has_had_chores {
            confined = workplace.confine(&self.launch);
            workplace.confinement.restart_peak();
            self.meter = Meter::start(workplace);
        }
        self.has_run = !is_refused;
        self.chores.owes_epilogues = true;
        self.has_news |= !is_first;
        let is_restored = checkpoint::is_restored(&self.launch) && !is_refused;
        if is_restored {
            self.await_restore(workplace);
        }
        let started =
            confined.and_then(|()| self.enclose(workplace)).and_then(|()| match is_first {
                true if is_restored => Ok(()),
                true => self.spawn(workplace),
                false => self.crew.open_pipes(&self.launch),
            });
        match started {
            Ok(()) => self.follow_course(workplace),
            Err(error) => self.give_back(workplace, &error),
        }
    }

    fn spawn(&mut self, workplace: &Workplace) -> io::Result<()> {
        let refusal = self.comments.last().filter(|_| !self.has_run).map(String::as_str);
        let opening = (self.chores.preamble.as_slice(), refusal);
        let shell =
            workplace.spawner.job(&self.launch, &self.outputs, opening, &workplace.confinement)?;
        (self.shell, self.shell_status, self.has_children) = (Some(shell), None, true);
        self.meter.usage.session = shell.as_raw() as u32;
        Ok(())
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

    fn reap(&mut self, workplace: &mut Workplace) {
        let enclosed = workplace.spawner.enclosure.as_ref().map(Enclosure::take_exits);
        for (pid, status) in enclosed.into_iter().flatten() {
            self.exited(pid, status, workplace);
        }
        loop {
            let (pid, status, cpu, peak_memory) = match sys::reap() {
                Reaped::NoneYet => return,
                Reaped::NoneLeft => return self.has_children = false,
                Reaped::Child { pid, status, cpu, peak_memory } => (pid, status, cpu, peak_memory),
            };
            if let Some(errand) = self.chores.current.as_mut().filter(|errand| errand.pid == pid) {
                errand.status = Some(status);
                continue;
            }
            if self.checkpoints.reaped(pid, status) {
                continue;
            }
            if let Stage::Running | Stage::Ending { .. } = self.stage {
                self.meter.add_reaped(cpu, peak_memory);
            }
            let closed = workplace.spawner.enclosure.take_if(|own| own.init() == pid);
            for (pid, status) in
                closed.map_or_else(|| vec![(pid, number(status))], Enclosure::close)
            {
                self.exited(pid, status, workplace);
            }
        }
    }

    fn exited(&mut self, pid: Pid, status: i32, workplace: &mut Workplace) {
        if matches!(self.stage, Stage::Running | Stage::Ending { .. })
            && status == exit_status::SIGNAL_BASE + nix::libc::SIGKILL
        {
            self.look_for_kills(workplace);
        }
        match self.shell.take_if(|shell| *shell == pid) {
            Some(_) => self.shell_status = Some(status),
            None => self.with_crew(workplace, |crew, job| crew.exited(pid, status, job)),
        }
    }

    fn hear_child(&mut self, workplace: &Workplace) {
        while let Some(word) = workplace.spawner.hear() {
            match word {
                Word::Opened(files) => {
                    let direct = self.outputs.iter_mut().filter(|output| output.spool().is_none());
                    direct.zip(files).for_each(|(output, file)| output.set_opened(file.into()));
                }
                Word::CannotOpen(stream) => self.unopened = Some(stream),
                Word::Failed(why) => {
                    self.verdict.get_or_insert(exit_status::START_FAILED);
                    self.comments.push(format!("Job cannot be started: {why}"));
                }
            }
        }
    }
}

fn number(status: ExitStatus) -> i32 {
    status.code().unwrap_or_else(|| exit_status::SIGNAL_BASE + status.signal().unwrap_or(0))
}
