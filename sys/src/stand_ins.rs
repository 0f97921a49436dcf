//! Functions that the linker takes in place of the C library's.

use std::{os::fd::RawFd, sync::OnceLock};

use nix::libc::{self, c_int, c_uint, off64_t};

static SYNC_OBSERVER: OnceLock<fn(RawFd)> = OnceLock::new();

/// Has `observer` called before each sync that was asked for as `sync_file_range`. Only the first
/// call counts.
pub fn observe_syncs(observer: fn(RawFd)) {
    SYNC_OBSERVER.get_or_init(|| observer);
}

/// The real one, which sled relies on, stores neither the file's size nor the disk's cache.
// SAFETY: it has the signature of the function that it replaces, and does all that that one does.
#[unsafe(no_mangle)]
extern "C" fn sync_file_range(file: c_int, _: off64_t, _: off64_t, _: c_uint) -> c_int {
    SYNC_OBSERVER.get().inspect(|observer| observer(file));
    // SAFETY: it takes no pointer, and fails on a bad descriptor.
    unsafe { libc::fdatasync(file) }
}

/// Tokio's threaded scheduler, which openraft turns on, calls this. With it in the binary, no
/// command has to load libm.
// SAFETY: it is C's `pow` in signature and meaning, so any caller may get it in that one's place.
#[unsafe(no_mangle)]
extern "C" fn pow(base: f64, exponent: f64) -> f64 {
    libm::pow(base, exponent)
}
