//! The order of the queue.

use std::cmp::Reverse;

use ordered_float::OrderedFloat;
use torsion_proto::Timestamp;

use super::{LineId, Ticket};
use crate::{
    Component, Factor, Flag, Kind, Measure, Scheduler, SystemPriority, TargetKind,
    policy::Style,
    terms::{Job, Terms},
    time::elapsed,
};

/// The balanced policy books a start for a job this short without making it wait for others.
pub(crate) const SHORT_WALLTIME: u64 = 3600;
/// Added to each wait, so that size also orders the jobs that have only just come.
const HEAD_START: f64 = 600.0;
/// What priority takes a job with no walltime to ask for, as Maui does: a hundred days.
const LONGEST_WALLTIME: u64 = 8_639_999;
/// Weights cannot raise a priority past this. System priorities start from it.
const HIGHEST: f64 = 1e15;

/// The greatest goes first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Rank {
    pub priority: OrderedFloat<f64>,
    /// A preemptor goes before the jobs that it would only have to stop again.
    preempts: bool,
    /// The balanced policy: its owner holds no more than half of the cluster.
    modest: bool,
    /// The balanced policy: its wait over its size.
    pub urgency: OrderedFloat<f64>,
}

/// A waiting job, ordered by when a pass comes to it: the greatest first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Turn {
    pub rank: Rank,
    ticket: Reverse<Ticket>,
    pub line: LineId,
}

impl Turn {
    pub fn ticket(&self) -> Ticket {
        self.ticket.0
    }
}

impl Scheduler {
    pub(crate) fn turn(&self, line: LineId, ticket: Ticket, now: Timestamp) -> Turn {
        let job = self.waiting.job(line);
        let waited = self.waited(job, ticket, now);
        let mut turn = self.turn_by_age(line, ticket, now);
        if self.site.policy.style == Style::Balanced {
            let held = self.ledger[job.terms.user].running.cores();
            let size = f64::from(job.cores) * walltime(job) * self.expected_run_time(job);
            turn.rank.modest = 2.0 * held <= self.cluster.capacity.cores.into();
            turn.rank.urgency = OrderedFloat((waited + HEAD_START) / size);
        }
        turn
    }

    /// By priority, and then by nothing but the time of arrival.
    pub(crate) fn turn_by_age(&self, line: LineId, ticket: Ticket, now: Timestamp) -> Turn {
        let job = self.waiting.job(line);
        let (priority, preempts) =
            (self.priority_of(job, ticket, now).into(), job.terms.is_preemptor);
        let rank = Rank { priority, preempts, modest: true, urgency: OrderedFloat(0.0) };
        Turn { rank, ticket: Reverse(ticket), line }
    }

    pub(crate) fn expected_run_time(&self, job: &Job) -> f64 {
        let run_times = &self.ledger[job.terms.user].run_times;
        run_times.expect((job.cores, job.request.walltime)).unwrap_or(f64::MAX).min(walltime(job))
    }

    pub(crate) fn priority_of(&self, job: &Job, ticket: Ticket, now: Timestamp) -> f64 {
        self.priority_after(job, self.waited(job, ticket, now), now)
    }

    pub(crate) fn priority_after(&self, job: &Job, waited: f64, now: Timestamp) -> f64 {
        self.priority_from(|_| true, job, waited, now)
    }

    /// What its credentials and an admin give it.
    pub(crate) fn fixed_priority(&self, job: &Job, now: Timestamp) -> f64 {
        self.priority_from(|component| component == Component::Cred, job, 0.0, now)
    }

    fn priority_from(
        &self,
        counts: impl Fn(Component) -> bool,
        job: &Job,
        waited: f64,
        now: Timestamp,
    ) -> f64 {
        let weights = &self.site.policy.weights;
        let components = job.terms.formula.iter().filter(|(component, ..)| counts(*component));
        let components = components.map(|(_, component, factors)| {
            let each = factors.iter().map(|&(factor, weight)| {
                weight.weight * weight.capped(self.factor(factor, job, waited, now))
            });
            component.weight * component.capped(each.sum())
        });
        let least = if weights.allow_negative || weights.reject_negative { -HIGHEST } else { 1.0 };
        let weighted = (0.0 + components.sum::<f64>()).clamp(least, HIGHEST);
        match job.terms.wishes.system_priority {
            Some(SystemPriority::Absolute(priority)) => HIGHEST + 1.0 + f64::from(priority),
            _ if job.terms.has(Flag::Ntr) => HIGHEST + 1.0,
            Some(SystemPriority::Relative(change)) => weighted + f64::from(change),
            None => weighted,
        }
    }

    /// Before its cap and weight.
    pub(crate) fn factor(&self, factor: Factor, job: &Job, waited: f64, now: Timestamp) -> f64 {
        let terms = &*job.terms;
        let own = |kind| terms.credential(kind).map_or(0.0, |credential| credential.priority);
        let least_walltime = self.site.policy.weights.least_walltime as f64;
        let expansion = || (waited + walltime(job)) / walltime(job).max(least_walltime);
        // It soars as the target comes near, and stays at its peak beyond.
        let nearness = |target: Option<f64>, value: f64| {
            target.map_or(0.0, |target| (target - value).max(0.0001).powi(-2))
        };
        let usage = || self.cluster.least_usage(job, job.cores, now);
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
            Factor::Node => job.nodes().into(),
            Factor::Proc => job.cores.into(),
            Factor::Mem => usage().get(Measure::Megabytes, now) as f64,
            Factor::Ps => f64::from(job.cores) * walltime(job),
            Factor::Pe => usage().equivalents(),
            Factor::Walltime => walltime(job),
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
        let since = match job.terms.has_idle_limit && !self.site.policy.weights.always_accrue {
            true => self.idle.admitted_at(ticket.id).unwrap_or(now),
            false => ticket.arrival.since,
        };
        elapsed(since, now) as f64
    }
}

fn walltime(job: &Job) -> f64 {
    job.request.walltime.unwrap_or(LONGEST_WALLTIME).max(1) as f64
}
