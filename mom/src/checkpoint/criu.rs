//! CRIU's command line, its log, and the one of its files that we look into.

use std::{
    fs,
    os::fd::{AsRawFd, BorrowedFd},
    path::Path,
    process::{Command, Stdio},
};

use anyhow::{Context, Result, anyhow, ensure};
use bytes::{Buf, Bytes};
use nix::{
    libc,
    unistd::{Pid, dup},
};
use prost::Message;

use super::{Subject, programs};
use crate::shepherd::cgroup::{self, Layout};

const LOG: &str = "criu.log";
const PID_FILE: &str = "init.pid";
/// The shepherd sees to the network lock and the cgroups.
const OPTIONS: [&str; 6] = [
    "--no-default-config",
    "--manage-cgroups=ignore",
    "--network-lock=skip",
    "--tcp-established",
    "--file-locks",
    "-v2",
];
/// CRIU runs this at each stage of a restore. Just before it lets the processes go, this takes CRIU
/// out of their cgroup and freezes that. Leaving them stopped would take a SIGCONT that they notice.
const FREEZING_HOOK: &str = r#"#!/bin/sh -e
[ "$CRTOOLS_SCRIPT_ACTION" = pre-resume ] || exit 0
for pid in $(cat "$JOB_CGROUP/cgroup.procs"); do
    if [ "/proc/$pid/ns/pid" -ef /proc/$$/ns/pid ]; then echo "$pid" >"$OWN_CGROUP/cgroup.procs"; fi
done
echo 1 >"$JOB_CGROUP/cgroup.freeze"
"#;

pub fn file_key(mount: u64, inode: u64) -> String {
    format!("file[{mount:x}:{inode:x}]")
}

pub fn pipe_key(inode: u64) -> String {
    format!("pipe:[{inode}]")
}

/// Leaves the job as it was, frozen. `keys` name the files that a restore will hand over.
pub fn dump<'a>(
    subject: &Subject,
    init: Pid,
    part: &Path,
    keys: impl Iterator<Item = &'a String>,
) -> Result<()> {
    let mut criu = command(subject, "dump", part);
    criu.args(["--leave-running", "--timeout=60", "--tree", &init.to_string(), "--freeze-cgroup"]);
    criu.arg(subject.cgroup).args(keys.map(|key| format!("--external={key}")));
    programs::run(&mut criu).map_err(|error| explain(error, part))?;
    fs::remove_file(part.join(LOG))?;
    review_files(&part.join("files.img"))
}

/// Leaves the job frozen, and returns the pid of its init.
pub fn restore(subject: &Subject, part: &Path, handed: &[(String, BorrowedFd)]) -> Result<Pid> {
    // The part itself is only read, so a restore that fails cannot harm it.
    let work = subject.shelf().work_directory()?;
    let mut criu = command(subject, "restore", part);
    let hook = programs::memory_file(FREEZING_HOOK)?;
    criu.arg(format!("--action-script=/proc/{}/fd/{}", Pid::this(), hook.as_raw_fd()));
    criu.env("JOB_CGROUP", subject.cgroup);
    criu.env("OWN_CGROUP", Layout::find().daemons().context("the MOM has no cgroup")?);
    criu.args(["--restore-detached", "--skip-file-rwx-check", "--work-dir"]);
    criu.arg(&work).arg("--pidfile").arg(work.join(PID_FILE));
    // It closes each as it takes it, so two keys cannot share one. These copies are inherited.
    let copies =
        handed.iter().map(|(_, descriptor)| dup(descriptor)).collect::<Result<Vec<_>, _>>()?;
    for ((key, _), copy) in handed.iter().zip(&copies) {
        criu.arg(format!("--inherit-fd=fd[{}]:{key}", copy.as_raw_fd()));
    }
    programs::run_in(subject.fork, &mut criu).map_err(|error| explain(error, &work))?;
    ensure!(cgroup::is_told_to_freeze(subject.cgroup), "it could not be kept frozen");
    Ok(Pid::from_raw(fs::read_to_string(work.join(PID_FILE))?.trim().parse()?))
}

fn command(subject: &Subject, action: &str, part: &Path) -> Command {
    let mut criu = Command::new(&subject.setup.program);
    criu.arg(action).args(OPTIONS).args(["--log-file", LOG, "--images-dir"]).arg(part);
    criu.stdout(Stdio::null());
    criu
}

/// The first errors in the log are the cause, and the rest follow from them.
fn explain(error: anyhow::Error, directory: &Path) -> anyhow::Error {
    let log = fs::read(directory.join(LOG)).unwrap_or_default();
    let log = String::from_utf8_lossy(&log);
    let errors =
        log.lines().filter_map(|line| Some(line.split_once("Error (")?.1.split_once("): ")?.1));
    // It says this, and goes on, wherever root may not raise its limits.
    let complaint = programs::complaint(errors.filter(|line| !line.contains("RLIMIT_NOFILE")));
    if complaint.is_empty() { error } else { anyhow!("criu failed{complaint}") }
}

/// An item of `files.img`, as far as it is about a file with a name.
#[derive(Message)]
struct Entry {
    #[prost(int32, required, tag = "1")]
    kind: i32,
    #[prost(uint32, required, tag = "2")]
    id: u32,
    #[prost(message, optional, tag = "3")]
    file: Option<NamedFile>,
}

#[derive(Message)]
struct NamedFile {
    #[prost(uint32, required, tag = "1")]
    id: u32,
    #[prost(uint32, required, tag = "2")]
    flags: u32,
    #[prost(uint64, required, tag = "3")]
    position: u64,
    #[prost(bytes = "bytes", required, tag = "5")]
    signal_owner: Bytes,
    #[prost(bytes = "bytes", required, tag = "6")]
    name: Bytes,
    #[prost(uint64, optional, tag = "8")]
    size: Option<u64>,
    #[prost(bool, optional, tag = "9")]
    is_handed_over: Option<bool>,
    #[prost(uint32, optional, tag = "10")]
    mode: Option<u32>,
    #[prost(uint32, repeated, packed = "false", tag = "11")]
    build_id: Vec<u32>,
}

/// Makes sure that a restore opens nothing by name but terminals. What it is handed it opens again
/// through a link in /proc, so O_NOFOLLOW, which has long done its work, has to go.
fn review_files(path: &Path) -> Result<()> {
    const MAGIC_BYTES: usize = 8;
    let mut rest = Bytes::from(fs::read(path)?);
    let mut reviewed = take(&mut rest, MAGIC_BYTES)?.to_vec();
    while !rest.is_empty() {
        let length = rest.try_get_u32_ne()?;
        let mut item = take(&mut rest, length as usize)?;
        let mut entry = Entry::decode(item.clone())?;
        if let Some(file) = &mut entry.file {
            let name = String::from_utf8_lossy(&file.name);
            let is_terminal =
                name.starts_with("/dev/pts/") || ["/dev/ptmx", "/dev/tty"].contains(&&*name);
            ensure!(
                file.is_handed_over() || is_terminal,
                "it holds {name}, which cannot be restored"
            );
            if file.is_handed_over() && file.flags & libc::O_NOFOLLOW as u32 != 0 {
                file.flags &= !libc::O_NOFOLLOW as u32;
                item = entry.encode_to_vec().into();
            }
        }
        reviewed.extend((item.len() as u32).to_ne_bytes());
        reviewed.extend(item);
    }
    Ok(fs::write(path, reviewed)?)
}

fn take(bytes: &mut Bytes, length: usize) -> Result<Bytes> {
    (length <= bytes.len()).then(|| bytes.split_to(length)).context("files.img is cut short")
}
