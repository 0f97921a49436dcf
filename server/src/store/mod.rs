//! The server's disk: sled, with a redo log in front of it.
//!
//! A commit is durable once it is in the redo log. sled gets many commits at a time, on another
//! thread, and until then they are read from memory.
//!
//! sled's recovery stops without a word at a damaged record. So it is given a digest of all records
//! each time, the number of the last commit is also kept in a file apart, and `tools::vet` tries
//! both before the store itself is opened.

#[cfg(test)]
mod ageing;
mod batch;
mod chunks;
mod codec;
mod key;
mod loader;
#[cfg(test)]
mod power_cuts;
mod preemption;
mod reader;
mod records;
mod redo;
mod replica;
mod scheduling;
mod sync;
#[cfg(test)]
mod tests;
pub mod tools;

use std::{
    fs::{self, File},
    os::unix::fs::{FileExt, OpenOptionsExt},
    path::{Path, PathBuf},
    thread::{self, JoinHandle},
};

use anyhow::{Result, anyhow, ensure};
pub use batch::Batch;
use batch::Expiry;
use chunks::{Changes, Chunks};
pub use codec::decode;
use key::tag;
pub use key::{Key, Shelf};
pub use loader::Loader;
use prost::Message;
pub use reader::Reader;
use records::Lot;
use redo::Redo;
use torsion_proto::{
    host::{ServerHome, files},
    wire::store,
};

use crate::state::State;

/// To be raised whenever an earlier release would misread a record, with a fixture of the old one.
pub const FORMAT: u32 = 3;
const MARK_DIGITS: usize = 20;
/// The state is in memory already, so sled needs little more than the pages being written.
const CACHE_BYTES: u64 = 1 << 20;
/// sled gets this many records at a time, and can be read by no one while it takes them.
const LOT: usize = 256;
/// With this many lots' worth gathered, commits wait for sled.
const MOST_LOTS: usize = 16;

/// A job refers to its queue, and a run to its job and nodes. The ledger comes after the
/// runs, which are then charged from its time on.
pub const LOAD_ORDER: &[u8] = &[
    tag::SERVER,
    tag::MEMBERSHIP,
    tag::NEXT_JOB_NUMBER,
    tag::POLICY,
    tag::QUEUE,
    tag::NODE,
    tag::RESERVATION,
    tag::JOB,
    tag::PREEMPTION,
    tag::LEDGER,
    tag::IMPORT,
    tag::RECEIPT,
];

/// The one writer.
pub struct Store {
    reader: Reader,
    directory: PathBuf,
    mark: File,
    commit: u64,
    /// Made by the first commit, so that a store can be opened on a full disk.
    redo: Option<Redo>,
    /// Of the lot that is gathering.
    expiry: Option<Expiry>,
    /// What sled has, unless it is being given a lot by `filing`.
    filed: store::Header,
    filing: Option<JoinHandle<Result<store::Header>>>,
    lot: usize,
    /// A write has failed, so memory no longer says which commits sled and the redo log have.
    is_spoilt: bool,
}

fn sled_at(directory: &Path) -> sled::Config {
    sled::Config::new().path(directory).cache_capacity(CACHE_BYTES).flush_every_ms(None)
}

/// How many commits are known to have been acknowledged, unless the file that says so is spoilt.
fn marked_in(home: &ServerHome) -> Option<u64> {
    fs::read_to_string(home.commit_mark()).ok()?.trim().parse().ok()
}

fn header(commit: u64, digest: u64) -> store::Header {
    store::Header { format: FORMAT, commit, digest: Some(digest), time: 0, is_counted: true }
}

fn check_format(format: u32) -> Result<()> {
    ensure!(
        format <= FORMAT,
        "it was written by a newer release of Torsion: it has format {format}, and this release \
         reads formats up to {FORMAT}"
    );
    Ok(())
}

fn check_length(commit: u64, marked: Option<u64>) -> Result<()> {
    let marked = marked.unwrap_or(0);
    ensure!(marked <= commit, "it ends at commit {commit}, but {marked} were acknowledged");
    Ok(())
}

impl Store {
    pub fn open(home: &ServerHome) -> Result<Self> {
        Self::open_with(home, sled_at(&home.store()), LOT)
    }

    fn open_with(home: &ServerHome, config: sled::Config, lot: usize) -> Result<Self> {
        let directory = home.store();
        files::create_directory(&directory, 0o700)?;
        let (reader, mut filed) = Reader::open(&config)?;
        check_format(filed.format)?;
        let (commit, expiry) = reader.redo(filed.commit, redo::Found::read(&directory)?)?;
        check_length(commit, marked_in(home))?;
        filed.digest = Some(filed.digest.map_or_else(|| reader.records.chunks.digest(), Ok)?);
        let mark = (File::options().write(true).create(true).truncate(false).mode(0o600))
            .open(home.commit_mark())?;
        // What recovery found may so far be only in the page cache, and is about to be shown.
        let parts = ["db", "conf"].iter().chain(&redo::FILES).map(|name| directory.join(name));
        for path in parts.filter(|path| path.exists()).chain([home.store(), home.private()]) {
            File::open(path)?.sync_all()?;
        }
        let (redo, filing, is_spoilt) = (None, None, false);
        let store =
            Self { reader, directory, mark, commit, redo, expiry, filed, filing, lot, is_spoilt };
        store.mark()?;
        store.mark.set_len(MARK_DIGITS as u64 + 1)?;
        store.mark.sync_all()?;
        Ok(store)
    }

    pub fn reader(&self) -> &Reader {
        &self.reader
    }

    pub fn load(&self) -> Result<State> {
        let mut loader = Loader::default();
        for record in LOAD_ORDER.iter().flat_map(|&tag| self.reader.records.scan(&[tag])) {
            let (key, value) = record?;
            loader.take(&key, &value)?;
        }
        Ok(loader.state)
    }

    /// Returns only once all of the batch is on disk. After an error, all of it or none may be,
    /// and the store has to be opened again.
    pub fn commit(&mut self, batch: Batch) -> Result<()> {
        if batch.is_empty() {
            return Ok(());
        }
        ensure!(!self.is_spoilt, "an earlier write has failed");
        self.write(batch).inspect_err(|_| self.is_spoilt = true)
    }

    /// Whether it takes commits.
    pub fn is_sound(&mut self) -> bool {
        self.await_filing().is_ok() && !self.is_spoilt
    }

    fn begin_redo(&mut self) -> Result<Redo> {
        // The format is raised once the log's files are there, and before they hold anything.
        redo::provide(&self.directory)?;
        self.file_everything()?;
        Ok(Redo::create(&self.directory)?)
    }

    fn write(&mut self, batch: Batch) -> Result<()> {
        let mut redo = self.redo.take().map_or_else(|| self.begin_redo(), Ok)?;
        let writes = batch.into_writes();
        redo.append(self.commit + 1, &writes)?;
        self.commit += 1;
        let records = self.reader.take(writes, &mut self.expiry);
        self.mark()?;

        let lots = (records / self.lot).max(2 * redo.bytes() / redo::FILE_BYTES);
        let is_free = self.filing.as_ref().is_none_or(JoinHandle::is_finished);
        if lots >= MOST_LOTS || (is_free && (lots > 0 || self.expiry.is_some())) {
            self.await_filing()?;
            redo.turn()?;
            self.begin_filing()?;
        }
        self.redo = Some(redo);
        Ok(())
    }

    /// About as much as sled may still have to write of earlier commits.
    pub fn unfiled_bytes(&self) -> u64 {
        self.reader.records.bytes_in_lots() as u64
    }

    fn await_filing(&mut self) -> Result<()> {
        if let Some(filing) = self.filing.take() {
            let filed = filing.join().map_err(|_| anyhow!("sled has failed")).flatten();
            self.filed = filed.inspect_err(|_| self.is_spoilt = true)?;
        }
        Ok(())
    }

    fn file_everything(&mut self) -> Result<()> {
        self.await_filing()?;
        if self.filed != header(self.commit, self.filed.digest()) {
            self.begin_filing()?;
        }
        self.await_filing()
    }

    fn begin_filing(&mut self) -> Result<()> {
        let (records, expiry) = (self.reader.records.clone(), self.expiry.take());
        let (lot, commit, digest) = (records.close_lot(), self.commit, self.filed.digest());
        let file = move || {
            let changes = changes_of(&records.chunks, &lot, expiry)?;
            let header = header(commit, changes.digest_after(digest));
            sync::durably(|| records.chunks.write(changes, &header.encode_to_vec()))?;
            records.forget_closed_lot();
            records.chunks.shed(lot.keys())?;
            Ok(header)
        };
        self.filing = Some(thread::Builder::new().name("filing".into()).spawn(file)?);
        Ok(())
    }

    /// Not synced: after a power cut it may be behind the store, which does no harm.
    fn mark(&self) -> Result<()> {
        Ok(self.mark.write_all_at(format!("{:0MARK_DIGITS$}\n", self.commit).as_bytes(), 0)?)
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        // Whatever came of it, the redo log has those commits.
        let _ = self.await_filing();
    }
}

fn changes_of(chunks: &Chunks, lot: &Lot, expiry: Option<Expiry>) -> Result<Changes> {
    let mut changes = Changes::default();
    if let Some(expiry) = expiry {
        let end = Key::HistoryByAge(expiry.before.max(0), 0).bytes();
        for record in chunks.scan(&[tag::HISTORY_BY_AGE]).take(expiry.most) {
            let (key, number) = record?;
            if key >= end {
                break;
            }
            chunks.stage(&mut changes, &key, None)?;
            chunks.clear(&mut changes, &Shelf::History.prefix_of(u64::decode(number)?))?;
        }
    }
    for (key, value) in lot {
        chunks.stage(&mut changes, key, value.as_deref())?;
    }
    Ok(changes)
}
