//! Who has which cores when: running jobs, jobs with a promised start, and admins.

use itertools::Either;
use torsion_proto::JobId;
use torsion_scheduler::{
    Name, NodeId,
    reservations::{Reservation, ReservedNode},
};

use super::Scope;
use crate::{
    answers::{self, Holder, Reservations, Share},
    state::State,
};

impl Scope<'_> {
    /// Of running jobs, only those on `node` if one is given.
    pub(super) fn reservations(
        &self,
        node: Option<NodeId>,
    ) -> impl FnOnce() -> Reservations + use<> {
        let (state, now, owner) = (self.state, self.now, self.only_owner());
        let of_admins = state.scheduler.reservations().map(|one| reservation_row(state, one));
        let (of_admins, scheduler): (Vec<_>, _) = (of_admins.collect(), state.scheduler.clone());
        move || {
            let is_seen = |user: &Name| owner.as_ref().is_none_or(|owner| owner == user);
            let of_job = |id: JobId, holder, start, end, shares: Vec<torsion_scheduler::Share>| {
                let nodes = shares.iter().filter_map(|share| {
                    let node = scheduler.node_name(share.node)?;
                    Some(Share { node, procs: share.amount.cores.into() })
                });
                let (name, nodes) = (id.to_string(), nodes.collect());
                answers::Reservation { name, holder, start, end, nodes }
            };
            let running = match node {
                Some(node) => Either::Left(scheduler.running_on(node)),
                None => Either::Right(scheduler.running_jobs()),
            };
            let running = (running.filter(|r| is_seen(&r.user)))
                .map(|r| of_job(r.job, Holder::RunningJob, Some(r.start), r.end, r.shares));
            let booked =
                (scheduler.outlook(now).bookings().into_iter().filter(|b| is_seen(&b.user)))
                    .map(|b| of_job(b.job, Holder::IdleJob, b.start, b.end, b.shares));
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
