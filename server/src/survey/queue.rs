//! The whole queue.

use std::collections::{BTreeMap, HashMap};

use torsion_proto::{Indices, JobId, JobNumber};

use super::{
    Scope,
    facts::{Facts, run_facts},
};
use crate::{
    answers::{self, Occupancy},
    state,
};

impl Scope<'_> {
    pub(super) fn queue(&self, with_parts: bool) -> impl FnOnce() -> answers::Queue + use<> {
        let (state, now, cluster) = (self.state, self.now, self.occupancy());
        let unfinished = state.jobs.values().filter(|e| e.state() != state::JobState::Complete);
        let facts: Vec<_> =
            unfinished.filter(|e| self.sees(&e.job)).map(|e| Facts::of(e)).collect();
        let runs = state
            .parts
            .keys()
            .filter_map(|&id| Some((id, run_facts(state, state.run_of(id)?.1, now))));
        let (mut runs, scheduler): (HashMap<_, _>, _) = (runs.collect(), state.scheduler.clone());
        move || {
            let facts_of =
                |number| facts.get(facts.binary_search_by_key(&number, |facts| facts.number).ok()?);
            let mut running: Vec<_> = scheduler.running_jobs().collect();
            running.sort_by_key(|job| (job.end.is_none(), job.end));
            let running = running.into_iter().filter_map(|running| {
                let (id, qos) = (running.job, running.qos);
                let row = facts_of(id.number)?.run_row(id.index.unwrap_or(0), runs.remove(&id)?);
                Some(answers::Job { qos, ..row })
            });
            let mut jobs: Vec<_> = running.collect();
            let mut booked = BTreeMap::<JobNumber, Indices>::new();
            for JobId { number, index } in scheduler.outlook(now).bookings().iter().map(|b| b.job) {
                booked.entry(number).or_default().add(&Indices::one(index.unwrap_or(0)));
            }
            for waiting in scheduler.waiting_jobs(now) {
                let Some(facts) = facts_of(waiting.number) else { continue };
                let members = waiting.members.clone().unwrap_or_else(|| Indices::one(0));
                let booked = booked.get(&waiting.number).cloned().unwrap_or_default();
                let groups = [(&members & &booked, true), (&members - &booked, false)];
                for (members, has_reservation) in groups.into_iter().filter(|(m, _)| !m.is_empty())
                {
                    let parts = with_parts.then(|| scheduler.priority(waiting.number, now));
                    let row = facts.waiting_row(&members, &waiting);
                    jobs.push(answers::Job {
                        has_reservation,
                        priority_parts: parts.flatten(),
                        ..row
                    });
                }
            }
            for facts in &facts {
                jobs.extend(
                    facts.stalled.iter().map(|(members, why)| facts.stalled_row(members, why)),
                );
            }
            answers::Queue { now, cluster, jobs }
        }
    }

    fn occupancy(&self) -> Occupancy {
        let mut sum = Occupancy::default();
        for entry in self.state.nodes.iter() {
            let is_active = !entry.jobs.is_empty();
            if is_active || (entry.is_up() && !entry.node.is_offline()) {
                sum.nodes += 1;
                sum.active_nodes += u64::from(is_active);
                sum.procs += u64::from(entry.node.slots());
                sum.active_procs += entry.used_slots.len();
            }
        }
        sum
    }
}
