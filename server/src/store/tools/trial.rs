//! The child process in which `vetting` has sled read a copy of the store. It passes on the records
//! that it reads, so that a server loads its state in the same time.

use std::{
    fs::{self, File},
    io::{self, BufWriter, Write},
    os::fd::AsFd,
    path::Path,
    process,
};

use anyhow::{Result, bail, ensure};
use nix::unistd::alarm;
use prost::Message;
use serde::{Deserialize, Serialize};
use torsion_proto::host::ServerHome;

use super::{backup::write_field, raw::Log, shadow, vetting::has_served_alone};
use crate::disk::is_full;
use crate::store::{
    LOAD_ORDER, Reader, check_format, check_length, chunks::weigh, key::shelf_of_job, marked_in,
    redo, sled_at,
};

/// `torsion store TRIAL HOME COPY` must call `try_copy`.
pub const TRIAL: &str = "try-copy";
pub(super) const PIPE_BYTES: usize = 1 << 20;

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

/// What the child says: a verdict, or the number of the error that it has had for want of room.
pub(super) type Finding = Result<Verdict, i32>;

/// Writes the records to standard output and its verdict to standard error, and exits.
pub fn try_copy(home: &ServerHome, directory: &Path) -> ! {
    fn conclude(finding: &Finding) -> ! {
        let finding = serde_json::to_string(finding).unwrap_or_default();
        let _ = writeln!(io::stderr(), "\n{finding}");
        process::exit(0)
    }
    std::panic::set_hook(Box::new(|_| {
        conclude(&Ok(Verdict::Damaged("its records contradict each other".into())))
    }));
    let megabytes = fs::metadata(home.store().join("db")).map_or(0, |file| file.len() >> 20);
    alarm::set(60 + 2 * megabytes as u32);
    conclude(&read_through(home, directory).or_else(|error| {
        match (error.downcast_ref(), error.downcast_ref::<io::Error>()) {
            (Some(sled::Error::Io(why)), _) | (_, Some(why))
                if let Some(number) = why.raw_os_error() =>
            {
                if is_full(&error) {
                    Err(number)
                } else {
                    Ok(Verdict::Unusable(why.to_string()))
                }
            }
            (Some(_), _) => Ok(Verdict::Damaged("some of its records cannot be read".into())),
            (None, _) => Ok(Verdict::Damaged(error.to_string())),
        }
    }))
}

fn read_through(home: &ServerHome, directory: &Path) -> Result<Verdict> {
    let (marked, file) = (marked_in(home), home.store().join("db"));
    let is_snapshot =
        |entry: fs::DirEntry| entry.file_name().as_encoded_bytes().starts_with(b"snap");
    let was_used = marked > Some(0)
        || has_served_alone(home)
        || fs::read_dir(directory)?.flatten().any(is_snapshot);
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
    ensure!(marked.is_some() || !header.is_counted, "the file store.commit is missing, or spoilt");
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
        for record in reader.records.scan_from(&[tag], &[tag], weigh) {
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
