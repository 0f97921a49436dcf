//! Keeping a node that cannot start jobs from eating the queue, and a job that cannot start
//! anywhere from taking out every node.

use torsion_proto::{
    JobId, Timestamp,
    attributes::{NodeAttribute, ServerAttribute, Value},
    limits::NODE_SLOTS,
    wire::node::Health,
};
use torsion_scheduler::NodeId;

use super::{Machine, timers::Alarm};
use crate::{
    model::Node,
    state::{Trouble, Write},
};

/// After its first failed start a node rests this long, and four times longer after each next.
const FIRST_REST: Timestamp = 1;
const LONGEST_REST: Timestamp = 256;
/// It goes offline when this many tries in a row, with a rest after each, have failed.
const ROUNDS_ALLOWED: u32 = 3;
/// As many as the `gpus` attribute takes.
const MOST_GPUS: u32 = 1024;
/// A job that has failed to start this often in a row is held.
pub(super) const STARTS_ALLOWED: u32 = 8;

impl Machine {
    /// `is_own` if the node has said so itself, and was not merely missed by another.
    pub(super) fn failed_start(&mut self, id: NodeId, job: JobId, why: &str, is_own: bool) {
        let owner = self.state.job_of(job).map(|job| job.who().user.to_string());
        let is_owners = self.state.nodes.link_mut(id).is_some_and(|link| !link.is_resting)
            && owner.as_ref().is_some_and(|owner| self.fails_everywhere(owner, id));
        let Some(link) = self.state.nodes.link_mut(id) else { return };
        // A node that knows that it is unfit also knows when it is fit again.
        let counts = is_own && !link.draining && link.fault().is_none();
        let trouble = link.trouble.get_or_insert_with(|| Trouble::with(job, owner.clone()));
        trouble.owner.take_if(|earlier| Some(&*earlier) != owner.as_ref());
        // The node knows better why than one that missed it.
        if is_own || !link.is_resting {
            trouble.why = why.into();
        }
        trouble.has_struck_others |= counts && job != trouble.first_job;
        if std::mem::replace(&mut link.is_resting, true) {
            return;
        }
        let counts = counts && !(is_owners && trouble.owner.is_some());
        let rest = (FIRST_REST << (2 * trouble.rounds.min(8))).min(LONGEST_REST);
        trouble.rounds += u32::from(counts);
        let is_out = counts && trouble.rounds >= ROUNDS_ALLOWED && trouble.has_struck_others;
        self.countdowns.set(Alarm::Rested(id), self.steady + rest);
        self.state.node_changed(id);
        if is_out {
            self.take_out(id, why);
        }
    }

    /// Whether this user's jobs alone have failed on another node too, and no sound node has one.
    /// The fault is then theirs, as when a prologue finds no directory for them.
    fn fails_everywhere(&self, owner: &str, besides: NodeId) -> bool {
        let mut has_failed = false;
        for entry in self.state.nodes.iter().filter(|entry| entry.node.id != besides) {
            let mut jobs = entry.jobs.iter().filter_map(|&job| self.state.job_of(job));
            match entry.link.as_ref().and_then(|link| link.trouble.as_ref()) {
                Some(trouble) => has_failed |= trouble.owner.as_deref() == Some(owner),
                None if jobs.any(|job| *job.who().user == *owner) => return false,
                None => {}
            }
        }
        has_failed
    }

    pub(super) fn job_began(&mut self, id: NodeId) {
        if let Some(link) = self.state.nodes.link_mut(id).filter(|link| !link.is_resting) {
            link.trouble = None;
        }
    }

    pub(super) fn end_rest(&mut self, id: NodeId) {
        self.state.nodes.link_mut(id).into_iter().for_each(|link| link.is_resting = false);
        self.state.node_changed(id);
    }

    pub(super) fn take_health(&mut self, id: NodeId, health: Health) -> Option<()> {
        self.learn_hardware(id, &health);
        let (now, server) = (self.now, &self.state.server);
        let down_on_error = server.flag(ServerAttribute::DownOnError) != Some(false);
        let link = self.state.nodes.link_mut(id)?;
        let old = std::mem::replace(&mut link.health, health);
        let is_down = link.health.fitness.as_ref().is_some_and(|fitness| fitness.is_down);
        (link.heard, link.is_unfit) = (now, is_down || (down_on_error && link.fault().is_some()));
        if old.checkpoints != link.health.checkpoints {
            self.state.images_may_have_moved();
        }
        self.state.node_changed(id);
        Some(())
    }

    /// Stores what a node has found that it has, where the admin has left that to it.
    fn learn_hardware(&mut self, id: NodeId, health: &Health) -> Option<()> {
        let old = &self.state.nodes.get(id)?.node;
        let (reserved, gpus) =
            health.hardware.as_ref().map_or((0, 0), |h| (h.reserved_bytes, h.gpus));
        let memory = Some(health.memory_bytes.saturating_sub(reserved)).filter(|&bytes| bytes > 0);
        let mut node = Node { memory: memory.or(old.memory), ..old.clone() };
        if gpus > 0 && node.settings.get(NodeAttribute::Gpus).is_none() {
            node.settings.set(NodeAttribute::Gpus, Value::Number(gpus.min(MOST_GPUS).into()));
        }
        if self.state.server.is_on(ServerAttribute::AutoNodeNp) && health.cpus != node.slots() {
            node.settings
                .set(NodeAttribute::Slots, Value::Number(health.cpus.clamp(1, NODE_SLOTS).into()));
        }
        let (is_changed, is_file_changed) = (node != *old, node.settings != old.settings);
        if is_changed {
            self.write(Write::Node(node));
        }
        is_file_changed.then(|| self.rewrite_nodes_file())
    }

    fn take_out(&mut self, id: NodeId, why: &str) -> Option<()> {
        // Whose jobs they were is kept, or that user would take out each node as it fell free.
        let trouble = self.state.nodes.link_mut(id)?.trouble.as_mut()?;
        (trouble.rounds, trouble.has_struck_others) = (0, false);
        let mut node = self.state.nodes.get(id)?.node.clone();
        tracing::error!("node {} keeps failing to start jobs, and is now offline", node.name);
        let why: String = why.chars().filter(|c| !c.is_control()).take(500).collect();
        // Cut, since the store cannot load a value that has grown past the limit.
        let earlier = node.settings.text(NodeAttribute::Note).map(|note| format!("{note:.2000}; "));
        let note = format!("{}jobs keep failing to start: {why}", earlier.unwrap_or_default());
        node.settings.set(NodeAttribute::State, Value::List(["offline".into()].into()));
        node.settings.set(NodeAttribute::Note, Value::Text(note.into()));
        self.write(Write::Node(node));
        Some(())
    }
}
