//! The signals that a command takes on behalf of its tasks.

use std::os::fd::{AsFd, BorrowedFd};

use nix::sys::{
    signal::{SigSet, Signal},
    signalfd::{SfdFlags, SignalFd},
};

use crate::commands::shared::console::{Outcome, Stop};

const ENDING: [Signal; 4] = [Signal::SIGHUP, Signal::SIGINT, Signal::SIGQUIT, Signal::SIGTERM];
const USERS_OWN: [Signal; 2] = [Signal::SIGUSR1, Signal::SIGUSR2];

pub struct Signals(SignalFd);

impl Signals {
    /// Leaves alone those that are ignored, as under `nohup`.
    pub fn catch() -> Outcome<Self> {
        let status = procfs::process::Process::myself().and_then(|process| process.status());
        let ignored = status.map_or(0, |status| status.sigign);
        let wanted = ENDING.into_iter().chain(USERS_OWN);
        let set: SigSet =
            wanted.filter(|&signal| ignored & 1 << (signal as i32 - 1) == 0).collect();
        let flags = SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC;
        let caught = set.thread_block().and_then(|()| SignalFd::with_flags(&set, flags));
        caught.map(Self).map_err(|error| Stop::local(format_args!("cannot catch signals: {error}")))
    }

    /// Can be read while `take` has something.
    pub fn arrival(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }

    pub fn take(&self) -> Option<Signal> {
        Signal::try_from(self.0.read_signal().ok()??.ssi_signo as i32).ok()
    }
}

pub fn asks_to_end(signal: Signal) -> bool {
    ENDING.contains(&signal)
}

/// What a shell reports for a command that this signal ended.
pub fn exit_code(signal: i32) -> u8 {
    signal.saturating_add(128).try_into().unwrap_or(u8::MAX)
}
