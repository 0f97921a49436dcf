//! What the scheduler knows, kept up to date change by change.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::tz::TimeZone;
use rustc_hash::FxHashMap;
use torsion_proto::{
    JobId, JobNumber, Timestamp,
    resources::{ProcRange, Request, Shape},
};

use crate::{
    Candidate, Claim, Credentials, History, Load, Name, Node, NodeId, Policy, Share, Stage, Wishes,
    cluster::{Cluster, Tenancy},
    ledger::{Ledger, Usage},
    pass::Agenda,
    queue::{IdleGate, Waiting},
    reservations::Calendar,
    terms::{Job, Site, Terms},
    time::{NEVER, Window, elapsed},
};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Queue {
    pub started: bool,
    /// The class's priority, unless CLASSCFG gives one.
    pub priority: i64,
    pub limits: RunLimits,
}

/// Limits on how many jobs run at once, as qmgr sets them on the server and on queues.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct RunLimits {
    pub max_running: Option<u32>,
    pub max_user_run: Option<u32>,
    pub max_group_run: Option<u32>,
}

#[derive(Debug, Clone)]
pub(crate) struct Running {
    pub job: Job,
    pub shares: Vec<Share>,
    pub window: Window,
    pub waited: u64,
    /// As it was charged, so that the same is given back.
    pub usage: Usage,
}

/// Starts with the default policy, in UTC, with no nodes and no queues.
#[derive(Debug, Clone)]
pub struct Scheduler {
    pub(crate) site: Site,
    terms: FxHashMap<(Credentials, Wishes), Arc<Terms>>,
    pub(crate) ledger: Ledger,
    pub(crate) cluster: Cluster,
    pub(crate) calendar: Calendar,
    pub(crate) waiting: Waiting,
    pub(crate) idle: IdleGate,
    pub(crate) has_idle_limits: bool,
    has_timed_limits: bool,
    /// When each walltime ends, if any limit counts the time that jobs have left.
    deadlines: BTreeSet<(Timestamp, JobId)>,
    pub(crate) running: BTreeMap<JobId, Running>,
    pub(crate) agenda: Agenda,
}

impl Default for Scheduler {
    fn default() -> Self {
        let site = Site::default();
        Self {
            terms: FxHashMap::default(),
            ledger: Ledger::new(site.policy.fairshare),
            cluster: Cluster::default().emptied(site.policy.nodes.clone()),
            calendar: Calendar::new(),
            waiting: Waiting::default(),
            idle: IdleGate::default(),
            has_idle_limits: false,
            has_timed_limits: false,
            deadlines: BTreeSet::new(),
            running: BTreeMap::new(),
            agenda: Agenda::default(),
            site,
        }
    }
}

impl Scheduler {
    /// Running jobs go on, even those that the new policy would not have started.
    pub fn set_policy(&mut self, policy: Policy) {
        self.has_idle_limits = policy.limits().any(|limit| limit.stage == Stage::Idle);
        self.has_timed_limits = policy.limits().any(|limit| limit.measure.is_timed());
        self.ledger.set_policy(policy.fairshare);
        self.site.policy = policy;
        self.reconfigure();
    }

    pub fn policy(&self) -> &Policy {
        &self.site.policy
    }

    /// The zone whose clock standing reservations follow.
    pub fn set_time_zone(&mut self, zone: TimeZone) {
        self.calendar.zone = zone;
        self.calendar.invalidate();
    }

    pub fn set_node(&mut self, id: NodeId, node: Node) {
        if self.cluster.hosts.get(&id).is_none_or(|host| host.reported != node) {
            self.cluster.set_node(id, node);
            self.nodes_changed();
        }
    }

    pub fn remove_node(&mut self, id: NodeId) {
        self.cluster.take_host(id);
        self.nodes_changed();
    }

    /// For MAXLOAD, CPULOAD and NODEAVAILABILITYPOLICY. A node with none is judged by its jobs.
    pub fn set_load(&mut self, id: NodeId, load: Option<Load>) {
        self.cluster.set_load(id, load);
        let nodes = &self.site.policy.nodes;
        let has_limit = self.cluster.hosts.get(&id).is_some_and(|host| host.policy.load.is_some());
        // Every node reports again and again, and most policies have no use for another pass.
        if has_limit || nodes.heed_load || nodes.heed_memory {
            self.agenda.load_changed();
        }
    }

    pub fn set_queue(&mut self, name: Name, queue: Queue) {
        if self.site.queues.insert(name, queue) != Some(queue) {
            self.reconfigure();
        }
    }

    pub fn remove_queue(&mut self, name: &str) {
        self.site.queues.remove(name);
        self.reconfigure();
    }

    pub fn set_server_limits(&mut self, limits: RunLimits) {
        if std::mem::replace(&mut self.site.limits, limits) != limits {
            self.reconfigure();
        }
    }

    /// Says what of a job is now free to start, in place of what was said before.
    pub fn set_candidate(&mut self, number: JobNumber, candidate: Option<Candidate>) {
        let was_waiting = self.waiting.remove(number);
        let is_empty =
            |candidate: &Candidate| candidate.members.as_ref().is_some_and(|m| m.is_empty());
        if let Some(candidate) = candidate.filter(|candidate| !is_empty(candidate)) {
            let job = Job::new(self.terms_for(candidate.who, candidate.wishes), candidate.request);
            self.agenda.arrived(number);
            self.waiting.insert(number, job, candidate.since, candidate.members);
        }
        if was_waiting {
            let waiting = &self.waiting;
            let line_of = |id| waiting.find(id).map(|(line, _)| waiting.job(line));
            self.cluster.lift(|b| b.id.number == number && line_of(b.id) != Some(&b.job));
            self.agenda.changed();
        }
    }

    /// A start from `plan` is already counted, and reporting it changes nothing.
    pub fn started(&mut self, id: JobId, claim: Claim) {
        if self.running.contains_key(&id) {
            return;
        }
        let mut waited = 0;
        if let Some((line, ticket)) = self.waiting.find(id) {
            waited = elapsed(ticket.since, claim.since);
            self.waiting.take(line, ticket);
            self.waiting.sweep();
            self.cluster.lift_one(id);
        }
        let cores =
            claim.shares.iter().fold(0, |sum, share| share.amount.cores.saturating_add(sum));
        let request = Request {
            shape: Shape::Procs { range: ProcRange { least: cores, most: cores }, labels: vec![] },
            job_memory: 0,
            core_memory: 0,
            walltime: claim.until.map(|until| elapsed(claim.since, until)),
        };
        let job = Job::new(self.terms_for(claim.who, claim.wishes), Arc::new(request));
        self.ledger.advance(claim.since);
        self.run(id, job, claim.shares, claim.since, waited);
        self.agenda.changed();
    }

    /// The job holds nothing any more. Its run time goes into the history.
    pub fn ended(&mut self, id: JobId, now: Timestamp) {
        self.ledger.advance(now);
        let Some(Running { job, window, waited, usage, .. }) = self.release(id) else { return };
        let (ran, walltime) = (elapsed(window.start, now), job.request.walltime);
        self.ledger[job.terms.user].run_times.learn((job.cores, walltime), ran);
        for &account in &job.terms.accounts {
            self.ledger[account].totals.add(usage.cores(), waited, ran, walltime);
        }
        self.agenda.job_ended(now);
    }

    /// Takes back a start that did not happen, or lets a claim be stated anew with `started`, as
    /// after a change of walltime. Nothing goes into the history of ended jobs.
    pub fn withdraw(&mut self, id: JobId) {
        self.release(id);
        self.agenda.changed();
    }

    /// What to store now and then, so that fairshare and run times outlast a restart.
    pub fn history(&self, now: Timestamp) -> History {
        self.ledger.as_of(now).history()
    }

    /// Call it after `set_policy`. Running jobs are charged from the time of the history on.
    pub fn load_history(&mut self, history: History) {
        self.ledger.load(history);
        self.agenda.changed();
    }

    pub(crate) fn run(
        &mut self,
        id: JobId,
        job: Job,
        shares: Vec<Share>,
        start: Timestamp,
        waited: u64,
    ) {
        let window = Window { start, end: job.window(start).end.min(NEVER) };
        let usage = self.cluster.usage_held(&job, &shares, start);
        self.ledger.adjust(&job.terms.accounts, |running| *running += usage);
        self.cluster.seat(id, &job.terms, &shares, Tenancy::Running, window);
        self.deadlines.extend(self.has_timed_limits.then_some((window.end, id)));
        self.running.insert(id, Running { job, shares, window, waited, usage });
    }

    pub(crate) fn note_overdue(&mut self, now: Timestamp) {
        while let Some(&(end, id)) = self.deadlines.first().filter(|(end, _)| *end <= now) {
            self.deadlines.remove(&(end, id));
            let Some(Running { job, usage, .. }) = self.running.get_mut(&id) else { continue };
            let charged = std::mem::replace(usage, usage.overdue());
            self.ledger.adjust(&job.terms.accounts, |running| {
                *running -= charged;
                *running += *usage;
            });
        }
    }

    fn release(&mut self, id: JobId) -> Option<Running> {
        let running = self.running.remove(&id)?;
        let Running { job, shares, window, usage, .. } = &running;
        self.ledger.adjust(&job.terms.accounts, |running| *running -= *usage);
        self.deadlines.remove(&(window.end, id));
        self.cluster.unseat(id, &job.terms, shares, Tenancy::Running, *window);
        Some(running)
    }

    fn terms_for(&mut self, who: Credentials, wishes: Wishes) -> Arc<Terms> {
        let key = (who, wishes);
        if let Some(terms) = self.terms.get(&key) {
            return terms.clone();
        }
        // Rather than grow, forget the terms that no job has.
        if self.terms.len() >= self.terms.capacity().max(4096) {
            self.terms.retain(|_, terms| Arc::strong_count(terms) > 1);
        }
        let (who, wishes) = key.clone();
        let terms = Arc::new(Terms::new(&self.site, who, wishes, &mut self.ledger));
        self.terms.insert(key, terms.clone());
        terms
    }

    /// A job that is only being asked about. Its terms may name accounts that the ledger does not
    /// have, so they must not be looked up there.
    pub(crate) fn imagine(&self, who: &Credentials, wishes: &Wishes, request: Arc<Request>) -> Job {
        let known = self.terms.get(&(who.clone(), wishes.clone())).cloned();
        let terms = known.unwrap_or_else(|| {
            let mut scratch = Ledger::new(self.site.policy.fairshare);
            Arc::new(Terms::new(&self.site, who.clone(), wishes.clone(), &mut scratch))
        });
        Job::new(terms, request)
    }

    fn nodes_changed(&mut self) {
        self.agenda.changed();
        if self.calendar.binding().next().is_some() {
            self.calendar.invalidate();
        }
    }

    /// Works out every job's terms again. Only an admin's change leads here.
    fn reconfigure(&mut self) {
        let ids: Vec<JobId> = self.running.keys().copied().collect();
        let running: Vec<_> =
            ids.into_iter().filter_map(|id| Some((id, self.release(id)?))).collect();
        self.cluster = self.cluster.emptied(self.site.policy.nodes.clone());
        self.terms.clear();
        let mut waiting = std::mem::take(&mut self.waiting);
        waiting.map_jobs(|job| self.renewed(job));
        self.waiting = waiting;
        for (id, Running { job, shares, window, waited, .. }) in running {
            let job = self.renewed(&job);
            self.run(id, job, shares, window.start, waited);
        }
        self.calendar.invalidate();
        self.agenda.changed();
    }

    fn renewed(&mut self, Job { terms, request, .. }: &Job) -> Job {
        Job::new(self.terms_for(terms.who.clone(), terms.wishes.clone()), request.clone())
    }
}
