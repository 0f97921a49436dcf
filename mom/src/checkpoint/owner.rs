//! Acting with the rights of a job's owner, in a way that the owner can neither trace nor signal.

use std::{os::unix::fs::MetadataExt, path::Path};

use anyhow::Result;
use nix::sys::prctl;
use rustix::{
    process::{Gid, Uid, getegid, getgroups},
    thread::{set_thread_groups, set_thread_res_gid, set_thread_res_uid},
};
use torsion_proto::wire::checkpoint::Owner;

/// Only the calling thread changes.
pub fn act_as<T>(owner: &Owner, act: impl FnOnce() -> Result<T>) -> Result<T> {
    let (gid, groups, last_wish) = (getegid(), getgroups()?, prctl::get_pdeathsig()?);
    let outcome = (|| {
        set_thread_groups(&Vec::from_iter(owner.groups.iter().copied().map(Gid::from_raw)))?;
        set_thread_res_gid(None, Gid::from_raw(owner.gid), None)?;
        set_thread_res_uid(None, Uid::from_raw(owner.uid), None)?;
        act()
    })();
    set_thread_res_uid(None, Uid::ROOT, None)?;
    set_thread_res_gid(None, gid, None)?;
    set_thread_groups(&groups)?;
    // The kernel forgets it at each change of user.
    prctl::set_pdeathsig(last_wish)?;
    outcome
}

/// The first directory on the way to this one, itself included, that a user could replace or whose
/// entries a user could replace. Links count as such, so the path should have none.
pub fn first_not_roots(directory: &Path) -> Option<&Path> {
    directory.ancestors().find(|step| {
        !step.symlink_metadata().is_ok_and(|found| {
            let (is_open, is_sticky) = (found.mode() & 0o022 != 0, found.mode() & 0o1000 != 0);
            found.is_dir() && found.uid() == 0 && (!is_open || is_sticky)
        })
    })
}
