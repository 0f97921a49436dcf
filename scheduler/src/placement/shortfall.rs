//! Why a request could not be placed.

use std::fmt;

use torsion_proto::resources::Size;

use crate::Amount;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Shortfall {
    /// One part has too few nodes that suit it.
    Nodes {
        wanted: u32,
        each: Amount,
        labels: Vec<String>,
        found: u32,
    },
    /// Each part could be placed alone, but they compete for the same nodes.
    TogetherTooMany {
        wanted: u64,
    },
    /// As `Nodes` and `TogetherTooMany`, for chunks that may share a node.
    Chunks {
        wanted: u32,
        each: Amount,
        labels: Vec<String>,
        found: u32,
    },
    ChunksCompete,
    Cores {
        wanted: u32,
        per_core: u64,
        labels: Vec<String>,
        found: u32,
    },
}

/// Reads on from "needs": "2 nodes with 8 cores each, found 1".
impl fmt::Display for Shortfall {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (labels, found) = match self {
            Self::TogetherTooMany { wanted } => {
                return write!(f, "{wanted} different nodes, and its parts compete for fewer");
            }
            Self::ChunksCompete => {
                return f.write_str("room for all of its chunks together, found too little");
            }
            Self::Nodes { wanted, each, labels, found }
            | Self::Chunks { wanted, each, labels, found } => {
                let noun = if matches!(self, Self::Nodes { .. }) { "node" } else { "chunk" };
                write!(f, "{} with {}", Counted(*wanted, noun), Counted(each.cores, "core"))?;
                if each.gpus > 0 {
                    write!(f, " and {}", Counted(each.gpus, "GPU"))?;
                }
                if each.memory > 0 {
                    write!(f, " and {} of memory", Size::roughly(each.memory))?;
                }
                if *wanted > 1 {
                    f.write_str(" each")?;
                }
                (labels, found)
            }
            Self::Cores { wanted, per_core, labels, found } => {
                write!(f, "{}", Counted(*wanted, "core"))?;
                if *per_core > 0 {
                    write!(f, " with {} of memory each", Size::roughly(*per_core))?;
                }
                (labels, found)
            }
        };
        if !labels.is_empty() {
            write!(f, " and the host name or property {}", labels.join(" and "))?;
        }
        write!(f, ", found {found}")
    }
}

pub(crate) struct Counted<N>(pub N, pub &'static str);

impl<N: Copy + Into<u64>> fmt::Display for Counted<N> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let count: u64 = self.0.into();
        write!(f, "{count} {}{}", self.1, if count == 1 { "" } else { "s" })
    }
}
