//! Version 2 of cgroups has no devices controller: a BPF program decides instead.

use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use nix::{errno::Errno, libc};

const PROG_LOAD: libc::c_int = 5;
const PROG_ATTACH: libc::c_int = 8;
const PROG_TYPE_CGROUP_DEVICE: u32 = 15;
const ATTACH_CGROUP_DEVICE: u32 = 6;

/// The first fields of `union bpf_attr` for loading.
#[repr(C)]
struct Load {
    kind: u32,
    length: u32,
    instructions: u64,
    licence: u64,
}

/// In place of any program that the cgroup has.
pub fn attach_device_filter(cgroup: BorrowedFd, program: &[[u8; 8]]) -> nix::Result<()> {
    let load = Load {
        kind: PROG_TYPE_CGROUP_DEVICE,
        length: program.len() as u32,
        instructions: program.as_ptr() as u64,
        licence: c"".as_ptr() as u64,
    };
    // SAFETY: the kernel only reads `load` and what it points to, and returns a new descriptor.
    let loaded = unsafe {
        let raw = Errno::result(libc::syscall(libc::SYS_bpf, PROG_LOAD, &load, size_of::<Load>()))?;
        OwnedFd::from_raw_fd(raw as i32)
    };
    let attach = [cgroup.as_raw_fd() as u32, loaded.as_raw_fd() as u32, ATTACH_CGROUP_DEVICE, 0];
    // SAFETY: the kernel only reads `attach`.
    let attached =
        unsafe { libc::syscall(libc::SYS_bpf, PROG_ATTACH, &attach, size_of_val(&attach)) };
    Errno::result(attached).map(drop)
}
