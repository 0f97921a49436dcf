//! `setres` and `releaseres`.

use std::sync::Arc;

use itertools::Itertools;
use torsion_proto::Timestamp;

use super::{Access, Reservation, take_tasks};
use crate::{Name, Scheduler, cluster::Host, policy::HostPattern, time::Window};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ReservationRequest {
    /// A number is added to it. Without one it is the first name granted access, or SYSTEM.
    pub name: Option<Name>,
    pub start: Timestamp,
    /// Not set if it never ends.
    pub end: Option<Timestamp>,
    pub selection: Selection,
    /// Not set for whole nodes.
    pub cores_per_task: Option<u32>,
    pub features: Vec<String>,
    pub partition: Option<Name>,
    pub access: Access,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Selection {
    /// Names and regular expressions, or ALL. Jobs that already run there are left to finish.
    Hosts(String),
    /// On nodes that no running job and no other reservation needs at that time.
    Tasks(u32),
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum ReservationError {
    #[error("the reservation must end after it starts, and in the future")]
    NoTime,
    #[error("{0}")]
    BadPattern(String),
    #[error("no node matches")]
    NoNodes,
    #[error("no node matches {0}")]
    UnknownNode(String),
    #[error("only {found} of {wanted} tasks are free at that time")]
    TooFewTasks { wanted: u32, found: u32 },
}

impl Scheduler {
    /// Chooses the nodes and the name, and changes nothing: store the result, then add it.
    pub fn draft_reservation(
        &self,
        request: ReservationRequest,
        now: Timestamp,
    ) -> Result<Reservation, ReservationError> {
        let window =
            Window { start: request.start.max(now), end: request.end.unwrap_or(Timestamp::MAX) };
        if window.end <= window.start {
            return Err(ReservationError::NoTime);
        }
        let suited = self.cluster.hosts.values().filter(|host| {
            request.partition.as_ref().is_none_or(|name| **name == *host.partition())
                && host.node.has_labels(&request.features)
        });
        let nodes = match request.selection {
            Selection::Hosts(text) => {
                let mut pattern = HostPattern::default();
                pattern.add(&text).map_err(ReservationError::BadPattern)?;
                let all = self.cluster.hosts.values().map(|host| &host.node.name);
                if let Some(name) = pattern.unknown_names(all).next() {
                    return Err(ReservationError::UnknownNode(name.clone()));
                }
                let named = suited.filter(|host| pattern.matches(&host.node.name));
                take_tasks(named, request.cores_per_task, None).0
            }
            Selection::Tasks(wanted) => {
                let taken = self.calendar.reserved_during(window);
                let is_clear = |host: &&Host| {
                    host.node.available
                        && !taken.contains(&host.node.name)
                        && !host.running().any(|tenant| tenant.overlaps(window, now))
                };
                let unbooked_first = (suited.filter(is_clear))
                    .sorted_by_key(|host| host.timeline.peak(window, now).cores > 0);
                match take_tasks(unbooked_first, request.cores_per_task, Some(wanted)) {
                    (_, found) if found < wanted => {
                        return Err(ReservationError::TooFewTasks { wanted, found });
                    }
                    (nodes, _) => nodes,
                }
            }
        };
        if nodes.is_empty() {
            return Err(ReservationError::NoNodes);
        }
        let granted = request.access.grants.iter().find(|grant| !grant.denies);
        let stem = request.name.as_deref().or(granted.map(|g| &*g.name)).unwrap_or("SYSTEM");
        let mut names = (0..=self.calendar.all.len()).map(|n| Name::from(format!("{stem}.{n}")));
        let name = names.find(|name| !self.calendar.all.contains_key(name)).unwrap_or_default();
        let (start, end, access) = (window.start, request.end, request.access);
        Ok(Reservation { name, start, end, nodes, access, standing: false })
    }

    /// Takes the place of one with the same name. It is dropped by itself once it has ended.
    pub fn add_reservation(&mut self, reservation: Reservation) {
        let reservation = Reservation { standing: false, ..reservation };
        self.calendar.all.insert(reservation.name.clone(), Arc::new(reservation));
        self.calendar.invalidate();
    }

    /// Of a standing reservation this releases one occurrence.
    pub fn remove_reservation(&mut self, name: &str) -> Option<Arc<Reservation>> {
        self.calendar.release(name)
    }

    /// Keeps an occurrence of a standing reservation released, even before it is laid out.
    pub fn skip_occurrence(&mut self, occurrence: Reservation) {
        self.calendar.all.remove(&occurrence.name);
        self.calendar.released.insert(occurrence.name.clone(), Arc::new(occurrence));
        self.calendar.invalidate();
    }

    /// By name, standing ones included, as of the last `plan`.
    pub fn reservations(&self) -> impl Iterator<Item = &Reservation> {
        self.calendar.all.values().map(|reservation| &**reservation)
    }
}
