//! Makes sled's writes as durable as it takes them to be.
//!
//! sled 0.34 follows each write with `sync_file_range`, which stores neither the file's size nor
//! the disk's cache, and then goes on to overwrite or cut off what that write has made stale. A
//! sync of our own after the commit would come too late for that. So this program has a function of
//! the same name, which the linker takes in place of the C library's.

#![allow(unsafe_code)]

use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Result, ensure};
use nix::libc::{self, c_int, c_uint, off64_t};

static SYNCS: AtomicU64 = AtomicU64::new(0);

// SAFETY: it has the signature of the function that it replaces, and does all that that one does.
#[unsafe(no_mangle)]
extern "C" fn sync_file_range(file: c_int, _: off64_t, _: off64_t, _: c_uint) -> c_int {
    #[cfg(test)]
    super::power_cuts::before_sync(file);
    SYNCS.fetch_add(1, Ordering::Relaxed);
    // SAFETY: it takes no pointer, and fails on a bad descriptor.
    unsafe { libc::fdatasync(file) }
}

/// Fails if a write and its flush did not come by way of the function above.
pub fn durably(write: impl FnOnce() -> sled::Result<()>) -> Result<()> {
    let before = SYNCS.load(Ordering::Relaxed);
    write()?;
    ensure!(SYNCS.load(Ordering::Relaxed) != before, "this build does not sync its store");
    Ok(())
}
