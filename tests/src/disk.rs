//! An ext4 file system in a file. What has not been synced is not in that file.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use crate::{Outcome, is_installed, is_root, lacks};

pub struct Disk(PathBuf);

/// Until it is dropped, a write to its disk hangs, and no signal ends that.
pub struct Frozen<'a>(&'a Disk);

impl Disk {
    pub fn is_out_of_reach() -> bool {
        let has_tools = ["mkfs.ext4", "fsfreeze"].into_iter().all(is_installed);
        let is_able = is_root() && has_tools && Path::new("/dev/loop-control").exists();
        lacks("root, loop devices, mkfs.ext4 and fsfreeze", is_able)
    }

    /// With what the directory holds.
    pub fn in_place_of(directory: PathBuf, image: &Path) -> Self {
        let mut make = Command::new("mkfs.ext4");
        Outcome::of(make.args(["-q", "-b", "4096", "-d"]).args([&directory, image]).arg("128M"))
            .ok();
        fs::remove_dir_all(&directory).unwrap();
        Self::mount(image, directory)
    }

    pub fn mount(image: &Path, at: PathBuf) -> Self {
        fs::create_dir_all(&at).unwrap();
        Outcome::of(Command::new("mount").args(["-o", "loop,commit=600"]).args([image, &at])).ok();
        Self(at)
    }

    pub fn freeze(&self) -> Frozen<'_> {
        Outcome::of(Command::new("fsfreeze").arg("--freeze").arg(&self.0)).ok();
        Frozen(self)
    }
}

impl Drop for Frozen<'_> {
    fn drop(&mut self) {
        let _ = Command::new("fsfreeze").arg("--unfreeze").arg(&self.0.0).status();
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg("--lazy").arg(&self.0).status();
    }
}
