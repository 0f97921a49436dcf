//! Which of the jobs without a booking get the gaps.

use std::cmp::Reverse;

use itertools::Itertools;
use torsion_proto::Timestamp;

use super::{Outcome, Pass, Step};
use crate::{
    Flag, Scheduler,
    cluster::Ask,
    policy::{BackfillChoice, Level},
    queue::{Fronts, Order, Turn},
    terms::Terms,
};

/// GREEDY searches among this many jobs at most.
const GREEDY_JOBS: usize = 256;

impl Scheduler {
    /// The setting that keeps this job from passing others, if one does.
    pub(crate) fn backfill_ban(
        &self,
        terms: &Terms,
        cores: u32,
        chunk_end: Option<Timestamp>,
    ) -> Option<&'static str> {
        let policy = &self.site.policy.backfill;
        let bans = [
            (policy.choice == BackfillChoice::None, "BACKFILLPOLICY NONE"),
            (terms.has(Flag::NoBf), "QFLAGS=NOBF"),
            (chunk_end.is_some() && cores < policy.chunk_cores, "BFCHUNKSIZE"),
        ];
        bans.into_iter().find(|&(applies, _)| applies).map(|(_, setting)| setting)
    }

    /// Until when the cores that jobs have lately freed are being saved up for a large job.
    pub(crate) fn chunk_end(&self, now: Timestamp) -> Option<Timestamp> {
        let policy = &self.site.policy.backfill;
        let end = self.agenda.last_end?.saturating_add_unsigned(policy.chunk_seconds);
        let has_large_job = || {
            let shelves = self.waiting.shelves().filter(|shelf| {
                shelf.bounds.most.cores >= policy.chunk_cores
                    && self.check_shelf(shelf, Level::Hard, now).is_ok()
            });
            let mut lines =
                shelves.flat_map(|shelf| shelf.lines(self.without_hopeless(shelf, shelf.occupied)));
            lines.any(|(_, job, _)| {
                job.cores >= policy.chunk_cores
                    && self.check_runnable(job, Level::Hard, now).is_ok()
            })
        };
        (policy.chunk_cores > 0 && end > now && has_large_job()).then_some(end)
    }
}

impl Pass<'_> {
    /// `fronts` has the lines that have had no turn in this round.
    pub(super) fn backfill(&mut self, mut fronts: Fronts) {
        if self.scheduler.cluster.unused_cores == 0 || !self.has_blocked {
            return;
        }
        let policy = self.scheduler.site.policy.backfill;
        fronts.rewind(self.scheduler, Order::Rank);
        let has_banned = self.note_bans(&fronts);
        let (is_greedy, mut last) = (policy.choice == BackfillChoice::Greedy, None);
        if policy.depth > 0 || is_greedy {
            let count = if policy.depth > 0 { policy.depth } else { GREEDY_JOBS };
            let first = self.first_jobs(fronts.clone(), count);
            if first.is_empty() && !has_banned {
                return;
            }
            if policy.depth > 0 {
                fronts.clear();
                first
                    .iter()
                    .unique_by(|turn| turn.line)
                    .for_each(|&t| fronts.push(self.scheduler, t));
                (last, self.scheduler.agenda.held_back) = (first.last().copied(), true);
            }
            if is_greedy {
                self.start_best_combination(&first[..first.len().min(GREEDY_JOBS)]);
            }
        }
        if is_greedy || policy.choice == BackfillChoice::BestFit {
            fronts.rewind(self.scheduler, Order::Worth(policy.metric));
        }
        self.step = Step::Backfill;
        while self.scheduler.cluster.unused_cores > 0
            && let Some(turn) = self.next_offered(&mut fronts)
        {
            let is_within_depth = last.is_none_or(|last| turn >= last);
            if is_within_depth && self.try_start(turn.line, turn.ticket()) == Outcome::Started {
                self.call_next(&mut fronts, turn);
            }
        }
    }

    /// The next job that is left to backfill and has room. It is under a ban only in that step.
    fn next_offered(&mut self, fronts: &mut Fronts) -> Option<Turn> {
        loop {
            let turn = self.next_turn(fronts)?;
            let job = self.scheduler.waiting.job(turn.line);
            let ban = self.scheduler.backfill_ban(&job.terms, job.cores, self.chunk_end);
            if self.is_dealt_with(turn) {
                self.call_next(fronts, turn);
            } else if self.must_backfill(job)
                && ban.is_some() == (self.step == Step::Banned)
                && self.has_room(turn.line)
                && (self.step != Step::Counting || self.could_run(turn.line))
            {
                return Some(turn);
            }
        }
    }

    /// A job that only a ban holds back needs another pass when that ends. Says if there is one.
    fn note_bans(&mut self, fronts: &Fronts) -> bool {
        self.chunk_end = self.scheduler.chunk_end(self.now);
        self.may_ban |= self.chunk_end.is_some();
        self.step = Step::Banned;
        let has_banned = self.may_ban && self.next_offered(&mut fronts.clone()).is_some();
        if has_banned {
            self.scheduler.agenda.held_back = true;
            self.chunk_end.into_iter().for_each(|end| self.scheduler.agenda.wake_at(end));
        }
        has_banned
    }

    fn first_jobs(&mut self, mut fronts: Fronts, count: usize) -> Vec<Turn> {
        self.step = Step::Counting;
        let in_order = std::iter::from_fn(|| {
            self.next_offered(&mut fronts).inspect(|&turn| self.call_next(&mut fronts, turn))
        });
        in_order.take(count).collect()
    }

    /// GREEDY: of the jobs that could each start, the set that is worth most and has cores enough.
    fn start_best_combination(&mut self, turns: &[Turn]) {
        self.settle();
        let scheduler = &*self.scheduler;
        let policy = scheduler.site.policy.backfill;
        let job = |turn: &Turn| scheduler.waiting.job(turn.line);
        let mut fitting: Vec<_> = turns
            .iter()
            .filter(|turn| {
                scheduler.fit(Ask::new(job(turn), self.now, self.now), self.level, false).is_ok()
            })
            .collect();
        let worth = |turn| u128::from(job(turn).size().worth(policy.metric));
        fitting.sort_by_key(|turn| Reverse(worth(turn)));
        let items = fitting.iter().map(|turn| (u64::from(job(turn).cores), worth(turn)));
        let mut search = Search {
            items: items.collect(),
            tries_left: policy.most_schedules,
            ..Search::default()
        };
        search.extend(0, scheduler.cluster.unused_cores, 0);
        for index in search.best {
            // Jobs of one line are alike, so it is the line's first that starts.
            let line = fitting[index].line;
            let waiting = &self.scheduler.waiting;
            let first = turns.iter().find(|t| t.line == line && waiting.holds(line, t.ticket()));
            if let Some(turn) = first {
                self.try_start(line, turn.ticket());
            }
        }
    }
}

/// A knapsack, searched depth first for as long as BACKFILLMAXSCHEDULES allows.
#[derive(Default)]
struct Search {
    /// Cores and worth.
    items: Vec<(u64, u128)>,
    tries_left: u32,
    chosen: Vec<usize>,
    best: Vec<usize>,
    best_worth: u128,
}

impl Search {
    fn extend(&mut self, from: usize, room: u64, worth: u128) {
        if worth > self.best_worth {
            (self.best, self.best_worth) = (self.chosen.clone(), worth);
        }
        for index in from..self.items.len() {
            let (cores, gain) = self.items[index];
            let was_just_tried = index > from && self.items[index - 1] == self.items[index];
            if cores <= room && !was_just_tried && self.tries_left > 0 {
                self.tries_left -= 1;
                self.chosen.push(index);
                self.extend(index + 1, room - cores, worth + gain);
                self.chosen.pop();
            }
        }
    }
}
