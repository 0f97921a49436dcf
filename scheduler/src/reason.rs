//! Why a job waits.

use std::{fmt, sync::Arc};

use torsion_proto::JobNumber;

use crate::Shortfall;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Reason {
    QueueStopped(Arc<str>),
    /// `queue` is not set where the limit is the server's.
    Limit {
        setting: &'static str,
        most: u32,
        queue: Option<Arc<str>>,
    },
    /// It would not fit even if every node that is up were idle.
    NodesUnavailable(Shortfall),
    Busy(Shortfall),
    /// It fits, but would delay this job, which is ahead of it.
    KeptFor(JobNumber),
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::QueueStopped(queue) => write!(f, "queue {queue} is stopped"),
            Self::Limit { setting, most, queue: Some(queue) } => {
                write!(f, "{setting} of queue {queue} allows {most} running")
            }
            Self::Limit { setting, most, queue: None } => {
                write!(f, "the server's {setting} allows {most} running")
            }
            Self::NodesUnavailable(shortfall) => {
                write!(f, "needs {shortfall} among the nodes that are neither down nor offline")
            }
            Self::Busy(shortfall) => write!(f, "needs {shortfall} free"),
            Self::KeptFor(job) => write!(f, "starting now would delay job {job}, which is ahead"),
        }
    }
}
