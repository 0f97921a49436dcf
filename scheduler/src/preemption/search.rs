//! The cheapest victims for one preemptor. A set is tried by taking its jobs off the cluster and
//! asking whether the preemptor fits, so every rule that binds a start binds a preemption too.

use std::collections::BTreeMap;

use itertools::Itertools;
use ordered_float::OrderedFloat;
use torsion_proto::{JobId, Timestamp};

use super::{
    Method,
    standing::{Standing, method_for},
};
use crate::{
    Amount, NodeId, Placement, Scheduler, Sharing,
    cluster::{Ask, Booking, Cluster, Comeback, Host, Tenancy},
    placement::usable_cores,
    policy::Level,
    queue::Ticket,
    terms::Job,
    time::known,
};

/// What it costs to disturb a core at all, and to write its image and read it back, as so many
/// seconds of lost work.
const DISTURBANCE: f64 = 60.0;
const IMAGE: f64 = 300.0;
/// Among this many jobs or fewer, every set is tried.
const EXHAUSTIVE: usize = 8;

#[derive(Debug, Clone, Copy)]
struct Prospect {
    id: JobId,
    standing: Standing,
    method: Method,
    cores: f64,
    cost: f64,
}

/// The jobs that one pass could preempt.
pub(crate) struct Prospects {
    /// The cheapest for each core first.
    all: Vec<Prospect>,
    has_failed: bool,
    /// After two searches have failed: the cluster less all that yields to that priority. It turns
    /// most other hopeless preemptors away without a look at any victim.
    bare: Option<(f64, Cluster)>,
}

/// How a preemptor gets its place.
pub(crate) enum Way {
    /// With no victim if it only takes cores that were lent, or booked for a preemptee.
    Through(Vec<(JobId, Method)>, Placement),
    /// It needs room that another's victims are about to leave.
    Behind(Placement),
}

impl Scheduler {
    /// `is_fresh` names the jobs that this very plan has started, which it must not also stop.
    pub(crate) fn prospects(
        &mut self,
        now: Timestamp,
        is_fresh: impl Fn(JobId) -> bool,
    ) -> Prospects {
        let mut all = Vec::new();
        for &id in self.preemptions.preemptees.iter().rev() {
            let Some(running) = self.running.get(&id) else { continue };
            let (fate, worked) = (self.preemptions.fate_of(id), running.worked(now));
            let grace = running.job.terms.preemption.least_run.saturating_sub(worked);
            let safe_until = now.saturating_add_unsigned(grace.max(is_fresh(id).into()));
            let safe_until = safe_until.max(running.spared_until);
            let is_up = |node| self.cluster.hosts.get(node).is_some_and(|h| h.node.available);
            if fate.is_none() && safe_until > now {
                known(safe_until).into_iter().for_each(|time| self.agenda.wake_at(time));
            } else if running.shares.iter().all(|share| is_up(&share.node)) {
                let under_way = fate.map(|(_, method)| method);
                let Some(method) = under_way.or_else(|| method_for(running)) else { continue };
                let lost = match method {
                    Method::Suspend => 0.0,
                    Method::Checkpoint => IMAGE,
                    Method::Requeue => worked as f64,
                    Method::Cancel => 2.0 * (IMAGE + worked as f64),
                };
                let (standing, cores) = (self.standing_of(running, now), running.usage.cores());
                all.push(Prospect {
                    id,
                    standing,
                    method,
                    cores,
                    cost: cores * (DISTURBANCE + lost),
                });
            }
        }
        // The highest priority costs twice what the lowest does.
        let priorities = all.iter().map(|prospect| prospect.standing.priority);
        let range = priorities.minmax().into_option();
        self.preemptions.lowest_priority = range.map(|(least, _)| least);
        let (least, most) = range.unwrap_or_default();
        for prospect in all.iter_mut().filter(|_| most > least) {
            prospect.cost *= 1.0 + (prospect.standing.priority - least) / (most - least);
        }
        all.sort_by_key(|prospect| OrderedFloat(prospect.cost / prospect.cores));
        Prospects { all, has_failed: false, bare: None }
    }

    /// For a preemptor that is eligible and does not fit. Its own booking must have been lifted.
    /// The cluster is left as it was.
    pub(crate) fn find_way(
        &mut self,
        prospects: &mut Prospects,
        (job, ticket): (&Job, Ticket),
        level: Level,
        had_booking: bool,
        now: Timestamp,
    ) -> Option<Way> {
        let standing = self.standing(job, self.waited(job, ticket, now), now);
        let bare = prospects.bare.as_ref().filter(|(most, _)| standing.priority <= *most);
        if bare
            .is_some_and(|(_, bare)| !had_booking && bare.place(Ask::new(job, now, now)).is_none())
        {
            return None;
        }
        let lacks_bare = bare.is_none();
        let mut trial = Trial::new(self, &prospects.all, job, standing, (level, had_booking), now);
        let way = trial.search();
        drop(trial);
        if way.is_some() {
            prospects.bare = None;
        } else if std::mem::replace(&mut prospects.has_failed, true) && lacks_bare {
            let strongest = standing.at_its_strongest();
            let mut trial = Trial::new(self, &prospects.all, job, strongest, (level, true), now);
            (0..trial.jobs.len()).for_each(|index| trial.set_out(index, true));
            prospects.bare = Some((standing.priority, trial.scheduler.cluster.clone()));
        }
        way
    }
}

/// The cluster with some jobs taken off it. Dropping it puts everything back.
struct Trial<'a> {
    scheduler: &'a mut Scheduler,
    job: &'a Job,
    level: Level,
    had_booking: bool,
    now: Timestamp,
    /// The first `free` may be chosen. The rest are making way for another preemptor already.
    jobs: Vec<Prospect>,
    free: usize,
    is_out: Vec<bool>,
    bookings: Vec<Booking>,
    comebacks: Vec<Comeback>,
}

impl<'a> Trial<'a> {
    fn new(
        scheduler: &'a mut Scheduler,
        prospects: &[Prospect],
        job: &'a Job,
        standing: Standing,
        (level, had_booking): (Level, bool),
        now: Timestamp,
    ) -> Self {
        let (mut jobs, leaving): (Vec<Prospect>, Vec<_>) = (prospects.iter())
            .filter(|prospect| prospect.standing.yields_to(standing))
            .partition(|prospect| scheduler.preemptions.fate_of(prospect.id).is_none());
        let free = jobs.len();
        jobs.extend(leaving);
        // What is kept for a job that it could preempt is no obstacle to it.
        let cluster = &scheduler.cluster;
        let kept =
            cluster.bookings.iter().map(|b| b.id).chain(cluster.comebacks.iter().map(|c| c.id));
        let yielding = kept.filter(|&id| {
            let waiting = || {
                let (line, ticket) = scheduler.waiting.find(id)?;
                let job = scheduler.waiting.job(line);
                // The wait of a victim does not shield it from the preemptor that follows.
                let waited =
                    if job.terms.is_owed() { 0.0 } else { scheduler.waited(job, ticket, now) };
                Some(scheduler.standing(job, waited, now))
            };
            let running = scheduler.running.get(&id).map(|r| scheduler.standing_of(r, now));
            running.or_else(waiting).is_some_and(|other| other.yields_to(standing))
        });
        let yielding = yielding.sorted().collect_vec();
        let bookings = scheduler.cluster.lift(|b| yielding.binary_search(&b.id).is_ok());
        let comebacks = scheduler.cluster.lift_comebacks(|c| yielding.binary_search(&c.id).is_ok());
        let is_out = vec![false; jobs.len()];
        Self { scheduler, job, level, had_booking, now, jobs, free, is_out, bookings, comebacks }
    }

    fn search(&mut self) -> Option<Way> {
        let leaving = self.free..self.jobs.len();
        leaving.clone().for_each(|index| self.set_out(index, true));
        let victims = self.cheapest()?;
        self.take_only(&victims);
        let later = self.placement()?;
        leaving.for_each(|index| self.set_out(index, false));
        let victims = victims.iter().map(|&index| (self.jobs[index].id, self.jobs[index].method));
        let victims = victims.sorted_by_key(|&(id, _)| id).collect();
        Some(self.placement().map_or(Way::Behind(later), |at_once| Way::Through(victims, at_once)))
    }

    fn cheapest(&mut self) -> Option<Vec<usize>> {
        if self.placement().is_some() {
            return Some(Vec::new());
        }
        let first = self.enough_of(&(0..self.free).collect_vec())?;
        let other = if self.free <= EXHAUSTIVE {
            let sets = (0..self.free).powerset().filter(|set| self.cost(set) < self.cost(&first));
            let mut sets = sets.sorted_by_cached_key(|set| self.cost(set));
            sets.find(|set| self.is_enough(set))
        } else {
            self.take_only(&[]);
            self.enough_of(&self.node_by_node())
        };
        [first].into_iter().chain(other).min_by_key(|set| self.cost(set))
    }

    /// The first few in this order that make room, less each that is not needed for it.
    fn enough_of(&mut self, order: &[usize]) -> Option<Vec<usize>> {
        let (mut too_few, mut enough) = (0, order.len().min(1));
        while !self.is_enough(&order[..enough]) {
            if enough == order.len() {
                return None;
            }
            (too_few, enough) = (enough, order.len().min(2 * enough));
        }
        while enough - too_few > 1 {
            let middle = too_few.midpoint(enough);
            *(if self.is_enough(&order[..middle]) { &mut enough } else { &mut too_few }) = middle;
        }
        let mut victims = order[..enough].to_vec();
        self.take_only(&victims);
        let nodes = self.placement()?.shares().iter().map(|s| s.node).sorted().collect_vec();
        // Those on other nodes can only matter for a licence, so most go back untried.
        victims.retain(|&index| {
            let running = &self.scheduler.running[&self.jobs[index].id];
            running.shares.iter().any(|share| nodes.binary_search(&share.node).is_ok())
                || !running.job.terms.floating.is_empty()
        });
        self.take_only(&victims);
        victims.sort_by_key(|&index| OrderedFloat(-self.jobs[index].cost));
        victims.retain(|&index| {
            self.set_out(index, false);
            let is_needed = self.placement().is_none();
            self.set_out(index, is_needed);
            is_needed
        });
        Some(victims)
    }

    /// Cheap jobs may be scattered, when a request needs cores together. This order begins with
    /// the node that it costs least to make fit.
    fn node_by_node(&self) -> Vec<usize> {
        let mut by_node = BTreeMap::<NodeId, Vec<(usize, Amount)>>::new();
        for (index, prospect) in self.jobs[..self.free].iter().enumerate() {
            for share in &self.scheduler.running[&prospect.id].shares {
                let lent = Amount::of_cores(share.amount.cores);
                let freed = if prospect.method == Method::Suspend { lent } else { share.amount };
                by_node.entry(share.node).or_default().push((index, freed));
            }
        }
        let sets = by_node.iter().filter_map(|(node, jobs)| {
            self.cheapest_on(self.scheduler.cluster.hosts.get(node)?, jobs)
        });
        let sets = sets.sorted_by_cached_key(|set| self.cost(set));
        sets.flatten().chain(0..self.free).unique().collect()
    }

    /// A guess from amounts alone: the first few jobs that free enough, or one that does by itself.
    fn cheapest_on(&self, host: &Host, jobs: &[(usize, Amount)]) -> Option<Vec<usize>> {
        let indices = |jobs: &[(usize, Amount)]| jobs.iter().map(|&(index, _)| index).collect_vec();
        if host.sharing_for(&self.job.terms) >= Sharing::SingleJob {
            return Some(indices(jobs));
        }
        let unused = host.unused();
        let usable =
            |free| usable_cores(&self.job.request, &host.offering(free)).min(self.job.cores);
        let sums = jobs.iter().scan(unused, |sum, &(_, freed)| {
            *sum = sum.plus(freed);
            Some(usable(*sum))
        });
        let sums = sums.collect_vec();
        let most = sums.last().copied().filter(|&most| most > usable(unused))?;
        let first_few = &jobs[..=sums.partition_point(|&cores| cores < most)];
        let alone = jobs.chunks(1).filter(|one| usable(unused.plus(one[0].1)) == most);
        alone.chain([first_few]).map(indices).min_by_key(|set| self.cost(set))
    }

    fn cost(&self, set: &[usize]) -> OrderedFloat<f64> {
        OrderedFloat(set.iter().map(|&index| self.jobs[index].cost).sum())
    }

    fn is_enough(&mut self, set: &[usize]) -> bool {
        self.take_only(set);
        self.placement().is_some()
    }

    fn placement(&self) -> Option<Placement> {
        self.scheduler
            .fit(Ask::new(self.job, self.now, self.now), self.level, self.had_booking)
            .ok()
    }

    fn take_only(&mut self, set: &[usize]) {
        let mut wanted = vec![false; self.free];
        set.iter().for_each(|&index| wanted[index] = true);
        wanted.into_iter().enumerate().for_each(|(index, is_out)| self.set_out(index, is_out));
    }

    fn set_out(&mut self, index: usize, is_out: bool) {
        if std::mem::replace(&mut self.is_out[index], is_out) == is_out {
            return;
        }
        let (Prospect { id, method, .. }, cluster) =
            (self.jobs[index], &mut self.scheduler.cluster);
        let Some(running) = self.scheduler.running.get(&id) else { return };
        let away = if method == Method::Suspend { Tenancy::Suspended } else { Tenancy::Gone };
        let (from, to) = if is_out { (Tenancy::Running, away) } else { (away, Tenancy::Running) };
        cluster.unseat(id, &running.job.terms, &running.shares, from, running.window);
        cluster.seat(id, &running.job.terms, &running.shares, to, running.window);
    }
}

impl Drop for Trial<'_> {
    fn drop(&mut self) {
        (0..self.jobs.len()).for_each(|index| self.set_out(index, false));
        let cluster = &mut self.scheduler.cluster;
        self.bookings.drain(..).for_each(|booking| cluster.hold(booking));
        self.comebacks.drain(..).for_each(|comeback| cluster.hold_comeback(comeback));
    }
}
