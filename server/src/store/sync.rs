//! Makes sled's writes as durable as it takes them to be.
//!
//! sled 0.34 follows each write with `sync_file_range`, which stores neither the file's size nor
//! the disk's cache, and then goes on to overwrite or cut off what that write has made stale. A
//! sync of our own after the commit would come too late for that. So this program has a function of
//! the same name, in `torsion_sys`, which does an `fdatasync`.

use std::{
    fs::File,
    io,
    os::fd::RawFd,
    sync::atomic::{AtomicU64, Ordering},
};

use anyhow::{Result, ensure};
use torsion_sys::stand_ins;

static SYNCS: AtomicU64 = AtomicU64::new(0);

fn count(_file: RawFd) {
    #[cfg(test)]
    super::power_cuts::before_sync(_file);
    SYNCS.fetch_add(1, Ordering::Relaxed);
}

/// For the files that are not sled's.
pub fn data(file: &File) -> io::Result<()> {
    #[cfg(test)]
    super::power_cuts::before_sync(std::os::fd::AsRawFd::as_raw_fd(file));
    file.sync_data()
}

/// Fails if a write and its flush did not come by way of that function.
pub fn durably(write: impl FnOnce() -> sled::Result<()>) -> Result<()> {
    stand_ins::observe_syncs(count);
    let before = SYNCS.load(Ordering::Relaxed);
    write()?;
    ensure!(SYNCS.load(Ordering::Relaxed) != before, "this build does not sync its store");
    Ok(())
}
