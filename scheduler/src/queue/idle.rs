//! Limits such as MAXIJOB, which let only the first few of a credential's jobs compete.
//!
//! The jobs that share such limits form a circle, mostly one user's. A pass reviews the circles
//! whose jobs have changed, and as many others, in rotation, as it can afford.

use std::{collections::BinaryHeap, sync::Arc};

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};
use torsion_proto::{JobId, Timestamp};

use super::{LineId, Shelf, Slots};
use crate::{
    Reason, Scheduler, Stage,
    ledger::{AccountId, Usage},
    policy::Level,
    terms::{Job, Rule, Terms},
};

/// A queue of no more lines is reviewed whole in every pass; a longer one, so much a second.
pub(crate) const LINES_IN_ROTATION: u32 = 1000;

/// Of the jobs under an idle limit, those that are within it.
#[derive(Debug, Clone, Default)]
pub(crate) struct IdleGate {
    circles: FxHashMap<AccountId, Arc<Circle>>,
    stirred: FxHashSet<AccountId>,
    /// The last shelf that had its turn in the rotation.
    cursor: u32,
    /// How many shelves have had theirs since anything last changed.
    reviewed: usize,
    /// The second in which the rotation last ran out of effort.
    paused_at: Option<Timestamp>,
    /// Of the cluster at the last review. Not set if every circle is due.
    layout: Option<u64>,
    /// Before the first pass nobody knows since when a job has been within its limit.
    has_run: bool,
}

#[derive(Debug, Default)]
struct Circle {
    admitted: FxHashMap<JobId, (Timestamp, Level)>,
    /// By shelf: the lines whose front may compete, and since when the first has.
    passages: FxHashMap<u32, (Slots, Timestamp)>,
    /// Which rule stopped the first job of each line that was not let in.
    refusals: FxHashMap<Job, usize>,
    /// Even idle nodes could not take these, so they use up no limit and none stops them.
    unplaceable: FxHashSet<Job>,
}

impl IdleGate {
    /// One of these jobs has come, gone, started or ended.
    pub fn stir(&mut self, terms: &Terms) {
        self.stirred.extend(terms.has_idle_limit.then_some(terms.idle_circle));
        self.reviewed = 0;
    }

    pub fn stir_all(&mut self) {
        self.layout = None;
    }

    pub fn admitted_at(&self, terms: &Terms, id: JobId) -> Option<Timestamp> {
        self.circles.get(&terms.idle_circle)?.admitted.get(&id).map(|&(since, _)| since)
    }

    pub fn first_admission(&self, shelf: &Shelf) -> Option<Timestamp> {
        self.passage(shelf).map(|(_, since)| since)
    }

    /// The lines whose front no hard limit keeps out.
    pub fn open_lines(&self, shelf: &Shelf) -> Slots {
        match shelf.terms.has_idle_limit {
            true => self.passage(shelf).map_or(0, |(slots, _)| slots),
            false => Slots::MAX,
        }
    }

    fn passage(&self, shelf: &Shelf) -> Option<(Slots, Timestamp)> {
        self.circles.get(&shelf.terms.idle_circle)?.passages.get(&shelf.id).copied()
    }

    pub fn has_refused(&self) -> bool {
        self.circles.values().any(|circle| !circle.refusals.is_empty())
    }

    pub fn check(&self, job: &Job, id: JobId, level: Level) -> Result<(), Reason> {
        if !job.terms.has_idle_limit {
            return Ok(());
        }
        let circle = self.circles.get(&job.terms.idle_circle);
        if circle.is_some_and(|circle| {
            let Circle { admitted, unplaceable, .. } = &**circle;
            admitted.get(&id).is_some_and(|&(_, l)| l <= level) || unplaceable.contains(job)
        }) {
            return Ok(());
        }
        let broken = circle.and_then(|circle| circle.refusals.get(job));
        let (index, level) = broken.map_or((0, level), |&index| (index, Level::Hard));
        idle_rules(job).nth(index).map_or(Ok(()), |rule| Err(rule.refusal(level)))
    }
}

fn idle_rules(job: &Job) -> impl Iterator<Item = &Rule> {
    job.terms.rules.iter().filter(|rule| rule.limit.stage == Stage::Idle)
}

impl Scheduler {
    pub(crate) fn admit_idle(&mut self, now: Timestamp) {
        let due = self.circles_due(now);
        let limited = self.waiting.shelves().filter(|shelf| shelf.terms.has_idle_limit);
        let shelves = limited.filter(|shelf| due.contains(&shelf.terms.idle_circle));
        let lines = shelves.flat_map(|shelf| shelf.lines(shelf.occupied));
        let runnable =
            lines.filter(|(_, job, _)| self.check_runnable(job, Level::Hard, now).is_ok());
        let mut lines =
            runnable.map(|(line, job, _)| (job.terms.idle_circle, line)).into_group_map();
        for id in due {
            match lines.remove(&id) {
                Some(lines) => {
                    let circle = Arc::new(self.review(lines, now));
                    self.idle.circles.insert(id, circle)
                }
                None => self.idle.circles.remove(&id),
            };
        }
        self.idle.has_run = true;
    }

    fn circles_due(&mut self, now: Timestamp) -> FxHashSet<AccountId> {
        let Self { idle, waiting, cluster, agenda, .. } = self;
        let mut due = std::mem::take(&mut idle.stirred);
        let layout = idle.layout.replace(cluster.layout);
        let is_same_layout = layout == Some(cluster.layout);
        if !is_same_layout {
            idle.reviewed = 0;
            let circles = idle.circles.iter();
            let affected =
                circles.filter(|(_, one)| layout.is_none() || !one.unplaceable.is_empty());
            due.extend(affected.map(|(&id, _)| id));
        }
        let limited = waiting.shelves().filter(|shelf| shelf.terms.has_idle_limit);
        let (cursor, mut lines) = (idle.cursor, 0);
        let later = limited.clone().skip_while(|shelf| shelf.id <= cursor);
        for shelf in later.chain(limited.clone().take_while(|shelf| shelf.id <= cursor)) {
            if (lines > LINES_IN_ROTATION || idle.paused_at == Some(now)) && layout.is_some() {
                idle.paused_at = Some(now);
                if idle.reviewed < waiting.shelves().count() {
                    agenda.wake_at(now + 1);
                }
                break;
            }
            if due.insert(shelf.terms.idle_circle) {
                let circle = idle.circles.get(&shelf.terms.idle_circle);
                let known = circle.map_or(0, |circle| circle.refusals.len() as u32);
                lines += known.max(shelf.occupied.count_ones());
            }
            (idle.cursor, idle.reviewed) = (shelf.id, idle.reviewed + 1);
        }
        due
    }

    /// Lets jobs in by rank. It looks at no more jobs than the limits admit, and one for each line.
    fn review(&mut self, lines: Vec<LineId>, now: Timestamp) -> Circle {
        let (placeable, unplaceable) = self.split_placeable(lines, now);
        let mut circle = Circle::default();
        for line in unplaceable {
            circle.unplaceable.insert(self.waiting.job(line).clone());
            circle.open(line, now);
        }
        let front = |line| Some(self.turn(line, self.waiting.front(line)?, now));
        let mut turns: BinaryHeap<_> = placeable.into_iter().filter_map(front).collect();
        let mut counted = FxHashMap::<AccountId, Usage>::default();
        while let Some(turn) = turns.pop() {
            let (job, ticket) = (self.waiting.job(turn.line), turn.ticket());
            let usage = self.cluster.least_usage(job.size(), now);
            let broken = |level| {
                let others = |rule: &Rule| counted.get(&rule.account).copied().unwrap_or_default();
                idle_rules(job).position(|rule| !rule.allows(others(rule), usage, level, now))
            };
            if let Some(rule) = broken(Level::Hard) {
                circle.refusals.insert(job.clone(), rule);
                continue;
            }
            let level = if broken(Level::Soft).is_some() { Level::Hard } else { Level::Soft };
            let newly = if self.idle.has_run { now } else { ticket.arrival.since };
            let since = self.idle.admitted_at(&job.terms, ticket.id).unwrap_or(newly);
            circle.admitted.insert(ticket.id, (since, level));
            circle.open(turn.line, since);
            job.terms.accounts.iter().for_each(|&id| *counted.entry(id).or_default() += usage);
            let next = self.waiting.behind(turn.line, ticket);
            turns.extend(next.map(|next| self.turn(turn.line, next, now)));
        }
        circle
    }

    fn split_placeable(
        &mut self,
        lines: Vec<LineId>,
        now: Timestamp,
    ) -> (Vec<LineId>, Vec<LineId>) {
        // A job's own booking must not make its reservation look too full for it.
        let any_confined = lines.iter().any(|&id| self.waiting.job(id).terms.needs_reservation());
        let lifted = self.cluster.lift(|_| any_confined);
        let split = lines.into_iter().partition(|&id| self.could_run(id, now));
        lifted.into_iter().for_each(|booking| self.cluster.hold(booking));
        split
    }
}

impl Circle {
    fn open(&mut self, line: LineId, since: Timestamp) {
        let (slots, first) = self.passages.entry(line.shelf).or_insert((0, since));
        (*slots, *first) = (*slots | line.bit(), since.min(*first));
    }
}
