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
        shepherd::{Launch, Team},
        task::{Captured, Spawn},
    },
};

use super::{
    Surroundings,
    pipes::{self, Readers},
};
use crate::launch::PLACE_VARIABLES;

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
    /// On a sister, where all tasks write.
    shared: Option<(Readers, [File; 2])>,
    captures: HashMap<u32, Capture>,
}

struct Capture {
    readers: Readers,
    /// Kept until its reader is known to have it.
    last: Captured,
    received: u64,
    status: Option<i32>,
}

impl Tasks {
    pub fn new(team: &Team) -> Self {
        let (started, by_nonce, running, captures) = Default::default();
        let slots = team.slots();
        Self { slots, own_node: team.own_node, started, by_nonce, running, shared: None, captures }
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

    pub fn spawn(
        &mut self,
        mut spawn: Spawn,
        fate: Fate,
        job: &mut Surroundings,
    ) -> io::Result<u32> {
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
        let earlier = self.started.entry(spawn.slot).or_default();
        let task = self
            .slots
            .task(spawn.slot, *earlier)
            .ok_or_else(|| io::Error::other("task ids have run out"))?;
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
        *earlier += 1;
        *job.has_children = true;
        self.running.insert(pid, (task, fate));
        self.by_nonce.extend((fate == Fate::Journal).then_some((spawn.nonce, task)));
        if let Some((readers, _)) = capture {
            self.captures.insert(
                task,
                Capture { readers, last: Captured::default(), received: 0, status: None },
            );
        }
        Ok(task)
    }

    /// `None` if that was no task.
    pub fn exited(&mut self, pid: Pid, status: i32) -> Option<(u32, Fate)> {
        let (task, fate) = self.running.remove(&pid)?;
        self.captures.entry(task).and_modify(|capture| capture.status = Some(status));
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
            let [output, error] = capture.readers.drain().map(Option::unwrap_or_default);
            // As with ssh, it is over only when whatever it left behind has let go of its output.
            let is_read = output.is_empty()
                && error.is_empty()
                && capture.readers.descriptors().next().is_none();
            let status = capture.status.filter(|_| is_read);
            (capture.last, capture.received) = (Captured { output, error, status }, received);
        }
        Some(capture.last.clone())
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
