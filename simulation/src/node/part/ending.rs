//! From the order to stop, or the script's end, until the part is over.

use torsion_proto::{exit_status, wire::node::Stop};

use super::{Part, Reasons, Stage, Surroundings};
use crate::world::{Millis, SECOND};

const KILLED: i32 = exit_status::SIGNAL_BASE + 9;

impl Part {
    pub(super) fn stop(&mut self, stop: &Stop, around: &mut Surroundings) {
        self.is_alone |= stop.is_abandoned;
        if self.is_over() {
            return;
        }
        if self.kill_delay.is_none() {
            self.has_yielded =
                stop.is_requeue && self.shell_status.is_none() && self.verdict.is_none();
            self.has_stop_signal = stop.signal != 0;
        }
        let left = self.walltime_left().map(|left| (left / SECOND) as u32 + self.launch.kill_delay);
        if self.team().is_first()
            || stop.is_abandoned
            || !matches!(self.stage, Stage::Finishing { .. })
        {
            self.terminate(left.map_or(stop.kill_delay, |left| left.min(stop.kill_delay)), around);
        }
    }

    pub(super) fn kill_for(&mut self, exit_status: i32, around: &mut Surroundings) {
        self.verdict = Some(exit_status);
        self.terminate(self.launch.kill_delay, around);
    }

    pub(super) fn terminate(&mut self, kill_delay: u32, around: &mut Surroundings) {
        let stays_frozen = self.halt.is_cut_off || self.halt.is_checkpointing;
        let kill_delay = if stays_frozen { 0 } else { kill_delay };
        let soon = around.now + Millis::from(kill_delay) * SECOND;
        if self.kill_delay.is_none_or(|earlier| kill_delay < earlier) {
            self.kill_delay = Some(kill_delay);
            self.has_news |= !self.is_alone;
        }
        match &mut self.stage {
            Stage::Preparing { until } => {
                *until = around.now;
                self.verdict.get_or_insert(exit_status::TERMINATED);
            }
            Stage::Running => {
                self.has_run &= !self.steps.awaits_restore;
                self.steps.break_off();
                if !stays_frozen {
                    self.is_woken_to_end = std::mem::take(&mut self.halt).is_suspended;
                }
                // Some processes do not heed SIGTERM.
                let lingers = self.has_processes && around.dice.one_in(3);
                self.stage = Stage::Ending { gone_at: if lingers { soon } else { around.now } };
            }
            Stage::Ending { gone_at: until } | Stage::Finishing { until } => {
                *until = soon.min(*until)
            }
            Stage::Gathering | Stage::Over { .. } => {}
        }
    }

    pub(super) fn wind_up(&mut self, around: &mut Surroundings) {
        if matches!(self.stage, Stage::Ending { gone_at } if gone_at <= around.now) {
            if std::mem::take(&mut self.has_processes) && self.team().is_first() {
                self.shell_status = Some(KILLED);
            }
            (self.halt, self.stage) = (Reasons::default(), Stage::Gathering);
            self.has_news |= self.has_stop_signal;
        }
        if self.stage == Stage::Gathering && (self.is_alone || !self.team().is_first()) {
            self.stage = Stage::Finishing { until: around.after_chores() };
            self.write_down();
        }
        if matches!(self.stage, Stage::Finishing { until } if until <= around.now) {
            self.close(around);
        }
    }

    pub(super) fn close(&mut self, around: &Surroundings) {
        (self.stage, self.has_news) = (Stage::Over { time: around.time }, true);
        self.write_down();
    }
}
