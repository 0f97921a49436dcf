//! Whether even idle nodes could take a job. One that they could not gets no booking, and holds up
//! no other.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use torsion_proto::Timestamp;

use super::{Demand, LineId, Shelf, Slots, digest};
use crate::{Scheduler, cluster::Footing, terms::Job};

const MOST_FAMILIES: usize = 1 << 16;

/// What has been found out under one layout of the cluster, by footing and family.
#[derive(Debug, Clone, Default)]
pub(crate) struct Feasibility {
    layout: u64,
    /// The largest demands that fit.
    feasible: FxHashMap<(Footing, u64), Vec<Demand>>,
    /// The smallest that do not.
    hopeless: FxHashMap<Footing, FxHashMap<u64, Vec<Demand>>>,
}

impl Scheduler {
    pub(crate) fn could_run(&mut self, line: LineId, now: Timestamp) -> bool {
        if let Some(verdict) = self.known_feasibility(line) {
            return verdict;
        }
        let (job, (footing, demand)) = (self.waiting.job(line), self.feasibility_key(line));
        let (verdict, layout) = (self.cluster.could_run(job, now), self.cluster.layout);
        let known = &self.feasibility;
        if known.layout != layout || known.feasible.len() > MOST_FAMILIES {
            self.feasibility = Arc::new(Feasibility { layout, ..Feasibility::default() });
        }
        let known = Arc::make_mut(&mut self.feasibility);
        if verdict {
            let largest = known.feasible.entry((footing, demand.family)).or_default();
            largest.retain(|other| !demand.covers(other));
            largest.push(demand);
        } else if !job.terms.needs_reservation() {
            let smallest = known.hopeless.entry(footing).or_default();
            let smallest = smallest.entry(demand.family).or_default();
            smallest.retain(|other| !other.covers(&demand));
            smallest.push(demand);
        }
        verdict
    }

    pub(crate) fn known_feasibility(&self, line: LineId) -> Option<bool> {
        let known = Some(&self.feasibility).filter(|known| known.layout == self.cluster.layout)?;
        let (footing, demand) = self.feasibility_key(line);
        let largest = known.feasible.get(&(footing, demand.family));
        if largest.is_some_and(|all| all.iter().any(|other| other.covers(&demand))) {
            return Some(true);
        }
        is_beyond(known.hopeless.get(&footing)?, &demand).then_some(false)
    }

    /// These lines, less those that are known to be hopeless.
    pub(crate) fn without_hopeless(&self, shelf: &Shelf, slots: Slots) -> Slots {
        let Feasibility { layout, hopeless, .. } = &*self.feasibility;
        if slots == 0 || hopeless.is_empty() || *layout != self.cluster.layout {
            return slots;
        }
        match hopeless.get(&self.cluster.footing_when_idle(&shelf.terms)) {
            Some(smallest) => shelf.select(slots, |demand| !is_beyond(smallest, demand)),
            None => slots,
        }
    }

    fn feasibility_key(&self, line: LineId) -> (Footing, Demand) {
        let (job @ Job { terms, .. }, mut demand) =
            (self.waiting.job(line), self.waiting.demand(line));
        // Room in a reservation comes and goes, so a verdict says nothing of other jobs.
        if terms.needs_reservation() {
            demand.family = digest(job);
        }
        if !self.cluster.has_reservations() {
            demand.seconds = 0;
        }
        (self.cluster.footing_when_idle(terms), demand)
    }
}

fn is_beyond(smallest: &FxHashMap<u64, Vec<Demand>>, demand: &Demand) -> bool {
    smallest.get(&demand.family).is_some_and(|all| all.iter().any(|other| demand.covers(other)))
}
