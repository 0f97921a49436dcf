//! The server's disk: sled, made durable.
//!
//! sled 0.34's `flush` calls `sync_file_range`, which writes neither the file's metadata nor the
//! disk's cache, so each commit ends with an `fdatasync` of our own. sled's recovery stops without
//! a word at a damaged record, so the number of the last commit is also kept in a file apart, and
//! a store that has fewer is refused.

mod batch;
mod chunks;
mod codec;
mod key;
mod preemption;
mod replica;
mod scheduling;

use std::{
    fs::File,
    os::unix::fs::{FileExt, OpenOptionsExt},
};

use anyhow::{Context, Result, bail, ensure};
pub use batch::Batch;
use bytes::Bytes;
use chunks::Chunks;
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

const FORMAT: u32 = 1;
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
    tag::RECEIPT,
];

/// The one writer.
pub struct Store {
    reader: Reader,
    data: File,
    mark: File,
    commit: u64,
}

/// Reads what is not kept in memory.
#[derive(Clone)]
pub struct Reader(Chunks);

impl Store {
    pub fn open(home: &ServerHome) -> Result<Self> {
        let (directory, mark_path) = (home.store(), home.commit_mark());
        files::create_directory(&directory, 0o700)?;
        let config = sled::Config::new().path(&directory).cache_capacity(CACHE_BYTES);
        let chunks = Chunks(config.flush_every_ms(None).open()?);
        let header = chunks.get(&Key::Header.bytes())?.map(store::Header::decode).transpose()?;
        let store::Header { format, commit } =
            header.unwrap_or(store::Header { format: FORMAT, commit: 0 });
        ensure!(format == FORMAT, "it has format {format}, and this release reads format {FORMAT}");

        let marked = files::read_optional(&mark_path)?.and_then(|mark| mark.trim().parse().ok());
        if let Some(marked) = marked.filter(|&marked: &u64| marked > commit) {
            bail!(
                "it is damaged: it ends at commit {commit}, but {marked} were acknowledged. Restore \
                 it from a copy, or remove {} to go on without the missing changes",
                mark_path.display()
            );
        }
        let mark =
            File::options().write(true).create(true).truncate(false).mode(0o600).open(mark_path)?;
        let data = File::open(directory.join("db"))?;
        // What recovery found may so far be only in the page cache, and is about to be shown.
        for path in [directory.join("db"), directory.join("conf"), directory, home.private()] {
            File::open(path)?.sync_all()?;
        }
        Ok(Self { reader: Reader(chunks), data, mark, commit })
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
    pub fn commit(&mut self, mut batch: Batch) -> Result<()> {
        let commit = self.commit + 1;
        batch.put(Key::Header, &store::Header { format: FORMAT, commit });
        let chunks = &self.reader.0;
        let mut staged = sled::Batch::default();
        if let Some(expiry) = batch.expiry {
            let end = Key::HistoryByAge(expiry.before.max(0), 0).bytes();
            for record in chunks.scan(&[tag::HISTORY_BY_AGE]).take(expiry.most) {
                let (key, number) = record?;
                if key >= end {
                    break;
                }
                chunks.stage(&mut staged, &key, None)?;
                for piece in
                    chunks.0.scan_prefix(Shelf::History.prefix_of(u64::decode(number)?)).keys()
                {
                    staged.remove(piece?);
                }
            }
        }
        for (key, value) in &batch.records {
            chunks.stage(&mut staged, &key.bytes(), value.as_deref())?;
        }
        chunks.0.apply_batch(staged)?;
        chunks.0.flush()?;
        self.data.sync_data()?;
        self.commit = commit;
        // Not synced: after a power cut it may be behind the store, which does no harm.
        Ok(self.mark.write_all_at(format!("{commit:020}\n").as_bytes(), 0)?)
    }
}

impl Reader {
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
        let mut entry = None;
        for write in self.writes(&Shelf::History.prefix_of(number)) {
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
    pub fn in_history(&self, mut from: JobNumber, most: usize) -> Result<Vec<JobNumber>> {
        let mut numbers = Vec::new();
        while numbers.len() < most {
            let rest = Shelf::History.prefix_of(from)..vec![tag::HISTORY + 1];
            let key = self.0.0.range(rest).keys().next().transpose()?;
            let Some(number) = key.and_then(|key| key[1..].first_chunk().copied()) else { break };
            numbers.push(u64::from_be_bytes(number));
            from = u64::from_be_bytes(number) + 1;
        }
        Ok(numbers)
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

    fn new_home() -> (tempfile::TempDir, ServerHome) {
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
