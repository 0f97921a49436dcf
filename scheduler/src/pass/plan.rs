//! Whether to make a pass, and what comes before and after it.

use torsion_proto::{JobId, Timestamp};

use super::{Agenda, Decision, Pass, Start, refusals::eases_with_time};
use crate::{
    Method, Placement, Preemption, Scheduler,
    policy::Level,
    queue::{LineId, Shelf, Ticket},
    running::{Phase, Running},
    terms::{Job, Terms},
};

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
        self.agenda.last_pass = now;
        loop {
            (self.agenda.changed, self.agenda.held_back, self.agenda.due) = (false, false, None);
            if self.has_idle_limits {
                self.admit_idle(now);
            }
            let before = decisions.len();
            self.book_comebacks(now);
            if eager || self.waiting.shelves().any(|shelf| self.any_may_fit(shelf)) {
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

    /// A cheap test that most jobs on a busy cluster fail.
    pub(crate) fn may_fit(&self, job: &Job) -> bool {
        u64::from(job.cores) <= self.cores_within_reach(&job.terms)
    }

    pub(super) fn any_may_fit(&self, shelf: &Shelf) -> bool {
        u64::from(shelf.bounds.least.cores) <= self.cores_within_reach(&shelf.terms)
    }

    pub(super) fn cores_within_reach(&self, terms: &Terms) -> u64 {
        let preemptees = self.preemptions.preemptee_cores;
        self.cluster.unused_cores
            + if preemptees > 0 && terms.is_preemptor { preemptees } else { 0 }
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
