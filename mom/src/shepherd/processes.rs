//! The processes of a shepherd's job. As it is their subreaper, none can stop being its descendant.

use std::{collections::BTreeSet, time::Duration};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use procfs::{WithCurrentSystemInfo, process::Process};

use super::{Cgroup, cgroup};

pub struct Processes(BTreeSet<Pid>);

#[derive(Debug, Default)]
pub struct Sample {
    /// Of these processes, and of those that they have reaped.
    pub cpu: Duration,
    pub memory: u64,
    pub virtual_memory: u64,
}

/// A process that joined the job from outside. Its start time tells it from an heir to its pid.
#[derive(Debug, PartialEq, Eq)]
pub struct Adopted {
    pid: Pid,
    start_time: u64,
}

impl Adopted {
    /// `None` if it has exited.
    pub fn at(pid: Pid) -> Option<Self> {
        let stat = Process::new(pid.as_raw()).ok()?.stat().ok()?;
        (stat.state != 'Z').then_some(Self { pid, start_time: stat.starttime })
    }
}

impl Processes {
    pub fn find(cgroup: Option<&Cgroup>, adopted: &[Adopted]) -> Self {
        let mut found = BTreeSet::new();
        let mut unvisited = children_of(Pid::this());
        unvisited.extend(cgroup.into_iter().flat_map(|cgroup| cgroup::members(cgroup.path())));
        unvisited.extend(
            adopted
                .iter()
                .filter(|known| Adopted::at(known.pid).as_ref() == Some(known))
                .map(|known| known.pid),
        );
        while let Some(pid) = unvisited.pop() {
            if found.insert(pid) {
                unvisited.extend(children_of(pid));
            }
        }
        Self(found)
    }

    pub fn is_empty(&self) -> bool {
        !self.0.iter().any(|&pid| Adopted::at(pid).is_some())
    }

    pub fn signal(&self, signal: Signal) {
        for &pid in &self.0 {
            // It may have exited.
            let _ = kill(pid, signal);
        }
    }

    pub fn sample(&self) -> Sample {
        let mut sample = Sample::default();
        for stat in self.0.iter().filter_map(|pid| Process::new(pid.as_raw()).ok()?.stat().ok()) {
            let ticks = stat.utime + stat.stime + (stat.cutime + stat.cstime).max(0) as u64;
            sample.cpu += Duration::from_millis(ticks * 1000 / procfs::ticks_per_second());
            sample.memory += stat.rss_bytes().get();
            sample.virtual_memory += stat.vsize;
        }
        sample
    }
}

fn children_of(pid: Pid) -> Vec<Pid> {
    let tasks = Process::new(pid.as_raw()).and_then(|process| process.tasks());
    let children =
        tasks.into_iter().flatten().flatten().flat_map(|task| task.children().unwrap_or_default());
    children.map(|child| Pid::from_raw(child as i32)).collect()
}
