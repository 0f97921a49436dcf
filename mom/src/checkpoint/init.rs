//! The first process of an enclosure. It is the parent of the job's script and tasks, and tells
//! the shepherd of their ends on its standard output, which a restore connects to the new one.

use std::{
    io,
    os::unix::process::CommandExt,
    process::{Command, Stdio},
};

use anyhow::{Context, Result};
use nix::{
    sys::{
        prctl,
        signal::{SigSet, Signal},
        wait::{WaitPidFlag, waitpid},
    },
    unistd::{self, Pid},
};

use crate::sys::{self, Exited, SingleThreaded};

pub const FLAG: &str = "job-init";

/// A pid, and a status as Torque gives it.
pub const REPORT_BYTES: usize = 8;

/// Running the binary again leaves behind the shepherd's memory, which knows of other jobs.
pub(super) fn exec(reports: io::PipeWriter) -> io::Error {
    Command::new("/proc/self/exe")
        .arg0("pbs_mom")
        .arg(format!("--{FLAG}"))
        .env_clear()
        // CRIU makes a directory there for a moment, always under one name.
        .current_dir(super::enclosure::SHARED_MEMORY)
        .stdin(Stdio::null())
        .stdout(reports)
        .stderr(Stdio::null())
        .exec()
}

/// Exits once it has had SIGTERM and has no children; that is the end of the enclosure.
pub fn run() -> Result<()> {
    sys::close_inherited_descriptors(SingleThreaded::check().context("init has threads")?);
    prctl::set_name(c"pbs_mom")?;
    let awaited: SigSet = [Signal::SIGCHLD, Signal::SIGTERM].into_iter().collect();
    awaited.thread_block()?;
    let mut is_ending = false;
    loop {
        match sys::peek_at_exit() {
            Exited::Child { pid, status } => {
                // Before it is reaped, so that every task in an image is reported or in the tree.
                let report = [pid.as_raw().to_ne_bytes(), status.to_ne_bytes()];
                unistd::write(io::stdout(), report.as_flattened())?;
                // The status of a real-time signal is an error to this call, which still reaps.
                let _ = waitpid(pid, Some(WaitPidFlag::__WALL));
            }
            Exited::NoneLeft if is_ending => return Ok(()),
            _ => is_ending |= awaited.wait() == Ok(Signal::SIGTERM),
        }
    }
}

pub(super) fn read_report([a, b, c, d, e, f, g, h]: [u8; REPORT_BYTES]) -> (Pid, i32) {
    (Pid::from_raw(i32::from_ne_bytes([a, b, c, d])), i32::from_ne_bytes([e, f, g, h]))
}
