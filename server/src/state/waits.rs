//! The open dependencies, by who waits and by whom they wait for.

use std::{
    collections::{BTreeSet, HashSet},
    ops::Range,
};

use itertools::Itertools;
use torsion_proto::{Indices, JobId, JobNumber, attributes::Milestone};

use crate::model::{Tally, Verdict, Wait, scope_of};

/// Stands for the count of a wait that has none.
const ALL: u32 = u32::MAX;
const FIRST: Wait = Wait::first_of(JobId { number: 0, index: None });

#[derive(Default)]
pub struct Waits {
    by_waiter: BTreeSet<Wait>,
    pub holding: ByTarget,
    pub deadlines: ByTarget,
}

/// Also by count, so that the end of one member finds just those that it decides.
#[derive(Default)]
pub struct ByTarget(BTreeSet<(JobId, Milestone, u32, Wait)>);

impl Waits {
    pub(super) fn insert(&mut self, wait: Wait) {
        self.by_waiter.insert(wait);
        self.by_target(wait).0.insert(keyed(wait));
    }

    pub(super) fn remove(&mut self, wait: Wait) {
        self.by_waiter.remove(&wait);
        self.by_target(wait).0.remove(&keyed(wait));
    }

    fn by_target(&mut self, wait: Wait) -> &mut ByTarget {
        if wait.is_deadline { &mut self.deadlines } else { &mut self.holding }
    }

    /// Those that exactly this job, or this member, has.
    pub fn of(&self, waiter: JobId) -> impl Iterator<Item = Wait> {
        self.of_any(waiter..after(waiter))
    }

    pub fn of_any(&self, waiters: Range<JobId>) -> impl Iterator<Item = Wait> {
        self.by_waiter.range(Wait::first_of(waiters.start)..Wait::first_of(waiters.end)).copied()
    }

    /// Those that hold this member back, as part of its job or by itself.
    pub fn binding(&self, waiter: JobId) -> impl Iterator<Item = Wait> {
        overlapping(waiter).flat_map(|waiters| self.of_any(waiters))
    }

    pub fn contains(&self, wait: Wait) -> bool {
        self.by_waiter.contains(&wait)
    }

    /// Whether there is any on this job, or on a member of it.
    pub fn is_awaited(&self, number: JobNumber) -> bool {
        [&self.holding, &self.deadlines].iter().any(|it| it.on_any(all_of(number)).next().is_some())
    }

    /// The jobs that there are any on; some perhaps twice.
    pub fn targets(&self) -> impl Iterator<Item = JobNumber> {
        self.holding.0.iter().chain(&self.deadlines.0).map(|key| key.0.number).dedup()
    }

    /// Whether any of `waiters` is, or waits through others for, any of `targets`. It searches from
    /// both ends in turn and stops when either is exhausted, so growing a chain stays linear.
    pub fn leads(&self, waiters: &[JobId], targets: &[JobId]) -> bool {
        let holding = |wait: &Wait| !wait.is_deadline;
        let up = |id| self.binding(id).filter(holding).map(|wait| scope_of(wait.target));
        let down = |id| {
            overlapping(id).flat_map(|targets| self.holding.on_any(targets)).map(|wait| wait.waiter)
        };
        let (mut up, mut down) = (search(waiters, targets, up), search(targets, waiters, down));
        loop {
            if let Some(is_found) = up().or_else(&mut down) {
                return is_found;
            }
        }
    }
}

impl ByTarget {
    /// Those on exactly this job, or this member.
    pub fn on(&self, target: JobId) -> impl Iterator<Item = Wait> {
        self.on_any(target..after(target))
    }

    fn on_any(&self, targets: Range<JobId>) -> impl Iterator<Item = Wait> {
        let first = |target| (target, Milestone::Start, 0, FIRST);
        self.0.range(first(targets.start)..first(targets.end)).map(|key| key.3)
    }

    /// Those on a job, or on these members of it, that are no longer open.
    pub fn decided(
        &self,
        number: JobNumber,
        members: &Indices,
        tally: impl Fn(Option<u32>) -> Tally,
    ) -> impl Iterator<Item = (Wait, Verdict)> {
        let is_awaited = self.on_any(all_of(number)).next().is_some();
        let on_whole = is_awaited.then(|| self.decided_by(number, tally(None)));
        let ranges = members.ranges().take_while(move |_| is_awaited);
        let on_members = ranges.flat_map(move |range| self.on_any(members_of(number, range)));
        (on_whole.into_iter().flatten().chain(on_members))
            .map(move |wait| (wait, wait.verdict(&tally(scope_of(wait.target).index))))
            .filter(|(_, verdict)| *verdict != Verdict::Open)
    }

    fn decided_by(&self, number: JobNumber, tally: Tally) -> impl Iterator<Item = Wait> {
        let target = JobId { number, index: None };
        let from = move |gauge, count| {
            let keys = self.0.range((target, gauge, count, FIRST)..);
            keys.take_while(move |key| (key.0, key.1) == (target, gauge))
        };
        Milestone::ALL.into_iter().flat_map(move |gauge| {
            let (reached, possible) = (tally.reached(gauge), tally.possible(gauge));
            let is_all_decided = reached == tally.total || possible < tally.total;
            let met = from(gauge, 0).take_while(move |key| key.2 <= reached);
            let rest = from(gauge, possible + 1);
            met.chain(rest.take_while(move |key| key.2 < ALL || is_all_decided)).map(|key| key.3)
        })
    }
}

/// A job and all of its members.
pub fn all_of(number: JobNumber) -> Range<JobId> {
    JobId { number, index: None }..JobId { number: number + 1, index: None }
}

pub fn members_of(number: JobNumber, members: Range<u32>) -> Range<JobId> {
    JobId { number, index: Some(members.start) }..JobId { number, index: Some(members.end) }
}

fn keyed(wait: Wait) -> (JobId, Milestone, u32, Wait) {
    (scope_of(wait.target), wait.gauge(), wait.count.unwrap_or(ALL), wait)
}

fn after(id: JobId) -> JobId {
    JobId { index: Some(id.index.map_or(0, |index| index + 1)), ..id }
}

fn overlapping(id: JobId) -> impl Iterator<Item = Range<JobId>> {
    let whole = JobId { index: None, ..id };
    let ranges = match id.index {
        None => [Some(all_of(id.number)), None],
        Some(_) => [Some(whole..after(whole)), Some(id..after(id))],
    };
    ranges.into_iter().flatten()
}

/// Each call follows one link, and says whether a goal can be reached once that is known.
fn search<I: Iterator<Item = JobId>>(
    starts: &[JobId],
    goals: &[JobId],
    links: impl Fn(JobId) -> I,
) -> impl FnMut() -> Option<bool> {
    let numbers: HashSet<JobNumber> = goals.iter().map(|goal| goal.number).collect();
    let goals: HashSet<JobId> = goals.iter().copied().collect();
    let (mut starts, mut seen, mut path) = (starts.to_vec(), HashSet::new(), Vec::<I>::new());
    move || {
        let id = match path.last_mut().map(Iterator::next) {
            Some(Some(id)) => id,
            Some(None) => return path.pop().and(None),
            None if starts.is_empty() => return Some(false),
            None => starts.pop()?,
        };
        let is_goal = match id.index {
            None => numbers.contains(&id.number),
            Some(_) => goals.contains(&id) || goals.contains(&JobId { index: None, ..id }),
        };
        if seen.insert(id) {
            path.push(links(id));
        }
        is_goal.then_some(true)
    }
}
