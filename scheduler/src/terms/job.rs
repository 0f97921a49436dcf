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
use crate::{Amount, Checkpoints, Node, Share, ledger::Usage, time::Window};

/// Equal for jobs that differ only in how long they have waited.
#[derive(Debug, Clone)]
pub(crate) struct Job {
    pub terms: Arc<Terms>,
    pub request: Arc<Request>,
    /// The fewest that it starts on.
    pub cores: u32,
}

impl Job {
    pub fn new(terms: Arc<Terms>, request: Arc<Request>) -> Self {
        let pinned = terms.pinned().map(|shares| shares.iter().map(|s| s.amount.cores).sum());
        Self { cores: pinned.unwrap_or(request.cores().least), terms, request }
    }

    pub fn window(&self, start: Timestamp) -> Window {
        Window::of(start, self.request.walltime)
    }

    /// The fewest that it starts on.
    pub fn nodes(&self) -> u32 {
        match &self.request.shape {
            Shape::Parts(parts) => parts.iter().map(|part| part.nodes).sum(),
            Shape::Chunks(_) | Shape::Procs { .. } => 1,
        }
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
