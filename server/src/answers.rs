//! What Maui's commands are told. They format these, or print them as they are for `--json`.
//! Times are seconds since the epoch, and lengths of time are seconds.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use torsion_proto::{JobNumber, Timestamp};
use torsion_scheduler::{
    Name, Reason,
    config::Finding,
    reports::{NodeReport, PriorityReport, ResourceCount, UsageReport},
    reservations::Access,
};

#[derive(Debug, Serialize, Deserialize)]
pub struct Queue<Jobs = Vec<Job>> {
    pub now: Timestamp,
    pub cluster: Occupancy,
    /// Running jobs by their ends, then the others in the order of the queue.
    pub jobs: Jobs,
}

/// The queue in sums, counting each member of an array.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Backlog {
    pub now: Timestamp,
    pub active_jobs: u64,
    pub eligible_jobs: u64,
    pub blocked_jobs: u64,
    /// What the eligible jobs ask for.
    pub backlog_proc_hours: f64,
    pub cluster: Occupancy,
}

/// Of the nodes that are up or have jobs.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Occupancy {
    pub nodes: u64,
    pub active_nodes: u64,
    pub procs: u64,
    pub active_procs: u64,
}

/// A job, or those members of an array that are in the same state.
#[derive(Debug, Serialize, Deserialize)]
pub struct Job {
    pub number: JobNumber,
    /// Such as `1-5,9`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub members: Option<String>,
    pub state: JobState,
    pub user: Name,
    pub group: Name,
    pub account: Option<Name>,
    pub class: Name,
    pub qos: Option<Name>,
    pub procs: u64,
    pub walltime: Option<u64>,
    pub submitted: Timestamp,
    pub eligible: Option<Timestamp>,
    pub priority: Option<f64>,
    pub has_reservation: bool,
    /// What keeps it from being eligible.
    pub blocked: Option<Why>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run: Option<Run>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub priority_parts: Option<PriorityReport>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum JobState {
    Running,
    Suspended,
    Idle,
    Hold,
    Deferred,
    Completed,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Run {
    pub started: Timestamp,
    pub ended: Option<Timestamp>,
    pub attempt: u32,
    /// For how long it has worked, which leaves out suspensions and counts earlier checkpointed runs.
    pub seconds: u64,
    #[serde(skip)]
    pub(crate) is_suspended: bool,
    pub cpu_seconds: f64,
    /// Not set once its first node has been deleted.
    pub partition: Option<Name>,
    pub nodes: Vec<Share>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Share {
    pub node: Name,
    pub procs: u64,
}

/// A word for scripts, and a sentence for people.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Why {
    pub code: String,
    pub text: String,
}

impl Why {
    pub(crate) fn new(code: &str, text: impl Into<String>) -> Self {
        Self { code: code.into(), text: text.into() }
    }
}

impl From<Reason> for Why {
    fn from(reason: Reason) -> Self {
        Self::new((&reason).into(), reason.to_string())
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct JobCheck {
    pub now: Timestamp,
    pub id: String,
    pub full_id: String,
    pub job: Job,
    /// As `-l` spells them.
    pub resources: BTreeMap<String, String>,
    pub holds: Vec<String>,
    /// For a waiting job, what stops it, whether it is blocked or only waits for nodes.
    pub reason: Option<Why>,
    pub start: Start,
    /// Where it runs, or is expected to.
    pub partition: Option<Name>,
    pub nodes: Vec<NodeVerdict>,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
#[serde(tag = "kind", content = "time", rename_all = "snake_case")]
pub enum Start {
    Started(Timestamp),
    /// Backfill will not make it later.
    Reserved(Timestamp),
    /// If no job comes that outranks it.
    Expected(Timestamp),
    /// If what holds it were lifted now.
    IfReleased(Timestamp),
    /// Too many jobs are ahead to look further.
    After(Timestamp),
    Unknown,
}

impl Start {
    pub fn time(self) -> Option<Timestamp> {
        use Start::*;
        match self {
            Started(time) | Reserved(time) | Expected(time) | IfReleased(time) | After(time) => {
                Some(time)
            }
            Unknown => None,
        }
    }
}

/// What one node could give a job now.
#[derive(Debug, Serialize, Deserialize)]
pub struct NodeVerdict {
    pub node: Name,
    pub usable_procs: u32,
    pub rule: Option<Why>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Reservations {
    pub now: Timestamp,
    pub reservations: Vec<Reservation>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Reservation {
    pub name: String,
    pub holder: Holder,
    /// Not set if it waits for a job with no walltime.
    pub start: Option<Timestamp>,
    pub end: Option<Timestamp>,
    pub nodes: Vec<Share>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Holder {
    RunningJob,
    IdleJob,
    User { standing: bool, access: Access },
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Nodes {
    pub now: Timestamp,
    pub nodes: Vec<Node>,
    /// Those that lie on these nodes.
    pub reservations: Vec<Reservation>,
    /// Generic resources that belong to no node.
    pub floating: Vec<ResourceCount>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Node {
    pub state: NodeState,
    #[serde(flatten)]
    pub report: NodeReport,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum NodeState {
    Idle,
    Running,
    Busy,
    Draining,
    Drained,
    Down,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Backfill {
    pub now: Timestamp,
    pub user: Name,
    pub group: Name,
    /// The widest first, and each later one narrower and longer.
    pub windows: Vec<Window>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Window {
    /// Not set for no limit.
    pub seconds: Option<u64>,
    pub nodes: Vec<FreeNode>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct FreeNode {
    pub node: Name,
    pub procs: u32,
    pub memory_bytes: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Usage {
    pub now: Timestamp,
    pub fairshare_policy: String,
    #[serde(flatten)]
    pub report: UsageReport,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Config {
    /// Whether the policy in force came from a maui.cfg.
    pub from_file: bool,
    /// Why the file on disk is not the one in force; empty if it is.
    pub rejected: Vec<String>,
    pub findings: Vec<Finding>,
    pub settings: BTreeMap<String, String>,
}
