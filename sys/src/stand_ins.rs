//! Functions that the linker takes in place of the C library's.

use std::{mem, os::fd::RawFd, sync::OnceLock};

use nix::{
    libc::{self, c_int, c_uint, c_void, off64_t, pthread_attr_t, pthread_t},
    unistd::{getpid, gettid},
};
use rustix::{
    param::{linux_execfn, page_size},
    process::{Resource, getrlimit},
};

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

/// Rust asks this before `main`, to know a stack overflow when it sees one. For the first thread,
/// glibc finds the answer by reading `/proc/self/maps`, which would be a tenth of a command's time.
// SAFETY: it has the signature of the function that it replaces, and gives the same answer.
#[cfg(target_env = "gnu")]
#[unsafe(no_mangle)]
unsafe extern "C" fn pthread_getattr_np(thread: pthread_t, found: *mut pthread_attr_t) -> c_int {
    type Own = unsafe extern "C" fn(pthread_t, *mut pthread_attr_t) -> c_int;
    // SAFETY: the caller gives room for attributes, and glibc's function has this signature too.
    unsafe {
        if let Some((lowest, size)) = first_stack().filter(|_| thread == libc::pthread_self()) {
            libc::pthread_attr_init(found);
            return libc::pthread_attr_setstack(found, lowest as *mut c_void, size);
        }
        let glibcs = libc::dlsym(libc::RTLD_NEXT, c"pthread_getattr_np".as_ptr());
        let glibcs = mem::transmute::<*mut c_void, Option<Own>>(glibcs);
        glibcs.map_or(libc::ENOSYS, |glibcs| glibcs(thread, found))
    }
}

/// The lowest address and the size that the caller's stack may grow to, if it is the first thread.
fn first_stack() -> Option<(usize, usize)> {
    let limit = getrlimit(Resource::Stack).current.filter(|_| gettid() == getpid())?;
    let size = usize::try_from(limit).ok()? / page_size() * page_size();
    // The kernel puts the program's name at the very top.
    let name_end = linux_execfn().to_bytes_with_nul().as_ptr_range().end;
    Some(((name_end as usize).next_multiple_of(page_size()).checked_sub(size)?, size))
}
