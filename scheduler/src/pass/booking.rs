//! When the bookings of a pass are worked out.

use torsion_proto::JobId;

use super::{Outcome, Pass};
use crate::{Scheduler, policy::Level, queue::Ticket};

impl Pass<'_> {
    pub(super) fn is_settled(&self) -> bool {
        self.booked == self.entitled.len() && !self.elders.awaits_booking()
    }

    pub(super) fn settle_ahead_of(&mut self, ticket: Ticket) {
        if self.booked < self.entitled.len() || !self.elders.is_promised(ticket) {
            self.settle();
        }
    }

    /// Puts off again the bookings that are not firm.
    pub(super) fn unsettle(&mut self) {
        let policy = &self.scheduler.site.policy;
        self.booked = if policy.books_firmly() { self.booked } else { 0 };
        self.previous.extend(self.scheduler.cluster.lift(|booking| !booking.firm));
    }

    /// Works out the bookings that have been put off.
    pub(super) fn settle(&mut self) {
        self.book_promise();
        let Scheduler { cluster, waiting, site, .. } = &mut *self.scheduler;
        let firm = site.policy.books_firmly();
        for turn in &self.entitled[self.booked..] {
            let id = turn.ticket().id;
            let previous = self.previous.iter().position(|booking| booking.id == id);
            let previous = previous.map(|position| self.previous.swap_remove(position));
            cluster.book((id, waiting.job(turn.line)), firm, self.now, self.now, previous);
        }
        self.booked = self.entitled.len();
    }

    /// RESERVATIONPOLICY HIGHEST: each booked job starts, or moves forward around the others. One
    /// that moves may make room for another, so it goes on until none does.
    pub(super) fn honour_firm_bookings(&mut self) {
        let booked = |pass: &Self| -> Vec<_> {
            pass.scheduler.cluster.bookings.iter().map(|b| (b.id, b.window.start)).collect()
        };
        self.level = Level::Hard;
        let mut before = Vec::new();
        while before != booked(self) {
            before = booked(self);
            before.iter().for_each(|&(id, _)| self.start_or_rebook(id));
        }
        self.level = Level::Soft;
        for booking in &self.scheduler.cluster.bookings {
            self.allowance.take(&booking.job);
        }
    }

    fn start_or_rebook(&mut self, id: JobId) {
        let Some((line, ticket)) = self.scheduler.waiting.find(id) else { return };
        let outcome = self.try_start(line, ticket);
        let previous = self.scheduler.cluster.lift_one(id);
        // In a reservation, room depends on other jobs: the search for a booking decides.
        let is_confined = self.scheduler.waiting.job(line).terms.needs_reservation();
        if matches!(outcome, Outcome::Blocked | Outcome::Follows)
            && (is_confined || self.could_run(line))
        {
            let Scheduler { cluster, waiting, .. } = &mut *self.scheduler;
            cluster.book((id, waiting.job(line)), true, self.now, self.now, previous);
        }
    }

    pub(super) fn has_firm_booking(&self, ticket: Ticket) -> bool {
        self.scheduler.site.policy.books_firmly()
            && self.scheduler.cluster.booking(ticket.id).is_some()
    }
}
