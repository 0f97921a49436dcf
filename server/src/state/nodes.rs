//! The nodes: what is stored of each, what runs on it, and whether its MOM is connected.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use torsion_proto::{
    Code, Indices, JobId, Refusal, RunId, Timestamp,
    attributes::NodeAttribute,
    host,
    wire::{node::Health, store::run::Contact},
};
use torsion_scheduler::{Amount, NodeId};

use crate::model::Node;

/// Names one connection from a MOM, so that nothing meant for it reaches a later one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct SessionId(pub u64);

#[derive(Debug)]
pub struct NodeEntry {
    pub node: Node,
    pub used_slots: Indices,
    pub used_gpus: Indices,
    pub jobs: BTreeSet<JobId>,
    /// Not stored: a new server knows of no node that is up.
    pub link: Option<Link>,
    /// It has been silent for so long that whatever ran there has stopped working.
    pub is_lost: bool,
}

#[derive(Debug)]
pub struct Link {
    pub session: SessionId,
    pub contact: Contact,
    /// Runs that are over for the server, but that the node has still to end.
    pub strays: BTreeSet<RunId>,
    pub health: Health,
    pub heard: Timestamp,
    pub draining: bool,
    /// It has just failed to start a job, and gets no more for a while.
    pub is_resting: bool,
}

#[derive(Debug, Default)]
pub struct Nodes {
    by_id: BTreeMap<NodeId, NodeEntry>,
    ids: HashMap<Arc<str>, NodeId>,
}

impl NodeEntry {
    pub fn is_up(&self) -> bool {
        self.link.as_ref().is_some_and(|link| !link.draining && !link.is_resting)
    }

    pub(super) fn for_scheduler(&self) -> torsion_scheduler::Node {
        let node = &self.node;
        // Until a node has said otherwise, no request is refused for its memory.
        let memory = node.memory.unwrap_or(u64::MAX);
        torsion_scheduler::Node {
            name: node.name.clone(),
            properties: node.settings.list(NodeAttribute::Properties).to_vec(),
            capacity: Amount { cores: node.slots(), gpus: node.gpus(), memory },
            available: self.is_up()
                && !node.is_offline()
                && self.link.iter().all(|link| link.strays.is_empty()),
        }
    }
}

impl Nodes {
    pub fn get(&self, id: NodeId) -> Option<&NodeEntry> {
        self.by_id.get(&id)
    }

    pub fn get_mut(&mut self, id: NodeId) -> Option<&mut NodeEntry> {
        self.by_id.get_mut(&id)
    }

    pub fn named(&self, name: &str) -> Option<&NodeEntry> {
        self.get(*self.ids.get(name)?)
    }

    pub(super) fn named_mut(&mut self, name: &str) -> Option<&mut NodeEntry> {
        self.get_mut(*self.ids.get(name)?)
    }

    /// By a name that a user typed, in any case and perhaps without the domain.
    pub fn find(&self, name: &str) -> Result<&NodeEntry, Refusal> {
        let alike = || self.iter().find(|entry| host::is_same(&entry.node.name, name));
        let unknown = || Code::UnknownNode.because("cannot locate specified node");
        self.named(name).or_else(alike).ok_or_else(unknown)
    }

    pub fn iter(&self) -> impl Iterator<Item = &NodeEntry> {
        self.by_id.values()
    }

    pub fn unused_id(&self) -> NodeId {
        NodeId(self.by_id.last_key_value().map_or(0, |(id, _)| id.0 + 1))
    }

    pub(super) fn put(&mut self, node: Node) {
        self.ids.insert(node.name.clone(), node.id);
        match self.by_id.get_mut(&node.id) {
            Some(entry) => entry.node = node,
            None => {
                let (used_slots, used_gpus, jobs) = Default::default();
                self.by_id.insert(
                    node.id,
                    NodeEntry { node, used_slots, used_gpus, jobs, link: None, is_lost: false },
                );
            }
        }
    }

    pub(super) fn remove(&mut self, id: NodeId) {
        if let Some(entry) = self.by_id.remove(&id) {
            self.ids.remove(&entry.node.name);
        }
    }
}
