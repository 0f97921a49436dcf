//! The latest attempt at running a job or a member of an array.

use std::sync::Arc;

use itertools::Itertools;
use torsion_proto::{
    Indices, RunId, Timestamp,
    wire::{
        node::{End, OnNodeFailure, Usage},
        store::run::{Contact, Stopping},
    },
};

#[derive(Debug, Clone, PartialEq)]
pub struct Run {
    pub id: RunId,
    pub started: Timestamp,
    /// The script runs on the first.
    pub shares: Vec<Share>,
    /// Over all of its nodes. Stored only with the run's end; until then, their last word.
    pub usage: Usage,
    pub phase: Phase,
    /// What ended an earlier run that had begun; empty if none had.
    pub earlier: String,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Phase {
    Active(Active),
    /// Over, and the job waits for another run.
    Requeued(End),
    Ended(End),
}

#[derive(Debug, Clone, PartialEq)]
pub struct Active {
    /// One for each share.
    pub contacts: Vec<Contact>,
    pub on_node_failure: OnNodeFailure,
    pub stopping: Option<Stopping>,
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
        self.active().is_some()
    }

    pub fn active(&self) -> Option<&Active> {
        let Phase::Active(active) = &self.phase else { return None };
        Some(active)
    }

    /// Where a node is among the run's.
    pub fn place_of(&self, node: &str) -> Option<usize> {
        self.shares.iter().position(|share| *share.node == *node)
    }

    pub fn end(&self) -> Option<&End> {
        let (Phase::Requeued(end) | Phase::Ended(end)) = &self.phase else { return None };
        Some(end)
    }

    pub fn first_node(&self) -> &str {
        self.shares.first().map_or("", |share| &share.node)
    }

    pub fn stopping(&self) -> Option<&Stopping> {
        self.active()?.stopping.as_ref()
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
