//! Which of the jobs without a booking get the gaps.

use std::{cmp::Reverse, collections::BinaryHeap};

use torsion_proto::Timestamp;

use super::{Outcome, Pass};
use crate::{
    Flag, Scheduler,
    cluster::Ask,
    policy::{BackfillChoice, BackfillMetric, Level},
    queue::Turn,
    terms::Job,
};

/// GREEDY searches among this many jobs at most.
const GREEDY_JOBS: usize = 256;

impl Scheduler {
    /// The setting that keeps this job from passing others, if one does.
    pub(crate) fn backfill_ban(
        &self,
        job: &Job,
        chunk_end: Option<Timestamp>,
    ) -> Option<&'static str> {
        let policy = &self.site.policy.backfill;
        let bans = [
            (policy.choice == BackfillChoice::None, "BACKFILLPOLICY NONE"),
            (job.terms.has(Flag::NoBf), "QFLAGS=NOBF"),
            (chunk_end.is_some() && job.cores < policy.chunk_cores, "BFCHUNKSIZE"),
        ];
        bans.into_iter().find(|&(applies, _)| applies).map(|(_, setting)| setting)
    }

    /// Until when the cores that jobs have lately freed are being saved up for a large job.
    pub(crate) fn chunk_end(&self, now: Timestamp) -> Option<Timestamp> {
        let policy = &self.site.policy.backfill;
        let end = self.agenda.last_end?.saturating_add_unsigned(policy.chunk_seconds);
        let has_large_job = || {
            self.waiting.lines().any(|(_, job, line)| {
                job.cores >= policy.chunk_cores
                    && line.length > 0
                    && line.could_run != Some((self.cluster.layout, false))
                    && self.check_runnable(job, Level::Hard, now).is_ok()
            })
        };
        (policy.chunk_cores > 0 && end > now && has_large_job()).then_some(end)
    }
}

impl Pass<'_> {
    /// `turns` are the fronts of lines.
    pub(super) fn backfill(&mut self, mut turns: Vec<Turn>) {
        turns.retain(|turn| self.has_room(turn.line));
        if turns.is_empty() {
            return;
        }
        let policy = self.scheduler.site.policy.backfill;
        let chunk_end = self.scheduler.chunk_end(self.now);
        let (scheduler, offered) = (&mut *self.scheduler, turns.len());
        turns.retain(|turn| {
            scheduler.backfill_ban(scheduler.waiting.job(turn.line), chunk_end).is_none()
        });
        if turns.len() < offered {
            scheduler.agenda.held_back = true;
            chunk_end.into_iter().for_each(|end| scheduler.agenda.wake_at(end));
        }
        let mut last = None;
        if policy.depth > 0 {
            last = self.first_jobs(&turns, policy.depth).pop();
            self.scheduler.agenda.held_back = true;
        }
        let is_within_depth = |turn: &Turn| last.is_none_or(|last| *turn >= last);
        if policy.choice == BackfillChoice::Greedy {
            let mut jobs = self.first_jobs(&turns, GREEDY_JOBS);
            jobs.retain(is_within_depth);
            self.start_best_combination(&jobs);
        }
        let by_worth = |pass: &Self, turn: Turn| match policy.choice {
            BackfillChoice::FirstFit | BackfillChoice::None => (0, turn),
            _ => (worth(pass.scheduler.waiting.job(turn.line), policy.metric), turn),
        };
        let mut queue: BinaryHeap<_> = turns.into_iter().map(|turn| by_worth(self, turn)).collect();
        while let Some((_, turn)) = queue.pop().filter(|_| self.scheduler.cluster.unused_cores > 0)
        {
            let is_gone = !self.scheduler.waiting.line(turn.line).holds(turn.ticket());
            if is_gone
                || (is_within_depth(&turn)
                    && self.try_start(turn.line, turn.ticket()) == Outcome::Started)
            {
                queue.extend(self.next_in_line(turn).map(|next| by_worth(self, next)));
            }
        }
    }

    /// The first `count` jobs of these lines, in order.
    fn first_jobs(&self, fronts: &[Turn], count: usize) -> Vec<Turn> {
        let mut turns: BinaryHeap<_> = fronts.iter().copied().collect();
        let in_order = std::iter::from_fn(|| {
            let turn = turns.pop()?;
            turns.extend(self.next_in_line(turn));
            Some(turn)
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
        fitting.sort_by_key(|turn| Reverse(worth(job(turn), policy.metric)));
        let items = fitting.iter().map(|t| (u64::from(job(t).cores), worth(job(t), policy.metric)));
        let mut search = Search {
            items: items.collect(),
            tries_left: policy.most_schedules,
            ..Search::default()
        };
        search.extend(0, scheduler.cluster.unused_cores, 0);
        for index in search.best {
            // Jobs of one line are alike, so it is the line's first that starts.
            let line = fitting[index].line;
            let waiting = self.scheduler.waiting.line(line);
            let first = turns.iter().find(|t| t.line == line && waiting.holds(t.ticket()));
            if let Some(turn) = first {
                self.try_start(line, turn.ticket());
            }
        }
    }
}

fn worth(job: &Job, metric: BackfillMetric) -> u128 {
    let (cores, seconds) = (u128::from(job.cores), u128::from(job.window(0).seconds()));
    match metric {
        BackfillMetric::Procs => cores,
        BackfillMetric::Nodes => job.nodes().into(),
        BackfillMetric::Seconds => seconds,
        BackfillMetric::ProcSeconds => cores * seconds,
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
