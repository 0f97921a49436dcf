//! The process that forks shepherds. It is small and has one thread, so a fork of it is cheap and
//! safe, which a fork of the MOM would not be.

use std::{
    fs::File,
    io::{Read, Write},
    os::{fd::AsFd, unix::net::UnixStream},
};

use anyhow::{Context, Result};
use nix::{
    sys::{
        prctl,
        signal::{SigSet, Signal},
    },
    unistd::{self, ForkResult},
};
use torsion_proto::host::{MomHome, socket};

use super::{ShepherdId, cgroup::Layout};
use crate::sys::{self, SingleThreaded};

/// The MOM starts its own binary again with this flag, and a socket as standard input. On that it
/// sends the id for each new shepherd, and gets back one byte: 0, or an error number.
pub const FLAG: &str = "shepherd-factory";

pub fn run(home: &MomHome) -> Result<()> {
    let alone = SingleThreaded::check().context("the shepherd factory must have one thread")?;
    sys::close_inherited_descriptors(alone);
    let mut mom = UnixStream::from(std::io::stdin().as_fd().try_clone_to_owned()?);
    unistd::dup2_stdin(File::open("/dev/null")?)?;
    unistd::setsid()?;
    unistd::chdir("/")?;
    // Health checkers take processes that do not descend from this name for strays.
    prctl::set_name(c"pbs_mom")?;
    // Blocked rather than ignored, since a job would inherit that; so `pkill pbs_mom` harms no job.
    SigSet::all().thread_set_mask()?;
    Signal::iterator().for_each(|signal| sys::set_ignored(signal, signal == Signal::SIGCHLD));
    let cgroups = Layout::find();
    cgroups.settle();

    let mut id = [0; 8];
    while mom.read_exact(&mut id).is_ok() {
        let id = ShepherdId(u64::from_be_bytes(id));
        let forked =
            socket::listen(&id.socket(home)).and_then(|listener| Ok((listener, alone.fork()?)));
        let error_number = match forked {
            Ok((listener, ForkResult::Child)) => {
                drop(mom);
                sys::exit_now(super::run(alone, home, id, listener, &cgroups).is_err().into());
            }
            Ok((_, ForkResult::Parent { .. })) => 0,
            Err(error) => error.raw_os_error().unwrap_or(nix::libc::EINVAL) as u8,
        };
        mom.write_all(&[error_number])?;
    }
    Ok(())
}
