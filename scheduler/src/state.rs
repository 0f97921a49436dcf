//! What the scheduler knows, kept up to date change by change.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use torsion_proto::{JobId, JobNumber, Timestamp, resources::Request};

use crate::{
    Amount, Candidate, Credentials, Node, NodeId, Offer, Placement, RunLimits, Share, Shortfall,
    backfill::Reservation, limits::RunCounts, place, waiting::Waiting,
};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Queue {
    pub started: bool,
    pub priority: i64,
    pub limits: RunLimits,
}

/// What a running job holds.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Claim {
    pub who: Credentials,
    pub shares: Vec<Share>,
    /// When its walltime ends, if it has one.
    pub until: Option<Timestamp>,
}

#[derive(Debug, Default)]
pub struct Scheduler {
    nodes: BTreeMap<NodeId, (Node, Amount)>,
    pub(crate) queues: HashMap<Arc<str>, (Queue, RunCounts)>,
    pub(crate) server: (RunLimits, RunCounts),
    pub(crate) waiting: Waiting,
    pub(crate) running: BTreeMap<JobId, Claim>,
    /// From the last pass, to explain why jobs wait.
    pub(crate) reservation: Option<Reservation>,
    /// Whether anything that could let a job start has happened since the last pass.
    pub(crate) stale: bool,
}

impl Scheduler {
    pub fn set_node(&mut self, id: NodeId, node: Node) {
        let used = self.nodes.get(&id).map_or_else(Amount::default, |(_, used)| *used);
        self.nodes.insert(id, (node, used));
        self.stale = true;
    }

    pub fn remove_node(&mut self, id: NodeId) {
        self.nodes.remove(&id);
        self.stale = true;
    }

    pub fn set_queue(&mut self, name: Arc<str>, queue: Queue) {
        self.queues.entry(name).or_default().0 = queue;
        self.stale = true;
    }

    pub fn remove_queue(&mut self, name: &str) {
        self.queues.remove(name);
    }

    pub fn set_server_limits(&mut self, limits: RunLimits) {
        self.server.0 = limits;
        self.stale = true;
    }

    /// Says what of a job is now free to start, in place of what was said before.
    pub fn set_candidate(&mut self, number: JobNumber, candidate: Option<Candidate>) {
        self.stale |= candidate.is_some() || self.waiting.line_of(number).is_some();
        match candidate {
            Some(candidate) => self.waiting.insert(number, candidate),
            None => self.waiting.remove(number),
        }
    }

    /// A start from `plan` is already counted, and reporting it changes nothing.
    pub fn started(&mut self, id: JobId, claim: Claim) {
        if !self.running.contains_key(&id) {
            self.waiting.take(id);
            self.count(&claim, 1, Amount::plus);
            self.running.insert(id, claim);
        }
    }

    pub fn ended(&mut self, id: JobId) {
        if let Some(claim) = self.running.remove(&id) {
            self.count(&claim, -1, Amount::minus);
            self.stale = true;
        }
    }

    fn count(&mut self, claim: &Claim, change: i32, combine: fn(Amount, Amount) -> Amount) {
        self.server.1.adjust(&claim.who, change);
        self.queues.entry(claim.who.queue.clone()).or_default().1.adjust(&claim.who, change);
        for share in &claim.shares {
            if let Some((_, used)) = self.nodes.get_mut(&share.node) {
                *used = combine(*used, share.amount);
            }
        }
    }

    /// Whether the request would fit if every node were up and idle.
    pub fn could_ever_place(&self, request: &Request) -> Result<(), Shortfall> {
        let nodes = self.nodes.iter();
        let offers: Vec<_> =
            nodes.map(|(&id, (node, _))| Offer { id, node, free: node.capacity }).collect();
        place(request, &offers).map(drop)
    }

    /// For `qrun`: a place on what is free now, whatever the policy says. If any `hosts` are
    /// given, only those are used, and in that order.
    pub fn place_now(&self, request: &Request, hosts: &[NodeId]) -> Result<Placement, Shortfall> {
        let mut offers = self.offers();
        if !hosts.is_empty() {
            offers.retain(|offer| hosts.contains(&offer.id));
            offers.sort_by_key(|offer| hosts.iter().position(|&host| host == offer.id));
        }
        place(request, &offers)
    }

    /// What is free on each available node, in the order of their ids.
    pub(crate) fn offers(&self) -> Vec<Offer<'_>> {
        let available = self.nodes.iter().filter(|(_, (node, _))| node.available);
        available
            .map(|(&id, (node, used))| Offer { id, node, free: node.capacity.minus(*used) })
            .collect()
    }
}
