//! Passes over small clusters. Each `schedule` returns every start, so one too early fails too.

#![cfg(test)]

use std::sync::Arc;

use itertools::Itertools;
use torsion_proto::{JobId, JobNumber, Timestamp};
use torsion_scheduler::{
    Amount, Candidate, Credentials, Node, NodeId, Queue, RunLimits, Scheduler,
};

#[derive(Default)]
struct Scenario {
    scheduler: Scheduler,
    now: Timestamp,
    submitted: JobNumber,
}

impl Scenario {
    fn with_two_nodes() -> Self {
        let mut scenario = Self::default();
        scenario.set_node(1, true);
        scenario.set_node(2, true);
        scenario.scheduler.set_queue("batch".into(), Queue { started: true, ..Queue::default() });
        scenario
    }

    fn set_node(&mut self, id: u32, available: bool) {
        let capacity = Amount { cores: 8, gpus: 0, memory: 16 << 30 };
        let node = Node { name: format!("n{id}").into(), properties: vec![], capacity, available };
        self.scheduler.set_node(NodeId(id), node);
    }

    fn qsub(&mut self, request: &str) -> JobNumber {
        self.qsub_as("ann", request, None)
    }

    fn qsub_as(&mut self, user: &str, request: &str, members: Option<&str>) -> JobNumber {
        self.submitted += 1;
        let candidate = Candidate {
            who: Credentials { user: user.into(), group: "staff".into(), queue: "batch".into() },
            request: Arc::new(request.parse().unwrap()),
            members: members.map(|members| members.parse().unwrap()),
        };
        self.scheduler.set_candidate(self.submitted, Some(candidate));
        self.submitted
    }

    fn finish(&mut self, number: JobNumber) {
        self.scheduler.ended(JobId { number, index: None });
    }

    fn schedule(&mut self) -> String {
        let starts = self.scheduler.plan(self.now).into_iter().map(|start| {
            let shares = start.placement.shares().iter();
            let hosts = shares.map(|share| format!("n{}:{}", share.node.0, share.amount.cores));
            format!("{} on {}", start.job, hosts.format("+"))
        });
        starts.format(", ").to_string()
    }

    fn why(&self, number: JobNumber) -> String {
        self.scheduler.why_waiting(number, self.now).unwrap().to_string()
    }
}

#[test]
fn a_wide_job_is_passed_only_by_jobs_that_do_not_delay_it() {
    let mut cluster = Scenario::with_two_nodes();
    let first = cluster.qsub("nodes=1:ppn=8,walltime=100");
    let wide = cluster.qsub("nodes=2:ppn=7,walltime=100");
    let long = cluster.qsub("nodes=1:ppn=2,walltime=101");
    let short = cluster.qsub("nodes=1:ppn=2,walltime=100");
    cluster.qsub("nodes=1,walltime=1000");
    let second_in_the_gap = cluster.qsub("nodes=1,walltime=1000");
    assert_eq!(cluster.schedule(), "1 on n1:8, 4 on n2:2, 5 on n2:1");
    assert_eq!(cluster.why(wide), "needs 2 nodes with 7 cores each, found 0 free");
    assert_eq!(cluster.why(long), "starting now would delay job 2, which is ahead");
    assert_eq!(cluster.why(second_in_the_gap), cluster.why(long));

    cluster.now = 100;
    cluster.finish(first);
    cluster.finish(short);
    assert_eq!(cluster.schedule(), "2 on n1:7+n2:7, 6 on n1:1");
}

#[test]
fn a_job_that_waits_for_an_offline_node_holds_up_no_other() {
    let mut cluster = Scenario::with_two_nodes();
    cluster.set_node(2, false);
    let wide = cluster.qsub("nodes=2:ppn=8");
    let small = cluster.qsub("nodes=1");
    assert_eq!(cluster.schedule(), "2 on n1:1");
    assert!(cluster.why(wide).ends_with("neither down nor offline"));

    cluster.finish(small);
    cluster.set_node(2, true);
    assert_eq!(cluster.schedule(), "1 on n1:8+n2:8");
}

#[test]
fn a_user_at_a_limit_holds_up_no_other() {
    let mut cluster = Scenario::with_two_nodes();
    cluster.scheduler.set_server_limits(RunLimits { max_user_run: Some(2), ..Default::default() });
    let array = cluster.qsub_as("ann", "nodes=1", Some("1,5-1000000"));
    cluster.qsub_as("bob", "nodes=1", None);
    assert_eq!(cluster.schedule(), "1[1] on n1:1, 1[5] on n1:1, 2 on n1:1");
    assert_eq!(cluster.why(array), "the server's max_user_run allows 2 running");

    cluster.scheduler.ended(JobId { number: array, index: Some(1) });
    assert_eq!(cluster.schedule(), "1[6] on n1:1");
}

#[test]
fn a_range_of_procs_takes_what_is_free_and_a_number_waits() {
    let mut cluster = Scenario::with_two_nodes();
    cluster.qsub("procs=3,walltime=100");
    let exact = cluster.qsub("procs=14,walltime=100");
    cluster.qsub("procs=10-14,walltime=100");
    assert_eq!(cluster.schedule(), "1 on n1:3, 3 on n1:5+n2:8");
    assert_eq!(cluster.why(exact), "needs 14 cores, found 0 free");
}
