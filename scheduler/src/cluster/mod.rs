//! The nodes, each with a timeline of what runs on it and what is booked on it. It is changed claim
//! by claim and answers every question of where and when a job fits.

mod bookings;
mod comebacks;
mod footing;
mod host;
mod hosts;
mod offer;
mod pools;
mod reservations;
mod search;
mod timeline;

use std::{collections::BTreeSet, sync::Arc};

pub(crate) use bookings::Booking;
pub(crate) use comebacks::Comeback;
pub(crate) use footing::Footing;
use footing::Named;
pub(crate) use host::Host;
use host::{Preference, Tenant};
use hosts::Hosts;
use itertools::{Either, Itertools};
pub(crate) use offer::Ask;
use pools::Pools;
pub(crate) use timeline::Tenancy;
use torsion_proto::{JobId, Timestamp};

use crate::{
    Amount, Load, Node, NodeId, Offer, Share, Sharing,
    ledger::{AccountId, Usage},
    policy::Nodes,
    reservations::Reservation,
    terms::{Job, Size, Terms},
    time::Window,
};

#[derive(Debug, Clone, Default)]
pub(crate) struct Cluster {
    pub policy: Arc<Nodes>,
    has_rules_on_users: bool,
    pub hosts: Hosts,
    /// The available nodes that have a core unused, and those that have none.
    open: BTreeSet<Preference>,
    full: BTreeSet<Preference>,
    /// `open` again, by the user who has the node to themselves. Kept only under such a rule.
    by_owner: BTreeSet<(Option<AccountId>, Preference)>,
    /// How many jobs have asked for nodes that only their user shares.
    private_seats: usize,
    pub floating: Pools,
    pub bookings: Vec<Booking>,
    pub comebacks: Vec<Comeback>,
    /// Each with the nodes that it lies on.
    reservations: Vec<(Arc<Reservation>, Vec<NodeId>)>,
    named: Arc<Named>,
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
    /// Rises whenever a job gives back what it held or had booked.
    pub releases: u64,
    /// Rises with each change to any node.
    pub changes: u64,
}

/// A node's entry in the sums and sets of the cluster.
#[derive(Clone, Copy, PartialEq)]
struct Listing {
    preference: Preference,
    unused_cores: u32,
    owner: Option<AccountId>,
}

impl Cluster {
    /// The same nodes under another policy, with nothing on them.
    pub fn emptied(&self, policy: Arc<Nodes>) -> Self {
        let floating = Pools::new(&policy.floating);
        let (layout, has_rules_on_users) = (self.layout + 1, policy.tell_users_apart());
        let mut cluster = Self { policy, has_rules_on_users, floating, layout, ..Self::default() };
        for host in self.hosts.values() {
            cluster.set_node(host.id, host.reported.clone());
            cluster.set_load(host.id, host.load);
        }
        cluster
    }

    pub fn set_node(&mut self, id: NodeId, node: Node) {
        self.vacant.iter_mut().for_each(|vacant| Arc::make_mut(vacant).set_node(id, node.clone()));
        let mut host = Host::new(id, node, &self.policy);
        if let Some(old) = self.take_host(id).map(Arc::unwrap_or_clone) {
            (host.load, host.blocks) = (old.load, old.blocks);
            old.tenants.into_iter().for_each(|tenant| host.seat(tenant));
        }
        self.capacity = self.capacity.plus(host.node.capacity);
        self.widest = self.widest.max(host.node.capacity.cores);
        self.relist(None, listing(&host, &self.policy));
        self.hosts.insert(host);
    }

    pub fn remove_node(&mut self, id: NodeId) {
        self.vacant.iter_mut().for_each(|vacant| Arc::make_mut(vacant).remove_node(id));
        self.take_host(id);
    }

    fn take_host(&mut self, id: NodeId) -> Option<Arc<Host>> {
        self.layout += 1;
        let host = self.hosts.remove(id)?;
        self.capacity = self.capacity.minus(host.node.capacity);
        self.relist(listing(&host, &self.policy), None);
        Some(host)
    }

    pub fn set_load(&mut self, id: NodeId, load: Option<Load>) {
        self.change_host(id, |host| host.load = load);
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
        self.private_seats += usize::from(terms.sharing == Sharing::SingleUser);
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
        self.private_seats -= usize::from(terms.sharing == Sharing::SingleUser);
        self.releases += 1;
        for share in shares {
            self.change_host(share.node, |host| host.unseat(id, tenancy));
        }
    }

    /// The least that a job of this size would use, if it started now.
    pub fn least_usage(
        &self,
        Size { cores, nodes, memory, seconds, .. }: Size,
        now: Timestamp,
    ) -> Usage {
        let nodes = nodes.max(cores.div_ceil(self.widest.max(1)));
        let end = now.saturating_add_unsigned(seconds);
        Usage::of(Amount { cores, gpus: 0, memory }, nodes, end, self.capacity)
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

    /// As `open_hosts`, less some that another user has to themselves.
    pub fn hosts_open_to(&self, terms: &Terms) -> impl Iterator<Item = &Host> + Clone {
        if !self.has_rules_on_users {
            return Either::Left(self.open_hosts());
        }
        let of = |owner| {
            let from = self.by_owner.range((owner, Host::MOST_PREFERRED)..);
            from.take_while(move |(other, _)| *other == owner).map(|(_, preference)| preference)
        };
        let both = of(None).merge(of(Some(terms.user)));
        Either::Right(both.filter_map(|(_, id)| self.hosts.get(id)))
    }

    /// What no job is using, whatever the policy and the bookings say.
    pub fn unused_offers(&self) -> impl Iterator<Item = Offer<'_>> {
        self.open_hosts().map(|host| host.offering(host.unused()))
    }

    /// The available nodes, the full ones first: booked there, a job leaves more to backfill.
    pub fn available_hosts(&self) -> impl Iterator<Item = &Host> + Clone {
        self.full.iter().filter_map(|(_, id)| self.hosts.get(id)).chain(self.open_hosts())
    }

    fn change_host(&mut self, id: NodeId, change: impl FnOnce(&mut Host)) {
        self.changes += 1;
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
        let place = |l: Listing| (l.preference, l.unused_cores > 0, l.owner);
        if before.map(place) == after.map(place) {
            return;
        }
        if let Some((preference, is_open, owner)) = before.map(place) {
            (if is_open { &mut self.open } else { &mut self.full }).remove(&preference);
            self.by_owner.remove(&(owner, preference));
        }
        if let Some((preference, is_open, owner)) = after.map(place) {
            (if is_open { &mut self.open } else { &mut self.full }).insert(preference);
            self.by_owner
                .extend((is_open && self.has_rules_on_users).then_some((owner, preference)));
        }
    }
}

fn listing(host: &Host, policy: &Nodes) -> Option<Listing> {
    host.node.available.then(|| Listing {
        preference: host.preference(policy.allocation),
        unused_cores: host.unused().cores,
        owner: host.owner(),
    })
}
