//! What a shepherd keeps from one job to the next.

use std::{
    io::{self, Write},
    time::Duration,
};

use nix::sys::{
    signal::Signal,
    stat::{Mode, umask},
};
use nix::unistd::{ForkResult, Pid};
use procfs::process::Process;
use torsion_proto::{
    host::MomHome,
    wire::shepherd::{Launch, Record},
};

use super::{
    ShepherdId, bounds,
    cgroup::{self, Cgroup, Confinement, Layout},
    guard::Guard,
    job_files::JobFiles,
    processes::{Adopted, Processes},
    record::RecordFile,
    scratch::Scratch,
    spawn::Spawner,
};
use crate::sys::SingleThreaded;

pub struct Workplace {
    pub id: ShepherdId,
    pub home: MomHome,
    pub spawner: Spawner,
    pub confinement: Confinement,
    pub record: RecordFile,
    pub files: JobFiles,
    pub scratch: Scratch,
    guard: Option<Guard>,
    adopted: Vec<Adopted>,
}

impl Workplace {
    pub fn new(
        alone: SingleThreaded,
        home: &MomHome,
        id: ShepherdId,
        cgroups: &Layout,
    ) -> io::Result<Self> {
        umask(Mode::from_bits_truncate(0o022));
        let cgroups = cgroups.of_shepherd(home, id)?;
        Ok(Self {
            id,
            home: home.clone(),
            spawner: Spawner::new(alone)?,
            // Before the cgroups, which are found by it if the shepherd dies.
            record: RecordFile::create(&id.record(home), &cgroups)?,
            confinement: Confinement::create(cgroups)?,
            files: JobFiles::new(home, id),
            scratch: Scratch::new(id),
            guard: None,
            adopted: Vec::new(),
        })
    }

    pub fn forget(&mut self) {
        self.spawner.forget();
        let spare = self.scratch.spare().map(|path| path.to_string_lossy().into_owned());
        let temporary_directory = spare.unwrap_or_default();
        // A record that stays is only reported, and forgotten, once more.
        let _ = self.record.write(Record { temporary_directory, ..Record::default() });
    }

    /// To be called while the shepherd has no child.
    pub fn post_guard(&mut self) -> io::Result<()> {
        if !self.guard.as_ref().is_some_and(Guard::is_alive) {
            self.guard = Some(Guard::post(self.spawner.alone, &self.id.record(&self.home))?);
        }
        Ok(())
    }

    pub fn close(mut self) {
        self.scratch.discard();
        self.files.discard();
        self.confinement.remove();
    }

    pub fn processes(&self) -> Processes {
        Processes::find(self.cgroup(), &self.adopted)
    }

    /// Makes a process part of the job, if it is none of our own, and wholly `owner`'s if given.
    pub fn adopt(&mut self, pid: Pid, owner: Option<u32>) -> io::Result<()> {
        let adopted =
            Adopted::at(pid).filter(|_| pid.as_raw() > 0).ok_or(io::ErrorKind::NotFound)?;
        let status = Process::new(pid.as_raw())
            .and_then(|process| process.status())
            .map_err(|_| io::ErrorKind::NotFound)?;
        let is_owners = owner.is_none_or(|uid| [status.ruid, status.euid, status.suid] == [uid; 3]);
        if !is_owners || Adopted::at(pid).as_ref() != Some(&adopted) || status.name == "pbs_mom" {
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        self.confinement.take_in(pid)?;
        self.adopted.push(adopted);
        Ok(())
    }

    /// They are not our children, so nothing says when they exit.
    pub fn has_adopted(&mut self) -> bool {
        if !self.adopted.is_empty() && self.processes().is_empty() {
            self.adopted.clear();
        }
        !self.adopted.is_empty()
    }

    /// Returns whether there is a freezer that could do it.
    pub fn set_frozen(&self, is_frozen: bool) -> bool {
        self.cgroup().is_some_and(|own| cgroup::set_frozen(own.path(), is_frozen).is_ok())
    }

    pub fn kill_all(&mut self) {
        if let Some(cgroup) = self.cgroup() {
            cgroup::kill(cgroup.path());
            // Some kernels kill whatever is forked into a cgroup on which that was once used.
            self.confinement.spend();
        }
        self.processes().signal(Signal::SIGKILL);
    }

    /// Makes the cgroups ready for a process of this job.
    pub fn confine(&mut self, launch: &Launch) -> io::Result<()> {
        self.confinement.apply(bounds(launch))
    }

    /// Into the job's cgroups, with the MOM's own rights.
    pub fn fork(&self) -> io::Result<ForkResult> {
        self.spawner.fork(Some(&self.confinement), &|error| drop(writeln!(io::stderr(), "{error}")))
    }

    pub fn cgroup(&self) -> Option<&Cgroup> {
        self.confinement.cgroup.as_ref()
    }

    pub fn cpu(&self) -> Duration {
        self.cgroup().map_or(Duration::ZERO, Cgroup::cpu)
    }
}
