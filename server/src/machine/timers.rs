//! What happens because time has passed. The edge sleeps until `next_deadline`; nothing polls.

use std::collections::{BTreeMap, BTreeSet};

use torsion_proto::{
    JobId, JobNumber, Timestamp, attributes::ServerAttribute, limits::RECEIPT_SECONDS,
};
use torsion_scheduler::NodeId;

use super::Machine;
use crate::state::Write;

const DEFAULT_HISTORY_DAYS: u32 = 7;
/// Receipts are dropped a minute's worth at a time.
const RECEIPT_SLACK: Timestamp = 60;
/// Of each kind of tidying in one step, so that commands are answered in between.
const MOST_AT_ONCE: usize = 2000;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Alarm {
    Rested(NodeId),
    Silent(NodeId),
    /// The walltime has ended of a job whose first node is lost.
    Overdue(JobId),
    Checkpoint(JobId),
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

    fn take_due(&mut self, now: Timestamp) -> Option<Alarm> {
        self.by_time.first().filter(|(time, _)| *time <= now)?;
        let (_, alarm) = self.by_time.pop_first()?;
        self.times.remove(&alarm);
        Some(alarm)
    }
}

impl Machine {
    pub fn next_deadline(&self) -> Option<Timestamp> {
        let state = &self.state;
        let deadlines = [
            state.deferred.first().map(|&(time, _)| time),
            self.alarms.by_time.first().map(|&(time, _)| time),
            self.next_to_archive().map(|(time, _)| time),
            state.scheduler.next_pass().filter(|_| state.server.is_on(ServerAttribute::Scheduling)),
            self.routing_due(),
            state.scheduling.ledger_due(),
            state.scheduling.next_to_lapse().map(|(end, _)| end),
            state.receipts_by_age.front().map(|(time, _)| time + RECEIPT_SECONDS + RECEIPT_SLACK),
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
        while let Some(alarm) = self.alarms.take_due(now) {
            match alarm {
                Alarm::Rested(node) => self.end_rest(node),
                Alarm::Silent(node) => self.give_up_node(node),
                Alarm::Overdue(job) => self.settle(job),
                Alarm::Checkpoint(job) => self.take_periodic_checkpoint(job),
            }
        }
        for _ in 0..MOST_AT_ONCE {
            let Some((_, number)) = self.next_to_archive().filter(|(time, _)| *time <= now) else {
                break;
            };
            self.archive(number);
        }
        for _ in 0..MOST_AT_ONCE {
            let oldest = self.state.receipts_by_age.front();
            let Some(&(time, change)) = oldest.filter(|(time, _)| time + RECEIPT_SECONDS <= now)
            else {
                break;
            };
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

    /// Moves a finished job out of memory, into history.
    pub(super) fn archive(&mut self, number: JobNumber) {
        self.resolve_dependencies();
        if let Some(entry) = self.state.jobs.get(&number) {
            let days = self
                .state
                .server
                .count(ServerAttribute::HistoryDays)
                .unwrap_or(DEFAULT_HISTORY_DAYS);
            self.step.batch.archive(entry, self.now - Timestamp::from(days) * 86400);
            self.write(Write::RemoveJob(number));
        }
    }
}
