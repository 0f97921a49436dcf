//! The job as the errand of a step finds it.

use std::{
    fs::{self, File},
    io,
    path::Path,
};

use anyhow::{Context, Result};
use nix::sys::wait::{WaitStatus, waitpid};
use prost::Message;
use torsion_proto::wire::shepherd::{Transfer, launch::Stream};

use super::{Job, Progress, Workplace};
use crate::{
    checkpoint::{Errand, Subject},
    shepherd::{copies, log::Log, output::Output},
};

impl Job {
    pub(super) fn start_errand<M: Message>(
        &self,
        workplace: &Workplace,
        work: impl FnOnce(&Subject) -> Result<M>,
    ) -> Result<Progress> {
        self.with_subject(workplace, |subject| {
            Ok(Progress::Away(Errand::start(subject.alone, || work(subject))?))
        })
    }

    pub(super) fn with_subject<T>(
        &self,
        workplace: &Workplace,
        act: impl FnOnce(&Subject) -> Result<T>,
    ) -> Result<T> {
        act(&Subject {
            alone: workplace.spawner.alone,
            launch: &self.launch,
            setup: self.setup()?,
            image: self.checkpoints.step.and_then(|step| step.image).unwrap_or_default(),
            home: &workplace.home,
            temporary_directory: Path::new(&self.launch.temporary_directory),
            cgroup: workplace.cgroup().context("the job has no cgroup to freeze")?.path(),
            fork: &|| workplace.fork(),
            outputs: self.outputs.iter().map(Output::file).collect(),
            fetch_delivered: &|subject, stream| self.fetch_delivered(subject, stream, workplace),
        })
    }

    /// For an errand, while the job is frozen. As at a delivery, what cannot be had is taken as gone.
    fn fetch_delivered(
        &self,
        subject: &Subject,
        stream: &Stream,
        workplace: &Workplace,
    ) -> io::Result<Option<File>> {
        if self.launch.earlier.is_empty() {
            return Ok(None);
        }
        let (host, remote) = (stream.host.clone(), stream.path.clone());
        let local = format!("{}/{}", self.launch.temporary_directory, stream.spool_name);
        let transfer = Transfer { local, host, remote };
        let fetch = || copies::stage_in(&transfer, &self.launch).map_err(|error| (1, error));
        let child = workplace.spawner.errand(&self.launch, &Log::new(true)?, None, fetch)?;
        let is_fetched = waitpid(child, None)? == WaitStatus::Exited(child, 0);
        let path = copies::local_path(&transfer, &self.launch);
        let opened = subject.as_owner(|| {
            let opened = is_fetched.then(|| File::open(&path)).transpose();
            let _ = fs::remove_file(&path);
            Ok(opened?)
        });
        opened.map_err(io::Error::other)
    }
}
