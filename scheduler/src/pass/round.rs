//! Going through the queue in order of rank.

use super::{Outcome, Pass, Step};
use crate::{
    Flag,
    policy::{BackfillChoice, Level, Style},
    queue::{Fronts, Order, Turn},
    terms::{Job, Terms},
};

impl Pass<'_> {
    /// Goes through the queue once, under the limits of one level.
    pub(super) fn round(&mut self) {
        if !self.has_work() {
            return;
        }
        self.step = Step::InOrder;
        let (mut fronts, has_privileged) = self.fronts();
        let mut for_backfill = Vec::new();
        let starts_before = self.decisions.len();
        while self.has_work() && (has_privileged || !self.leaves_all_to_backfill()) {
            let Some(turn) = self.next_turn(&mut fronts) else { break };
            let (scheduler, ticket) = (&*self.scheduler, turn.ticket());
            self.has_blocked |= self.has_firm_booking(ticket);
            // A start may have lowered the rank of its owner's other jobs.
            if self.decisions.len() > starts_before {
                let current = scheduler.turn(turn.line, ticket, self.now);
                if current < turn {
                    fronts.push(scheduler, current);
                    continue;
                }
            }
            let goes_on = if self.is_dealt_with(turn) {
                true
            } else if self.elders.is_promised(ticket)
                || !self.must_backfill(scheduler.waiting.job(turn.line))
            {
                self.take_turn(turn)
            } else {
                for_backfill.push(turn);
                false
            };
            if goes_on {
                self.call_next(&mut fronts, turn);
            }
        }
        for_backfill.into_iter().for_each(|turn| fronts.push(self.scheduler, turn));
        self.backfill(fronts);
    }

    /// Of the shelves that may have an eligible job, and whether any of those is never backfilled.
    fn fronts(&mut self) -> (Fronts, bool) {
        let (scheduler, level, now) = (&*self.scheduler, self.level, self.now);
        let (refusals, mut has_privileged) = (&self.refusals, false);
        let may_ban = &mut self.may_ban;
        let shelves = scheduler.waiting.shelves().filter(|shelf| {
            let terms = &*shelf.terms;
            let may_block = || scheduler.site.order_matters || self.allowance.has_room_for(terms);
            if terms.is_owed() || !(scheduler.any_may_fit(shelf) || may_block()) {
                return false;
            }
            let verdict = scheduler.check_shelf(shelf, level, now);
            // Its larger jobs may get no turn in which to show that they wait for the clock.
            let largest = || scheduler.check_size(terms, || shelf.bounds.most, level, now).err();
            match &verdict {
                Err(reason) => refusals.add(terms, reason),
                Ok(()) if scheduler.has_timed_limits => {
                    largest().inspect(|reason| refusals.add(terms, reason));
                }
                Ok(()) => {}
            }
            has_privileged |= terms.is_preemptor || terms.has(Flag::ReserveAlways);
            *may_ban |= terms.has(Flag::NoBf);
            verdict.is_ok()
        });
        let fronts = Fronts::new(scheduler, shelves, Order::Rank, now);
        (fronts, has_privileged)
    }

    /// The next job that is eligible, or that has started since its line was ranked.
    pub(super) fn next_turn(&mut self, fronts: &mut Fronts) -> Option<Turn> {
        loop {
            let sifting = (self.sifts_by_offers(), self.elders.promised_line());
            let (did_sift, promised) = std::mem::replace(&mut self.sifting, sifting);
            if (did_sift && !sifting.0) || promised != sifting.1 {
                fronts.reconsider();
            }
            let turn = fronts.pop(self.scheduler, |shelf, slots| self.sift(shelf, slots))?;
            let (scheduler, ticket) = (&*self.scheduler, turn.ticket());
            let job = scheduler.waiting.job(turn.line);
            match scheduler.check_eligible(job, ticket, self.level, self.now) {
                Err(reason) if scheduler.waiting.holds(turn.line, ticket) => {
                    self.refusals.add(&job.terms, &reason);
                }
                _ => return Some(turn),
            }
        }
    }

    /// Gives a turn to the job behind this one in its line.
    pub(super) fn call_next(&self, fronts: &mut Fronts, turn: Turn) {
        if let Some(next) = self.scheduler.waiting.behind(turn.line, turn.ticket()) {
            fronts.push(self.scheduler, self.scheduler.turn(turn.line, next, self.now));
        }
    }

    /// Whether the job has started, or has its booking.
    pub(super) fn is_dealt_with(&self, turn: Turn) -> bool {
        let ticket = turn.ticket();
        !self.scheduler.waiting.holds(turn.line, ticket)
            || (self.level == Level::Hard && self.entitled.iter().any(|t| t.ticket() == ticket))
            || self.has_firm_booking(ticket)
    }

    /// Says whether the next job of the same line is worth a turn too.
    fn take_turn(&mut self, turn: Turn) -> bool {
        match self.try_start(turn.line, turn.ticket()) {
            Outcome::Started | Outcome::Follows => true,
            Outcome::Ineligible => false,
            Outcome::Blocked if !self.could_run(turn.line) => false,
            Outcome::Blocked => {
                self.has_blocked = true;
                let job = self.scheduler.waiting.job(turn.line);
                let is_entitled =
                    !self.elders.is_promised(turn.ticket()) && self.allowance.take(job);
                self.entitled.extend(is_entitled.then_some(turn));
                is_entitled
            }
        }
    }

    pub(super) fn must_backfill(&self, job: &Job) -> bool {
        self.must_backfill_as(&job.terms, self.allowance.has_room(job))
    }

    pub(super) fn must_backfill_as(&self, terms: &Terms, is_bookable: bool) -> bool {
        let (policy, is_banned) = (&self.scheduler.site.policy, terms.has(Flag::NoBf));
        self.has_blocked
            && (is_banned
                || (!terms.is_preemptor
                    && (policy.backfill.choice == BackfillChoice::None
                        || !(is_bookable || policy.backfills_in_order()))))
    }

    fn leaves_all_to_backfill(&self) -> bool {
        self.has_blocked
            && self.allowance.is_spent()
            && self.scheduler.site.policy.style == Style::Maui
    }
}
