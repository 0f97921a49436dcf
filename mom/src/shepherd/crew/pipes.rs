//! A pair of pipes for tasks' output and errors, read without ever blocking.

use std::{
    fs::File,
    io::{self, Read},
    os::{
        fd::{AsFd, BorrowedFd},
        unix::fs::MetadataExt,
    },
};

use bytes::Bytes;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use torsion_proto::wire::shepherd::Launch;

use crate::shepherd::output::give_to_owner;

/// More than a pipe holds, so that a read ends between two writes and splits no line.
const READ_BYTES: u64 = 1 << 20;

/// Each is `None` once nothing more can come.
pub struct Readers([Option<File>; 2]);

/// Returns the ends to read, and those to write.
pub fn open(launch: &Launch) -> io::Result<(Readers, [File; 2])> {
    let pipe = || -> io::Result<(File, File)> {
        let (reader, writer) = nix::unistd::pipe2(OFlag::O_CLOEXEC)?;
        fcntl(&reader, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        let writer = File::from(writer);
        // Or the task could not open /dev/stdout.
        give_to_owner(&writer, launch)?;
        Ok((reader.into(), writer))
    };
    let (output, error) = (pipe()?, pipe()?);
    Ok((Readers([Some(output.0), Some(error.0)]), [output.1, error.1]))
}

impl Readers {
    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.0.iter().flatten().map(AsFd::as_fd)
    }

    /// 0 for one that is closed.
    pub fn inodes(&self) -> Vec<u64> {
        let inode = |pipe: &Option<File>| Some(pipe.as_ref()?.metadata().ok()?.ino());
        self.0.iter().map(|pipe| inode(pipe).unwrap_or(0)).collect()
    }

    /// What is waiting in each.
    pub fn drain(&mut self) -> [Option<Bytes>; 2] {
        self.0.each_mut().map(|pipe| {
            let mut bytes = Vec::new();
            // It stops with an error when the pipe is empty, and keeps what it has read.
            if pipe
                .as_mut()?
                .take(READ_BYTES)
                .read_to_end(&mut bytes)
                .is_ok_and(|read| (read as u64) < READ_BYTES)
            {
                *pipe = None;
            }
            (!bytes.is_empty()).then(|| bytes.into())
        })
    }
}
