//! Whether a store is whole. sled rewrites the files that it opens, and may panic or hang on
//! damaged ones, so it gets a copy, in a process of its own.

use std::{
    fs,
    io::{self, Write},
    os::unix::process::{CommandExt, ExitStatusExt},
    path::Path,
    process::{self, Command, Stdio},
};

use anyhow::{Context, Result, bail, ensure};
use nix::{libc, unistd::alarm};
use prost::Message;
use serde::{Deserialize, Serialize};
use tempfile::TempDir;
use torsion_proto::{
    host::{PidLock, ServerHome},
    tls::digest,
};

use super::{raw::Log, rebuild};
use crate::{
    disk::need_room,
    replication::{REMEDY, ReplicaHome},
    store::{Chunks, Reader, Shelf, check_format, check_length, marked_in, sled_at},
};

/// `torsion store TRIAL HOME COPY` must call `try_copy`.
pub const TRIAL: &str = "try-copy";
const COPY: &str = "store.trial-";

#[derive(Serialize, Deserialize)]
pub(super) enum Verdict {
    Whole {
        summary: String,
        is_torn: bool,
    },
    Damaged(String),
    /// For a reason other than damage.
    Unusable(String),
}

/// For the server, once it has its lock and before it opens the store.
pub fn vet(home: &ServerHome) -> Result<()> {
    rebuild::put_in_place(home)?;
    let (places, prefix) = ([home.private(), std::env::temp_dir()], prefix_for(home));
    for entry in places.into_iter().flat_map(fs::read_dir).flatten().flatten() {
        let name = entry.file_name().to_string_lossy().into_owned();
        if name.starts_with(if entry.path().starts_with(home.private()) { COPY } else { &prefix }) {
            // Left by a server that was killed, whose child may still be at work in it.
            let _ = fs::remove_dir_all(entry.path());
        }
    }
    let is_new = !home.store().exists() && marked_in(home)? == 0;
    ensure!(
        !is_new || !home.reserve().exists() || home.replica().exists(),
        "{} is missing, though a server has run here; restore a backup, or remove {} to start with \
         an empty queue",
        home.store().display(),
        home.reserve().display()
    );
    // Another server's store has come, and is about to take this one's place.
    if is_new || ReplicaHome::of(home).arrived().exists() {
        return Ok(());
    }
    if examine(home)?.1 {
        tracing::warn!("dropped the store's torn last record, which had not been acknowledged");
    }
    Ok(())
}

/// What a whole store holds, in words.
pub fn check(home: &ServerHome) -> Result<String> {
    if let Some(pid) = PidLock::holder(&home.lock()) {
        bail!("the server is running, as process {pid}; stop it first, or check a backup");
    }
    ensure!(
        home.store().exists() || marked_in(home)? > 0,
        "there is no store in {}",
        home.private().display()
    );
    let (summary, is_torn) = examine(home)?;
    ReplicaHome::of(home).check_journal()?;
    let torn = if is_torn { "; a torn last record will be dropped" } else { "" };
    Ok(format!("{} is whole: {summary}{torn}", home.store().display()))
}

fn examine(home: &ServerHome) -> Result<(String, bool)> {
    let (store, root) = (home.store(), home.root().display());
    match judge(home)? {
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

pub(super) fn judge(home: &ServerHome) -> Result<Verdict> {
    // The store's own disk may be full.
    let copy = copy_to(&home.private(), home)
        .or_else(|error| copy_to(&std::env::temp_dir(), home).map_err(|_| error))
        .with_context(|| format!("cannot copy {} to check it", home.store().display()))?;
    let mut child = Command::new("/proc/self/exe");
    child.arg0("torsion").args(["store", TRIAL]).args([home.root(), copy.path()]);
    let output = child.stdin(Stdio::null()).output().context("cannot check the store")?;
    let unsaid = || match output.status.signal() {
        Some(libc::SIGKILL | libc::SIGTERM | libc::SIGINT | libc::SIGHUP) => {
            Verdict::Unusable(format!("the check of it ended with {}", output.status))
        }
        _ => Verdict::Damaged(format!("reading it ended with {}", output.status)),
    };
    let mut verdicts = serde_json::Deserializer::from_slice(&output.stdout).into_iter();
    Ok(verdicts.next().and_then(Result::ok).unwrap_or_else(unsaid))
}

/// Several servers may share a temporary directory.
fn prefix_for(home: &ServerHome) -> String {
    let [a, b, c, d, e, f, ..] = digest(home.root().as_os_str().as_encoded_bytes());
    format!("{COPY}{:x}-", u64::from_be_bytes([0, 0, a, b, c, d, e, f]))
}

fn copy_to(parent: &Path, home: &ServerHome) -> Result<TempDir> {
    need_room(parent, fs::metadata(home.store().join("db")).map_or(0, |file| file.len()))?;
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
            false => drop(fs::copy(entry, name)?),
        }
    }
    Ok(())
}

/// The child's side. It writes its verdict to standard output, and exits.
pub fn try_copy(home: &ServerHome, directory: &Path) -> ! {
    fn conclude(verdict: &Verdict) -> ! {
        let mut out = io::stdout().lock();
        let _ = serde_json::to_writer(&mut out, verdict).map(|()| out.flush());
        process::exit(0)
    }
    std::panic::set_hook(Box::new(|_| {
        conclude(&Verdict::Damaged("its records contradict each other".into()))
    }));
    let megabytes = fs::metadata(directory.join("db")).map_or(0, |file| file.len() >> 20);
    alarm::set(60 + 2 * megabytes as u32);
    conclude(&read_through(home, directory).unwrap_or_else(|error| match error.downcast_ref() {
        Some(sled::Error::Io(why)) if why.raw_os_error().is_some() => {
            Verdict::Unusable(why.to_string())
        }
        Some(_) => Verdict::Damaged("some of its records cannot be read".into()),
        None => Verdict::Damaged(error.to_string()),
    }))
}

fn read_through(home: &ServerHome, directory: &Path) -> Result<Verdict> {
    let marked = marked_in(home)?;
    let file = directory.join("db");
    let is_snapshot =
        |entry: fs::DirEntry| entry.file_name().as_encoded_bytes().starts_with(b"snap");
    let was_used = marked > 0 || fs::read_dir(directory)?.flatten().any(is_snapshot);
    ensure!(file.exists() || !was_used, "the file db is missing");
    let reader = Reader(Chunks::new(sled_at(directory).open()?));
    let header = reader.header()?;
    if let Err(newer) = check_format(header.format) {
        return Ok(Verdict::Unusable(newer.to_string()));
    }
    check_length(header.commit, marked)?;
    let digest = reader.0.digest()?;
    let expected = header.digest.or((header.commit == 0).then_some(0));
    ensure!(expected.is_none_or(|expected| expected == digest), "some of its records are missing");
    // No commit is begun until the one before is on disk, so only one can be torn.
    let later = match Log::open(&home.store().join("db")).ok().zip(expected) {
        Some((original, _)) => original.batches_after(&header.encode_to_vec())?,
        None => 0,
    };
    ensure!(later <= 1, "{later} commits after commit {} cannot be read", header.commit);
    let [live, old] = [Shelf::Live, Shelf::History].map(|on| reader.numbers(on, 0).count());
    let summary = format!("format {}, {live} jobs, and {old} more in history", header.format);
    Ok(Verdict::Whole { summary, is_torn: later == 1 })
}
