//! A job's TMPDIR, and the shared memory that it leaves. Root only ever removes an empty directory;
//! whatever is in one is removed with the owner's rights, so no link in it can do harm.

mod shared;
mod spare;

use std::{
    fs::{self, DirBuilder, File, Permissions},
    io::{self, ErrorKind},
    os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt},
    path::Path,
};

use nix::{
    libc,
    unistd::{Gid, Uid, geteuid, setfsgid, setfsuid},
};
pub use shared::Shared;
pub use spare::{Scratch, remove_spare};
use torsion_proto::{host, wire::shepherd::Launch};

use super::output::give_to_owner;

/// Returns its path, which is longer than the one wanted if that was taken.
fn make(launch: &Launch) -> io::Result<String> {
    let wanted = &launch.temporary_directory;
    let made = match make_at(Path::new(wanted), launch) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            let other = format!("{wanted}.{}", hex::encode(host::random_bytes::<4>()?));
            make_at(Path::new(&other), launch).map(|()| other)
        }
        made => made.map(|()| wanted.clone()),
    };
    made.map_err(|error| io::Error::other(format!("cannot make TMPDIR {wanted}: {error}")))
}

/// As the owner where that is allowed, since root may have no rights on a file server.
fn make_at(path: &Path, launch: &Launch) -> io::Result<()> {
    let create = || DirBuilder::new().mode(0o700).create(path);
    let group = setfsgid(Gid::from_raw(launch.gid));
    let user = setfsuid(Uid::from_raw(launch.team().uid));
    let made = create();
    setfsuid(user);
    setfsgid(group);
    if made.as_ref().err().is_none_or(|error| error.kind() == ErrorKind::AlreadyExists) {
        return made;
    }
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    create()?;
    let flags = libc::O_DIRECTORY | libc::O_NOFOLLOW;
    give_to_owner(&File::options().read(true).custom_flags(flags).open(path)?, launch)
}

/// If a job removes its TMPDIR, anyone can put something else in its place.
pub fn is_own_directory(path: &Path) -> bool {
    fs::symlink_metadata(path).is_ok_and(|it| it.is_dir() && it.uid() == geteuid().as_raw())
}

/// Returns whether it is gone.
pub fn remove_if_empty(path: &Path) -> bool {
    fs::remove_dir(path).err().is_none_or(|error| error.kind() == ErrorKind::NotFound)
}

/// To be called with the owner's rights. Each directory is first moved up to the top, so no depth
/// makes a path too long; and as a mount point cannot be moved, none is entered.
pub fn remove_tree(top: &Path) -> io::Result<()> {
    let is_directory = |path: &Path| fs::symlink_metadata(path).is_ok_and(|it| it.is_dir());
    let open_up = |path: &Path| fs::set_permissions(path, Permissions::from_mode(0o700));
    if !is_own_directory(top) {
        return fs::remove_file(top);
    }
    if fs::remove_dir(top).err().is_none_or(|error| error.kind() == ErrorKind::ResourceBusy) {
        return Ok(());
    }
    open_up(top)?;
    let prefix = hex::encode(host::random_bytes::<8>()?);
    let (mut pending, mut moved) = (vec![top.to_owned()], 0u64);
    while let Some(directory) = pending.pop() {
        let entries: Vec<_> = fs::read_dir(&directory).into_iter().flatten().flatten().collect();
        for path in entries.iter().map(fs::DirEntry::path) {
            if fs::remove_file(&path).is_ok() || !is_directory(&path) {
                continue;
            }
            moved += 1;
            let lifted = top.join(format!("{prefix}.{moved}"));
            let lift = || fs::rename(&path, &lifted);
            let is_lifted = match lift() {
                Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                    open_up(&path).and_then(|()| lift())
                }
                outcome => outcome,
            };
            pending.extend(is_lifted.and_then(|()| open_up(&lifted)).ok().map(|()| lifted));
        }
        let _ = fs::remove_dir(directory);
    }
    Ok(())
}
