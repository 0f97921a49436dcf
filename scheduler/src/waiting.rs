//! The jobs that are free to start. Those with the same owner, queue and request form a line, and
//! a pass judges only the head of each, so its cost does not grow with the length of the queue.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use torsion_proto::{Indices, JobId, JobNumber, resources::Request};

/// Whose job it is, for limits.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Credentials {
    pub user: Arc<str>,
    pub group: Arc<str>,
    pub queue: Arc<str>,
}

/// A job, or those members of an array, that nothing but the scheduler holds back.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Candidate {
    pub who: Credentials,
    pub request: Arc<Request>,
    /// Not set for a plain job.
    pub members: Option<Indices>,
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Line {
    pub who: Credentials,
    pub request: Arc<Request>,
}

#[derive(Debug, Default)]
pub(crate) struct Waiting {
    lines: HashMap<Arc<Line>, BTreeMap<JobNumber, Option<Indices>>>,
    line_of: HashMap<JobNumber, Arc<Line>>,
}

impl Waiting {
    pub fn insert(&mut self, number: JobNumber, Candidate { who, request, members }: Candidate) {
        self.remove(number);
        let entry = self.lines.entry(Arc::new(Line { who, request }));
        self.line_of.insert(number, entry.key().clone());
        entry.or_default().insert(number, members);
    }

    pub fn remove(&mut self, number: JobNumber) {
        let Some(line) = self.line_of.remove(&number) else { return };
        if let Some(jobs) = self.lines.get_mut(&line) {
            jobs.remove(&number);
            if jobs.is_empty() {
                self.lines.remove(&line);
            }
        }
    }

    /// Takes out one job that has started.
    pub fn take(&mut self, id: JobId) {
        let jobs = self.line_of.get(&id.number).and_then(|line| self.lines.get_mut(line));
        if let (Some(Some(members)), Some(index)) =
            (jobs.and_then(|jobs| jobs.get_mut(&id.number)), id.index)
        {
            members.remove(&Indices::one(index));
            if !members.is_empty() {
                return;
            }
        }
        self.remove(id.number);
    }

    pub fn line_of(&self, number: JobNumber) -> Option<&Arc<Line>> {
        self.line_of.get(&number)
    }

    pub fn lines(&self) -> impl Iterator<Item = &Arc<Line>> {
        self.lines.keys()
    }

    pub fn head(&self, line: &Line) -> Option<JobId> {
        let (&number, members) = self.lines.get(line)?.first_key_value()?;
        Some(JobId { number, index: members.as_ref().and_then(Indices::first) })
    }
}
