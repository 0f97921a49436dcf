//! Copies what the server knows of many jobs, a millisecond's worth at a time.

use torsion_proto::{JobNumber, Timestamp};
use torsion_scheduler::Name;

use super::{
    Survey,
    facts::{Facts, run_facts},
};
use crate::{
    answers,
    state::{Entry, JobState, State},
};

/// The work of one turn, in jobs that are passed over. Copying a job or a run counts for more.
const EFFORT: usize = 10_000;
const JOB_EFFORT: usize = 4;
const RUN_EFFORT: usize = 8;

/// Which jobs are wanted.
#[derive(Clone, Default)]
pub struct Choice {
    /// They are the jobs of each of these users.
    pub owners: Vec<Name>,
    pub number: Option<JobNumber>,
    pub running: bool,
    pub waiting: bool,
}

/// Each job is as it stood when its turn came.
pub struct Roll {
    pub choice: Choice,
    /// By number.
    pub jobs: Vec<Facts>,
    /// Each with its job's position in `jobs`, and its member.
    pub runs: Vec<(usize, u32, answers::Run)>,
    /// Where to go on, which may be within the runs of an array.
    next: (JobNumber, u32),
    now: Timestamp,
}

impl Choice {
    pub fn includes(&self, number: JobNumber, user: &Name) -> bool {
        self.number.is_none_or(|own| own == number) && self.owners.iter().all(|own| own == user)
    }

    fn wants(&self, entry: &Entry) -> bool {
        let is_wanted = match entry.state() {
            JobState::Complete => false,
            JobState::Running => true,
            _ => self.waiting,
        };
        is_wanted && self.includes(entry.job.number, &entry.job.who().user)
    }
}

impl Roll {
    pub fn new(choice: Choice, now: Timestamp) -> Self {
        let next = (choice.number.unwrap_or(0), 0);
        Self { choice, jobs: Vec::new(), runs: Vec::new(), next, now }
    }

    /// Takes one turn now, and as many more as it needs.
    pub fn call(mut self, state: &State, then: Box<dyn FnOnce(Self) -> Survey + Send>) -> Survey {
        match self.go_on(state) {
            Some(()) => then(self),
            None => Survey::Copying(Box::new(|state| self.call(state, then))),
        }
    }

    /// `None` if its effort ran out first.
    fn go_on(&mut self, state: &State) -> Option<()> {
        let (mut effort, (first, mut from)) = (EFFORT, self.next);
        for (&number, entry) in
            state.jobs.range(first..=self.choice.number.unwrap_or(JobNumber::MAX))
        {
            from = if number == first { from } else { 0 };
            self.next = (number, from);
            effort = effort.checked_sub(1)?;
            if !self.choice.wants(entry) {
                continue;
            }
            if self.jobs.last().is_none_or(|last| last.number != number) {
                effort = effort.saturating_sub(JOB_EFFORT);
                self.jobs.push(Facts::of(entry));
            }
            let has_runs = self.choice.running && entry.state() == JobState::Running;
            let place = self.jobs.len() - 1;
            for (&member, run) in entry.runs.range(from..).take_while(|_| has_runs) {
                self.next = (number, member);
                effort = effort.checked_sub(1)?;
                // One that has started since the job's turn is listed as it was then.
                if run.is_active() && !self.jobs[place].pending.contains(member) {
                    effort = effort.saturating_sub(RUN_EFFORT + run.shares.len() / 2);
                    self.runs.push((place, member, run_facts(state, run, self.now)));
                }
            }
        }
        Some(())
    }
}
