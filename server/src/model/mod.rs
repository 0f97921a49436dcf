//! The things that the server stores.

mod checkpoints;
mod job;
mod output;
mod preemption;
mod run;
mod shared;
mod variant;
mod wait;

use std::sync::Arc;

pub use job::{Cancellation, Hold, Job, JobTypes, Needs, Origin, system_priority, wishes_in};
pub use output::Stream;
pub use preemption::{Preemption, method_of};
pub use run::{Active, Phase, Run, Share, stopping_reason};
pub use shared::Shared;
use torsion_proto::{
    Timestamp,
    attributes::{NodeAttribute, QueueAttribute, Settings},
};
use torsion_scheduler::NodeId;
pub use variant::Variant;
pub use wait::{Tally, Verdict, Wait, scope_of};

#[derive(Debug, Clone, PartialEq)]
pub struct Queue {
    pub name: Arc<str>,
    /// Queues are listed in the order of their creation.
    pub rank: u64,
    pub settings: Settings<QueueAttribute>,
}

impl Queue {
    pub fn is_route(&self) -> bool {
        self.settings.text(QueueAttribute::Type) == Some("Route")
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Node {
    pub id: NodeId,
    pub name: Arc<str>,
    pub settings: Settings<NodeAttribute>,
    /// Bytes, as last reported; not known until its MOM first joins.
    pub memory: Option<u64>,
    /// A `node_timeout` that has since been shortened, and by which its jobs' leases may still go.
    pub longer_timeout: Option<u32>,
}

impl Node {
    pub fn slots(&self) -> u32 {
        self.settings.count(NodeAttribute::Slots).unwrap_or(1)
    }

    pub fn gpus(&self) -> u32 {
        self.settings.count(NodeAttribute::Gpus).unwrap_or(0)
    }

    /// `offline` is the only state that is stored.
    pub fn is_offline(&self) -> bool {
        self.settings.get(NodeAttribute::State).is_some()
    }
}

pub fn deleted_by(requestor: &str) -> String {
    format!("Job deleted at request of {requestor}")
}

/// The SHA-256 of a script or an environment, under which all jobs that have it share one copy.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BlobId(pub [u8; 32]);

impl BlobId {
    pub fn of(content: &[u8]) -> Self {
        let mut id = [0; 32];
        id.copy_from_slice(ring::digest::digest(&ring::digest::SHA256, content).as_ref());
        Self(id)
    }
}

/// Names one change that a command asked for. The uid keeps users from answering for each other.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ChangeId {
    pub uid: u32,
    pub random: [u8; 16],
}

#[derive(Debug, Clone, PartialEq)]
pub struct Receipt {
    pub change: ChangeId,
    pub time: Timestamp,
    pub done: torsion_proto::wire::batch::Done,
}
