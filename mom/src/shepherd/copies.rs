//! Staging, and the delivery of spooled output. All of it runs in a child that has become the
//! job's owner, and no name passes through a shell on this node.

use std::{
    collections::HashSet,
    ffi::{OsStr, OsString},
    fs::{self, DirBuilder, File, Permissions},
    io,
    os::unix::{
        ffi::OsStrExt,
        fs::{DirBuilderExt, FileTypeExt, MetadataExt, OpenOptionsExt, PermissionsExt},
    },
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use glob::{MatchOptions, Pattern};
use nix::{libc, unistd};
use tempfile::TempDir;
use torsion_proto::wire::shepherd::{Launch, Transfer, launch::Stream};

use super::{scratch, variable};
use crate::launch::expand_path;

/// The exit status of a stage-out that found no file.
pub const NOTHING_TO_COPY: i32 = 2;

pub fn local_path(transfer: &Transfer, launch: &Launch) -> PathBuf {
    Path::new(&launch.home).join(expand_path(&transfer.local, |name| variable(launch, name)))
}

/// `HOST:PATH`, or the bare path if there is no host.
pub fn address(host: &str, path: &str) -> String {
    if host.is_empty() { path.into() } else { format!("{host}:{path}") }
}

/// Prints the path of each file that it has made, ended by a zero byte. One that was there before
/// is not ours to remove.
pub fn stage_in(transfer: &Transfer, launch: &Launch) -> io::Result<()> {
    let (local, remote) = (local_path(transfer, launch), Path::new(&transfer.remote));
    let arrivals = || match remote.file_name().filter(|_| local.is_dir()) {
        Some(name) => matching(&local, Path::new(name)),
        None => fs::symlink_metadata(&local).map(|_| vec![local.clone()]).unwrap_or_default(),
    };
    let before: HashSet<_> = arrivals().into_iter().collect();
    let sources = match transfer.host.is_empty() {
        true => existing(remote)?.into_iter().filter(|it| !is_in_place(it, &local)).collect(),
        false => vec![address(&transfer.host, &transfer.remote).into()],
    };
    let copied = copy(&sources, local.clone().into(), &transfer.host, launch);
    for path in arrivals().into_iter().filter(|path| !before.contains(path)) {
        // Past the standard library's buffer, which nothing flushes in a forked child.
        unistd::write(io::stdout(), &[path.as_os_str().as_bytes(), b"\0"].concat())?;
    }
    copied
}

/// What has been copied is removed, unless the copy is the very same file.
pub fn stage_out(transfer: &Transfer, launch: &Launch) -> io::Result<()> {
    let remote = Path::new(&launch.home).join(&transfer.remote);
    let all = existing(&local_path(transfer, launch))?;
    let (in_place, others): (Vec<_>, Vec<_>) =
        all.into_iter().partition(|it| is_in_place(it, &remote));
    // Another host's file of the same name may or may not be this one, on a shared file system.
    let sources =
        if transfer.host.is_empty() { others.clone() } else { [&others[..], &in_place].concat() };
    copy(&sources, address(&transfer.host, &transfer.remote).into(), &transfer.host, launch)?;
    for path in others {
        // Without a slash at its end, which would lead through a link.
        let _ = scratch::remove_tree(path.components().as_path());
    }
    Ok(())
}

pub fn deliver(spooled: &Path, stream: &Stream, launch: &Launch) -> io::Result<()> {
    if stream.host.is_empty() {
        return append(spooled, Path::new(&stream.path));
    }
    let there = address(&stream.host, &stream.path);
    let send = |file: &Path| copy(&[file.into()], there.clone().into(), &stream.host, launch);
    // A copy takes its mode from its source, and the spooled file must stay its owner's alone.
    let mode = 0o666 & !launch.umask | 0o400;
    if mode == 0o600 && launch.earlier.is_empty() {
        return send(spooled);
    }
    let room = match private_directory(launch) {
        Err(_) if launch.earlier.is_empty() => return send(spooled),
        room => room?,
    };
    let whole = room.path().join(&stream.spool_name);
    // It also replaces the file, so what an earlier run delivered is fetched and added to.
    let is_continued = !launch.earlier.is_empty()
        && copy(&[there.clone().into()], whole.clone().into(), &stream.host, launch).is_ok();
    let set_mode = || fs::set_permissions(&whole, Permissions::from_mode(mode));
    match append(spooled, &whole).and_then(|()| set_mode()) {
        Ok(()) => send(&whole),
        Err(error) if is_continued => Err(error),
        // There is no room for it twice.
        Err(_) => send(spooled),
    }
}

/// In the job's TMPDIR, so that it is swept up whatever happens; or else beside that.
fn private_directory(launch: &Launch) -> io::Result<TempDir> {
    let own = Path::new(&launch.temporary_directory);
    let _ = DirBuilder::new().mode(0o700).create(own);
    let make = |parent: &Path| {
        tempfile::Builder::new().permissions(Permissions::from_mode(0o700)).tempdir_in(parent)
    };
    let inside = scratch::is_own_directory(own).then(|| make(own).ok()).flatten();
    inside.map_or_else(|| make(own.parent().unwrap_or(own)), Ok)
}

/// The job may have written there too.
fn append(source: &Path, to: &Path) -> io::Result<()> {
    let mut file =
        File::options().append(true).create(true).custom_flags(libc::O_NONBLOCK).open(to)?;
    if file.metadata()?.file_type().is_fifo() {
        return Err(io::Error::other("it is a pipe"));
    }
    io::copy(&mut File::open(source)?, &mut file)?;
    // A file server may only now say that the quota is used up.
    Ok(unistd::close(file)?)
}

fn copy(sources: &[PathBuf], to: OsString, host: &str, launch: &Launch) -> io::Result<()> {
    if sources.is_empty() {
        return Ok(());
    }
    let mut command = match launch.copy_command.split_first().filter(|_| !host.is_empty()) {
        Some((program, options)) => {
            let mut command = Command::new(program);
            command.args(options);
            command
        }
        None => {
            let mut command = Command::new("/bin/cp");
            command.args(["-RHp", "--"]);
            command
        }
    };
    let variables = launch.environment.iter();
    let variables = variables.map(|it| (OsStr::from_bytes(&it.name), OsStr::from_bytes(&it.value)));
    command.env_clear().envs(variables);
    let outcome =
        command.args(sources).arg(to).stdout(Stdio::null()).output().map_err(|error| {
            io::Error::other(format!("cannot run {}: {error}", command.get_program().display()))
        })?;
    if outcome.status.success() {
        return Ok(());
    }
    let complaint = String::from_utf8_lossy(&outcome.stderr);
    Err(io::Error::other(complaint.lines().next().map_or(outcome.status.to_string(), String::from)))
}

/// The file of this very name, or else those that fit it as a pattern.
fn existing(path: &Path) -> io::Result<Vec<PathBuf>> {
    let parts = || path.components().map(|part| part.as_os_str());
    let is_wild = |part: &&OsStr| part.as_bytes().iter().any(|byte| b"*?[".contains(byte));
    // A directory such as the TMPDIR of `7[1]` is not a pattern.
    let mut base = PathBuf::new();
    let mut rest = parts().peekable();
    while let Some(part) = rest.next_if(|part| !is_wild(part) || base.join(part).exists()) {
        base.push(part);
    }
    let found = match rest.peek() {
        None => fs::symlink_metadata(&base).map(|_| vec![base]).unwrap_or_default(),
        Some(_) => matching(&base, &rest.collect::<PathBuf>()),
    };
    match found.is_empty() {
        true => {
            Err(io::Error::new(io::ErrorKind::NotFound, format!("there is no {}", path.display())))
        }
        false => Ok(found),
    }
}

fn matching(directory: &Path, pattern: &Path) -> Vec<PathBuf> {
    let whole = format!("{}/{}", Pattern::escape(&directory.to_string_lossy()), pattern.display());
    let options = MatchOptions { require_literal_leading_dot: true, ..MatchOptions::new() };
    let found = glob::glob_with(&whole, options).into_iter().flatten().flatten();
    // `.*` would fit the directory above.
    found
        .filter(|path| !path.as_os_str().as_bytes().ends_with(b"/.") && !path.ends_with(".."))
        .collect()
}

/// Whether copying `source` to `to` would copy it onto itself.
fn is_in_place(source: &Path, to: &Path) -> bool {
    let identity = |path: &Path| fs::metadata(path).ok().map(|it| (it.dev(), it.ino()));
    let inside = to.join(source.file_name().unwrap_or_default());
    identity(source).is_some_and(|own| [identity(to), identity(&inside)].contains(&Some(own)))
}
