//! Bringing one node's part of an image back to life.

use std::{
    os::fd::{AsFd, BorrowedFd},
    path::Path,
};

use anyhow::{Result, ensure};
use nix::unistd::Pid;
use torsion_proto::{host, wire::checkpoint::Part};

use super::{
    Subject, criu,
    enclosure::{self, View},
    holdings, lock, scratch,
};

impl Subject<'_> {
    /// Does all that must be done on every node before any is restored.
    pub fn fetch(&self, shepherd: impl std::fmt::Display) -> Result<Part> {
        let part = self.shelf().fetch()?;
        let method = part.method().as_str_name().to_lowercase();
        ensure!(
            part.method == self.setup.method,
            "it was taken by {method}, which is not used here"
        );
        if let Some(network) = &part.network {
            lock::clear_ports(network)?;
            if !network.connections.is_empty() {
                lock::set(shepherd, network)?;
            }
        }
        Ok(part)
    }

    /// `pipes` take the places of those with these inodes. Returns the pid of init, and leaves the
    /// job frozen.
    pub fn restore(&self, part: &Part, pipes: &[(u64, BorrowedFd)]) -> Result<Pid> {
        let restored = self.revive(part, pipes, &self.shelf().readable());
        self.shelf().tidy();
        restored
    }

    fn revive(&self, part: &Part, pipes: &[(u64, BorrowedFd)], directory: &Path) -> Result<Pid> {
        host::raise_open_file_limit()?;
        let (home, temporary_directory) = (self.home.root(), self.temporary_directory);
        View { uid: part.uid, home, known_home: Path::new(&part.home), temporary_directory }
            .enter()?;
        scratch::unpack(self, directory)?;
        let files = holdings::gather(self, &part.files, directory)?;
        let files = part
            .files
            .iter()
            .zip(&files)
            .flat_map(|(held, file)| held.keys.iter().map(|key| (key.clone(), file.as_fd())));
        let pipes = pipes.iter().map(|&(inode, pipe)| (criu::pipe_key(inode), pipe));
        scratch::rewind_outputs(self, &part.outputs, directory)?;
        let init = criu::restore(self, directory, &Vec::from_iter(files.chain(pipes)))?;
        enclosure::finish_restoring(self.alone, init).map(|()| init)
    }
}
