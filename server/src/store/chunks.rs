//! Values of any size on sled, in pieces.
//!
//! sled moves a tree page of over 128 KB into a file of its own, and never syncs that file. A page
//! holds about 17 values, so values of at most 4 KB keep all data in the one file that we sync.

use bytes::Bytes;

const CHUNK_BYTES: usize = 4096;
/// Each piece's key is the value's key and a big-endian `u16`.
const SUFFIX_BYTES: usize = 2;

#[derive(Clone)]
pub struct Chunks(pub sled::Db);

impl Chunks {
    /// Adds to `batch` what replaces the value of `key`, or deletes it.
    pub fn stage(
        &self,
        batch: &mut sled::Batch,
        key: &[u8],
        value: Option<&[u8]>,
    ) -> sled::Result<()> {
        let mut keys = (0..=u16::MAX).map(|piece| [key, &piece.to_be_bytes()].concat());
        if let Some(value) = value {
            let empty = value.is_empty().then_some(value);
            for (piece, key) in value.chunks(CHUNK_BYTES).chain(empty).zip(&mut keys) {
                batch.insert(key, piece);
            }
        }
        for left_over in keys {
            if !self.0.contains_key(&left_over)? {
                break;
            }
            batch.remove(left_over);
        }
        Ok(())
    }

    /// Every value whose key starts with `prefix`, with its key, in order.
    pub fn scan(
        &self,
        prefix: &[u8],
    ) -> impl Iterator<Item = sled::Result<(Vec<u8>, Bytes)>> + use<> {
        let key_of = |piece: &[u8]| piece[..piece.len().saturating_sub(SUFFIX_BYTES)].to_vec();
        let mut pieces = self.0.scan_prefix(prefix).peekable();
        std::iter::from_fn(move || {
            Some(pieces.next()?.map(|(first, value)| {
                let (key, mut value) = (key_of(&first), value.to_vec());
                while let Some(Ok((_, more))) =
                    pieces.next_if(|next| next.as_ref().is_ok_and(|(next, _)| key_of(next) == key))
                {
                    value.extend_from_slice(&more);
                }
                (key, value.into())
            }))
        })
    }

    pub fn get(&self, key: &[u8]) -> sled::Result<Option<Bytes>> {
        Ok(self.scan(key).next().transpose()?.map(|(_, value)| value))
    }
}
