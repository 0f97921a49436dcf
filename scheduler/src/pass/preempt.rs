//! A preemptor's turn, when there is no room for it.

use rustc_hash::FxHashSet;
use torsion_proto::JobId;

use super::{Decision, Outcome, Pass};
use crate::{
    Placement,
    cluster::Tenancy,
    preemption::Way,
    queue::{LineId, Ticket},
    terms::Job,
};

/// A place that is kept, for the length of one pass, for a preemptor that will follow another.
pub(super) struct Follower {
    id: JobId,
    job: Job,
    placement: Placement,
}

impl Pass<'_> {
    pub(super) fn try_preempt(&mut self, line: LineId, ticket: Ticket) -> Outcome {
        let (now, job) = (self.now, self.scheduler.waiting.job(line).clone());
        if self.followers.iter().any(|follower| follower.id == ticket.id) {
            return Outcome::Follows;
        }
        if !self.scheduler.may_fit(&job) || !self.could_run(line) {
            return Outcome::Blocked;
        }
        self.settle_ahead_of(ticket);
        let Self { scheduler, decisions, prospects, .. } = self;
        let prospects = prospects.get_or_insert_with(|| {
            let fresh: FxHashSet<_> = decisions.iter().map(Decision::job).collect();
            scheduler.prospects(now, |id| fresh.contains(&id))
        });
        let own_booking = scheduler.cluster.lift_one(ticket.id);
        let way =
            scheduler.find_way(prospects, (&job, ticket), self.level, own_booking.is_some(), now);
        let outcome = match way {
            Some(Way::Through(victims, placement)) => {
                decisions.push(scheduler.start(line, ticket, placement, victims, now));
                // It may have taken what was booked, which is now given out again in order.
                self.unsettle();
                self.scheduler.book_comebacks(now);
                self.note_start(ticket);
                return Outcome::Started;
            }
            Some(Way::Behind(placement)) => {
                let shares = placement.shares();
                scheduler.cluster.seat(
                    ticket.id,
                    &job.terms,
                    shares,
                    Tenancy::Kept,
                    job.window(now),
                );
                self.followers.push(Follower { id: ticket.id, job, placement });
                Outcome::Follows
            }
            None => Outcome::Blocked,
        };
        own_booking.into_iter().for_each(|booking| self.scheduler.cluster.hold(booking));
        self.scheduler.agenda.held_back = true;
        // Its wait may yet lift it above a job that is safe from it now.
        if self.scheduler.site.policy.weights.can_rise() {
            self.scheduler.agenda.wake_at(now + super::RECHECK_SECONDS);
        }
        outcome
    }

    pub(super) fn dismiss_followers(&mut self) {
        for Follower { id, job, placement } in self.followers.drain(..) {
            let (cluster, window) = (&mut self.scheduler.cluster, job.window(self.now));
            cluster.unseat(id, &job.terms, placement.shares(), Tenancy::Kept, window);
        }
    }
}
