//! A job together with how far each of its members has come.

use std::{collections::BTreeMap, sync::Arc};

use torsion_proto::{Indices, JobName, Timestamp, attributes::JobAttribute};
use torsion_scheduler::Candidate;

use crate::model::{Cancellation, Hold, Job, Phase, Run, Tally, Variant};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum JobState {
    Running,
    Queued,
    Held,
    Waiting,
    Complete,
}

impl JobState {
    /// An array shows the first of these that any member is in.
    const BY_PRECEDENCE: [Self; 5] =
        [Self::Running, Self::Queued, Self::Held, Self::Waiting, Self::Complete];

    pub fn letter(self) -> &'static str {
        match self {
            Self::Running => "R",
            Self::Queued => "Q",
            Self::Held => "H",
            Self::Waiting => "W",
            Self::Complete => "C",
        }
    }
}

/// How many members are in each state.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Counts([u64; 5]);

impl Counts {
    pub fn of(&self, state: JobState) -> u64 {
        self.0[state as usize]
    }

    pub fn total(&self) -> u64 {
        self.0.iter().sum()
    }

    pub fn unfinished(&self) -> u64 {
        self.total() - self.of(JobState::Complete)
    }

    pub fn plus(self, other: Self) -> Self {
        Self(std::array::from_fn(|state| self.0[state] + other.0[state]))
    }

    pub fn minus(self, other: Self) -> Self {
        Self(std::array::from_fn(|state| self.0[state] - other.0[state]))
    }
}

/// What active runs hold: the nodes of each, and their memory in bytes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Assigned {
    pub nodes: u64,
    pub memory: u64,
}

impl Assigned {
    fn to(run: &Run) -> Self {
        let shares = run.shares.iter().filter(|_| run.is_active());
        shares
            .map(|share| Self { nodes: 1, memory: share.memory })
            .fold(Self::default(), Self::plus)
    }

    pub fn plus(self, other: Self) -> Self {
        Self { nodes: self.nodes + other.nodes, memory: self.memory.wrapping_add(other.memory) }
    }

    pub fn minus(self, other: Self) -> Self {
        Self { nodes: self.nodes - other.nodes, memory: self.memory.wrapping_sub(other.memory) }
    }
}

#[derive(Debug)]
pub struct Entry {
    pub job: Job,
    /// Only members that have been started have one.
    pub runs: BTreeMap<u32, Box<Run>>,
    /// Each under the start of every range of its members.
    cancellations: BTreeMap<u32, Arc<Cancellation>>,
    /// Members that are neither running nor complete.
    pub pending: Indices,
    running: u32,
    pub assigned: Assigned,
    state: JobState,
    /// When a member last ended or was deleted.
    pub last_end: Timestamp,
    succeeded: u32,
    /// Members that were deleted without ever having started.
    dropped: u32,
    /// Few jobs have any.
    exceptions: Option<Box<Exceptions>>,
}

#[derive(Debug, Default)]
struct Exceptions {
    variants: Vec<Variant>,
    /// The members that are in any of them.
    apart: Indices,
    /// Dependencies hold back the whole job, or these members.
    is_blocked: bool,
    blocked: Indices,
}

/// Why members wait that the scheduler is not asked to start.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Stall {
    Held(Vec<Hold>),
    Dependent,
    Deferred,
    SlotLimit(u32),
    IdleSlotLimit(u32),
    EnRoute,
}

impl Entry {
    pub fn new(job: Job) -> Self {
        let (pending, (runs, cancellations)) = (job.members(), Default::default());
        let mut entry = Self {
            job,
            runs,
            cancellations,
            pending,
            running: 0,
            assigned: Assigned::default(),
            state: JobState::Queued,
            last_end: 0,
            succeeded: 0,
            dropped: 0,
            exceptions: None,
        };
        entry.sum_up();
        entry
    }

    /// The job as it is for one member, which qalter may have set apart from the rest.
    pub fn job_of(&self, member: u32) -> &Job {
        let exceptions = self.exceptions.as_ref().filter(|own| own.apart.contains(member));
        let variant =
            exceptions.and_then(|own| own.variants.iter().find(|v| v.members.contains(member)));
        variant.map_or(&self.job, |variant| &variant.job)
    }

    pub fn variants(&self) -> &[Variant] {
        self.exceptions.as_ref().map_or(&[], |own| &own.variants)
    }

    pub fn has_variants(&self) -> bool {
        !self.variants().is_empty()
    }

    /// The job itself with the members that follow it, which may be none; then each variant.
    pub fn groups(&self) -> impl Iterator<Item = (Indices, &Job)> {
        let mut rest = self.job.members();
        self.exceptions.iter().for_each(|own| rest.remove(&own.apart));
        let variants =
            self.variants().iter().map(|variant| (variant.members.clone(), &variant.job));
        [(rest, &self.job)].into_iter().chain(variants)
    }

    /// Serial numbers have no gaps: only the next is added, and only the last removed.
    pub fn set_variant(&mut self, serial: u32, variant: Option<Variant>) {
        let own = self.exceptions.get_or_insert_default();
        let at = own.variants.len().min(serial as usize);
        own.variants.splice(at..own.variants.len().min(at + 1), variant);
        own.apart = own.variants.iter().flat_map(|variant| variant.members.ranges()).collect();
        self.sum_up();
    }

    /// Says whether dependencies hold back one member, or the whole job.
    pub fn set_blocked(&mut self, member: Option<u32>, is_blocked: bool) {
        let own = self.exceptions.get_or_insert_default();
        match member.map(Indices::one) {
            None => own.is_blocked = is_blocked,
            Some(member) if is_blocked => own.blocked.add(&member),
            Some(member) => own.blocked.remove(&member),
        }
        self.sum_up();
    }

    /// As a whole.
    pub fn is_blocked(&self) -> bool {
        self.job.particulars().expected > 0
            || self.exceptions.as_ref().is_some_and(|own| own.is_blocked)
    }

    pub fn blocks(&self, member: u32) -> bool {
        self.is_blocked()
            || self.exceptions.as_ref().is_some_and(|own| own.blocked.contains(member))
    }

    /// Of one member, or of the whole job.
    pub fn tally(&self, member: Option<u32>) -> Tally {
        let Some(member) = member else {
            let total = self.job.members().len() as u32;
            let ended = total - self.pending.len() as u32 - self.running;
            let (started, dropped) = (self.runs.len() as u32, self.dropped);
            return Tally { total, started, dropped, ended, succeeded: self.succeeded };
        };
        let run = self.runs.get(&member).map(Box::as_ref);
        let has_ended = !self.pending.contains(member) && !run.is_some_and(Run::is_active);
        Tally {
            total: 1,
            started: run.is_some().into(),
            dropped: (has_ended && run.is_none()).into(),
            ended: has_ended.into(),
            succeeded: run.is_some_and(has_succeeded).into(),
        }
    }

    pub fn set_job(&mut self, job: Job) {
        self.job = job;
        self.sum_up();
    }

    pub fn cancel(&mut self, cancellation: Cancellation) {
        self.pending.remove(&cancellation.members);
        let started =
            cancellation.members.ranges().flat_map(|range| self.runs.range(range)).count();
        self.dropped += cancellation.members.len() as u32 - started as u32;
        self.last_end = self.last_end.max(cancellation.time);
        let cancellation = Arc::new(cancellation);
        self.cancellations
            .extend(cancellation.members.ranges().map(|range| (range.start, cancellation.clone())));
        self.sum_up();
    }

    pub fn cancellation_of(&self, member: u32) -> Option<&Cancellation> {
        let (_, cancellation) = self.cancellations.range(..=member).next_back()?;
        cancellation.members.contains(member).then_some(cancellation)
    }

    /// Each with its first member.
    pub fn cancellations(&self) -> impl Iterator<Item = (u32, &Cancellation)> {
        let all =
            self.cancellations.iter().map(|(&start, cancellation)| (start, cancellation.as_ref()));
        all.filter(|(start, cancellation)| cancellation.members.first() == Some(*start))
    }

    /// Returns the run that this one replaces.
    pub fn set_run(&mut self, mut run: Run) -> Option<Box<Run>> {
        run.shares.shrink_to_fit();
        let member = run.member();
        self.pending.remove(&Indices::one(member));
        match &run.phase {
            Phase::Active(_) => self.running += 1,
            Phase::Ended(end) => self.last_end = self.last_end.max(end.time),
            Phase::Requeued(_) => self.pending.add(&Indices::one(member)),
        }
        self.succeeded += u32::from(has_succeeded(&run));
        let assigned = self.assigned.plus(Assigned::to(&run));
        let replaced = self.runs.insert(member, Box::new(run));
        self.assigned = assigned.minus(replaced.as_deref().map(Assigned::to).unwrap_or_default());
        self.succeeded -= u32::from(replaced.as_deref().is_some_and(has_succeeded));
        self.running -= u32::from(replaced.as_ref().is_some_and(|run| run.is_active()));
        self.sum_up();
        replaced
    }

    fn sum_up(&mut self) {
        self.exceptions
            .take_if(|own| own.variants.is_empty() && !own.is_blocked && own.blocked.is_empty());
        let counts = self.counts();
        let state = JobState::BY_PRECEDENCE.into_iter().find(|&state| counts.of(state) > 0);
        self.state = state.unwrap_or(JobState::Complete);
    }

    pub fn state(&self) -> JobState {
        self.state
    }

    /// The members that wait, and that neither a hold nor a dependency keeps.
    fn unheld(&self) -> Indices {
        if self.is_blocked() {
            return Indices::default();
        }
        let mut unheld = &self.pending - &self.job.held();
        self.exceptions.iter().for_each(|own| unheld.remove(&own.blocked));
        unheld
    }

    /// The members whose `Execution_Time` has not come.
    fn deferred(&self) -> Indices {
        if !self.job.deferred && !self.has_variants() {
            return Indices::default();
        }
        let groups = self.groups().filter(|(_, job)| job.deferred);
        groups.flat_map(|(members, _)| members.ranges().collect::<Vec<_>>()).collect()
    }

    /// The first `Execution_Time` that is still to come.
    pub fn deferred_until(&self) -> Option<Timestamp> {
        let jobs = self.variants().iter().map(|variant| &variant.job).chain([&self.job]);
        jobs.filter(|job| job.deferred).filter_map(Job::execution_time).min()
    }

    /// The tighter of an array's limits, and how many more members it leaves room for.
    fn slot_limit(&self) -> Option<(u32, Stall)> {
        let running = self.job.array()?.slot_limit;
        let running =
            running.map(|most| (most.saturating_sub(self.running), Stall::SlotLimit(most)));
        let idle = self.job.settings.count(JobAttribute::IdleSlotLimit);
        let idle = idle.map(|most| (most, Stall::IdleSlotLimit(most)));
        running.into_iter().chain(idle).min_by_key(|(room, _)| *room)
    }

    /// The members that are in state Q.
    pub fn ready(&self) -> Indices {
        let free = &self.unheld() - &self.deferred();
        match self.slot_limit() {
            Some((room, _)) => free.lowest(room.into()),
            None => free,
        }
    }

    /// The members that wait, but not for the scheduler.
    pub fn stalls(&self) -> Vec<(Indices, Stall)> {
        let (ready, is_en_route) = (self.ready(), self.job.particulars().is_en_route);
        if ready == self.pending && !is_en_route {
            return Vec::new();
        }
        // Split by each hold in turn, so that the members of a group have the same ones.
        let mut groups = vec![(&self.pending & &self.job.held(), Vec::new())];
        for (hold, held) in Hold::ALL.into_iter().zip(&*self.job.holds) {
            let halves = groups.into_iter().flat_map(|(members, holds)| {
                [(&members & held, [&holds[..], &[hold]].concat()), (&members - held, holds)]
            });
            groups = halves.filter(|(members, _)| !members.is_empty()).collect();
        }
        let (unheld, deferred) = (self.unheld(), self.deferred());
        let limited = &(&unheld - &deferred) - &ready;
        (groups.into_iter().map(|(members, holds)| (members, Stall::Held(holds))))
            .chain([(&(&self.pending - &self.job.held()) - &unheld, Stall::Dependent)])
            .chain([(&unheld & &deferred, Stall::Deferred)])
            .chain(self.slot_limit().map(|(_, stall)| (limited, stall)))
            .chain(is_en_route.then_some((ready, Stall::EnRoute)))
            .filter(|(members, _)| !members.is_empty())
            .collect()
    }

    /// Why one member is in state H or W.
    pub fn stall_of(&self, member: u32) -> Option<Stall> {
        let is_set = |hold: &Hold| self.job.holds[*hold as usize].contains(member);
        let holds: Vec<Hold> = Hold::ALL.into_iter().filter(is_set).collect();
        if !holds.is_empty() {
            Some(Stall::Held(holds))
        } else if self.blocks(member) {
            Some(Stall::Dependent)
        } else if self.job_of(member).deferred {
            Some(Stall::Deferred)
        } else {
            self.slot_limit().map(|(_, stall)| stall)
        }
    }

    pub fn counts(&self) -> Counts {
        let (pending, running, ready) =
            (self.pending.len(), self.running.into(), self.ready().len());
        let waiting = if ready == pending { 0 } else { (&self.unheld() & &self.deferred()).len() };
        let complete = self.job.members().len().saturating_sub(pending + running);
        Counts([running, ready, pending - ready - waiting, waiting, complete])
    }

    /// `ready` is `self.ready()`, which a caller with many members to ask about works out once.
    pub fn state_of(&self, member: u32, ready: &Indices) -> JobState {
        if ready.contains(member) {
            JobState::Queued
        } else if self.runs.get(&member).is_some_and(|run| run.is_active()) {
            JobState::Running
        } else if !self.pending.contains(member) {
            JobState::Complete
        } else if self.stall_of(member) == Some(Stall::Deferred) {
            JobState::Waiting
        } else {
            JobState::Held
        }
    }

    pub fn active_runs<'a>(&'a self, members: &'a Indices) -> impl Iterator<Item = &'a Run> {
        let runs = members.ranges().flat_map(|range| self.runs.range(range));
        runs.map(|(_, run)| run.as_ref()).filter(|run| run.is_active())
    }

    /// The members that an id stands for; `None` if it does not fit this job. A bare number names
    /// a whole array too.
    pub fn members_named(&self, name: JobName) -> Option<Indices> {
        match (name, self.job.array()) {
            (JobName::Array(_), None) => None,
            (JobName::One(id), array) if let Some(index) = id.index => {
                array?.members.contains(index).then(|| Indices::one(index))
            }
            _ => Some(self.job.members()),
        }
    }

    pub fn candidates(&self) -> Vec<Candidate> {
        let ready = self.ready();
        if ready.is_empty() || self.job.particulars().is_en_route {
            return Vec::new();
        }
        let groups = self.groups().map(|(members, job)| (&members & &ready, job));
        let candidates =
            groups.filter(|(members, _)| !members.is_empty()).map(|(members, job)| Candidate {
                who: job.who().clone(),
                request: job.needs.request.clone(),
                members: job.array().map(|_| members),
                since: job.eligible.max(self.job.eligible).unwrap_or(job.created),
                place: self.job.place(),
                wishes: job.wishes(),
            });
        candidates.collect()
    }
}

fn has_succeeded(run: &Run) -> bool {
    matches!(&run.phase, Phase::Ended(end) if end.exit_status == 0)
}
