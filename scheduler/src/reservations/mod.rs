//! Nodes set aside for some jobs, or for none: once by `setres`, or again and again by SRCFG.

mod access;
mod admin;
mod standing;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

pub use access::{Access, Grant};
pub use admin::{ReservationError, ReservationRequest, Selection};
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};
pub(crate) use standing::Standing;
use torsion_proto::Timestamp;

use crate::{
    Name,
    cluster::{Cluster, Host},
    terms::Terms,
    time::Window,
};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reservation {
    /// `maint.0`. A job can ask for it by that, or by the part before the last dot.
    pub name: Name,
    pub start: Timestamp,
    /// Not set if it never ends.
    pub end: Option<Timestamp>,
    pub nodes: Vec<ReservedNode>,
    pub access: Access,
    /// It comes from SRCFG, so there is no need to store it.
    pub standing: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReservedNode {
    pub name: Name,
    /// Not set for the whole node.
    pub cores: Option<u32>,
}

impl Reservation {
    pub(crate) fn window(&self) -> Window {
        Window { start: self.start, end: self.end.unwrap_or(Timestamp::MAX) }
    }

    pub(crate) fn admits(&self, terms: &Terms, job: Window) -> bool {
        let overlap = self.window().overlap(job).map_or(0, Window::seconds);
        (!self.access.by_name || self.is_asked_for(terms)) && self.access.admits(terms, overlap)
    }

    pub(crate) fn attracts(&self, terms: &Terms, job: Window) -> bool {
        self.window().overlap(job).is_some() && self.admits(terms, job)
    }

    /// For a job that may run nowhere but in a reservation.
    pub(crate) fn can_host(&self, terms: &Terms, job: Window) -> bool {
        let window = self.window();
        (terms.wishes.reservation.is_none() || self.is_asked_for(terms))
            && window.contains(job.start)
            && job.end <= window.end
            && self.admits(terms, job)
    }

    /// The name that `setres -n` or its SRCFG gave it.
    pub fn stem(&self) -> &str {
        self.name.rsplit_once('.').map_or("", |(stem, _)| stem)
    }

    pub(crate) fn recurs(&self) -> bool {
        self.standing && self.end.is_some()
    }

    fn is_asked_for(&self, terms: &Terms) -> bool {
        let stem = self.stem();
        terms.wishes.reservation.as_ref().is_some_and(|name| *name == self.name || **name == *stem)
    }

    /// The next time at which it starts to admit jobs that it did not before, or ends.
    pub(crate) fn next_edge(&self, after: Timestamp) -> Option<Timestamp> {
        let limit = self.end.zip(self.access.time_limit);
        let last_stretch = limit.map(|(end, limit)| end.saturating_sub_unsigned(limit));
        let edges = [Some(self.start), last_stretch, self.end];
        edges.into_iter().flatten().filter(|&edge| edge > after).min()
    }

    fn is_over(&self, now: Timestamp) -> bool {
        self.end.is_some_and(|end| end <= now)
    }
}

/// Every reservation that has not ended.
#[derive(Debug, Clone)]
pub(crate) struct Calendar {
    pub zone: TimeZone,
    pub all: BTreeMap<Name, Arc<Reservation>>,
    /// Occurrences beyond a rule's DEPTH. They are not listed, but jobs are planned around them.
    later: Vec<Arc<Reservation>>,
    /// Occurrences of standing reservations that an admin has released.
    released: BTreeMap<Name, Arc<Reservation>>,
    /// When `refresh` has work to do.
    pub due: Option<Timestamp>,
}

impl Calendar {
    pub fn new() -> Self {
        Self {
            zone: TimeZone::UTC,
            all: BTreeMap::new(),
            later: Vec::new(),
            released: BTreeMap::new(),
            due: None,
        }
    }

    pub fn invalidate(&mut self) {
        self.due = Some(Timestamp::MIN);
    }

    pub fn release(&mut self, name: &str) -> Option<Arc<Reservation>> {
        let reservation = self.all.remove(name)?;
        if reservation.standing {
            self.released.insert(reservation.name.clone(), reservation.clone());
        }
        self.invalidate();
        Some(reservation)
    }

    pub fn binding(&self) -> impl Iterator<Item = &Arc<Reservation>> {
        self.all.values().chain(&self.later)
    }

    fn reserved_during(&self, window: Window) -> BTreeSet<&Name> {
        let overlapping = self.binding().filter(|other| other.window().overlap(window).is_some());
        overlapping.flat_map(|other| &other.nodes).map(|node| &node.name).collect()
    }

    /// Drops what has ended, and lays out the coming occurrences of each standing rule.
    pub fn refresh(&mut self, rules: &BTreeMap<Name, Standing>, cluster: &Cluster, now: Timestamp) {
        let before: BTreeMap<_, _> = self.binding().map(|r| (r.name.clone(), r.clone())).collect();
        self.all.retain(|_, reservation| !reservation.standing && !reservation.is_over(now));
        self.later.clear();
        self.released.retain(|_, reservation| !reservation.is_over(now));
        for (rule_name, rule) in rules {
            let mut usual = Vec::new();
            for (index, (label, start, end)) in
                rule.occurrences(now, &self.zone).into_iter().enumerate()
            {
                let name = Name::from(format!("{rule_name}.{label}"));
                if self.released.contains_key(&name) || self.all.contains_key(&name) {
                    continue;
                }
                let (access, old) = (rule.access.clone(), before.get(&name));
                // One that never ends began when it was first laid out.
                let start = old.filter(|_| end.is_none()).map_or(start, |old| old.start.min(start));
                let mut new =
                    Reservation { name, start, end, nodes: vec![], access, standing: true };
                let kept = old.map_or(&[][..], |old| &old.nodes);
                let taken = self.reserved_during(new.window());
                new.nodes = rule.choose_nodes(&new, (kept, &usual), cluster, &taken, now);
                usual.clone_from(&new.nodes);
                if index < rule.depth() {
                    self.all.insert(new.name.clone(), Arc::new(new));
                } else {
                    self.later.push(Arc::new(new));
                }
            }
        }
        let known = self.all.values().chain(self.released.values());
        self.due = known.filter_map(|reservation| reservation.next_edge(now)).min();
    }
}

/// Up to `tasks` tasks of so many cores each, or of a whole node each, from the hosts in order.
fn take_tasks<'a>(
    hosts: impl Iterator<Item = &'a Host>,
    cores_per_task: Option<u32>,
    tasks: Option<u32>,
) -> (Vec<ReservedNode>, u32) {
    let (mut nodes, mut found) = (Vec::new(), 0u32);
    for host in hosts {
        let room = cores_per_task.map_or(1, |cores| host.node.capacity.cores / cores.max(1));
        // A plain list of hosts asks for one task on each.
        let taken = room.min(tasks.map_or(1, |tasks| tasks - found));
        if taken > 0 {
            let cores = cores_per_task.map(|cores| cores * taken);
            nodes.push(ReservedNode { name: host.node.name.clone(), cores });
            found += taken;
        }
    }
    (nodes, found)
}
