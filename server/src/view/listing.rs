//! A listing of jobs, a page at a time, so that it takes constant memory and never holds up the
//! state machine for long.

use std::{
    cell::OnceCell,
    collections::{BTreeMap, HashSet},
};

use itertools::Itertools;
use prost::Message;
use torsion_proto::{
    Code, Indices, JobId, JobName, JobNumber, Refusal, Timestamp,
    attributes::{Access, Attribute, JobAttribute},
    limits,
    wire::batch::{ListJobs, Status, Statuses, Table, Variable, reply},
};

use super::{
    condition::Test,
    job::{JobView, listed},
    status,
};
use crate::{
    machine::Caller,
    model::{BlobId, scope_of},
    state::{Entry, JobState, Stall, State},
};

/// A page ends when it has cost this much: about a unit for each byte, and some for each job.
const PAGE_BUDGET: usize = 128 << 10;
const COST_OF_LOOKING: usize = 64;
/// Its own variables may come to `VARIABLES_BYTES`, three times over as text, and a few such jobs
/// must fit in one message.
const COST_OF_VARIABLES: usize =
    PAGE_BUDGET / (limits::MESSAGE_BYTES / limits::VARIABLES_BYTES / 4);
const MOST_COLUMNS: usize = 64;

pub struct Listing {
    caller: Caller,
    columns: Vec<(JobAttribute, String)>,
    tests: Vec<Test>,
    request: ListJobs,
}

/// Jobs that have been read from history for a page.
#[derive(Default)]
pub struct Archived {
    pub jobs: BTreeMap<JobNumber, Entry>,
    /// History has more from this number on.
    pub rest: Option<JobNumber>,
}

/// A job's place, which is its number but for qorder, and a member of it.
pub type Position = (JobNumber, u32);

#[derive(Default)]
pub struct Page {
    table: Table,
    statuses: Vec<Status>,
    /// Private variables, still to be read from the store.
    gaps: Vec<Gap>,
    are_variables_apart: bool,
    cost: usize,
    /// Where the next page starts, if there is one.
    pub next: Option<Position>,
}

struct Gap {
    status: usize,
    variables: BlobId,
    /// How many of the status's variables come first.
    offset: usize,
}

impl Listing {
    pub fn new(
        caller: Caller,
        request: ListJobs,
        extra_resources: &[String],
    ) -> Result<Self, Refusal> {
        if request.columns.len().max(request.conditions.len()) > MOST_COLUMNS {
            return Err(Code::InvalidRequest
                .because(format!("at most {MOST_COLUMNS} columns or conditions")));
        }
        let column = |column: &String| {
            let (name, resource) = column.split_once('.').unwrap_or((column, ""));
            Ok((JobAttribute::find(name)?, resource.to_owned()))
        };
        let columns = request.columns.iter().map(column).collect::<Result<_, Refusal>>()?;
        let tests =
            request.conditions.iter().map(|one| Test::new(one, extra_resources)).try_collect()?;
        Ok(Self { caller, columns, tests, request })
    }

    pub fn is_id(selector: &str) -> bool {
        selector.trim_start().starts_with(|c: char| c.is_ascii_digit())
    }

    /// Whether `selector` takes in jobs from history without naming them.
    pub fn searches_history(&self, selector: &str) -> bool {
        self.request.history && !Self::is_id(selector)
    }

    /// The job that `selector` names, if it can only be in history.
    pub fn missing_job(state: &State, selector: &str) -> Option<JobNumber> {
        let number = state.parse_id(selector).ok()?.number();
        (!state.jobs.contains_key(&number)).then_some(number)
    }

    /// `selector` is a job's id, a queue, or empty for all jobs.
    pub fn page(
        &self,
        state: &State,
        selector: &str,
        archived: &Archived,
        from: Position,
        now: Timestamp,
    ) -> Result<Page, Refusal> {
        let is_operator = self.caller.role(state) >= Access::Operator;
        let sees_all = self.caller.sees_all_jobs(state);
        let page = Page { are_variables_apart: self.request.variables_apart, ..Page::default() };
        let suffix = state.suffix();
        let mut filler = Filler { listing: self, state, suffix, is_operator, from, now, page };

        if Self::is_id(selector) {
            let (entry, name, members) = find(state, &self.caller, selector, archived)?;
            let is_member = matches!(name, JobName::One(JobId { index: Some(_), .. }));
            filler.add(
                entry.job.number,
                entry,
                (is_member || self.request.members).then_some(members),
            );
            return Ok(filler.page);
        }

        let queue = selector.split('@').next().filter(|queue| !queue.is_empty());
        queue.map(|queue| state.queue(queue).map_err(|refusal| refusal.on(queue))).transpose()?;
        let live = state.jobs.range(from.0..).map(|(&number, entry)| (number, entry.as_ref()));
        let is_by_place = !self.request.history;
        let unmoved =
            live.filter(|(_, entry)| !is_by_place || entry.job.particulars().place.is_none());
        let moved = (state.places.range(from.0..).filter(|_| is_by_place))
            .filter_map(|(&place, number)| Some((place, state.jobs.get(number)?.as_ref())));
        let old = (archived.jobs.range(from.0..).map(|(&number, entry)| (number, entry)))
            .filter(|(number, _)| !state.jobs.contains_key(number));
        let is_first = |one: &(u64, &Entry), other: &(u64, &Entry)| one.0 <= other.0;
        for (place, entry) in unmoved.merge_by(moved, is_first).merge_by(old, is_first) {
            if archived.rest.is_some_and(|rest| rest <= place) || filler.is_full_at((place, 0)) {
                break;
            }
            let is_chosen = queue.is_none_or(|queue| *entry.job.who().queue == *queue);
            if is_chosen && (sees_all || self.caller.owns(&entry.job)) {
                filler.add(place, entry, self.request.members.then(|| entry.job.members()));
            }
        }
        filler.page.next = filler.page.next.or(archived.rest.map(|rest| (rest, 0)));
        Ok(filler.page)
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
    let entry =
        state.jobs.get(&name.number()).map(Box::as_ref).or(archived.jobs.get(&name.number()));
    let found = entry.and_then(|entry| Some((entry, entry.members_named(name)?)));
    let (entry, members) = found.ok_or_else(|| refuse(Code::UnknownJob))?;
    match caller.sees_all_jobs(state) || caller.owns(&entry.job) {
        true => Ok((entry, name, members)),
        false => Err(refuse(Code::Unauthorized)),
    }
}

/// A job's state, comment and exit status. That of an array is its first failed member's, or 0.
pub fn outcome(state: &State, entry: &Entry, name: JobName, now: Timestamp) -> Status {
    let view =
        |member, job_state| JobView { state, entry, member, job_state, is_trusted: false, now };
    let own = match scope_of(name).index.or(entry.job.array().is_none().then_some(0)) {
        Some(member) => view(Some(member), state_of(entry, member, &OnceCell::new())),
        None => view(None, entry.state()),
    };
    let telling = (own.member.is_none() && own.job_state == JobState::Complete).then(|| {
        let members = entry.job.members();
        let has_failed = |&member: &u32| entry.tally(Some(member)).succeeded == 0;
        view(members.iter().find(has_failed).or(members.first()), JobState::Complete)
    });
    status(state.full_id(own.name()), |attribute, sink| match attribute {
        JobAttribute::State => own.show(attribute, sink),
        JobAttribute::Comment | JobAttribute::ExitStatus => {
            telling.as_ref().unwrap_or(&own).show(attribute, sink)
        }
        _ => {}
    })
}

/// Every attribute of a job, and then of each member if it is an array. The variables come apart,
/// and without those that are only in the store.
pub fn in_full(state: &State, entry: &Entry, now: Timestamp) -> impl Iterator<Item = Status> {
    let (ready, array) = (entry.ready(), entry.job.array());
    let members = array.into_iter().flat_map(|array| array.members.iter());
    let members = members.map(move |member| (Some(member), entry.state_of(member, &ready)));
    let whole = (array.is_none().then_some(0), entry.state());
    [whole].into_iter().chain(members).map(move |(member, job_state)| {
        let view = JobView { state, entry, member, job_state, is_trusted: true, now };
        let shown = status(state.full_id(view.name()), |attribute, sink| match attribute {
            JobAttribute::Variables => {}
            _ => view.show(attribute, sink),
        });
        Status { variables: view.variables().concat(), ..shown }
    })
}

/// Only a slot limit makes a member's state depend on all the others, which are costly to go through
/// for each of many ids.
fn state_of(entry: &Entry, member: u32, ready: &OnceCell<Indices>) -> JobState {
    match entry.pending.contains(member).then(|| entry.stall_of(member)) {
        Some(None) => JobState::Queued,
        Some(Some(Stall::SlotLimit(_) | Stall::IdleSlotLimit(_))) => {
            entry.state_of(member, ready.get_or_init(|| entry.ready()))
        }
        _ => entry.state_of(member, &Indices::default()),
    }
}

struct Filler<'a> {
    listing: &'a Listing,
    state: &'a State,
    suffix: String,
    is_operator: bool,
    from: Position,
    now: Timestamp,
    page: Page,
}

impl Filler<'_> {
    fn is_full_at(&mut self, position: Position) -> bool {
        self.page.cost += COST_OF_LOOKING;
        if self.page.cost > PAGE_BUDGET {
            self.page.next.get_or_insert(position);
        }
        self.page.next.is_some()
    }

    /// Adds these members of a job, or the job as a whole.
    fn add(&mut self, place: u64, entry: &Entry, members: Option<Indices>) {
        let (job, users) = (&entry.job, &self.listing.request.users);
        if !users.is_empty()
            && !users.iter().any(|user| user.split('@').next() == Some(&job.who().user))
        {
            return;
        }
        let is_trusted = self.is_operator || self.listing.caller.owns(job);
        let (state, now) = (self.state, self.now);
        let view = |member, job_state| JobView { state, entry, member, job_state, is_trusted, now };
        let (Some(mut members), Some(_)) = (members, job.array()) else {
            return self.add_row(&view(job.array().is_none().then_some(0), entry.state()));
        };
        if place == self.from.0 {
            members.remove(&(0..self.from.1).into());
        }
        let ready = OnceCell::new();
        for member in members.iter() {
            if self.is_full_at((place, member)) {
                break;
            }
            self.add_row(&view(Some(member), state_of(entry, member, &ready)));
        }
    }

    fn add_row(&mut self, view: &JobView) {
        let (states, page) = (&self.listing.request.states, &mut self.page);
        if !states.is_empty() && !states.contains(view.letter()) {
            return;
        }
        if !self.listing.tests.iter().all(|test| test.passes(view)) {
            return;
        }
        if self.listing.columns.is_empty() {
            let mut status =
                status(self.state.full_id(view.name()), |attribute, sink| match attribute {
                    JobAttribute::Variables if page.are_variables_apart => {}
                    _ => view.show(attribute, sink),
                });
            let blob = view.entry.job.variables.filter(|_| view.is_trusted);
            if blob.is_some() || page.are_variables_apart {
                let [first, last] = view.variables();
                let (status_at, offset) = (page.statuses.len(), first.len());
                page.gaps.extend(blob.map(|variables| Gap {
                    status: status_at,
                    variables,
                    offset,
                }));
                page.cost += blob.map_or(0, |_| COST_OF_VARIABLES);
                status.variables = [first, last].concat();
            }
            page.cost += status.encoded_len();
            return page.statuses.push(status);
        }
        let (length, table) = (page.table.text.len(), &mut page.table);
        table.push(format_args!("{}{}", view.name(), self.suffix));
        for (attribute, wanted) in &self.listing.columns {
            let cells = table.cell_lengths.len();
            if (*attribute, wanted.as_str()) == (JobAttribute::ResourceList, "procct") {
                let run = view.member.and_then(|member| view.entry.runs.get(&member));
                match run {
                    Some(run) => table.push(run.slot_count()),
                    None => table.push(view.job().needs.request.cores()),
                }
            } else {
                view.show(*attribute, &mut |resource, value| {
                    if resource == wanted {
                        table.push(value);
                    }
                });
            }
            if table.cell_lengths.len() == cells {
                table.cell_lengths.push(0);
            }
        }
        page.cost += table.text.len() - length;
    }
}

impl Page {
    pub fn has_gaps(&self) -> bool {
        !self.gaps.is_empty()
    }

    pub fn fill_gaps<E>(
        &mut self,
        read: impl Fn(BlobId) -> Result<Option<Vec<Variable>>, E>,
    ) -> Result<(), E> {
        for gap in std::mem::take(&mut self.gaps) {
            let Status { fields, variables, .. } = &mut self.statuses[gap.status];
            let altered: HashSet<_> =
                variables.iter().map(|variable| variable.name.clone()).collect();
            let stored = read(gap.variables)?.unwrap_or_default().into_iter();
            variables.splice(gap.offset..gap.offset, stored.filter(|v| !altered.contains(&v.name)));
            if let Some(field) =
                fields.iter_mut().find(|f| f.name == JobAttribute::Variables.name())
            {
                field.value = listed(&std::mem::take(variables));
            }
        }
        Ok(())
    }

    /// `None` if it lists nothing.
    pub fn into_reply(self) -> Option<reply::Kind> {
        if !self.statuses.is_empty() {
            Some(reply::Kind::Statuses(Statuses { statuses: self.statuses }))
        } else {
            (!self.table.cell_lengths.is_empty()).then_some(reply::Kind::Table(self.table))
        }
    }
}
