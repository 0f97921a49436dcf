//! The tasks that run on this node.

use std::{
    collections::{BTreeMap, HashMap},
    fs::File,
    io,
    os::fd::{AsFd, BorrowedFd},
};

use bytes::Bytes;
use nix::{
    sys::signal::{Signal, kill, killpg},
    unistd::Pid,
};
use torsion_proto::{
    task::{SCRIPT_TASK, Slots},
    wire::{
        batch::Variable,
        checkpoint::{self, crew},
        shepherd::{Launch, Team},
        task::{Captured, Spawn},
    },
};

use super::{
    Surroundings,
    pipes::{self, Readers},
};
use crate::{checkpoint::Enclosure, launch::PLACE_VARIABLES};

/// Who hears of a task's end.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    Journal,
    Farm(u64),
}

pub struct Tasks {
    slots: Slots,
    own_node: u32,
    /// How many have been started on each slot.
    started: HashMap<u32, u32>,
    by_nonce: HashMap<u64, u32>,
    running: HashMap<Pid, (u32, Fate)>,
    /// Those that were asked for during a checkpoint, and start after it.
    waiting: Vec<(u32, Fate, Spawn)>,
    /// On a sister, where all tasks write.
    shared: Option<(Readers, [File; 2])>,
    captures: HashMap<u32, Capture>,
}

struct Capture {
    readers: Readers,
    /// Kept until its reader is known to have it.
    last: Captured,
    received: u64,
    /// What a checkpoint has taken out of the pipes, and the task's status.
    backlog: Captured,
}

impl Tasks {
    pub fn new(team: &Team) -> Self {
        let (started, by_nonce, running, waiting, shared, captures) = Default::default();
        let slots = team.slots();
        Self {
            slots,
            own_node: team.own_node,
            started,
            by_nonce,
            running,
            waiting,
            shared,
            captures,
        }
    }

    pub fn open_pipes(&mut self, launch: &Launch) -> io::Result<()> {
        pipes::open(launch).map(|pipes| self.shared = Some(pipes))
    }

    pub fn shared_pipes(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.shared.iter().flat_map(|(readers, _)| readers.descriptors())
    }

    pub fn capture_pipes(&self, task: u32) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.captures.get(&task).into_iter().flat_map(|capture| capture.readers.descriptors())
    }

    pub fn drain_shared_pipes(&mut self) -> [Option<Bytes>; 2] {
        self.shared.as_mut().map(|(readers, _)| readers.drain()).unwrap_or_default()
    }

    pub fn spawn(&mut self, spawn: Spawn, fate: Fate, job: &mut Surroundings) -> io::Result<u32> {
        if let Some(&task) = self.by_nonce.get(&spawn.nonce).filter(|_| fate == Fate::Journal) {
            return Ok(task);
        }
        if !job.is_running {
            return Err(io::Error::other("the job is ending"));
        }
        if !self.slots.on_node(self.own_node).contains(&spawn.slot) {
            return Err(io::Error::new(
                io::ErrorKind::NotFound,
                format!("slot {} is not on this node", spawn.slot),
            ));
        }
        let (slot, nonce) = (spawn.slot, spawn.nonce);
        let earlier = self.started.get(&slot).copied().unwrap_or(0);
        let task = self
            .slots
            .task(slot, earlier)
            .ok_or_else(|| io::Error::other("task ids have run out"))?;
        match job.is_checkpointing {
            true => self.waiting.push((task, fate, spawn)),
            false => self.start(task, fate, spawn, job)?,
        }
        self.started.insert(slot, earlier + 1);
        self.by_nonce.extend((fate == Fate::Journal).then_some((nonce, task)));
        Ok(task)
    }

    /// Returns those that cannot be started.
    pub fn start_waiting(&mut self, job: &mut Surroundings) -> Vec<(u32, Fate, io::Error)> {
        let waiting = std::mem::take(&mut self.waiting).into_iter();
        let failure =
            |(task, fate, spawn)| Some((task, fate, self.start(task, fate, spawn, job).err()?));
        waiting.filter_map(failure).collect()
    }

    fn start(
        &mut self,
        task: u32,
        fate: Fate,
        mut spawn: Spawn,
        job: &mut Surroundings,
    ) -> io::Result<()> {
        spawn.environment = environment(job.launch, &spawn, task);
        let capture = spawn.capture.then(|| pipes::open(job.launch)).transpose()?;
        let nowhere;
        let streams = match (
            capture.as_ref().or(self.shared.as_ref()),
            job.outputs.first().zip(job.outputs.last()),
        ) {
            (Some((_, [output, error])), _) => [output, error],
            (None, Some((output, error))) if let Some(files) = output.file().zip(error.file()) => {
                files.into()
            }
            _ => {
                nowhere = File::create("/dev/null")?;
                [&nowhere; 2]
            }
        };
        let workplace = &job.workplace;
        let pid = workplace.spawner.task(
            job.launch,
            &spawn,
            streams.map(AsFd::as_fd),
            &workplace.confinement,
        )?;
        *job.has_children = true;
        self.running.insert(pid, (task, fate));
        if let Some((readers, _)) = capture {
            let (last, received, backlog) = Default::default();
            self.captures.insert(task, Capture { readers, last, received, backlog });
        }
        Ok(())
    }

    /// `None` if that was no task.
    pub fn exited(&mut self, pid: Pid, status: i32) -> Option<(u32, Fate)> {
        let (task, fate) = self.running.remove(&pid)?;
        self.captures.entry(task).and_modify(|capture| capture.backlog.status = Some(status));
        Some((task, fate))
    }

    /// Without the farmed ones, which get no obituary.
    pub fn running(&self) -> Vec<u32> {
        let script = (self.own_node == 0).then_some(SCRIPT_TASK);
        let mut tasks: Vec<u32> = self
            .running
            .values()
            .filter_map(|&(task, fate)| (fate == Fate::Journal).then_some(task))
            .chain(script)
            .collect();
        tasks.sort_unstable();
        tasks
    }

    pub fn signal(&self, task: u32, signal: i32, job: &Surroundings) -> io::Result<()> {
        let spawned = self.running.iter().find(|(_, (own, _))| *own == task).map(|(&pid, _)| pid);
        let pid = spawned.or(job.shell.filter(|_| task == SCRIPT_TASK));
        let pid = pid.ok_or_else(|| {
            io::Error::new(io::ErrorKind::NotFound, format!("task {task} is not running"))
        })?;
        let signal = (signal != 0).then(|| Signal::try_from(signal)).transpose()?;
        // A task that has only just been forked leads no group yet.
        Ok(killpg(pid, signal).or_else(|_| kill(pid, signal))?)
    }

    pub fn read(&mut self, task: u32, received: u64) -> Option<Captured> {
        let capture = self.captures.get_mut(&task)?;
        if received > capture.received || capture.last == Captured::default() {
            capture.fill_backlog();
            let [output, error] =
                [&mut capture.backlog.output, &mut capture.backlog.error].map(std::mem::take);
            // As with ssh, it is over only when whatever it left behind has let go of its output.
            let is_read = output.is_empty()
                && error.is_empty()
                && capture.readers.descriptors().next().is_none();
            let status = capture.backlog.status.filter(|_| is_read);
            (capture.last, capture.received) = (Captured { output, error, status }, received);
        }
        Some(capture.last.clone())
    }
}

/// For images.
impl Tasks {
    /// The job must be frozen. Tasks' pids are given as the job sees them.
    pub fn save(&mut self, enclosure: &Enclosure) -> checkpoint::Crew {
        let task = |id, fate| {
            let farmed = if let Fate::Farm(nonce) = fate { Some(nonce) } else { None };
            crew::Task { id, farmed, ..crew::Task::default() }
        };
        let running = self.running.iter().map(|(&pid, &(id, fate))| crew::Task {
            pid: enclosure.inside(pid).map_or(0, Pid::as_raw),
            ..task(id, fate)
        });
        let waiting = self.waiting.iter().map(|(id, fate, spawn)| crew::Task {
            waiting: Some(spawn.clone()),
            ..task(*id, *fate)
        });
        let captures = self.captures.iter_mut().map(|(&task, capture)| {
            capture.fill_backlog();
            let (last, backlog) = (Some(capture.last.clone()), Some(capture.backlog.clone()));
            let (pipes, received) = (capture.readers.inodes(), capture.received);
            (task, crew::Capture { pipes, last, received, backlog })
        });
        checkpoint::Crew {
            tasks: running.chain(waiting).collect(),
            started: self.started.clone(),
            by_nonce: self.by_nonce.clone(),
            captures: captures.collect(),
            shared_pipes: self.shared.iter().flat_map(|(readers, _)| readers.inodes()).collect(),
            ..checkpoint::Crew::default()
        }
    }

    /// Returns the ends to write of new pipes, each with the inode of the one that it replaces.
    pub fn load(
        &mut self,
        saved: &checkpoint::Crew,
        launch: &Launch,
    ) -> io::Result<Vec<(u64, File)>> {
        (self.started, self.by_nonce) = (saved.started.clone(), saved.by_nonce.clone());
        let shared = self.shared.iter().flat_map(|(_, writers)| writers).map(File::try_clone);
        let shared = shared.collect::<io::Result<Vec<_>>>()?;
        let mut pipes: Vec<_> = saved.shared_pipes.iter().copied().zip(shared).collect();
        for (&task, capture) in &saved.captures {
            let crew::Capture { pipes: inodes, last, received, backlog } = capture.clone();
            let (mut readers, writers) = pipes::open(launch)?;
            pipes.extend(inodes.into_iter().zip(writers).filter(|&(inode, _)| inode != 0));
            // This closes those that are not to be written.
            readers.drain();
            let (last, backlog) = (last.unwrap_or_default(), backlog.unwrap_or_default());
            self.captures.insert(task, Capture { readers, last, received, backlog });
        }
        Ok(pipes)
    }

    /// Once their processes are back.
    pub fn find_again(&mut self, saved: Vec<crew::Task>, enclosure: &Enclosure) {
        for crew::Task { id, farmed, pid, waiting } in saved {
            let fate = farmed.map_or(Fate::Journal, Fate::Farm);
            self.waiting.extend(waiting.map(|spawn| (id, fate, spawn)));
            self.running.extend(enclosure.outside(Pid::from_raw(pid)).map(|pid| (pid, (id, fate))));
        }
    }
}

impl Capture {
    fn fill_backlog(&mut self) {
        let Captured { output, error, .. } = &mut self.backlog;
        for (kept, new) in [output, error].into_iter().zip(self.readers.drain()) {
            if let Some(new) = new {
                *kept = if kept.is_empty() { new } else { [&kept[..], &new].concat().into() };
            }
        }
    }
}

/// The job's variables, then those that were asked for, then those that say where the task is.
fn environment(launch: &Launch, spawn: &Spawn, task: u32) -> Vec<Variable> {
    let is_about_place =
        |variable: &&Variable| PLACE_VARIABLES.iter().any(|name| variable.name == name);
    let numbers = [
        Variable::new("PBS_VNODENUM", spawn.slot.to_string()),
        Variable::new("PBS_TASKNUM", task.to_string()),
    ];
    let asked = spawn.environment.iter().filter(|variable| !is_about_place(variable));
    let all = launch.environment.iter().chain(asked).chain(&numbers);
    let by_name: BTreeMap<_, _> = all.map(|variable| (&variable.name, variable)).collect();
    by_name.into_values().cloned().collect()
}
