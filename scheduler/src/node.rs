//! Nodes, and amounts of what they have.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use torsion_proto::host;

/// Nodes that the policy likes equally are tried in the order of their ids.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct NodeId(pub u32);

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Node {
    pub name: Arc<str>,
    pub properties: Vec<String>,
    pub capacity: Amount,
    /// Up, and not offline.
    pub available: bool,
    pub checkpoints: Checkpoints,
}

/// Which jobs a node can checkpoint.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Checkpoints {
    #[default]
    None,
    /// Only those that have no other node.
    Alone,
    All,
}

impl Node {
    pub fn has_labels(&self, labels: &[String]) -> bool {
        labels
            .iter()
            .all(|label| self.properties.contains(label) || host::is_same(label, &self.name))
    }
}

/// What a node measures to be in use, by jobs or by anything else.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Load {
    /// The load average.
    pub cores: f64,
    /// Bytes.
    pub memory: u64,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Amount {
    pub cores: u32,
    pub gpus: u32,
    /// Bytes.
    pub memory: u64,
}

impl Amount {
    pub fn of_cores(cores: u32) -> Self {
        Self { cores, ..Self::default() }
    }

    pub fn covers(self, need: Self) -> bool {
        self.cores >= need.cores && self.gpus >= need.gpus && self.memory >= need.memory
    }

    pub fn plus(self, other: Self) -> Self {
        Self {
            cores: self.cores.saturating_add(other.cores),
            gpus: self.gpus.saturating_add(other.gpus),
            memory: self.memory.saturating_add(other.memory),
        }
    }

    /// Stops at zero: an admin can shrink a node under its jobs.
    pub fn minus(self, other: Self) -> Self {
        Self {
            cores: self.cores.saturating_sub(other.cores),
            gpus: self.gpus.saturating_sub(other.gpus),
            memory: self.memory.saturating_sub(other.memory),
        }
    }

    pub fn times(self, count: u32) -> Self {
        Self {
            cores: self.cores.saturating_mul(count),
            gpus: self.gpus.saturating_mul(count),
            memory: self.memory.saturating_mul(count.into()),
        }
    }

    /// How many times it covers `need`.
    pub fn holds(self, need: Self) -> u32 {
        let memory = self.memory.checked_div(need.memory).and_then(|count| count.try_into().ok());
        let counts = [self.cores.checked_div(need.cores), self.gpus.checked_div(need.gpus), memory];
        counts.into_iter().flatten().min().unwrap_or(u32::MAX)
    }

    pub fn least(self, other: Self) -> Self {
        Self {
            cores: self.cores.min(other.cores),
            gpus: self.gpus.min(other.gpus),
            memory: self.memory.min(other.memory),
        }
    }

    pub fn most(self, other: Self) -> Self {
        self.plus(other.minus(self))
    }
}
