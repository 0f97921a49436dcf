//! A shepherd's cgroups, below the MOM's own or one that is lent for jobs. The shepherd itself
//! stays outside them.
//!
//! `Cgroup` is the one of version 2, which holds the job together. `Confinement` adds the
//! controllers, each from whichever version has it.

mod confinement;
mod controls;
mod layout;

use std::{
    fs::{self, File},
    io::{self, Write},
    os::{
        fd::{AsFd, BorrowedFd},
        unix::fs::FileExt,
    },
    path::{Path, PathBuf},
    time::Duration,
};

pub use confinement::Confinement;
pub use layout::{Controller, Layout, remove};
use nix::unistd::Pid;

/// For the MOM, before it starts any child: makes its cgroups ready, and says what they lack.
pub fn survey() {
    if let Some(shortfall) = Layout::find().shortfall() {
        tracing::warn!("for want of cgroups, {shortfall}");
    }
}

pub struct Cgroup {
    path: PathBuf,
    directory: File,
    cpu_stat: File,
}

impl Cgroup {
    fn open(path: PathBuf) -> io::Result<Self> {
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

    /// Since the cgroup was made.
    pub fn cpu(&self) -> Duration {
        Duration::from_micros(number(&self.cpu_stat, "usage_usec "))
    }
}

/// What follows `label` at the start of a line, in a short file; 0 if nothing does.
fn number(file: &File, label: &str) -> u64 {
    let mut text = [0; 256];
    let length = file.read_at(&mut text, 0).unwrap_or(0);
    labelled(str::from_utf8(&text[..length]).unwrap_or_default(), label)
}

fn labelled(text: &str, label: &str) -> u64 {
    text.lines().find_map(|line| line.strip_prefix(label)?.parse().ok()).unwrap_or(0)
}

/// Unlike `fs::write`, says so if the kernel has no such file.
fn set(file: &Path, value: &str) -> io::Result<()> {
    let opened = File::options().write(true).truncate(true).open(file);
    (opened.and_then(|mut file| file.write_all(value.as_bytes())))
        .map_err(|error| io::Error::new(error.kind(), format!("{}: {error}", file.display())))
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

pub fn set_frozen(cgroup: &Path, is_frozen: bool) -> io::Result<()> {
    fs::write(cgroup.join("cgroup.freeze"), if is_frozen { "1" } else { "0" })
}

pub fn is_told_to_freeze(cgroup: &Path) -> bool {
    fs::read(cgroup.join("cgroup.freeze")).is_ok_and(|told| told.starts_with(b"1"))
}

/// Whether freezing has taken hold of every member.
pub fn is_frozen(cgroup: &Path) -> bool {
    fs::read_to_string(cgroup.join("cgroup.events")).is_ok_and(|events| events.contains("frozen 1"))
}
