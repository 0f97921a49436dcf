//! Who has which cores when: running jobs, jobs with a promised start, and admins.

use std::collections::HashSet;

use torsion_proto::JobId;
use torsion_scheduler::reservations::{Reservation, ReservedNode};

use super::Scope;
use crate::{
    answers::{self, Holder, Reservations, Share},
    state::State,
};

impl Scope<'_> {
    pub(super) fn reservations(&self) -> impl FnOnce() -> Reservations + use<> {
        let (state, now, names) = (self.state, self.now, self.node_names());
        let own = (!self.sees_all).then(|| {
            let own = state.jobs.values().filter(|entry| self.sees(&entry.job));
            own.map(|entry| entry.job.number).collect::<HashSet<_>>()
        });
        let running: Vec<_> = state.scheduler.running_jobs().collect();
        let of_admins = state.scheduler.reservations().map(|one| reservation_row(state, one));
        let (of_admins, mut outlook): (Vec<_>, _) =
            (of_admins.collect(), state.scheduler.outlook(now));
        move || {
            let of_job = |id: JobId, holder, start, end, shares: Vec<torsion_scheduler::Share>| {
                let nodes = shares.iter().filter_map(|share| {
                    let node = names.get(&share.node)?.clone();
                    Some(Share { node, procs: share.amount.cores.into() })
                });
                let (name, nodes) = (id.to_string(), nodes.collect());
                let is_seen = own.as_ref().is_none_or(|own| own.contains(&id.number));
                is_seen.then_some(answers::Reservation { name, holder, start, end, nodes })
            };
            let running = (running.into_iter())
                .filter_map(|r| of_job(r.job, Holder::RunningJob, Some(r.start), r.end, r.shares));
            let booked = (outlook.bookings().into_iter())
                .filter_map(|b| of_job(b.job, Holder::IdleJob, b.start, b.end, b.shares));
            Reservations { now, reservations: running.chain(booked).chain(of_admins).collect() }
        }
    }
}

pub fn reservation_row(state: &State, reservation: &Reservation) -> answers::Reservation {
    let Reservation { name, start, end, nodes, access, standing } = reservation;
    let share = |ReservedNode { name, cores }: &ReservedNode| {
        let all = || state.nodes.named(name).map_or(0, |entry| entry.node.slots());
        Share { node: name.clone(), procs: cores.unwrap_or_else(all).into() }
    };
    answers::Reservation {
        name: name.to_string(),
        holder: Holder::User { standing: *standing, access: access.clone() },
        start: Some(*start),
        end: *end,
        nodes: nodes.iter().map(share).collect(),
    }
}
