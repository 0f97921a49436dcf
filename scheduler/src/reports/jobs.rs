//! The queue as the scheduler sees it.

use std::cmp::Reverse;

use itertools::Itertools;
use serde::{Serialize, Serializer};
use torsion_proto::{Indices, JobId, JobNumber, Timestamp};

use crate::{
    Credentials, Factor, Flag, Kind, Name, Reason, Scheduler,
    policy::{DEFAULT, Level},
    queue::{Arrival, Fronts, LineId, Order, Ticket, Turn},
    running::Phase,
    terms::{Job, Terms},
};

/// A job, or those members of an array that are in the same state.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct WaitingJob {
    pub number: JobNumber,
    #[serde(serialize_with = "as_optional_text")]
    pub members: Option<Indices>,
    pub since: Timestamp,
    pub priority: f64,
    pub expansion_factor: f64,
    /// As the policy resolved them.
    pub qos: Option<Name>,
    pub account: Option<Name>,
    pub flags: Vec<Flag>,
    /// Not set for an eligible job, which waits only for its turn and for nodes.
    pub blocked: Option<Reason>,
}

impl Scheduler {
    /// Every candidate, in the order of the queue. An array that an idle limit cuts through comes
    /// twice: its eligible members, and its blocked ones.
    pub fn waiting_jobs(&self, now: Timestamp) -> Vec<WaitingJob> {
        self.waiting_among(|_, _| true, now).collect()
    }

    /// As `waiting_jobs`, for the jobs that are chosen by number and owner.
    pub fn waiting_among(
        &self,
        is_chosen: impl Fn(JobNumber, &Credentials) -> bool,
        now: Timestamp,
    ) -> impl Iterator<Item = WaitingJob> {
        let chosen = self.waiting.jobs().filter(|&(line, ticket)| {
            is_chosen(ticket.id.number, &self.waiting.shelf(line.shelf).terms.who)
        });
        let mut turns = Vec::new();
        for (line, ticket) in chosen {
            turns.push(self.turn(line, ticket, now));
            turns.extend(self.first_kept_out(line, ticket).map(|rest| self.turn(line, rest, now)));
        }
        turns.sort_unstable_by_key(|&turn| Reverse(turn));
        let beneficiaries = self.preemptions.beneficiaries().filter(|id| {
            self.running.get(id).is_some_and(|running| is_chosen(id.number, &running.job.terms.who))
        });
        let beneficiaries = beneficiaries.filter_map(|id| self.beneficiary(id, now)).collect_vec();
        beneficiaries
            .into_iter()
            .chain(turns.into_iter().map(move |turn| self.describe_all(turn, now)))
    }

    /// The first few of `waiting_jobs`, at a cost that does not grow with the queue.
    pub fn first_waiting(&self, now: Timestamp, count: usize) -> Vec<WaitingJob> {
        let mut fronts = Fronts::new(self, self.waiting.shelves(), Order::Rank, now);
        let in_order = std::iter::from_fn(|| {
            let turn = fronts.pop(self, |_, slots| slots)?;
            let (line, ticket) = (turn.line, turn.ticket());
            let next =
                self.first_kept_out(line, ticket).or_else(|| self.waiting.next_job(line, ticket));
            next.into_iter().for_each(|next| fronts.push(self, self.turn(line, next, now)));
            Some(self.describe_all(turn, now))
        });
        let beneficiaries =
            self.preemptions.beneficiaries().filter_map(|id| self.beneficiary(id, now));
        beneficiaries.chain(in_order).take(count).collect()
    }

    /// The first member behind this one that an idle limit keeps out, if it lets this one in.
    fn first_kept_out(
        &self,
        line: LineId,
        ticket @ Ticket { arrival, id }: Ticket,
    ) -> Option<Ticket> {
        let terms = &self.waiting.shelf(line.shelf).terms;
        let is_admitted = |id| self.idle.admitted_at(terms, id).is_some();
        id.index.filter(|_| terms.has_idle_limit && is_admitted(id))?;
        let members = self.waiting.members(line, arrival, id.number)?.iter();
        let mut later = members.map(|index| JobId { index: Some(index), ..id }).filter(|&m| m > id);
        later.find(|&member| !is_admitted(member)).map(|id| Ticket { id, ..ticket })
    }

    /// A job, or the members from this one on that are in the same state.
    fn describe_all(&self, turn: Turn, now: Timestamp) -> WaitingJob {
        let (line, ticket @ Ticket { arrival, id }) = (turn.line, turn.ticket());
        let members = id.index.and_then(|first| {
            let end = self.first_kept_out(line, ticket).and_then(|rest| rest.id.index);
            let all = self.waiting.members(line, arrival, id.number)?;
            Some(all & &Indices::from(first..end.unwrap_or(u32::MAX)))
        });
        self.describe(turn, members, now)
    }

    /// One job or member, and what stops it, whether it is blocked or only waits for nodes.
    pub fn waiting_job(&self, id: JobId, now: Timestamp) -> Option<(WaitingJob, Option<Reason>)> {
        if let Some(report) = self.beneficiary(id, now) {
            return Some((report, self.why_awaited(id)));
        }
        let (line, ticket) = self.waiting.find(id)?;
        let report = self.describe(self.turn(line, ticket, now), id.index.map(Indices::one), now);
        let no_place = || self.why_no_place(line, ticket, now);
        let reason = report.blocked.clone().or_else(no_place);
        Some((report, reason))
    }

    fn describe(&self, turn: Turn, members: Option<Indices>, now: Timestamp) -> WaitingJob {
        let (job, ticket) = (self.waiting.job(turn.line), turn.ticket());
        let blocked = self.check_eligible(job, ticket, Level::Hard, now).err();
        WaitingJob { members, blocked, ..self.eligible(job, ticket, now) }
    }

    /// A job that has its place, but still waits for its victims.
    fn beneficiary(&self, id: JobId, now: Timestamp) -> Option<WaitingJob> {
        let running = self.running.get(&id).filter(|running| running.phase == Phase::Awaited)?;
        let arrival = Arrival { since: running.queued, place: id.number };
        let report = self.eligible(&running.job, Ticket { arrival, id }, now);
        Some(WaitingJob { members: id.index.map(Indices::one), ..report })
    }

    fn eligible(&self, job: &Job, ticket: Ticket, now: Timestamp) -> WaitingJob {
        let waited = self.waited(job, ticket, now);
        WaitingJob {
            number: ticket.id.number,
            members: None,
            since: ticket.arrival.since,
            priority: self.priority_after(job, waited, now),
            expansion_factor: self.factor(Factor::XFactor, job, waited, now),
            qos: name_of(&job.terms, Kind::Qos),
            account: name_of(&job.terms, Kind::Account),
            flags: job.terms.flags.iter().copied().collect(),
            blocked: None,
        }
    }
}

pub(super) fn name_of(terms: &Terms, kind: Kind) -> Option<Name> {
    terms.name(kind).filter(|name| &***name != DEFAULT).cloned()
}

pub(super) fn as_text<S: Serializer>(id: &JobId, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(id)
}

fn as_optional_text<S: Serializer>(members: &Option<Indices>, to: S) -> Result<S::Ok, S::Error> {
    members.as_ref().map(Indices::to_string).serialize(to)
}
