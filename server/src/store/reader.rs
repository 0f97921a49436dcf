//! Reading what is not kept in memory: scripts, variables, history and unlogged accounting lines.

use std::{fs, io, path::Path};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use prost::Message;
use torsion_proto::{
    JobNumber,
    wire::{batch::Variable, replication::Writes, store},
};

use super::{
    Key, Shelf,
    batch::Expiry,
    chunks::Chunks,
    codec, decode,
    records::{Record, Records},
    redo, tag,
};
use crate::{
    model::BlobId,
    state::{Entry, Write},
};

/// Each copy sees every commit as soon as it is durable.
#[derive(Clone)]
pub struct Reader {
    pub(super) records: Records,
}

impl Reader {
    /// Of sled alone.
    pub(super) fn open(config: &sled::Config) -> Result<(Self, store::Header)> {
        drop_unfinished_files(&config.path)?;
        let chunks = Chunks::new(config.open()?);
        let header = store::Header::decode(chunks.get(&Key::Header.bytes())?.unwrap_or_default())?;
        Ok((Self { records: Records::new(chunks) }, header))
    }

    /// Takes the commits after sled's last. Returns the number of the last one, and their expiry.
    pub(super) fn redo(
        &self,
        mut commit: u64,
        found: redo::Found,
    ) -> Result<(u64, Option<Expiry>)> {
        let mut expiry = None;
        for (next, writes) in found.after(commit) {
            ensure!(next == commit + 1, "commit {} cannot be read, but {next} can", commit + 1);
            self.take(writes, &mut expiry);
            commit = next;
        }
        Ok((commit, expiry))
    }

    /// Returns how many records have gathered.
    pub(super) fn take(&self, writes: Writes, expiry: &mut Option<Expiry>) -> usize {
        Expiry::add(expiry, writes.expiry);
        self.records.add(writes.records)
    }

    /// Every record but the header, as they all are now, whatever is committed meanwhile.
    pub fn everything(&self) -> impl Iterator<Item = Result<Record>> + use<> {
        self.records.snapshot().map(|record| Ok(record?))
    }

    /// `None` if the last job that had it has gone.
    pub fn blob(&self, id: BlobId) -> Result<Option<Bytes>> {
        // A blob can be dropped while it is being read.
        Ok(self.records.get(&Key::Blob(id).bytes())?.filter(|content| BlobId::of(content) == id))
    }

    pub fn variables(&self, id: BlobId) -> Result<Option<Vec<Variable>>> {
        let variables = self.blob(id)?.map(store::Variables::decode).transpose()?;
        Ok(variables.map(|stored| stored.variables))
    }

    pub fn history(&self, number: JobNumber) -> Result<Option<Entry>> {
        self.entry(Shelf::History, number)
    }

    /// Without its dependencies.
    pub(super) fn entry(&self, shelf: Shelf, number: JobNumber) -> Result<Option<Entry>> {
        Ok(entries_of(self.writes(&shelf.prefix_of(number)), 1)?.pop())
    }

    /// The first jobs in history from this one on.
    pub fn histories_from(&self, from: JobNumber, most: usize) -> Result<Vec<Entry>> {
        let records =
            self.records.scan_from(&[tag::HISTORY], &Shelf::History.prefix_of(from), |_| {});
        entries_of(records.map(write_of), most)
    }

    pub fn histories(&self, numbers: Vec<JobNumber>) -> Result<Vec<(JobNumber, Option<Entry>)>> {
        numbers.into_iter().map(|number| Ok((number, self.history(number)?))).collect()
    }

    pub(super) fn numbers(
        &self,
        shelf: Shelf,
        from: JobNumber,
    ) -> impl Iterator<Item = Result<JobNumber>> {
        let mut next = Some(from);
        std::iter::from_fn(move || {
            let mut rest =
                self.records.scan_from(&[shelf.tag()], &shelf.prefix_of(next.take()?), |_| {});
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
        let records = self.records.scan(&[tag::ACCOUNTING]);
        records.map(|record| Ok(store::PendingAccounting::decode(record?.1)?)).collect()
    }

    pub(super) fn writes(&self, prefix: &[u8]) -> impl Iterator<Item = Result<Write>> + use<> {
        self.records.scan(prefix).map(write_of)
    }
}

/// sled writes its settings before its first record, and a table of its pages whenever it opens. If
/// a crash or a full disk has cut one of those short, it would find the store corrupt.
fn drop_unfinished_files(directory: &Path) -> io::Result<()> {
    let is_new = !fs::exists(directory.join("db"))?;
    for entry in fs::read_dir(directory)? {
        let path = entry?.path();
        if path.extension().is_some_and(|end| end == "generating")
            || (is_new && path.ends_with("conf"))
        {
            fs::remove_file(path)?;
        }
    }
    Ok(())
}

fn write_of(record: sled::Result<Record>) -> Result<Write> {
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
