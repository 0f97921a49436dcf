//! Starts a job without a fork, which with its page faults would be a quarter of a short job's
//! time. The child borrows the shepherd's memory until it runs its program, as with `vfork`.
//!
//! The thread that makes such a child sleeps meanwhile, and the owner can make that last: with a
//! hung file system, or SIGSTOP. So it is a thread of its own. The C library does not know of it, and
//! it takes no lock, so the process still counts as `SingleThreaded`. It never exits, which would
//! kill a job that has asked to die with its parent.

use std::{
    cell::UnsafeCell,
    fs::{self, File},
    mem::MaybeUninit,
    os::fd::{AsRawFd, BorrowedFd},
    ptr,
    sync::{
        Arc,
        atomic::{AtomicI32, AtomicU32, Ordering::SeqCst},
    },
};

use nix::{
    libc::{self, c_int, c_void},
    unistd::Pid,
};
use procfs::KernelVersion;
use rustix::thread::futex::{self, Flags, Timespec};

use super::{Entrance, Fault, raw};
use crate::{CLONE_INTO_CGROUP, CloneArguments, SingleThreaded};

/// For the thread, and below it the child; only what they touch takes memory.
const STACK_BYTES: usize = 256 << 10;
/// After this the shepherd goes on without its child having run its program.
const PATIENCE: Timespec = Timespec { tv_sec: 0, tv_nsec: 20_000_000 };

const IDLE: u32 = 0;
const BUSY: u32 = 1;

pub struct Lender {
    desk: &'static Desk,
    _alone: SingleThreaded,
}

/// What the shepherd and the thread share.
#[derive(Default)]
struct Desk {
    state: AtomicU32,
    /// The kernel writes it as soon as there is a child.
    child: AtomicI32,
    /// The shepherd touches it only while the state is `IDLE`, and the others only while it is not.
    loan: UnsafeCell<Option<Loan>>,
}

struct Loan {
    arguments: CloneArguments,
    doors: Vec<Arc<File>>,
    entrance: Entrance,
}

impl Lender {
    /// `None` where a job's owner could reach the shepherd through its child.
    pub fn start(alone: SingleThreaded) -> Option<Self> {
        let is_safe = match fs::read_to_string("/proc/sys/fs/suid_dumpable").ok()?.trim() {
            "0" => true,
            // In older kernels, a core dump kills all who share the memory.
            "2" => KernelVersion::current().ok()? >= KernelVersion::new(5, 16, 0),
            // They may trace a process that has just been root's, and write to its memory.
            _ => false,
        };
        if !is_safe {
            return None;
        }
        let desk: &Desk = Box::leak(Box::default());
        let stack: &mut [MaybeUninit<u128>] = Box::leak(Box::new_uninit_slice(STACK_BYTES / 16));
        let shared = libc::CLONE_VM | libc::CLONE_FS | libc::CLONE_FILES | libc::CLONE_SIGHAND;
        // SAFETY: the desk and the stack last for ever, and `serve` uses no thread-local storage.
        let thread = unsafe {
            let (top, desk) = (stack.as_mut_ptr_range().end, ptr::from_ref(desk).cast_mut());
            libc::clone(serve, top.cast(), shared | libc::CLONE_THREAD, desk.cast())
        };
        (thread > 0).then_some(Self { desk, _alone: alone })
    }

    /// The child starts in `cgroup`, and joins those of version 1 through their `doors`. If there
    /// is no child, the entrance is given back for a fork.
    pub fn lend(
        &mut self,
        entrance: Entrance,
        cgroup: Option<BorrowedFd>,
        doors: Vec<Arc<File>>,
    ) -> Result<Pid, Box<Entrance>> {
        let Desk { state, child, loan } = self.desk;
        if state.load(SeqCst) == BUSY {
            return Err(entrance.into());
        }
        let flags = (libc::CLONE_VM | libc::CLONE_VFORK | libc::CLONE_PARENT_SETTID) as u64;
        let arguments = CloneArguments {
            flags: flags | cgroup.map_or(0, |_| CLONE_INTO_CGROUP),
            parent_tid: child.as_ptr() as u64,
            exit_signal: libc::SIGCHLD as u64,
            cgroup: cgroup.map_or(0, |cgroup| cgroup.as_raw_fd() as u64),
            ..CloneArguments::default()
        };
        // SAFETY: the state is `IDLE`.
        unsafe { *loan.get() = Some(Loan { arguments, doors, entrance }) };
        child.store(0, SeqCst);
        state.store(BUSY, SeqCst);
        let _ = futex::wake(state, Flags::PRIVATE, 1);
        loop {
            let _ = futex::wait(state, Flags::PRIVATE, BUSY, Some(&PATIENCE));
            // The state first: once it is `IDLE`, the outcome has been written.
            match (self.take_back(), child.load(SeqCst)) {
                (_, pid @ 1..) => return Ok(Pid::from_raw(pid)),
                (Some(entrance), _) => return Err(entrance.into()),
                (None, _) => {}
            }
        }
    }

    /// What the last child had, if it has done with that.
    pub fn take_back(&mut self) -> Option<Entrance> {
        // SAFETY: the state is `IDLE`, and only `lend` changes that.
        let take = || unsafe { (*self.desk.loan.get()).take() };
        Some((self.desk.state.load(SeqCst) == IDLE).then(take)??.entrance)
    }
}

extern "C" fn serve(desk: *mut c_void) -> c_int {
    // SAFETY: `start` has passed one that lasts for ever.
    let Desk { state, loan, .. } = unsafe { &*desk.cast() };
    loop {
        while state.load(SeqCst) == IDLE {
            let _ = futex::wait(state, Flags::PRIVATE, IDLE, None);
        }
        // SAFETY: the state is `BUSY`, and `lend` has asked for `CLONE_VFORK`.
        let _ = unsafe { (*loan.get()).as_ref().map(|it| raw::vfork(&it.arguments, borrow, it)) };
        state.store(IDLE, SeqCst);
        let _ = futex::wake(state, Flags::PRIVATE, 1);
    }
}

extern "C" fn borrow(Loan { doors, entrance, .. }: &Loan) -> ! {
    for door in doors {
        if let Err(error) = rustix::io::pwrite(door, b"0", 0) {
            entrance.voice.fail(Fault::from(error));
        }
    }
    entrance.enter(|| ())
}
