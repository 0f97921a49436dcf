//! A job that holds a lease is queued again when its node falls silent, so it must not outlive its
//! shepherd even if no MOM is there to end it. A guard waits for the shepherd to die, and then kills
//! the job. It is not called `pbs_mom`, so whatever kills all of those by name spares it.

use std::{
    ffi::CString,
    fs::File,
    io::{self, PipeWriter},
    os::{fd::AsFd, unix::process::CommandExt},
    path::Path,
    process::{Command, ExitCode},
};

use nix::{
    poll::{PollFd, PollFlags, PollTimeout, poll},
    sys::{
        prctl,
        signal::SigSet,
        wait::{WaitStatus, waitpid},
    },
    unistd::ForkResult,
};
use torsion_proto::{frame, wire::shepherd::Record};

use super::remains;
use crate::sys::{self, SingleThreaded};

/// The name under which the binary is a guard. Its standard input is a pipe that only the shepherd
/// holds open, and its standard output is the shepherd's record, to be read.
pub const NAME: &str = "torsion-guard";

/// It serves all of the shepherd's later jobs too.
pub struct Guard(PipeWriter);

impl Guard {
    pub fn post(alone: SingleThreaded, record: &Path) -> io::Result<Self> {
        let (watched, lifeline) = io::pipe()?;
        // This very binary, even if an upgrade has replaced the file.
        let mut command = Command::new("/proc/self/exe");
        command.arg0(NAME).env_clear().process_group(0).stdin(watched).stdout(File::open(record)?);
        // By way of a parent that exits, since every child of the shepherd's is taken for the job's.
        prctl::set_child_subreaper(false)?;
        let ended = alone.fork().and_then(|forked| match forked {
            ForkResult::Child => sys::exit_now(command.spawn().is_err().into()),
            ForkResult::Parent { child } => waitpid(child, None),
        });
        prctl::set_child_subreaper(true)?;
        match ended? {
            WaitStatus::Exited(_, 0) => Ok(Self(lifeline)),
            _ => Err(io::Error::other("cannot start the process that guards its lease")),
        }
    }

    pub fn is_alive(&self) -> bool {
        // A pipe with no reader shows an error.
        poll(&mut [PollFd::new(self.0.as_fd(), PollFlags::empty())], PollTimeout::ZERO) == Ok(0)
    }
}

/// All else that the shepherd has left is for a MOM to clear away.
pub fn run() -> ExitCode {
    let _ = CString::new(NAME).map(|name| prctl::set_name(&name));
    let _ = SigSet::all().thread_set_mask();
    let _ = io::copy(&mut io::stdin(), &mut io::sink());
    let record = io::stdout().as_fd().try_clone_to_owned().map(File::from);
    if let Ok(record) = record.and_then(|mut file| frame::read::<Record>(&mut file))
        && record.run.as_ref().is_some_and(|run| run.end.is_none())
    {
        remains::kill_survivors(&record);
    }
    ExitCode::SUCCESS
}
