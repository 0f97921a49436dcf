//! What a shepherd keeps from one job to the next.

use std::{fs, io, time::Duration};

use nix::sys::{
    signal::Signal,
    stat::{Mode, umask},
};
use torsion_proto::{host::MomHome, wire::shepherd::Record};

use super::{Cgroup, cgroup, processes::Processes, record::RecordFile, spawn::Spawner};
use crate::sys::SingleThreaded;

pub struct Workplace {
    pub home: MomHome,
    pub spawner: Spawner,
    pub cgroup: Option<Cgroup>,
    /// Some kernels kill whatever is forked into a cgroup on which `cgroup.kill` was once used.
    is_cgroup_spent: bool,
    pub record: RecordFile,
}

impl Workplace {
    pub fn new(
        alone: SingleThreaded,
        home: MomHome,
        cgroup: Option<Cgroup>,
        record: RecordFile,
    ) -> io::Result<Self> {
        umask(Mode::from_bits_truncate(0o022));
        Ok(Self { home, spawner: Spawner::new(alone)?, cgroup, is_cgroup_spent: false, record })
    }

    pub fn forget(&self) {
        // A record that stays is only reported, and forgotten, once more.
        let _ = self.record.write(Record::default());
    }

    pub fn close(self) {
        self.cgroup.map(|cgroup| fs::remove_dir(cgroup.path()));
    }

    pub fn processes(&self) -> Processes {
        Processes::find(self.cgroup.as_ref())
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
