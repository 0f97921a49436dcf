//! What the MOM does about a shepherd that has exited.

use std::{ffi::OsStr, fs, path::Path, thread, time::Duration};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use torsion_proto::{
    exit_status,
    host::MomHome,
    wire::{
        node::{End, RunState},
        shepherd::Record,
    },
};

use super::{COOKIE_VARIABLE, ShepherdId, cgroup, job_files::JobFiles, output, record};

/// Returns the ended run in the shepherd's record. A run that had not ended can no longer be
/// watched or tell its exit status, so it is ended here; this blocks until it is.
pub fn collect(home: &MomHome, id: ShepherdId) -> Option<RunState> {
    let record = record::read(&id.record(home))?;
    let mut run = record.run.clone();
    if let Some(run) = run.as_mut().filter(|run| run.end.is_none()) {
        kill_survivors(&record);
        for file in &record.files {
            let _ = fs::remove_file(file);
        }
        let spooled = record.spool_names.iter().filter(|name| home.spool().join(name).exists());
        let kept = spooled
            .map(|name| format!("; output is kept in {}", output::set_aside(home, name).display()));
        let comment = format!(
            "Job lost: its node was restarted, or its shepherd was killed{}",
            kept.collect::<String>()
        );
        run.end = Some(End { exit_status: exit_status::LOST, comment, ..End::default() });
    }
    if !record.cgroup.is_empty() {
        let _ = fs::remove_dir(&record.cgroup);
    }
    run
}

pub fn erase(home: &MomHome, id: ShepherdId) {
    JobFiles::new(home, id).discard();
    for path in [id.socket(home), id.record(home)] {
        let _ = fs::remove_file(path);
    }
}

fn kill_survivors(record: &Record) {
    let cgroup = Some(Path::new(&record.cgroup)).filter(|_| !record.cgroup.is_empty());
    loop {
        let survivors = cgroup.map_or_else(|| bearers_of(&record.cookie), cgroup::members);
        if survivors.is_empty() {
            return;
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
