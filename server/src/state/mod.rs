//! Everything that the server knows. What is stored changes only through [`State::apply`], which
//! serves live decisions and recovery alike, and which keeps every index and the scheduler in step.

mod apply;
mod entry;
mod imports;
mod membership;
mod nodes;
mod routes;
mod running;
mod scheduling;
mod slots;
mod waits;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, VecDeque},
    sync::Arc,
};

pub use apply::Write;
pub use entry::{Assigned, Counts, Entry, JobState, Stall};
pub use membership::Membership;
pub use nodes::{Link, NodeEntry, Nodes, SessionId, Trouble};
pub use scheduling::{POLICY_FILE, Scheduling};
use torsion_proto::{
    Code, JobId, JobName, JobNumber, Refusal, Timestamp,
    attributes::{Dependency, JobAttribute, QueueAttribute, ServerAttribute, Settings},
    host,
    silence::NodeTimeout,
    wire::node::RunState,
};
use torsion_scheduler::Scheduler;
pub use waits::{all_of, members_of};

use crate::model::{BlobId, ChangeId, Job, Preemption, Queue, Run, Wait};

const DEFAULT_KILL_DELAY: u32 = 2;
const DEFAULT_KEEP_COMPLETED: u32 = 300;
/// So that `qsub -K` cannot keep a deleted job on its nodes.
const LONGEST_OWN_KILL_DELAY: u32 = 300;

#[derive(Default)]
pub struct State {
    pub server: Settings<ServerAttribute>,
    pub next_job_number: JobNumber,
    pub queues: BTreeMap<Arc<str>, QueueEntry>,
    pub nodes: Nodes,
    pub membership: Membership,
    pub imports: imports::Imports,
    pub jobs: BTreeMap<JobNumber, Box<Entry>>,
    pub scheduler: Scheduler,
    pub scheduling: Scheduling,
    /// For each active run, the last word from each of its nodes. Not stored: a node keeps the end
    /// of its part, and says it again, until the whole run has ended.
    pub parts: HashMap<JobId, Vec<Part>>,
    /// By beneficiary.
    pub preemptions: BTreeMap<JobId, Preemption>,
    /// Members that wait to go on from where an earlier run left off.
    continuations: BTreeSet<JobId>,
    /// Jobs whose `Execution_Time` is still to come, by that time.
    pub deferred: BTreeSet<(Timestamp, JobNumber)>,
    pub waits: waits::Waits,
    pub routes: routes::Routes,
    /// The jobs that qorder has moved, by their places.
    pub places: BTreeMap<u64, JobNumber>,
    /// The unfinished interactive jobs.
    pub interactive: BTreeSet<JobNumber>,
    /// How many jobs in memory have each blob.
    pub blob_users: HashMap<BlobId, u32>,
    /// Each an encoded `Done`.
    pub receipts: HashMap<ChangeId, Box<[u8]>>,
    pub receipts_by_age: VecDeque<(Timestamp, ChangeId)>,
    /// Jobs that have changed since the scheduler was last told.
    changed_jobs: BTreeSet<JobNumber>,
}

#[derive(Debug, Clone, Default)]
pub struct Part {
    pub state: RunState,
    /// It has been told to stop on its node's present connection.
    pub is_stopped: bool,
    /// When this server started it or last heard of it, also through the first node, by the steady
    /// clock.
    pub heard: Option<Timestamp>,
}

pub struct QueueEntry {
    pub queue: Queue,
    pub counts: Counts,
    pub assigned: Assigned,
    pub unfinished_by_user: HashMap<Arc<str>, u64>,
    /// Jobs with nothing left to run, by when they ended.
    pub finished: BTreeSet<(Timestamp, JobNumber)>,
}

impl State {
    pub fn server_name(&self) -> &str {
        self.server.text(ServerAttribute::Name).unwrap_or_default()
    }

    /// `7[3].head`
    pub fn full_id(&self, id: impl std::fmt::Display) -> String {
        format!("{id}{}", self.suffix())
    }

    /// What follows the number in an id, with its dot.
    pub fn suffix(&self) -> String {
        let is_named = self.server.flag(ServerAttribute::DisplaySuffix) != Some(false);
        let parts = [is_named.then(|| self.server_name()), self.alias()];
        parts.into_iter().flatten().flat_map(|part| [".", part]).collect()
    }

    fn alias(&self) -> Option<&str> {
        self.server.text(ServerAttribute::SuffixAlias)
    }

    /// Whether an id with this after its number is of this server.
    pub fn is_own_suffix(&self, suffix: &str) -> bool {
        let unaliased = self.alias().and_then(|alias| suffix.strip_suffix(alias));
        let names = [Some(suffix), unaliased.map(|rest| rest.trim_end_matches('.'))];
        names.into_iter().flatten().any(|name| {
            name.is_empty()
                || host::is_same(name, self.server_name())
                || self.imports.is_former_name(name)
        })
    }

    /// A wait as its waiter would have written it.
    pub fn dependency_of(&self, wait: Wait) -> Dependency {
        Dependency { server: self.suffix().trim_start_matches('.').into(), ..wait.into() }
    }

    /// Reads an id as a user typed it. The job need not exist.
    pub fn parse_id(&self, text: &str) -> Result<JobName, Refusal> {
        match JobName::parse(text) {
            Some((name, suffix)) if self.is_own_suffix(suffix) => Ok(name),
            _ => Err(Refusal::from(Code::UnknownJob).on(format!("{:.256}", text.trim()))),
        }
    }

    pub fn queue(&self, name: &str) -> Result<&QueueEntry, Refusal> {
        let unknown = || format!("cannot locate queue {name:.64}{}", self.advice_on_queue(name));
        self.queues.get(name).ok_or_else(|| Code::UnknownQueue.because(unknown()))
    }

    /// Empty unless a queue's name is nearly this.
    pub fn advice_on_queue(&self, name: &str) -> String {
        torsion_proto::spelling::advice(&name.to_lowercase(), self.queues.keys())
    }

    pub fn run_of(&self, id: JobId) -> Option<(&Entry, &Run)> {
        let entry = self.jobs.get(&id.number)?;
        Some((entry, entry.runs.get(&id.member())?))
    }

    pub fn node_timeout(&self) -> NodeTimeout {
        self.server.count(ServerAttribute::NodeTimeout).map(NodeTimeout).unwrap_or_default()
    }

    pub fn kill_delay(&self, queue: &str) -> u32 {
        let set = self.for_queue(queue, QueueAttribute::KillDelay, ServerAttribute::KillDelay);
        set.unwrap_or(DEFAULT_KILL_DELAY)
    }

    pub fn kill_delay_of(&self, job: &Job) -> u32 {
        let of_queue = self.kill_delay(&job.who().queue);
        let own = job.settings.count(JobAttribute::KillDelay);
        own.map_or(of_queue, |own| own.min(of_queue.max(LONGEST_OWN_KILL_DELAY)))
    }

    /// `exit_code_canceled_job`
    pub fn canceled_status(&self) -> Option<i32> {
        self.server.number(ServerAttribute::CanceledExitCode).map(|status| status as i32)
    }

    /// `automatic_requeue_exit_code`
    pub fn asks_to_requeue(&self, job: &Job, exit_status: i32) -> bool {
        self.server.number(ServerAttribute::RequeueExitCode) == Some(exit_status.into())
            && job.is_rerunnable()
    }

    pub fn keep_completed(&self, queue: &str) -> u32 {
        let (own, inherited) = (QueueAttribute::KeepCompleted, ServerAttribute::KeepCompleted);
        self.for_queue(queue, own, inherited).unwrap_or(DEFAULT_KEEP_COMPLETED)
    }

    fn for_queue(&self, queue: &str, own: QueueAttribute, server: ServerAttribute) -> Option<u32> {
        let own = self.queues.get(queue).and_then(|entry| entry.queue.settings.count(own));
        own.or_else(|| self.server.count(server))
    }
}
