//! A child of the shepherd that does one slow thing, and leaves its result in memory.

use std::{
    fs::File,
    io::{self, Read, Seek, Write},
    process::ExitStatus,
};

use anyhow::{Result, bail};
use nix::{
    sys::{
        memfd::{MFdFlags, memfd_create},
        prctl,
        signal::{SigSet, Signal},
        stat::{Mode, umask},
    },
    unistd::{ForkResult, Pid},
};
use prost::Message;

use crate::sys::{self, SingleThreaded};

pub struct Errand {
    pub pid: Pid,
    pub status: Option<ExitStatus>,
    result: File,
}

impl Errand {
    pub fn start<M: Message>(
        alone: SingleThreaded,
        work: impl FnOnce() -> Result<M>,
    ) -> io::Result<Self> {
        let mut result = File::from(memfd_create(c"errand", MFdFlags::MFD_CLOEXEC)?);
        if let ForkResult::Parent { child } = alone.fork()? {
            return Ok(Self { pid: child, status: None, result });
        }
        // It holds the shepherd's socket, which would hide the shepherd's death from the MOM.
        let _ = prctl::set_pdeathsig(Signal::SIGKILL);
        umask(Mode::from_bits_truncate(0o077));
        sys::set_ignored(Signal::SIGPIPE, true);
        let outcome = SigSet::empty().thread_set_mask().map_err(Into::into).and_then(|()| work());
        let written = match &outcome {
            Ok(message) => result.write_all(&message.encode_to_vec()),
            Err(error) => write!(result, "{error:#}"),
        };
        sys::exit_now((outcome.is_err() || written.is_err()).into())
    }

    /// Once it has exited. An error is the reason, in one line.
    pub fn outcome<M: Message + Default>(mut self) -> Result<M> {
        let mut bytes = Vec::new();
        self.result.rewind().and_then(|()| self.result.read_to_end(&mut bytes))?;
        match self.status {
            Some(status) if status.success() => Ok(M::decode(&*bytes)?),
            Some(status) if bytes.is_empty() => bail!("its helper ended with {status}"),
            _ => bail!(String::from_utf8_lossy(&bytes).replace(char::is_control, " ")),
        }
    }
}
