//! What a hook or a copy prints. It is caught in memory, so that a hook that runs as root never
//! holds a file that the job's owner chose.

use std::{fs::File, io, os::unix::fs::FileExt};

use nix::{
    sys::memfd::{MFdFlags, memfd_create},
    unistd,
};

/// How much of its end is looked at for a complaint.
const TAIL: u64 = 400;

pub struct Log {
    output: File,
    /// Not set if errors go with the output.
    error: Option<File>,
}

impl Log {
    pub fn new(is_joined: bool) -> io::Result<Self> {
        let file = || memfd_create(c"log", MFdFlags::MFD_CLOEXEC).map(File::from);
        Ok(Self { output: file()?, error: (!is_joined).then(file).transpose()? })
    }

    /// Makes it this process's standard output and error.
    pub fn connect(&self) -> nix::Result<()> {
        unistd::dup2_stdout(&self.output)?;
        unistd::dup2_stderr(self.error.as_ref().unwrap_or(&self.output))
    }

    /// Gives `write` all of it, piece by piece, with whether that is of the errors.
    pub fn replay(&self, mut write: impl FnMut(bool, &[u8])) {
        let mut buffer = vec![0; 1 << 16];
        for (is_error, file) in [false, true].into_iter().zip(self.files()) {
            let (mut position, end) = (0, length(file));
            while position < end
                && let Ok(read @ 1..) = file.read_at(&mut buffer, position)
            {
                write(is_error, &buffer[..read]);
                position += read as u64;
            }
        }
    }

    /// To this process's standard output and error.
    pub fn print(&self) {
        self.replay(|is_error, bytes| {
            let _ = match is_error {
                true => unistd::write(io::stderr(), bytes),
                false => unistd::write(io::stdout(), bytes),
            };
        });
    }

    /// The last line of its errors, or else of its output.
    pub fn last_line(&self) -> Option<String> {
        self.files().rev().find_map(|file| {
            let mut tail = [0; TAIL as usize];
            let read = file.read_at(&mut tail, length(file).saturating_sub(TAIL)).ok()?;
            let text = String::from_utf8_lossy(&tail[..read]);
            Some(text.trim().lines().last()?.replace(char::is_control, " "))
        })
    }

    fn files(&self) -> impl DoubleEndedIterator<Item = &File> {
        [&self.output].into_iter().chain(&self.error)
    }
}

fn length(file: &File) -> u64 {
    file.metadata().map_or(0, |metadata| metadata.len())
}
