//! In a burst of short jobs, a TMPDIR that was never touched is renamed for its owner's next job.
//! On ext4, making and removing one took a seventh of such a job's time.
//!
//! It never passes to another user or group, so whatever handle on it is left gains no one a right.

use std::{
    fs::{self, File},
    io,
    mem::MaybeUninit,
    os::unix::fs::{MetadataExt, OpenOptionsExt},
    path::{Path, PathBuf},
    time::Duration,
};

use nix::libc;
use rustix::fs::{CWD, RawDir, RenameFlags, SeekFrom, flistxattr, renameat_with, seek};
use torsion_proto::wire::shepherd::Launch;

use super::remove_if_empty;
use crate::{moment::Moment, shepherd::ShepherdId};

/// Jobs that start this soon after one another make a burst, and a spare is kept for this long.
const BURST: Duration = Duration::from_secs(1);
pub(super) const PREFIX: &str = ".pbs.spare.";

pub struct Scratch {
    id: ShepherdId,
    /// Until then, a job that starts or ends is part of a burst.
    burst_ends: Moment,
    kept: Option<Kept>,
}

/// The job's TMPDIR, or the spare.
struct Kept {
    path: PathBuf,
    /// Also keeps its inode number from being used again.
    opened: File,
    owner: (u32, u32),
    stamp: Stamp,
    is_spare: bool,
}

/// Any change shows in the time. The rest is for kernels on which that is a tick coarse.
#[derive(PartialEq, Eq)]
struct Stamp {
    changed: (i64, i64),
    shape: Shape,
}

#[derive(PartialEq, Eq)]
struct Shape {
    file: (u64, u64),
    rights: [u32; 3],
    attribute_bytes: Option<usize>,
}

impl Scratch {
    pub fn new(id: ShepherdId) -> Self {
        // A shepherd is hired when a job has taken the last idle one.
        Self { id, burst_ends: Moment::now() + BURST, kept: None }
    }

    /// Returns its path, which is longer than the one wanted if that was taken.
    pub fn make(&mut self, launch: &Launch) -> io::Result<String> {
        let (wanted, owner) = (&launch.temporary_directory, (launch.team().uid, launch.gid));
        let is_in_burst = Moment::now() < self.burst_ends;
        self.burst_ends = Moment::now() + BURST;
        let fits = |kept: &Kept| {
            kept.is_spare && kept.owner == owner && kept.path == spare_beside(wanted, self.id)
        };
        if let Some(spare) = self.kept.as_mut().filter(|kept| fits(kept))
            && spare.move_if_untouched(wanted.into(), false)
        {
            return Ok(wanted.clone());
        }
        self.discard();
        let made = super::make(launch)?;
        self.kept = is_in_burst.then(|| Kept::open(made.as_str().into(), owner)).flatten();
        Ok(made)
    }

    /// Returns whether the job's TMPDIR is gone.
    pub fn take_back(&mut self, path: &str) -> bool {
        let is_in_burst = Moment::now() < self.burst_ends;
        if let Some(own) = self.kept.as_mut().filter(|kept| !kept.is_spare && is_in_burst)
            && own.move_if_untouched(spare_beside(path, self.id), true)
        {
            return true;
        }
        self.discard();
        remove_if_empty(Path::new(path))
    }

    pub fn spare(&self) -> Option<&Path> {
        self.kept.as_ref().filter(|kept| kept.is_spare).map(|kept| kept.path.as_path())
    }

    /// When the spare is to be discarded.
    pub fn deadline(&self) -> Option<Moment> {
        self.spare().map(|_| self.burst_ends)
    }

    pub fn discard(&mut self) {
        self.spare().map(remove_if_empty);
        self.kept = None;
    }
}

impl Kept {
    fn open(path: PathBuf, owner: (u32, u32)) -> Option<Self> {
        let flags = libc::O_DIRECTORY | libc::O_NOFOLLOW;
        let opened = File::options().read(true).custom_flags(flags).open(&path).ok()?;
        let stamp = Stamp::of(&opened, opened.metadata().ok()?);
        let [mode, uid, _] = stamp.shape.rights;
        let is_private = uid == owner.0 && mode & 0o777 == 0o700;
        is_private.then_some(Self { path, opened, owner, stamp, is_spare: false })
    }

    fn move_if_untouched(&mut self, to: PathBuf, is_spare: bool) -> bool {
        if self.look_at(&self.path).is_none_or(|stamp| stamp != self.stamp)
            || !self.is_empty()
            || renameat_with(CWD, &self.path, CWD, &to, RenameFlags::NOREPLACE).is_err()
        {
            return false;
        }
        match self.look_at(&to).filter(|stamp| stamp.shape == self.stamp.shape) {
            Some(stamp) => (self.path, self.stamp, self.is_spare) = (to, stamp, is_spare),
            // Its owner has changed it at this very moment.
            None => {
                let _ = renameat_with(CWD, &to, CWD, &self.path, RenameFlags::NOREPLACE);
                return false;
            }
        }
        true
    }

    /// By its name, since something else may have been put there.
    fn look_at(&self, path: &Path) -> Option<Stamp> {
        Some(Stamp::of(&self.opened, fs::symlink_metadata(path).ok()?))
    }

    fn is_empty(&self) -> bool {
        let mut buffer = [MaybeUninit::uninit(); 512];
        let mut entries = RawDir::new(&self.opened, &mut buffer);
        if seek(&self.opened, SeekFrom::Start(0)).is_err() {
            return false;
        }
        while let Some(entry) = entries.next() {
            if !entry.is_ok_and(|entry| [c".", c".."].contains(&entry.file_name())) {
                return false;
            }
        }
        true
    }
}

impl Stamp {
    fn of(opened: &File, found: fs::Metadata) -> Self {
        let shape = Shape {
            file: (found.dev(), found.ino()),
            rights: [found.mode(), found.uid(), found.gid()],
            attribute_bytes: flistxattr(opened, &mut [0u8; 0]).ok(),
        };
        Self { changed: (found.ctime(), found.ctime_nsec()), shape }
    }
}

/// For a shepherd that was killed, whose last TMPDIR was `path`.
pub fn remove_spare(path: &str, id: ShepherdId) {
    if !path.is_empty() {
        remove_if_empty(&spare_beside(path, id));
    }
}

fn spare_beside(path: &str, id: ShepherdId) -> PathBuf {
    Path::new(path).with_file_name(format!("{PREFIX}{id}"))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::{DirBuilderExt, PermissionsExt};

    use super::*;

    /// Whether it is moved after `touch`, on a kernel whose clock has not ticked meanwhile.
    fn is_moved_after(touch: impl Fn(&Path) -> io::Result<()>) -> bool {
        let parent = tempfile::tempdir().unwrap();
        let (own, spare) = (parent.path().join("own"), parent.path().join("spare"));
        fs::DirBuilder::new().mode(0o700).create(&own).unwrap();
        let mut kept = Kept::open(own.clone(), (nix::unistd::geteuid().as_raw(), 0)).unwrap();
        touch(&own).unwrap();
        kept.stamp.changed = kept.look_at(&own).unwrap().changed;
        let is_moved = kept.move_if_untouched(spare.clone(), true);
        assert_eq!((own.exists(), spare.exists()), (!is_moved, is_moved));
        is_moved
    }

    #[test]
    fn only_a_directory_that_is_as_new_is_passed_on() {
        assert!(is_moved_after(|_| Ok(())));
        assert!(!is_moved_after(|own| fs::write(own.join("file"), "")));
        assert!(!is_moved_after(|own| fs::set_permissions(own, fs::Permissions::from_mode(0o755))));
        assert!(!is_moved_after(|own| {
            fs::remove_dir(own).and_then(|()| fs::DirBuilder::new().mode(0o700).create(own))
        }));
    }
}
