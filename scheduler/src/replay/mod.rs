//! Runs a past workload through the scheduler that the live server uses, under any policy.

mod accounting;
mod summary;
mod swf;

use std::{cmp::Reverse, collections::BinaryHeap, sync::Arc};

use itertools::Itertools;
use jiff::tz::TimeZone;
use rustc_hash::FxHashMap;
pub use summary::{Sample, SizeClass, Summary, Waits};
use torsion_proto::{JobId, Timestamp, resources::Request};

use crate::{
    Candidate, Credentials, Decision, Method, Node, NodeId, Policy, Queue, Scheduler, Wishes,
    policy::Nodes, time::elapsed,
};

/// With nothing running and nothing to come, a job that has not started within this never will.
const PATIENCE: i64 = 15 * 86_400;

#[derive(Debug, Clone)]
pub struct Workload {
    /// In the order of submission.
    pub jobs: Vec<RecordedJob>,
    pub nodes: Vec<Node>,
    /// Records with no run time, no processors or more than there are.
    pub left_out: u64,
    /// The one node stands for the whole machine, so rules about nodes are set aside.
    pub pooled: bool,
    /// The time that the jobs' times count from.
    pub epoch: Timestamp,
    /// The name of the site's time zone, if the trace gives it.
    pub zone: Option<String>,
}

#[derive(Debug, Clone)]
pub struct RecordedJob {
    pub id: JobId,
    pub submit: Timestamp,
    pub run_time: u64,
    pub who: Arc<(Credentials, Wishes)>,
    pub request: Arc<Request>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Run {
    /// On the workload's own clock.
    pub start: Timestamp,
    pub cores: u32,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum TraceError {
    #[error("line {line}: {problem}")]
    BadLine { line: usize, problem: String },
    #[error("the header has no MaxProcs or MaxNodes line to give the size of the machine")]
    NoSize,
    #[error("it holds no job that ran")]
    NoJobs,
}

impl Workload {
    /// Reads a trace in the Standard Workload Format, or accounting logs, whichever it is.
    pub fn parse(text: &str) -> Result<Self, TraceError> {
        let text = text.trim_start_matches('\u{feff}');
        let first = text.lines().map(str::trim).find(|line| !line.is_empty()).unwrap_or("");
        let is_log = first.split_once(';').is_some_and(|(time, _)| time.contains('/'));
        let mut workload = if is_log { accounting::parse(text) } else { swf::parse(text)? };
        workload.jobs.sort_by_key(|job| job.submit);
        if workload.jobs.is_empty() { Err(TraceError::NoJobs) } else { Ok(workload) }
    }

    pub fn cores(&self) -> u64 {
        self.nodes.iter().map(|node| u64::from(node.capacity.cores)).sum()
    }

    /// When each job first starts; `None` for one that the policy never lets run. `progress` is told
    /// how many have started so far.
    pub fn replay(
        &self,
        policy: Policy,
        zone: TimeZone,
        mut progress: impl FnMut(u64),
    ) -> Vec<Option<Run>> {
        let mut scheduler = self.scheduler(policy, zone);
        let mut runs = vec![None; self.jobs.len()];
        let mut arrivals = (0..).zip(&self.jobs).peekable();
        let mut ends = BinaryHeap::<Reverse<(Timestamp, JobId)>>::new();
        // When each job at work ends, and how long a victim has yet to run.
        let (mut due, mut left) = (FxHashMap::default(), FxHashMap::default());
        let (mut started, mut now, mut last_event) = (0, Timestamp::MIN, 0);
        loop {
            let arrival = arrivals.peek().map(|(_, job)| self.epoch + job.submit);
            let event = arrival.into_iter().chain(ends.peek().map(|end| end.0.0)).min();
            let has_waiting = !scheduler.waiting.is_empty() || !left.is_empty();
            let alarm = scheduler
                .next_pass()
                .filter(|&alarm| has_waiting && (event.is_some() || alarm < last_event + PATIENCE));
            let Some(next) = event.into_iter().chain(alarm).min() else { return runs };
            now = now.max(next);
            last_event = event.filter(|&event| event == now).unwrap_or(last_event);
            while let Some(&Reverse((end, id))) = ends.peek().filter(|end| end.0.0 <= now) {
                ends.pop();
                if due.get(&id) == Some(&end) {
                    due.remove(&id);
                    scheduler.ended(id, now);
                }
            }
            while let Some((number, job)) =
                arrivals.next_if(|(_, job)| self.epoch + job.submit <= now)
            {
                let ((who, wishes), request) = ((*job.who).clone(), job.request.clone());
                // A trace does not say what a job allows.
                let wishes = Wishes { rerunnable: true, checkpointable: true, ..wishes };
                let candidate =
                    Candidate { who, request, members: None, since: now, place: 0, wishes };
                scheduler.set_candidates(number, Some(candidate));
            }
            for decision in scheduler.plan(now) {
                let (id, index) = (decision.job(), decision.job().number as usize);
                if let Decision::Preempt(preemption) = &decision {
                    for &(victim, method) in &preemption.victims {
                        let end = due.remove(&victim);
                        let goes_on = matches!(method, Method::Suspend | Method::Checkpoint);
                        left.extend(end.filter(|_| goes_on).map(|end| (victim, elapsed(now, end))));
                    }
                }
                let run_time = left.remove(&id).unwrap_or(self.jobs[index].run_time);
                let end = now.saturating_add_unsigned(run_time);
                due.insert(id, end);
                ends.push(Reverse((end, id)));
                if let Some(placement) = decision.placement().filter(|_| runs[index].is_none()) {
                    runs[index] = Some(Run { start: now - self.epoch, cores: placement.cores() });
                    started += 1;
                    progress(started);
                }
            }
            scheduler.carry_out_preemptions(now);
        }
    }

    fn scheduler(&self, mut policy: Policy, zone: TimeZone) -> Scheduler {
        if self.pooled {
            policy.nodes = Nodes { pooled: true, ..Nodes::default() };
            // A task is a whole node unless it says otherwise, and here a node is a processor.
            for rule in policy.standing.values_mut().filter(|rule| rule.tasks.is_some()) {
                rule.cores_per_task.get_or_insert(1);
            }
        }
        let mut scheduler = Scheduler::default();
        scheduler.set_policy(policy);
        scheduler.set_time_zone(zone);
        (0..).zip(&self.nodes).for_each(|(id, node)| scheduler.set_node(NodeId(id), node.clone()));
        for queue in self.jobs.iter().map(|job| &job.who.0.queue).dedup().unique() {
            scheduler.set_queue(queue.clone(), Queue { started: true, ..Queue::default() });
        }
        scheduler
    }
}
