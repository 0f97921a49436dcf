//! The server's edge: group commit, timers, crashes and the clocks that the machine is shown.

mod disk;
mod sessions;

use std::collections::BTreeMap;

pub use disk::Disk;
use sessions::Session;
use torsion_proto::Timestamp;
use torsion_server::pure::{Dispatch, Machine, Now, Record, State};

use crate::{
    Situation,
    users::{Intent, Turn},
    world::{EPOCH, Millis, SECOND, World},
};

const LONGEST_SLEEP: Millis = 60 * SECOND;
/// Steps in a row that may find a deadline passed and do nothing about it.
const MOST_IDLE_STEPS: u32 = 100;

#[derive(Default)]
pub struct Head {
    pub disk: Disk,
    pub full_until: Millis,
    pub server: Option<Server>,
    pub maui_cfg: Option<String>,
    /// Of its wall clock, in seconds.
    skew: Timestamp,
    pub furthest_skew: Timestamp,
}

pub struct Server {
    /// Tells it from those before and after it.
    pub term: u64,
    pub machine: Machine,
    /// Its steady clock has its own zero.
    steady_offset: Millis,
    sessions: BTreeMap<u64, Session>,
    /// They wait for the next step to be durable.
    pub turns: Vec<Turn>,
    commit: Option<Commit>,
    /// Of the first event of the next step, once there is one.
    first_event: Option<Millis>,
    next_step: Option<Millis>,
    idle_steps: u32,
}

/// A step on its way to the disk.
struct Commit {
    began: Millis,
    has_writes: bool,
    accounting: Vec<Record>,
    dispatches: Vec<Dispatch>,
    turns: Vec<Turn>,
}

impl World {
    pub fn state(&self) -> Option<&State> {
        Some(self.head.server.as_ref()?.machine.state())
    }

    pub fn server_time(&self) -> Timestamp {
        EPOCH + (self.now / SECOND) as Timestamp + self.head.skew
    }

    fn clocks(&self, steady_offset: Millis) -> Now {
        Now { wall: self.server_time(), steady: ((self.now + steady_offset) / SECOND) as Timestamp }
    }

    pub fn set_server_clock(&mut self, skew: Timestamp) {
        self.witness.reach_if(skew > self.head.skew, Situation::ClockJumpedAhead);
        self.witness.reach_if(skew < self.head.skew, Situation::ClockJumpedBack);
        (self.head.skew, self.head.furthest_skew) = (skew, skew.max(self.head.furthest_skew));
    }

    pub fn start_server(&mut self) {
        if self.head.server.is_some() {
            return;
        }
        let state = match self.head.disk.load() {
            Ok(state) => state,
            Err(why) => return self.witness.fail(why),
        };
        self.trace(format_args!("server starts"));
        let steady_offset = self.dice.within(0..=1_000_000 * SECOND);
        self.head.server = Some(Server {
            term: self.unique(),
            machine: Machine::new(state, "head", self.clocks(steady_offset)),
            steady_offset,
            sessions: BTreeMap::new(),
            turns: Vec::new(),
            commit: None,
            first_event: None,
            next_step: None,
            idle_steps: 0,
        });
        self.offer_policy();
    }

    pub fn offer_policy(&mut self) {
        let text = self.head.maui_cfg.clone();
        self.tell_server(|machine| machine.offer_policy(Ok(text)));
    }

    /// Its host closes its connections.
    pub fn crash_server(&mut self, outage: Millis) {
        let sessions = self.head.server.iter().flat_map(|server| server.sessions.keys());
        for session in Vec::from_iter(sessions.copied()) {
            self.close_session(session);
        }
        self.lose_server();
        self.after(outage, World::start_server);
    }

    /// Another server takes over, with a clock of its own. No one is told, and what the old one
    /// has sent still arrives.
    pub fn depose_server(&mut self, skew: Timestamp) {
        self.witness.reach_if(self.head.server.is_some(), Situation::Deposed);
        for node in 0..self.nodes.len() {
            self.is_too_patient(node).then(|| self.note_dead_link(node));
        }
        self.lose_server();
        self.set_server_clock(skew);
        let election = self.dice.span(2 * SECOND);
        self.after(election, World::start_server);
    }

    fn lose_server(&mut self) {
        let commit = self.head.server.take().and_then(|server| server.commit);
        let Some(commit) = commit.filter(|commit| commit.has_writes) else { return };
        let is_sliced = commit
            .turns
            .iter()
            .any(|turn| matches!(turn.request.intent, Intent::DeleteInSlices(_)));
        self.witness.reach_if(is_sliced, Situation::CrashAmidSlices);
        if self.dice.one_in(2) {
            self.witness.reach(Situation::CommitLostInCrash);
            self.head.disk.lose_last_write();
        } else {
            self.witness.reach(Situation::CommitKeptUnanswered);
            self.became_durable(&commit);
        }
    }

    pub fn tell_server<T>(&mut self, event: impl FnOnce(&mut Machine) -> T) -> Option<T> {
        let now = self.clocks(self.head.server.as_ref()?.steady_offset);
        let server = self.head.server.as_mut()?;
        let answer = event(server.machine.at(now));
        server.first_event.get_or_insert(self.now);
        let delay = self.dice.within(0..=2);
        self.plan_step(self.now + delay);
        Some(answer)
    }

    fn plan_step(&mut self, time: Millis) {
        let Some(server) = &mut self.head.server else { return };
        if server.commit.is_none() && server.next_step.is_none_or(|planned| time < planned) {
            server.next_step = Some(time);
            self.at(time, |world| _ = world.take_step());
        }
    }

    fn take_step(&mut self) -> Option<()> {
        let now = self.clocks(self.head.server.as_ref()?.steady_offset);
        let server = self.head.server.as_mut()?;
        server.next_step.take_if(|planned| *planned == self.now)?;
        let step = server.machine.at(now).conclude();
        let (term, has_writes) = (server.term, !step.batch.is_empty());
        let began = server.first_event.take().unwrap_or(self.now);
        if has_writes && self.now < self.head.full_until {
            self.witness.reach(Situation::StepDroppedForFullDisk);
            self.trace(format_args!("the disk is full"));
            self.crash_server(SECOND / 2);
            return None;
        }
        let (accounting, dispatches) = (step.accounting, step.dispatches);
        let turns = std::mem::take(&mut server.turns);
        server.commit = Some(Commit { began, has_writes, accounting, dispatches, turns });
        if !has_writes {
            return self.end_commit(term);
        }
        self.head.disk.write(step.batch, self.now);
        self.check_store(step.changed_jobs);
        let latency = match self.is_unlucky(self.climate.slow_commit) {
            true => self.dice.span(self.climate.timeout_millis()),
            false => self.dice.within(1..=6),
        };
        self.after(latency, move |world| _ = world.end_commit(term));
        self.tempt_fate(None);
        Some(())
    }

    fn end_commit(&mut self, term: u64) -> Option<()> {
        let mut commit = self.head.server.as_mut().filter(|own| own.term == term)?.commit.take()?;
        self.became_durable(&commit);
        let ambush = if commit.has_writes { self.ambush_of_server() } else { None };
        if ambush.is_some() {
            commit.dispatches.truncate(self.dice.below(commit.dispatches.len() + 1));
            commit.turns.clear();
        }
        commit.dispatches.into_iter().for_each(|dispatch| _ = self.dispatch(dispatch));
        commit.turns.into_iter().for_each(|turn| self.end_turn(turn));
        if let Some(fault) = ambush {
            self.witness.reach(Situation::CrashDuringDispatch);
            self.inflict(fault, 0);
        }
        self.sleep()
    }

    fn became_durable(&mut self, commit: &Commit) {
        for turn in &commit.turns {
            self.witness.note_turn(turn);
        }
        for record in &commit.accounting {
            let Record { kind, job_id, fields, .. } = record;
            self.trace(format_args!("stored {kind:?} {job_id} {}", Brief(fields)));
            self.witness.note_record(record, commit.began);
        }
    }

    /// Until there is an event, or a deadline has come.
    fn sleep(&mut self) -> Option<()> {
        let wall = self.server_time();
        let server = self.head.server.as_mut()?;
        let left = server.machine.next_deadline().map(|deadline| deadline.saturating_sub(wall));
        let is_overdue = left.is_some_and(|left| left <= 0) && server.first_event.is_none();
        server.idle_steps = if is_overdue { server.idle_steps + 1 } else { 0 };
        if server.idle_steps > MOST_IDLE_STEPS {
            self.witness.fail("the server spins on a deadline that has passed".into());
        }
        let wait = match server.first_event.is_some() || is_overdue {
            true => 0,
            false => left?.unsigned_abs().saturating_mul(SECOND) - self.now % SECOND,
        };
        self.plan_step(self.now + wait.min(LONGEST_SLEEP));
        Some(())
    }
}

/// The fields of an accounting record that say what happened.
struct Brief<'a>(&'a str);

impl std::fmt::Display for Brief<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let names = ["start_count", "exec_", "Exit_status", "lost_nodes", "members", "requestor"];
        let fields = self.0.split(' ');
        let mut telling = fields.filter(|field| names.iter().any(|name| field.starts_with(name)));
        telling.try_for_each(|field| write!(f, "{field} "))
    }
}
