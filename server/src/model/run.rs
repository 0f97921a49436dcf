//! The latest attempt at running a job or a member of an array.

use std::sync::Arc;

use itertools::Itertools;
use torsion_proto::{
    Indices, RunId, Timestamp,
    wire::{
        checkpoint::{Image, step},
        node::{End, OnNodeFailure, Usage},
        store::run::{Conduct, Contact, Past, Stopping, conduct::Suspension, past::Saved},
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
    pub past: Option<Box<Past>>,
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
    pub stopping: Option<Box<Stopping>>,
    pub conduct: Option<Box<Conduct>>,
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
        self.id.job.member()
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
        self.active()?.stopping.as_deref()
    }

    /// The order to stop, unless it lets the job run again.
    pub fn deletion(&self) -> Option<&Stopping> {
        self.stopping().filter(|stopping| !stopping.requeues)
    }

    pub fn conduct(&self) -> Option<&Conduct> {
        self.active()?.conduct.as_deref()
    }

    pub fn suspension(&self) -> Option<&Suspension> {
        self.conduct()?.suspension.as_ref()
    }

    pub fn is_suspended(&self) -> bool {
        self.suspension().is_some_and(|suspension| suspension.is_settled)
    }

    /// Nothing of it has run yet, since its image is still being restored.
    pub fn is_restoring(&self) -> bool {
        let step = self.conduct().filter(|conduct| conduct.dumps == 0).and_then(|c| c.step);
        step.is_some_and(|step| step.kind() != step::Kind::Thaw)
    }

    /// When it would have started, had it never been suspended.
    pub fn origin_of_time(&self, now: Timestamp) -> Timestamp {
        let earlier = self.conduct().map_or(0, |conduct| conduct.stopped_seconds);
        let present = self.suspension().map_or(0, |held| now.saturating_sub(held.since).max(0));
        self.started.saturating_add_unsigned(earlier).saturating_add(present)
    }

    pub fn images(&self) -> &[Saved] {
        self.past.as_ref().map_or(&[], |past| &past.images)
    }

    /// The image that the job would go on from.
    pub fn last_image(&self) -> Option<Image> {
        self.images().last()?.image
    }

    /// It is over, and the job's next run goes on from where it left off.
    pub fn is_continued(&self) -> bool {
        matches!(self.phase, Phase::Requeued(_))
            && (self.progress_before() > 0 || self.last_image().is_some())
    }

    pub fn progress_before(&self) -> u64 {
        self.past.as_ref().map_or(0, |past| past.progress_millis)
    }

    /// What is left of the job's `walltime` after its checkpointed runs; never nothing.
    pub fn part_of(&self, walltime: u64) -> u64 {
        walltime.saturating_sub(self.progress_before() / 1000).max(1)
    }

    /// Over this run and all before it. Only this run's wall time is as its nodes last said.
    pub fn total_usage(&self) -> Usage {
        let (own, past) = (self.usage, self.past.as_ref().and_then(|past| past.usage));
        let past = past.unwrap_or_default();
        Usage {
            session: own.session,
            wall_millis: own.wall_millis.saturating_add(past.wall_millis),
            cpu_millis: own.cpu_millis.saturating_add(past.cpu_millis),
            memory_bytes: own.memory_bytes.max(past.memory_bytes),
            virtual_bytes: own.virtual_bytes.max(past.virtual_bytes),
        }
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

/// For the job's comment.
pub fn stopping_reason(stopping: &Stopping) -> String {
    match stopping.reason.is_empty() {
        true => super::deleted_by(&stopping.requestor),
        false => stopping.reason.clone(),
    }
}
