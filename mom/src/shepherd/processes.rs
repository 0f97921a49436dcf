//! The processes of a shepherd's job. As it is their subreaper, none can stop being its descendant.

use std::{collections::BTreeSet, time::Duration};

use nix::{sys::signal::Signal, unistd::Pid};
use procfs::{WithCurrentSystemInfo, process::Process};

use super::cgroup::{self, Cgroup};
use crate::sys;

#[derive(PartialEq, Eq)]
pub struct Processes(BTreeSet<Pid>);

#[derive(Debug, Default)]
pub struct Sample {
    /// Of these processes, and of those that they have reaped.
    pub cpu: Duration,
    /// Of the one that has used the most by itself.
    pub longest_cpu: Duration,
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
        self.send(signal as i32);
    }

    pub fn send(&self, signal: i32) {
        self.0.iter().for_each(|&pid| sys::signal(pid, signal));
    }

    /// Leaves `pid` out, unless it is the only one.
    pub fn sparing(mut self, pid: Option<Pid>) -> Self {
        if let Some(pid) = pid.filter(|_| self.0.len() > 1) {
            self.0.remove(&pid);
        }
        self
    }

    /// Whether every thread has stopped, or will before it runs again: the parent in a `vfork`
    /// sleeps for as long as its child is stopped.
    pub fn are_stopped(&self) -> bool {
        let processes = self.0.iter().filter_map(|pid| Process::new(pid.as_raw()).ok());
        let mut threads = processes.flat_map(|process| process.tasks()).flatten().flatten();
        threads.all(|thread| thread.stat().map_or(true, |stat| "TtZXD".contains(stat.state)))
    }

    /// Counts each shared page once, and is slow.
    pub fn proportional_memory(&self) -> u64 {
        let own = |pid: &Pid| {
            let maps = Process::new(pid.as_raw()).ok()?.smaps_rollup().ok()?.memory_map_rollup;
            maps.0.first()?.extension.map.get("Pss").copied()
        };
        self.0.iter().filter_map(own).sum()
    }

    pub fn sample(&self) -> Sample {
        let mut sample = Sample::default();
        for stat in self.0.iter().filter_map(|pid| Process::new(pid.as_raw()).ok()?.stat().ok()) {
            let ticks = stat.utime + stat.stime + (stat.cutime + stat.cstime).max(0) as u64;
            let time = |ticks| Duration::from_millis(ticks * 1000 / procfs::ticks_per_second());
            sample.cpu += time(ticks);
            sample.longest_cpu = sample.longest_cpu.max(time(stat.utime + stat.stime));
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
