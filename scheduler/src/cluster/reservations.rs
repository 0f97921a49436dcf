//! Admins' reservations, as they lie on the nodes.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use torsion_proto::Timestamp;

use super::{Cluster, footing::Named, host::Block};
use crate::{Name, NodeId, reservations::Reservation};

impl Cluster {
    pub fn set_reservations(&mut self, reservations: impl Iterator<Item = Arc<Reservation>>) {
        self.lay_out(reservations);
        let all = self.reservations.iter().map(|(reservation, _)| reservation);
        let old = self.vacant.take().map(Arc::unwrap_or_clone);
        self.vacant = all.clone().any(|reservation| reservation.recurs()).then(|| {
            let mut vacant = old.unwrap_or_else(|| self.emptied(self.policy.clone()));
            vacant.lay_out(all.filter(|one| one.recurs() || one.end.is_none()).cloned());
            Arc::new(vacant)
        });
    }

    fn lay_out(&mut self, reservations: impl Iterator<Item = Arc<Reservation>>) {
        self.layout += 1;
        for id in self.reservations.drain(..).flat_map(|(_, nodes)| nodes) {
            self.hosts.get_mut(&id).into_iter().for_each(|host| host.blocks.clear());
        }
        let ids: FxHashMap<Name, NodeId> =
            self.hosts.values().map(|host| (host.node.name.clone(), host.id)).collect();
        for reservation in reservations {
            let mut nodes = Vec::new();
            for reserved in &reservation.nodes {
                if let Some(host) = ids.get(&reserved.name).and_then(|id| self.hosts.get_mut(id)) {
                    let (reservation, cores) = (reservation.clone(), reserved.cores);
                    host.blocks.push(Block { reservation, cores });
                    nodes.push(host.id);
                }
            }
            self.reservations.push((reservation, nodes));
        }
        self.named = Arc::new(Named::by(self.reservations.iter().map(|(one, _)| &**one)));
    }

    /// Whether a standing reservation has had to take a node that is not available.
    pub fn has_makeshift_reservation(&self) -> bool {
        let standing = self.reservations.iter().filter(|(reservation, _)| reservation.standing);
        let nodes = standing.flat_map(|(_, nodes)| nodes);
        nodes.filter_map(|id| self.hosts.get(id)).any(|host| !host.node.available)
    }

    pub fn has_reservations(&self) -> bool {
        !self.reservations.is_empty()
    }

    /// A node offers less to a longer job that starts now only if it reaches past one of these.
    pub fn narrowings(&self, now: Timestamp) -> impl Iterator<Item = Timestamp> {
        let of_reservations = self.reservations.iter().flat_map(move |(one, _)| {
            let grace = one.access.time_limit.unwrap_or(0);
            [one.start, one.start.max(now).saturating_add_unsigned(grace), one.window().end]
        });
        let of_bookings = self.kept().map(|(.., window)| window.start);
        of_bookings.chain(of_reservations).filter(move |&time| time > now)
    }
}
