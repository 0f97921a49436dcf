//! The nodes: what is stored of each, what runs on it, and whether its MOM is connected.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    path::Path,
    sync::Arc,
};

use torsion_proto::{
    Code, Indices, JobId, Refusal, RunId, Timestamp,
    attributes::NodeAttribute,
    host,
    wire::{checkpoint, node::Health, store::run::Contact},
};
use torsion_scheduler::{Amount, NodeId};

use super::slots;
use crate::{
    model::{Job, Node, Run},
    nodes_file,
};

/// Names one connection from a MOM, so that nothing meant for it reaches a later one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct SessionId(pub u64);

#[derive(Debug)]
pub struct NodeEntry {
    pub node: Node,
    /// In the nodes file, which is written whole each time a node joins.
    pub line: String,
    /// Not those of suspended jobs.
    pub used_slots: Indices,
    /// What each suspended job would like back.
    pub lent_slots: BTreeMap<JobId, Indices>,
    pub used_gpus: Indices,
    pub jobs: BTreeSet<JobId>,
    /// Not stored: a new server knows of no node that is up.
    pub link: Option<Link>,
    /// It has been silent for so long that whatever ran there has stopped working.
    pub is_lost: bool,
    /// Its incarnation, and the time on its own clock.
    pub last_greeting: Option<(String, u64)>,
}

#[derive(Debug)]
pub struct Link {
    pub session: SessionId,
    pub contact: Contact,
    /// Runs that are over for the server, but that the node has still to end.
    pub strays: BTreeSet<RunId>,
    /// Runs that came to count as suspended while it was lost, until it reaches this course.
    pub unstopped: BTreeMap<RunId, u32>,
    pub health: Health,
    pub heard: Timestamp,
    pub draining: bool,
    /// Its checks have found a fault that takes it out.
    pub is_unfit: bool,
    /// A MOM of protocol 2 takes only a plain list.
    pub unpacks_hosts: bool,
    /// It has just failed to start a job, and gets no more for a while.
    pub is_resting: bool,
    pub trouble: Option<Trouble>,
}

/// A node's failures to start jobs, since it last started one.
#[derive(Debug)]
pub struct Trouble {
    pub why: String,
    pub rounds: u32,
    pub first_job: JobId,
    /// So the fault is not just that job's.
    pub has_struck_others: bool,
    /// Whose jobs they were, if all were one user's.
    pub owner: Option<String>,
}

impl Trouble {
    pub fn with(first_job: JobId, owner: Option<String>) -> Self {
        Self { why: String::new(), rounds: 0, first_job, has_struck_others: false, owner }
    }
}

impl Link {
    /// Whether the cores that count as free really are.
    pub fn is_clear(&self) -> bool {
        self.strays.is_empty() && self.unstopped.is_empty()
    }

    /// What the node's own checks have found.
    pub fn fault(&self) -> Option<&str> {
        Some(self.health.fitness.as_ref()?.fault.as_str()).filter(|fault| !fault.is_empty())
    }

    pub fn is_busy(&self) -> bool {
        self.health.fitness.as_ref().is_some_and(|fitness| fitness.is_busy)
    }

    pub fn checkpoint_method(&self) -> Option<checkpoint::Method> {
        let ability = self.health.checkpoints.as_ref()?;
        ability.method.map(|_| ability.method())
    }

    /// Nodes that say the same, and not nothing, can read each other's images of this job.
    pub fn shares_images_as(&self, job: &Job) -> &str {
        let Some(ability) = &self.health.checkpoints else { return "" };
        let Some(own) = job.image_request().and_then(|request| request.directory.as_ref()) else {
            return &ability.shared_as;
        };
        let mut shared = ability.shared_directories.iter();
        shared.find(|shared| Path::new(own).starts_with(shared)).map_or("", |shared| shared)
    }
}

#[derive(Debug, Default)]
pub struct Nodes {
    by_id: BTreeMap<NodeId, NodeEntry>,
    ids: HashMap<Arc<str>, NodeId>,
    by_short_name: BTreeSet<(String, NodeId)>,
}

impl NodeEntry {
    pub fn is_up(&self) -> bool {
        self.link.as_ref().is_some_and(|link| !link.draining && !link.is_resting && !link.is_unfit)
    }

    /// Of the slots that no job works on; a suspended job's come last.
    pub fn pick_slots(&self, count: u64) -> Option<Indices> {
        let hardware = self.link.as_ref().and_then(|link| link.health.hardware.as_ref());
        let threads = hardware.map_or(&[][..], |hardware| &hardware.domain_cores);
        // However many slots there are, each domain has its share of them.
        let (all, slots) =
            (threads.iter().copied().map(u64::from).sum::<u64>(), u64::from(self.node.slots()));
        let scaled = |&threads: &u32| (u64::from(threads) * slots / all.max(1)) as u32;
        let domains = &threads.iter().map(scaled).collect::<Vec<_>>();
        let free = &Indices::from(0..self.node.slots()) - &self.used_slots;
        let unlent = self.lent_slots.values().fold(free.clone(), |rest, lent| &rest - lent);
        slots::pick(&unlent, count, domains).or_else(|| slots::pick(&free, count, domains))
    }

    pub fn pick_gpus(&self, count: u64) -> Option<Indices> {
        slots::pick(&(&Indices::from(0..self.node.gpus()) - &self.used_gpus), count, &[])
    }

    /// For a job that is resumed. If an admin has shrunk the node, some lie beyond its end.
    pub fn slots_again(&self, own: &Indices) -> Indices {
        if (own & &self.used_slots).is_empty() {
            return own.clone();
        }
        let beyond = || (&Indices::from(0..u32::MAX) - &self.used_slots).lowest(own.len());
        self.pick_slots(own.len()).unwrap_or_else(beyond)
    }

    pub(super) fn for_scheduler(&self) -> torsion_scheduler::Node {
        let node = &self.node;
        // Until a node has said otherwise, no request is refused for its memory.
        let memory = node.memory.unwrap_or(u64::MAX);
        torsion_scheduler::Node {
            name: node.name.clone(),
            properties: node.settings.list(NodeAttribute::Properties).to_vec(),
            checkpoints: match self.link.as_ref().and_then(|link| link.checkpoint_method()) {
                None => torsion_scheduler::Checkpoints::None,
                Some(checkpoint::Method::Script) => torsion_scheduler::Checkpoints::Alone,
                Some(checkpoint::Method::Criu) => torsion_scheduler::Checkpoints::All,
            },
            capacity: Amount { cores: node.slots(), gpus: node.gpus(), memory },
            available: self.is_up()
                && !node.is_offline()
                && self.link.iter().all(|link| link.is_clear() && !link.is_busy()),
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

    pub fn link(&self, id: NodeId) -> Option<&Link> {
        self.get(id)?.link.as_ref()
    }

    pub fn link_mut(&mut self, id: NodeId) -> Option<&mut Link> {
        self.get_mut(id)?.link.as_mut()
    }

    pub fn named(&self, name: &str) -> Option<&NodeEntry> {
        self.get(*self.ids.get(name)?)
    }

    fn named_mut(&mut self, name: &str) -> Option<&mut NodeEntry> {
        self.get_mut(*self.ids.get(name)?)
    }

    /// By a name that a user typed, in any case and perhaps without the domain.
    pub fn find(&self, name: &str) -> Result<&NodeEntry, Refusal> {
        let alike = || {
            let keys = short_key(name, NodeId(0))..=short_key(name, self.unused_id());
            let mut entries = self.by_short_name.range(keys).filter_map(|&(_, id)| self.get(id));
            entries.find(|entry| host::is_same(&entry.node.name, name))
        };
        let unknown = || Code::UnknownNode.because("cannot locate specified node");
        self.named(name).or_else(alike).ok_or_else(unknown)
    }

    pub fn iter(&self) -> impl Iterator<Item = &NodeEntry> {
        self.by_id.values()
    }

    pub fn starting_at(&self, first: NodeId) -> impl Iterator<Item = &NodeEntry> {
        self.by_id.range(first..).map(|(_, entry)| entry)
    }

    pub fn unused_id(&self) -> NodeId {
        NodeId(self.by_id.last_key_value().map_or(0, |(id, _)| id.0 + 1))
    }

    pub(super) fn put(&mut self, node: Node) {
        self.ids.insert(node.name.clone(), node.id);
        self.by_short_name.insert(short_key(&node.name, node.id));
        let line = nodes_file::line_of(&node);
        match self.by_id.get_mut(&node.id) {
            Some(entry) => (entry.node, entry.line) = (node, line),
            None => {
                let (used_slots, lent_slots, used_gpus, jobs) = Default::default();
                self.by_id.insert(
                    node.id,
                    NodeEntry {
                        node,
                        line,
                        used_slots,
                        lent_slots,
                        used_gpus,
                        jobs,
                        link: None,
                        is_lost: false,
                        last_greeting: None,
                    },
                );
            }
        }
    }

    pub(super) fn occupy(&mut self, run: &Run) {
        for share in &run.shares {
            let Some(entry) = self.named_mut(&share.node) else { continue };
            if run.is_suspended() {
                entry.lent_slots.insert(run.id.job, share.slots.clone());
            } else {
                debug_assert!((&entry.used_slots & &share.slots).is_empty(), "a slot given twice");
                entry.used_slots.add(&share.slots);
            }
            entry.used_gpus.add(&share.gpus);
            entry.jobs.insert(run.id.job);
        }
    }

    pub(super) fn vacate(&mut self, run: &Run) {
        for share in &run.shares {
            let Some(entry) = self.named_mut(&share.node) else { continue };
            if entry.lent_slots.remove(&run.id.job).is_none() {
                entry.used_slots.remove(&share.slots);
            }
            entry.used_gpus.remove(&share.gpus);
            entry.jobs.remove(&run.id.job);
        }
    }

    pub(super) fn remove(&mut self, id: NodeId) {
        if let Some(entry) = self.by_id.remove(&id) {
            self.ids.remove(&entry.node.name);
            self.by_short_name.remove(&short_key(&entry.node.name, id));
        }
    }
}

fn short_key(name: &str, id: NodeId) -> (String, NodeId) {
    (name.split('.').next().unwrap_or_default().to_ascii_lowercase(), id)
}
