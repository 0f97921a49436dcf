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
mod records;
mod redo;
mod replica;
mod scheduling;
mod sync;
pub mod tools;

use std::{
    fs::File,
    os::unix::fs::{FileExt, OpenOptionsExt},
    path::{Path, PathBuf},
    thread::{self, JoinHandle},
};

use anyhow::{Context, Result, anyhow, ensure};
pub use batch::Batch;
use batch::Expiry;
use bytes::Bytes;
use chunks::{Changes, Chunks};
pub use codec::decode;
use key::tag;
pub use key::{Key, Shelf};
use loader::Loader;
use prost::Message;
use records::{Lot, Records};
use redo::Redo;
use torsion_proto::{
    JobNumber,
    host::{ServerHome, files},
    wire::{batch::Variable, replication::Writes, store},
};

use crate::{
    model::BlobId,
    state::{Entry, State, Write},
};

/// To be raised whenever an earlier release would misread a record, with a fixture of the old one.
const FORMAT: u32 = 3;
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

/// Reads what is not kept in memory.
#[derive(Clone)]
pub struct Reader(Records);

fn sled_at(directory: &Path) -> sled::Config {
    sled::Config::new().path(directory).cache_capacity(CACHE_BYTES).flush_every_ms(None)
}

/// How many commits are known to have been acknowledged.
fn marked_in(home: &ServerHome) -> Result<u64> {
    let mark = files::read_optional(&home.commit_mark())?;
    Ok(mark.and_then(|mark| mark.trim().parse().ok()).unwrap_or(0))
}

fn check_format(format: u32) -> Result<()> {
    ensure!(
        format <= FORMAT,
        "it was written by a newer release of Torsion: it has format {format}, and this release \
         reads formats up to {FORMAT}"
    );
    Ok(())
}

fn check_length(commit: u64, marked: u64) -> Result<()> {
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
        check_length(commit, marked_in(home)?)?;
        filed.digest = Some(filed.digest.map_or_else(|| reader.0.chunks.digest(), Ok)?);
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
        store.mark.sync_all()?;
        Ok(store)
    }

    pub fn reader(&self) -> &Reader {
        &self.reader
    }

    pub fn load(&self) -> Result<State> {
        let mut loader = Loader::default();
        for record in LOAD_ORDER.iter().flat_map(|&tag| self.reader.0.scan(&[tag])) {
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

    fn write(&mut self, batch: Batch) -> Result<()> {
        let mut redo = match self.redo.take() {
            Some(redo) => redo,
            None => {
                // The format is raised once the log's files are there, and before they hold anything.
                redo::provide(&self.directory)?;
                self.file_everything()?;
                Redo::create(&self.directory)?
            }
        };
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
        self.reader.0.bytes_in_lots() as u64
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
        if (self.filed.commit, self.filed.format) != (self.commit, FORMAT) {
            self.begin_filing()?;
        }
        self.await_filing()
    }

    fn begin_filing(&mut self) -> Result<()> {
        let (records, expiry) = (self.reader.0.clone(), self.expiry.take());
        let (lot, commit, digest) = (records.close_lot(), self.commit, self.filed.digest());
        let file = move || {
            let changes = changes_of(&records.chunks, &lot, expiry)?;
            let digest = Some(changes.digest_after(digest));
            let header = store::Header { format: FORMAT, commit, digest, time: 0 };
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
        Ok(self.mark.write_all_at(format!("{:020}\n", self.commit).as_bytes(), 0)?)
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

impl Reader {
    /// Of sled alone.
    fn open(config: &sled::Config) -> Result<(Self, store::Header)> {
        let chunks = Chunks::new(config.open()?);
        let header = store::Header::decode(chunks.get(&Key::Header.bytes())?.unwrap_or_default())?;
        Ok((Self(Records::new(chunks)), header))
    }

    /// Takes the commits after sled's last. Returns the number of the last one, and their expiry.
    fn redo(&self, mut commit: u64, found: redo::Found) -> Result<(u64, Option<Expiry>)> {
        let mut expiry = None;
        for (next, writes) in found.after(commit) {
            ensure!(next == commit + 1, "commit {} cannot be read, but {next} can", commit + 1);
            self.take(writes, &mut expiry);
            commit = next;
        }
        Ok((commit, expiry))
    }

    /// Returns how many records have gathered.
    fn take(&self, writes: Writes, expiry: &mut Option<Expiry>) -> usize {
        Expiry::add(expiry, writes.expiry);
        self.0.add(writes.records)
    }

    /// Every record but the header, as they all are now, whatever is committed meanwhile.
    pub fn everything(&self) -> impl Iterator<Item = Result<(Vec<u8>, Bytes)>> + use<> {
        self.0.snapshot().map(|record| Ok(record?))
    }

    /// `None` if the last job that had it has gone.
    pub fn blob(&self, id: BlobId) -> Result<Option<Bytes>> {
        // A blob can be dropped while it is being read.
        Ok(self.0.get(&Key::Blob(id).bytes())?.filter(|content| BlobId::of(content) == id))
    }

    pub fn variables(&self, id: BlobId) -> Result<Option<Vec<Variable>>> {
        let variables = self.blob(id)?.map(store::Variables::decode).transpose()?;
        Ok(variables.map(|stored| stored.variables))
    }

    pub fn history(&self, number: JobNumber) -> Result<Option<Entry>> {
        self.entry(Shelf::History, number)
    }

    /// Without its dependencies.
    fn entry(&self, shelf: Shelf, number: JobNumber) -> Result<Option<Entry>> {
        Ok(entries_of(self.writes(&shelf.prefix_of(number)), 1)?.pop())
    }

    /// The first jobs in history from this one on.
    pub fn histories_from(&self, from: JobNumber, most: usize) -> Result<Vec<Entry>> {
        let records = self.0.scan_from(&[tag::HISTORY], &Shelf::History.prefix_of(from), |_| {});
        entries_of(records.map(write_of), most)
    }

    pub fn histories(&self, numbers: Vec<JobNumber>) -> Result<Vec<(JobNumber, Option<Entry>)>> {
        numbers.into_iter().map(|number| Ok((number, self.history(number)?))).collect()
    }

    fn numbers(&self, shelf: Shelf, from: JobNumber) -> impl Iterator<Item = Result<JobNumber>> {
        let mut next = Some(from);
        std::iter::from_fn(move || {
            let mut rest = self.0.scan_from(&[shelf.tag()], &shelf.prefix_of(next.take()?), |_| {});
            let number = match rest.next()? {
                Ok((key, _)) => u64::from_be_bytes(*key[1..].first_chunk()?),
                Err(error) => return Some(Err(error.into())),
            };
            next = number.checked_add(1);
            Some(Ok(number))
        })
    }

    /// In the order of their serial numbers, which start at 0 and have no gaps.
    pub fn pending_accounting(&self) -> Result<Vec<store::PendingAccounting>> {
        let records = self.0.scan(&[tag::ACCOUNTING]);
        records.map(|record| Ok(store::PendingAccounting::decode(record?.1)?)).collect()
    }

    fn writes(&self, prefix: &[u8]) -> impl Iterator<Item = Result<Write>> + use<> {
        self.0.scan(prefix).map(write_of)
    }
}

fn write_of(record: sled::Result<records::Record>) -> Result<Write> {
    let (key, value) = record?;
    decode(&key, value).with_context(|| codec::damaged(&key))
}

/// Each job's writes come together, its own first.
fn entries_of(writes: impl Iterator<Item = Result<Write>>, most: usize) -> Result<Vec<Entry>> {
    let mut entries = Vec::<Entry>::new();
    for write in writes {
        let (write, is_full) = (write?, entries.len() == most);
        let own = entries.last_mut().filter(|last| Some(last.job.number) == write.job_number());
        match (write, own) {
            (Write::Job(_), _) if is_full => break,
            (Write::Job(job), _) => entries.push(Entry::new(job)),
            (Write::Run(run), Some(entry)) => drop(entry.set_run(run)),
            (Write::Cancellation(cancellation), Some(entry)) => entry.cancel(cancellation),
            (Write::Variant(_, serial, variant), Some(entry)) => entry.set_variant(serial, variant),
            _ => {}
        }
    }
    Ok(entries)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    pub fn new_home() -> (tempfile::TempDir, ServerHome) {
        let directory = tempfile::tempdir().unwrap();
        let home = ServerHome::new(directory.path());
        fs::create_dir(home.private()).unwrap();
        (directory, home)
    }

    fn commit(store: &mut Store, key: Key, value: Option<Vec<u8>>) {
        let mut batch = Batch::default();
        batch.records.insert(key, value.map(Bytes::from));
        store.commit(batch).unwrap();
    }

    #[test]
    fn values_of_any_size_replace_each_other_and_stay_in_the_synced_file() {
        let (_directory, home) = new_home();
        let mut store = Store::open(&home).unwrap();
        for size in [Some(3 << 20), Some(4096), Some(4097), Some(0), Some(9000), None] {
            let value = size.map(|size| (0..size).map(|at| (at % 251) as u8).collect::<Vec<_>>());
            commit(&mut store, Key::Server, value.clone());
            let (key, value) = (Key::Server.bytes(), value.map(Bytes::from));
            assert_eq!(store.reader.0.get(&key).unwrap(), value);
            store.file_everything().unwrap();
            assert_eq!(store.reader.0.chunks.get(&key).unwrap(), value);
            assert_eq!(fs::read_dir(home.store().join("blobs")).unwrap().count(), 0);
        }
    }

    #[test]
    fn a_snapshot_shows_nothing_of_later_commits() {
        let (_directory, home) = new_home();
        let (mut store, mut rng) = (Store::open(&home).unwrap(), fastrand::Rng::with_seed(1));
        let mut churn = |store: &mut Store, count| {
            let mut batch = Batch::default();
            for _ in 0..count {
                let value = vec![rng.u8(..); [0, 10, 100, 5000][rng.usize(..4)]];
                let key = Key::Accounting(rng.u64(..900));
                batch.records.insert(key, (rng.u8(..3) > 0).then_some(value.into()));
            }
            store.commit(batch).unwrap();
        };
        churn(&mut store, 1000);
        let before: Vec<_> = store.reader.0.scan(&[tag::ACCOUNTING]).map(Result::unwrap).collect();
        let mut seen = Vec::new();
        for record in store.reader().everything() {
            seen.push(record.unwrap());
            if seen.len() % 40 == 1 {
                churn(&mut store, 60);
            }
        }
        assert!(seen == before && seen.len() > 300);
        store.await_filing().unwrap();
        assert_eq!(store.filed.digest(), store.reader.0.chunks.digest().unwrap());
    }

    #[test]
    fn a_reader_sees_each_commit_at_once_wherever_its_records_are() {
        let (_directory, home) = new_home();
        let mut store = Store::open_with(&home, sled_at(&home.store()), 5).unwrap();
        let (mut rng, mut model) = (fastrand::Rng::with_seed(1), std::collections::BTreeMap::new());
        for round in 0..300 {
            let (key, value) =
                (Key::Accounting(rng.u64(..30)), rng.bool().then(|| vec![round as u8]));
            match value.clone() {
                Some(value) => model.insert(key.bytes(), Bytes::from(value)),
                None => model.remove(&key.bytes()),
            };
            commit(&mut store, key, value);
            let from = Key::Accounting(rng.u64(..30)).bytes();
            let found = store.reader.0.scan_from(&[tag::ACCOUNTING], &from, |_| {});
            let expected = model.range(from.clone()..).map(|(k, v)| (k.clone(), v.clone()));
            assert!(found.map(Result::unwrap).eq(expected), "round {round}");
            assert_eq!(store.reader.0.get(&from).unwrap().as_ref(), model.get(&from));
        }
        assert!(store.filed.commit > 200);
    }

    #[test]
    fn after_a_failed_commit_no_other_is_taken_and_no_earlier_one_is_lost() {
        let (_directory, home) = new_home();
        let mut store = Store::open(&home).unwrap();
        commit(&mut store, Key::Policy, Some("kept".into()));
        let read_only = File::open(home.commit_mark()).unwrap();
        let mut mark = Some(std::mem::replace(&mut store.mark, read_only));
        for _ in 0..2 {
            let mut batch = Batch::default();
            batch.delete(Key::Server);
            assert!(store.commit(batch).is_err() && !store.is_sound());
            store.mark = mark.take().unwrap_or_else(|| store.mark.try_clone().unwrap());
        }
        drop(store);
        let store = torsion_proto::host::serving::patiently(|| Store::open(&home)).unwrap();
        assert_eq!(store.reader.0.get(&Key::Policy.bytes()).unwrap().unwrap(), "kept");
    }

    #[test]
    fn a_gap_in_the_redo_log_is_refused_even_if_the_mark_is_behind() {
        let (_directory, home) = new_home();
        let mut store = Store::open(&home).unwrap();
        for text in ["first", "second", "third"] {
            commit(&mut store, Key::Policy, Some(text.into()));
        }
        drop(store);
        let file = home.store().join(redo::FILES[0]);
        let mut bytes = fs::read(&file).unwrap();
        let place = bytes.windows(6).position(|window| window == b"second").unwrap();
        bytes[place] ^= 1;
        fs::write(file, bytes).unwrap();
        fs::remove_file(home.commit_mark()).unwrap();
        let error = torsion_proto::host::serving::patiently(|| Store::open(&home)).err().unwrap();
        assert_eq!(error.to_string(), "commit 2 cannot be read, but 3 can");
    }

    #[test]
    fn a_store_of_a_newer_release_is_refused() {
        let (_directory, home) = new_home();
        let (store, format) = (Store::open(&home).unwrap(), FORMAT + 1);
        let header = store::Header { format, ..Default::default() }.encode_to_vec();
        store.reader.0.chunks.write(Changes::default(), &header).unwrap();
        drop(store);
        let error = torsion_proto::host::serving::patiently(|| Store::open(&home)).err().unwrap();
        assert!(error.to_string().contains("written by a newer release"), "{error}");
    }

    #[test]
    fn a_store_that_has_lost_commits_is_refused() {
        let (_directory, home) = new_home();
        let mut store = Store::open(&home).unwrap();
        commit(&mut store, Key::NextJobNumber, Some(Vec::new()));
        commit(&mut store, Key::NextJobNumber, Some(Vec::new()));

        let (_other_directory, emptied) = new_home();
        fs::copy(home.commit_mark(), emptied.commit_mark()).unwrap();
        let error = Store::open(&emptied).err().unwrap().to_string();
        assert!(error.contains("ends at commit 0, but 2 were acknowledged"), "{error}");
    }
}
