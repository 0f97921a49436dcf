//! From a job's files to its first process.

use std::io;

use torsion_proto::{exit_status, wire::batch::Variable};

use super::{Job, Stage, Workplace, bounds, chores::Chore};
use crate::{
    checkpoint,
    shepherd::{cgroup::Controller, hooks::Occasion, meter::Meter, output::Output},
};

impl Job {
    pub(super) fn set_up(&mut self, workplace: &mut Workplace) -> io::Result<()> {
        let made = workplace.scratch.make(&self.launch);
        self.launch.temporary_directory = made.as_ref().cloned().unwrap_or_default();
        self.set_variable("TMPDIR", made?);
        if let Some(gpus) = bounds(&self.launch).renumbered_gpus.clone()
            && workplace.confinement.has(Controller::Devices)
        {
            self.set_variable("CUDA_VISIBLE_DEVICES", gpus);
        }
        if self.launch.freeze_at.is_some() {
            workplace.post_guard()?;
        }
        // Before anything runs: a run with no record is taken never to have begun.
        self.write_down(workplace)?;
        workplace.files.put_out(&self.launch)?;
        for stream in &self.launch.streams {
            self.outputs.push(Output::new(stream.clone(), &self.launch, &workplace.home)?);
        }
        if !checkpoint::is_restored(&self.launch) {
            self.chores.agenda.extend((0..self.launch.stage_in.len()).map(Chore::StageIn));
        }
        self.plan_hooks(Occasion::Start, workplace);
        self.has_had_chores = !self.chores.agenda.is_empty();
        Ok(())
    }

    fn set_variable(&mut self, name: &'static str, value: String) {
        self.launch.environment.retain(|variable| variable.name != name);
        self.launch.environment.push(Variable::new(name, value));
    }

    /// Goes on to run once the chores before that are done.
    pub(super) fn prepare(&mut self, workplace: &mut Workplace) {
        if !self.do_chores(workplace) {
            return;
        }
        let is_first = self.launch.team().is_first();
        // A refused job's files are still opened, to say why.
        let is_refused = is_first && self.verdict == Some(exit_status::REFUSED);
        self.stage = Stage::Running;
        if self.kill_delay.is_some() || (self.verdict.is_some() && !is_refused) {
            self.outputs.iter_mut().for_each(|output| output.delivered(&workplace.home));
            return self.terminate(workplace, 0);
        }
        let mut confined = Ok(());
        if self.has_had_chores {
            confined = workplace.confine(&self.launch);
            workplace.confinement.restart_peak();
            self.meter = Meter::start(workplace);
        }
        self.has_run = !is_refused;
        self.chores.owes_epilogues = true;
        if self.has_run && !self.launch.stage_out.is_empty() {
            confined = confined.and_then(|()| self.write_results_down(workplace));
        }
        self.has_news |= !is_first;
        let is_restored = checkpoint::is_restored(&self.launch) && !is_refused;
        if is_restored {
            self.await_restore(workplace);
        }
        let started =
            confined.and_then(|()| self.enclose(workplace)).and_then(|()| match is_first {
                true if is_restored => Ok(()),
                true => self.spawn(workplace),
                false => self.crew.open_pipes(&self.launch),
            });
        match started {
            Ok(()) => self.follow_course(workplace),
            Err(error) => self.give_back(workplace, &error),
        }
    }

    pub(super) fn spawn(&mut self, workplace: &mut Workplace) -> io::Result<()> {
        let refusal = self.comments.last().filter(|_| !self.has_run).map(String::as_str);
        let opening = (self.chores.preamble.as_slice(), refusal);
        let shell =
            workplace.spawner.job(&self.launch, &self.outputs, opening, &workplace.confinement)?;
        (self.shell, self.shell_status, self.has_children) = (Some(shell), None, true);
        self.meter.usage.session = shell.as_raw() as u32;
        Ok(())
    }
}
