//! What the scheduler knows, kept up to date change by change.

use std::sync::Arc;

use imbl::{OrdMap, OrdSet};
use jiff::tz::TimeZone;
use rustc_hash::FxHashMap;
use torsion_proto::{JobId, Timestamp, resources::Request};

use crate::{
    Credentials, History, Load, Name, Node, NodeId, Policy, Stage, Wishes,
    cluster::Cluster,
    ledger::Ledger,
    pass::Agenda,
    preemption::Preemptions,
    queue::{Feasibility, IdleGate, Waiting},
    reports::Explained,
    reservations::Calendar,
    running::Running,
    scratch::Scratch,
    terms::{Job, Site, Terms},
};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Queue {
    pub started: bool,
    /// The class's priority, unless CLASSCFG gives one.
    pub priority: i64,
    pub limits: RunLimits,
}

/// Limits on what runs at once, as qmgr sets them on the server and on queues.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct RunLimits {
    pub max_running: Option<u32>,
    pub max_user_run: Option<u32>,
    pub max_group_run: Option<u32>,
    /// `resources_available`: what the running jobs may hold together. Memory is in bytes.
    pub most_cores: Option<u64>,
    pub most_memory: Option<u64>,
}

/// Starts with the default policy, in UTC, with no nodes and no queues.
#[derive(Debug, Clone)]
pub struct Scheduler {
    pub(crate) site: Arc<Site>,
    terms: Arc<FxHashMap<(Credentials, Wishes), Arc<Terms>>>,
    pub(crate) ledger: Ledger,
    pub(crate) cluster: Cluster,
    pub(crate) calendar: Calendar,
    pub(crate) waiting: Waiting,
    pub(crate) idle: IdleGate,
    pub(crate) feasibility: Arc<Feasibility>,
    pub(crate) has_idle_limits: bool,
    pub(crate) has_timed_limits: bool,
    /// When each walltime ends, if any limit counts the time that jobs have left.
    pub(crate) deadlines: OrdSet<(Timestamp, JobId)>,
    pub(crate) running: OrdMap<JobId, Running>,
    pub(crate) preemptions: Preemptions,
    pub(crate) agenda: Agenda,
    pub(crate) explained: Scratch<Explained>,
}

impl Default for Scheduler {
    fn default() -> Self {
        let mut site = Site::default();
        site.set_policy(Policy::default());
        Self {
            terms: Arc::default(),
            feasibility: Arc::default(),
            explained: Scratch::default(),
            ledger: Ledger::new(site.policy.fairshare),
            cluster: Cluster::default().emptied(site.policy.nodes.clone().into()),
            calendar: Calendar::new(),
            waiting: Waiting::default(),
            idle: IdleGate::default(),
            has_idle_limits: false,
            has_timed_limits: false,
            deadlines: OrdSet::new(),
            running: OrdMap::new(),
            preemptions: Preemptions::default(),
            agenda: Agenda::default(),
            site: Arc::new(site),
        }
    }
}

impl Scheduler {
    /// Running jobs go on, even those that the new policy would not have started.
    pub fn set_policy(&mut self, policy: Policy) {
        self.has_idle_limits = policy.limits().any(|(_, limit)| limit.stage == Stage::Idle);
        self.has_timed_limits = policy.limits().any(|(_, limit)| limit.measure.is_timed());
        self.ledger.set_policy(policy.fairshare);
        Arc::make_mut(&mut self.site).set_policy(policy);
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
        let old = self.cluster.hosts.get(&id);
        if old.is_some_and(|host| host.reported == node) {
            return;
        }
        // Nodes come and go all the time, and laying the reservations out takes a look at each.
        let is_alike = |old: &Node| {
            (&old.name, &old.properties, old.capacity)
                == (&node.name, &node.properties, node.capacity)
        };
        let moves_reservations = old.is_none_or(|host| {
            !is_alike(&host.reported)
                || (self.site.policy.standing.values().any(|rule| rule.tasks.is_some())
                    && (!host.blocks.is_empty() || self.cluster.has_makeshift_reservation()))
        });
        self.cluster.set_node(id, node);
        self.nodes_changed(moves_reservations);
    }

    pub fn remove_node(&mut self, id: NodeId) {
        self.cluster.remove_node(id);
        self.nodes_changed(true);
    }

    /// For MAXLOAD, CPULOAD and NODEAVAILABILITYPOLICY. A node with none is judged by its jobs.
    pub fn set_load(&mut self, id: NodeId, load: Option<Load>) {
        let room = |cluster: &Cluster| {
            cluster.hosts.get(&id).map(|host| host.unloaded(&cluster.policy)).unwrap_or_default()
        };
        let before = room(&self.cluster);
        self.cluster.set_load(id, load);
        // Every node reports again and again, and only a report that frees something matters.
        match room(&self.cluster) {
            after if after.cores > before.cores => self.agenda.cores_unloaded(),
            after if after.cores > 0 && after.memory > before.memory => {
                self.agenda.memory_unloaded()
            }
            _ => {}
        }
    }

    pub fn set_queue(&mut self, name: Name, queue: Queue) {
        if self.site.queues.get(&name) != Some(&queue) {
            Arc::make_mut(&mut self.site).queues.insert(name, queue);
            self.reconfigure();
        }
    }

    pub fn remove_queue(&mut self, name: &str) {
        Arc::make_mut(&mut self.site).queues.remove(name);
        self.reconfigure();
    }

    pub fn set_server_limits(&mut self, limits: RunLimits) {
        if self.site.limits != limits {
            Arc::make_mut(&mut self.site).limits = limits;
            self.reconfigure();
        }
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

    pub(crate) fn terms_for(&mut self, who: Credentials, wishes: Wishes) -> Arc<Terms> {
        // Rather than grow, forget the terms that no job has.
        if self.terms.len() >= self.terms.capacity().max(4096) {
            let known = Arc::make_mut(&mut self.terms);
            known.retain(|_, terms| Arc::strong_count(terms) > 1);
            known.shrink_to_fit();
            known.reserve(known.len());
            let in_use = known.values().flat_map(|terms| &terms.accounts);
            self.ledger.forget_past_accounts(&in_use.copied().collect());
            // Its keys may name those accounts.
            self.feasibility = Arc::default();
        }
        self.intern_terms(who, wishes)
    }

    fn intern_terms(&mut self, who: Credentials, wishes: Wishes) -> Arc<Terms> {
        let key = (who, wishes);
        if let Some(terms) = self.terms.get(&key) {
            return terms.clone();
        }
        let (who, wishes) = key.clone();
        let terms = Arc::new(Terms::new(&self.site, who, wishes, &mut self.ledger));
        Arc::make_mut(&mut self.terms).insert(key, terms.clone());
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

    fn nodes_changed(&mut self, moves_reservations: bool) {
        self.agenda.changed();
        if moves_reservations && self.calendar.binding().next().is_some() {
            self.calendar.invalidate();
        }
    }

    /// Works out every job's terms again. Only an admin's change leads here.
    fn reconfigure(&mut self) {
        let ids: Vec<JobId> = self.running.keys().copied().collect();
        let running: Vec<_> =
            ids.into_iter().filter_map(|id| Some((id, self.release(id)?))).collect();
        self.cluster = self.cluster.emptied(self.site.policy.nodes.clone().into());
        self.terms = Arc::default();
        let mut waiting = std::mem::take(&mut self.waiting);
        waiting.renew_terms(|terms| self.renewed(terms));
        self.waiting = waiting;
        for (id, mut running) in running {
            running.job.terms = self.renewed(&running.job.terms);
            self.occupy(id, running);
        }
        self.idle.stir_all();
        self.calendar.invalidate();
        self.agenda.changed();
    }

    fn renewed(&mut self, terms: &Terms) -> Arc<Terms> {
        self.intern_terms(terms.who.clone(), terms.wishes.clone())
    }
}
