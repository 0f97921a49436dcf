//! The balanced policy's guard against starvation: the oldest job is promised a start, and keeps
//! that promise. A long job's promise is set some way off, and smaller jobs pass it until then.

use torsion_proto::Timestamp;

use super::{Outcome, Pass};
use crate::{
    Flag, Scheduler,
    ledger::AccountId,
    policy::{Level, Tenure},
    queue::{Extreme, Fronts, LineId, Order, SHORT_WALLTIME, Shelf, Ticket, Turn},
};

/// A job that is not short is due after this many times its walltime,
const PATIENCE: u64 = 8;
/// or after three days if that is sooner.
const LONGEST_PATIENCE: u64 = 72 * 3600;

#[derive(Default)]
pub(super) struct Elders {
    /// The front of each line, by priority and then by age.
    by_age: Fronts,
    /// The same without one user's.
    rivals: Option<(AccountId, Fronts)>,
    /// Found when it is first needed.
    lowest: Option<Turn>,
    /// The job that has the promise, and the time from which it wants its start.
    promised: Option<(Turn, Timestamp)>,
    is_booked: bool,
    /// The last user served was found not to stand in anyone's way.
    is_unopposed: bool,
}

impl Elders {
    pub fn is_promised(&self, ticket: Ticket) -> bool {
        self.promised.is_some_and(|(turn, _)| turn.ticket() == ticket)
    }

    pub fn promised_line(&self) -> Option<LineId> {
        self.promised.map(|(turn, _)| turn.line)
    }

    pub fn awaits_booking(&self) -> bool {
        self.promised.is_some() && !self.is_booked
    }
}

impl Scheduler {
    /// The shelves that may have a job to give the promise to.
    fn elder_shelves(&self, now: Timestamp) -> impl Iterator<Item = &Shelf> {
        self.waiting.shelves().filter(move |shelf| {
            !shelf.terms.has(Flag::NoReservation)
                && !shelf.terms.is_owed()
                && self.check_shelf(shelf, Level::Soft, now).is_ok()
        })
    }

    /// The first of these fronts that deserves the promise. It stays among them.
    fn first_elder(&mut self, fronts: &mut Fronts, now: Timestamp) -> Option<Turn> {
        loop {
            let sift = |shelf: &Shelf, slots| {
                self.without_hopeless(shelf, slots & self.idle.open_lines(shelf))
            };
            let turn = fronts.pop(self, sift)?;
            match self.waiting.front(turn.line) {
                Some(front) if front != turn.ticket() => {
                    fronts.push(self, self.turn_by_age(turn.line, front, now));
                }
                Some(_) if self.deserves_promise(turn, now) => {
                    fronts.push(self, turn);
                    return Some(turn);
                }
                _ => {}
            }
        }
    }

    fn deserves_promise(&mut self, turn: Turn, now: Timestamp) -> bool {
        self.check_eligible(self.waiting.job(turn.line), turn.ticket(), Level::Soft, now).is_ok()
            && self.could_run(turn.line, now)
    }

    /// A runnable job of the lowest rank by age.
    fn lowest_elder(&self, now: Timestamp) -> Option<Turn> {
        let mut lowest: Option<Turn> = None;
        for shelf in self.elder_shelves(now) {
            let bound = self.bound_by_age(shelf, Extreme::Lowest, now);
            if lowest.is_none_or(|lowest| bound.rank < lowest.rank) {
                let lines = shelf.lines(self.without_hopeless(shelf, shelf.occupied));
                let runnable =
                    lines.filter(|(_, job, _)| self.check_runnable(job, Level::Soft, now).is_ok());
                let turns = runnable.map(|(line, _, front)| self.turn_by_age(line, front, now));
                lowest = turns.chain(lowest).min();
            }
        }
        lowest
    }
}

impl Pass<'_> {
    pub(super) fn serve_elders(&mut self) {
        let scheduler = &*self.scheduler;
        if scheduler.site.policy.bookings.tenure == Tenure::Never {
            return;
        }
        let shelves = scheduler.elder_shelves(self.now);
        self.elders.by_age = Fronts::new(scheduler, shelves, Order::Age, self.now);
        self.pass_promise_on();
    }

    /// Starts the elders that are due and fit, and leaves the promise with the next.
    fn pass_promise_on(&mut self) {
        while self.has_work() {
            let oldest = self.scheduler.first_elder(&mut self.elders.by_age, self.now);
            let Some(oldest) = oldest else { break };
            let elder = self.holder(oldest).or_else(|| self.rival_of(oldest)).unwrap_or(oldest);
            let from = self.due(elder).min(self.due(oldest));
            self.elders.promised = None;
            if from <= self.now && self.try_due(elder) {
                self.served(elder);
                continue;
            }
            (self.elders.promised, self.elders.is_booked) = (Some((elder, from)), false);
            return;
        }
        if self.elders.by_age.is_empty() {
            self.scheduler.cluster.lift(|booking| booking.firm);
        }
    }

    /// The promise comes before every other booking, but it does not pass a soft limit.
    fn try_due(&mut self, elder: Turn) -> bool {
        let level = std::mem::replace(&mut self.level, Level::Soft);
        let entitled = std::mem::take(&mut self.entitled);
        let outcome = self.try_start(elder.line, elder.ticket());
        (self.level, self.entitled) = (level, entitled);
        outcome == Outcome::Started
    }

    /// Called for every start, since the promised job may start early, by its rank.
    pub(super) fn note_start(&mut self, ticket: Ticket) {
        let Some((elder, _)) = self.elders.promised.take_if(|(t, _)| t.ticket() == ticket) else {
            return;
        };
        self.served(elder);
        // The next promise comes before the other bookings, as this one did.
        self.unsettle();
        self.pass_promise_on();
        let Pass { entitled, elders, scheduler, .. } = self;
        entitled.retain(|turn| {
            scheduler.waiting.holds(turn.line, turn.ticket()) && !elders.is_promised(turn.ticket())
        });
    }

    pub(super) fn book_promise(&mut self) {
        let Some((elder, from)) = self.elders.promised.filter(|_| !self.elders.is_booked) else {
            return;
        };
        let Scheduler { cluster, waiting, .. } = &mut *self.scheduler;
        let id = elder.ticket().id;
        let previous = cluster.lift_one(id);
        let from = previous.as_ref().map_or(from, |booking| from.min(booking.window.start));
        cluster.book((id, waiting.job(elder.line)), true, from, self.now, previous);
        self.elders.is_booked = true;
    }

    fn served(&mut self, elder: Turn) {
        let Scheduler { agenda, waiting, .. } = &mut *self.scheduler;
        let user = &waiting.job(elder.line).terms.who.user;
        if agenda.last_served.as_ref() != Some(user) {
            (agenda.last_served, self.elders.is_unopposed) = (Some(user.clone()), false);
        }
    }

    /// The job that has the promise already. It loses it only to a job of higher priority, or by
    /// becoming unable to run.
    fn holder(&mut self, oldest: Turn) -> Option<Turn> {
        let id = self.scheduler.cluster.bookings.iter().find(|booking| booking.firm)?.id;
        let found = self.scheduler.waiting.find(id);
        let turn = found.map(|(line, ticket)| self.scheduler.turn_by_age(line, ticket, self.now));
        let kept = turn.filter(|&turn| {
            turn.rank >= oldest.rank && self.scheduler.deserves_promise(turn, self.now)
        });
        if kept.is_none() {
            self.scheduler.cluster.lift_one(id);
        }
        kept
    }

    /// A user with more jobs waiting than the cluster has cores gets only every other promise.
    fn rival_of(&mut self, oldest: Turn) -> Option<Turn> {
        let Scheduler { waiting, agenda, cluster, .. } = &*self.scheduler;
        let owner = &waiting.job(oldest.line).terms;
        if self.elders.is_unopposed || agenda.last_served.as_ref() != Some(&owner.who.user) {
            return None;
        }
        let (user, now) = (owner.user, self.now);
        if waiting.length_for(user) <= cluster.capacity.cores.into() {
            return None;
        }
        let known = self.elders.rivals.take().filter(|(without, _)| *without == user);
        let (_, rivals) = self.elders.rivals.insert(known.unwrap_or_else(|| {
            let others = self.scheduler.elder_shelves(now).filter(|shelf| shelf.terms.user != user);
            (user, Fronts::new(self.scheduler, others, Order::Age, now))
        }));
        let rival = self.scheduler.first_elder(rivals, now).filter(|turn| turn.rank >= oldest.rank);
        self.elders.is_unopposed = rival.is_none();
        rival
    }

    /// A job shows no patience to jobs of lower priority.
    fn due(&mut self, turn: Turn) -> Timestamp {
        let (since, now) = (turn.ticket().arrival.since, self.now);
        let walltime = self.scheduler.waiting.job(turn.line).request.walltime;
        let long = walltime.filter(|&walltime| walltime > SHORT_WALLTIME);
        let patience = long.map_or(0, |walltime| walltime.saturating_mul(PATIENCE));
        let due = since.saturating_add_unsigned(patience.min(LONGEST_PATIENCE));
        if due <= now {
            return due;
        }
        self.elders.lowest = self.elders.lowest.or_else(|| self.scheduler.lowest_elder(now));
        if self.elders.lowest.is_some_and(|lowest| lowest.rank < turn.rank) { since } else { due }
    }
}
