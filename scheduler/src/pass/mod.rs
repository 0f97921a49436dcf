//! One scheduling pass. Jobs start in order of rank; the first few that cannot are booked for the
//! earliest time they can; the rest may backfill wherever that delays no booking.
//!
//! A booking is worked out only when a job behind it could otherwise take its place, so a pass
//! over a full cluster costs next to nothing.

mod agenda;
mod allowance;
mod backfill;
mod fit;
mod preempt;
mod promise;

use std::{collections::BinaryHeap, sync::Arc};

pub(crate) use agenda::Agenda;
use allowance::Allowance;
pub(crate) use fit::Misfit;
use preempt::Follower;
use promise::Elders;
use rustc_hash::FxHashSet;
use torsion_proto::{JobId, Timestamp, resources::Request};

use crate::{
    Flag, Method, Placement, Preemption, Reason, Scheduler, Stage,
    cluster::{Ask, Booking},
    policy::{BackfillChoice, Level, Style},
    preemption::Prospects,
    queue::{LineId, Ticket, Turn},
    running::{Phase, Running},
    terms::Job,
    time::known,
};

/// How soon a job is looked at again when nothing but the passing of time can let it start.
const RECHECK_SECONDS: i64 = 60;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Start {
    pub job: JobId,
    pub placement: Placement,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Decision {
    Start(Start),
    Resume(JobId),
    Preempt(Preemption),
}

impl Decision {
    /// The job that gets to run.
    pub fn job(&self) -> JobId {
        match self {
            Self::Start(Start { job, .. })
            | Self::Resume(job)
            | Self::Preempt(Preemption { beneficiary: job, .. }) => *job,
        }
    }

    /// Not set for a job that has its place already.
    pub fn placement(&self) -> Option<&Placement> {
        match self {
            Self::Start(Start { placement, .. }) | Self::Preempt(Preemption { placement, .. }) => {
                Some(placement)
            }
            Self::Resume(_) => None,
        }
    }
}

impl Scheduler {
    /// All that should be done now; each decision is counted from here on. It costs nothing if
    /// nothing has changed.
    pub fn plan(&mut self, now: Timestamp) -> Vec<Decision> {
        self.catch_up(now);
        let eager = self.site.policy.books_firmly();
        if self.needs_pass(eager, now) { self.pass(eager, now) } else { Vec::new() }
    }

    /// When to call `plan` again if nothing else happens first.
    pub fn next_pass(&self) -> Option<Timestamp> {
        self.agenda.due.into_iter().chain(self.calendar.due).min()
    }

    /// Brings fairshare and the reservations up to date, and starts nothing. `plan` does this too.
    pub fn catch_up(&mut self, now: Timestamp) {
        self.ledger.advance(now);
        self.note_overdue(now);
        if self.calendar.due.is_some_and(|due| due <= now) {
            self.calendar.refresh(&self.site.policy.standing, &self.cluster, now);
            self.cluster.set_reservations(self.calendar.binding().cloned());
            self.agenda.changed();
        }
    }

    /// New jobs that cannot start change nothing, unless they take a booking from a job and so
    /// free one that it held back.
    fn needs_pass(&mut self, eager: bool, now: Timestamp) -> bool {
        let Agenda { changed, arrivals, held_back, due, .. } = &self.agenda;
        let matters = |&number| {
            self.waiting.fronts_of(number).any(|(line, _)| {
                let job = self.waiting.job(line);
                job.terms.has_idle_limit
                    || (!job.terms.rules.is_empty() && self.waits_on_clock(job, now))
                    || (self.check_runnable(job, Level::Hard, now).is_ok()
                        && (eager || *held_back || self.may_fit(job)))
            })
        };
        let is_needed =
            *changed || due.is_some_and(|due| due <= now) || arrivals.iter().any(matters);
        self.agenda.arrivals.clear();
        is_needed
    }

    /// With `eager`, every booking is worked out, needed or not.
    pub(crate) fn pass(&mut self, eager: bool, now: Timestamp) -> Vec<Decision> {
        let mut decisions = Vec::new();
        loop {
            (self.agenda.changed, self.agenda.held_back, self.agenda.due) = (false, false, None);
            if self.has_idle_limits {
                self.admit_idle(now);
            }
            let before = decisions.len();
            self.book_comebacks(now);
            if eager || self.waiting.lines().any(|(_, job, _)| self.may_fit(job)) {
                Pass::new(self, eager, now, &mut decisions).run();
                self.waiting.sweep();
            }
            self.come_back(now, &mut decisions);
            // A start makes room under an idle limit, and may undo a booking that held a job back.
            let may_follow =
                self.agenda.held_back || (self.has_idle_limits && self.idle.has_refused());
            if decisions.len() == before || !may_follow {
                return decisions;
            }
        }
    }

    /// A job that even idle nodes could not take gets no booking, and holds up no other.
    pub(crate) fn could_run(&mut self, line: LineId, now: Timestamp) -> bool {
        let Self { cluster, waiting, .. } = self;
        match waiting.line(line).could_run {
            Some((layout, verdict)) if layout == cluster.layout => verdict,
            _ => {
                let verdict = cluster.could_run(waiting.job(line), now);
                waiting.line_mut(line).could_run = Some((cluster.layout, verdict));
                verdict
            }
        }
    }

    /// A cheap test that most jobs on a busy cluster fail.
    pub(crate) fn may_fit(&self, job: &Job) -> bool {
        let reclaimable = if job.terms.is_preemptor { self.preemptions.preemptee_cores } else { 0 };
        u64::from(job.cores) <= self.cluster.unused_cores + reclaimable
    }

    /// Takes a job from the queue to its place, where it waits for any victims to make way.
    pub(crate) fn start(
        &mut self,
        line: LineId,
        ticket: Ticket,
        placement: Placement,
        victims: Vec<(JobId, Method)>,
        now: Timestamp,
    ) -> Decision {
        let (id, job) = (ticket.id, self.waiting.job(line).clone());
        let mut running = Running::new(job, placement.shares().to_vec(), ticket.arrival.since, now);
        self.waiting.take(line, ticket);
        if victims.is_empty() {
            self.occupy(id, running);
            return Decision::Start(Start { job: id, placement });
        }
        running.phase = Phase::Awaited;
        self.occupy(id, running);
        self.preemptions.begin(id, victims.clone());
        Decision::Preempt(Preemption { beneficiary: id, placement, victims })
    }

    fn waits_on_clock(&self, job: &Job, now: Timestamp) -> bool {
        self.check_runnable(job, Level::Hard, now).is_err_and(|reason| eases_with_time(&reason))
    }
}

fn eases_with_time(reason: &Reason) -> bool {
    match reason {
        Reason::Limit { stage: Stage::Running, measure, .. } => measure.is_timed(),
        other => *other == Reason::NegativePriority,
    }
}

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
    /// Requests for which there is no room. Room only shrinks during a pass.
    roomless: FxHashSet<Arc<Request>>,
    has_blocked: bool,
    /// Whether any job was passed over for a soft limit.
    has_soft_refusal: bool,
    elders: Elders,
    /// Whether any waiting job could find room where no core is unused.
    may_preempt: bool,
    /// Listed when the first preemptor needs them.
    prospects: Option<Prospects>,
    followers: Vec<Follower>,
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
                && (scheduler.waiting.lines())
                    .any(|(_, job, _)| job.terms.is_preemptor && scheduler.may_fit(job)),
            prospects: None,
            followers: Vec::new(),
            scheduler,
            now,
            eager,
            level: Level::Soft,
            decisions,
            entitled: Vec::new(),
            booked: 0,
            roomless: FxHashSet::default(),
            has_blocked: false,
            has_soft_refusal: false,
            elders: Elders::default(),
        }
    }

    fn run(mut self) {
        match self.scheduler.site.policy.style {
            Style::Maui => self.honour_firm_bookings(),
            Style::Balanced => self.serve_elders(),
        }
        self.round();
        if self.has_soft_refusal {
            self.level = Level::Hard;
            self.round();
        }
        if self.eager {
            self.settle();
        }
        self.dismiss_followers();
        self.set_alarm();
    }

    /// Goes through the queue once, under the limits of one level.
    fn round(&mut self) {
        if !self.has_work() {
            return;
        }
        let mut turns = self.fronts();
        let mut for_backfill = Vec::new();
        let starts_before = self.decisions.len();
        while let Some(turn) = turns.pop().filter(|_| self.has_work()) {
            let is_firm = self.has_firm_booking(turn.ticket());
            self.has_blocked |= is_firm;
            let scheduler = &*self.scheduler;
            // A start may have lowered the rank of its owner's other jobs.
            if self.decisions.len() > starts_before {
                let current = scheduler.turn(turn.line, turn.ticket(), self.now);
                if turns.peek().is_some_and(|next| current < *next) {
                    turns.push(current);
                    continue;
                }
            }
            let (job, ticket) = (scheduler.waiting.job(turn.line), turn.ticket());
            let is_settled = !scheduler.waiting.line(turn.line).holds(ticket)
                || (self.level == Level::Hard
                    && self.entitled.iter().any(|t| t.ticket() == ticket))
                || is_firm;
            let goes_on = if is_settled {
                true
            } else if self.elders.is_promised(ticket) || !self.must_backfill(job) {
                self.take_turn(turn)
            } else {
                for_backfill.extend(scheduler.may_fit(job).then_some(turn));
                false
            };
            turns.extend(goes_on.then(|| self.next_in_line(turn)).flatten());
        }
        self.backfill(for_backfill);
    }

    fn has_work(&self) -> bool {
        self.eager || self.may_preempt || self.scheduler.cluster.unused_cores > 0
    }

    /// The first job of each line that could start or be booked.
    fn fronts(&mut self) -> BinaryHeap<Turn> {
        let scheduler = &*self.scheduler;
        let (mut turns, mut refusals) = (Vec::new(), Refusals::default());
        for (id, job, line) in scheduler.waiting.lines() {
            let is_in_play = scheduler.may_fit(job) || self.allowance.may_block_others(job);
            if !is_in_play
                || job.terms.is_owed()
                || line.could_run == Some((scheduler.cluster.layout, false))
            {
                continue;
            }
            let Some(ticket) = line.front() else { continue };
            match scheduler.check_eligible(job, ticket, self.level, self.now) {
                Ok(()) => turns.push(scheduler.turn(id, ticket, self.now)),
                Err(reason) => refusals.add(job, &reason),
            }
        }
        self.note(refusals);
        turns.into()
    }

    fn next_in_line(&self, turn: Turn) -> Option<Turn> {
        let next = self.scheduler.waiting.line(turn.line).behind(turn.ticket())?;
        Some(self.scheduler.turn(turn.line, next, self.now))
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
                    Misfit::Nodes => Outcome::Blocked,
                }
            }
        }
    }

    fn has_room(&mut self, line: LineId) -> bool {
        let job = self.scheduler.waiting.job(line);
        if !self.scheduler.may_fit(job) || self.roomless.contains(&job.request) {
            return false;
        }
        let has_room = self.scheduler.cluster.has_room(&job.request);
        self.roomless.extend((!has_room).then(|| job.request.clone()));
        has_room
    }

    fn could_run(&mut self, line: LineId) -> bool {
        self.scheduler.could_run(line, self.now)
    }

    fn settle_ahead_of(&mut self, ticket: Ticket) {
        if self.booked < self.entitled.len() || !self.elders.is_promised(ticket) {
            self.settle();
        }
    }

    /// Puts off again the bookings that are not firm.
    fn unsettle(&mut self) {
        let policy = &self.scheduler.site.policy;
        self.booked = if policy.books_firmly() { self.booked } else { 0 };
        self.previous.extend(self.scheduler.cluster.lift(|booking| !booking.firm));
    }

    /// Works out the bookings that have been put off.
    fn settle(&mut self) {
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
    fn honour_firm_bookings(&mut self) {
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

    fn has_firm_booking(&self, ticket: Ticket) -> bool {
        self.scheduler.site.policy.books_firmly()
            && self.scheduler.cluster.booking(ticket.id).is_some()
    }

    /// The balanced policy needs no second phase: its order is already the best for backfill.
    fn must_backfill(&self, job: &Job) -> bool {
        let policy = &self.scheduler.site.policy;
        let is_plain = policy.backfill.choice == BackfillChoice::FirstFit
            && (policy.backfill.depth, policy.backfill.chunk_cores) == (0, 0);
        self.has_blocked
            && (!job.terms.is_preemptor || job.terms.has(Flag::NoBf))
            && (job.terms.has(Flag::NoBf)
                || policy.backfill.choice == BackfillChoice::None
                || !(self.allowance.has_room(job) || (policy.style == Style::Balanced && is_plain)))
    }

    fn refuse(&mut self, job: &Job, reason: &Reason) -> Outcome {
        let mut refusals = Refusals::default();
        refusals.add(job, reason);
        self.note(refusals);
        Outcome::Ineligible
    }

    fn note(&mut self, refusals: Refusals) {
        self.has_soft_refusal |= refusals.soft;
        if refusals.eases_with_time {
            self.scheduler.agenda.wake_at(self.now + RECHECK_SECONDS);
        }
    }

    /// With no event to come, a job that was held back may still get its turn: when a booking
    /// falls due, or when it overtakes the job that it was held back for.
    fn set_alarm(&mut self) {
        let Scheduler { agenda, cluster, site, .. } = &mut *self.scheduler;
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

/// What follows for a pass from the jobs that it found ineligible.
#[derive(Default)]
struct Refusals {
    soft: bool,
    eases_with_time: bool,
}

impl Refusals {
    fn add(&mut self, job: &Job, reason: &Reason) {
        self.soft |= job.terms.rules.iter().any(|rule| rule.limit.soft < rule.limit.hard);
        self.eases_with_time |= eases_with_time(reason);
    }
}
