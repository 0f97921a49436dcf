//! A job's tasks on this node, and its dealings with the job's other nodes. All of it is kept here
//! and none in the MOM, so a MOM can restart in the middle of anything.
//!
//! A sister sends its tasks' output and obituaries to the first node, in one ordered stream. The
//! first node alone writes the job's files, since appends from several hosts lose data on NFS.

mod calls;
mod farm;
mod pipes;
mod post;
mod saving;
mod spill;
mod tasks;

use std::{
    collections::{BTreeSet, HashMap},
    io,
    os::fd::BorrowedFd,
    time::Duration,
};

use bytes::Bytes;
use farm::Farms;
use nix::unistd::Pid;
use post::Post;
use spill::Spill;
pub use spill::name as spill_name;
use tasks::{Fate, Tasks};
use torsion_proto::{
    exit_status,
    host::MomHome,
    wire::{
        shepherd::{Delivered, Launch, Notice, Team, notice},
        task::{Obituary, Spawn, call, letter},
    },
};

use super::{output::Output, workplace::Workplace};
use crate::moment::Moment;

/// A call that waits for something is answered after this long at the latest.
pub const LONGEST_HOLD: Duration = Duration::from_secs(5);

const FIRST: u32 = 0;

/// What the crew needs of its job.
pub struct Surroundings<'a> {
    pub launch: &'a Launch,
    pub outputs: &'a [Output],
    pub workplace: &'a mut Workplace,
    /// Once the job is ending, no task starts.
    pub is_running: bool,
    pub is_frozen: bool,
    /// Frozen for a dump or a restore. Mail and spawns are still taken, so that none is under way.
    pub is_checkpointing: bool,
    pub shell: Option<Pid>,
    pub has_children: &'a mut bool,
}

pub struct Crew {
    own_node: u32,
    tasks: Tasks,
    post: Post,
    spill: Spill,
    lost: BTreeSet<u32>,
    published: HashMap<(u32, Bytes), Bytes>,
    published_bytes: usize,
    /// These two only on the first node.
    journal: Vec<Obituary>,
    farms: Farms,
    /// What sisters have said of their limits.
    breach: Option<letter::Breach>,
    cpu_millis: HashMap<u32, u64>,
    held: Vec<HeldCall>,
    answers: Vec<notice::Answer>,
}

struct HeldCall {
    id: u64,
    call: call::Kind,
    until: Moment,
    /// How many nodes were lost when it came.
    lost_before: usize,
}

impl Crew {
    pub fn new(team: &Team) -> Self {
        Self {
            own_node: team.own_node,
            tasks: Tasks::new(team),
            post: Post::default(),
            spill: Spill::default(),
            lost: BTreeSet::new(),
            published: HashMap::new(),
            published_bytes: 0,
            journal: Vec::new(),
            farms: Farms::default(),
            breach: None,
            cpu_millis: HashMap::new(),
            held: Vec::new(),
            answers: Vec::new(),
        }
    }

    /// For a sister.
    pub fn open_pipes(&mut self, launch: &Launch) -> io::Result<()> {
        self.tasks.open_pipes(launch)
    }

    /// Those worth waking for. Tasks block on a full pipe while the first node is out of reach.
    pub fn pipes(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        let awaited = self.held.iter().filter_map(|held| match &held.call {
            call::Kind::Read(read) => Some(read.task),
            _ => None,
        });
        let shared = self.tasks.shared_pipes().filter(|_| self.post.has_room(FIRST));
        shared.chain(awaited.flat_map(|task| self.tasks.capture_pipes(task)))
    }

    pub fn deadline(&self) -> Option<Moment> {
        self.held.first().map(|held| held.until).into_iter().chain(self.farms.deadline()).min()
    }

    pub fn lost_nodes(&self) -> impl Iterator<Item = u32> {
        self.lost.iter().copied()
    }

    pub fn is_lost(&self, node: u32) -> bool {
        self.lost.contains(&node)
    }

    /// Returns those that were not known to be lost. Their tasks will have been killed by `ended_by`.
    pub fn lose(&mut self, nodes: &[u32], ended_by: Moment) -> Vec<u32> {
        let new: Vec<u32> = nodes.iter().copied().filter(|&node| self.lost.insert(node)).collect();
        for &node in &new {
            self.post.give_up(node);
            self.farms.lose(node, ended_by);
        }
        new
    }

    pub fn tell_first(&mut self, letter: letter::Kind, job: &mut Surroundings) {
        self.send(FIRST, letter, job);
    }

    pub fn take_breach(&mut self) -> Option<letter::Breach> {
        self.breach.take()
    }

    pub fn sisters_cpu_millis(&self) -> u64 {
        self.cpu_millis.values().fold(0, |sum, &own| sum.saturating_add(own))
    }

    pub fn delivered(&mut self, delivered: Delivered) {
        self.post.delivered(delivered.node, delivered.position);
    }

    pub fn exited(&mut self, pid: Pid, status: i32, job: &mut Surroundings) {
        if let Some((task, fate)) = self.tasks.exited(pid, status) {
            self.announce_end(task, fate, status, job);
        }
    }

    fn announce_end(&mut self, task: u32, fate: Fate, status: i32, job: &mut Surroundings) {
        let letter = match fate {
            Fate::Journal => letter::Kind::Obituary(Obituary { task, status }),
            Fate::Farm(nonce) => letter::Kind::Farmed(letter::Farmed { nonce, status }),
        };
        // What it wrote goes ahead of the news of its end.
        self.forward_output(job);
        self.send(FIRST, letter, job);
    }

    /// Moves everything on that can move.
    pub fn work(&mut self, job: &mut Surroundings) {
        if self.post.has_room(FIRST) || !job.is_running {
            self.forward_output(job);
        }
        if job.is_running && !job.is_frozen {
            for (task, fate, error) in self.tasks.start_waiting(job) {
                self.give_up_task(task, fate, &error, job);
            }
        }
        self.farms.take_back_lost(Moment::now());
        while job.is_running && !job.is_frozen && self.farms.has_work() {
            for (node, spawn) in self.farms.deal() {
                self.send(node, letter::Kind::Spawn(spawn), job);
            }
        }
        self.answer_held_calls(job.is_checkpointing);
    }

    pub fn tell(&mut self, notice: &mut Notice, is_new_mom: bool) {
        if is_new_mom {
            self.held.clear();
            self.answers.clear();
            self.post.recall();
        }
        notice.answers = std::mem::take(&mut self.answers);
        notice.outgoing = self.post.collect(self.own_node);
    }

    pub fn has_passed_everything_on(&self) -> bool {
        self.post.unsent(FIRST).next().is_none()
    }

    /// Keeps the output that could not be passed on or written, and returns what to tell the owner.
    pub fn keep_what_is_left(&mut self, launch: &Launch, home: &MomHome) -> Option<String> {
        for letter in self.post.unsent(FIRST) {
            if let letter::Kind::Output(bytes) | letter::Kind::Error(bytes) = letter {
                self.spill.add(bytes, "the first node could not be reached", launch, home);
            }
        }
        self.spill.set_aside(launch, home)
    }

    fn forward_output(&mut self, job: &mut Surroundings) {
        let [output, error] = self.tasks.drain_shared_pipes();
        let letters = [output.map(letter::Kind::Output), error.map(letter::Kind::Error)];
        letters.into_iter().flatten().for_each(|letter| self.send(FIRST, letter, job));
    }

    fn send(&mut self, node: u32, letter: letter::Kind, job: &mut Surroundings) {
        if node == self.own_node { self.receive(letter, job) } else { self.post.send(node, letter) }
    }

    fn receive(&mut self, letter: letter::Kind, job: &mut Surroundings) {
        let mut append = |output: Option<&Output>, bytes: &[u8]| {
            if let Some(Err(error)) = output.map(|output| output.append(bytes, job.launch)) {
                self.spill.add(bytes, &error.to_string(), job.launch, &job.workplace.home);
            }
        };
        match letter {
            letter::Kind::Output(bytes) => append(job.outputs.first(), &bytes),
            letter::Kind::Error(bytes) => append(job.outputs.last(), &bytes),
            letter::Kind::Obituary(obituary) => self.journal.push(obituary),
            letter::Kind::Farmed(farmed) => self.farms.ended(farmed.nonce, farmed.status),
            letter::Kind::Spawn(spawn) => self.spawn_farmed(spawn, job),
            letter::Kind::Breach(breach) => self.breach = self.breach.take().or(Some(breach)),
            letter::Kind::Spent(spent) => self.cpu_millis.extend([(spent.node, spent.cpu_millis)]),
        }
    }

    fn spawn_farmed(&mut self, spawn: Spawn, job: &mut Surroundings) {
        let fate = Fate::Farm(spawn.nonce);
        if let Err(error) = self.tasks.spawn(spawn, fate, job) {
            self.give_up_task(0, fate, &error, job);
        }
    }

    fn give_up_task(&mut self, task: u32, fate: Fate, error: &io::Error, job: &mut Surroundings) {
        let complaint = format!("PBS: cannot start a task: {error}\n");
        self.send(FIRST, letter::Kind::Error(complaint.into()), job);
        self.announce_end(task, fate, exit_status::NO_SHELL, job);
    }
}
