//! A job together with how far each of its members has come.

use std::{collections::BTreeMap, sync::Arc};

use torsion_proto::{Indices, JobName, Timestamp};
use torsion_scheduler::Candidate;

use crate::model::{Cancellation, Job, Phase, Run};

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
    state: JobState,
    /// When a member last ended or was deleted.
    pub last_end: Timestamp,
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
            state: JobState::Queued,
            last_end: 0,
        };
        entry.sum_up();
        entry
    }

    /// The job as it is for one member, which qalter may have set apart from the rest.
    pub fn job_of(&self, _member: u32) -> &Job {
        &self.job
    }

    pub fn set_job(&mut self, job: Job) {
        self.job = job;
        self.sum_up();
    }

    pub fn cancel(&mut self, cancellation: Cancellation) {
        self.pending.remove(&cancellation.members);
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
    pub fn set_run(&mut self, run: Run) -> Option<Box<Run>> {
        let member = run.member();
        self.pending.remove(&Indices::one(member));
        match &run.phase {
            Phase::Active(_) => self.running += 1,
            Phase::Ended(end) => self.last_end = self.last_end.max(end.time),
            Phase::Requeued(_) => self.pending.add(&Indices::one(member)),
        }
        let replaced = self.runs.insert(member, Box::new(run));
        self.running -= u32::from(replaced.as_ref().is_some_and(|run| run.is_active()));
        self.sum_up();
        replaced
    }

    fn sum_up(&mut self) {
        let counts = self.counts();
        let state = JobState::BY_PRECEDENCE.into_iter().find(|&state| counts.of(state) > 0);
        self.state = state.unwrap_or(JobState::Complete);
    }

    pub fn state(&self) -> JobState {
        self.state
    }

    /// The members that only the scheduler holds back.
    pub fn ready(&self) -> Indices {
        if self.job.deferred {
            return Indices::default();
        }
        let unheld = &self.pending - &self.job.held();
        match self.job.array().and_then(|array| array.slot_limit) {
            Some(limit) => unheld.lowest(limit.saturating_sub(self.running).into()),
            None => unheld,
        }
    }

    pub fn counts(&self) -> Counts {
        let (pending, running, ready) =
            (self.pending.len(), self.running.into(), self.ready().len());
        let waiting = if self.job.deferred { (&self.pending - &self.job.held()).len() } else { 0 };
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
        } else if self.job.deferred && !self.job.holds.iter().any(|held| held.contains(member)) {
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

    pub fn candidate(&self) -> Option<Candidate> {
        let ready = self.ready();
        (!ready.is_empty()).then(|| Candidate {
            who: self.job.who().clone(),
            request: self.job.needs.request.clone(),
            members: self.job.array().map(|_| ready),
            since: self.job.eligible.unwrap_or(self.job.created),
            place: self.job.number,
            wishes: self.job.wishes(),
        })
    }
}
