//! A stand-in for sled's file that costs no copy of it. It starts as an empty file in memory, and
//! reads go to the original for each segment that sled has not written to.

use std::{
    collections::HashSet,
    fs::{self, File},
    io,
    os::{
        fd::{AsRawFd, RawFd},
        unix::fs::{FileExt, MetadataExt, symlink},
    },
    path::Path,
    sync::OnceLock,
};

use nix::sys::memfd::{MFdFlags, memfd_create};
use parking_lot::Mutex;
use torsion_sys::stand_ins::{self, Access};

use super::raw::SEGMENT_BYTES;

static SHADOW: OnceLock<Shadow> = OnceLock::new();

struct Shadow {
    /// Open for reading only.
    original: File,
    own: File,
    /// The descriptor that sled has for `own`.
    sleds: OnceLock<RawFd>,
    copied: Mutex<HashSet<u64>>,
}

/// Makes `path` the stand-in, for this process only and for as long as it lives.
pub fn cast(original: &Path, path: &Path) -> io::Result<()> {
    let (original, own) = (File::open(original)?, memfd_create("db", MFdFlags::MFD_CLOEXEC)?);
    let own = File::from(own);
    own.set_len(original.metadata()?.len())?;
    symlink(path_of(own.as_raw_fd()), path)?;
    SHADOW.get_or_init(|| Shadow { original, own, sleds: OnceLock::new(), copied: <_>::default() });
    stand_ins::reroute(|file, offset, access| {
        SHADOW.get().map_or(Ok(file), |shadow| shadow.route(file, offset, access))
    })
}

fn path_of(file: RawFd) -> String {
    format!("/proc/self/fd/{file}")
}

impl Shadow {
    /// Nothing that sled reads or writes lies in two segments.
    fn route(&self, file: RawFd, offset: u64, access: Access) -> io::Result<RawFd> {
        if !self.is_sleds(file)? {
            return Ok(file);
        }
        let (mut copied, start) = (self.copied.lock(), offset - offset % SEGMENT_BYTES);
        if !copied.contains(&start) {
            if access == Access::Read {
                return Ok(self.original.as_raw_fd());
            }
            let length = self.original.metadata()?.len().saturating_sub(start).min(SEGMENT_BYTES);
            let mut segment = vec![0; length as usize];
            self.original.read_exact_at(&mut segment, start)?;
            self.own.write_all_at(&segment, start)?;
            copied.insert(start);
        }
        Ok(file)
    }

    fn is_sleds(&self, file: RawFd) -> io::Result<bool> {
        if self.sleds.get().is_none() && file != self.own.as_raw_fd() {
            let (it, own) = (fs::metadata(path_of(file))?, self.own.metadata()?);
            if (it.dev(), it.ino()) == (own.dev(), own.ino()) {
                self.sleds.get_or_init(|| file);
            }
        }
        Ok(self.sleds.get() == Some(&file))
    }
}
