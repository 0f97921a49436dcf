//! The nodes, each with a timeline of what runs on it and what is booked on it. It is changed claim
//! by claim and answers every question of where and when a job fits.

mod bookings;
mod comebacks;
mod host;
mod offer;
mod pools;
mod search;
mod timeline;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

pub(crate) use bookings::Booking;
pub(crate) use comebacks::Comeback;
pub(crate) use host::Host;
use host::{Block, Preference, Tenant};
pub(crate) use offer::Ask;
use pools::Pools;
pub(crate) use timeline::Tenancy;
use torsion_proto::{JobId, Timestamp};

use crate::{
    Amount, Load, Name, Node, NodeId, Share, Sharing,
    ledger::Usage,
    policy::Nodes,
    reservations::Reservation,
    terms::{Job, Terms},
    time::Window,
};

#[derive(Debug, Clone, Default)]
pub(crate) struct Cluster {
    pub policy: Nodes,
    pub hosts: BTreeMap<NodeId, Host>,
    /// The available nodes that have a core unused, and those that have none.
    open: BTreeSet<Preference>,
    full: BTreeSet<Preference>,
    pub floating: Pools,
    pub bookings: Vec<Booking>,
    pub comebacks: Vec<Comeback>,
    /// Each with the nodes that it lies on.
    reservations: Vec<(Arc<Reservation>, Vec<NodeId>)>,
    /// The same nodes with no job and only the reservations that never cease; set if any recurs.
    vacant: Option<Arc<Cluster>>,
    /// On the available nodes.
    pub unused_cores: u64,
    /// Of all nodes.
    pub capacity: Amount,
    /// No node has more cores than this.
    widest: u32,
    /// Rises with each change that could alter what an idle cluster can run.
    pub layout: u64,
}

/// A node's entry in the sums and sets of the cluster.
#[derive(Clone, Copy, PartialEq)]
struct Listing {
    preference: Preference,
    unused_cores: u32,
}

impl Cluster {
    /// The same nodes under another policy, with nothing on them.
    pub fn emptied(&self, policy: Nodes) -> Self {
        let floating = Pools::new(&policy.floating);
        let mut cluster = Self { policy, floating, layout: self.layout + 1, ..Self::default() };
        for (&id, host) in &self.hosts {
            cluster.set_node(id, host.reported.clone());
            cluster.set_load(id, host.load);
        }
        cluster
    }

    pub fn set_node(&mut self, id: NodeId, node: Node) {
        let mut host = Host::new(id, node, &self.policy);
        if let Some(old) = self.take_host(id) {
            (host.load, host.blocks) = (old.load, old.blocks);
            old.tenants.into_iter().for_each(|tenant| host.seat(tenant));
        }
        self.capacity = self.capacity.plus(host.node.capacity);
        self.widest = self.widest.max(host.node.capacity.cores);
        self.relist(None, listing(&host, &self.policy));
        self.hosts.insert(id, host);
    }

    pub fn take_host(&mut self, id: NodeId) -> Option<Host> {
        self.layout += 1;
        let host = self.hosts.remove(&id)?;
        self.capacity = self.capacity.minus(host.node.capacity);
        self.relist(listing(&host, &self.policy), None);
        Some(host)
    }

    pub fn set_load(&mut self, id: NodeId, load: Option<Load>) {
        self.change_host(id, |host| host.load = load);
    }

    pub fn set_reservations(&mut self, reservations: impl Iterator<Item = Arc<Reservation>>) {
        self.lay_out(reservations);
        let all = self.reservations.iter().map(|(reservation, _)| reservation);
        self.vacant = all.clone().any(|reservation| reservation.recurs()).then(|| {
            let mut vacant = self.emptied(self.policy.clone());
            vacant.lay_out(all.filter(|one| one.recurs() || one.end.is_none()).cloned());
            Arc::new(vacant)
        });
    }

    fn lay_out(&mut self, reservations: impl Iterator<Item = Arc<Reservation>>) {
        self.layout += 1;
        self.hosts.values_mut().for_each(|host| host.blocks.clear());
        let ids: BTreeMap<Name, NodeId> =
            self.hosts.values().map(|host| (host.node.name.clone(), host.id)).collect();
        self.reservations.clear();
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
    }

    pub fn seat(
        &mut self,
        id: JobId,
        terms: &Arc<Terms>,
        shares: &[Share],
        tenancy: Tenancy,
        window: Window,
    ) {
        self.floating.change(&terms.floating, tenancy, window, Amount::plus);
        for &Share { node, amount } in shares {
            let tenant = Tenant { id, terms: terms.clone(), tenancy, window, amount };
            self.change_host(node, |host| host.seat(tenant));
        }
    }

    /// Undoes `seat`.
    pub fn unseat(
        &mut self,
        id: JobId,
        terms: &Terms,
        shares: &[Share],
        tenancy: Tenancy,
        window: Window,
    ) {
        self.floating.change(&terms.floating, tenancy, window, Amount::minus);
        for share in shares {
            self.change_host(share.node, |host| host.unseat(id, tenancy));
        }
    }

    /// The least that a job would use on so many cores, if it started now.
    pub fn least_usage(&self, job: &Job, cores: u32, now: Timestamp) -> Usage {
        let memory = job.request.memory(cores);
        let nodes = job.nodes().max(cores.div_ceil(self.widest.max(1)));
        Usage::of(Amount { cores, gpus: 0, memory }, nodes, job.window(now).end, self.capacity)
    }

    /// What a job counts for once it runs: as in Maui, every core of a node that it has to itself.
    pub fn usage_held(&self, job: &Job, shares: &[Share], end: Timestamp) -> Usage {
        let held = shares.iter().map(|&Share { node, amount }| {
            let own = self
                .hosts
                .get(&node)
                .filter(|host| host.sharing_for(&job.terms) >= Sharing::SingleJob);
            Amount {
                cores: own.map_or(0, |host| host.node.capacity.cores).max(amount.cores),
                ..amount
            }
        });
        let amount = held.fold(Amount::default(), Amount::plus);
        Usage::of(amount, shares.len() as u32, end, self.capacity)
    }

    /// The available nodes that have a core unused, the most preferred first.
    pub fn open_hosts(&self) -> impl Iterator<Item = &Host> + Clone {
        self.open.iter().filter_map(|(_, id)| self.hosts.get(id))
    }

    /// The available nodes, the full ones first: booked there, a job leaves more to backfill.
    pub fn available_hosts(&self) -> impl Iterator<Item = &Host> + Clone {
        self.full.iter().filter_map(|(_, id)| self.hosts.get(id)).chain(self.open_hosts())
    }

    fn change_host(&mut self, id: NodeId, change: impl FnOnce(&mut Host)) {
        if let Some(host) = self.hosts.get_mut(&id) {
            let before = listing(host, &self.policy);
            change(host);
            let after = listing(host, &self.policy);
            self.relist(before, after);
        }
    }

    fn relist(&mut self, before: Option<Listing>, after: Option<Listing>) {
        let cores = |listing: Option<Listing>| listing.map_or(0, |l| u64::from(l.unused_cores));
        self.unused_cores = self.unused_cores + cores(after) - cores(before);
        let place = |listing: Option<Listing>| listing.map(|l| (l.preference, l.unused_cores > 0));
        if place(before) == place(after) {
            return;
        }
        if let Some((preference, is_open)) = place(before) {
            (if is_open { &mut self.open } else { &mut self.full }).remove(&preference);
        }
        if let Some((preference, is_open)) = place(after) {
            (if is_open { &mut self.open } else { &mut self.full }).insert(preference);
        }
    }
}

fn listing(host: &Host, policy: &Nodes) -> Option<Listing> {
    host.node.available.then(|| Listing {
        preference: host.preference(policy.allocation),
        unused_cores: host.unused().cores,
    })
}
