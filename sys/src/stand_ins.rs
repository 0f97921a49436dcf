//! Functions that the linker takes in place of the C library's.

use std::{
    fs::File,
    io, mem,
    os::{fd::RawFd, unix::fs::FileExt},
    sync::{
        OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use nix::{
    errno::Errno,
    libc::{self, c_int, c_long, c_uint, c_void, off64_t, pthread_attr_t, pthread_t},
    unistd::{getpid, gettid},
};
use rustix::process::{Resource, getrlimit};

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

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
}

/// From a descriptor and an offset, to the descriptor that is to be used in its place.
pub type Route = fn(RawFd, u64, Access) -> io::Result<RawFd>;

static ROUTE: OnceLock<Route> = OnceLock::new();
static HAS_ROUTED: AtomicBool = AtomicBool::new(false);

/// Has `route` asked at each `pread` and `pwrite`. Only the first call counts. Fails in a build whose
/// linker has not taken these two.
pub fn reroute(route: Route) -> io::Result<()> {
    ROUTE.get_or_init(|| route);
    let null = File::options().read(true).write(true).open("/dev/null")?;
    let was_routed = |_| HAS_ROUTED.swap(false, Relaxed);
    match null.read_at(&mut [0], 0).map(was_routed)? && null.write_at(&[0], 0).map(was_routed)? {
        true => Ok(()),
        false => Err(Errno::ENOSYS.into()),
    }
}

/// # Safety
/// As for the system call.
unsafe fn routed(
    call: c_long,
    file: c_int,
    buffer: *const c_void,
    length: usize,
    offset: off64_t,
) -> isize {
    let access = if call == libc::SYS_pread64 { Access::Read } else { Access::Write };
    let route = ROUTE.get().inspect(|_| HAS_ROUTED.store(true, Relaxed));
    match route.map_or(Ok(file), |route| route(file, offset as u64, access)) {
        // SAFETY: only the descriptor may differ from what the caller has vouched for.
        Ok(file) => unsafe {
            libc::syscall(call, c_long::from(file), buffer, length, offset) as isize
        },
        Err(error) => {
            Errno::set_raw(error.raw_os_error().unwrap_or(libc::EIO));
            -1
        }
    }
}

// SAFETY: it has the signature of the function that it replaces, and does what that one does.
#[cfg_attr(target_env = "gnu", unsafe(export_name = "pread64"))]
#[cfg_attr(not(target_env = "gnu"), unsafe(no_mangle))]
unsafe extern "C" fn pread(file: c_int, buffer: *mut c_void, length: usize, at: off64_t) -> isize {
    // SAFETY: its caller's duties are the same.
    unsafe { routed(libc::SYS_pread64, file, buffer, length, at) }
}

// SAFETY: likewise.
#[cfg_attr(target_env = "gnu", unsafe(export_name = "pwrite64"))]
#[cfg_attr(not(target_env = "gnu"), unsafe(no_mangle))]
unsafe extern "C" fn pwrite(
    file: c_int,
    bytes: *const c_void,
    length: usize,
    at: off64_t,
) -> isize {
    // SAFETY: its caller's duties are the same.
    unsafe { routed(libc::SYS_pwrite64, file, bytes, length, at) }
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
    // SAFETY: it takes no pointer, and gives 0 for what the kernel has not told the program.
    let told = |key| Some(unsafe { libc::getauxval(key) } as usize).filter(|&value| value != 0);
    let (page, name) = (told(libc::AT_PAGESZ)?, told(libc::AT_EXECFN)?);
    // SAFETY: it is the program's name, which the kernel has put at the very top of the stack.
    let name_end = name + unsafe { libc::strlen(name as *const _) } + 1;
    let size = usize::try_from(limit).ok()? / page * page;
    Some((name_end.next_multiple_of(page).checked_sub(size)?, size))
}
