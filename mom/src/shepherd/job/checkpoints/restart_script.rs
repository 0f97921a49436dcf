//! A job that the site's `$restart_script` brings back.

use std::{os::unix::process::CommandExt, process::Stdio, time::Duration};

use anyhow::Result;
use torsion_proto::{exit_status, wire::checkpoint::Part};

use super::{Job, Workplace};
use crate::{
    moment::Moment,
    shepherd::{first_node_name, output::Output},
};

/// The status of a `$restart_script` is the job's, but a failure this soon is taken for its own.
const RESTART_PROBATION: Duration = Duration::from_secs(60);

impl Job {
    pub(super) fn start_restart_script(
        &mut self,
        part: &Part,
        workplace: &Workplace,
    ) -> Result<()> {
        let stream = |output: Option<&Output>| match output.and_then(Output::file) {
            Some(file) => file.try_clone().map(Stdio::from),
            None => Ok(Stdio::null()),
        };
        let mut script =
            self.with_subject(workplace, |subject| Ok(subject.restart_command(part)))?;
        script.stdout(stream(self.outputs.first())?).stderr(stream(self.outputs.last())?);
        let shell = workplace.spawner.roots_job(&workplace.confinement, || script.exec())?;
        (self.shell, self.has_children) = (Some(shell), true);
        self.checkpoints.probation = Some(Moment::now() + RESTART_PROBATION);
        self.meter.usage.session = shell.as_raw() as u32;
        Ok(())
    }

    /// Once the job has begun to end, whether by itself or not.
    pub(super) fn judge_restart_script(&mut self, workplace: &Workplace) {
        let is_soon = self.checkpoints.probation.take().is_some_and(|end| Moment::now() < end);
        let is_unexplained = matches!(self.verdict, None | Some(exit_status::START_FAILED));
        if let Some(status @ 1..) = self.shell_status.filter(|_| is_soon && is_unexplained) {
            let node = first_node_name(&self.launch);
            self.comments.push(format!(
                "Job held: its checkpoint, which is kept, was not restored on node {node}: \
                 $restart_script ended with status {status}"
            ));
            (self.verdict, self.holds_job) = (Some(exit_status::RETRY), true);
            self.leave_as_found(workplace);
        }
    }
}
