//! Suspended jobs and checkpointed victims come before the whole queue. Their places are booked
//! before a pass and taken after it, so that a preemptor in between need not wake one to stop it.

use std::cmp::Reverse;

use itertools::Itertools;
use ordered_float::OrderedFloat;
use torsion_proto::{JobId, Timestamp};

use crate::{
    Decision, Scheduler,
    cluster::{Ask, Comeback, Tenancy},
    policy::Level,
    running::Phase,
    time::{NEVER, Window},
};

impl Scheduler {
    pub(crate) fn book_comebacks(&mut self, now: Timestamp) {
        if self.preemptions.suspended.is_empty() && self.preemptions.owed.is_empty() {
            return;
        }
        self.cluster.lift_comebacks(|_| true);
        let bookings = self.cluster.lift(|_| true);
        // Where two want the same cores, the later one had borrowed them, and is expected to end.
        let suspended = self.preemptions.suspended.iter().filter_map(|&id| {
            let running = self.running.get(&id)?;
            let fixed = self.standing_of(running, now).fixed.map(OrderedFloat);
            Some(Reverse((fixed, running.window.start, id)))
        });
        for Reverse((_, _, id)) in suspended.sorted() {
            self.book_resumption(id, now);
        }
        let Self { preemptions, waiting, .. } = self;
        let owed = |number| waiting.fronts_of(number).filter(|f| waiting.job(f.0).terms.is_owed());
        preemptions.owed.retain(|&number| owed(number).next().is_some());
        let tickets = preemptions.owed.iter().flat_map(|&number| owed(number));
        for ticket in tickets.map(|(_, ticket)| ticket).sorted() {
            self.book_restart(ticket.id, now);
        }
        bookings.into_iter().for_each(|booking| self.cluster.hold(booking));
    }

    /// A victim does not come back before the job that it made way for has started.
    fn earliest_return(&self, id: JobId, now: Timestamp) -> Timestamp {
        now + Timestamp::from(self.preemptions.fate_of(id).is_some())
    }

    fn book_resumption(&mut self, id: JobId, now: Timestamp) {
        let Some(running) = self.running.get(&id) else { return };
        let Phase::Suspended { at, by_hand: false, .. } = running.phase else { return };
        let (job, shares, left) =
            (running.job.clone(), running.shares.clone(), running.left_at(at));
        let from = self.earliest_return(id, now);
        let start = self.cluster.earliest_resumption(&job, &shares, left, from, now);
        let window = Window::of(start, left);
        let gone_by = window.end.min(NEVER);
        self.amend(id, |running| running.phase = Phase::Suspended { at, by_hand: false, gone_by });
        self.cluster.hold_comeback(Comeback::new(id, job, shares, Tenancy::Resuming, window, now));
    }

    fn book_restart(&mut self, id: JobId, now: Timestamp) {
        let Some((line, _)) = self.waiting.find(id) else { return };
        let job = self.waiting.job(line).clone();
        let within = self.earliest_return(id, now)..Timestamp::MAX;
        let is_runnable = self.check_runnable(&job, Level::Hard, now).is_ok();
        let found = is_runnable.then(|| self.cluster.earliest(&job, within, now)).flatten();
        if let Some((start, placement)) = found {
            let (shares, window) = (placement.shares().to_vec(), job.window(start));
            self.cluster.hold_comeback(Comeback::new(id, job, shares, Tenancy::Kept, window, now));
        }
    }

    /// Resumes or restarts those whose time has come.
    pub(crate) fn come_back(&mut self, now: Timestamp, decisions: &mut Vec<Decision>) {
        if self.cluster.comebacks.is_empty() {
            return;
        }
        let due = self.cluster.lift_comebacks(|comeback| comeback.due == Some(now));
        // Each was booked before all that follows it, so none of that may stand in its way now.
        let bookings = self.cluster.lift(|_| !due.is_empty());
        let others = self.cluster.lift_comebacks(|_| !due.is_empty());
        for Comeback { id, .. } in due {
            if self.running.contains_key(&id) {
                self.resume(id, now);
                decisions.push(Decision::Resume(id));
            } else {
                decisions.extend(self.restart(id, now));
            }
        }
        bookings.into_iter().for_each(|booking| self.cluster.hold(booking));
        others.into_iter().for_each(|comeback| self.cluster.hold_comeback(comeback));
        self.waiting.sweep();
        self.agenda.held_back = true;
        let later = self.cluster.comebacks.iter().filter_map(|comeback| comeback.due);
        later.filter(|&due| due > now + 1).for_each(|due| self.agenda.wake_at(due));
    }

    fn restart(&mut self, id: JobId, now: Timestamp) -> Option<Decision> {
        let (line, ticket) = self.waiting.find(id)?;
        let job = self.waiting.job(line);
        self.check_runnable(job, Level::Hard, now).ok()?;
        let placement = self.fit(Ask::new(job, now, now), Level::Hard, true).ok()?;
        Some(self.start(line, ticket, placement, Vec::new(), now))
    }
}
