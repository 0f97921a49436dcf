//! The records as of the last commit: what sled has, under what it is still to be given.

use std::{cmp::Ordering, collections::BTreeMap, iter, ops::Bound, sync::Arc};

use bytes::Bytes;
use itertools::{EitherOrBoth, Itertools};
use parking_lot::Mutex;
use torsion_proto::wire::replication::writes;

use super::chunks::{Chunks, Piece, joined};

pub type Record = (Vec<u8>, Bytes);
/// Changes that go to sled together. `None` deletes.
pub type Lot = BTreeMap<Bytes, Option<Bytes>>;

#[derive(Clone)]
pub struct Records {
    pub chunks: Chunks,
    /// The one that is gathering, then the one that sled is being given. A reader keeps those that
    /// it began with, so it misses nothing that moves to sled meanwhile.
    lots: Arc<Mutex<[Arc<Lot>; 2]>>,
}

impl Records {
    pub fn new(chunks: Chunks) -> Self {
        Self { chunks, lots: Arc::default() }
    }

    /// Returns how many records the gathering lot then has.
    pub fn add(&self, records: Vec<writes::Record>) -> usize {
        let mut lots = self.lots.lock();
        let lot = Arc::make_mut(&mut lots[0]);
        lot.extend(records.into_iter().map(|writes::Record { key, value }| (key, value)));
        lot.len()
    }

    pub fn bytes_in_lots(&self) -> usize {
        self.lots.lock().iter().flat_map(|lot| lot.values().flatten()).map(Bytes::len).sum()
    }

    /// Begins another. The one before must have been forgotten.
    pub fn close_lot(&self) -> Arc<Lot> {
        let mut lots = self.lots.lock();
        lots.reverse();
        lots[1].clone()
    }

    /// Once sled has it.
    pub fn forget_closed_lot(&self) {
        self.lots.lock()[1] = Arc::default();
    }

    pub fn get(&self, key: &[u8]) -> sled::Result<Option<Bytes>> {
        let recent = self.lots.lock().iter().find_map(|lot| lot.get(key).cloned());
        recent.map_or_else(|| self.chunks.get(key), Ok)
    }

    /// Every record whose key starts with `prefix`, in order.
    pub fn scan(&self, prefix: &[u8]) -> impl Iterator<Item = sled::Result<Record>> + use<> {
        self.scan_from(prefix, prefix, |_| {})
    }

    /// As `scan`, from a key on. `inspect` sees each of sled's pieces among them, even a stale one.
    pub fn scan_from<F: FnMut(&Piece)>(
        &self,
        prefix: &[u8],
        from: &[u8],
        mut inspect: F,
    ) -> impl Iterator<Item = sled::Result<Record>> + use<F> {
        let (lots, own_prefix) = (self.lots.lock().clone(), prefix.to_vec());
        let pieces = (self.chunks.0.range(from..))
            .take_while(move |piece| piece.as_ref().map_or(true, |p| p.0.starts_with(&own_prefix)))
            .inspect(move |piece| piece.iter().for_each(&mut inspect));
        overlaid(lots, prefix.into(), from, joined(pieces))
    }

    /// Every record but the header, as they all are now, whatever is committed meanwhile.
    pub fn snapshot(&self) -> impl Iterator<Item = sled::Result<Record>> + use<> {
        // While this is held, sled is given no later lot than these.
        let lots = self.lots.lock();
        overlaid(lots.clone(), Vec::new(), &[], self.chunks.snapshot())
    }
}

fn overlaid<S: Iterator<Item = sled::Result<Record>>>(
    lots: [Arc<Lot>; 2],
    prefix: Vec<u8>,
    from: &[u8],
    stored: S,
) -> impl Iterator<Item = sled::Result<Record>> + use<S> {
    let mut next = Bound::Included(Bytes::copy_from_slice(from));
    let changes = iter::from_fn(move || {
        let rest = (next.as_ref(), Bound::Unbounded);
        let firsts = lots.iter().filter_map(|lot| lot.range::<Bytes, _>(rest).next());
        // Of two for one key, this takes the first, which is the later.
        let (key, value) = firsts.min_by_key(|&(key, _)| key)?;
        next = Bound::Excluded(key.clone());
        key.starts_with(&prefix).then(|| (key.to_vec(), value.clone()))
    });
    let both = changes.merge_join_by(stored, |(key, _), stored| match stored {
        Ok((other, _)) => key.cmp(other),
        Err(_) => Ordering::Greater,
    });
    both.filter_map(|record| match record {
        EitherOrBoth::Right(stored) => Some(stored),
        EitherOrBoth::Left((key, value)) | EitherOrBoth::Both((key, value), _) => {
            Some(Ok((key, value?)))
        }
    })
}
