//! One job, in memory or from history.

use std::collections::BTreeMap;

use torsion_proto::{
    Code, Indices, JobName, JobNumber, Refusal, Timestamp,
    attributes::{Attribute, JobAttribute},
    wire::batch::{Status, Variable},
};

use super::{job::Subject, status};
use crate::{
    machine::Caller,
    model::scope_of,
    state::{Entry, JobState, State},
};

/// What the edge has read from history, since a view reads no disk.
#[derive(Default)]
pub struct Archived {
    /// `None` for one that is not there.
    pub jobs: BTreeMap<JobNumber, Option<Entry>>,
    pub stretch: Option<Stretch>,
}

/// Job numbers over which `Archived` has all that was in history.
pub struct Stretch {
    /// Which of a listing's selectors it is for.
    pub selector: u32,
    /// `None` if it takes in the last job.
    pub end: Option<JobNumber>,
    /// Those that were in memory just before, and may have moved since.
    pub live: Vec<JobNumber>,
}

impl Archived {
    /// Jobs to read at once.
    pub const MOST: usize = 256;

    /// The job that `id` names, if it is still to be sought.
    pub fn missing(&self, state: &State, id: &str) -> Option<JobNumber> {
        Some(state.parse_id(id).ok()?.number()).filter(|&number| self.lacks(state, number))
    }

    pub(super) fn lacks(&self, state: &State, number: JobNumber) -> bool {
        !state.jobs.contains_key(&number) && !self.jobs.contains_key(&number)
    }
}

/// The job that an id names, if the caller may see it, and which of its members are meant.
pub fn find<'a>(
    state: &'a State,
    caller: &Caller,
    id: &str,
    archived: &'a Archived,
) -> Result<(&'a Entry, JobName, Indices), Refusal> {
    let name = state.parse_id(id)?;
    let refuse = |code| Refusal::from(code).on(state.full_id(name));
    let live = state.jobs.get(&name.number()).map(Box::as_ref);
    let entry = live.or_else(|| archived.jobs.get(&name.number())?.as_ref());
    let found = entry.and_then(|entry| Some((entry, entry.members_named(name)?)));
    let (entry, members) = found.ok_or_else(|| refuse(Code::UnknownJob))?;
    match caller.sees_all_jobs(state) || caller.owns(&entry.job) {
        true => Ok((entry, name, members)),
        false => Err(refuse(Code::Unauthorized)),
    }
}

/// A job's state, comment and exit status. That of an array is its first failed member's, or 0.
pub fn outcome(state: &State, entry: &Entry, name: JobName, now: Timestamp) -> Status {
    use JobAttribute::{Comment, ExitStatus, State};
    let subject = Subject::new(state, entry, false, now);
    let own = scope_of(name).index.map_or_else(|| subject.whole(), |one| subject.member(one));
    let telling = (own.member.is_none() && own.job_state == JobState::Complete).then(|| {
        let members = entry.job.members();
        let has_failed = |&member: &u32| entry.tally(Some(member)).succeeded == 0;
        subject.member(members.iter().find(has_failed).or(members.first()).unwrap_or(0))
    });
    let id = state.full_id(own.name());
    status(id, &[State, Comment, ExitStatus], |attribute, sink| match attribute {
        State => own.show(attribute, sink),
        _ => telling.as_ref().unwrap_or(&own).show(attribute, sink),
    })
}

/// Every attribute of a job, and then of each member if it is an array. The variables come apart,
/// and without those that are only in the store.
pub fn in_full<'a>(
    state: &'a State,
    entry: &'a Entry,
    now: Timestamp,
) -> impl Iterator<Item = Status> {
    let subject = Subject::new(state, entry, true, now);
    let members = entry.job.array().into_iter().flat_map(|array| array.members.iter());
    [None].into_iter().chain(members.map(Some)).map(move |member| {
        let view = member.map_or_else(|| subject.whole(), |member| subject.member(member));
        let shown = status(state.full_id(view.name()), JobAttribute::ALL, |attribute, sink| {
            if attribute != JobAttribute::Variables {
                view.show(attribute, sink);
            }
        });
        let mut variables = Vec::new();
        view.variables(|name, value| variables.push(Variable::new(name.to_vec(), value.to_vec())));
        Status { variables, ..shown }
    })
}
