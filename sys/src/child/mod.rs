//! What a shepherd's child does on its way to being the job's owner, and the job.
//!
//! The child may be running in the shepherd's own memory: see `Lender`. So all that it needs is
//! made ready before, and nothing that it calls allocates, takes a lock or touches `errno`.

mod entrance;
mod lender;
mod owner;
mod raw;
mod streams;
mod words;

use std::{
    ffi::CStr,
    fmt::{self, Display},
    io::Write,
};

pub use entrance::{Entrance, Program, Shell};
pub use lender::Lender;
use nix::errno::Errno;
pub use owner::{Limits, Owner};
pub use raw::Strings;
pub use streams::{Destination, Streams};
pub use words::{Ear, Voice, Word};

/// Why a child gets no further.
#[derive(Debug, Clone, Copy)]
pub enum Fault<'a> {
    Call(Errno),
    Root(&'a CStr, Errno),
    Directory(&'a CStr, Errno),
    Shell(&'a CStr, Errno),
}

impl From<rustix::io::Errno> for Fault<'_> {
    fn from(error: rustix::io::Errno) -> Self {
        Self::Call(errno(error))
    }
}

impl From<Fault<'_>> for std::io::Error {
    fn from(fault: Fault) -> Self {
        Self::other(fault.to_string())
    }
}

impl Display for Fault<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (before, path, after, error) = match *self {
            Self::Call(error) => return f.write_str(error.desc()),
            Self::Root(path, error) => ("cannot make ", path, " its root", error),
            Self::Directory(path, error) => ("cannot change to directory ", path, "", error),
            Self::Shell(path, error) => ("exec of shell '", path, "' failed", error),
        };
        write!(f, "{before}{}{after}: {}", path.to_str().unwrap_or_default(), error.desc())
    }
}

fn errno(error: rustix::io::Errno) -> Errno {
    Errno::from_raw(error.raw_os_error())
}

/// No message of a child's is longer.
const MESSAGE_BYTES: usize = 4096;

/// Hands `send` as much of the message as fits.
fn with_text(message: fmt::Arguments, send: impl FnOnce(&[u8])) {
    let mut buffer = [0; MESSAGE_BYTES];
    let mut rest = &mut buffer[..];
    let _ = rest.write_fmt(message);
    let length = MESSAGE_BYTES - rest.len();
    send(&buffer[..length])
}
