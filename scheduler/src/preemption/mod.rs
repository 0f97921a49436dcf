//! Jobs that make way for others, and their way back.
//!
//! A preemption's beneficiary holds its place from the decision on, beside its victims, which hold
//! theirs until the caller says that they have stopped or gone. So nothing else gets in between.

mod comebacks;
mod search;
mod standing;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

pub(crate) use search::{Prospects, Way};
use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, VariantNames};
use torsion_proto::{Indices, JobId, JobNumber, Timestamp, resources::Request};

use crate::{
    Claim, Placement, Restart, RestartSite, Scheduler, Share, Wishes,
    queue::Arrival,
    running::{Phase, Running},
    terms::Job,
};

/// PREEMPTPOLICY.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, Display, EnumString, VariantNames,
)]
#[strum(serialize_all = "UPPERCASE")]
#[serde(rename_all = "lowercase")]
pub enum Method {
    Suspend,
    Requeue,
    Checkpoint,
    Cancel,
}

/// The beneficiary is to start once every victim has stopped or gone.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Preemption {
    pub beneficiary: JobId,
    pub placement: Placement,
    /// Never empty, and none is the victim of another preemption.
    pub victims: Vec<(JobId, Method)>,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Preemptions {
    /// The victims of each beneficiary that has yet to start.
    pending: BTreeMap<JobId, Vec<(JobId, Method)>>,
    /// The same, by victim.
    fates: BTreeMap<JobId, (JobId, Method)>,
    /// Those at work, and the cores that they keep from others.
    pub preemptees: imbl::OrdSet<JobId>,
    pub preemptee_cores: u64,
    /// The lowest priority among them, when a pass last looked for victims.
    pub lowest_priority: Option<f64>,
    pub suspended: BTreeSet<JobId>,
    /// The candidates among which is a victim that waits to restart from its image.
    pub owed: BTreeSet<JobNumber>,
}

impl Preemptions {
    /// For whom a job is making way, and how.
    pub fn fate_of(&self, victim: JobId) -> Option<(JobId, Method)> {
        self.fates.get(&victim).copied()
    }

    /// The beneficiaries among one job's members, with their victims.
    pub fn pending_of(
        &self,
        number: JobNumber,
    ) -> impl Iterator<Item = (JobId, &[(JobId, Method)])> {
        let members = JobId { number, index: None }..=JobId { number, index: Some(u32::MAX) };
        self.pending.range(members).map(|(&id, victims)| (id, victims.as_slice()))
    }

    pub fn beneficiaries(&self) -> impl Iterator<Item = JobId> {
        self.pending.keys().copied()
    }

    pub fn begin(&mut self, beneficiary: JobId, victims: Vec<(JobId, Method)>) {
        self.fates.extend(victims.iter().map(|&(victim, how)| (victim, (beneficiary, how))));
        self.pending.insert(beneficiary, victims);
    }
}

impl Scheduler {
    /// A preemption from `plan` is already counted, and reporting it changes nothing. `started`
    /// or `preemption_over` ends it.
    pub fn preempting(&mut self, beneficiary: JobId, claim: Claim, victims: Vec<(JobId, Method)>) {
        if !self.running.contains_key(&beneficiary) {
            self.take_claim(beneficiary, claim, Phase::Awaited);
            self.preemptions.begin(beneficiary, victims);
        }
    }

    /// Gives a preemption up. The beneficiary waits again once `set_candidates` names it.
    pub fn preemption_over(&mut self, beneficiary: JobId) {
        let Some(victims) = self.preemptions.pending.remove(&beneficiary) else { return };
        for (victim, _) in victims {
            self.preemptions.fates.remove(&victim);
        }
        self.release(beneficiary);
        self.agenda.changed();
    }

    /// The placement that a preemption's stored shares stand for; `None` if a node has since
    /// failed, been taken offline or changed so that it does not suit.
    pub fn placement_on(&self, request: &Request, shares: &[Share]) -> Option<Placement> {
        Placement::again(request, shares, |node| {
            let host = self.cluster.hosts.get(&node).filter(|host| host.node.available)?;
            Some(host.offering(host.node.capacity))
        })
    }

    /// For a simulation: does what a server would about every pending preemption, in no time.
    pub(crate) fn carry_out_preemptions(&mut self, now: Timestamp) {
        self.preemptions.fates.clear();
        for (beneficiary, victims) in std::mem::take(&mut self.preemptions.pending) {
            for (victim, method) in victims {
                match method {
                    Method::Suspend => self.suspended(victim, now, false),
                    _ => self.send_back(victim, method, now),
                }
            }
            self.amend(beneficiary, |running| running.phase = Phase::Working);
            self.agenda.wake_at(now);
        }
    }

    fn send_back(&mut self, id: JobId, method: Method, now: Timestamp) {
        let Some(running) = self.release(id).filter(|_| method != Method::Cancel) else { return };
        let walltime = running.left_at(now);
        let Running { mut job, shares, queued, .. } = running;
        if method == Method::Checkpoint {
            let restart = Restart { site: RestartSite::Pinned(shares), was_preempted: true };
            let wishes = Wishes { restart: Some(restart.into()), ..job.terms.wishes.clone() };
            let request = Request { walltime, ..(*job.request).clone() };
            job = Job::new(self.terms_for(job.terms.who.clone(), wishes), Arc::new(request));
        }
        let arrival = Arrival { since: queued, place: id.number };
        self.enqueue(id.number, job, arrival, id.index.map(Indices::one));
    }
}
