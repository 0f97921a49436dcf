//! The system calls that rustix lacks, without the C library's `errno`.

use std::{
    ffi::{CStr, c_char},
    io,
    os::fd::{AsRawFd, BorrowedFd},
    ptr,
};

use nix::libc::{self, c_int, c_long};
use rustix::io::{Errno, Result};

/// Words as `execve` takes them.
pub struct Strings {
    /// Into `_text`, and then null.
    pointers: Vec<*const c_char>,
    _text: Vec<u8>,
}

impl Strings {
    /// Each word is given in parts.
    pub fn new<'a, const N: usize>(
        words: impl IntoIterator<Item = [&'a [u8]; N]>,
    ) -> io::Result<Self> {
        let (mut text, mut starts) = (Vec::new(), Vec::new());
        for parts in words {
            starts.push(text.len());
            for part in parts {
                if part.contains(&0) {
                    return Err(io::Error::other("a variable or argument holds a NUL byte"));
                }
                text.extend_from_slice(part);
            }
            text.push(0);
        }
        let pointers = starts.into_iter().map(|start| text[start..].as_ptr().cast());
        Ok(Self { pointers: pointers.chain([ptr::null()]).collect(), _text: text })
    }
}

pub fn execute(path: &CStr, arguments: &Strings, environment: &Strings) -> Errno {
    let [arguments, environment] = [arguments, environment].map(|it| it.pointers.as_ptr() as usize);
    // SAFETY: it only reads the path and the two lists, which end as it expects.
    let outcome =
        unsafe { call(libc::SYS_execve, [path.as_ptr() as usize, arguments, environment, 0]) };
    outcome.err().unwrap_or(Errno::NOEXEC)
}

pub fn unblock_signals() -> Result<()> {
    let none = 0u64;
    let arguments = [libc::SIG_SETMASK as usize, &raw const none as usize, 0, size_of_val(&none)];
    // SAFETY: it only reads the set.
    unsafe { call(libc::SYS_rt_sigprocmask, arguments) }.map(drop)
}

/// `stream` is 0, 1 or 2.
pub fn connect(file: BorrowedFd, stream: c_int) -> Result<()> {
    // SAFETY: it takes no pointer, and nothing owns a standard stream.
    unsafe { call(libc::SYS_dup3, [file.as_raw_fd() as usize, stream as usize, 0, 0]) }.map(drop)
}

pub fn write_all(file: BorrowedFd, mut bytes: &[u8]) -> Result<()> {
    while !bytes.is_empty() {
        bytes = &bytes[rustix::io::write(file, bytes)?..];
    }
    Ok(())
}

pub fn write_errors(bytes: &[u8]) {
    // SAFETY: it is never closed.
    let _ = write_all(unsafe { BorrowedFd::borrow_raw(libc::STDERR_FILENO) }, bytes);
}

/// One message, with the first two of `files`.
pub fn send<'a>(socket: BorrowedFd, bytes: &[u8], files: impl Iterator<Item = BorrowedFd<'a>>) {
    #[repr(C)]
    struct Rights(libc::cmsghdr, [c_int; 2]);
    let mut part = libc::iovec { iov_base: bytes.as_ptr().cast_mut().cast(), iov_len: bytes.len() };
    // SAFETY: both are all integers and pointers, and `sendmsg` only reads what they point to.
    unsafe {
        let (mut message, mut rights): (libc::msghdr, Rights) = std::mem::zeroed();
        let mut length = 0;
        for (place, file) in rights.1.iter_mut().zip(files) {
            (*place, length) = (file.as_raw_fd(), length + size_of::<c_int>() as u32);
        }
        (rights.0.cmsg_level, rights.0.cmsg_type) = (libc::SOL_SOCKET, libc::SCM_RIGHTS);
        rights.0.cmsg_len = libc::CMSG_LEN(length) as _;
        (message.msg_iov, message.msg_iovlen) = (&raw mut part, 1);
        message.msg_controllen = if length == 0 { 0 } else { rights.0.cmsg_len };
        message.msg_control = (&raw mut rights).cast();
        let socket = socket.as_raw_fd() as usize;
        let _ = call(libc::SYS_sendmsg, [socket, &raw const message as usize, 0, 0]);
    }
}

/// Makes a child by `clone3` that runs `child(argument)` on this thread's stack.
///
/// # Safety
/// `arguments` must ask for `CLONE_VFORK` and give no stack.
#[cfg(target_arch = "x86_64")]
pub unsafe fn vfork<T>(
    arguments: &crate::CloneArguments,
    child: extern "C" fn(&T) -> !,
    argument: &T,
) -> Result<()> {
    let result: isize;
    // SAFETY: this thread sleeps for as long as the child uses the stack below its frames.
    unsafe {
        std::arch::asm!(
            "syscall", "test rax, rax", "jnz 2f", "mov rdi, r8", "call rdx", "2:",
            inlateout("rax") libc::SYS_clone3 => result,
            in("rdi") arguments, in("rsi") size_of_val(arguments),
            in("rdx") child, in("r8") argument,
            out("rcx") _, out("r11") _,
        );
    }
    outcome(result).map(drop)
}

#[cfg(not(target_arch = "x86_64"))]
pub unsafe fn vfork<T>(_: &crate::CloneArguments, _: extern "C" fn(&T) -> !, _: &T) -> Result<()> {
    Err(Errno::NOSYS)
}

#[cfg(target_arch = "x86_64")]
unsafe fn call(number: c_long, [a, b, c, d]: [usize; 4]) -> Result<usize> {
    let result: isize;
    // SAFETY: the caller answers for the call; these are the registers that the kernel uses.
    unsafe {
        std::arch::asm!(
            "syscall",
            inlateout("rax") number => result,
            in("rdi") a, in("rsi") b, in("rdx") c, in("r10") d,
            out("rcx") _, out("r11") _,
            options(nostack),
        );
    }
    outcome(result)
}

/// Here every child is forked, and has an `errno` of its own.
#[cfg(not(target_arch = "x86_64"))]
unsafe fn call(number: c_long, [a, b, c, d]: [usize; 4]) -> Result<usize> {
    // SAFETY: the caller answers for the call.
    let result = unsafe { libc::syscall(number, a, b, c, d) };
    outcome(if result < 0 { -nix::errno::Errno::last_raw() as isize } else { result as isize })
}

fn outcome(result: isize) -> Result<usize> {
    usize::try_from(result).map_err(|_| Errno::from_raw_os_error(-result as i32))
}
