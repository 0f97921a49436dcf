//! What a shepherd keeps from one job to the next.

use std::{fs, io, path::Path, time::Duration};

use nix::sys::{
    signal::Signal,
    stat::{Mode, umask},
};
use nix::unistd::Pid;
use procfs::process::Process;
use torsion_proto::{host::MomHome, wire::shepherd::Record};

use super::{
    Cgroup, ShepherdId, cgroup,
    job_files::JobFiles,
    processes::{Adopted, Processes},
    record::RecordFile,
    spawn::Spawner,
};
use crate::sys::SingleThreaded;

pub struct Workplace {
    pub home: MomHome,
    pub spawner: Spawner,
    pub cgroup: Option<Cgroup>,
    /// Some kernels kill whatever is forked into a cgroup on which `cgroup.kill` was once used.
    is_cgroup_spent: bool,
    pub record: RecordFile,
    pub files: JobFiles,
    adopted: Vec<Adopted>,
}

impl Workplace {
    /// `cgroups` is where to make this shepherd's cgroup, if anywhere.
    pub fn new(
        alone: SingleThreaded,
        home: &MomHome,
        id: ShepherdId,
        cgroups: Option<&Path>,
    ) -> io::Result<Self> {
        umask(Mode::from_bits_truncate(0o022));
        let cgroup = cgroups.map(|parent| parent.join(format!("torsion.{id}")));
        Ok(Self {
            home: home.clone(),
            spawner: Spawner::new(alone)?,
            // Before the cgroup, which is found by it if the shepherd dies.
            record: RecordFile::create(&id.record(home), cgroup.as_deref())?,
            cgroup: cgroup.map(Cgroup::create).transpose()?,
            is_cgroup_spent: false,
            files: JobFiles::new(home, id),
            adopted: Vec::new(),
        })
    }

    pub fn forget(&self) {
        // A record that stays is only reported, and forgotten, once more.
        let _ = self.record.write(Record::default());
    }

    pub fn close(self) {
        self.files.discard();
        if let Some(cgroup) = self.cgroup {
            let _ = fs::remove_dir(cgroup.path());
        }
    }

    pub fn processes(&self) -> Processes {
        Processes::find(self.cgroup.as_ref(), &self.adopted)
    }

    /// Makes a process part of the job, if it is wholly `uid`'s and none of our own.
    pub fn adopt(&mut self, pid: Pid, uid: u32) -> io::Result<()> {
        let adopted =
            Adopted::at(pid).filter(|_| pid.as_raw() > 0).ok_or(io::ErrorKind::NotFound)?;
        let status = Process::new(pid.as_raw())
            .and_then(|process| process.status())
            .map_err(|_| io::ErrorKind::NotFound)?;
        let is_owners = [status.ruid, status.euid, status.suid] == [uid; 3];
        if !is_owners || Adopted::at(pid).as_ref() != Some(&adopted) || status.name == "pbs_mom" {
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        self.cgroup.iter().try_for_each(|cgroup| cgroup.take_in(pid))?;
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
        self.cgroup.as_ref().is_some_and(|cgroup| cgroup.set_frozen(is_frozen).is_ok())
    }

    pub fn kill_all(&mut self) {
        if let Some(cgroup) = &self.cgroup {
            cgroup::kill(cgroup.path());
            self.is_cgroup_spent = true;
        }
        self.processes().signal(Signal::SIGKILL);
    }

    pub fn renew_cgroup(&mut self) -> io::Result<()> {
        if let Some(cgroup) = self.cgroup.as_mut().filter(|_| self.is_cgroup_spent) {
            let _ = fs::remove_dir(cgroup.path());
            *cgroup = Cgroup::create(cgroup.path().into())?;
            self.is_cgroup_spent = false;
        }
        Ok(())
    }

    pub fn cpu(&self) -> Duration {
        self.cgroup.as_ref().map_or(Duration::ZERO, Cgroup::cpu)
    }
}
