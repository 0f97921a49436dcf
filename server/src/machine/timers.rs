//! What happens because time has passed. The edge sleeps until `next_deadline`; nothing polls.

use torsion_proto::{JobNumber, Timestamp, attributes::ServerAttribute, limits::RECEIPT_SECONDS};

use super::Machine;
use crate::state::Write;

const DEFAULT_HISTORY_DAYS: u32 = 7;
/// Receipts are dropped a minute's worth at a time.
const RECEIPT_SLACK: Timestamp = 60;
/// Of each kind of tidying in one step, so that commands are answered in between.
const MOST_AT_ONCE: usize = 2000;

impl Machine {
    pub fn next_deadline(&self) -> Option<Timestamp> {
        let state = &self.state;
        let deadlines = [
            state.deferred.first().map(|&(time, _)| time),
            self.resting_nodes.first().map(|&(time, _)| time),
            self.next_to_archive().map(|(time, _)| time),
            state.scheduler.next_pass().filter(|_| state.server.is_on(ServerAttribute::Scheduling)),
            state.receipts_by_age.front().map(|(time, _)| time + RECEIPT_SECONDS + RECEIPT_SLACK),
        ];
        deadlines.into_iter().flatten().min()
    }

    pub(super) fn run_timers(&mut self) {
        let now = self.now;
        while let Some(&(_, number)) = self.state.deferred.first().filter(|(time, _)| *time <= now)
            && let Some(entry) = self.state.jobs.get(&number)
        {
            self.write(Write::Job(entry.job.clone().touched(now)));
        }
        while let Some(&(_, node)) = self.resting_nodes.first().filter(|(time, _)| *time <= now) {
            self.resting_nodes.pop_first();
            self.end_rest(node);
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
