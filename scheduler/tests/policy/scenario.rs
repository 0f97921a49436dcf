//! A small cluster. Each `schedule` returns every start, so one too early fails too.

use std::sync::Arc;

use itertools::Itertools;
use torsion_proto::{
    JobId, JobNumber, Timestamp,
    resources::{Request, ResourceList},
    wire::batch::Setting,
};
use torsion_scheduler::{
    Amount, Candidate, Credentials, Decision, Node, NodeId, Policy, Queue, Scheduler, Wishes,
    config, reports::Estimate,
};

pub struct Scenario {
    pub scheduler: Scheduler,
    pub now: Timestamp,
    submitted: JobNumber,
}

pub fn policy(text: &str) -> Policy {
    let reading = config::read("maui.cfg", text);
    reading.policy.unwrap_or_else(|| panic!("{}\n{text}", reading.findings.iter().join("\n")))
}

pub fn job(number: JobNumber) -> JobId {
    JobId { number, index: None }
}

/// `who` is `user`, `user@queue` or `user@queue/account`. Everyone is in the group `staff`.
pub fn candidate(who: &str, resources: &str, since: Timestamp) -> Candidate {
    let (who, account) = who.split_once('/').map_or((who, None), |(w, a)| (w, Some(a.into())));
    let (user, queue) = who.split_once('@').unwrap_or((who, "batch"));
    let mut list = ResourceList::default();
    for (name, value) in resources.split(',').filter_map(|item| item.split_once('=')) {
        list.change(&Setting::new(name, value)).unwrap();
    }
    Candidate {
        who: Credentials { user: user.into(), group: "staff".into(), queue: queue.into(), account },
        request: Arc::new(Request::from_resources(&list).unwrap()),
        members: None,
        since,
        place: 0,
        wishes: Wishes::from_resources(&list, "").unwrap(),
    }
}

impl Scenario {
    /// Nodes `n1`.. of 8 cores, tried in that order unless `config` says otherwise.
    pub fn new(nodes: u32, config: &str) -> Self {
        Self::under(nodes, policy(&format!("NODEALLOCATIONPOLICY FIRSTAVAILABLE\n{config}")))
    }

    pub fn under(nodes: u32, policy: Policy) -> Self {
        let mut scenario = Self { scheduler: Scheduler::default(), now: 0, submitted: 0 };
        scenario.scheduler.set_policy(policy);
        (1..=nodes).for_each(|id| scenario.set_node(id, true));
        for queue in ["batch", "high"] {
            scenario.scheduler.set_queue(queue.into(), Queue { started: true, ..Queue::default() });
        }
        scenario
    }

    pub fn set_node(&mut self, id: u32, available: bool) {
        let capacity = Amount { cores: 8, gpus: 0, memory: 16 << 30 };
        let node = Node {
            name: format!("n{id}").into(),
            properties: vec![],
            capacity,
            available,
            checkpoints: if id == 2 {
                torsion_scheduler::Checkpoints::All
            } else {
                Default::default()
            },
        };
        self.scheduler.set_node(NodeId(id), node);
    }

    pub fn submit(&mut self, candidate: Candidate) -> JobNumber {
        self.submitted += 1;
        self.scheduler.set_candidates(self.submitted, Some(candidate));
        self.submitted
    }

    pub fn qsub(&mut self, resources: &str) -> JobNumber {
        self.qsub_as("ann", resources)
    }

    pub fn qsub_as(&mut self, who: &str, resources: &str) -> JobNumber {
        self.submit(candidate(who, resources, self.now))
    }

    pub fn qsub_array(&mut self, who: &str, resources: &str, members: &str) -> JobNumber {
        let members = Some(members.parse().unwrap());
        self.submit(Candidate { members, ..candidate(who, resources, self.now) })
    }

    pub fn refusal(&self, who: &str, resources: &str) -> String {
        let Candidate { who, wishes, request, .. } = candidate(who, resources, self.now);
        self.scheduler
            .admit(&who, &wishes, &request)
            .err()
            .map(|r| r.to_string())
            .unwrap_or_default()
    }

    pub fn finish(&mut self, number: JobNumber) {
        self.scheduler.ended(job(number), self.now);
    }

    pub fn finish_member(&mut self, number: JobNumber, index: u32) {
        self.scheduler.ended(JobId { number, index: Some(index) }, self.now);
    }

    pub fn schedule(&mut self) -> String {
        let decisions = self.scheduler.plan(self.now);
        decisions.iter().map(describe).join(", ")
    }

    pub fn why(&self, number: JobNumber) -> String {
        self.scheduler.why_waiting(number, self.now).unwrap().to_string()
    }

    pub fn priority(&self, number: JobNumber) -> f64 {
        self.scheduler.priority(number, self.now).unwrap().priority
    }

    pub fn showstart(&self, number: JobNumber) -> Option<Timestamp> {
        match self.scheduler.outlook(self.now).start_of(job(number)) {
            Estimate::Started { start }
            | Estimate::Booked { start, .. }
            | Estimate::Expected { start, .. } => Some(start),
            Estimate::After { .. } | Estimate::Unknown => None,
        }
    }

    pub fn showres(&self) -> String {
        let bookings = self.scheduler.outlook(self.now).bookings();
        bookings
            .iter()
            .map(|booked| format!("{} at {}", booked.job, booked.start.unwrap()))
            .join(", ")
    }
}

pub fn describe(decision: &Decision) -> String {
    let Some(placement) = decision.placement() else { return format!("resume {}", decision.job()) };
    let hosts = placement.shares().iter().map(|s| format!("n{}:{}", s.node.0, s.amount.cores));
    let start = format!("{} on {}", decision.job(), hosts.format("+"));
    let Decision::Preempt(preemption) = decision else { return start };
    let victims = preemption.victims.iter().map(|(id, method)| format!("{method} {id}"));
    format!("{} for {start}", victims.format(" and ")).to_lowercase()
}
