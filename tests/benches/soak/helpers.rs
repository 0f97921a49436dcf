//! Killing one of the MOMs' helpers: a shepherd, its guard or errand, or the process that forks them.

use std::fs::{self, File};

use fastrand::Rng;
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use torsion_proto::{JobId, RunId, frame, wire::shepherd::Record};
use torsion_tests::{Cluster, wait_until};

use crate::leaks::{entries, has, processes};

/// Returns the job that it was at work for.
pub fn kill_one(cluster: &Cluster, rng: &mut Rng) -> Option<JobId> {
    let mut helpers = processes(cluster);
    helpers.retain(|process| has(process, "cmdline", "\0--shepherd-factory\0"));
    let helper = rng.choice(helpers)?;
    let status = fs::read_to_string(helper.join("status")).ok()?;
    let parent = status.lines().find_map(|line| line.strip_prefix("PPid:"))?.trim();
    let open = [helper.join("fd"), format!("/proc/{parent}/fd").into()];
    let mut open = open.iter().flat_map(|folder| entries(folder));
    let record =
        open.find(|it| fs::read_link(it).is_ok_and(|it| it.extension() == Some("run".as_ref())));
    // It is read once it can change no more, and by then it may have no name.
    let record = record.map(File::open);
    let pid = Pid::from_raw(helper.file_name()?.to_str()?.parse().ok()?);
    kill(pid, Signal::SIGKILL).ok()?;
    wait_until("a helper to die", || !Cluster::is_alive(pid));
    let record: Record = frame::read(&mut record?.ok()?).ok()?;
    Some(RunId::from(record.run?.id?).job)
}
