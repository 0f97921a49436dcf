//! The files that a job's processes have open or mapped, or are in.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    ffi::OsStr,
    fs::{self, File, Metadata, Permissions},
    io,
    os::{
        fd::AsRawFd,
        unix::{
            ffi::OsStrExt,
            fs::{FileTypeExt, MetadataExt, OpenOptionsExt, PermissionsExt, fchown},
        },
    },
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use nix::{
    fcntl::{AT_FDCWD, AtFlags},
    libc,
    sys::stat::makedev,
    unistd::{AccessFlags, Pid, faccessat},
};
use rustix::fs::{StatxFlags, statx};
use torsion_proto::wire::checkpoint::HeldFile;

use super::{Subject, criu};

const DELETED: &[u8] = b" (deleted)";
/// Memory that only looks like a deleted file. CRIU saves it by itself.
const MEMORY: [&str; 5] = ["/memfd:", "/SYSV", "/dev/zero", "/anon_hugepage", "/[aio]"];
/// Of /dev/null and its like.
const PLAIN_DEVICES: [u64; 5] =
    [makedev(1, 3), makedev(1, 5), makedev(1, 7), makedev(1, 8), makedev(1, 9)];
/// The files in /proc that show everyone the same.
const PUBLIC: [&str; 7] =
    ["cpuinfo", "diskstats", "loadavg", "meminfo", "stat", "uptime", "vmstat"];

/// Lists them, and copies into `part` those that may not be there at a restore: deleted ones, and
/// our own binary, which an upgrade replaces.
pub fn survey(subject: &Subject, part: &Path) -> Result<Vec<HeldFile>> {
    let identity = |file: &Metadata| (file.dev(), file.ino());
    let own_binary = identity(&fs::metadata("/proc/self/exe")?);
    let outputs = subject.outputs.iter().map(|file| file.and_then(|file| file.metadata().ok()));
    let outputs: Vec<_> =
        outputs.map(|o| o.filter(Metadata::is_file).map(|o| identity(&o))).collect();
    let (mut places, mut files) = (BTreeMap::new(), Vec::new());
    for link in subject.members().into_iter().flat_map(links_of) {
        let (Ok(path), Ok(found)) = (fs::read_link(&link), fs::metadata(&link)) else { continue };
        if !can_be_handed_over(&path, &found) {
            continue;
        }
        let place = match places.entry(identity(&found)) {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(new) => {
                let output = outputs.iter().position(|&output| output == Some(identity(&found)));
                let is_passing = identity(&found) == own_binary || is_deleted(&path);
                let is_carried = found.is_file() && is_passing && output.is_none();
                if is_carried {
                    io::copy(&mut File::open(&link)?, &mut File::create(copy(part, files.len()))?)
                        .with_context(|| format!("cannot save {}", path.display()))?;
                }
                files.push(HeldFile {
                    path: path.as_os_str().as_bytes().to_vec().into(),
                    output: output.map(|output| output as u32),
                    is_carried,
                    written_up_to: found.is_file().then_some(found.len()),
                    uid: found.uid(),
                    gid: found.gid(),
                    mode: found.mode(),
                    ..HeldFile::default()
                });
                *new.insert(files.len() - 1)
            }
        };
        note_use(&mut files[place], &link)?;
    }
    Ok(files)
}

/// Whether the owner can still reach them all. To be asked among the job's mounts.
pub fn check(subject: &Subject, files: &[HeldFile]) -> Result<()> {
    let mut named = files.iter().filter(|file| !file.is_carried && file.output.is_none());
    subject.as_owner(|| named.try_for_each(|file| reach(file, path_of(file), subject).map(drop)))
}

/// Each file again, in the order of `files`. To be asked among the job's mounts.
pub fn gather(subject: &Subject, files: &[HeldFile], part: &Path) -> Result<Vec<File>> {
    let gather_one = |(place, file): (usize, &HeldFile)| {
        if file.is_carried {
            return unpack(file, &copy(part, place), &subject.home.spool())
                .with_context(|| format!("cannot bring back {}", path_of(file).display()));
        }
        let path = match file.output {
            None => path_of(file).to_owned(),
            Some(output) => {
                let output = subject.outputs.get(output as usize).copied().flatten();
                link_to(output.context("its output files are not as they were")?)
            }
        };
        subject.as_owner(|| {
            let reached = reach(file, &path, subject)?;
            // The job ran on past this image, and will write the rest again.
            if let Some(size) = file.written_up_to.filter(|_| file.is_written)
                && reached.metadata().is_ok_and(|now| now.is_file() && now.len() > size)
            {
                File::options().write(true).open(link_to(&reached))?.set_len(size)?;
            }
            Ok(reached)
        })
    };
    files.iter().enumerate().map(gather_one).collect()
}

pub fn link_to(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

fn links_of(pid: Pid) -> impl Iterator<Item = PathBuf> {
    let process = PathBuf::from(format!("/proc/{pid}"));
    let listed = ["fd", "map_files"].map(|list| fs::read_dir(process.join(list)));
    let listed = listed.into_iter().flatten().flatten().flatten().map(|entry| entry.path());
    listed.chain(["cwd", "root", "exe"].map(|link| process.join(link)))
}

fn can_be_handed_over(path: &Path, found: &Metadata) -> bool {
    let (name, kind) = (path.as_os_str().as_bytes(), found.file_type());
    let is_memory =
        name.ends_with(DELETED) && MEMORY.iter().any(|m| name.starts_with(m.as_bytes()));
    // What is about one of the job's processes cannot be opened before they are there again.
    let is_about_process =
        name.strip_prefix(b"/proc/").and_then(<[u8]>::first).is_some_and(u8::is_ascii_digit);
    let is_plain_device = kind.is_char_device() && PLAIN_DEVICES.contains(&found.rdev());
    let is_of_a_kind = kind.is_file() || kind.is_dir() || kind.is_fifo() || is_plain_device;
    path.is_absolute() && is_of_a_kind && !is_memory && !is_about_process
}

/// The kernel's own files may show or allow more once root has opened them, as CRIU is about to.
fn is_the_same_to_root(path: &Path, found: &Metadata, is_written: bool) -> bool {
    match path.strip_prefix("/proc") {
        Ok(name) => found.is_dir() || PUBLIC.iter().any(|public| name == Path::new(public)),
        Err(_) => !(is_written && path.starts_with("/sys")),
    }
}

/// NFS keeps a deleted file under another name for as long as it is open.
fn is_deleted(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().as_bytes();
    name.ends_with(DELETED) || name.starts_with(b".nfs")
}

fn note_use(file: &mut HeldFile, link: &Path) -> Result<()> {
    let found =
        statx(AT_FDCWD, link, rustix::fs::AtFlags::empty(), StatxFlags::MNT_ID | StatxFlags::INO)?;
    let key = criu::file_key(found.stx_mnt_id, found.stx_ino);
    if !file.keys.contains(&key) {
        file.keys.push(key);
    }
    // The mode of such a link says how the file was opened; that of `cwd` and its like, nothing.
    let mode = fs::symlink_metadata(link)?.mode();
    let [reads, writes] = [0o400, 0o200].map(|bit| mode & bit != 0 && mode & 0o077 == 0);
    (file.is_read, file.is_written) = (file.is_read || reads, file.is_written || writes);
    if writes && (reads || position_of(link) != file.written_up_to) {
        file.written_up_to = None;
    }
    Ok(())
}

/// Where the next write goes. `None` if that is wherever the file ends, as others may add to it too.
fn position_of(link: &Path) -> Option<u64> {
    let info = link.parent()?.with_file_name("fdinfo").join(link.file_name()?);
    let info = fs::read_to_string(info).ok()?;
    let field = |name| Some(info.lines().find_map(|line| line.strip_prefix(name))?.trim());
    let flags = i32::from_str_radix(field("flags:")?, 8).ok()?;
    field("pos:")?.parse().ok().filter(|_| flags & libc::O_APPEND == 0)
}

/// With the owner's rights. It only points at the file, so nothing can block or be set off.
fn reach(file: &HeldFile, path: &Path, subject: &Subject) -> Result<File> {
    let attempt = || -> io::Result<File> {
        let reached = File::options().read(true).custom_flags(libc::O_PATH).open(path)?;
        // A link may lead anywhere by now.
        let (real, found) = (fs::read_link(link_to(&reached))?, reached.metadata()?);
        if !can_be_handed_over(&real, &found)
            || !is_the_same_to_root(&real, &found, file.is_written)
        {
            return Err(io::Error::other(format!("{} is not a plain file", real.display())));
        }
        let mut needed = AccessFlags::F_OK;
        needed.set(AccessFlags::R_OK, file.is_read);
        needed.set(AccessFlags::W_OK, file.is_written);
        // Owners could give themselves any rights to their own files.
        if found.uid() != subject.launch.team().uid {
            faccessat(AT_FDCWD, &link_to(&reached), needed, AtFlags::AT_EACCESS)?;
        }
        Ok(reached)
    };
    attempt().with_context(|| format!("its owner cannot open {} again", path_of(file).display()))
}

/// A copy with no name, so that the part stays as it is and can be discarded.
fn unpack(file: &HeldFile, saved: &Path, directory: &Path) -> io::Result<File> {
    let mut copy = tempfile::tempfile_in(directory)?;
    io::copy(&mut File::open(saved)?, &mut copy)?;
    fchown(&copy, Some(file.uid), Some(file.gid))?;
    copy.set_permissions(Permissions::from_mode(file.mode & 0o777))?;
    // No file that is open for writing can be a process's program.
    File::open(link_to(&copy))
}

fn copy(part: &Path, place: usize) -> PathBuf {
    part.join(format!("held-{place}"))
}

fn path_of(file: &HeldFile) -> &Path {
    Path::new(OsStr::from_bytes(&file.path))
}
