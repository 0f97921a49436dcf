//! A listing of jobs, a page at a time, so that it takes constant memory and never holds up the
//! state machine for long.

use prost::Message;
use torsion_proto::{
    Code, Indices, JobId, JobName, JobNumber, Refusal, Timestamp,
    attributes::{Access, Attribute, JobAttribute},
    limits,
    wire::batch::{ListJobs, Status, Statuses, Table, Variable, reply},
};

use super::{
    job::{JobView, listed},
    status,
};
use crate::{
    machine::Caller,
    model::BlobId,
    state::{Entry, State},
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
    request: ListJobs,
}

/// A job's number, and a member of it.
pub type Position = (JobNumber, u32);

#[derive(Default)]
pub struct Page {
    table: Table,
    statuses: Vec<Status>,
    /// Private variables, still to be read from the store.
    gaps: Vec<Gap>,
    cost: usize,
    /// Where the next page starts, if there is one.
    pub next: Option<Position>,
}

struct Gap {
    status: usize,
    offset: usize,
    variables: BlobId,
}

impl Listing {
    pub fn new(caller: Caller, request: ListJobs) -> Result<Self, Refusal> {
        if request.columns.len() > MOST_COLUMNS {
            return Err(Code::InvalidRequest.because(format!("at most {MOST_COLUMNS} columns")));
        }
        let column = |column: &String| {
            let (name, resource) = column.split_once('.').unwrap_or((column, ""));
            Ok((JobAttribute::find(name)?, resource.to_owned()))
        };
        let columns = request.columns.iter().map(column).collect::<Result<_, Refusal>>()?;
        Ok(Self { caller, columns, request })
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
        archived: Option<&Entry>,
        from: Position,
        now: Timestamp,
    ) -> Result<Page, Refusal> {
        let is_operator = self.caller.role(state) >= Access::Operator;
        let sees_all = self.caller.sees_all_jobs(state);
        let mut filler =
            Filler { listing: self, state, is_operator, from, now, page: Page::default() };

        if selector.trim_start().starts_with(|c: char| c.is_ascii_digit()) {
            let name = state.parse_id(selector)?;
            let refuse = |code| Refusal::from(code).on(state.full_id(name));
            let entry = state.jobs.get(&name.number()).map(Box::as_ref).or(archived);
            let found = entry.and_then(|entry| Some((entry, entry.members_named(name)?)));
            let (entry, members) = found.ok_or_else(|| refuse(Code::UnknownJob))?;
            if !sees_all && !self.caller.owns(&entry.job) {
                return Err(refuse(Code::Unauthorized));
            }
            let is_member = matches!(name, JobName::One(JobId { index: Some(_), .. }));
            filler.add(entry, (is_member || self.request.members).then_some(members));
            return Ok(filler.page);
        }

        let queue = selector.split('@').next().filter(|queue| !queue.is_empty());
        queue.map(|queue| state.queue(queue).map_err(|refusal| refusal.on(queue))).transpose()?;
        for (&number, entry) in state.jobs.range(from.0..) {
            if filler.is_full_at((number, 0)) {
                break;
            }
            let is_chosen = queue.is_none_or(|queue| *entry.job.who().queue == *queue);
            if is_chosen && (sees_all || self.caller.owns(&entry.job)) {
                filler.add(entry, self.request.members.then(|| entry.job.members()));
            }
        }
        Ok(filler.page)
    }
}

struct Filler<'a> {
    listing: &'a Listing,
    state: &'a State,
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
    fn add(&mut self, entry: &Entry, members: Option<Indices>) {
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
        if job.number == self.from.0 {
            members.remove(&(0..self.from.1).into());
        }
        let ready = entry.ready();
        for member in members.iter() {
            if self.is_full_at((job.number, member)) {
                break;
            }
            self.add_row(&view(Some(member), entry.state_of(member, &ready)));
        }
    }

    fn add_row(&mut self, view: &JobView) {
        let (states, page) = (&self.listing.request.states, &mut self.page);
        if !states.is_empty() && !states.contains(view.letter()) {
            return;
        }
        if self.listing.columns.is_empty() {
            let status = status(self.state.full_id(view.name()), |attribute, sink| {
                view.show(attribute, sink)
            });
            if let Some(variables) = view.entry.job.variables.filter(|_| view.is_trusted) {
                let offset = view.variables()[0].len();
                page.gaps.push(Gap { status: page.statuses.len(), offset, variables });
                page.cost += COST_OF_VARIABLES;
            }
            page.cost += status.encoded_len();
            return page.statuses.push(status);
        }
        let (length, table) = (page.table.text.len(), &mut page.table);
        table.push(format_args!("{}.{}", view.name(), self.state.server_name()));
        for (attribute, wanted) in &self.listing.columns {
            let cells = table.cell_lengths.len();
            if (*attribute, wanted.as_str()) == (JobAttribute::ResourceList, "procct") {
                let run = view.member.and_then(|member| view.entry.runs.get(&member));
                match run {
                    Some(run) => table.push(run.slot_count()),
                    None => table.push(view.entry.job.needs.request.cores()),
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
            let fields = &mut self.statuses[gap.status].fields;
            if let Some(field) =
                fields.iter_mut().find(|field| field.name == JobAttribute::Variables.name())
            {
                field
                    .value
                    .insert_str(gap.offset, &listed(&read(gap.variables)?.unwrap_or_default()));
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
