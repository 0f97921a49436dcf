//! Waiting jobs with the same owner, queue and request form a line, and a pass looks only at the
//! front of each, so its cost does not grow with the length of the queue.

use std::{
    collections::{BTreeMap, hash_map::Entry},
    ops::Bound,
};

use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap};
use torsion_proto::{Indices, JobId, JobNumber, Timestamp};

use crate::terms::Job;

/// A job's place in its line: the lowest is first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Ticket {
    pub arrival: Arrival,
    pub id: JobId,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Arrival {
    pub since: Timestamp,
    pub place: u64,
}

/// Good until the next `sweep` or `remove`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct LineId(usize);

#[derive(Debug, Clone, Default)]
pub(crate) struct Line {
    jobs: BTreeMap<(Arrival, JobNumber), Option<Indices>>,
    /// Counting each member of an array.
    pub length: u64,
    /// Whether the job fits the idle cluster, and under which layout that was found.
    pub could_run: Option<(u64, bool)>,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Waiting {
    lines: IndexMap<Job, Line, FxBuildHasher>,
    by_number: FxHashMap<JobNumber, (Job, Arrival)>,
    /// The further lines of the few arrays whose members differ.
    further: FxHashMap<JobNumber, Vec<(Job, Arrival)>>,
    emptied: Vec<LineId>,
}

fn length_of(members: Option<&Indices>) -> u64 {
    members.map_or(1, Indices::len)
}

impl Line {
    pub fn front(&self) -> Option<Ticket> {
        self.jobs.first_key_value().map(first_ticket)
    }

    pub fn behind(&self, Ticket { arrival, id }: Ticket) -> Option<Ticket> {
        let key = (arrival, id.number);
        let sibling = id.index.and_then(|index| {
            let mut ranges = self.jobs.get(&key)?.as_ref()?.ranges();
            let next = index.checked_add(1)?;
            Some(ranges.find(|range| range.end > next)?.start.max(next))
        });
        match sibling {
            Some(index) => Some(Ticket { arrival, id: JobId { index: Some(index), ..id } }),
            None => {
                self.jobs.range((Bound::Excluded(key), Bound::Unbounded)).next().map(first_ticket)
            }
        }
    }

    /// Each job's first ticket, with its members if it is an array.
    pub fn jobs(&self) -> impl Iterator<Item = (Ticket, Option<&Indices>)> {
        self.jobs.iter().map(|entry| (first_ticket(entry), entry.1.as_ref()))
    }

    pub fn holds(&self, Ticket { arrival, id }: Ticket) -> bool {
        self.jobs.get(&(arrival, id.number)).is_some_and(|members| match (members, id.index) {
            (Some(members), Some(index)) => members.contains(index),
            (members, index) => members.is_none() && index.is_none(),
        })
    }
}

fn first_ticket(
    (&(arrival, number), members): (&(Arrival, JobNumber), &Option<Indices>),
) -> Ticket {
    Ticket { arrival, id: JobId { number, index: members.as_ref().and_then(Indices::first) } }
}

impl Waiting {
    /// None of these members may be waiting already.
    pub fn insert(
        &mut self,
        number: JobNumber,
        job: Job,
        arrival: Arrival,
        members: Option<Indices>,
    ) {
        let entry = self.lines.entry(job);
        let job = entry.key().clone();
        let line = entry.or_default();
        let length = length_of(members.as_ref());
        match (line.jobs.get_mut(&(arrival, number)), members) {
            (Some(Some(alike)), Some(members)) => {
                alike.add(&members);
                line.length += length;
            }
            (Some(_), _) => {}
            (None, members) => {
                line.jobs.insert((arrival, number), members);
                line.length += length;
                self.index(number, (job, arrival));
            }
        }
    }

    fn index(&mut self, number: JobNumber, place: (Job, Arrival)) {
        match self.by_number.entry(number) {
            Entry::Vacant(first) => drop(first.insert(place)),
            Entry::Occupied(_) => self.further.entry(number).or_default().push(place),
        }
    }

    pub fn remove(&mut self, number: JobNumber) -> bool {
        let Some(first) = self.by_number.remove(&number) else { return false };
        let further = self.further.remove(&number).unwrap_or_default();
        for (job, arrival) in [first].into_iter().chain(further) {
            let Some(line) = self.lines.get_mut(&job) else { continue };
            line.length -=
                line.jobs.remove(&(arrival, number)).map_or(0, |m| length_of(m.as_ref()));
            if line.length == 0 {
                self.lines.swap_remove(&job);
            }
        }
        true
    }

    /// Takes out one job that has started. Its line stays, even if empty, until `sweep`.
    pub fn take(&mut self, line_id: LineId, Ticket { arrival, id }: Ticket) {
        let (line, key) = (&mut self.lines[line_id.0], (arrival, id.number));
        line.length -= 1;
        if let (Some(Some(members)), Some(index)) = (line.jobs.get_mut(&key), id.index) {
            members.remove(&Indices::one(index));
            if !members.is_empty() {
                return;
            }
        }
        line.jobs.remove(&key);
        if line.length == 0 {
            self.emptied.push(line_id);
        }
        let first = self.by_number.remove(&id.number);
        if let Some(further) = self.further.remove(&id.number) {
            let taken = (self.job(line_id).clone(), arrival);
            let others = first.into_iter().chain(further).filter(|place| *place != taken);
            others.for_each(|place| self.index(id.number, place));
        }
    }

    pub fn sweep(&mut self) {
        self.emptied.sort_unstable();
        while let Some(LineId(index)) = self.emptied.pop() {
            self.lines.swap_remove_index(index);
        }
    }

    /// Gives each line new terms, after a change of policy.
    pub fn map_jobs(&mut self, mut renew: impl FnMut(&Job) -> Job) {
        self.by_number.clear();
        self.further.clear();
        for (job, line) in std::mem::take(&mut self.lines) {
            let job = renew(&job);
            line.jobs
                .keys()
                .for_each(|&(arrival, number)| self.index(number, (job.clone(), arrival)));
            self.lines.insert(job, line);
        }
    }

    pub fn find(&self, id: JobId) -> Option<(LineId, Ticket)> {
        let mut tickets = self.fronts_of(id.number).map(|(line, t)| (line, Ticket { id, ..t }));
        tickets.find(|&(line, ticket)| self.line(line).holds(ticket))
    }

    /// A plain job, or the first waiting member of an array.
    pub fn find_first(&self, number: JobNumber) -> Option<(LineId, Ticket)> {
        self.fronts_of(number).min_by_key(|(_, ticket)| ticket.id)
    }

    /// The first of a job's members in each line that has any.
    pub fn fronts_of(&self, number: JobNumber) -> impl Iterator<Item = (LineId, Ticket)> {
        let further = self.further.get(&number).into_iter().flatten();
        self.by_number.get(&number).into_iter().chain(further).filter_map(move |(job, arrival)| {
            let (index, _, line) = self.lines.get_full(job)?;
            Some((LineId(index), first_ticket(line.jobs.get_key_value(&(*arrival, number))?)))
        })
    }

    pub fn lines(&self) -> impl ExactSizeIterator<Item = (LineId, &Job, &Line)> {
        self.lines.iter().enumerate().map(|(index, (job, line))| (LineId(index), job, line))
    }

    pub fn job(&self, LineId(index): LineId) -> &Job {
        let Some((job, _)) = self.lines.get_index(index) else { unreachable!("a line was swept") };
        job
    }

    pub fn line(&self, LineId(index): LineId) -> &Line {
        &self.lines[index]
    }

    pub fn line_mut(&mut self, LineId(index): LineId) -> &mut Line {
        &mut self.lines[index]
    }
}
