//! The store, as the keys and bytes of its records. A batch is all there or not at all.

use std::{
    collections::BTreeMap,
    hash::{DefaultHasher, Hash, Hasher},
};

use bytes::Bytes;
use torsion_proto::JobNumber;
use torsion_server::pure::{Batch, Entry, Key, LOAD_ORDER, Loader, Shelf, State};

use crate::world::Millis;

#[derive(Default)]
pub struct Disk {
    records: BTreeMap<Vec<u8>, Bytes>,
    /// What the last batch replaced.
    replaced: Vec<(Vec<u8>, Option<Bytes>)>,
    digest: DefaultHasher,
}

impl Disk {
    /// History is not aged out, so that every job can be looked for at the end.
    pub fn write(&mut self, batch: Batch, now: Millis) {
        self.replaced.clear();
        for (key, value) in batch.records {
            let key = key.bytes();
            (now, &key, &value).hash(&mut self.digest);
            let old = self.put(key.clone(), value);
            self.replaced.push((key, old));
        }
    }

    pub fn lose_last_write(&mut self) {
        for (key, value) in std::mem::take(&mut self.replaced) {
            self.put(key, value);
        }
    }

    fn put(&mut self, key: Vec<u8>, value: Option<Bytes>) -> Option<Bytes> {
        match value {
            Some(value) => self.records.insert(key, value),
            None => self.records.remove(&key),
        }
    }

    pub fn get(&self, key: &Key) -> Option<&Bytes> {
        self.records.get(&key.bytes())
    }

    pub fn keys(&self) -> impl Iterator<Item = &[u8]> {
        self.records.keys().map(Vec::as_slice)
    }

    pub fn digest(&self) -> u64 {
        self.digest.finish()
    }

    pub fn load(&self) -> Result<State, String> {
        self.load_from(LOAD_ORDER.iter().map(|&tag| vec![tag]))
    }

    /// With nothing else, not even its queue.
    pub fn load_job(&self, shelf: Shelf, number: JobNumber) -> Result<State, String> {
        self.load_from([shelf.prefix_of(number)])
    }

    pub fn history(&self, number: JobNumber) -> Option<Entry> {
        Some(*self.load_job(Shelf::History, number).ok()?.jobs.remove(&number)?)
    }

    fn load_from(&self, prefixes: impl IntoIterator<Item = Vec<u8>>) -> Result<State, String> {
        let mut loader = Loader::default();
        for prefix in prefixes {
            let records = self.records.range(prefix.clone()..);
            for (key, value) in records.take_while(|(key, _)| key.starts_with(&prefix)) {
                loader.take(key, value).map_err(|why| format!("{why:#}"))?;
            }
        }
        Ok(loader.state)
    }
}
