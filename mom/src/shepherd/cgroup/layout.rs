//! Where this machine's cgroups are, and which of them the MOM may use.

use std::{
    collections::BTreeMap,
    env, fs, io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use itertools::Itertools;
use nix::unistd::{AccessFlags, Pid, access, geteuid};
use procfs::process::Process;
use torsion_proto::host::MomHome;

use super::{members, set};
use crate::shepherd::ShepherdId;

/// Under version 2, a cgroup with controllers for its children may hold no process of its own.
const DAEMONS: &str = "torsion.daemons";
/// Names a cgroup that is to hold shepherds and jobs in place of the MOM's own, in each hierarchy
/// that has it. systemd cannot restart a service that has left controllers on in its cgroup.
const LENT_VARIABLE: &str = "TORSION_JOBS_CGROUP";
/// Starts the name of the cgroup that holds all of a node's jobs.
const FAMILY: &str = "torsion.jobs.";

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Controller {
    Memory,
    Cpuset,
    Pids,
    Devices,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Version {
    One,
    Two,
}

#[derive(Debug, Clone, Default)]
pub struct Layout {
    pub(super) unified: Option<PathBuf>,
    pub(super) controllers: BTreeMap<Controller, (Version, PathBuf)>,
}

impl Controller {
    const ALL: [Self; 4] = [Self::Memory, Self::Cpuset, Self::Pids, Self::Devices];

    fn name(self) -> &'static str {
        ["memory", "cpuset", "pids", "devices"][self as usize]
    }

    fn what_is_missed(self) -> &'static str {
        match self {
            Self::Memory => "memory limits are checked only by sampling",
            Self::Cpuset => "jobs are not bound to cores",
            Self::Pids => "the number of processes is not limited",
            Self::Devices => "other jobs' GPUs are not closed off",
        }
    }
}

impl Layout {
    /// This process's own cgroups. Under version 2 it may move down a level, to make them usable.
    pub fn find() -> Self {
        let facts = Process::myself().and_then(|it| Ok((it.cgroups()?.0, it.mountinfo()?.0)));
        let (groups, mounts) = facts.unwrap_or_default();
        let own = |name: Option<&str>| {
            let group = groups.iter().find(|group| match name {
                Some(name) => group.controllers.iter().any(|own| own == name),
                None => group.hierarchy == 0,
            })?;
            let mount = mounts.iter().find(|mount| match name {
                Some(name) => mount.fs_type == "cgroup" && mount.super_options.contains_key(name),
                None => mount.fs_type == "cgroup2",
            })?;
            let mut path =
                mount.mount_point.join(Path::new(&group.pathname).strip_prefix(&mount.root).ok()?);
            if path.ends_with(DAEMONS) {
                path.pop();
            }
            let lent = lent().map(|lent| mount.mount_point.join(lent));
            let path = lent.filter(|lent| lent.is_dir()).unwrap_or(path);
            let may_write = |path: &Path| access(path, AccessFlags::W_OK).is_ok();
            (may_write(&path) && may_write(&path.join("cgroup.procs"))).then_some(path)
        };
        let older = Controller::ALL.into_iter().filter_map(|it| Some((it, own(Some(it.name()))?)));
        Self::of(own(None), older, geteuid().is_root())
    }

    pub(super) fn of(
        unified: Option<PathBuf>,
        older: impl Iterator<Item = (Controller, PathBuf)>,
        is_root: bool,
    ) -> Self {
        let mut controllers: BTreeMap<_, _> =
            older.map(|(controller, path)| (controller, (Version::One, path))).collect();
        if let Some(base) = &unified {
            for controller in
                delegate(base).into_iter().chain(is_root.then_some(Controller::Devices))
            {
                controllers.entry(controller).or_insert_with(|| (Version::Two, base.clone()));
            }
        }
        Self { unified, controllers }
    }

    /// Moves this process to where its shepherds are to be, if a cgroup is lent for them.
    pub fn settle(&self) {
        let daemons = self.daemons();
        for cgroup in
            daemons.as_deref().into_iter().chain(self.older()).filter(|_| lent().is_some())
        {
            let _ = set(&cgroup.join("cgroup.procs"), "0");
        }
    }

    /// What cannot be enforced here, if anything.
    pub fn shortfall(&self) -> Option<String> {
        let missing = Controller::ALL.into_iter().filter(|it| !self.controllers.contains_key(it));
        let tracking = self.unified.is_none().then_some("jobs are followed by descent alone");
        let all = tracking.into_iter().chain(missing.map(Controller::what_is_missed)).join("; ");
        Some(all).filter(|all| !all.is_empty())
    }

    /// The same, with the path of one shepherd's cgroup in each hierarchy.
    pub fn of_shepherd(&self, home: &MomHome, id: ShepherdId) -> io::Result<Self> {
        let identity = fs::metadata(home.root())?;
        let family = format!("{FAMILY}{:x}.{:x}", identity.dev(), identity.ino());
        let memory = self.controllers.get(&Controller::Memory).map(|(_, base)| base);
        let own = |base: &PathBuf| match Some(base) == memory {
            true => base.join(&family).join(format!("torsion.{id}")),
            false => base.join(format!("torsion.{id}")),
        };
        let controllers = self.controllers.iter();
        Ok(Self {
            unified: self.unified.as_ref().map(own),
            controllers: controllers
                .map(|(&it, (version, base))| (it, (*version, own(base))))
                .collect(),
        })
    }

    pub fn unified(&self) -> Option<&Path> {
        self.unified.as_deref()
    }

    /// Where the MOM and its shepherds are, under version 2.
    pub fn daemons(&self) -> Option<PathBuf> {
        let base = self.unified.as_ref()?;
        Some(base.join(DAEMONS)).filter(|lower| lower.exists()).or_else(|| Some(base.clone()))
    }

    pub fn older(&self) -> impl Iterator<Item = &Path> {
        let older = self.controllers.values().filter(|(version, _)| *version == Version::One);
        older.map(|(_, path)| path.as_path())
    }
}

fn lent() -> Option<String> {
    Some(env::var(LENT_VARIABLE).ok()?.trim_start_matches('/').into())
}

/// Gives the children of `base` the controllers of version 2 that it has, and returns those.
fn delegate(base: &Path) -> Vec<Controller> {
    let offered = fs::read_to_string(base.join("cgroup.controllers")).unwrap_or_default();
    let is_offered = |it: &Controller| offered.split_whitespace().contains(&it.name());
    let wanted = Controller::ALL.into_iter().filter(is_offered).collect_vec();
    let enable = || pass_down(base, wanted.iter().copied());
    if wanted.is_empty() || enable().is_ok() {
        return wanted;
    }
    let daemons = base.join(DAEMONS);
    let is_lent = lent().is_some_and(|lent| base.ends_with(lent));
    let movers = if is_lent { members(base) } else { vec![Pid::from_raw(0)] };
    let take_in = |pid: &Pid| set(&daemons.join("cgroup.procs"), &pid.to_string());
    let moved = fs::create_dir_all(&daemons).and_then(|()| movers.iter().try_for_each(take_in));
    if moved.and_then(|()| enable()).is_ok() {
        return wanted;
    }
    if !is_lent {
        // The cgroup is shared with processes that are not ours to move.
        let _ = set(&base.join("cgroup.procs"), "0").and_then(|()| fs::remove_dir(daemons));
    }
    Vec::new()
}

pub(super) fn pass_down(cgroup: &Path, all: impl Iterator<Item = Controller>) -> io::Result<()> {
    let real = all.filter(|&controller| controller != Controller::Devices);
    set(&cgroup.join("cgroup.subtree_control"), &real.map(|it| format!("+{}", it.name())).join(" "))
}

pub(super) fn create(cgroup: &Path) -> io::Result<()> {
    // Another shepherd may be removing the family's cgroup, as the last in it.
    fs::create_dir_all(cgroup).or_else(|_| fs::create_dir_all(cgroup))
}

/// Removes a shepherd's cgroup, and the family's with the last.
pub fn remove(cgroup: &Path) {
    let _ = fs::remove_dir(cgroup);
    let is_family =
        |path: &&Path| path.file_name().is_some_and(|it| it.to_string_lossy().starts_with(FAMILY));
    let _ = cgroup.parent().filter(is_family).map(fs::remove_dir);
}
