//! A request together with its terms: all that decides where and when a job can run.

use std::{
    hash::{Hash, Hasher},
    sync::Arc,
};

use torsion_proto::{
    Timestamp,
    resources::{ProcRange, Request, Shape},
};

use super::Terms;
use crate::{
    Amount, Checkpoints, Node, Share, ledger::Usage, policy::BackfillMetric, time::Window,
};

/// For a job with no walltime, as in Maui: a hundred days.
const LONGEST_WALLTIME: u64 = 8_639_999;

/// Equal for jobs that differ only in how long they have waited.
#[derive(Debug, Clone)]
pub(crate) struct Job {
    pub terms: Arc<Terms>,
    pub request: Arc<Request>,
    /// The fewest that it starts on.
    pub cores: u32,
}

/// All of a request that priority and limits look at.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Size {
    pub cores: u32,
    pub nodes: u32,
    pub memory: u64,
    /// The length of its window.
    pub seconds: u64,
    /// As priority counts it.
    pub walltime: u64,
}

/// What a job counts as asking for, in priorities and statistics.
pub fn nominal_walltime(walltime: Option<u64>) -> u64 {
    walltime.unwrap_or(LONGEST_WALLTIME).max(1)
}

impl Size {
    pub fn area(self) -> f64 {
        f64::from(self.cores) * self.walltime as f64
    }

    /// To backfill.
    pub fn worth(self, metric: BackfillMetric) -> u64 {
        match metric {
            BackfillMetric::Procs => self.cores.into(),
            BackfillMetric::Nodes => self.nodes.into(),
            BackfillMetric::Seconds => self.seconds,
            BackfillMetric::ProcSeconds => self.seconds.saturating_mul(self.cores.into()),
        }
    }

    pub fn least(self, other: Self) -> Self {
        self.combine(other, u64::min)
    }

    pub fn most(self, other: Self) -> Self {
        self.combine(other, u64::max)
    }

    fn combine(self, other: Self, pick: impl Fn(u64, u64) -> u64) -> Self {
        Self {
            cores: pick(self.cores.into(), other.cores.into()) as u32,
            nodes: pick(self.nodes.into(), other.nodes.into()) as u32,
            memory: pick(self.memory, other.memory),
            seconds: pick(self.seconds, other.seconds),
            walltime: pick(self.walltime, other.walltime),
        }
    }
}

impl Job {
    pub fn new(terms: Arc<Terms>, request: Arc<Request>) -> Self {
        let pinned = terms.pinned().map(|shares| shares.iter().map(|s| s.amount.cores).sum());
        Self { cores: pinned.unwrap_or(request.cores().least), terms, request }
    }

    pub fn window(&self, start: Timestamp) -> Window {
        Window::of(start, self.request.walltime)
    }

    /// The least that it starts on.
    pub fn size(&self) -> Size {
        self.size_on(self.cores)
    }

    pub fn size_on(&self, cores: u32) -> Size {
        let nodes = match &self.request.shape {
            Shape::Parts(parts) => parts.iter().map(|part| part.nodes).sum(),
            Shape::Chunks(_) | Shape::Procs { .. } => 1,
        };
        let (memory, walltime) = (self.request.memory(cores), self.request.walltime);
        let (seconds, walltime) = (self.window(0).seconds(), nominal_walltime(walltime));
        Size { cores, nodes, memory, seconds, walltime }
    }

    /// Whether it needs checkpoints that this node cannot take.
    pub fn misses_checkpoints_on(&self, node: &Node) -> bool {
        let is_alone = || match &self.request.shape {
            Shape::Parts(parts) | Shape::Chunks(parts) => {
                matches!(&parts[..], [only] if only.nodes == 1)
            }
            Shape::Procs { range, .. } => range.most == 1,
        };
        self.terms.wishes.needs_checkpoints
            && match node.checkpoints {
                Checkpoints::None => true,
                Checkpoints::Alone => !is_alone(),
                Checkpoints::All => false,
            }
    }

    /// The same job, with a range of cores cut off at `most`.
    pub fn on_at_most(&self, most: u32) -> Self {
        match &self.request.shape {
            Shape::Procs { range, labels }
                if most < range.most && self.terms.pinned().is_none() =>
            {
                let range = ProcRange { most: most.max(range.least), ..*range };
                let shape = Shape::Procs { range, labels: labels.clone() };
                Self::new(self.terms.clone(), Arc::new(Request { shape, ..*self.request }))
            }
            _ => self.clone(),
        }
    }

    pub fn usage_on(&self, shares: &[Share], start: Timestamp, whole: Amount) -> Usage {
        let amount = shares.iter().fold(Amount::default(), |sum, share| sum.plus(share.amount));
        Usage::of(amount, shares.len() as u32, self.window(start).end, whole)
    }
}

// Terms are made once for each owner, so the same terms are at the same address.
impl PartialEq for Job {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.terms, &other.terms) && self.request == other.request
    }
}

impl Eq for Job {}

impl Hash for Job {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (Arc::as_ptr(&self.terms), &self.request).hash(state);
    }
}
