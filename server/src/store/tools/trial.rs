//! Whether a store is whole. sled rewrites the files that it opens, and may panic or hang on
//! damaged ones, so it gets a copy, in a process of its own. That process passes on the records that
//! it reads, so that a server loads its state in the same time.

use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader, BufWriter, Write},
    os::{
        fd::AsFd,
        unix::process::{CommandExt, ExitStatusExt},
    },
    path::Path,
    process::{self, Command, Stdio},
};

use anyhow::{Context, Result, bail, ensure};
use nix::{
    fcntl::{FcntlArg, fcntl},
    libc,
    unistd::alarm,
};
use prost::Message;
use serde::{Deserialize, Serialize};
use tempfile::TempDir;
use torsion_proto::{
    host::{PidLock, ServerHome},
    tls::digest,
};

use super::{backup::write_field, raw::Log, rebuild, shadow};
use crate::{
    disk::need_room,
    replication::{REMEDY, ReplicaHome},
    state::State,
    store::{
        LOAD_ORDER, Loader, Reader, check_format, check_length, chunks::weigh, key::shelf_of_job,
        marked_in, redo, sled_at,
    },
};

/// `torsion store TRIAL HOME COPY` must call `try_copy`.
pub const TRIAL: &str = "try-copy";
const COPY: &str = "store.trial-";
const PIPE_BYTES: usize = 1 << 20;
/// sled's table of its pages, which it writes when it opens, is at most this part of its file.
const TABLE_PART: u64 = 8;

/// Gets the key and value of each record of the state, before it is known whether they are all.
type Taker<'a> = &'a mut dyn FnMut(&[u8], &[u8]);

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
        return Ok(false);
    }
    if examine(home, take)?.1 {
        tracing::warn!("dropped the store's torn last record, which had not been acknowledged");
    }
    Ok(true)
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
    // The store's own disk may be full.
    let copy = copy_to(&home.private(), home)
        .or_else(|error| copy_to(&std::env::temp_dir(), home).map_err(|_| error))
        .with_context(|| format!("cannot copy {} to check it", home.store().display()))?;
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
    match lines.find_map(|line| serde_json::from_slice(line).ok()).unwrap_or_else(unsaid) {
        whole @ Verdict::Whole { .. } => Ok(received.map(|()| whole)?),
        other => Ok(other),
    }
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

/// The child's side. It writes the records to standard output and its verdict to standard error,
/// and exits.
pub fn try_copy(home: &ServerHome, directory: &Path) -> ! {
    fn conclude(verdict: &Verdict) -> ! {
        let verdict = serde_json::to_string(verdict).unwrap_or_default();
        let _ = writeln!(io::stderr(), "\n{verdict}");
        process::exit(0)
    }
    std::panic::set_hook(Box::new(|_| {
        conclude(&Verdict::Damaged("its records contradict each other".into()))
    }));
    let megabytes = fs::metadata(home.store().join("db")).map_or(0, |file| file.len() >> 20);
    alarm::set(60 + 2 * megabytes as u32);
    conclude(&read_through(home, directory).unwrap_or_else(|error| {
        match (error.downcast_ref(), error.downcast_ref::<io::Error>()) {
            (Some(sled::Error::Io(why)), _) | (_, Some(why)) if why.raw_os_error().is_some() => {
                Verdict::Unusable(why.to_string())
            }
            (Some(_), _) => Verdict::Damaged("some of its records cannot be read".into()),
            (None, _) => Verdict::Damaged(error.to_string()),
        }
    }))
}

fn read_through(home: &ServerHome, directory: &Path) -> Result<Verdict> {
    let (marked, file) = (marked_in(home)?, home.store().join("db"));
    let is_snapshot =
        |entry: fs::DirEntry| entry.file_name().as_encoded_bytes().starts_with(b"snap");
    let was_used = marked > 0 || fs::read_dir(directory)?.flatten().any(is_snapshot);
    ensure!(file.exists() || !was_used, "the file db is missing");
    if file.exists() {
        shadow::cast(&file, &directory.join("db"))?;
    }
    let (reader, header) = Reader::open(&sled_at(directory))?;
    if let Err(newer) = check_format(header.format) {
        return Ok(Verdict::Unusable(newer.to_string()));
    }
    if let Some(name) = redo::lacking(&home.store(), header.format) {
        bail!("the file {name} is missing, or has been cut");
    }
    let found = redo::Found::read(&home.store())?;
    let (last_begun, (commit, _)) = (found.last_begun, reader.redo(header.commit, found)?);
    check_length(commit, marked)?;
    let expected = header.digest.or((header.commit == 0).then_some(0));
    // No batch is begun until the one before is on disk, so only one can be torn.
    let later = match Log::open(&file).ok().zip(expected) {
        Some((original, _)) => original.batches_after(&header.encode_to_vec())?,
        None => 0,
    };
    ensure!(later <= 1, "{later} commits after commit {} cannot be read", header.commit);

    let (mut digest, mut jobs) = (0u64, [0; 2]);
    let mut output = BufWriter::with_capacity(PIPE_BYTES / 4, unbuffered_output()?);
    let others = (0..=u8::MAX).filter(|tag| !LOAD_ORDER.contains(tag));
    for tag in LOAD_ORDER.iter().copied().chain(others) {
        let weigh = |(key, value): &(sled::IVec, sled::IVec)| {
            digest = digest.wrapping_add(weigh(key, value))
        };
        for record in reader.0.scan_from(&[tag], &[tag], weigh) {
            let (key, value) = record?;
            shelf_of_job(&key).into_iter().for_each(|shelf| jobs[shelf as usize] += 1);
            if LOAD_ORDER.contains(&tag) {
                write_field(&mut output, &key).and_then(|()| write_field(&mut output, &value))?;
            }
        }
    }
    output.flush()?;
    ensure!(expected.is_none_or(|expected| expected == digest), "some of its records are missing");
    let [live, old] = jobs;
    let summary = format!("format {}, {live} jobs, and {old} more in history", header.format);
    // A torn batch that the redo log still has is no loss.
    let is_torn = last_begun > commit || (later == 1 && commit == header.commit);
    Ok(Verdict::Whole { summary, is_torn })
}

/// `Stdout` would look for the end of each line.
fn unbuffered_output() -> io::Result<File> {
    Ok(io::stdout().as_fd().try_clone_to_owned()?.into())
}
