//! Maui's priority: of one job, and its bounds over a shelf.

use torsion_proto::Timestamp;

use super::{Shelf, Ticket};
use crate::{
    Component, Factor, Flag, Kind, Measure, Scheduler, SystemPriority, TargetKind,
    terms::{Job, Size, Terms},
    time::elapsed,
};

/// Weights cannot raise a priority past this. System priorities start from it.
const HIGHEST: f64 = 1e15;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Extreme {
    Lowest,
    Highest,
}

impl Scheduler {
    pub(crate) fn priority_of(&self, job: &Job, ticket: Ticket, now: Timestamp) -> f64 {
        self.priority_after(job, self.waited(job, ticket, now), now)
    }

    pub(crate) fn priority_after(&self, job: &Job, waited: f64, now: Timestamp) -> f64 {
        self.weigh(&job.terms, |_| true, |factor, _| self.factor(factor, job, waited, now))
    }

    /// What its credentials and an admin give it.
    pub(crate) fn fixed_priority(&self, job: &Job, now: Timestamp) -> f64 {
        let counts = |component| component == Component::Cred;
        self.weigh(&job.terms, counts, |factor, _| self.factor(factor, job, 0.0, now))
    }

    /// No line's front has a priority beyond this. Every factor is monotonic in each measure of a
    /// job, so it has its extremes at the corners of the shelf's bounds.
    pub(crate) fn priority_bound(&self, shelf: &Shelf, extreme: Extreme, now: Timestamp) -> f64 {
        let (terms, bounds) = (&*shelf.terms, &shelf.bounds);
        let longest_wait = self.longest_wait(shelf, now);
        let value = |factor, is_for: bool| {
            let is_expansion = matches!(factor, Factor::XFactor | Factor::TargetXFactor);
            let of = |walltime| Size { walltime, ..bounds.least };
            if is_for == (extreme == Extreme::Highest) {
                let least = bounds.least.walltime.max(self.site.policy.weights.least_walltime);
                let size = || if is_expansion { of(least) } else { bounds.most };
                self.factor_for(factor, terms, size, longest_wait, now)
            } else if is_expansion || terms.has_idle_limit {
                self.factor_for(factor, terms, || of(1), 0.0, now)
            } else {
                let waited = elapsed(bounds.last_since, now) as f64;
                self.factor_for(factor, terms, || bounds.least, waited, now)
            }
        };
        self.weigh(terms, |_| true, value)
    }

    /// `value` is told whether more of the factor makes for a higher priority.
    fn weigh(
        &self,
        terms: &Terms,
        counts: impl Fn(Component) -> bool,
        value: impl Fn(Factor, bool) -> f64,
    ) -> f64 {
        let weights = &self.site.policy.weights;
        let components = terms.formula.iter().filter(|(component, ..)| counts(*component));
        let components = components.map(|(_, component, factors)| {
            let each = factors.iter().map(|&(factor, weight)| {
                let is_for = (weight.weight > 0.0) == (component.weight > 0.0);
                weight.weight * weight.capped(value(factor, is_for))
            });
            component.weight * component.capped(each.sum())
        });
        let least = if weights.allow_negative || weights.reject_negative { -HIGHEST } else { 1.0 };
        let weighted = (0.0 + components.sum::<f64>()).clamp(least, HIGHEST);
        match terms.wishes.system_priority {
            Some(SystemPriority::Absolute(priority)) => HIGHEST + 1.0 + f64::from(priority),
            _ if terms.has(Flag::Ntr) => HIGHEST + 1.0,
            Some(SystemPriority::Relative(change)) => weighted + f64::from(change),
            None => weighted,
        }
    }

    /// Before its cap and weight.
    pub(crate) fn factor(&self, factor: Factor, job: &Job, waited: f64, now: Timestamp) -> f64 {
        self.factor_for(factor, &job.terms, || job.size(), waited, now)
    }

    fn factor_for(
        &self,
        factor: Factor,
        terms: &Terms,
        size: impl Fn() -> Size,
        waited: f64,
        now: Timestamp,
    ) -> f64 {
        let own = |kind| terms.credential(kind).map_or(0.0, |credential| credential.priority);
        let expansion = || {
            let walltime = size().walltime;
            (waited + walltime as f64)
                / walltime.max(self.site.policy.weights.least_walltime) as f64
        };
        // It soars as the target comes near, and stays at its peak beyond.
        let nearness = |target: Option<f64>, value: f64| {
            target.map_or(0.0, |target| (target - value).max(0.0001).powi(-2))
        };
        let usage = || self.cluster.least_usage(size(), now);
        match factor {
            Factor::User => own(Kind::User),
            Factor::Group => own(Kind::Group),
            Factor::Account => own(Kind::Account),
            Factor::Class => own(Kind::Class),
            Factor::Qos => own(Kind::Qos),
            Factor::FsUser => self.fairshare_gap(terms, Kind::User, now),
            Factor::FsGroup => self.fairshare_gap(terms, Kind::Group, now),
            Factor::FsAccount => self.fairshare_gap(terms, Kind::Account, now),
            Factor::FsClass => self.fairshare_gap(terms, Kind::Class, now),
            Factor::FsQos => self.fairshare_gap(terms, Kind::Qos, now),
            Factor::QueueTime => waited / 60.0,
            Factor::UserPrio => match self.site.policy.weights.users_may_raise {
                true => terms.wishes.user_priority.into(),
                false => terms.wishes.user_priority.min(0).into(),
            },
            Factor::XFactor => expansion(),
            Factor::TargetQueueTime => {
                nearness(terms.service.queue_time_target.map(|target| target as f64), waited)
            }
            Factor::TargetXFactor => nearness(terms.service.expansion_target, expansion()),
            Factor::Node => size().nodes.into(),
            Factor::Proc => size().cores.into(),
            Factor::Mem => usage().get(Measure::Megabytes, now) as f64,
            Factor::Ps => size().area(),
            Factor::Pe => usage().equivalents(),
            Factor::Walltime => size().walltime as f64,
            Factor::UProc => self.ledger[terms.user].running.cores(),
            Factor::UJob => self.ledger[terms.user].running.get(Measure::Jobs, now) as f64,
        }
    }

    /// How far a credential is below its target.
    fn fairshare_gap(&self, terms: &Terms, kind: Kind, now: Timestamp) -> f64 {
        let credential = terms.credential(kind);
        let found = credential.and_then(|c| Some((c.target?, self.ledger.share(c.account, now)?)));
        let Some((target, share)) = found else { return 0.0 };
        let gap = match self.site.policy.fairshare.relative {
            true => 1.0 - share / target.percent,
            false => target.percent - share,
        };
        match target.kind {
            TargetKind::Both => gap,
            TargetKind::Floor => gap.max(0.0),
            TargetKind::Ceiling => gap.min(0.0),
        }
    }

    /// In seconds. Time behind an idle limit does not count, or stuffing the queue would pay.
    pub(crate) fn waited(&self, job: &Job, ticket: Ticket, now: Timestamp) -> f64 {
        self.wait_since(&job.terms, ticket, || self.idle.admitted_at(&job.terms, ticket.id), now)
    }

    /// Of any line's front.
    pub(super) fn longest_wait(&self, shelf: &Shelf, now: Timestamp) -> f64 {
        self.wait_since(&shelf.terms, shelf.bounds.first, || self.idle.first_admission(shelf), now)
    }

    fn wait_since(
        &self,
        terms: &Terms,
        Ticket { arrival, .. }: Ticket,
        admitted: impl FnOnce() -> Option<Timestamp>,
        now: Timestamp,
    ) -> f64 {
        let since = match terms.has_idle_limit && !self.site.policy.weights.always_accrue {
            true => admitted().unwrap_or(now).max(arrival.since),
            false => arrival.since,
        };
        elapsed(since, now) as f64
    }
}
