//! Where each waiting job is. A copy of it costs a few words for each shelf, and nothing for a job.

use std::{
    collections::BTreeSet,
    hash::BuildHasher,
    ops::{Bound, RangeInclusive},
    sync::Arc,
};

use imbl::{OrdMap, OrdSet};
use rustc_hash::{FxBuildHasher, FxHashMap};
use torsion_proto::{Indices, JobId, JobNumber, Timestamp};

use super::{Demand, LineId, Shelf, shelf::Line};
use crate::{
    ledger::AccountId,
    scratch::Scratch,
    terms::{Job, Terms},
};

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

/// An array whose members differ has several.
type Place = (JobNumber, LineId, Arrival);

#[derive(Debug, Clone, Default)]
pub(crate) struct Waiting {
    /// By id.
    shelves: Vec<Option<Shelf>>,
    unused_ids: BTreeSet<u32>,
    emptied: Vec<u32>,
    /// With an array's members.
    places: OrdMap<Place, Option<Box<Indices>>>,
    /// The jobs of each line but its front.
    behind: OrdSet<(LineId, Arrival, JobNumber)>,
    /// Counting each member of an array.
    lengths: FxHashMap<AccountId, u64>,
    /// A copy, which takes few new jobs, does without: each gets a line of its own there.
    directory: Scratch<Directory>,
}

/// Where a new job goes.
#[derive(Debug, Default)]
struct Directory {
    /// By the hash of the line's job.
    lines: FxHashMap<u64, LineId>,
    /// The shelves that are not full, by the address of their terms.
    roomy: BTreeSet<(usize, u32)>,
}

fn address(terms: &Arc<Terms>) -> usize {
    Arc::as_ptr(terms).addr()
}

fn length_of(members: Option<&Indices>) -> u64 {
    members.map_or(1, Indices::len)
}

fn ticket(number: JobNumber, arrival: Arrival, members: Option<&Indices>) -> Ticket {
    Ticket { arrival, id: JobId { number, index: members.and_then(Indices::first) } }
}

fn places_of(number: JobNumber) -> RangeInclusive<Place> {
    let first = (LineId { shelf: 0, slot: 0 }, Arrival { since: Timestamp::MIN, place: 0 });
    let last =
        (LineId { shelf: u32::MAX, slot: 0 }, Arrival { since: Timestamp::MAX, place: u64::MAX });
    (number, first.0, first.1)..=(number, last.0, last.1)
}

impl Waiting {
    /// None of these members may be waiting already.
    pub fn insert(
        &mut self,
        number: JobNumber,
        job: Job,
        arrival: Arrival,
        mut members: Option<Indices>,
    ) {
        *self.lengths.entry(job.terms.user).or_default() += length_of(members.as_ref());
        let hash = FxBuildHasher.hash_one(&job);
        let known = self.directory.lines.get(&hash).filter(|&&line| *self.job(line) == job);
        let Some(&line) = known else {
            let line = self.open(Line::new(job, ticket(number, arrival, members.as_ref())));
            self.directory.lines.insert(hash, line);
            self.places.insert((number, line, arrival), members.map(Box::new));
            return;
        };
        if let Some(members) = &mut members {
            self.members(line, arrival, number).into_iter().for_each(|alike| members.add(alike));
        }
        let front = self.shelf(line.shelf).line(line.slot).front;
        let (new, old) = ((arrival, number), (front.arrival, front.id.number));
        if new <= old {
            self.set_front(line, Some(ticket(number, arrival, members.as_ref())));
        }
        if new != old {
            let (arrival, number) = new.max(old);
            self.behind.insert((line, arrival, number));
        }
        self.places.insert((number, line, arrival), members.map(Box::new));
    }

    fn open(&mut self, line: Line) -> LineId {
        let owner = address(&line.job.terms);
        let roomy = self.directory.roomy.range((owner, 0)..=(owner, u32::MAX)).next();
        let id = roomy.map(|&(_, id)| id).unwrap_or_else(|| {
            let id = self.unused_ids.pop_first().unwrap_or(self.shelves.len() as u32);
            self.shelves.resize(self.shelves.len().max(id as usize + 1), None);
            self.directory.roomy.insert((owner, id));
            id
        });
        let shelf = self.shelves[id as usize].get_or_insert_with(|| Shelf::new(id, &line));
        let line = shelf.add(line);
        if shelf.is_full() {
            self.directory.roomy.remove(&(owner, id));
        }
        line
    }

    pub fn remove(&mut self, number: JobNumber) -> bool {
        if self.places.get_max().is_none_or(|((last, ..), _)| *last < number) {
            return false;
        }
        let places: Vec<_> = self.places.range(places_of(number)).map(|(at, _)| *at).collect();
        places.iter().for_each(|&place| self.leave(place));
        self.sweep();
        !places.is_empty()
    }

    /// Takes out one job that has started. Its line can be asked about until `sweep`.
    pub fn take(&mut self, line: LineId, taken @ Ticket { arrival, id }: Ticket) {
        let place = (id.number, line, arrival);
        let members = id.index.and_then(|_| self.places.get_mut(&place)?.as_mut());
        let (Some(members), Some(index)) = (members.filter(|m| m.len() > 1), id.index) else {
            return self.leave(place);
        };
        members.remove(&Indices::one(index));
        let next = ticket(id.number, arrival, Some(members));
        self.shorten(line, 1);
        if self.front(line) == Some(taken) {
            self.set_front(line, Some(next));
        }
    }

    fn leave(&mut self, place @ (number, line, arrival): Place) {
        let Some(members) = self.places.remove(&place) else { return };
        self.shorten(line, length_of(members.as_deref()));
        if self.behind.remove(&(line, arrival, number)).is_none() {
            let next = self.after(line, arrival, number);
            next.inspect(|next| _ = self.behind.remove(&(line, next.arrival, next.id.number)));
            self.set_front(line, next);
        }
    }

    fn shorten(&mut self, line: LineId, by: u64) {
        let user = self.shelf(line.shelf).terms.user;
        self.lengths.entry(user).and_modify(|length| *length -= by);
    }

    fn set_front(&mut self, line: LineId, front: Option<Ticket>) {
        let Some(shelf) = &mut self.shelves[line.shelf as usize] else { return };
        shelf.set_front(line.slot, front);
        if front.is_none() {
            let hash = FxBuildHasher.hash_one(&shelf.line(line.slot).job);
            if self.directory.lines.get(&hash) == Some(&line) {
                self.directory.lines.remove(&hash);
            }
            self.directory.roomy.insert((address(&shelf.terms), shelf.id));
            self.emptied.extend((shelf.occupied == 0).then_some(shelf.id));
        }
    }

    /// Drops the shelves that have no job left.
    pub fn sweep(&mut self) {
        while let Some(id) = self.emptied.pop() {
            if let Some(shelf) = self.shelves[id as usize].take_if(|shelf| shelf.occupied == 0) {
                self.directory.roomy.remove(&(address(&shelf.terms), id));
                self.unused_ids.insert(id);
            }
        }
        while self.shelves.pop_if(|last| last.is_none()).is_some() {
            self.unused_ids.pop_last();
        }
    }

    /// Gives each line new terms, after a change of policy.
    pub fn renew_terms(&mut self, mut renew: impl FnMut(&Terms) -> Arc<Terms>) {
        let Directory { lines, roomy } = &mut *self.directory;
        lines.clear();
        roomy.clear();
        for shelf in self.shelves.iter_mut().flatten() {
            shelf.set_terms(renew(&shelf.terms));
            roomy.extend((!shelf.is_full()).then(|| (address(&shelf.terms), shelf.id)));
            let all = shelf.lines(shelf.occupied);
            lines.extend(all.map(|(line, job, _)| (FxBuildHasher.hash_one(job), line)));
        }
    }

    pub fn find(&self, id: JobId) -> Option<(LineId, Ticket)> {
        let mut tickets = self.fronts_of(id.number).map(|(line, t)| (line, Ticket { id, ..t }));
        tickets.find(|&(line, ticket)| self.holds(line, ticket))
    }

    /// A plain job, or the first waiting member of an array.
    pub fn find_first(&self, number: JobNumber) -> Option<(LineId, Ticket)> {
        self.fronts_of(number).min_by_key(|(_, ticket)| ticket.id)
    }

    /// The first of a job's members in each line that has any.
    pub fn fronts_of(&self, number: JobNumber) -> impl Iterator<Item = (LineId, Ticket)> {
        (self.places.range(places_of(number))).map(|(&(number, line, arrival), members)| {
            (line, ticket(number, arrival, members.as_deref()))
        })
    }

    /// By number: each job's first ticket in each of its lines.
    pub fn jobs(&self) -> impl Iterator<Item = (LineId, Ticket)> {
        self.places.iter().map(|(&(number, line, arrival), members)| {
            (line, ticket(number, arrival, members.as_deref()))
        })
    }

    pub fn front(&self, line: LineId) -> Option<Ticket> {
        let shelf = self.shelf(line.shelf);
        (shelf.occupied & line.bit() != 0).then(|| shelf.line(line.slot).front)
    }

    /// The next to start after this one, which may be a member of the same array.
    pub fn behind(&self, line: LineId, Ticket { arrival, id }: Ticket) -> Option<Ticket> {
        let sibling = id.index.and_then(|index| {
            let mut ranges = self.members(line, arrival, id.number)?.ranges();
            let next = index.checked_add(1)?;
            Some(ranges.find(|range| range.end > next)?.start.max(next))
        });
        let sibling =
            sibling.map(|index| Ticket { arrival, id: JobId { index: Some(index), ..id } });
        sibling.or_else(|| self.next_job(line, Ticket { arrival, id }))
    }

    /// As `behind`, but it passes over the rest of an array.
    pub fn next_job(&self, line: LineId, Ticket { arrival, id }: Ticket) -> Option<Ticket> {
        let front = self.front(line)?;
        match (front.arrival, front.id.number) > (arrival, id.number) {
            true => Some(front),
            false => self.after(line, arrival, id.number),
        }
    }

    fn after(&self, line: LineId, arrival: Arrival, number: JobNumber) -> Option<Ticket> {
        let later = (Bound::Excluded((line, arrival, number)), Bound::Unbounded);
        let &(_, arrival, number) =
            self.behind.range(later).next().filter(|next| next.0 == line)?;
        Some(ticket(number, arrival, self.members(line, arrival, number)))
    }

    pub fn members(&self, line: LineId, arrival: Arrival, number: JobNumber) -> Option<&Indices> {
        self.places.get(&(number, line, arrival))?.as_deref()
    }

    pub fn holds(&self, line: LineId, ticket @ Ticket { arrival, id }: Ticket) -> bool {
        let has_member = |members: &Option<Box<Indices>>| match (members, id.index) {
            (Some(members), Some(index)) => members.contains(index),
            (members, index) => members.is_none() && index.is_none(),
        };
        self.front(line) == Some(ticket)
            || self.places.get(&(id.number, line, arrival)).is_some_and(has_member)
    }

    /// Those that have a job.
    pub fn shelves(&self) -> impl Iterator<Item = &Shelf> + Clone {
        self.shelves.iter().flatten().filter(|shelf| shelf.occupied != 0)
    }

    pub fn is_empty(&self) -> bool {
        self.places.is_empty()
    }

    /// How many of a user's jobs wait.
    pub fn length_for(&self, user: AccountId) -> u64 {
        self.lengths.get(&user).copied().unwrap_or(0)
    }

    pub fn shelf(&self, id: u32) -> &Shelf {
        let Some(shelf) = &self.shelves[id as usize] else { unreachable!("a shelf was swept") };
        shelf
    }

    pub fn job(&self, line: LineId) -> &Job {
        &self.shelf(line.shelf).line(line.slot).job
    }

    pub fn demand(&self, line: LineId) -> Demand {
        self.shelf(line.shelf).demand(line.slot)
    }
}
