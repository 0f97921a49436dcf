//! What outlives the processes that made it: files in /dev/shm, and System V's memory segments,
//! semaphores and message queues. None says which job it is from, so a user's are removed when the
//! last of their processes has left the node.

use std::{
    fs::{self, File},
    io::Write,
    os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt},
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::LazyLock,
};

use itertools::Itertools;
use nix::unistd::geteuid;
use torsion_proto::{JobName, host::MomHome};

use super::spare;

const DIRECTORY: &str = "/dev/shm";
/// The kernel's tables, and the option of `ipcrm` for each.
const TABLES: [(&str, &str); 3] =
    [("/proc/sysvipc/shm", "-m"), ("/proc/sysvipc/sem", "-s"), ("/proc/sysvipc/msg", "-q")];

#[derive(Default)]
pub struct Shared {
    files: Vec<PathBuf>,
    /// Arguments for `ipcrm`.
    objects: Vec<String>,
}

impl Shared {
    /// What `uid` has made since a job began. If a process of theirs may still be using it, that
    /// time is noted instead, for the end of their next job.
    pub fn abandoned(uid: u32, began: i64, tmpdir: &str, home: &MomHome) -> Self {
        let note = home.private().join(format!("shared.{uid}"));
        let noted = fs::read_to_string(&note).ok();
        let noted = noted.and_then(|text| text.lines().filter_map(|it| it.parse().ok()).min());
        // Files are stamped by a clock that lags by a tick.
        let since = noted.unwrap_or(i64::MAX).min(began - 1);
        let own = Self { files: files(uid, since, tmpdir), objects: objects(uid, since) };
        if own.is_empty() || !is_at_work(uid) {
            noted.map(|_| fs::remove_file(note));
            return own;
        }
        if noted != Some(since) {
            // Added to, since other shepherds may be doing the same.
            let opened = File::options().append(true).create(true).mode(0o600).open(note);
            let _ = opened.and_then(|mut note| note.write_all(format!("{since}\n").as_bytes()));
        }
        Self::default()
    }

    pub fn is_empty(&self) -> bool {
        self.files.is_empty() && self.objects.is_empty()
    }

    /// To be called with the owner's rights.
    pub fn remove(&self) {
        self.files.iter().for_each(|path| drop(super::remove_tree(path)));
        if !self.objects.is_empty() {
            let mut command = Command::new("/usr/bin/ipcrm");
            let _ = command.args(&self.objects).env_clear().stderr(Stdio::null()).status();
        }
    }
}

/// `tmpdir` is the job's; if it was here, so are those of other jobs.
fn files(uid: u32, since: i64, tmpdir: &str) -> Vec<PathBuf> {
    if !fs::metadata(DIRECTORY).is_ok_and(|it| it.ctime() >= since) {
        return Vec::new();
    }
    let entries = fs::read_dir(DIRECTORY).into_iter().flatten().flatten();
    let has_tmpdirs = Path::new(tmpdir).parent() == Some(Path::new(DIRECTORY));
    let entries =
        entries.filter(|it| !(has_tmpdirs && is_tmpdir(&it.file_name().to_string_lossy())));
    let is_new = |it: fs::Metadata| it.uid() == uid && it.ctime() >= since;
    entries.filter(|entry| entry.metadata().is_ok_and(is_new)).map(|entry| entry.path()).collect()
}

fn is_tmpdir(name: &str) -> bool {
    name.starts_with(spare::PREFIX) || JobName::parse(name).is_some_and(|_| name.contains('.'))
}

fn objects(uid: u32, since: i64) -> Vec<String> {
    static OPENED: LazyLock<[Option<File>; 3]> =
        LazyLock::new(|| TABLES.map(|(path, _)| File::open(path).ok()));
    let has_rows = |table: &File| {
        let mut start = [0; 512];
        let length = table.read_at(&mut start, 0).unwrap_or(0);
        start[..length].trim_ascii_end().contains(&b'\n')
    };
    let tables = TABLES.iter().zip(&*OPENED).filter(|(_, it)| it.as_ref().is_some_and(has_rows));
    let arguments = |(&(path, option), _): (&(&str, &str), _)| {
        let ids = ids_in(&fs::read_to_string(path).unwrap_or_default(), uid, since);
        ids.unwrap_or_default().into_iter().map(move |id| format!("{option}{id}")).collect_vec()
    };
    tables.flat_map(arguments).collect()
}

/// It goes by the creator, who can give an object away and still remove it.
fn ids_in(table: &str, uid: u32, since: i64) -> Option<Vec<i64>> {
    let mut rows = table.lines().map(|line| line.split_whitespace().collect_vec());
    let heading = rows.next()?;
    let column = |name| heading.iter().position(|&own| own == name);
    let (creator, changed) = (column("cuid")?, column("ctime")?);
    let id = |row: Vec<&str>| {
        let number = |column: usize| row.get(column)?.parse::<i64>().ok();
        (number(creator)? == uid.into() && number(changed)? >= since).then(|| number(1))?
    };
    Some(rows.filter_map(id).collect())
}

fn is_at_work(uid: u32) -> bool {
    let all = || procfs::process::all_processes().into_iter().flatten().flatten();
    uid == geteuid().as_raw()
        || all().any(|it| it.status().is_ok_and(|it| it.ruid == uid && !it.state.starts_with('Z')))
}
