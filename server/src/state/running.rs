//! What active runs and preemptions hold, kept in step on the nodes and in the scheduler.

use std::sync::Arc;

use itertools::Itertools;
use torsion_proto::{
    Indices, JobId, JobNumber, Timestamp,
    attributes::QueueAttribute,
    resources::{self, Request, Shape},
    wire::store::{self, preemption},
};
use torsion_scheduler::{Amount, Candidate, Claim, NodeId, Restart, RestartSite, Share};

use super::{Part, State};
use crate::model::{Job, Preemption, Run, method_of};

/// For `-c periodic` with no interval.
const DEFAULT_CHECKPOINT_MINUTES: u32 = 60;

impl State {
    pub fn job_of(&self, id: JobId) -> Option<&Job> {
        Some(self.jobs.get(&id.number)?.job_of(id.member()))
    }

    /// For how long a run may work: what is left of the walltime, and JOBMAXOVERRUN.
    pub fn time_allowed(&self, run: &Run) -> Option<u64> {
        let job = self.job_of(run.id.job)?;
        let overrun = self.scheduler.policy().overrun(&job.who().queue);
        Some(run.part_of(job.needs.request.walltime?).saturating_add(overrun))
    }

    /// The seconds from one periodic checkpoint to the next.
    pub fn checkpoint_interval(&self, job: &Job) -> Option<u64> {
        let request = job.checkpoints().filter(|c| c.periodic || c.interval.is_some())?;
        let queue = self.queues.get(&job.who().queue);
        let least =
            queue.and_then(|entry| entry.queue.settings.count(QueueAttribute::CheckpointMin));
        let minutes = request.interval.max(least).unwrap_or(DEFAULT_CHECKPOINT_MINUTES);
        Some(u64::from(minutes.max(1)) * 60)
    }

    pub fn preemption_with(&self, victim: &Run) -> Option<&Preemption> {
        let has_it = |preemption: &&Preemption| preemption.victims.iter().any(|v| v.0 == victim.id);
        self.preemptions.values().find(has_it)
    }

    /// To be called when a job's run has taken the place of `old`. Either may be over.
    pub(super) fn follow_run(&mut self, id: JobId, old: Option<&Run>) -> Option<()> {
        let old = old.filter(|old| old.is_active());
        let run = self.jobs.get(&id.number)?.runs.get(&id.member())?.as_ref();
        self.scheduling.is_ledger_behind |= run.is_active() != old.is_some();
        old.into_iter().for_each(|old| self.nodes.vacate(old));
        match run.is_continued() {
            true => self.continuations.insert(id),
            false => self.continuations.remove(&id),
        };
        if let Some(end) = run.end() {
            old?;
            self.parts.remove(&id);
            self.scheduler.ended(id, end.time);
            return Some(());
        }
        self.nodes.occupy(run);
        let has_conduct = run.conduct().is_some() || run.stopping().is_some();
        if old.is_none() {
            self.parts.insert(id, vec![Part::default(); run.shares.len()]);
            let claim = self.claim(id, self.shares_of(run), run.started, Some(run))?;
            self.scheduler.started(id, claim);
        }
        has_conduct.then(|| self.tell_conduct(id))?
    }

    pub(super) fn put_preemption(&mut self, preemption: Preemption) {
        let Preemption { beneficiary, shares, victims, decided } = preemption.clone();
        let last = self.run_of(beneficiary).map(|(_, run)| run);
        if let Some(claim) = self.claim(beneficiary, shares, decided, last) {
            let victims = victims.into_iter().map(|(run, method)| (run.job, method));
            self.scheduler.preempting(beneficiary, claim, victims.collect());
        }
        self.preemptions.insert(beneficiary, preemption);
    }

    pub(super) fn remove_preemption(&mut self, beneficiary: JobId) {
        self.preemptions.remove(&beneficiary);
        self.scheduler.preemption_over(beneficiary);
        self.changed_jobs.insert(beneficiary.number);
    }

    /// To be called when a node says something new of its checkpoints.
    pub fn images_may_have_moved(&mut self) {
        self.changed_jobs.extend(self.continuations.iter().map(|id| id.number));
    }

    /// The last runs of those of these members that wait to go on from them.
    pub fn continuations_in(&self, number: JobNumber, members: &Indices) -> Vec<&Run> {
        let all = JobId { number, index: None }..=JobId { number, index: Some(u32::MAX) };
        let runs = self.continuations.range(all).filter_map(|&id| Some(self.run_of(id)?.1));
        runs.filter(|run| members.contains(run.member())).collect()
    }

    /// A job's candidates, with one of its own for each member that goes on from an earlier run.
    pub(super) fn with_continuations(
        &self,
        number: JobNumber,
        fresh: impl IntoIterator<Item = Candidate>,
    ) -> Vec<Candidate> {
        let mut candidates = Vec::new();
        for mut fresh in fresh {
            let mut members = fresh.members.take();
            let continued =
                self.continuations_in(number, members.as_ref().unwrap_or(&Indices::one(0)));
            for last in &continued {
                let own = last.id.job.index.map(Indices::one);
                members.iter_mut().zip(&own).for_each(|(members, own)| members.remove(own));
                candidates.push(self.continuing(last, Candidate { members: own, ..fresh.clone() }));
            }
            if members.is_some() || continued.is_empty() {
                candidates.push(Candidate { members, ..fresh });
            }
        }
        candidates
    }

    fn continuing(&self, last: &Run, fresh: Candidate) -> Candidate {
        let mut request = rest_of(&fresh.request, last);
        let restart = last.images().last().map(|image| {
            let (shares, job) = (self.shares_of(last), self.job_of(last.id.job));
            let site = match shares.as_slice() {
                [only] if !image.shared_as.is_empty() => {
                    let shares_it = |entry: &&super::NodeEntry| {
                        entry.node.id == only.node
                            || entry.link.iter().any(|l| {
                                job.is_some_and(|job| l.shares_images_as(job) == image.shared_as)
                            })
                    };
                    pin_size(&mut request, only.amount.cores);
                    RestartSite::Among(
                        self.nodes.iter().filter(shares_it).map(|e| e.node.id).collect(),
                    )
                }
                _ => RestartSite::Pinned(shares),
            };
            let was_preempted = last.past.as_ref().is_some_and(|past| past.was_preempted);
            Arc::new(Restart { site, was_preempted })
        });
        let wishes = torsion_scheduler::Wishes { restart, ..fresh.wishes };
        Candidate { request: Arc::new(request), wishes, ..fresh }
    }

    fn tell_conduct(&mut self, id: JobId) -> Option<()> {
        let run = self.jobs.get(&id.number)?.runs.get(&id.member())?;
        let suspension = run.suspension();
        let end = self.end_of_walltime(self.job_of(id)?, run);
        self.scheduler.set_end(id, end);
        if let Some(settled) = suspension.filter(|suspension| suspension.is_settled) {
            self.scheduler.suspended(id, settled.since, settled.by_hand);
        }
        let is_leaving = run.stopping().is_some() || suspension.is_some_and(|held| held.by_hand);
        self.scheduler.spare(id, if is_leaving { Timestamp::MAX } else { Timestamp::MIN });
        let failed = run.conduct().filter(|conduct| !conduct.failure.is_empty());
        let fallback = |conduct: &store::run::Conduct| conduct.fallback.map(|_| conduct.fallback());
        let method = failed.map_or(Some(preemption::Method::Checkpoint), fallback);
        self.scheduler.instead_of_checkpoint(id, method.map(method_of));
        Some(())
    }

    /// When its walltime ends; for a suspended run, as that stood when it stopped.
    fn end_of_walltime(&self, job: &Job, run: &Run) -> Option<Timestamp> {
        let left = run.part_of(job.needs.request.walltime?);
        Some(run.origin_of_time(Timestamp::MIN).saturating_add_unsigned(left))
    }

    /// `run` is the job's latest, whether this claim is for that one or for the next.
    fn claim(
        &self,
        id: JobId,
        shares: Vec<Share>,
        since: Timestamp,
        run: Option<&Run>,
    ) -> Option<Claim> {
        let job = self.job_of(id)?;
        let request = match run.filter(|run| run.progress_before() > 0) {
            Some(run) => Arc::new(rest_of(&job.needs.request, run)),
            None => job.needs.request.clone(),
        };
        Some(Claim {
            who: job.who().clone(),
            until: request.walltime.map(|limit| since.saturating_add_unsigned(limit)),
            request,
            shares,
            queued: job.eligible.unwrap_or(job.created).min(since),
            since,
            wishes: job.wishes(),
        })
    }

    pub fn shares_of(&self, run: &Run) -> Vec<Share> {
        let shares = run.shares.iter().map(|share| {
            let (cores, gpus) = (share.slots.len() as u32, share.gpus.len() as u32);
            // A node that has been deleted is in no placement.
            let node = self.nodes.named(&share.node).map_or(NodeId(u32::MAX), |e| e.node.id);
            Share { node, amount: Amount { cores, gpus, memory: share.memory } }
        });
        shares.collect_vec()
    }
}

fn rest_of(request: &Request, last: &Run) -> Request {
    Request { walltime: request.walltime.map(|limit| last.part_of(limit)), ..request.clone() }
}

/// An image of one node's processes is restored on one node, with as many cores.
fn pin_size(request: &mut Request, cores: u32) {
    if let Shape::Procs { labels, .. } = &request.shape {
        let part = resources::Part { labels: labels.clone(), ..resources::Part::one_node(cores) };
        request.shape = Shape::Parts(vec![part]);
    }
}
