//! Whether a store is whole. sled rewrites the files that it opens, and may panic or hang on
//! damaged ones, so it gets a copy, in a process of its own: see `trial`.

use std::{
    fs,
    io::{self, BufRead, BufReader},
    os::unix::process::{CommandExt, ExitStatusExt},
    path::Path,
    process::{Command, Stdio},
};

use anyhow::{Context, Result, bail, ensure};
use nix::{
    fcntl::{FcntlArg, fcntl},
    libc,
};
use tempfile::TempDir;
use torsion_proto::{
    host::{PidLock, ServerHome},
    tls::digest,
};

use super::{
    rebuild,
    trial::{Finding, PIPE_BYTES, TRIAL, Verdict},
};
use crate::{
    disk::need_room,
    replication::{REMEDY, ReplicaHome},
    state::State,
    store::{Loader, marked_in, redo},
};

const COPY: &str = "store.trial-";
/// sled's table of its pages, which it writes when it opens, is at most this part of its file.
const TABLE_PART: u64 = 8;

/// Gets the key and value of each record of the state, before it is known whether they are all.
type Taker<'a> = &'a mut dyn FnMut(&[u8], &[u8]);

/// For the server, once it has its lock and before it opens the store.
pub fn vet(home: &ServerHome) -> Result<()> {
    vet_for(home, &mut |_, _| {}).map(drop)
}

/// Also returns what `Store::load` would, unless that is left to it.
pub fn vet_and_load(home: &ServerHome) -> Result<Option<State>> {
    let mut loader = Some(Loader::default());
    let was_read = vet_for(home, &mut |key, value| {
        loader.take_if(|loader| loader.take(key, value).is_err());
    })?;
    Ok(loader.filter(|_| was_read).map(|loader| loader.state))
}

/// Returns whether there was a store to read.
fn vet_for(home: &ServerHome, take: Taker) -> Result<bool> {
    if rebuild::is_ready(home) {
        rebuild::put_in_place(home)?;
        let report = rebuild::report_in(home);
        tracing::warn!(
            "finished a restore or a recovery that was broken off; see {}",
            report.display()
        );
    }
    sweep(home);
    let is_new = !home.store().exists() && marked_in(home) <= Some(0);
    ensure!(
        !(is_new && has_served_alone(home)),
        "{} is missing, though a server has run here; restore a backup, or remove {} to start with \
         an empty queue",
        home.store().display(),
        home.reserve().display()
    );
    // Another server's store has come, and is about to take this one's place.
    if is_new || ReplicaHome::of(home).arrived().exists() {
        return Ok(false);
    }
    if examine(home, take)?.1 {
        tracing::warn!("dropped the store's torn last record, which had not been acknowledged");
    }
    Ok(true)
}

/// One of several puts its reserve by before it has a store.
pub(super) fn has_served_alone(home: &ServerHome) -> bool {
    home.reserve().exists() && !home.replica().exists()
}

/// Removes the copies and drafts of a server or a command that was killed. The caller has the lock.
pub(super) fn sweep(home: &ServerHome) {
    let (private, temporary) = (home.private(), std::env::temp_dir());
    let leavings = [(&private, COPY), (&private, rebuild::DRAFT), (&temporary, &prefix_for(home))];
    for (place, prefix) in leavings {
        let entries = fs::read_dir(place).into_iter().flatten().flatten();
        for entry in entries.filter(|it| it.file_name().to_string_lossy().starts_with(prefix)) {
            // The child of a server that was killed may still be at work in it.
            let _ = fs::remove_dir_all(entry.path());
        }
    }
}

/// What a whole store holds, in words.
pub fn check(home: &ServerHome) -> Result<String> {
    if let Some(pid) = PidLock::holder(&home.lock()) {
        bail!("the server is running, as process {pid}; stop it first, or check a backup");
    }
    ensure!(
        !rebuild::is_ready(home),
        "a restore or a recovery was broken off; the server's start finishes it, and so does \
         `torsion store recover`"
    );
    ensure!(
        home.store().exists() || marked_in(home) > Some(0),
        "there is no store in {}",
        home.private().display()
    );
    let (summary, is_torn) = examine(home, &mut |_, _| {})?;
    ReplicaHome::of(home).check_journal()?;
    let torn = if is_torn { "; a torn last record will be dropped" } else { "" };
    Ok(format!("{} is whole: {summary}{torn}", home.store().display()))
}

fn examine(home: &ServerHome, take: Taker) -> Result<(String, bool)> {
    let (store, root) = (home.store(), home.root().display());
    match judge(home, take)? {
        Verdict::Whole { summary, is_torn } => Ok((summary, is_torn)),
        Verdict::Unusable(why) => bail!("cannot open the store in {}: {why}", store.display()),
        Verdict::Damaged(why) if home.replica().exists() => {
            bail!("cannot open the store in {}: it is damaged: {why}; {REMEDY}", store.display())
        }
        Verdict::Damaged(why) => bail!(
            "cannot open the store in {}: it is damaged: {why}. Its files are left as they are; \
             `torsion store recover -d {root}` keeps the jobs that are intact",
            store.display()
        ),
    }
}

pub(super) fn judge(home: &ServerHome, take: Taker) -> Result<Verdict> {
    // The store's own disk may be full. That shows before any record is read.
    judge_in(&home.private(), home, take)
        .or_else(|error| judge_in(&std::env::temp_dir(), home, take).map_err(|_| error))
}

fn judge_in(parent: &Path, home: &ServerHome, take: Taker) -> Result<Verdict> {
    let no_copy = || format!("cannot copy {} to check it", home.store().display());
    let copy = copy_to(parent, home).with_context(no_copy)?;
    let mut child = Command::new("/proc/self/exe");
    child.arg0("torsion").args(["store", TRIAL]).args([home.root(), copy.path()]);
    child.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = child.spawn().context("cannot check the store")?;
    let records = child.stdout.take().context("cannot check the store")?;
    // It is only faster so.
    let _ = fcntl(&records, FcntlArg::F_SETPIPE_SZ(PIPE_BYTES as i32));
    let received = receive(BufReader::with_capacity(PIPE_BYTES, records), take);
    let output = child.wait_with_output()?;
    let unsaid = || match output.status.signal() {
        Some(
            libc::SIGKILL
            | libc::SIGTERM
            | libc::SIGINT
            | libc::SIGHUP
            | libc::SIGXFSZ
            | libc::SIGXCPU,
        ) => Verdict::Unusable(format!("the check of it ended with {}", output.status)),
        _ => Verdict::Damaged(format!("reading it ended with {}", output.status)),
    };
    // The dynamic loader, or a library that it preloads, may have had something to say too.
    let mut lines = output.stderr.split(|&byte| byte == b'\n');
    let finding = lines.find_map(|line| serde_json::from_slice::<Finding>(line).ok());
    let finding = finding.unwrap_or_else(|| Ok(unsaid())).map_err(io::Error::from_raw_os_error);
    Ok(match (finding.with_context(no_copy)?, received) {
        (Verdict::Whole { .. }, Err(why)) => Verdict::Unusable(why.to_string()),
        (verdict, _) => verdict,
    })
}

fn receive(mut input: impl BufRead, take: Taker) -> io::Result<()> {
    let mut fields = [Vec::new(), Vec::new()];
    while !input.fill_buf()?.is_empty() {
        for field in &mut fields {
            let mut length = [0; 4];
            input.read_exact(&mut length)?;
            field.resize(u32::from_le_bytes(length) as usize, 0);
            input.read_exact(field)?;
        }
        take(&fields[0], &fields[1]);
    }
    Ok(())
}

/// Several servers may share a temporary directory.
fn prefix_for(home: &ServerHome) -> String {
    let [a, b, c, d, e, f, ..] = digest(home.root().as_os_str().as_encoded_bytes());
    format!("{COPY}{:x}-", u64::from_be_bytes([0, 0, a, b, c, d, e, f]))
}

/// Of sled's small files. The child puts a shadow in place of the large one.
fn copy_to(parent: &Path, home: &ServerHome) -> Result<TempDir> {
    let length = fs::metadata(home.store().join("db")).map_or(0, |file| file.len());
    // The old table and the new.
    need_room(parent, 2 * length / TABLE_PART)?;
    let copy = rebuild::private_directory(parent, &prefix_for(home))?;
    if home.store().exists() {
        copy_tree(&home.store(), copy.path())?;
    }
    Ok(copy)
}

fn copy_tree(from: &Path, to: &Path) -> io::Result<()> {
    for entry in fs::read_dir(from)? {
        let (entry, name) = entry.map(|entry| (entry.path(), to.join(entry.file_name())))?;
        match entry.is_dir() {
            true => fs::create_dir(&name).and_then(|()| copy_tree(&entry, &name))?,
            false if ["db"].iter().chain(&redo::FILES).any(|own| entry.ends_with(own)) => {}
            false => drop(fs::copy(entry, name)?),
        }
    }
    Ok(())
}
