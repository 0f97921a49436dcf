//! The site's `$checkpoint_script` and `$restart_script`, which run as root with Torque's arguments.

use std::{
    ffi::OsStr,
    os::unix::ffi::OsStrExt,
    path::Path,
    process::{Command, Stdio},
};

use anyhow::{Result, ensure};
use torsion_proto::wire::checkpoint::Part;

use super::{Subject, programs, scratch};
use crate::shepherd::cgroup;

/// The job goes on after the script, and each image has a directory to itself.
const SIGNAL_AND_DEPTH: [&str; 2] = ["0", "1"];
const PASSED_ON: [&str; 3] = ["PBS_JOBID", "PBS_NODEFILE", "TMPDIR"];

impl Subject<'_> {
    /// The job runs until the script is done, and is then frozen.
    pub fn dump_by_script(&self, part: Part) -> Result<()> {
        ensure!(!self.launch.team().has_sisters(), "$checkpoint_script is for jobs on one node");
        self.shelf().put(|directory| {
            let mut script = Command::new(&self.setup.program);
            script.args(self.arguments(&part, directory)).args(SIGNAL_AND_DEPTH);
            programs::run(script.stdout(Stdio::null()))?;
            cgroup::set_frozen(self.cgroup, true)?;
            scratch::pack(self, directory)?;
            Ok(Part { outputs: scratch::save_outputs(self, directory)?, ..part })
        })
    }

    pub fn prepare_for_script(&self, part: &Part) -> Result<()> {
        let directory = self.shelf().readable();
        scratch::unpack(self, &directory)?;
        scratch::rewind_outputs(self, &part.outputs, &directory)
    }

    fn arguments(&self, part: &Part, directory: &Path) -> [String; 6] {
        let (job, names) =
            (&self.launch.team().job_id, self.launch.hooks.clone().unwrap_or_default());
        let name = format!("ckpt.{job}.{}.{}", self.image.attempt, self.image.sequence);
        let directory = directory.to_string_lossy().into();
        [part.session.to_string(), job.clone(), names.user, names.group, directory, name]
    }

    /// What takes the place of the job's shell. The owner's own variables could steer a program of
    /// root's, so it gets only those that say where the job is.
    pub fn restart_command(&self, part: &Part) -> Command {
        let mut script = Command::new(&self.setup.restart_script);
        script.args(self.arguments(part, &self.shelf().readable()));
        let given =
            self.launch.environment.iter().filter(|v| PASSED_ON.iter().any(|name| v.name == name));
        script.envs(given.map(|v| (OsStr::from_bytes(&v.name), OsStr::from_bytes(&v.value))));
        script
    }
}
