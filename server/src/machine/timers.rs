//! What happens because time has passed. The edge sleeps until `next_deadline`; nothing polls.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use torsion_proto::{
    JobId, JobNumber, Timestamp, attributes::ServerAttribute, limits::RECEIPT_SECONDS,
};
use torsion_scheduler::NodeId;

use super::Machine;
use crate::state::Write;

const DEFAULT_HISTORY_DAYS: u32 = 7;
const HISTORY_SWEEP_SECONDS: Timestamp = 600;
/// Receipts are dropped a minute's worth at a time.
const RECEIPT_SLACK: Timestamp = 60;
/// Of each kind of tidying in one step, so that commands are answered in between.
const MOST_AT_ONCE: usize = 2000;
/// Each job costs the store about a tenth of a millisecond.
const MOST_ARCHIVED: usize = 100;

/// Dates are by the wall clock. Whatever must last for long enough is by the steady one.
#[derive(Debug, Clone, Copy)]
pub struct Now {
    pub wall: Timestamp,
    /// Seconds from any zero, on a clock that is never set.
    pub steady: Timestamp,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Alarm {
    Rested(NodeId),
    Silent(NodeId),
    /// A job's part on a lost node must have stopped by now.
    Overdue(JobId),
    Checkpoint(JobId),
    /// History ages out even while no job joins it.
    History,
}

/// None is stored: a new server sets them afresh.
#[derive(Default)]
pub(super) struct Alarms {
    by_time: BTreeSet<(Timestamp, Alarm)>,
    times: BTreeMap<Alarm, Timestamp>,
}

impl Alarms {
    /// In place of any earlier time for the same alarm.
    pub fn set(&mut self, alarm: Alarm, time: Timestamp) {
        if let Some(old) = self.times.insert(alarm, time) {
            self.by_time.remove(&(old, alarm));
        }
        self.by_time.insert((time, alarm));
    }

    fn first(&self) -> Option<Timestamp> {
        self.by_time.first().map(|&(time, _)| time)
    }

    fn take_due(&mut self, now: Timestamp) -> Option<Alarm> {
        self.by_time.first().filter(|(time, _)| *time <= now)?;
        let (_, alarm) = self.by_time.pop_first()?;
        self.times.remove(&alarm);
        Some(alarm)
    }
}

/// When the receipts may go, by the steady clock. A receipt's own time cannot say, since the clock
/// may have been set, or be another server's; so a new server keeps them all for the full time.
#[derive(Default)]
pub(super) struct ReceiptAges {
    /// How many more of the oldest may go then.
    lots: VecDeque<(Timestamp, usize)>,
    counted: usize,
}

impl ReceiptAges {
    fn count(&mut self, receipts: usize, now: Timestamp) {
        let new = receipts.saturating_sub(std::mem::replace(&mut self.counted, receipts));
        match self.lots.back_mut() {
            Some((due, lot)) if *due >= now + RECEIPT_SECONDS => *lot += new,
            _ if new > 0 => self.lots.push_back((now + RECEIPT_SECONDS + RECEIPT_SLACK, new)),
            _ => {}
        }
    }

    fn take_due(&mut self, now: Timestamp) -> usize {
        let Some((_, lot)) = self.lots.front_mut().filter(|(due, _)| *due <= now) else { return 0 };
        let taken = MOST_AT_ONCE.min(*lot);
        (*lot, self.counted) = (*lot - taken, self.counted - taken);
        self.lots.pop_front_if(|(_, lot)| *lot == 0);
        taken
    }
}

impl Machine {
    /// By the wall clock, as it stood at the last event.
    pub fn next_deadline(&self) -> Option<Timestamp> {
        let state = &self.state;
        let on_wall = |steady: Timestamp| steady.saturating_add(self.now - self.steady);
        let deadlines = [
            state.deferred.first().map(|&(time, _)| time),
            self.alarms.first(),
            self.stirred.is_behind().then_some(self.now),
            self.countdowns.first().map(on_wall),
            self.next_to_archive().map(|(time, _)| time),
            state.scheduler.next_pass().filter(|_| state.server.is_on(ServerAttribute::Scheduling)),
            self.routing_due(),
            self.embargoes.review_due(self.now),
            state.scheduling.ledger_due(),
            state.scheduling.next_to_lapse().map(|(end, _)| end),
            self.receipt_ages.lots.front().map(|&(due, _)| on_wall(due)),
        ];
        deadlines.into_iter().flatten().min()
    }

    pub(super) fn run_timers(&mut self) {
        let now = self.now;
        while let Some(&(_, number)) = self.state.deferred.first().filter(|(time, _)| *time <= now)
            && self.rewrite_groups(number, |_, job| Ok(job)).is_ok()
        {}
        while let Some((_, name)) =
            self.state.scheduling.next_to_lapse().filter(|(end, _)| *end <= now)
        {
            self.write(Write::RemoveReservation(name));
        }
        while let Some(alarm) =
            self.countdowns.take_due(self.steady).or_else(|| self.alarms.take_due(now))
        {
            match alarm {
                Alarm::Rested(node) => self.end_rest(node),
                Alarm::Silent(node) => self.give_up_node(node),
                Alarm::Overdue(job) => self.settle(job),
                Alarm::Checkpoint(job) => self.take_periodic_checkpoint(job),
                Alarm::History => {
                    self.step.batch.expire(self.history_start(), MOST_AT_ONCE);
                    self.plan_history_sweep();
                }
            }
        }
        for _ in 0..MOST_ARCHIVED {
            let is_due = |&(time, number): &_| time <= now && !self.has_dependents_to_tell(number);
            let Some((_, number)) = self.next_to_archive().filter(is_due) else { break };
            self.archive(number);
        }
        self.receipt_ages.count(self.state.receipts_by_age.len(), self.steady);
        for _ in 0..self.receipt_ages.take_due(self.steady) {
            let Some(&(time, change)) = self.state.receipts_by_age.front() else { break };
            self.write(Write::RemoveReceipt(time, change));
        }
    }

    fn next_to_archive(&self) -> Option<(Timestamp, JobNumber)> {
        let firsts = self.state.queues.iter().filter_map(|(name, entry)| {
            let &(ended, number) = entry.finished.first()?;
            Some((ended + Timestamp::from(self.state.keep_completed(name)), number))
        });
        firsts.min()
    }

    pub(super) fn plan_history_sweep(&mut self) {
        self.countdowns.set(Alarm::History, self.steady + HISTORY_SWEEP_SECONDS);
    }

    fn history_start(&self) -> Timestamp {
        let days = self.state.server.count(ServerAttribute::HistoryDays);
        self.now - Timestamp::from(days.unwrap_or(DEFAULT_HISTORY_DAYS)) * 86400
    }

    /// Moves a finished job out of memory, into history.
    pub(super) fn archive(&mut self, number: JobNumber) {
        self.settle_dependents(number);
        if let Some(entry) = self.state.jobs.get(&number) {
            self.step.batch.archive(entry, self.history_start());
            self.write(Write::RemoveJob(number));
        }
    }
}
