//! Whether policy lets a job start, whatever the nodes have free.

use torsion_proto::{JobId, Timestamp};

use super::{Shelf, Ticket};
use crate::{
    Reason, Scheduler, Stage,
    ledger::Usage,
    policy::Level,
    terms::{Job, Size, Terms},
};

impl Scheduler {
    pub(crate) fn check_eligible(
        &self,
        job: &Job,
        ticket: Ticket,
        level: Level,
        now: Timestamp,
    ) -> Result<(), Reason> {
        self.check_runnable(job, level, now)?;
        if let Some((beneficiary, _)) = self.preemptions.fate_of(ticket.id) {
            return Err(Reason::MakingWay(beneficiary));
        }
        if self.site.policy.weights.reject_negative && self.priority_of(job, ticket, now) < 0.0 {
            return Err(Reason::NegativePriority);
        }
        self.idle.check(job, ticket.id, level)
    }

    /// What holds alike for every job of a line.
    pub(crate) fn check_runnable(
        &self,
        job: &Job,
        level: Level,
        now: Timestamp,
    ) -> Result<(), Reason> {
        self.check_size(&job.terms, || job.size(), level, now)
    }

    /// It fails only if no line of the shelf is runnable.
    pub(crate) fn check_shelf(
        &self,
        shelf: &Shelf,
        level: Level,
        now: Timestamp,
    ) -> Result<(), Reason> {
        self.check_size(&shelf.terms, || shelf.bounds.least, level, now)
    }

    pub(crate) fn check_size(
        &self,
        terms: &Terms,
        size: impl FnOnce() -> Size,
        level: Level,
        now: Timestamp,
    ) -> Result<(), Reason> {
        if let Some(reason) = &terms.barred {
            return Err(reason.clone());
        }
        if !terms.queue_started {
            return Err(Reason::QueueStopped(terms.who.queue.clone()));
        }
        if terms.rules.is_empty() {
            return Ok(());
        }
        self.check_limits(terms, self.cluster.least_usage(size(), now), level, now)
    }

    pub(crate) fn check_limits(
        &self,
        terms: &Terms,
        usage: Usage,
        level: Level,
        now: Timestamp,
    ) -> Result<(), Reason> {
        terms.rules.iter().try_for_each(|rule| {
            let others = match rule.limit.stage {
                Stage::Running => self.ledger[rule.account].running,
                Stage::OneJob => Usage::default(),
                Stage::Idle => return Ok(()),
            };
            if rule.allows(others, usage, level, now) { Ok(()) } else { Err(rule.refusal(level)) }
        })
    }

    /// A booked job needs its share of each limit as much as its nodes. This finds one whose share
    /// `job` would still be using at that time.
    pub(crate) fn booking_starved_by(
        &self,
        job: &Job,
        usage: Usage,
        now: Timestamp,
    ) -> Option<JobId> {
        let end = job.window(now).end;
        let mut running = job.terms.rules.iter().filter(|rule| rule.limit.stage == Stage::Running);
        running.find_map(|rule| {
            let mut others = self.ledger[rule.account].running;
            let mut sharing = self.cluster.kept().filter(|(_, kept, _, window)| {
                window.start < end && kept.terms.accounts.contains(&rule.account)
            });
            let starved = sharing.find(|(_, kept, shares, _)| {
                others += kept.usage_on(shares, now, self.cluster.capacity);
                !rule.allows(others, usage, Level::Hard, now)
            });
            starved.map(|(id, ..)| id)
        })
    }
}
