//! A shepherd's cgroup (version 2), below the MOM's own. The shepherd itself stays outside it.

use std::{
    fs::{self, File},
    io,
    os::{
        fd::{AsFd, BorrowedFd},
        unix::fs::FileExt,
    },
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result};
use nix::unistd::{AccessFlags, Pid, access};
use procfs::process::Process;

pub struct Cgroup {
    path: PathBuf,
    directory: File,
    cpu_stat: File,
}

impl Cgroup {
    /// This process's own cgroup, if it may make others in it.
    pub fn parent() -> Result<PathBuf> {
        let myself = Process::myself()?;
        let own = myself.cgroups()?.into_iter().find(|group| group.hierarchy == 0);
        let mount = myself.mountinfo()?.into_iter().find(|mount| mount.fs_type == "cgroup2");
        let (own, mount) = own.zip(mount).context("cgroup version 2 is not mounted")?;
        let path = mount.mount_point.join(Path::new(&own.pathname).strip_prefix(&mount.root)?);
        (access(&path, AccessFlags::W_OK)
            .and(access(&path.join("cgroup.procs"), AccessFlags::W_OK)))
        .with_context(|| format!("cannot write {}", path.display()))?;
        Ok(path)
    }

    pub fn create(path: PathBuf) -> io::Result<Self> {
        fs::create_dir_all(&path)?;
        Ok(Self {
            directory: File::open(&path)?,
            cpu_stat: File::open(path.join("cpu.stat"))?,
            path,
        })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn directory(&self) -> BorrowedFd<'_> {
        self.directory.as_fd()
    }

    /// Moves a process in; pid 0 is the caller.
    pub fn take_in(&self, pid: Pid) -> io::Result<()> {
        fs::write(self.path.join("cgroup.procs"), pid.to_string())
    }

    pub fn set_frozen(&self, is_frozen: bool) -> io::Result<()> {
        fs::write(self.path.join("cgroup.freeze"), if is_frozen { "1" } else { "0" })
    }

    /// Whether freezing has taken hold of every member.
    pub fn is_frozen(&self) -> bool {
        fs::read_to_string(self.path.join("cgroup.events"))
            .is_ok_and(|events| events.contains("frozen 1"))
    }

    /// Since the cgroup was made.
    pub fn cpu(&self) -> Duration {
        let mut text = [0; 64];
        let length = self.cpu_stat.read_at(&mut text, 0).unwrap_or(0);
        let first_line = str::from_utf8(&text[..length]).ok().and_then(|text| text.lines().next());
        let micros = first_line.and_then(|line| line.strip_prefix("usage_usec ")?.parse().ok());
        Duration::from_micros(micros.unwrap_or(0))
    }
}

pub fn members(cgroup: &Path) -> Vec<Pid> {
    let text = fs::read_to_string(cgroup.join("cgroup.procs")).unwrap_or_default();
    // A process in another PID namespace shows as 0.
    text.lines()
        .filter_map(|pid| pid.parse().ok())
        .filter(|&pid| pid > 0)
        .map(Pid::from_raw)
        .collect()
}

/// Kills every member at once, so that none escapes by forking. Kernels before 5.14 cannot.
pub fn kill(cgroup: &Path) {
    let _ = fs::write(cgroup.join("cgroup.kill"), "1");
}
