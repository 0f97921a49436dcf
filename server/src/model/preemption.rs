//! Cores that are being cleared for a job.

use torsion_proto::{JobId, RunId, Timestamp, wire::store::preemption};
use torsion_scheduler::{Method, Share};

/// Until the beneficiary has started or gone, no one else gets the shares, and no victim comes back.
#[derive(Debug, Clone, PartialEq)]
pub struct Preemption {
    pub beneficiary: JobId,
    pub shares: Vec<Share>,
    pub victims: Vec<(RunId, Method)>,
    pub decided: Timestamp,
}

pub fn method_of(stored: preemption::Method) -> Method {
    match stored {
        preemption::Method::Suspend => Method::Suspend,
        preemption::Method::Requeue => Method::Requeue,
        preemption::Method::Checkpoint => Method::Checkpoint,
        preemption::Method::Cancel => Method::Cancel,
    }
}
