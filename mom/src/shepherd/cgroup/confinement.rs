//! A shepherd's cgroups in every hierarchy, as one. They serve one job after another, and only
//! what differs between two jobs is written; when a job leaves a trace, they are made anew.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io,
    os::{
        fd::{AsFd, AsRawFd, BorrowedFd},
        unix::fs::FileExt,
    },
    path::Path,
    sync::Arc,
};

use nix::{
    sys::eventfd::{EfdFlags, EventFd},
    unistd::Pid,
};
use torsion_proto::wire::shepherd::{Bounds, bounds::Device};

use super::{
    Cgroup, Controller, Layout,
    controls::{self, Control},
    labelled,
    layout::{self, Version},
    number, set,
};
use crate::{hardware::TOPOLOGY, sys::bpf};

/// Up to this much of earlier jobs' file cache may stay charged, and is left out of the peak.
const LEFTOVER: u64 = 8 << 20;
/// And no more than this part of the job's limit.
const LEFTOVER_SHARE: u64 = 64;

pub struct Confinement {
    layout: Layout,
    pub cgroup: Option<Cgroup>,
    memory: Option<Memory>,
    process_events: Option<File>,
    /// The `tasks` files of version 1, and whether the job is to be in each.
    doors: BTreeMap<Controller, (Arc<File>, bool)>,
    written: BTreeMap<Controller, Vec<Control>>,
    filtered: Vec<Device>,
    ceiling: u64,
    is_spent: bool,
}

struct Memory {
    peak: File,
    events: File,
    /// Version 1 rings it when memory runs out. Version 2 kills the whole job, which we see anyway.
    alarm: Option<EventFd>,
    leftover: u64,
}

impl Confinement {
    /// `layout` is one shepherd's.
    pub fn create(layout: Layout) -> io::Result<Self> {
        let place = |controller| layout.controllers.get(&controller);
        let always = [Controller::Memory, Controller::Pids].into_iter().filter_map(place);
        for path in layout.unified.iter().chain(always.map(|(_, path)| path)) {
            layout::create(path)?;
        }
        if let Some((Version::Two, path)) = place(Controller::Memory) {
            let unified = layout.controllers.iter().filter(|(_, (own, _))| *own == Version::Two);
            layout::pass_down(&path.join(".."), unified.map(|(&controller, _)| controller))?;
        }
        let memory = place(Controller::Memory).map(|(version, path)| Memory::open(*version, path));
        let process_events = place(Controller::Pids).map(|(_, path)| path.join("pids.events"));
        Ok(Self {
            cgroup: layout.unified.clone().map(Cgroup::open).transpose()?,
            memory: memory.transpose()?,
            process_events: process_events.and_then(|path| File::open(path).ok()),
            layout,
            doors: BTreeMap::new(),
            written: BTreeMap::new(),
            filtered: Vec::new(),
            ceiling: 0,
            is_spent: false,
        })
    }

    pub fn remove(&self) {
        self.layout.older().chain(self.layout.unified()).for_each(layout::remove);
    }

    pub fn has(&self, controller: Controller) -> bool {
        self.layout.controllers.contains_key(&controller)
    }

    /// They will be made anew before they are used again.
    pub fn spend(&mut self) {
        self.is_spent = true;
    }

    /// For a new job, while they are empty.
    pub fn begin(&mut self, bounds: &Bounds) -> io::Result<()> {
        let share = Some(bounds.memory / LEFTOVER_SHARE).filter(|_| bounds.memory > 0);
        self.is_spent |= self.restart_peak() > share.unwrap_or(LEFTOVER).min(LEFTOVER);
        self.apply(bounds)
    }

    /// Returns the charge that it starts from.
    pub fn restart_peak(&mut self) -> u64 {
        self.memory.as_mut().map_or(0, |memory| {
            // Under version 2, kernels before 6.12 refuse; an old peak then counts as a leftover.
            let _ = memory.peak.write_at(b"0", 0);
            memory.leftover = number(&memory.peak, "");
            memory.leftover
        })
    }

    pub fn apply(&mut self, bounds: &Bounds) -> io::Result<()> {
        if self.is_spent {
            for path in self.layout.older().chain(self.layout.unified()) {
                let _ = fs::remove_dir(path);
            }
            *self = Self::create(self.layout.clone())?;
        }
        let applied = self.adjust(bounds);
        self.is_spent = applied.is_err();
        applied
    }

    /// Also while the job runs.
    pub fn adjust(&mut self, bounds: &Bounds) -> io::Result<()> {
        for (&controller, (version, path)) in &self.layout.controllers {
            let wanted = match (controller, version) {
                (Controller::Memory, _) => {
                    if self.ceiling != bounds.memory_ceiling {
                        // Version 1 refuses while the jobs use more; the next start tries again.
                        let ceiling = controls::memory(*version, bounds.memory_ceiling);
                        let written = write(&path.join(".."), &ceiling);
                        self.ceiling = written.map_or(0, |()| bounds.memory_ceiling);
                    }
                    Some(controls::memory(*version, bounds.memory))
                }
                (Controller::Pids, _) => Some(controls::processes(bounds.processes)),
                (Controller::Cpuset, _) => cores(*version, path, bounds)?,
                (Controller::Devices, Version::One) => (!bounds.closed_devices.is_empty())
                    .then(|| controls::devices(&bounds.closed_devices)),
                (Controller::Devices, Version::Two) => {
                    if let Some(cgroup) = &self.cgroup
                        && self.filtered != bounds.closed_devices
                    {
                        let program = controls::device_filter(&bounds.closed_devices);
                        bpf::attach_device_filter(cgroup.directory(), &program)?;
                        self.filtered.clone_from(&bounds.closed_devices);
                    }
                    None
                }
            };
            if let Some((_, is_used)) = self.doors.get_mut(&controller) {
                *is_used = wanted.is_some();
            }
            let Some(wanted) = wanted.filter(|it| self.written.get(&controller) != Some(it)) else {
                continue;
            };
            if *version == Version::One && !self.doors.contains_key(&controller) {
                layout::create(path)?;
                let door = File::options().write(true).open(path.join("tasks"))?;
                self.doors.insert(controller, (door.into(), true));
            }
            write(path, &wanted)?;
            self.written.insert(controller, wanted);
        }
        Ok(())
    }

    /// A forked child calls this to join the cgroups of version 1. Moving only the calling thread
    /// takes no lock of the whole system.
    pub fn enter_older(&self) -> io::Result<()> {
        self.doors().try_for_each(|door| door.write_all_at(b"0", 0))
    }

    /// Those that the job is to go through.
    pub fn doors(&self) -> impl Iterator<Item = &Arc<File>> {
        self.doors.values().filter(|(_, is_used)| *is_used).map(|(door, _)| door)
    }

    pub fn take_in(&self, pid: Pid) -> io::Result<()> {
        let used = self.doors.iter().filter(|(_, (_, is_used))| *is_used);
        for (_, path) in used.filter_map(|(controller, _)| self.layout.controllers.get(controller))
        {
            set(&path.join("cgroup.procs"), &pid.to_string())?;
        }
        self.cgroup.iter().try_for_each(|cgroup| cgroup.take_in(pid))
    }

    pub fn alarm(&self) -> Option<BorrowedFd<'_>> {
        self.memory.as_ref()?.alarm.as_ref().map(AsFd::as_fd)
    }

    /// Whether memory has run out since this was last asked, for this job or for all of the node's.
    pub fn has_rung(&self) -> bool {
        self.memory.iter().flat_map(|memory| &memory.alarm).any(|alarm| alarm.read().is_ok())
    }

    pub fn has_killed_for_memory(&self) -> bool {
        self.memory.as_ref().is_some_and(|memory| number(&memory.events, "oom_kill ") > 0)
    }

    pub fn has_refused_a_fork(&self) -> bool {
        self.process_events.as_ref().is_some_and(|events| number(events, "max ") > 0)
    }

    /// With the file cache.
    pub fn peak_memory(&self) -> Option<u64> {
        self.memory.as_ref().map(|memory| number(&memory.peak, "").saturating_sub(memory.leftover))
    }

    /// What the job holds now: its own memory, and the file cache that the kernel could take back.
    pub fn memory_and_cache(&self) -> Option<(u64, u64)> {
        let (version, path) = self.layout.controllers.get(&Controller::Memory)?;
        let text = fs::read_to_string(path.join("memory.stat")).ok()?;
        let labels = match version {
            Version::One => ["rss ", "shmem ", "cache "],
            Version::Two => ["anon ", "shmem ", "file "],
        };
        let [private, shared, files] = labels.map(|label| labelled(&text, label));
        Some((private + shared, files.saturating_sub(shared)))
    }
}

impl Memory {
    fn open(version: Version, cgroup: &Path) -> io::Result<Self> {
        let [peak, stand_in, events] = match version {
            Version::One => ["max_usage_in_bytes", "usage_in_bytes", "oom_control"],
            Version::Two => ["peak", "current", "events"],
        }
        .map(|name| cgroup.join(format!("memory.{name}")));
        let peak = (File::options().read(true).write(true).open(&peak))
            .or_else(|_| File::open(&peak))
            .or_else(|_| File::open(stand_in))?;
        let events = File::open(events)?;
        let alarm = match version {
            Version::One => {
                let alarm = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?;
                let request = format!("{} {}", alarm.as_raw_fd(), events.as_raw_fd());
                set(&cgroup.join("cgroup.event_control"), &request).ok().map(|()| alarm)
            }
            Version::Two => set(&cgroup.join("memory.oom.group"), "1").ok().and(None),
        };
        Ok(Self { peak, events, alarm, leftover: 0 })
    }
}

/// Under version 1, a job that is not bound stays out of the hierarchy.
fn cores(version: Version, cgroup: &Path, bounds: &Bounds) -> io::Result<Option<Vec<Control>>> {
    let is_bound = !bounds.slots.is_empty();
    let binding = is_bound.then(|| TOPOLOGY.bind(&bounds.slots, bounds.node_slots, bounds.memory));
    Ok(match (version, binding.flatten()) {
        (Version::One, None) => None,
        (Version::One, binding) => {
            let all = fs::read_to_string(cgroup.with_file_name("cpuset.mems"))?;
            Some(controls::cores(binding.as_ref(), &all))
        }
        (Version::Two, binding) => Some(controls::cores(binding.as_ref(), "")),
    })
}

fn write(cgroup: &Path, controls: &[Control]) -> io::Result<()> {
    controls.iter().try_for_each(|control| match set(&cgroup.join(control.file), &control.value) {
        Err(error) if control.is_optional && error.kind() == io::ErrorKind::NotFound => Ok(()),
        written => written,
    })
}

#[cfg(test)]
mod tests {
    use torsion_proto::host::MomHome;

    use super::*;
    use crate::shepherd::ShepherdId;

    /// Plain files stand in for a kernel with the controllers on version 2.
    #[test]
    fn version_two_is_told_each_jobs_limits_and_rid_of_the_last_ones() {
        let base = tempfile::tempdir().unwrap();
        let base = base.path();
        fs::write(base.join("cgroup.controllers"), "cpuset cpu io memory pids\n").unwrap();
        fs::write(base.join("cgroup.subtree_control"), "").unwrap();
        let layout = Layout::of(Some(base.into()), [].into_iter(), false);
        assert_eq!(layout.shortfall().unwrap(), "other jobs' GPUs are not closed off");
        let layout = layout.of_shepherd(&MomHome::new(base), ShepherdId(1)).unwrap();
        let own = layout.unified().unwrap().to_owned();
        fs::create_dir_all(&own).unwrap();
        let files = "cpu.stat memory.max memory.swap.max memory.peak memory.events memory.oom.group \
                     pids.max cpuset.cpus cpuset.mems ../memory.max ../cgroup.subtree_control";
        files.split(' ').for_each(|file| fs::write(own.join(file), "").unwrap());
        let read = |files: &str| -> Vec<String> {
            files.split(' ').map(|file| fs::read_to_string(own.join(file)).unwrap()).collect()
        };

        let mut confinement = Confinement::create(layout).unwrap();
        assert_eq!(
            read("../cgroup.subtree_control ../../cgroup.subtree_control"),
            ["+memory +cpuset +pids"; 2]
        );
        let (memory, memory_ceiling) = (1000, 9000);
        let bounds = Bounds {
            memory,
            memory_ceiling,
            processes: 7,
            slots: vec![0],
            node_slots: 1,
            ..Bounds::default()
        };
        confinement.begin(&bounds).unwrap();
        assert_eq!(
            read("memory.max memory.swap.max ../memory.max pids.max memory.oom.group"),
            ["1000", "0", "9000", "7", "1"]
        );
        assert_ne!(read("cpuset.cpus"), ["\n"]);

        fs::write(own.join("memory.peak"), "800\n").unwrap();
        fs::write(own.join("memory.stat"), "anon 500\nfile 300\nfile_mapped 9\nshmem 100\n")
            .unwrap();
        fs::write(own.join("memory.events"), "max 4\noom 1\noom_kill 0\n").unwrap();
        assert_eq!(
            (confinement.peak_memory(), confinement.memory_and_cache()),
            (Some(800), Some((600, 200)))
        );
        assert!(!confinement.has_killed_for_memory());
        fs::write(own.join("memory.events"), "max 4\noom 1\noom_kill 2\n").unwrap();
        assert!(confinement.has_killed_for_memory());

        confinement.begin(&Bounds { memory_ceiling, ..Bounds::default() }).unwrap();
        assert_eq!(read("memory.max pids.max cpuset.cpus cpuset.mems"), ["max", "max", "\n", "\n"]);
    }
}
