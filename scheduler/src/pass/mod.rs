//! One scheduling pass. Jobs start in order of rank; the first few that cannot are booked for the
//! earliest time they can; the rest may backfill wherever that delays no booking.
//!
//! A booking is worked out only when a job behind it could otherwise take its place, so a pass
//! over a full cluster costs next to nothing.

mod agenda;
mod allowance;
mod backfill;
mod booking;
mod decision;
mod fit;
mod plan;
mod preempt;
mod promise;
mod refusals;
mod round;
mod shortage;
mod sieve;

pub(crate) use agenda::Agenda;
use allowance::Allowance;
pub use decision::{Decision, Start};
pub(crate) use fit::Misfit;
use preempt::Follower;
use promise::Elders;
use refusals::Refusals;
use sieve::Sieve;
use torsion_proto::Timestamp;

use crate::{
    Reason, Scheduler,
    cluster::{Ask, Booking},
    policy::{BackfillChoice, Level, Style},
    preemption::Prospects,
    queue::{LineId, Ticket, Turn},
    terms::Job,
    time::known,
};

/// How soon a job is looked at again when nothing but the passing of time can let it start.
const RECHECK_SECONDS: i64 = 60;

struct Pass<'a> {
    scheduler: &'a mut Scheduler,
    now: Timestamp,
    eager: bool,
    level: Level,
    decisions: &'a mut Vec<Decision>,
    allowance: Allowance,
    /// The blocked jobs that have a right to a booking, in order. The first `booked` have it.
    entitled: Vec<Turn>,
    booked: usize,
    /// The bookings of the pass before.
    previous: Vec<Booking>,
    step: Step,
    sieve: Sieve,
    /// At the last turn: whether the sieve went by offers, and which line it let through.
    sifting: (bool, Option<LineId>),
    /// Until when BFCHUNKSIZE holds small jobs back.
    chunk_end: Option<Timestamp>,
    /// Whether any job may be forbidden to backfill.
    may_ban: bool,
    has_blocked: bool,
    refusals: Refusals,
    elders: Elders,
    /// Whether any waiting job could find room where no core is unused.
    may_preempt: bool,
    /// Listed when the first preemptor needs them.
    prospects: Option<Prospects>,
    followers: Vec<Follower>,
}

/// How far a round has come.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Step {
    InOrder,
    /// Finding a job that has room, but may not backfill.
    Banned,
    /// Finding the first few jobs that have room, for BACKFILLDEPTH and GREEDY.
    Counting,
    Backfill,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Outcome {
    Started,
    /// It waits for nodes, so a booking would help it.
    Blocked,
    /// A preemptor that can start once another's victims have made way.
    Follows,
    Ineligible,
}

impl<'a> Pass<'a> {
    fn new(
        scheduler: &'a mut Scheduler,
        eager: bool,
        now: Timestamp,
        decisions: &'a mut Vec<Decision>,
    ) -> Self {
        Self {
            allowance: Allowance::new(&scheduler.site.policy),
            previous: scheduler.cluster.lift(|booking| !booking.firm),
            may_preempt: scheduler.preemptions.preemptee_cores > 0
                && (scheduler.waiting.shelves())
                    .any(|shelf| shelf.terms.is_preemptor && scheduler.any_may_fit(shelf)),
            may_ban: scheduler.site.policy.backfill.choice == BackfillChoice::None,
            prospects: None,
            followers: Vec::new(),
            scheduler,
            now,
            eager,
            level: Level::Soft,
            decisions,
            entitled: Vec::new(),
            booked: 0,
            step: Step::InOrder,
            sieve: Sieve::default(),
            sifting: (false, None),
            chunk_end: None,
            has_blocked: false,
            refusals: Refusals::default(),
            elders: Elders::default(),
        }
    }

    fn run(mut self) {
        match self.scheduler.site.policy.style {
            Style::Maui => self.honour_firm_bookings(),
            Style::Balanced => self.serve_elders(),
        }
        self.round();
        if self.refusals.soft.get() {
            self.level = Level::Hard;
            self.round();
        }
        if self.eager {
            self.settle();
        }
        self.dismiss_followers();
        self.set_alarm();
    }

    fn has_work(&self) -> bool {
        self.eager || self.may_preempt || self.scheduler.cluster.unused_cores > 0
    }

    fn try_start(&mut self, line: LineId, ticket: Ticket) -> Outcome {
        let (now, job) = (self.now, self.scheduler.waiting.job(line).clone());
        if let Err(reason) = self.scheduler.check_eligible(&job, ticket, self.level, now) {
            return self.refuse(&job, &reason);
        }
        match self.try_free_cores(&job, line, ticket) {
            Outcome::Blocked if job.terms.is_preemptor => self.try_preempt(line, ticket),
            outcome => outcome,
        }
    }

    fn try_free_cores(&mut self, job: &Job, line: LineId, ticket: Ticket) -> Outcome {
        let now = self.now;
        if !self.has_room(line) {
            return Outcome::Blocked;
        }
        self.settle_ahead_of(ticket);
        let own_booking = self.scheduler.cluster.lift_one(ticket.id);
        if own_booking.is_none() && self.is_ruled_out(line) {
            return Outcome::Blocked;
        }
        match self.scheduler.fit(Ask::new(job, now, now), self.level, own_booking.is_some()) {
            Ok(placement) => {
                self.decisions.push(self.scheduler.start(line, ticket, placement, Vec::new(), now));
                self.note_start(ticket);
                Outcome::Started
            }
            Err(misfit) => {
                own_booking.into_iter().for_each(|booking| self.scheduler.cluster.hold(booking));
                self.scheduler.agenda.held_back = true;
                match misfit {
                    Misfit::Limit(reason) => self.refuse(job, &reason),
                    Misfit::Starves(_) if job.terms.is_preemptor => Outcome::Blocked,
                    Misfit::Starves(_) => Outcome::Ineligible,
                    Misfit::Nodes => {
                        self.note_misfit(job);
                        Outcome::Blocked
                    }
                }
            }
        }
    }

    fn refuse(&self, job: &Job, reason: &Reason) -> Outcome {
        self.refusals.add(&job.terms, reason);
        Outcome::Ineligible
    }

    fn could_run(&mut self, line: LineId) -> bool {
        self.scheduler.could_run(line, self.now)
    }

    /// With no event to come, a job that was held back may still get its turn: when a booking
    /// falls due, or when it overtakes the job that it was held back for.
    fn set_alarm(&mut self) {
        let Scheduler { agenda, cluster, site, .. } = &mut *self.scheduler;
        if self.refusals.ease_with_time.get() {
            agenda.wake_at(self.now + RECHECK_SECONDS);
        }
        if !agenda.held_back {
            return;
        }
        let starts = cluster.bookings.iter().filter_map(|booking| known(booking.window.start));
        // A booking for the next second waits for a job that is past its walltime.
        starts.filter(|&start| start > self.now + 1).for_each(|start| agenda.wake_at(start));
        if site.policy.weights.can_reorder() {
            agenda.wake_at(self.now + RECHECK_SECONDS);
        }
    }
}
