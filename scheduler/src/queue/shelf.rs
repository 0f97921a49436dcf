//! Up to 128 of one owner's lines, with bounds that hold for all of them.

use std::sync::Arc;

use torsion_proto::Timestamp;

use super::{Demand, Ticket};
use crate::terms::{Job, Size, Terms};

/// A set of the lines of one shelf, a bit for each.
pub(crate) type Slots = u128;

/// Good until a job is next added, or the next `sweep`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct LineId {
    pub shelf: u32,
    pub slot: u8,
}

/// The jobs with the same terms and request.
#[derive(Debug, Clone)]
pub(super) struct Line {
    pub job: Job,
    size: Size,
    pub front: Ticket,
}

#[derive(Debug, Clone)]
pub(crate) struct Shelf {
    pub id: u32,
    pub terms: Arc<Terms>,
    /// The lines that have a job. The others stay as they were until their slots are used again.
    pub occupied: Slots,
    pub bounds: Bounds,
    /// Shared with the copies of the scheduler until either side changes them.
    content: Arc<Content>,
}

#[derive(Debug, Clone, Default)]
struct Content {
    lines: Vec<Line>,
    /// Kept apart, because a pass may read every one of these.
    demands: Vec<Demand>,
    /// Those that cover no other. If none of these few fits, no line does.
    least: Vec<(u8, Demand)>,
}

impl Content {
    fn note_least(&mut self, slot: u8) {
        let demand = self.demands[usize::from(slot)];
        let is_beyond = |a: &Demand, b: &Demand| a.family == b.family && a.covers(b);
        if !self.least.iter().any(|(_, other)| is_beyond(&demand, other)) {
            self.least.retain(|(_, other)| !is_beyond(other, &demand));
            self.least.push((slot, demand));
        }
    }
}

/// Over the fronts of the lines.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Bounds {
    pub least: Size,
    pub most: Size,
    /// Cores times walltime.
    pub least_area: f64,
    pub first: Ticket,
    pub last_since: Timestamp,
}

impl Bounds {
    fn of(&Line { size, front, .. }: &Line) -> Self {
        let (least_area, last_since) = (size.area(), front.arrival.since);
        Self { least: size, most: size, least_area, first: front, last_since }
    }

    fn with(self, other: Self) -> Self {
        Self {
            least: self.least.least(other.least),
            most: self.most.most(other.most),
            least_area: self.least_area.min(other.least_area),
            first: self.first.min(other.first),
            last_since: self.last_since.max(other.last_since),
        }
    }
}

impl LineId {
    pub fn bit(self) -> Slots {
        1 << self.slot
    }
}

impl Line {
    pub fn new(job: Job, front: Ticket) -> Self {
        Self { size: job.size(), job, front }
    }
}

impl Shelf {
    pub(super) fn new(id: u32, line: &Line) -> Self {
        let (terms, bounds) = (line.job.terms.clone(), Bounds::of(line));
        Self { id, terms, occupied: 0, bounds, content: Arc::default() }
    }

    pub fn is_full(&self) -> bool {
        self.occupied == Slots::MAX
    }

    /// Those of these lines that have a job.
    pub fn lines(&self, slots: Slots) -> impl Iterator<Item = (LineId, &Job, Ticket)> {
        each(slots & self.occupied).map(|slot| {
            let Line { job, front, .. } = self.line(slot);
            (LineId { shelf: self.id, slot }, job, *front)
        })
    }

    /// Those of these lines that have a job, and whose demand passes the test.
    pub fn select(&self, slots: Slots, mut test: impl FnMut(&Demand) -> bool) -> Slots {
        let demands = &self.content.demands[..];
        let passed = each(slots & self.occupied).filter(|&slot| test(&demands[usize::from(slot)]));
        passed.fold(0, |all, slot| all | 1 << slot)
    }

    pub fn least_demands(&self) -> impl Iterator<Item = &Demand> {
        self.content.least.iter().map(|(_, demand)| demand)
    }

    pub(super) fn line(&self, slot: u8) -> &Line {
        &self.content.lines[usize::from(slot)]
    }

    pub(super) fn demand(&self, slot: u8) -> Demand {
        self.content.demands[usize::from(slot)]
    }

    /// It must not be full.
    pub(super) fn add(&mut self, line: Line) -> LineId {
        let (slot, bounds) = (self.occupied.trailing_ones() as usize, Bounds::of(&line));
        self.bounds = if self.occupied == 0 { bounds } else { self.bounds.with(bounds) };
        self.occupied |= 1 << slot;
        let content = Arc::make_mut(&mut self.content);
        let Content { lines, demands, .. } = content;
        let demand = Demand::of(&line.job.request);
        if slot < lines.len() {
            (lines[slot], demands[slot]) = (line, demand);
        } else {
            lines.push(line);
            demands.push(demand);
        }
        content.note_least(slot as u8);
        LineId { shelf: self.id, slot: slot as u8 }
    }

    /// With no front, the line is gone.
    pub(super) fn set_front(&mut self, slot: u8, front: Option<Ticket>) {
        match front {
            Some(front) => Arc::make_mut(&mut self.content).lines[usize::from(slot)].front = front,
            None => self.vacate(slot),
        }
        let all = each(self.occupied).map(|slot| Bounds::of(self.line(slot)));
        self.bounds = all.reduce(Bounds::with).unwrap_or(self.bounds);
    }

    fn vacate(&mut self, slot: u8) {
        self.occupied &= !(1 << slot);
        if let Some(position) = self.content.least.iter().position(|least| least.0 == slot) {
            let content = Arc::make_mut(&mut self.content);
            content.least.swap_remove(position);
            each(self.occupied).for_each(|slot| content.note_least(slot));
        }
    }

    pub(super) fn set_terms(&mut self, terms: Arc<Terms>) {
        let lines = &mut Arc::make_mut(&mut self.content).lines;
        lines.iter_mut().for_each(|line| line.job.terms = terms.clone());
        self.terms = terms;
    }
}

fn each(mut slots: Slots) -> impl Iterator<Item = u8> {
    std::iter::from_fn(move || {
        let slot = (slots != 0).then(|| slots.trailing_zeros() as u8)?;
        slots &= slots - 1;
        Some(slot)
    })
}
