//! From SIGTERM to the last copied file.

use std::{io, time::Duration};

use nix::sys::signal::Signal;
use torsion_proto::{exit_status, host, wire::node::Stop};

use super::{Copy, Job, Reasons, Stage, Workplace};
use crate::moment::Moment;

pub(super) const LOOK_AGAIN: Duration = Duration::from_millis(100);

impl Job {
    pub(super) fn stop(&mut self, stop: Stop, workplace: &mut Workplace) {
        self.is_alone |= stop.is_abandoned;
        if let Stage::Running = self.stage {
            // Its script may have ended a moment ago, and must then not be run again.
            self.reap(workplace);
            self.has_yielded = stop.is_requeue && self.shell_status.is_none();
            self.stop_signal = Some(stop.signal).filter(|&signal| signal != 0);
        }
        if let (Stage::Running, false) = (&self.stage, stop.reason.is_empty()) {
            self.hear_child(workplace);
            self.say(&stop.reason);
            self.comments.extend(self.launch.team().is_first().then_some(stop.reason));
        }
        // The owner chooses this delay, and must not gain time by it.
        let left = self
            .walltime_left()
            .map(|left| left.as_secs().saturating_add(self.launch.kill_delay.into()));
        let kill_delay =
            left.map_or(stop.kill_delay, |left| left.min(stop.kill_delay.into()) as u32);
        self.terminate(workplace, kill_delay);
    }

    pub(super) fn kill_for(&mut self, workplace: &mut Workplace, exit_status: i32, why: &str) {
        self.hear_child(workplace);
        self.say(&format!("job killed: {why}"));
        self.verdict = Some(exit_status);
        self.comments.push(format!("Job killed: {why}"));
        self.terminate(workplace, self.launch.kill_delay);
    }

    /// Asks its processes to end, or shortens the time that they have left for it.
    pub(super) fn terminate(&mut self, workplace: &mut Workplace, kill_delay: u32) {
        // Another run may be at work by now, so this one does not get to run again.
        let is_cut_off = self.halt.reasons().is_cut_off;
        let kill_delay = if is_cut_off { 0 } else { kill_delay };
        let soon = Moment::now() + Duration::from_secs(kill_delay.into());
        if self.kill_delay.is_none_or(|earlier| kill_delay < earlier) {
            self.kill_delay = Some(kill_delay);
            self.has_news |= !self.is_alone;
        }
        match &mut self.stage {
            Stage::Running => {
                if (self.has_children || workplace.has_adopted()) && !is_cut_off {
                    self.meter.sample(workplace);
                    self.signal(self.stop_signal.unwrap_or(Signal::SIGTERM as i32), workplace);
                    // A stopped process would not act on it.
                    workplace.processes().signal(Signal::SIGCONT);
                    self.set_halt(Reasons::default(), workplace);
                }
                self.stage = Stage::Ending { kill_at: soon };
            }
            Stage::Ending { kill_at } | Stage::Delivering { kill_at, .. } => {
                *kill_at = soon.min(*kill_at)
            }
            Stage::Gathering | Stage::Over { .. } => {}
        }
    }

    /// Goes through as many of the last stages as it can.
    pub(super) fn wind_up(&mut self, workplace: &mut Workplace) {
        if let Stage::Ending { kill_at } | Stage::Delivering { kill_at, .. } = &mut self.stage
            && (self.has_children || workplace.has_adopted())
        {
            if *kill_at <= Moment::now() {
                *kill_at = Moment::now() + LOOK_AGAIN;
                workplace.kill_all();
            }
            return;
        }
        if let Stage::Ending { .. } = self.stage {
            self.hear_child(workplace);
            if self.unopened.is_some() {
                self.verdict.get_or_insert(exit_status::TERMINATED);
            }
            self.set_halt(Reasons::default(), workplace);
            self.meter.take_times(workplace, Duration::ZERO);
            self.with_crew(workplace, |crew, surroundings| crew.work(surroundings));
            self.stage = Stage::Gathering;
        }
        let is_passed_on = !self.launch.team().is_first() && self.crew.has_passed_everything_on();
        match &mut self.stage {
            Stage::Gathering if self.is_alone || is_passed_on => {
                self.comments.extend(self.crew.keep_what_is_left(&self.launch, &workplace.home));
                let rescued = self
                    .outputs
                    .iter_mut()
                    .filter_map(|output| output.rescue(&self.launch, &workplace.home));
                self.comments.extend(rescued);
                self.deliver_next(workplace);
            }
            Stage::Delivering { stream, copy, .. } => {
                let (output, home) = (&mut self.outputs[*stream], &workplace.home);
                match copy.complaint() {
                    None => output.delivered(home),
                    Some(why) => self.comments.push(output.give_up(home, &why)),
                }
                self.deliver_next(workplace);
            }
            _ => {}
        }
    }

    fn deliver_next(&mut self, workplace: &mut Workplace) {
        for stream in 0..self.outputs.len() {
            let Some(command) = self.outputs[stream].copy_command(&self.launch, &workplace.home)
            else {
                continue;
            };
            let _ = self.write_down(workplace);
            let output = &mut self.outputs[stream];
            match Copy::start(&command, &self.launch, workplace) {
                Ok(copy) => {
                    self.has_children = true;
                    self.stage = Stage::Delivering {
                        stream,
                        copy,
                        kill_at: Moment::now() + output.copy_limit(),
                    };
                    return;
                }
                Err(error) => {
                    self.comments.push(output.give_up(&workplace.home, &error.to_string()))
                }
            }
        }
        self.close(workplace);
    }

    /// The fault is the node's and nothing has run, so the job can go elsewhere.
    pub(super) fn give_back(&mut self, workplace: &Workplace, error: &io::Error) {
        self.verdict = Some(exit_status::RETRY);
        self.comments.push(format!("a node could not start it: {error}"));
        self.outputs.iter_mut().for_each(|output| output.delivered(&workplace.home));
        self.close(workplace);
    }

    fn close(&mut self, workplace: &Workplace) {
        self.outputs.clear();
        workplace.files.take_back(&self.launch);
        let time = host::now();
        self.stage = Stage::Over { time, is_written_down: false };
        self.stage = Stage::Over { time, is_written_down: self.write_down(workplace).is_ok() };
        self.has_news = true;
    }
}
