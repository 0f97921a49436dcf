//! The jobs that are at work or suspended.

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use torsion_proto::{JobId, Timestamp};

use super::jobs::{as_text, name_of};
use crate::{
    Kind, Name, NodeId, Scheduler, Share,
    running::{Phase, Running},
    time::known,
};

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct RunningJob {
    #[serde(serialize_with = "as_text")]
    pub job: JobId,
    pub user: Name,
    pub qos: Option<Name>,
    pub start: Timestamp,
    pub end: Option<Timestamp>,
    pub shares: Vec<Share>,
    pub suspension: Option<Suspension>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Suspension {
    pub since: Timestamp,
    pub by_hand: bool,
    /// Of its walltime, in seconds.
    pub left: Option<u64>,
    /// Unless a preemptor comes first. Not set while it waits for an admin or for a job with no
    /// walltime.
    pub resumes: Option<Timestamp>,
}

impl Scheduler {
    pub fn running_jobs(&self) -> impl Iterator<Item = RunningJob> {
        self.running.iter().filter_map(|(&job, running)| self.describe_running(job, running))
    }

    /// Those that run on this node, or are suspended there.
    pub fn running_on(&self, node: NodeId) -> impl Iterator<Item = RunningJob> {
        let tenants = self.cluster.hosts.get(&node).into_iter().flat_map(|host| &host.tenants);
        tenants.map(|tenant| tenant.id).sorted().dedup().filter_map(|job| self.running_job(job))
    }

    pub fn running_job(&self, job: JobId) -> Option<RunningJob> {
        self.describe_running(job, self.running.get(&job)?)
    }

    fn describe_running(&self, job: JobId, running: &Running) -> Option<RunningJob> {
        let (end, suspension) = match running.phase {
            Phase::Awaited => return None,
            Phase::Working => (running.window.end, None),
            Phase::Suspended { at, by_hand, gone_by } => {
                let resumes = self.cluster.comeback(job).and_then(|comeback| comeback.due);
                (
                    gone_by,
                    Some(Suspension { since: at, by_hand, left: running.left_at(at), resumes }),
                )
            }
        };
        Some(RunningJob {
            suspension,
            job,
            user: running.job.terms.who.user.clone(),
            qos: name_of(&running.job.terms, Kind::Qos),
            start: running.window.start,
            end: known(end),
            shares: running.shares.clone(),
        })
    }
}
