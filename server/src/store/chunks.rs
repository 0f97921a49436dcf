//! Values of any size on sled, in pieces; their digest; and snapshots, which sled lacks.
//!
//! sled moves a tree page of over 128 KB into a file of its own, and never syncs that file. A page
//! holds about 17 values, so values of at most 4 KB keep all data in the one file that is synced.

use std::{
    collections::BTreeMap,
    iter,
    ops::Bound,
    sync::{Arc, Weak},
};

use bytes::Bytes;
use itertools::Itertools;
use parking_lot::Mutex;
use sled::IVec;

use super::key::tag;

const CHUNK_BYTES: usize = 4096;
/// Each piece's key is the value's key and a big-endian `u16`.
const SUFFIX_BYTES: usize = 2;
/// The header is not in the digest, which it holds.
pub const HEADER_PIECE: &[u8] = &[tag::HEADER, 0, 0];
/// How many pieces a snapshot reads at a time.
const STRIDE: usize = 256;
/// sled moves on by one of its epochs at every 128th, and garbage goes after three.
const SHEDDING_READS: usize = 4 * 128;

pub type Piece = (IVec, IVec);
/// What pieces were when a snapshot began, of those that have changed since.
type Originals = Mutex<BTreeMap<IVec, Option<IVec>>>;

#[derive(Clone)]
pub struct Chunks(pub sled::Db, Arc<Mutex<Vec<Weak<Originals>>>>);

/// Each piece as it is, and as it is to be.
#[derive(Default)]
pub struct Changes(BTreeMap<IVec, [Option<IVec>; 2]>);

impl Changes {
    pub fn digest_after(&self, before: u64) -> u64 {
        self.0.iter().fold(before, |digest, (key, values)| {
            let [old, new] = values.each_ref().map(|v| v.as_ref().map_or(0, |v| weigh(key, v)));
            digest.wrapping_sub(old).wrapping_add(new)
        })
    }
}

/// A piece's part in the digest, which is their sum: so the high half counts them.
pub fn weigh(key: &[u8], value: &[u8]) -> u64 {
    let mut checksum = crc32fast::Hasher::new_with_initial(crc32fast::hash(key));
    checksum.update(value);
    if key == HEADER_PIECE { 0 } else { (1 << 32) + u64::from(checksum.finalize()) }
}

impl Chunks {
    pub fn new(db: sled::Db) -> Self {
        Self(db, Arc::default())
    }

    /// Adds to `changes` what replaces the value of `key`, or deletes it.
    pub fn stage(
        &self,
        changes: &mut Changes,
        key: &[u8],
        value: Option<&[u8]>,
    ) -> sled::Result<()> {
        let empty = value.filter(|value| value.is_empty());
        let mut pieces = value.unwrap_or_default().chunks(CHUNK_BYTES).chain(empty);
        let mut may_exist = true;
        for place in 0..=u16::MAX {
            let key = IVec::from([key, &place.to_be_bytes()].concat());
            let old = if may_exist { self.0.get(&key)? } else { None };
            let new = pieces.next().map(IVec::from);
            // Only a full piece has another after it.
            may_exist = old.as_ref().is_some_and(|old| old.len() == CHUNK_BYTES);
            if old.is_none() && new.is_none() {
                break;
            }
            changes.0.insert(key, [old, new]);
        }
        Ok(())
    }

    /// Adds to `changes` what deletes every value whose key starts with `prefix`.
    pub fn clear(&self, changes: &mut Changes, prefix: &[u8]) -> sled::Result<()> {
        for piece in self.0.scan_prefix(prefix) {
            let (key, old) = piece?;
            changes.0.insert(key, [Some(old), None]);
        }
        Ok(())
    }

    /// As one batch, which is then flushed.
    pub fn write(&self, changes: Changes, header: &[u8]) -> sled::Result<()> {
        let mut snapshots = self.1.lock();
        snapshots.retain(|snapshot| snapshot.strong_count() > 0);
        for originals in snapshots.iter().filter_map(Weak::upgrade) {
            let mut originals = originals.lock();
            for (key, [old, _]) in &changes.0 {
                originals.entry(key.clone()).or_insert_with(|| old.clone());
            }
        }
        let mut batch = sled::Batch::default();
        for (key, [_, new]) in changes.0 {
            match new {
                Some(value) => batch.insert(key, value),
                None => batch.remove(key),
            }
        }
        batch.insert(HEADER_PIECE, header);
        self.0.apply_batch(batch)?;
        self.0.flush().map(drop)
    }

    /// sled frees the pages that it has replaced, and evicts those that it has written, only in the
    /// course of later reads. Without these it would sit on several megabytes.
    pub fn shed<'a>(&self, written: impl Iterator<Item = &'a Bytes>) -> sled::Result<()> {
        let mut keys =
            written.take(SHEDDING_READS).collect_vec().into_iter().cycle().take(SHEDDING_READS);
        keys.try_for_each(|key| self.0.get(key).map(drop))
    }

    /// Every value whose key starts with `prefix`, with its key, in order.
    pub fn scan(
        &self,
        prefix: &[u8],
    ) -> impl Iterator<Item = sled::Result<(Vec<u8>, Bytes)>> + use<> {
        joined(self.0.scan_prefix(prefix))
    }

    pub fn get(&self, key: &[u8]) -> sled::Result<Option<Bytes>> {
        let mut value: Option<Vec<u8>> = None;
        for place in 0..=u16::MAX {
            let Some(piece) = self.0.get([key, &place.to_be_bytes()].concat())? else { break };
            value.get_or_insert_default().extend_from_slice(&piece);
            if piece.len() < CHUNK_BYTES {
                break;
            }
        }
        Ok(value.map(Bytes::from))
    }

    pub fn digest(&self) -> sled::Result<u64> {
        self.0.iter().fold_ok(0, |sum: u64, (key, value)| sum.wrapping_add(weigh(&key, &value)))
    }

    /// Every value but the header, as it is after the commit that is under way.
    pub fn snapshot(&self) -> impl Iterator<Item = sled::Result<(Vec<u8>, Bytes)>> + use<> {
        let (db, originals) = (self.0.clone(), Arc::<Originals>::default());
        self.1.lock().push(Arc::downgrade(&originals));
        let mut next = Some(Bound::Unbounded);
        let strides = iter::from_fn(move || {
            let start = next.take()?;
            let read = db.range::<IVec, _>((start.clone(), Bound::Unbounded)).take(STRIDE);
            Some(read.try_collect().map(|mut pieces: BTreeMap<IVec, IVec>| {
                let last = pieces.keys().nth(STRIDE - 1).cloned();
                next = last.clone().map(Bound::Excluded);
                // After the reading: whatever changed before or during it is noted by now.
                let keys = (start, last.map_or(Bound::Unbounded, Bound::Included));
                for (key, original) in originals.lock().range::<IVec, _>(keys) {
                    match original {
                        Some(value) => pieces.insert(key.clone(), value.clone()),
                        None => pieces.remove(key),
                    };
                }
                pieces.remove(HEADER_PIECE);
                pieces
            }))
        });
        joined(strides.flatten_ok())
    }
}

/// The values that these pieces, which are in order, make up.
pub fn joined<E>(
    pieces: impl Iterator<Item = Result<Piece, E>>,
) -> impl Iterator<Item = Result<(Vec<u8>, Bytes), E>> {
    fn key_of(piece: &[u8]) -> &[u8] {
        &piece[..piece.len().saturating_sub(SUFFIX_BYTES)]
    }
    let mut pieces = pieces.peekable();
    iter::from_fn(move || {
        Some(pieces.next()?.and_then(|(first, value)| {
            let (key, mut value) = (key_of(&first), value.to_vec());
            while let Some(more) =
                pieces.next_if(|next| next.as_ref().map_or(true, |(next, _)| key_of(next) == key))
            {
                value.extend_from_slice(&more?.1);
            }
            Ok((key.into(), value.into()))
        }))
    })
}
