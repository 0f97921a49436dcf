//! Walks the jobs that a listing asks for, a short look at a time, so that it takes constant memory
//! and never holds up the state machine for long.

use itertools::Itertools;
use torsion_proto::{
    Indices, JobId, JobName, JobNumber, Refusal, Timestamp,
    attributes::Access,
    wire::batch::{Cursor, ListJobs},
};

use super::{
    job::{JobView, Subject},
    lookup::{Archived, find},
    page::{Form, Page},
    selection::Selection,
};
use crate::{
    machine::Caller,
    state::{Entry, State},
};

/// Reading the clock costs as much as passing over a job.
const JOBS_BETWEEN_CLOCKS: u32 = 32;

pub struct Listing {
    caller: Caller,
    selectors: Vec<String>,
    selection: Selection,
    pub form: Form,
    has_members: bool,
    has_history: bool,
    rows_left: u64,
    /// The first job that it has not looked at. A job's place is its number but for qorder.
    pub next: Cursor,
}

/// Why a look has ended.
pub enum Pause {
    Finished,
    /// Its time is up, or the page is full.
    Turn,
    /// Of the selector at hand, which is then to be skipped.
    Refused(Refusal),
    /// These jobs are not in memory, and are to be sought in history.
    Missing(Vec<JobNumber>),
    /// It needs the stretch of history that starts at `next`.
    NoStretch,
}

pub struct Look<'a> {
    pub state: &'a State,
    pub archived: &'a Archived,
    pub now: Timestamp,
    pub is_time_up: &'a dyn Fn() -> bool,
}

impl Listing {
    pub fn new(
        caller: Caller,
        mut request: ListJobs,
        extra_resources: &[String],
    ) -> Result<Self, Refusal> {
        let mut selectors = std::mem::take(&mut request.selectors);
        if selectors.is_empty() {
            selectors.push(String::new());
        }
        Ok(Self {
            caller,
            selectors,
            selection: Selection::new(&request, extra_resources)?,
            form: Form::new(&request)?,
            has_members: request.members,
            has_history: request.history,
            rows_left: if request.limit == 0 { u64::MAX } else { request.limit.into() },
            next: request.resume.unwrap_or_default(),
        })
    }

    /// Adds to the page, from `next` on.
    pub fn look(&mut self, look: &Look, page: &mut Page) -> Pause {
        let selectors = std::mem::take(&mut self.selectors);
        let mut walk = Walk {
            is_operator: self.caller.role(look.state) >= Access::Operator,
            suffix: look.state.suffix(),
            start: self.next,
            unclocked: 0,
            listing: self,
            look,
            page,
        };
        let outcome = walk.selectors(&selectors);
        self.selectors = selectors;
        outcome.err().unwrap_or(Pause::Finished)
    }

    pub fn skip_selector(&mut self) {
        self.next = Cursor { selector: self.next.selector + 1, ..Cursor::default() };
    }
}

struct Walk<'a> {
    listing: &'a mut Listing,
    look: &'a Look<'a>,
    page: &'a mut Page,
    is_operator: bool,
    suffix: String,
    start: Cursor,
    /// Jobs since the clock was last read.
    unclocked: u32,
}

impl Walk<'_> {
    /// A selector is a job's id, a queue, or empty for all jobs.
    fn selectors(&mut self, all: &[String]) -> Result<(), Pause> {
        while let Some(rest @ [selector, ..]) = all.get(self.listing.next.selector as usize..) {
            match selector.trim_start().starts_with(|c: char| c.is_ascii_digit()) {
                true => self.job(selector, rest)?,
                false => self.queue(selector)?,
            }
            self.listing.skip_selector();
        }
        Ok(())
    }

    /// `upcoming` ids, which start with this one, share one trip to history.
    fn job(&mut self, id: &str, upcoming: &[String]) -> Result<(), Pause> {
        let Look { state, archived, .. } = *self.look;
        if archived.missing(state, id).is_some() {
            let missing = upcoming.iter().take(Archived::MOST);
            let numbers = missing.filter_map(|id| Some(state.parse_id(id).ok()?.number()));
            let numbers = numbers.filter(|number| !state.jobs.contains_key(number));
            return Err(Pause::Missing(numbers.unique().collect()));
        }
        let (entry, name, members) =
            find(state, &self.listing.caller, id, archived).map_err(Pause::Refused)?;
        let is_member = matches!(name, JobName::One(JobId { index: Some(_), .. }));
        let first = self.arrive(entry.job.number)?;
        self.add(entry, (is_member || self.listing.has_members).then_some(&members), first)
    }

    fn queue(&mut self, selector: &str) -> Result<(), Pause> {
        let (&Look { state, archived, .. }, from) = (self.look, self.listing.next.number);
        let queue = selector.split('@').next().filter(|queue| !queue.is_empty());
        if let Some(queue) = queue {
            state.queue(queue).map_err(|refusal| Pause::Refused(refusal.on(queue)))?;
        }
        let is_by_place = !self.listing.has_history;
        let end = if is_by_place { None } else { self.end_of_stretch()? };

        let live = state.jobs.range(from..).map(|(&number, entry)| (number, entry.as_ref()));
        let has_moved = is_by_place && !state.places.is_empty();
        let unmoved =
            live.filter(|(_, entry)| !has_moved || entry.job.particulars().place.is_none());
        let moved = (state.places.range(from..).take_while(|_| has_moved))
            .filter_map(|(&place, number)| Some((place, state.jobs.get(number)?.as_ref())));
        let old = (archived.jobs.range(from..).take_while(|_| !is_by_place))
            .filter(|(number, _)| !state.jobs.contains_key(number))
            .filter_map(|(&number, entry)| Some((number, entry.as_ref()?)));
        let is_first = |one: &(u64, &Entry), other: &(u64, &Entry)| one.0 <= other.0;
        let jobs = unmoved.merge_by(moved.merge_by(old, is_first), is_first);

        let sees_all = self.listing.caller.sees_all_jobs(state);
        for (place, entry) in jobs.take_while(|(place, _)| end.is_none_or(|end| *place < end)) {
            let first = self.arrive(place)?;
            let is_chosen = queue.is_none_or(|queue| *entry.job.who().queue == *queue);
            if is_chosen && (sees_all || self.listing.caller.owns(&entry.job)) {
                let array = entry.job.array().filter(|_| self.listing.has_members);
                self.add(entry, array.map(|array| &array.members), first)?;
            }
        }
        let Some(number) = end else { return Ok(()) };
        self.listing.next = Cursor { number, index: 0, ..self.listing.next };
        Err(Pause::NoStretch)
    }

    /// Up to here every job is in memory or has been read, even one that has left memory since the
    /// stretch was found.
    fn end_of_stretch(&self) -> Result<Option<JobNumber>, Pause> {
        let Look { state, archived, .. } = *self.look;
        let stretch = archived.stretch.as_ref();
        let stretch = stretch.filter(|stretch| stretch.selector == self.listing.next.selector);
        let stretch = stretch.ok_or(Pause::NoStretch)?;
        let gone = stretch.live.iter().filter(|&&number| archived.lacks(state, number));
        match gone.copied().collect_vec() {
            gone if gone.is_empty() => Ok(stretch.end),
            gone => Err(Pause::Missing(gone)),
        }
    }

    /// At the job in this place. Returns the first of its members that is still to be listed.
    fn arrive(&mut self, place: u64) -> Result<u32, Pause> {
        let next = self.listing.next;
        let first = if next.number == place { next.index } else { 0 };
        self.step_to(Cursor { number: place, index: first, ..next }).map(|()| first)
    }

    fn step_to(&mut self, next: Cursor) -> Result<(), Pause> {
        self.listing.next = next;
        if self.listing.rows_left == 0 {
            return Err(Pause::Finished);
        }
        self.unclocked += 1;
        let reads_clock = self.unclocked >= JOBS_BETWEEN_CLOCKS;
        if reads_clock {
            self.unclocked = 0;
        }
        let is_over = self.page.is_full() || (reads_clock && (self.look.is_time_up)());
        // However slow a look is, it gets somewhere.
        if is_over && next != self.start { Err(Pause::Turn) } else { Ok(()) }
    }

    /// Adds these members of a job from `first` on, or else the job as a whole.
    fn add(&mut self, entry: &Entry, members: Option<&Indices>, first: u32) -> Result<(), Pause> {
        if !self.listing.selection.takes_owner_of(&entry.job) {
            return Ok(());
        }
        let is_trusted = self.is_operator || self.listing.caller.owns(&entry.job);
        let subject = Subject::new(self.look.state, entry, is_trusted, self.look.now);
        let (Some(members), Some(_)) = (members, entry.job.array()) else {
            self.add_row(&subject.whole());
            return Ok(());
        };
        for index in members.ranges().flat_map(|range| range.start.max(first)..range.end) {
            self.step_to(Cursor { index, ..self.listing.next })?;
            self.add_row(&subject.member(index));
        }
        Ok(())
    }

    fn add_row(&mut self, view: &JobView) {
        let Listing { selection, form, rows_left, next, .. } = &mut *self.listing;
        if selection.takes(view, &self.suffix) {
            self.page.add(form, view, &self.suffix, *next);
            *rows_left -= 1;
        }
        // Why a job waits can take long to find out.
        if view.has_asked_scheduler() {
            self.unclocked = JOBS_BETWEEN_CLOCKS;
        }
    }
}
