//! Moving jobs between queues: by `qmove`, and out of routing queues.

use std::{cmp::Reverse, collections::BinaryHeap};

use torsion_proto::{
    Code, Indices, JobNumber, Refusal, Timestamp, attributes::QueueAttribute,
    resources::ResourceList, wire::store::event::Kind,
};
use torsion_scheduler::Credentials;

use super::{
    Caller, Machine,
    admission::{Admitted, Applicant, settle_checkpoints},
};
use crate::{
    accounting,
    model::{Job, Origin},
    state::Entry,
};

/// Many unlike jobs are tried less often, so that routing never takes much of the server's time.
const TRIES_PER_SECOND: usize = 1000;

#[derive(Default)]
pub(super) struct RoutingClock {
    rests_until: Timestamp,
    /// When the first job outlives its queue's `route_lifetime`, or `route_retry_time` is over.
    retry_at: Option<Timestamp>,
}

impl Machine {
    pub(super) fn move_job(
        &mut self,
        caller: &Caller,
        number: JobNumber,
        members: &Indices,
        destination: &str,
    ) -> Result<(), Refusal> {
        let entry = self.entry(number)?;
        check_none_runs(entry)?;
        entry.job.check_whole(members)?;
        let (destination, server) = destination.split_once('@').unwrap_or((destination, ""));
        if !self.state.is_own_suffix(server) {
            return Err(Code::Unsupported.because("jobs cannot be moved to another server"));
        }
        let applicant = Applicant::of(&self.state, entry, &entry.job);
        let admitted = applicant.admit(destination, self.brought(&entry.job))?;
        if admitted.is_en_route && entry.has_variants() {
            let why = "an array whose members differ cannot wait in a routing queue";
            return Err(Code::BadArray.because(why));
        }
        self.transfer(self.moved(number, admitted, &caller.requestor())?);
        Ok(())
    }

    /// Each goes to the other's queue, so neither queue needs more room.
    pub(super) fn swap_queues(
        &mut self,
        caller: &Caller,
        [one, other]: [JobNumber; 2],
    ) -> Result<(), Refusal> {
        let moved = |number, to| {
            let (entry, to) = (self.entry(number)?, &self.entry(to)?.job);
            check_none_runs(entry)?;
            if to.particulars().is_en_route {
                return Err(Code::BadState.because("one of the jobs waits in a routing queue"));
            }
            let queue = to.who().queue.clone();
            let applicant = Applicant::of(&self.state, entry, &entry.job);
            let list =
                applicant.qualify_directly(self.state.queue(&queue)?, self.brought(&entry.job))?;
            self.moved(number, Admitted { queue, list, is_en_route: false }, &caller.requestor())
        };
        for jobs in [moved(one, other)?, moved(other, one)?] {
            self.transfer(jobs);
        }
        Ok(())
    }

    /// A job that is moved leaves its queue's defaults behind, unless a checkpoint depends on them.
    fn brought(&self, job: &Job) -> ResourceList {
        match self.state.continuations_in(job.number, &job.members()).is_empty() {
            true => job.chosen(),
            false => job.asked(),
        }
    }

    fn transfer(&mut self, jobs: Vec<Job>) {
        if let Some(job) = jobs.first() {
            self.account(
                accounting::Kind::Queued,
                job.whole(),
                format!("queue={}", job.who().queue),
            );
        }
        self.replace_groups(jobs);
    }

    /// The job and its variants as they would be in another queue.
    fn moved(&self, number: JobNumber, to: Admitted, requestor: &str) -> Result<Vec<Job>, Refusal> {
        let entry = self.entry(number)?;
        let from = &entry.job.who().queue;
        let mut jobs = Vec::new();
        for (members, job) in entry.groups() {
            let list = match jobs.is_empty() {
                true => to.list.clone(),
                false if (&members & &entry.pending).is_empty() => job.needs.list.clone(),
                false => {
                    let is_routed = requestor.is_empty();
                    let list = if is_routed { job.asked() } else { self.brought(job) };
                    Applicant::of(&self.state, entry, job)
                        .qualify(self.state.queue(&to.queue)?, list)?
                }
            };
            let who = Credentials { queue: to.queue.clone(), ..job.who().clone() };
            let origin = Origin::new(who, job.origin.host.clone(), &job.origin.variables);
            let mut job = Job { origin, ..job.clone() };
            settle_checkpoints(&self.state, &to.queue, &mut job.settings);
            job.set_resources(list, &[])?;
            if !to.is_en_route && !(&members & &entry.pending).is_empty() {
                self.check_policy(job.who(), &job.needs)?;
            }
            let particulars = job.particulars_mut();
            (particulars.queued, particulars.is_en_route) = (Some(self.now), to.is_en_route);
            if jobs.is_empty() {
                job.note(self.now, Kind::Moved, requestor, from.to_string());
            }
            jobs.push(job);
        }
        Ok(jobs)
    }

    pub(super) fn routing_due(&self) -> Option<Timestamp> {
        let RoutingClock { rests_until, retry_at } = self.routing;
        let due = if self.state.routes.is_stirred { Some(0) } else { retry_at };
        due.map(|due| due.max(rests_until))
    }

    /// Tries the jobs that wait in routing queues, the oldest first.
    pub(super) fn route_jobs(&mut self) {
        if self.routing_due().is_none_or(|due| due > self.now) {
            return;
        }
        let groups: Vec<_> = self.state.routes.groups.keys().cloned().collect();
        let oldest = |machine: &Self, group: usize| {
            Some(Reverse((*machine.state.routes.groups.get(&groups[group])?.first()?, group)))
        };
        let mut turns: BinaryHeap<_> = (0..groups.len()).filter_map(|g| oldest(self, g)).collect();
        let mut retries = Vec::new();
        while let Some(Reverse((number, group))) = turns.pop() {
            match self.route_job(number) {
                Ok(()) => turns.extend(oldest(self, group)),
                Err(retry_at) => retries.extend(retry_at),
            }
        }
        self.state.routes.is_stirred = false;
        self.routing = RoutingClock {
            rests_until: self.now + (groups.len() / TRIES_PER_SECOND) as Timestamp,
            retry_at: retries.into_iter().min(),
        };
    }

    /// An error if the job stays, with when to try again even if nothing happens.
    fn route_job(&mut self, number: JobNumber) -> Result<(), Option<Timestamp>> {
        let entry = self.entry(number).map_err(|_| None)?;
        let (job, pending) = (&entry.job, entry.pending.clone());
        let queue = self.state.queue(&job.who().queue).map_err(|_| None)?;
        let seconds = |attribute| {
            queue.queue.settings.count(attribute).filter(|&set| set > 0).map(Timestamp::from)
        };
        let applicant = Applicant::of(&self.state, entry, job);
        if !applicant.may_leave(queue) {
            return Err(None);
        }
        let expiry = seconds(QueueAttribute::RouteLifetime).map(|life| job.queued() + life);
        let retry = seconds(QueueAttribute::RouteRetryTime).map(|pause| self.now + pause);
        let outcome = match applicant.pass_on(queue, job.asked()) {
            Ok(Some(admitted)) => self.moved(number, admitted, "").map(|jobs| self.transfer(jobs)),
            Ok(None) if expiry.is_some_and(|expiry| expiry <= self.now) => {
                Err(Code::RouteRejected.because("none had room within the route_lifetime"))
            }
            Ok(None) => return Err(expiry.into_iter().chain(retry).min()),
            Err(refusal) => Err(refusal),
        };
        if let Err(refusal) = outcome {
            self.abort(number, pending, refusal.to_string(), String::new());
        }
        Ok(())
    }
}

fn check_none_runs(entry: &Entry) -> Result<(), Refusal> {
    match entry.active_runs(&entry.job.members()).next() {
        Some(_) => Err(Code::BadState.into()),
        None => Ok(()),
    }
}
