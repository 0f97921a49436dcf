//! Takes a job through the steps of a dump or a restore, as the server names them.

mod errands;
mod restart_script;

use std::{
    collections::BTreeSet,
    ffi::OsStr,
    io::{self, PipeReader},
    os::{fd::AsFd, unix::ffi::OsStrExt},
    path::Path,
    process::ExitStatus,
};

use anyhow::{Context, Result, bail, ensure};
use nix::unistd::Pid;
use torsion_proto::wire::{
    checkpoint::{Method, Network, Part, Setup, Step, step::Kind},
    node::Poke,
};

use super::{Job, Reasons, Stage, Workplace};
use crate::{
    checkpoint::{self, Enclosure, Errand, lock},
    moment::Moment,
    shepherd::cgroup,
};

#[derive(Default)]
pub struct Checkpoints {
    /// The last that was begun.
    step: Option<Step>,
    progress: Progress,
    network: Option<Network>,
    may_be_locked: bool,
    /// The origin, from when it has been read until the job runs.
    part: Option<Box<Part>>,
    /// For the init that is being restored.
    exits: Option<PipeReader>,
    /// The run has an origin, and has not been brought back from it yet.
    awaits_restore: bool,
    /// A later run may go on from an image.
    pub has_image: bool,
    /// Until when `$restart_script` may turn out not to have brought it back.
    probation: Option<Moment>,
    /// From qsig. They wait for the thaw, or they would reach CRIU too.
    pub signals: BTreeSet<i32>,
    /// What earlier runs used on this node, which counts towards the job's limits.
    pub earlier_cpu_millis: u64,
    pub earlier_wall_millis: u64,
}

#[derive(Default)]
enum Progress {
    Away(Errand),
    /// Until the job's mail has arrived.
    Settling,
    #[default]
    Done,
    Failed(String),
}

impl Checkpoints {
    /// Returns whether that was its errand.
    pub fn reaped(&mut self, pid: Pid, status: ExitStatus) -> bool {
        let Progress::Away(errand) = &mut self.progress else { return false };
        errand.status = errand.status.or((errand.pid == pid).then_some(status));
        errand.pid == pid
    }
}

impl Job {
    /// In place of its start. Until the steps have brought it back, it counts as frozen.
    pub(super) fn await_restore(&mut self, workplace: &Workplace) {
        (self.checkpoints.awaits_restore, self.checkpoints.has_image) = (true, true);
        self.set_checkpointing(true, workplace);
    }

    pub(super) fn is_enclosed(&self) -> bool {
        checkpoint::is_enclosed(self.launch.checkpoints.as_ref())
    }

    pub(super) fn enclose(&mut self, workplace: &mut Workplace) -> io::Result<()> {
        if self.is_enclosed() && !checkpoint::is_restored(&self.launch) {
            let (uid, temporary) =
                (self.launch.team().uid, Path::new(&self.launch.temporary_directory));
            let enclosure =
                Enclosure::open(uid, workplace.home.root(), temporary, &|| workplace.fork());
            workplace.spawner.enclosure =
                Some(enclosure.map_err(|e| io::Error::other(format!("{e:#}")))?);
            self.has_children = true;
        }
        Ok(())
    }

    /// Goes on with the course's step, and returns how it went once that is known.
    pub(super) fn take_step(&mut self, workplace: &mut Workplace) -> Option<Result<(), String>> {
        if !matches!(self.stage, Stage::Running) {
            self.judge_restart_script(workplace);
        }
        match (&self.stage, self.course.step) {
            (Stage::Preparing, Some(_)) => return None,
            (Stage::Running, _) => {}
            (_, step) => return Some(step.map_or(Ok(()), |_| Err("the job is ending".into()))),
        }
        match std::mem::take(&mut self.checkpoints.progress) {
            Progress::Away(errand) if errand.status.is_some() => {
                let progress = self.conclude_step(errand, workplace);
                self.set_progress(progress);
            }
            other => self.checkpoints.progress = other,
        }
        let is_free = !matches!(self.checkpoints.progress, Progress::Away(_));
        if is_free && self.checkpoints.step != self.course.step {
            self.checkpoints.step = self.course.step;
            let begun = self.course.step.map(|step| self.begin_step(step.kind(), workplace));
            self.set_progress(begun.unwrap_or(Ok(Progress::Done)));
        }
        if let Progress::Settling = self.checkpoints.progress {
            let mut has_settled = false;
            self.with_crew(workplace, |crew, job| has_settled = crew.has_settled(job));
            self.checkpoints.progress =
                if has_settled { Progress::Done } else { Progress::Settling };
        }
        match &self.checkpoints.progress {
            Progress::Away(_) | Progress::Settling => None,
            Progress::Done => Some(Ok(())),
            Progress::Failed(why) => Some(Err(why.clone())),
        }
    }

    /// For a run that has not brought the job back.
    fn leave_as_found(&mut self, workplace: &Workplace) {
        // What is in the spool is less than what the last run delivered.
        self.outputs.iter_mut().for_each(|output| output.delivered(&workplace.home));
        self.chores.staged.clear();
        self.has_run = false;
    }

    /// For a job that is about to be killed in the middle of the steps.
    pub(super) fn break_off_steps(&mut self, workplace: &Workplace) {
        workplace
            .cgroup()
            .inspect(|own| checkpoint::abort_connections(&cgroup::members(own.path())));
        if self.checkpoints.awaits_restore {
            self.leave_as_found(workplace);
        }
    }

    /// Once no process is left.
    pub(super) fn remove_lock(&mut self, workplace: &Workplace) {
        if std::mem::take(&mut self.checkpoints.may_be_locked) {
            self.comments
                .extend(lock::remove(workplace.id).err().map(|error| format!("{error:#}")));
        }
    }

    fn set_progress(&mut self, progress: Result<Progress>) {
        self.checkpoints.progress =
            progress.unwrap_or_else(|why| Progress::Failed(format!("{why:#}")));
        self.has_children |= matches!(self.checkpoints.progress, Progress::Away(_));
    }

    fn set_checkpointing(&mut self, is_checkpointing: bool, workplace: &Workplace) {
        self.set_halt(Reasons { is_checkpointing, ..self.halt.reasons() }, workplace);
    }

    fn setup(&self) -> Result<&Setup> {
        let setup = self.launch.checkpoints.as_ref().context("the job began without -c enabled")?;
        ensure!(setup.obstacle.is_empty(), "{}", setup.obstacle);
        Ok(setup)
    }

    fn begin_step(&mut self, kind: Kind, workplace: &mut Workplace) -> Result<Progress> {
        let id = workplace.id;
        match (kind, self.checkpoints.awaits_restore) {
            (Kind::Unlock, _) if self.checkpoints.may_be_locked => {
                self.start_errand(workplace, |_| lock::remove(id))
            }
            (Kind::Unlock, _) => Ok(Progress::Done),
            (Kind::Thaw, false) => self.thaw(workplace).map(|()| Progress::Done),
            (Kind::Lock, true) => {
                self.checkpoints.may_be_locked = self.is_enclosed();
                self.start_errand(workplace, |subject| {
                    subject.as_owner(|| {
                        Ok(workplace.spawner.open_streams(&self.launch, &self.outputs)?)
                    })?;
                    subject.fetch(id)
                })
            }
            (Kind::Restore, true) => self.restore(workplace),
            (Kind::Restore, false) | (_, true) => {
                bail!("the step {} is out of turn", kind.as_str_name())
            }
            (Kind::Dump, false) => self.dump(workplace),
            // A script deals with a job that runs.
            _ if self.setup()?.method() == Method::Script => Ok(Progress::Done),
            (Kind::Freeze, false) => {
                self.set_checkpointing(true, workplace);
                // It lets go of the calls that it holds.
                self.with_crew(workplace, |crew, job| crew.work(job));
                let tries = self.checkpoints.step.unwrap_or_default().failed_tries;
                self.start_errand(workplace, |subject| subject.freeze(enclosure(workplace)?, tries))
            }
            (Kind::Lock, false) => {
                self.checkpoints.may_be_locked = true;
                self.start_errand(workplace, |subject| subject.lock(id))
            }
        }
    }

    fn conclude_step(&mut self, errand: Errand, workplace: &mut Workplace) -> Result<Progress> {
        self.hear_child(workplace);
        let kind = self.checkpoints.step.unwrap_or_default().kind();
        // These run beside the job, and freeze it only as they end.
        if kind == Kind::Freeze || (kind == Kind::Dump && !self.is_enclosed()) {
            self.meter.charge_pause(workplace);
        }
        let state = &mut self.checkpoints;
        match (kind, state.awaits_restore) {
            (Kind::Freeze, _) => return errand.outcome().map(|()| Progress::Settling),
            (Kind::Lock, false) => {
                let network = state.network.insert(errand.outcome()?);
                state.may_be_locked = !network.connections.is_empty();
            }
            (Kind::Lock, true) => {
                if let Some(output) =
                    self.unopened.take().and_then(|place| self.outputs.get_mut(place))
                {
                    output.start_spooling(&self.launch, &workplace.home)?;
                    return self.begin_step(Kind::Lock, workplace);
                }
                let part = state.part.insert(Box::new(errand.outcome()?));
                state.may_be_locked = part.network.iter().any(|own| !own.connections.is_empty());
            }
            (Kind::Dump, _) => state.has_image |= errand.outcome().map(|()| true)?,
            (Kind::Restore, _) => self.take_restored(errand.outcome()?, workplace)?,
            (Kind::Unlock | Kind::Thaw, _) => {
                state.may_be_locked = errand.outcome().map(|()| false)?
            }
        }
        Ok(Progress::Done)
    }

    fn dump(&mut self, workplace: &mut Workplace) -> Result<Progress> {
        ensure!(self.crew.lost_nodes().next().is_none(), "the job has lost a node");
        self.hear_child(workplace);
        let staged =
            self.chores.staged.iter().map(|path| path.as_os_str().as_bytes().to_vec().into());
        let part = Part {
            uid: self.launch.team().uid,
            method: self.setup()?.method,
            session: self.meter.usage.session,
            staged: staged.collect(),
            cpu_millis: self.checkpoints.earlier_cpu_millis + self.usage().cpu_millis,
            wall_millis: self.checkpoints.earlier_wall_millis + self.usage().wall_millis,
            network: self.checkpoints.network.take(),
            ..Part::default()
        };
        if part.method() == Method::Script {
            self.set_checkpointing(true, workplace);
            self.halt.expect_stopped();
            return self.start_errand(workplace, |subject| subject.dump_by_script(part));
        }
        let enclosure = enclosure(workplace)?;
        let shell = self.shell.and_then(|shell| enclosure.inside(shell)).map_or(0, Pid::as_raw);
        let part = Part { shell, crew: Some(self.crew.save(enclosure)), ..part };
        self.start_errand(workplace, |subject| subject.dump(enclosure, part))
    }

    /// Its errand answers with the pid of init.
    fn restore(&mut self, workplace: &mut Workplace) -> Result<Progress> {
        let part = self.checkpoints.part.as_deref().context("its image has not been read")?;
        let Some(crew) = &part.crew else {
            return self.start_errand(workplace, |subject| subject.prepare_for_script(part));
        };
        let (exits, reports) = Enclosure::pipe()?;
        let pipes = self.crew.load(crew, &self.launch)?;
        let pipes = pipes.iter().map(|(inode, pipe)| (*inode, pipe.as_fd()));
        let pipes: Vec<_> = pipes.chain([(part.exits_pipe, reports.as_fd())]).collect();
        self.checkpoints.exits = Some(exits);
        self.start_errand(workplace, |subject| Ok(subject.restore(part, &pipes)?.as_raw()))
    }

    fn take_restored(&mut self, init: i32, workplace: &mut Workplace) -> Result<()> {
        let part = self.checkpoints.part.as_mut().context("its image has not been read")?;
        if let Some((exits, crew)) = self.checkpoints.exits.take().zip(part.crew.take()) {
            let enclosure =
                Enclosure::around(Pid::from_raw(init), exits, part.home.clone().into())?;
            self.shell = enclosure.outside(Pid::from_raw(part.shell));
            self.crew.find_again(crew, &enclosure);
            workplace.spawner.enclosure = Some(enclosure);
        }
        self.chores.staged =
            part.staged.iter().map(|path| OsStr::from_bytes(path).into()).collect();
        self.checkpoints.earlier_cpu_millis = part.cpu_millis;
        self.checkpoints.earlier_wall_millis = part.wall_millis;
        self.checkpoints.awaits_restore = false;
        // The restore's own work is not the job's.
        workplace.confinement.restart_peak();
        self.meter = super::Meter::start(workplace);
        self.meter.set_paused(true, workplace);
        self.meter.usage.session = self.shell.map_or(0, |shell| shell.as_raw() as u32);
        Ok(())
    }

    fn thaw(&mut self, workplace: &mut Workplace) -> Result<()> {
        self.set_checkpointing(false, workplace);
        if let Some(part) =
            self.checkpoints.part.take().filter(|part| part.method() == Method::Script)
        {
            let started = self.start_restart_script(&part, workplace);
            // Or the job would wait for ever, with nothing running.
            started.inspect_err(|error| {
                self.leave_as_found(workplace);
                self.give_back(workplace, &io::Error::other(error.to_string()))
            })?;
        }
        self.with_crew(workplace, |crew, job| crew.work(job));
        for signal in std::mem::take(&mut self.checkpoints.signals) {
            self.poke(Poke { signal, ..Poke::default() }, workplace);
        }
        Ok(())
    }
}

fn enclosure(workplace: &Workplace) -> Result<&Enclosure> {
    workplace.spawner.enclosure.as_ref().context("the job's namespaces are gone")
}
