//! One node, and who has it when.

use std::{cmp::Reverse, sync::Arc};

use ordered_float::OrderedFloat;
use torsion_proto::{JobId, Timestamp, limits::NODE_SLOTS};

use super::{
    pools::Pools,
    timeline::{Tenancy, Timeline},
};
use crate::{
    Amount, Load, Node, NodeId, Offer, Sharing,
    ledger::AccountId,
    policy::{Allocation, DEFAULT_PARTITION, NodePolicy, NodeValue, Nodes},
    reservations::Reservation,
    terms::{Terms, Zone},
    time::Window,
};

#[derive(Debug, Clone)]
pub(crate) struct Host {
    pub id: NodeId,
    /// As the caller reported it.
    pub reported: Node,
    /// With what the policy adds and takes away.
    pub node: Node,
    pub policy: NodePolicy,
    pub load: Option<Load>,
    pub timeline: Timeline,
    pub pools: Pools,
    pub tenants: Vec<Tenant>,
    /// How many tenants share the node only with their own user.
    pub private_tenants: usize,
    pub blocks: Vec<Block>,
    /// What has been given up, but may still show in the measured load.
    pub relief: Amount,
}

/// A job that runs on a node, or is booked on it.
#[derive(Debug, Clone)]
pub(crate) struct Tenant {
    pub id: JobId,
    pub terms: Arc<Terms>,
    pub tenancy: Tenancy,
    pub window: Window,
    pub amount: Amount,
}

impl Tenant {
    pub fn overlaps(&self, window: Window, now: Timestamp) -> bool {
        self.tenancy.has_cores()
            && match self.tenancy.is_future() {
                false => window.start <= now || window.start < self.window.end,
                true => self.window.overlap(window).is_some(),
            }
    }
}

/// A reservation's part of a node.
#[derive(Debug, Clone)]
pub(crate) struct Block {
    pub reservation: Arc<Reservation>,
    /// Not set for the whole node.
    pub cores: Option<u32>,
}

/// The lowest is tried first.
pub(crate) type Preference = (Reverse<OrderedFloat<f64>>, NodeId);

impl Host {
    pub const MOST_PREFERRED: Preference = (Reverse(OrderedFloat(f64::NAN)), NodeId(0));

    pub fn new(id: NodeId, reported: Node, nodes: &Nodes) -> Self {
        let policy = nodes.policy_of(&reported.name);
        let mut node = reported.clone();
        node.properties.extend_from_slice(&policy.features);
        node.capacity.cores = node.capacity.cores.min(policy.cores.unwrap_or(u32::MAX));
        Self {
            id,
            reported,
            node,
            pools: Pools::new(&policy.resources),
            policy,
            load: None,
            timeline: Timeline::default(),
            tenants: Vec::new(),
            private_tenants: 0,
            blocks: Vec::new(),
            relief: Amount::default(),
        }
    }

    pub fn seat(&mut self, tenant: Tenant) {
        self.count(&tenant, Amount::plus);
        self.private_tenants += usize::from(tenant.terms.sharing == Sharing::SingleUser);
        self.tenants.push(tenant);
    }

    pub fn unseat(&mut self, id: JobId, tenancy: Tenancy) {
        let is_it = |tenant: &Tenant| (tenant.id, tenant.tenancy) == (id, tenancy);
        if let Some(position) = self.tenants.iter().rposition(is_it) {
            let tenant = self.tenants.swap_remove(position);
            self.count(&tenant, Amount::minus);
            self.private_tenants -= usize::from(tenant.terms.sharing == Sharing::SingleUser);
        }
    }

    fn count(&mut self, tenant: &Tenant, by: fn(Amount, Amount) -> Amount) {
        let cores = Amount::of_cores(tenant.amount.cores);
        let mut amount = if tenant.tenancy.has_rest() { tenant.amount } else { cores };
        if !tenant.tenancy.has_cores() {
            let given_up = if tenant.tenancy.has_rest() { cores } else { tenant.amount };
            (self.relief, amount.cores) = (by(self.relief, given_up), 0);
        } else if self.sharing_for(&tenant.terms) >= Sharing::SingleJob {
            amount.cores = amount.cores.max(NODE_SLOTS);
        }
        self.timeline.change(tenant.tenancy, tenant.window, |held| by(held, amount));
        self.pools.change(&tenant.terms.local, tenant.tenancy, tenant.window, by);
    }

    pub fn sharing_for(&self, terms: &Terms) -> Sharing {
        terms.sharing.max(self.policy.sharing.unwrap_or_default())
    }

    pub fn partition(&self) -> &str {
        self.policy.partition.as_deref().unwrap_or(DEFAULT_PARTITION)
    }

    pub fn is_in(&self, zone: &Zone) -> bool {
        let has_feature = || zone.features.iter().any(|f| self.node.properties.contains(f));
        zone.partition.as_ref().is_none_or(|partition| **partition == *self.partition())
            && (zone.features.is_empty() || has_feature())
    }

    pub fn is_in_any(&self, zones: &[Zone]) -> bool {
        zones.iter().any(|zone| self.is_in(zone))
    }

    /// Under SINGLEUSER: the only user who may start a job here now.
    pub fn owner(&self) -> Option<AccountId> {
        let is_private = self.policy.sharing == Some(Sharing::SingleUser);
        is_private.then(|| self.running().next()).flatten().map(|tenant| tenant.terms.user)
    }

    /// What no running job holds, whatever the policy and the bookings say.
    pub fn unused(&self) -> Amount {
        self.node.capacity.minus(self.timeline.in_use())
    }

    pub fn offering(&self, free: Amount) -> Offer<'_> {
        Offer { id: self.id, node: &self.node, free }
    }

    pub fn running(&self) -> impl Iterator<Item = &Tenant> {
        self.tenants.iter().filter(|tenant| tenant.tenancy == Tenancy::Running)
    }

    /// The next time at which the node may have more to offer than just before.
    pub fn next_change(&self, after: Timestamp) -> Option<Timestamp> {
        let blocks = self.blocks.iter().filter_map(|block| block.reservation.next_edge(after));
        blocks.chain(self.timeline.next_change(after)).chain(self.pools.next_change(after)).min()
    }

    pub fn preference(&self, allocation: Allocation) -> Preference {
        let value = |name| self.value(name);
        let merit = match allocation {
            Allocation::FirstAvailable => 0.0,
            Allocation::LastAvailable => self.id.0.into(),
            Allocation::MinResource => {
                // GPUs are scarcer than cores, and cores than megabytes.
                let gpus = f64::from(self.node.capacity.gpus);
                -(gpus * 1e13 + value(NodeValue::CProcs) * 1e8 + value(NodeValue::CMem))
            }
            Allocation::CpuLoad => value(NodeValue::CProcs) - value(NodeValue::Load),
            Allocation::Fastest => value(NodeValue::Speed),
            Allocation::Priority => match &self.policy.formula {
                Some(formula) => formula.iter().map(|&(weight, name)| weight * value(name)).sum(),
                None => value(NodeValue::Priority),
            },
        };
        (Reverse(OrderedFloat(merit)), self.id)
    }

    fn value(&self, name: NodeValue) -> f64 {
        let (capacity, unused) = (self.node.capacity, self.unused());
        match name {
            NodeValue::AProcs => unused.cores.into(),
            NodeValue::CProcs => capacity.cores.into(),
            NodeValue::AMem => (unused.memory >> 20) as f64,
            NodeValue::CMem => (capacity.memory >> 20) as f64,
            NodeValue::JobCount => self.running().count() as f64,
            // The load average lags, so cores just given out count at once.
            NodeValue::Load => {
                self.load.unwrap_or_default().cores.max((capacity.cores - unused.cores).into())
            }
            NodeValue::Priority => self.policy.priority.unwrap_or(0.0),
            NodeValue::Speed => self.policy.speed.unwrap_or(1.0),
        }
    }
}
