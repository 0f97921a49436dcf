//! The balanced policy's guard against starvation: the oldest job is promised a start, and keeps
//! that promise. A long job's promise is set some way off, and smaller jobs pass it until then.

use std::collections::BinaryHeap;

use torsion_proto::Timestamp;

use super::{Outcome, Pass};
use crate::{
    Flag, Scheduler,
    policy::{Level, Tenure},
    queue::{SHORT_WALLTIME, Ticket, Turn},
};

/// A job that is not short is due after this many times its walltime,
const PATIENCE: u64 = 8;
/// or after three days if that is sooner.
const LONGEST_PATIENCE: u64 = 72 * 3600;

#[derive(Default)]
pub(super) struct Elders {
    /// The front of each line, by priority and then by age.
    by_age: BinaryHeap<Turn>,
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
}

impl Pass<'_> {
    pub(super) fn serve_elders(&mut self) {
        let scheduler = &*self.scheduler;
        if scheduler.site.policy.bookings.tenure == Tenure::Never {
            return;
        }
        let fronts = scheduler.waiting.lines().filter_map(|(id, job, line)| {
            let is_out = job.terms.has(Flag::NoReservation)
                || job.terms.is_owed()
                || line.could_run == Some((scheduler.cluster.layout, false))
                || scheduler.check_runnable(job, Level::Soft, self.now).is_err();
            Some(scheduler.turn_by_age(id, line.front().filter(|_| !is_out)?, self.now))
        });
        self.elders.by_age = fronts.collect();
        self.elders.lowest = self.elders.by_age.iter().min().copied();
        self.pass_promise_on();
    }

    /// Starts the elders that are due and fit, and leaves the promise with the next.
    fn pass_promise_on(&mut self) {
        while self.has_work() {
            let Some(oldest) = self.oldest() else { break };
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
            scheduler.waiting.line(turn.line).holds(turn.ticket())
                && !elders.is_promised(turn.ticket())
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

    fn oldest(&mut self) -> Option<Turn> {
        while let Some(&turn) = self.elders.by_age.peek() {
            let front = self.scheduler.waiting.line(turn.line).front();
            if front == Some(turn.ticket()) && self.deserves_promise(turn) {
                return Some(turn);
            }
            self.elders.by_age.pop();
            let newer = front.filter(|&front| front != turn.ticket());
            let newer = newer.map(|front| self.scheduler.turn_by_age(turn.line, front, self.now));
            self.elders.by_age.extend(newer);
        }
        None
    }

    fn deserves_promise(&mut self, turn: Turn) -> bool {
        let job = self.scheduler.waiting.job(turn.line);
        self.scheduler.check_eligible(job, turn.ticket(), Level::Soft, self.now).is_ok()
            && self.could_run(turn.line)
    }

    /// The job that has the promise already. It loses it only to a job of higher priority, or by
    /// becoming unable to run.
    fn holder(&mut self, oldest: Turn) -> Option<Turn> {
        let id = self.scheduler.cluster.bookings.iter().find(|booking| booking.firm)?.id;
        let found = self.scheduler.waiting.find(id);
        let turn = found.map(|(line, ticket)| self.scheduler.turn_by_age(line, ticket, self.now));
        let kept = turn.filter(|&turn| turn.rank >= oldest.rank && self.deserves_promise(turn));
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
        let owned = waiting.lines().filter(|(_, job, _)| job.terms.user == owner.user);
        let is_flood =
            owned.map(|(_, _, line)| line.length).sum::<u64>() > cluster.capacity.cores.into();
        let others = self.elders.by_age.iter().filter(|_| is_flood);
        let others = others.filter(|turn| waiting.job(turn.line).terms.user != owner.user);
        let fronts = others.filter_map(|turn| {
            Some(self.scheduler.turn_by_age(turn.line, waiting.line(turn.line).front()?, self.now))
        });
        let mut rivals: BinaryHeap<_> = fronts.filter(|turn| turn.rank >= oldest.rank).collect();
        let rival = std::iter::from_fn(|| rivals.pop()).find(|&turn| self.deserves_promise(turn));
        self.elders.is_unopposed = rival.is_none();
        rival
    }

    /// A job shows no patience to jobs of lower priority.
    fn due(&self, turn: Turn) -> Timestamp {
        let outranks = self.elders.lowest.is_some_and(|lowest| lowest.rank < turn.rank);
        let walltime = self.scheduler.waiting.job(turn.line).request.walltime;
        let long = walltime.filter(|&walltime| walltime > SHORT_WALLTIME && !outranks);
        let patience = long.map_or(0, |walltime| walltime.saturating_mul(PATIENCE));
        turn.ticket().arrival.since.saturating_add_unsigned(patience.min(LONGEST_PATIENCE))
    }
}
