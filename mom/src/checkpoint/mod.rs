//! A node's side of checkpoint and restart.
//!
//! A job that CRIU may dump lives in an `enclosure`, so that its processes are one tree with pids
//! of its own. Its mounts are no part of an image: CRIU runs among them, and a restore makes them
//! afresh. Nor does CRIU open any file by name, since it would do so as root in directories that
//! the owner can rearrange; it is handed the job's `holdings`, opened with the owner's rights.
//!
//! Whatever may take long is an `errand`, so the shepherd goes on answering.

mod criu;
mod dump;
mod enclosure;
mod errand;
mod holdings;
pub mod init;
pub mod lock;
mod owner;
pub mod probe;
mod programs;
mod restore;
mod scratch;
mod script;
mod seal;
mod sockets;
pub mod store;

use std::{
    fs::File,
    io,
    path::Path,
    thread,
    time::{Duration, Instant},
};

pub use enclosure::{Enclosure, Fork, TEMPORARY_MOUNT};
pub use errand::Errand;
use nix::unistd::Pid;
pub use sockets::abort_connections;
use store::Shelf;
use torsion_proto::{
    host::MomHome,
    wire::{
        checkpoint::{Image, Method, Owner, Setup},
        shepherd::{Launch, launch::Stream},
    },
};

use crate::{shepherd::cgroup, sys::SingleThreaded};

const PATIENCE: Duration = Duration::from_secs(60);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

/// Whether its processes are to live in an enclosure.
pub fn is_enclosed(setup: Option<&Setup>) -> bool {
    setup.is_some_and(|setup| setup.obstacle.is_empty() && setup.method() == Method::Criu)
}

/// Whether it goes on from an image.
pub fn is_restored(launch: &Launch) -> bool {
    launch.checkpoints.iter().flat_map(|setup| &setup.plan).any(|plan| plan.origin.is_some())
}

type FetchDelivered<'a> = &'a dyn Fn(&Subject, &Stream) -> io::Result<Option<File>>;

/// One node's part of a run, as an errand finds it.
pub struct Subject<'a> {
    pub alone: SingleThreaded,
    pub launch: &'a Launch,
    pub setup: &'a Setup,
    pub image: Image,
    pub home: &'a MomHome,
    /// Where the job's TMPDIR really is.
    pub temporary_directory: &'a Path,
    pub cgroup: &'a Path,
    /// Forks into the job's cgroups.
    pub fork: Fork<'a>,
    pub outputs: Vec<Option<&'a File>>,
    /// Gets back from another host what earlier runs of the job delivered there.
    pub fetch_delivered: FetchDelivered<'a>,
}

impl Subject<'_> {
    pub fn as_owner<T>(&self, act: impl FnOnce() -> anyhow::Result<T>) -> anyhow::Result<T> {
        owner::act_as(&self.owner(), act)
    }

    fn owner(&self) -> Owner {
        let Launch { gid, groups, .. } = self.launch;
        Owner { uid: self.launch.team().uid, gid: *gid, groups: groups.clone() }
    }

    fn shelf(&self) -> Shelf {
        Shelf::new(self.setup, self.launch.team(), self.image, self.owner())
    }

    fn members(&self) -> Vec<Pid> {
        cgroup::members(self.cgroup)
    }
}

/// For an errand. `complaint` says what is wrong if it never holds.
fn wait_until(complaint: &str, mut holds: impl FnMut() -> bool) -> anyhow::Result<()> {
    let began = Instant::now();
    while !holds() {
        anyhow::ensure!(began.elapsed() < PATIENCE, "{complaint}");
        thread::sleep((began.elapsed() / 4).max(Duration::from_micros(200)).min(LONGEST_PAUSE));
    }
    Ok(())
}
