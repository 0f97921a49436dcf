//! Whether a job can start this instant, given its limits and every booking.

use torsion_proto::{JobId, Timestamp, resources::Shape};

use crate::{Placement, Reason, Scheduler, cluster::Ask, policy::Level, terms::Job};

pub(crate) enum Misfit {
    Nodes,
    /// What it would be given is over a limit.
    Limit(Reason),
    /// It would use up a limit that this booked job needs.
    Starves(JobId),
}

impl Scheduler {
    /// A job that `has_booking` need not save a limit for another: each would wait for the other.
    pub(crate) fn fit(
        &self,
        ask: Ask,
        level: Level,
        has_booking: bool,
    ) -> Result<Placement, Misfit> {
        let Ask { job, now, .. } = ask;
        if job.terms.rules.is_empty() {
            return self.cluster.place(ask).ok_or(Misfit::Nodes);
        }
        let job = &job.on_at_most(self.most_cores_allowed(job, level, now));
        let check = |placement: Option<Placement>| {
            let placement = placement.ok_or(Misfit::Nodes)?;
            let usage = job.usage_on(placement.shares(), now, self.cluster.capacity);
            self.check_limits(&job.terms, usage, level, now).map_err(Misfit::Limit)?;
            let held = self.cluster.usage_held(job, placement.shares(), job.window(now).end);
            let starved = self.booking_starved_by(job, held, now).filter(|_| !has_booking);
            starved.map_or(Ok(placement), |id| Err(Misfit::Starves(id)))
        };
        match check(self.cluster.place(Ask { job, ..ask })) {
            // Only placing it shows how many nodes `procs=` or chunks take.
            Err(Misfit::Limit(_) | Misfit::Starves(_))
                if !matches!(job.request.shape, Shape::Parts(_)) =>
            {
                let least = job.on_at_most(job.cores);
                check(self.cluster.place_on_fewest_nodes(Ask { job: &least, ..ask }))
            }
            verdict => verdict,
        }
    }

    /// The top of a range of cores, as far as the limits allow.
    fn most_cores_allowed(&self, job: &Job, level: Level, now: Timestamp) -> u32 {
        let (mut allowed, mut most) = (job.cores, job.request.cores().most);
        while allowed < most {
            let cores = most - (most - allowed) / 2;
            let usage = self.cluster.least_usage(job.size_on(cores), now);
            match self.check_limits(&job.terms, usage, level, now) {
                Ok(()) => allowed = cores,
                Err(_) => most = cores - 1,
            }
        }
        allowed
    }
}
