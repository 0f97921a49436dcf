//! The fronts of the lines in order, worked out only as far as they are asked for.
//!
//! A shelf stands in the order by a bound on its lines, and is opened when that bound comes first.
//! The caller's `sift` then says which of its lines matter, and only those are ranked.

use std::collections::BinaryHeap;

use torsion_proto::Timestamp;

use super::{Extreme, Shelf, Slots, Turn};
use crate::{Scheduler, policy::BackfillMetric, terms::Size};

/// After so many shelves in a row with no line that matters, it is quicker to sift all the rest.
const PATIENCE: u32 = 64;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Order {
    #[default]
    Rank,
    Age,
    /// The jobs that are worth most to backfill first, and by rank among equals.
    Worth(BackfillMetric),
}

#[derive(Clone, Default)]
pub(crate) struct Fronts {
    order: Order,
    now: Timestamp,
    /// Each behind its worth, if that counts.
    turns: BinaryHeap<(u64, Turn)>,
    closed: BinaryHeap<Closed>,
    sifted_out: Vec<Closed>,
    last: Option<(u64, Turn)>,
    patience: u32,
}

/// Lines of one shelf that have not been ranked.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Closed {
    bound: (u64, Turn),
    slots: Slots,
    /// Those whose turn has passed stay out.
    is_late: bool,
}

impl Fronts {
    pub fn new<'a>(
        scheduler: &Scheduler,
        shelves: impl Iterator<Item = &'a Shelf>,
        order: Order,
        now: Timestamp,
    ) -> Self {
        let closed = shelves.map(|shelf| {
            let bound = match order {
                Order::Age => scheduler.bound_by_age(shelf, Extreme::Highest, now),
                _ => scheduler.turn_bound(shelf, now),
            };
            Closed { bound: (0, bound), slots: shelf.occupied, is_late: false }
        });
        Self { order, now, closed: closed.collect(), patience: PATIENCE, ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.turns.is_empty() && self.closed.is_empty()
    }

    pub fn push(&mut self, scheduler: &Scheduler, turn: Turn) {
        self.turns.push(self.with_worth(scheduler, turn));
    }

    fn with_worth(&self, scheduler: &Scheduler, turn: Turn) -> (u64, Turn) {
        (self.order.worth(|| scheduler.waiting.job(turn.line).size()), turn)
    }

    pub fn pop(
        &mut self,
        scheduler: &Scheduler,
        mut sift: impl FnMut(&Shelf, Slots) -> Slots,
    ) -> Option<Turn> {
        let mut fruitless = 0;
        while self.closed.peek().is_some_and(|next| Some(&next.bound) > self.turns.peek()) {
            let closed = self.closed.pop()?;
            let shelf = scheduler.waiting.shelf(closed.bound.1.line.shelf);
            let slots = sift(shelf, closed.slots);
            self.open(scheduler, shelf, closed, slots);
            fruitless = if slots == 0 { fruitless + 1 } else { 0 };
            if fruitless == self.patience {
                self.patience *= 2;
                self.sift_all(scheduler, &mut sift);
            }
        }
        self.last = self.turns.pop();
        self.last.map(|(_, turn)| turn)
    }

    fn open(&mut self, scheduler: &Scheduler, shelf: &Shelf, closed: Closed, slots: Slots) {
        let mut left = closed.slots & !slots;
        for (line, _, ticket) in shelf.lines(slots) {
            let turn = match self.order {
                Order::Age => scheduler.turn_by_age(line, ticket, self.now),
                _ => scheduler.turn(line, ticket, self.now),
            };
            let turn = self.with_worth(scheduler, turn);
            if closed.is_late && self.last.is_some_and(|last| turn > last) {
                left |= line.bit();
            } else {
                self.turns.push(turn);
            }
        }
        self.sifted_out.extend((left != 0).then_some(Closed { slots: left, ..closed }));
    }

    fn sift_all(&mut self, scheduler: &Scheduler, mut sift: impl FnMut(&Shelf, Slots) -> Slots) {
        let mut closed = std::mem::take(&mut self.closed).into_vec();
        self.sifted_out.extend(closed.extract_if(.., |closed| {
            sift(scheduler.waiting.shelf(closed.bound.1.line.shelf), closed.slots) == 0
        }));
        self.closed = closed.into();
    }

    /// The lines that were sifted out are sifted again, if their turn is still to come.
    pub fn reconsider(&mut self) {
        let again = self.sifted_out.drain(..).map(|closed| Closed { is_late: true, ..closed });
        self.closed.extend(again);
        self.patience = PATIENCE;
    }

    /// Starts again from the top, with every line that has not been given out.
    pub fn rewind(&mut self, scheduler: &Scheduler, order: Order) {
        (self.last, self.patience) = (None, PATIENCE);
        self.closed.extend(self.sifted_out.drain(..));
        if std::mem::replace(&mut self.order, order) == order {
            return;
        }
        let unused = u32::try_from(scheduler.cluster.unused_cores).unwrap_or(u32::MAX);
        let closed = self.closed.drain().map(|closed @ Closed { bound: (_, turn), .. }| {
            let most = scheduler.waiting.shelf(turn.line.shelf).bounds.most;
            let worth = order.worth(|| Size { cores: most.cores.min(unused), ..most });
            Closed { bound: (worth, turn), ..closed }
        });
        self.closed = closed.collect::<Vec<_>>().into();
        std::mem::take(&mut self.turns)
            .into_iter()
            .for_each(|(_, turn)| self.push(scheduler, turn));
    }

    /// Keeps nothing but the order and the time.
    pub fn clear(&mut self) {
        *self = Self { order: self.order, now: self.now, ..Self::default() };
    }
}

impl Order {
    fn worth(self, size: impl FnOnce() -> Size) -> u64 {
        match self {
            Self::Rank | Self::Age => 0,
            Self::Worth(metric) => size().worth(metric),
        }
    }
}
