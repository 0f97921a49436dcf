//! What the MOM does about a shepherd that has exited.

use std::{
    ffi::OsStr,
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use itertools::Itertools;
use nix::{
    sys::signal::{Signal, kill},
    unistd::{Pid, geteuid},
};
use rustix::thread::{Gid, Uid, set_thread_groups, set_thread_res_gid, set_thread_res_uid};
use torsion_proto::{
    RunId, exit_status,
    host::{MomHome, serving::patiently},
    task::COOKIE_VARIABLE,
    wire::{
        node::{End, RunState},
        shepherd::{Record, Team},
    },
};

use super::{
    ShepherdId,
    cgroup::{self, Layout},
    job_files::JobFiles,
    output, record,
    scratch::{self, Shared},
};
use crate::checkpoint::lock;

/// After this, processes that do not die are worth a word in the log.
const SLOW_DEATH: Duration = Duration::from_secs(2);

/// Returns the ended run in the shepherd's record. A run that had not ended can no longer be
/// watched or tell its exit status, so it is ended here; this blocks until it is. After an error,
/// nothing says whether it had a run, but none is at work in its cgroups.
pub fn collect(home: &MomHome, id: ShepherdId) -> Result<Option<RunState>> {
    let path = id.record(home);
    let record = patiently(|| Ok(record::read(&path)?)).inspect_err(|_| {
        let blank = Layout::find().of_shepherd(home, id).map(|own| record::blank(&own));
        blank.iter().filter(|blank| cgroups(blank).next().is_some()).for_each(kill_survivors);
        blank.iter().flat_map(cgroups).for_each(cgroup::remove);
    });
    let record = record.with_context(|| format!("cannot read {}", path.display()))?;
    let mut run = record.run.clone();
    if let Some(run) = run.as_mut().filter(|run| run.end.is_none()) {
        run.end = Some(end(&record, home, id));
    }
    scratch::remove_spare(&record.temporary_directory, id);
    cgroups(&record).for_each(cgroup::remove);
    Ok(run)
}

fn end(record: &Record, home: &MomHome, id: ShepherdId) -> End {
    kill_survivors(record);
    if record.is_enclosed
        && let Err(error) = lock::remove(id)
    {
        tracing::error!("cannot remove a job's network lock: {error:#}");
    }
    sweep(record, home);
    for file in &record.files {
        let _ = fs::remove_file(file);
    }
    let mut comment =
        "A node of the job was restarted, or its shepherd there was killed".to_owned();
    for name in record.spool_names.iter().filter(|name| home.spool().join(name).exists()) {
        comment += &format!("; output is kept in {}", output::set_aside(home, name).display());
    }
    if !record.unstaged.is_empty() {
        let paths = record.unstaged.join(", ");
        comment += &format!("; what was still to be staged out is kept, starting with {paths}");
    }
    let exit_status = record.exit_status.unwrap_or(exit_status::LOST);
    End { exit_status, comment, has_yielded: record.has_yielded, ..End::default() }
}

/// The run of a shepherd that does not answer, unless it has ended: that one may have been told to
/// forget it, and been given the next.
pub fn peek(home: &MomHome, id: ShepherdId) -> Option<RunState> {
    record::read(&id.record(home)).ok()?.run.filter(|run| run.end.is_none())
}

/// The id and owner of each job that is at work here.
pub fn running(home: &MomHome) -> Vec<(String, u32)> {
    let paths = fs::read_dir(home.shepherds()).into_iter().flatten().flatten().map(|it| it.path());
    let job = |path: PathBuf| {
        let id = ShepherdId::from_file_name(path.file_name()?.to_str()?)?;
        let record = record::read(Some(&path).filter(|&path| *path == id.record(home))?).ok()?;
        record.run.as_ref().filter(|run| run.end.is_none())?;
        Some((node_file(&record, home)?.file_name()?.to_str()?.into(), record.uid))
    };
    paths.filter_map(job).collect()
}

/// It is named after the job, and written as that begins.
fn node_file<'a>(record: &'a Record, home: &MomHome) -> Option<&'a Path> {
    record.files.iter().map(Path::new).find(|file| file.starts_with(home.aux()))
}

/// Of a sister's part that is over.
pub fn team_of(home: &MomHome, id: ShepherdId) -> Option<(RunId, Team)> {
    let record = record::read(&id.record(home)).ok()?;
    Some((record.run?.id?.into(), record.team?))
}

pub fn erase(home: &MomHome, id: ShepherdId) {
    JobFiles::new(home, id).discard();
    for path in [id.socket(home), id.record(home)] {
        let _ = fs::remove_file(path);
    }
}

/// That of version 2 first.
fn cgroups(record: &Record) -> impl Iterator<Item = &Path> {
    let all = [&record.cgroup].into_iter().chain(&record.older_cgroups);
    all.filter(|path| !path.is_empty()).map(Path::new)
}

fn sweep(record: &Record, home: &MomHome) {
    let path = Path::new(&record.temporary_directory);
    let written = node_file(record, home).and_then(|file| fs::metadata(file).ok());
    let shared = written
        .map(|it| Shared::abandoned(record.uid, it.mtime(), &record.temporary_directory, home));
    let shared = shared.unwrap_or_default();
    let as_owner = || {
        if geteuid().is_root() {
            let (uid, gid) = (Uid::from_raw(record.uid), Gid::from_raw(record.gid));
            set_thread_groups(&[])?;
            set_thread_res_gid(gid, gid, gid)?;
            // Its real id stays, so that the owner cannot signal the MOM through this thread.
            set_thread_res_uid(Uid::ROOT, uid, Uid::ROOT)?;
        }
        shared.remove();
        if record.has_results { Ok(()) } else { scratch::remove_tree(path) }
    };
    if !scratch::remove_if_empty(path) || !shared.is_empty() {
        // On a thread of its own, whose rights end with it.
        thread::scope(|scope| drop(thread::Builder::new().spawn_scoped(scope, as_owner)));
        scratch::remove_if_empty(path);
    }
}

pub(super) fn kill_survivors(record: &Record) {
    let (cgroup, mut warn_at) = (cgroups(record).next(), Some(Instant::now() + SLOW_DEATH));
    loop {
        let survivors = cgroup.map_or_else(|| bearers_of(&record.cookie), cgroup::members);
        if survivors.is_empty() {
            return;
        }
        if warn_at.take_if(|moment| *moment <= Instant::now()).is_some() {
            let pids = survivors.iter().join(", ");
            tracing::warn!("a job's processes outlast SIGKILL, and keep its cores: {pids}");
        }
        cgroup.map(cgroup::kill);
        for pid in survivors {
            let _ = kill(pid, Signal::SIGKILL);
        }
        thread::sleep(Duration::from_millis(10));
    }
}

fn bearers_of(cookie: &str) -> Vec<Pid> {
    let bearers =
        procfs::process::all_processes().into_iter().flatten().flatten().filter(|process| {
            process.environ().is_ok_and(|all| {
                all.get(OsStr::new(COOKIE_VARIABLE)).is_some_and(|own| own == cookie)
            })
        });
    bearers.map(|process| Pid::from_raw(process.pid)).collect()
}
