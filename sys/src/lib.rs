//! All the unsafe code of Torsion's binary: calls that no library offers safely.

#![allow(unsafe_code)]

pub mod bpf;
pub mod child;
pub mod nvml;
pub mod stand_ins;

use std::{
    marker::PhantomData,
    os::{
        fd::{AsRawFd, BorrowedFd, RawFd},
        unix::process::ExitStatusExt,
    },
    process::ExitStatus,
    time::Duration,
};

use nix::{
    errno::Errno,
    libc,
    sys::signal::{self, SigHandler, Signal},
    unistd::{self, ForkResult, Pid},
};

const CLONE_INTO_CGROUP: u64 = 1 << 33;

/// The kernel's `struct clone_args`.
#[derive(Default)]
#[repr(C)]
struct CloneArguments {
    flags: u64,
    _pidfd_and_child_tid: [u64; 2],
    parent_tid: u64,
    exit_signal: u64,
    _stack_tls_and_tids: [u64; 5],
    cgroup: u64,
}

/// Proof that the process has one thread, so that the child of a fork may run any code. Code that
/// holds one starts no thread but a `Lender`'s.
#[derive(Clone, Copy)]
pub struct SingleThreaded(PhantomData<*const ()>);

impl SingleThreaded {
    pub fn check() -> Option<Self> {
        let threads = procfs::process::Process::myself().ok()?.stat().ok()?.num_threads;
        (threads == 1).then_some(Self(PhantomData))
    }

    pub fn fork(self) -> nix::Result<ForkResult> {
        // SAFETY: no other thread can hold a lock that the child would inherit.
        unsafe { unistd::fork() }
    }

    /// Forks straight into a cgroup. Moving a process there afterwards takes a lock of the whole
    /// system, and often ten milliseconds.
    pub fn fork_into(self, cgroup: BorrowedFd) -> nix::Result<ForkResult> {
        let arguments = CloneArguments {
            flags: CLONE_INTO_CGROUP,
            exit_signal: libc::SIGCHLD as u64,
            cgroup: cgroup.as_raw_fd() as u64,
            ..CloneArguments::default()
        };
        // SAFETY: as for `fork`; with these flags, memory is copied in the same way.
        let pid = unsafe { libc::syscall(libc::SYS_clone3, &arguments, size_of_val(&arguments)) };
        Ok(match Errno::result(pid)? {
            0 => ForkResult::Child,
            pid => ForkResult::Parent { child: Pid::from_raw(pid as i32) },
        })
    }
}

/// Closes all but the standard streams. Call it before opening anything, or in a forked child that
/// will never again touch what it had open.
pub fn close_inherited_descriptors(_: SingleThreaded) {
    let open = std::fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    let open: Vec<RawFd> =
        open.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    for descriptor in open.into_iter().filter(|&descriptor| descriptor > 2) {
        // SAFETY: by the rule above, no owner of a descriptor will use or close it.
        unsafe { libc::close(descriptor) };
    }
}

/// Returns to the system what the allocator has kept of freed memory.
pub fn trim_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it has no preconditions.
    unsafe {
        libc::malloc_trim(0);
    }
}

pub fn set_ignored(signal: Signal, is_ignored: bool) {
    let handler = if is_ignored { SigHandler::SigIgn } else { SigHandler::SigDfl };
    // SAFETY: neither runs any code of ours. It fails only for SIGKILL and SIGSTOP.
    let _ = unsafe { signal::signal(signal, handler) };
}

/// Takes any signal's number, as the real-time ones have no name in `Signal`.
pub fn signal(pid: Pid, number: i32) {
    // SAFETY: `kill` touches no memory. It fails if the process has exited, which is no matter.
    unsafe { libc::kill(pid.as_raw(), number) };
}

/// Ends a forked child without running what its parent would run at exit.
pub fn exit_now(status: i32) -> ! {
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(status) }
}

pub enum Reaped {
    Child { pid: Pid, status: ExitStatus, cpu: Duration, peak_memory: u64 },
    NoneYet,
    NoneLeft,
}

/// Reaps any one child, without waiting.
pub fn reap() -> Reaped {
    let mut status = 0;
    // SAFETY: `rusage` is all integers, and `wait4` writes only to the two places that it is given.
    let (pid, usage) = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        (libc::wait4(-1, &mut status, libc::WNOHANG | libc::__WALL, &mut usage), usage)
    };
    let duration =
        |time: libc::timeval| Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1000);
    match pid {
        0 => Reaped::NoneYet,
        ..0 => Reaped::NoneLeft,
        pid => Reaped::Child {
            pid: Pid::from_raw(pid),
            status: ExitStatus::from_raw(status),
            cpu: duration(usage.ru_utime) + duration(usage.ru_stime),
            peak_memory: usage.ru_maxrss as u64 * 1024,
        },
    }
}

pub enum Exited {
    /// `status` is the exit code, or 256 + the signal.
    Child {
        pid: Pid,
        status: i32,
    },
    NoneYet,
    NoneLeft,
}

/// Finds any one child that has exited, without waiting for it or reaping it.
pub fn peek_at_exit() -> Exited {
    let flags = libc::WEXITED | libc::WNOHANG | libc::WNOWAIT | libc::__WALL;
    // SAFETY: `siginfo_t` is all integers, and `waitid` fills in the fields of SIGCHLD or none.
    let (result, code, pid, status) = unsafe {
        let mut info: libc::siginfo_t = std::mem::zeroed();
        let result = libc::waitid(libc::P_ALL, 0, &mut info, flags);
        (result, info.si_code, info.si_pid(), info.si_status())
    };
    let base = if code == libc::CLD_EXITED { 0 } else { torsion_proto::exit_status::SIGNAL_BASE };
    match (result, pid) {
        (0, 0) => Exited::NoneYet,
        (0, pid) => Exited::Child { pid: Pid::from_raw(pid), status: base + status },
        _ => Exited::NoneLeft,
    }
}
