//! A cheap copy of what the server, rather than the scheduler, knows of a job.

use std::cell::RefCell;

use internment::ArcIntern;
use itertools::Itertools;
use torsion_proto::{Indices, JobId, JobNumber, Timestamp};
use torsion_scheduler::{Candidate, reports::WaitingJob};

use crate::{
    answers::{self, JobState, Why},
    model::{Needs, Origin, Run},
    state::{Entry, Stall, State},
};

pub struct Facts {
    pub number: JobNumber,
    is_array: bool,
    origin: ArcIntern<Origin>,
    needs: ArcIntern<Needs>,
    variants: Vec<(Indices, ArcIntern<Origin>, ArcIntern<Needs>)>,
    submitted: Timestamp,
    eligible: Option<Timestamp>,
    pub pending: Indices,
    /// The members that wait, but not for the scheduler.
    pub stalled: Vec<(Indices, Stall)>,
    /// Those that wait for the scheduler, and have no row yet.
    unlisted: RefCell<Indices>,
}

impl Facts {
    pub fn of(entry: &Entry) -> Self {
        let (job, pending, stalled) = (&entry.job, entry.pending.clone(), entry.stalls());
        let unlisted = stalled.iter().fold(pending.clone(), |rest, (members, _)| &rest - members);
        Self {
            unlisted: unlisted.into(),
            pending,
            number: job.number,
            is_array: job.array().is_some(),
            origin: job.origin.clone(),
            needs: job.needs.clone(),
            submitted: job.created,
            eligible: job.eligible,
            stalled,
            variants: entry
                .variants()
                .iter()
                .map(|v| (v.members.clone(), v.job.origin.clone(), v.job.needs.clone()))
                .collect(),
        }
    }

    pub fn id(&self, member: u32) -> JobId {
        JobId { number: self.number, index: self.is_array.then_some(member) }
    }

    /// Those of these members that wait for the scheduler. It gives each of them only once.
    pub fn list(&self, members: Indices) -> Indices {
        let mut unlisted = self.unlisted.borrow_mut();
        let listed = &*unlisted & &members;
        unlisted.remove(&listed);
        listed
    }

    pub fn of_member(&self, member: u32) -> (&Origin, &Needs) {
        let variant = self.variants.iter().find(|(members, ..)| members.contains(member));
        variant.map_or((&self.origin, &self.needs), |(_, origin, needs)| (origin, needs))
    }

    pub fn row(&self, members: &Indices, state: JobState) -> answers::Job {
        let (origin, needs) = self.of_member(members.first().unwrap_or(0));
        let (who, request) = (&origin.who, &needs.request);
        answers::Job {
            number: self.number,
            members: self.is_array.then(|| members.to_string()),
            state,
            user: who.user.clone(),
            group: who.group.clone(),
            account: who.account.clone(),
            class: who.queue.clone(),
            qos: needs.wishes.qos.clone(),
            procs: request.cores().least.into(),
            walltime: request.walltime,
            submitted: self.submitted,
            eligible: self.eligible,
            priority: None,
            has_reservation: false,
            blocked: None,
            run: None,
            priority_parts: None,
        }
    }

    pub fn run_row(&self, member: u32, run: answers::Run) -> answers::Job {
        let state = match (run.ended, run.is_suspended) {
            (Some(_), _) => JobState::Completed,
            (None, true) => JobState::Suspended,
            (None, false) => JobState::Running,
        };
        answers::Job {
            procs: run.nodes.iter().map(|share| share.procs).sum(),
            has_reservation: run.ended.is_none(),
            run: Some(run),
            ..self.row(&Indices::one(member), state)
        }
    }

    pub fn waiting_row(&self, members: &Indices, waiting: &WaitingJob) -> answers::Job {
        answers::Job {
            qos: waiting.qos.clone(),
            account: waiting.account.clone(),
            priority: Some(waiting.priority),
            blocked: waiting.blocked.clone().map(Why::from),
            ..self.row(members, JobState::Idle)
        }
    }

    pub fn stalled_row(&self, members: &Indices, stall: &Stall) -> answers::Job {
        let (state, why) = match stall {
            Stall::Held(holds) => {
                let letters: String = holds.iter().map(|hold| hold.letter()).collect();
                let text =
                    format!("Hold_Types is {letters}; releasehold or qrls -h {letters} lifts it");
                (JobState::Hold, Why::new("hold", text))
            }
            Stall::Deferred => {
                let text = "its Execution_Time (qsub -a) has not come";
                (JobState::Deferred, Why::new("execution_time", text))
            }
            Stall::Dependent => {
                (JobState::Hold, Why::new("dependency", "it waits for other jobs (qsub -W depend)"))
            }
            Stall::EnRoute => {
                (JobState::Deferred, Why::new("routing", "it waits in a routing queue"))
            }
            Stall::IdleSlotLimit(limit) => {
                let text = format!("its array's idle_slot_limit lets {limit} be queued at once");
                (JobState::Hold, Why::new("slot_limit", text))
            }
            Stall::SlotLimit(limit) => {
                let text = format!("its array's slot limit (%{limit}) lets no more members run");
                (JobState::Hold, Why::new("slot_limit", text))
            }
        };
        answers::Job { blocked: Some(why), ..self.row(members, state) }
    }

    /// As the scheduler would have one member, were it free from `since` on.
    pub fn as_candidate(&self, id: JobId, since: Timestamp) -> Candidate {
        let (origin, needs) = self.of_member(id.member());
        Candidate {
            who: origin.who.clone(),
            request: needs.request.clone(),
            members: id.index.map(Indices::one),
            since,
            place: self.number,
            wishes: needs.wishes.clone(),
        }
    }
}

pub fn run_facts(state: &State, run: &Run, now: Timestamp) -> answers::Run {
    let first = state.nodes.named(run.first_node());
    let shares = run.shares.iter();
    answers::Run {
        started: run.started,
        ended: run.end().map(|end| end.time),
        partition: first.and_then(|entry| state.scheduler.partition_of(entry.node.id)),
        attempt: run.id.attempt,
        seconds: crate::view::walltime_used(run, now),
        is_suspended: run.is_suspended(),
        cpu_seconds: run.usage.cpu_millis as f64 / 1000.0,
        nodes: shares
            .map(|share| answers::Share { node: share.node.clone(), procs: share.slots.len() })
            .collect_vec(),
    }
}
