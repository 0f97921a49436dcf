//! The rights and limits of a job's processes.

use std::ffi::CString;

use rustix::{
    fs::{Mode, OFlags, open},
    process::{self, Gid, Resource, Rlimit, Uid},
    thread::{set_no_new_privs, set_thread_groups, set_thread_res_gid, set_thread_res_uid},
};

use super::{Fault, errno, raw};

pub struct Owner {
    pub uid: Uid,
    pub gid: Gid,
    /// `None` without root, which leaves the ids as they are.
    pub groups: Option<Vec<Gid>>,
    pub umask: u32,
    pub oom_score_adjust: String,
    /// `None` for a child that only runs an errand.
    pub limits: Option<Limits>,
}

/// What holds for each of the job's own processes; 0 is no limit.
pub struct Limits {
    pub root: Option<CString>,
    pub address_space: u64,
    pub file_size: u64,
    pub nice: i32,
}

impl Owner {
    /// If it has `limits`, `restrict` must follow before anything of the owner's runs.
    pub fn take_over(&self) -> Result<(), Fault<'_>> {
        process::setsid()?;
        // Set by root, it is also as low as the owner can set it. Without the right, it stays.
        let _ = open(c"/proc/self/oom_score_adj", OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty())
            .and_then(|file| rustix::io::write(file, self.oom_score_adjust.as_bytes()));
        if let Some(groups) = &self.groups {
            let will_change_root = self.limits.as_ref().is_some_and(|it| it.root.is_some());
            let saved = if will_change_root { Uid::ROOT } else { self.uid };
            set_thread_groups(groups)?;
            set_thread_res_gid(self.gid, self.gid, self.gid)?;
            set_thread_res_uid(self.uid, self.uid, saved)?;
        }
        process::umask(Mode::from_bits_truncate(self.umask));
        Ok(raw::unblock_signals()?)
    }

    pub fn restrict(&self) -> Result<(), Fault<'_>> {
        let Some(limits) = &self.limits else { return Ok(()) };
        if let Some(root) = &limits.root {
            self.change_root(root).map_err(|error| Fault::Root(root, errno(error)))?;
        }
        let amounts = [(Resource::As, limits.address_space), (Resource::Fsize, limits.file_size)];
        for (resource, most) in amounts.into_iter().filter(|&(_, most)| most > 0) {
            // It fails only if the limit is lower already.
            let _ =
                process::setrlimit(resource, Rlimit { current: Some(most), maximum: Some(most) });
        }
        if limits.nice > 0 {
            let _ = process::setpriority_process(None, limits.nice);
        }
        Ok(())
    }

    /// The owner finds the directory, with their own rights. They may have filled it with anything,
    /// such as a link to `su` beside a password file of their own, so no program there gains a right.
    fn change_root(&self, root: &CString) -> rustix::io::Result<()> {
        process::chdir(root.as_c_str())?;
        set_no_new_privs(true)?;
        set_thread_res_uid(self.uid, Uid::ROOT, Uid::ROOT)?;
        let changed = process::chroot(c".");
        set_thread_res_uid(self.uid, self.uid, self.uid)?;
        changed
    }
}
