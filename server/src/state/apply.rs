//! The one way in which stored state changes.

use std::{collections::hash_map, sync::Arc};

use prost::Message;
use torsion_proto::{
    JobId, JobNumber, Timestamp,
    attributes::{JobAttribute, QueueAttribute, ServerAttribute, Settings},
    resources::{Resource, ResourceList},
    wire::{membership, store},
};
use torsion_scheduler::{History, Name, NodeId, RunLimits, reservations::Reservation};

use super::{Counts, Entry, JobState, QueueEntry, State, all_of};
use crate::model::{
    Cancellation, ChangeId, Job, Node, Preemption, Queue, Receipt, Run, Variant, Wait,
};

/// Among this many of the latest jobs, a new one looks for settings and holds to share.
const LOOK_BACK: usize = 4;

/// Each puts or removes one whole record.
#[derive(Debug, Clone, PartialEq)]
pub enum Write {
    Server(Settings<ServerAttribute>),
    NextJobNumber(JobNumber),
    Queue(Queue),
    RemoveQueue(Arc<str>),
    Node(Node),
    RemoveNode(NodeId),
    Job(Job),
    /// By its serial number in its array; `None` removes the last.
    Variant(JobNumber, u32, Option<Variant>),
    Wait(Wait),
    RemoveWait(Wait),
    Run(Run),
    Cancellation(Cancellation),
    Preemption(Preemption),
    RemovePreemption(JobId),
    /// Only for a job with nothing left to run; its runs go with it.
    RemoveJob(JobNumber),
    Receipt(Receipt),
    /// Only for the oldest.
    RemoveReceipt(Timestamp, ChangeId),
    /// The text of a maui.cfg that can be used; `None` for the default policy.
    Policy(Option<String>),
    /// An admin's; or a standing one, to release that occurrence.
    Reservation(Reservation),
    RemoveReservation(Name),
    Ledger(History),
    Import(store::Import),
    Membership(membership::Record),
}

impl Write {
    /// The job whose state it may change.
    pub fn job_number(&self) -> Option<JobNumber> {
        Some(match self {
            Self::Job(job) => job.number,
            Self::Variant(number, ..) | Self::RemoveJob(number) => *number,
            Self::Wait(wait) | Self::RemoveWait(wait) => wait.waiter.number,
            Self::Run(run) => run.id.job.number,
            Self::Cancellation(cancellation) => cancellation.number,
            _ => return None,
        })
    }
}

impl State {
    pub fn apply(&mut self, write: Write) {
        self.routes.stir();
        match write {
            Write::Server(settings) => self.put_server(settings),
            Write::NextJobNumber(number) => self.next_job_number = number,
            Write::Queue(queue) => self.put_queue(queue),
            Write::RemoveQueue(name) => {
                self.queues.remove(&name);
                self.scheduler.remove_queue(&name);
            }
            Write::Node(node) => {
                let id = node.id;
                self.nodes.put(node);
                self.node_changed(id);
            }
            Write::RemoveNode(id) => {
                self.nodes.remove(id);
                self.scheduler.remove_node(id);
            }
            Write::Job(job) => self.put_job(job),
            Write::Variant(number, serial, variant) => {
                self.alter_entry(number, |entry| entry.set_variant(serial, variant));
            }
            Write::Wait(wait) => {
                self.waits.insert(wait);
                self.waits_changed(wait);
            }
            Write::RemoveWait(wait) => {
                self.waits.remove(wait);
                self.waits_changed(wait);
            }
            Write::Run(run) => self.put_run(run),
            Write::Cancellation(cancellation) => {
                self.alter_entry(cancellation.number, |entry| entry.cancel(cancellation));
            }
            Write::Preemption(preemption) => self.put_preemption(preemption),
            Write::RemovePreemption(beneficiary) => self.remove_preemption(beneficiary),
            Write::RemoveJob(number) => self.remove_job(number),
            Write::Receipt(Receipt { change, time, done }) => {
                self.receipts.insert(change, done.encode_to_vec().into());
                self.receipts_by_age.push_back((time, change));
            }
            Write::RemoveReceipt(_, change) => {
                self.receipts.remove(&change);
                self.receipts_by_age.pop_front();
            }
            Write::Policy(text) => self.put_policy(text),
            Write::Reservation(reservation) => self.put_reservation(reservation),
            Write::RemoveReservation(name) => self.remove_reservation(&name),
            Write::Membership(record) => self.membership.apply(record),
            Write::Import(record) => self.imports.apply(record),
            Write::Ledger(history) => self.put_ledger(history),
        }
    }

    /// Also to be called when a node's link has changed.
    pub fn node_changed(&mut self, id: NodeId) {
        if let Some(entry) = self.nodes.get(id) {
            self.scheduler.set_node(id, entry.for_scheduler());
        }
    }

    /// For jobs whose starts have been withdrawn from the scheduler.
    pub fn offer_again(&mut self, numbers: impl IntoIterator<Item = JobNumber>) {
        self.changed_jobs.extend(numbers);
    }

    /// Tells the scheduler of the jobs that have changed, once each however often they did.
    pub fn update_candidates(&mut self) {
        while let Some(number) = self.changed_jobs.pop_first() {
            let fresh = self.jobs.get(&number).map(|entry| entry.candidates()).unwrap_or_default();
            let candidates = self.with_continuations(number, fresh);
            self.scheduler.set_candidates(number, candidates);
        }
    }

    fn put_server(&mut self, settings: Settings<ServerAttribute>) {
        self.scheduler.set_server_limits(RunLimits {
            max_running: settings.count(ServerAttribute::MaxRunning),
            max_user_run: settings.count(ServerAttribute::MaxUserRun),
            max_group_run: settings.count(ServerAttribute::MaxGroupRun),
            ..available(settings.resources(ServerAttribute::ResourcesAvailable))
        });
        self.server = settings;
        for id in self.nodes.iter().map(|entry| entry.node.id).collect::<Vec<_>>() {
            self.load_changed(id);
        }
    }

    fn put_queue(&mut self, queue: Queue) {
        let settings = &queue.settings;
        let policy = torsion_scheduler::Queue {
            started: settings.is_on(QueueAttribute::Started),
            priority: settings.number(QueueAttribute::Priority).unwrap_or(0),
            limits: RunLimits {
                max_running: settings.count(QueueAttribute::MaxRunning),
                max_user_run: settings.count(QueueAttribute::MaxUserRun),
                max_group_run: settings.count(QueueAttribute::MaxGroupRun),
                ..available(settings.resources(QueueAttribute::ResourcesAvailable))
            },
        };
        self.scheduler.set_queue(queue.name.clone(), policy);
        match self.queues.get_mut(&queue.name) {
            Some(entry) => entry.queue = queue,
            None => {
                let (counts, assigned, unfinished_by_user, finished) = Default::default();
                let name = queue.name.clone();
                self.queues.insert(
                    name,
                    QueueEntry { queue, counts, assigned, unfinished_by_user, finished },
                );
            }
        }
    }

    fn put_job(&mut self, mut job: Job) {
        let number = job.number;
        self.index(number, Indexing::Out);
        match self.jobs.get_mut(&number) {
            Some(entry) => entry.set_job(job),
            None => {
                let latest = self.jobs.values().rev().take(LOOK_BACK).map(|entry| &entry.job);
                job.settings.join_any(latest.clone().map(|other| &other.settings));
                job.holds.join_any(latest.map(|other| &other.holds));
                job.blobs().for_each(|blob| *self.blob_users.entry(blob).or_default() += 1);
                self.jobs.insert(number, Box::new(Entry::new(job)));
            }
        }
        self.index(number, Indexing::In);
    }

    fn put_run(&mut self, run: Run) {
        let id = run.id.job;
        if let Some(replaced) = self.alter_entry(id.number, |entry| entry.set_run(run)) {
            self.follow_run(id, replaced.as_deref());
        }
    }

    fn waits_changed(&mut self, Wait { waiter, .. }: Wait) {
        let is_blocked = self.waits.of(waiter).next().is_some_and(|first| !first.is_deadline);
        self.alter_entry(waiter.number, |entry| entry.set_blocked(waiter.index, is_blocked));
    }

    fn alter_entry<T>(
        &mut self,
        number: JobNumber,
        alter: impl FnOnce(&mut Entry) -> T,
    ) -> Option<T> {
        self.index(number, Indexing::Out);
        let outcome = self.jobs.get_mut(&number).map(|entry| alter(entry));
        self.index(number, Indexing::In);
        outcome
    }

    fn remove_job(&mut self, number: JobNumber) {
        self.index(number, Indexing::Out);
        for wait in self.waits.of_any(all_of(number)).collect::<Vec<_>>() {
            self.waits.remove(wait);
        }
        for blob in self.jobs.remove(&number).iter().flat_map(|entry| entry.job.blobs()) {
            if let hash_map::Entry::Occupied(mut users) = self.blob_users.entry(blob) {
                *users.get_mut() -= 1;
                if *users.get() == 0 {
                    users.remove();
                }
            }
        }
    }

    /// A job is taken out of every count and index before it changes, and put back after.
    fn index(&mut self, number: JobNumber, way: Indexing) {
        let Some(entry) = self.jobs.get(&number) else { return };
        let Some(queue) = self.queues.get_mut(&entry.job.who().queue) else { return };
        self.changed_jobs.insert(number);
        let counts = entry.counts();
        let of_user = queue.unfinished_by_user.entry(entry.job.who().user.clone()).or_default();
        let timer = match (entry.state(), entry.deferred_until()) {
            (JobState::Complete, _) => Some((&mut queue.finished, entry.last_end)),
            (_, Some(time)) => Some((&mut self.deferred, time)),
            _ => None,
        };
        let (particulars, is_open) = (entry.job.particulars(), counts.unfinished() > 0);
        let is_en_route = is_open && particulars.is_en_route;
        match way {
            Indexing::In => {
                if is_en_route {
                    self.routes.insert(entry);
                }
                if is_open && entry.job.settings.is_on(JobAttribute::Interactive) {
                    self.interactive.insert(number);
                }
                self.places.extend(particulars.place.map(|place| (place, number)));
                queue.counts = Counts::plus(queue.counts, counts);
                queue.assigned = queue.assigned.plus(entry.assigned);
                *of_user += counts.unfinished();
                timer.map(|(timers, time)| timers.insert((time, number)));
            }
            Indexing::Out => {
                if is_en_route {
                    self.routes.remove(entry);
                }
                self.interactive.remove(&number);
                // In a swap, the other job may have taken the place already.
                if let Some(place) =
                    particulars.place.filter(|at| self.places.get(at) == Some(&number))
                {
                    self.places.remove(&place);
                }
                queue.counts = Counts::minus(queue.counts, counts);
                queue.assigned = queue.assigned.minus(entry.assigned);
                *of_user -= counts.unfinished();
                timer.map(|(timers, time)| timers.remove(&(time, number)));
            }
        }
    }
}

/// `resources_available`
fn available(list: Option<&ResourceList>) -> RunLimits {
    let most = |names: &[Resource]| {
        names.iter().filter_map(|&name| list?.get(name)?.magnitude()?.try_into().ok()).min()
    };
    RunLimits {
        most_cores: most(&[Resource::ProcCount, Resource::Procs, Resource::Ncpus]),
        most_memory: most(&[Resource::Mem]),
        ..RunLimits::default()
    }
}

#[derive(Clone, Copy)]
enum Indexing {
    In,
    Out,
}
