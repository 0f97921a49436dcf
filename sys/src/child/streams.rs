//! A job's standard output and error, which are opened with its owner's rights.

use std::{
    ffi::CString,
    os::fd::{AsFd, OwnedFd},
};

use nix::libc::{STDERR_FILENO, STDOUT_FILENO};
use rustix::fs::{MemfdFlags, Mode, OFlags, fcntl_setfl, memfd_create, open};

use super::{Fault, Voice, raw};

pub enum Destination {
    Path(CString),
    Spool(OwnedFd),
}

pub struct Streams {
    /// The output's, then the errors' unless the two are joined. An interactive job has none.
    pub destinations: Vec<Destination>,
    pub starts_afresh: bool,
}

impl Streams {
    /// Exits if a file cannot be opened.
    pub fn connect(&self, voice: &Voice) -> Result<(), Fault<'_>> {
        if self.destinations.is_empty() {
            // Its first process shows what it finds there, once qsub has come.
            let log = memfd_create(c"log", MemfdFlags::CLOEXEC)?;
            raw::connect(log.as_fd(), STDOUT_FILENO)?;
            return Ok(raw::connect(log.as_fd(), STDERR_FILENO)?);
        }
        let start = if self.starts_afresh { OFlags::TRUNC } else { OFlags::empty() };
        // Without NONBLOCK, a FIFO with no reader would keep the job from ever starting.
        let flags = (OFlags::WRONLY | OFlags::CREATE | OFlags::APPEND | start)
            | (OFlags::NOCTTY | OFlags::NONBLOCK | OFlags::CLOEXEC);
        let mut opened = [None, None];
        for (stream, (destination, place)) in self.destinations.iter().zip(&mut opened).enumerate()
        {
            if let Destination::Path(path) = destination {
                let file = open(path.as_c_str(), flags, Mode::from_bits_truncate(0o666));
                let file = file.unwrap_or_else(|_| voice.cannot_open(stream));
                fcntl_setfl(&*place.insert(file), OFlags::APPEND)?;
            }
        }
        voice.opened(opened.iter().flatten().map(AsFd::as_fd));
        for (stream, place) in [(STDOUT_FILENO, 0), (STDERR_FILENO, self.destinations.len() - 1)] {
            match (self.destinations.get(place), opened.get(place)) {
                (Some(Destination::Spool(file)), _) | (_, Some(Some(file))) => {
                    raw::connect(file.as_fd(), stream)?
                }
                _ => return Err(rustix::io::Errno::INVAL.into()),
            }
        }
        Ok(())
    }
}
