//! The latest attempt at running a job or a member of an array.

use std::sync::Arc;

use itertools::Itertools;
use torsion_proto::{
    Indices, RunId, Timestamp,
    wire::{
        node::{End, Usage},
        store::run::Stopping,
    },
};

#[derive(Debug, Clone, PartialEq)]
pub struct Run {
    pub id: RunId,
    pub started: Timestamp,
    /// The script runs on the first.
    pub shares: Vec<Share>,
    /// Stored only with the run's end; until then, the node's last word.
    pub usage: Usage,
    pub phase: Phase,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Phase {
    Active {
        /// Of the first node when it was sent the run. While that stays the same, a node that does
        /// not know the run has never begun it.
        incarnation: Arc<str>,
        stopping: Option<Stopping>,
    },
    /// Over, and the job waits for another run.
    Requeued(End),
    Ended(End),
}

#[derive(Debug, Clone, PartialEq)]
pub struct Share {
    pub node: Arc<str>,
    pub slots: Indices,
    pub gpus: Indices,
    pub memory: u64,
}

impl Run {
    pub fn member(&self) -> u32 {
        self.id.job.index.unwrap_or(0)
    }

    pub fn is_active(&self) -> bool {
        matches!(self.phase, Phase::Active { .. })
    }

    pub fn end(&self) -> Option<&End> {
        let (Phase::Requeued(end) | Phase::Ended(end)) = &self.phase else { return None };
        Some(end)
    }

    pub fn first_node(&self) -> &str {
        self.shares.first().map_or("", |share| &share.node)
    }

    pub fn stopping(&self) -> Option<&Stopping> {
        let Phase::Active { stopping, .. } = &self.phase else { return None };
        stopping.as_ref()
    }

    pub fn slot_count(&self) -> u64 {
        self.shares.iter().map(|share| share.slots.len()).sum()
    }

    /// `n1/0-3+n2/0`
    pub fn exec_host(&self) -> String {
        self.shares.iter().map(|share| format!("{}/{}", share.node, share.slots)).join("+")
    }

    /// `n1-gpu/0+n1-gpu/1`
    pub fn exec_gpus(&self) -> Option<String> {
        let gpus = self.shares.iter().flat_map(|s| s.gpus.iter().map(move |gpu| (&s.node, gpu)));
        Some(gpus.map(|(node, gpu)| format!("{node}-gpu/{gpu}")).join("+"))
            .filter(|s| !s.is_empty())
    }
}
