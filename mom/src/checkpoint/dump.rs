//! Writing one node's part of an image.

use std::{path::Path, thread, time::Duration};

use anyhow::{Result, bail};
use nix::mount::{MntFlags, umount2};
use procfs::process::Process;
use torsion_proto::{
    host,
    wire::checkpoint::{Network, Part},
};

use super::{Enclosure, Subject, criu, enclosure, holdings, lock, scratch, sockets, wait_until};
use crate::shepherd::cgroup;

/// For how long a job works on after its first failed dump.
const RESPITE: Duration = Duration::from_millis(500);

impl Subject<'_> {
    pub fn freeze(&self, enclosure: &Enclosure, failed_tries: u32) -> Result<()> {
        thread::sleep(RESPITE * failed_tries.saturating_pow(2));
        // Until then it holds the shepherd's descriptors.
        wait_until("a task does not get started", || !enclosure.is_starting_a_child())?;
        let mut tried = Ok(false);
        wait_until("a process is always in the middle of vfork", || {
            tried = self.try_to_freeze();
            !matches!(tried, Ok(false))
        })?;
        tried?;
        sockets::end_calls(&self.members(), &self.home.socket())
    }

    /// The parent in a `vfork` counts as frozen, but CRIU cannot take hold of it until its child has
    /// run on. If there is one, this lets the job go again.
    fn try_to_freeze(&self) -> Result<bool> {
        cgroup::set_frozen(self.cgroup, true)?;

        wait_until("a process cannot be frozen", || cgroup::is_frozen(self.cgroup))?;
        let processes =
            self.members().into_iter().filter_map(|pid| Process::new(pid.as_raw()).ok());
        let mut threads = processes.flat_map(|process| process.tasks()).flatten().flatten();
        let is_in_vfork = threads.any(|thread| thread.stat().is_ok_and(|stat| stat.state == 'D'));
        if is_in_vfork {
            cgroup::set_frozen(self.cgroup, false)?;
        }
        Ok(!is_in_vfork)
    }

    pub fn lock(&self, shepherd: impl std::fmt::Display) -> Result<Network> {
        let network = sockets::survey_network(&self.members());
        if !network.connections.is_empty() {
            lock::set(shepherd, &network)?;
        }
        Ok(network)
    }

    /// `part` has what the shepherd knows. It leaves the caller among the job's mounts.
    pub fn dump(&self, enclosure: &Enclosure, part: Part) -> Result<()> {
        let members = self.members();
        if let Some(guest) = members.iter().find(|&&pid| enclosure::pid_inside(pid).is_none()) {
            bail!("process {guest} has joined it from outside");
        }
        host::raise_open_file_limit()?;
        enclosure.visit()?;
        self.shelf().put(|directory| {
            // CRIU needs the node's /proc, and the job does not look while it is frozen.
            enclosure::mount_proc()?;
            let written = sockets::check_names(&members)
                .and_then(|()| self.write(enclosure, part, directory));
            umount2("/proc", MntFlags::MNT_DETACH)?;
            written
        })
    }

    fn write(&self, enclosure: &Enclosure, part: Part, directory: &Path) -> Result<Part> {
        let files = holdings::survey(self, directory)?;
        // Better to know now than when the job has been ended for the sake of this image.
        holdings::check(self, &files)?;
        criu::dump(self, enclosure.init(), directory, files.iter().flat_map(|file| &file.keys))?;
        scratch::pack(self, directory)?;
        Ok(Part {
            files,
            outputs: scratch::save_outputs(self, directory)?,
            home: enclosure.home.to_string_lossy().into(),
            exits_pipe: enclosure.exits_inode()?,
            ..part
        })
    }
}
