//! The server's disk: sled, made durable.
//!
//! sled's recovery stops without a word at a damaged record. So each commit stores a digest of all
//! records, its number is also kept in a file apart, and `tools::vet` tries both on a copy before
//! the store itself is opened.

#[cfg(test)]
mod ageing;
mod batch;
mod chunks;
mod codec;
mod key;
#[cfg(test)]
mod power_cuts;
mod preemption;
mod replica;
mod scheduling;
mod sync;
pub mod tools;

use std::{
    fs::File,
    os::unix::fs::{FileExt, OpenOptionsExt},
    path::Path,
};

use anyhow::{Context, Result, ensure};
pub use batch::Batch;
use bytes::Bytes;
use chunks::{Changes, Chunks};
pub use codec::decode;
use key::tag;
pub use key::{Key, Shelf};
use prost::Message;
use torsion_proto::{
    JobNumber,
    host::{ServerHome, files},
    wire::{batch::Variable, store},
};

use crate::{
    model::BlobId,
    state::{Entry, State, Write},
};

/// To be raised whenever an earlier release would misread a record, with a fixture of the old one.
const FORMAT: u32 = 2;
/// The state is in memory already, so sled needs little more than the pages being written.
const CACHE_BYTES: u64 = 1 << 20;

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
    mark: File,
    commit: u64,
    digest: u64,
}

/// Reads what is not kept in memory.
#[derive(Clone)]
pub struct Reader(Chunks);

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
        Self::open_with(home, sled_at(&home.store()))
    }

    fn open_with(home: &ServerHome, config: sled::Config) -> Result<Self> {
        let directory = home.store();
        files::create_directory(&directory, 0o700)?;
        let reader = Reader(Chunks::new(config.open()?));
        let store::Header { format, commit, digest, .. } = reader.header()?;
        check_format(format)?;
        check_length(commit, marked_in(home)?)?;
        let digest = digest.map_or_else(|| reader.0.digest(), Ok)?;
        let mark = (File::options().write(true).create(true).truncate(false).mode(0o600))
            .open(home.commit_mark())?;
        let store = Self { reader, mark, commit, digest };
        store.mark()?;
        store.mark.sync_all()?;
        // What recovery found may so far be only in the page cache, and is about to be shown.
        for path in [directory.join("db"), directory.join("conf"), directory, home.private()] {
            File::open(path)?.sync_all()?;
        }
        Ok(store)
    }

    pub fn reader(&self) -> &Reader {
        &self.reader
    }

    pub fn load(&self) -> Result<State> {
        let mut state = State::default();
        for &tag in LOAD_ORDER {
            for write in self.reader.writes(&[tag]) {
                state.apply(write?);
            }
        }
        Ok(state)
    }

    /// Returns only once all of the batch is on disk. After an error, all of it or none may be.
    pub fn commit(&mut self, batch: Batch) -> Result<()> {
        let chunks = &self.reader.0;
        let mut changes = Changes::default();
        if let Some(expiry) = batch.expiry {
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
        for (key, value) in &batch.records {
            chunks.stage(&mut changes, &key.bytes(), value.as_deref())?;
        }
        if changes.is_empty() {
            return Ok(());
        }
        let (commit, digest) = (self.commit + 1, changes.digest_after(self.digest));
        let header = store::Header { format: FORMAT, commit, digest: Some(digest), time: 0 };
        sync::durably(|| chunks.write(changes, &header.encode_to_vec()))?;
        (self.commit, self.digest) = (commit, digest);
        self.mark()
    }

    /// Not synced: after a power cut it may be behind the store, which does no harm.
    fn mark(&self) -> Result<()> {
        Ok(self.mark.write_all_at(format!("{:020}\n", self.commit).as_bytes(), 0)?)
    }
}

impl Reader {
    /// Every record but the header, as they all are now, whatever is committed meanwhile.
    pub fn everything(&self) -> impl Iterator<Item = Result<(Vec<u8>, Bytes)>> + use<> {
        self.0.snapshot().map(|record| Ok(record?))
    }

    fn header(&self) -> Result<store::Header> {
        Ok(store::Header::decode(self.0.get(&Key::Header.bytes())?.unwrap_or_default())?)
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
        let mut entry = None;
        for write in self.writes(&shelf.prefix_of(number)) {
            match (write?, &mut entry) {
                (Write::Job(job), _) => entry = Some(Entry::new(job)),
                (Write::Run(run), Some(entry)) => drop(entry.set_run(run)),
                (Write::Cancellation(cancellation), Some(entry)) => entry.cancel(cancellation),
                (Write::Variant(_, serial, variant), Some(entry)) => {
                    entry.set_variant(serial, variant)
                }
                _ => {}
            }
        }
        Ok(entry)
    }

    pub fn histories(&self, numbers: Vec<JobNumber>) -> Result<Vec<(JobNumber, Option<Entry>)>> {
        numbers.into_iter().map(|number| Ok((number, self.history(number)?))).collect()
    }

    /// The numbers of the first jobs in history from this one on.
    pub fn in_history(&self, from: JobNumber, most: usize) -> Result<Vec<JobNumber>> {
        self.numbers(Shelf::History, from).take(most).collect()
    }

    fn numbers(&self, shelf: Shelf, from: JobNumber) -> impl Iterator<Item = Result<JobNumber>> {
        let mut next = Some(from);
        std::iter::from_fn(move || {
            let rest = shelf.prefix_of(next.take()?)..vec![shelf.tag() + 1];
            let number = match self.0.0.range(rest).keys().next()? {
                Ok(key) => u64::from_be_bytes(*key[1..].first_chunk()?),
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
        self.0.scan(prefix).map(|record| {
            let (key, value) = record?;
            decode(&key, value).with_context(|| format!("record {} is damaged", key.escape_ascii()))
        })
    }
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
            assert_eq!(store.reader.0.get(&Key::Server.bytes()).unwrap(), value.map(Bytes::from));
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
        assert_eq!(store.digest, store.reader.0.digest().unwrap());
    }

    #[test]
    fn a_store_of_a_newer_release_is_refused() {
        let (_directory, home) = new_home();
        let (store, format) = (Store::open(&home).unwrap(), FORMAT + 1);
        let header = store::Header { format, ..Default::default() }.encode_to_vec();
        store.reader.0.write(Changes::default(), &header).unwrap();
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
