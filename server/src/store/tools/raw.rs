//! Reads sled 0.34's file without sled, which gives up at the first damage.
//!
//! The file is a row of segments, each a run of checksummed messages. A message is a whole page of
//! the tree, or a change to one.

use std::{
    collections::{BTreeMap, HashMap},
    fs::File,
    io,
    os::unix::fs::FileExt,
    path::Path,
};

use itertools::Itertools;
use sled::IVec;

pub const SEGMENT_BYTES: u64 = 512 << 10;
/// A first message is seldom longer.
const FIRST_LOOK_BYTES: u64 = 16 << 10;
const SEGMENT_HEAD_BYTES: usize = 20;

mod kind {
    pub const BATCH: u8 = 3;
    pub const PAGE: u8 = 8;
    pub const CHANGE: u8 = 10;
    pub const LAST: u8 = 11;
}

struct Message<'a> {
    kind: u8,
    /// Segments are numbered as they are begun, wherever they lie.
    segment: u64,
    page: u64,
    body: &'a [u8],
}

pub struct Log {
    file: File,
    /// Each segment's number and offset, the oldest first.
    segments: Vec<(u64, u64)>,
}

impl Log {
    pub fn open(path: &Path) -> io::Result<Self> {
        let mut log = Self { file: File::open(path)?, segments: Vec::new() };
        for offset in (0..log.file.metadata()?.len()).step_by(SEGMENT_BYTES as usize) {
            // Not from its head, which may be what is damaged.
            let number_in = |bytes: Vec<u8>| messages_in(&bytes).next().map(|first| first.segment);
            let number = match number_in(log.read_some(offset, FIRST_LOOK_BYTES)?) {
                None => number_in(log.read(offset)?),
                found => found,
            };
            log.segments.extend(number.map(|number| (number, offset)));
        }
        log.segments.sort_unstable();
        Ok(log)
    }

    /// How many batches were begun after the one that wrote this value.
    pub fn batches_after(&self, value: &[u8]) -> io::Result<usize> {
        let mut batches = 0;
        for &(number, offset) in self.segments.iter().rev() {
            let bytes = self.read(offset)?;
            let messages = messages_in(&bytes).filter(|m| m.segment == number).collect_vec();
            let has_it = |message: &Message| {
                !value.is_empty() && message.body.windows(value.len()).any(|part| part == value)
            };
            let found = messages.iter().position(has_it);
            let later = &messages[found.unwrap_or(0)..];
            batches += later.iter().filter(|message| message.kind == kind::BATCH).count();
            if found.is_some() {
                break;
            }
        }
        Ok(batches)
    }

    /// The latest of every key and value that is still to be found.
    pub fn salvage(&self) -> io::Result<BTreeMap<IVec, IVec>> {
        let mut tree = Tree::default();
        for &(number, offset) in &self.segments {
            // A segment that has been reused still ends in what it held before.
            for message in messages_in(&self.read(offset)?).filter(|m| m.segment == number) {
                match message.kind {
                    kind::PAGE => tree.put_page(message.page, message.body),
                    kind::CHANGE => tree.change(message.page, message.body),
                    _ => None,
                };
            }
        }
        Ok(tree.pieces)
    }

    fn read(&self, offset: u64) -> io::Result<Vec<u8>> {
        self.read_some(offset, SEGMENT_BYTES)
    }

    /// A block that the disk cannot read is left as zeros.
    fn read_some(&self, offset: u64, most: u64) -> io::Result<Vec<u8>> {
        let length = self.file.metadata()?.len().saturating_sub(offset).min(most);
        let mut bytes = vec![0; length as usize];
        if self.file.read_exact_at(&mut bytes, offset).is_err() {
            for (at, block) in (offset..).step_by(4096).zip(bytes.chunks_mut(4096)) {
                let _ = self.file.read_exact_at(block, at);
            }
        }
        Ok(bytes)
    }
}

#[derive(Default)]
struct Tree {
    pieces: BTreeMap<IVec, IVec>,
    /// What all keys of each leaf start with; it is left out of them.
    prefixes: HashMap<u64, Vec<u8>>,
}

impl Tree {
    fn put_page(&mut self, page: u64, mut body: &[u8]) -> Option<()> {
        let input = &mut body;
        let (_next, _merging_child) = (number(input)?, number(input)?);
        let &[_is_merging, prefix_bytes] = input.split_off(..2)? else { return None };
        let (low, high) = (string(input)?, string(input)?);
        let is_leaf = *input.split_off_first()? == 0;
        let count = is_leaf.then(|| number(input))??;
        let prefix = low.get(..prefix_bytes.into())?;
        let keys: Vec<_> = (0..count).map(|_| string(input)).collect::<Option<_>>()?;
        let values: Vec<_> = (0..count).map(|_| string(input)).collect::<Option<_>>()?;

        let held = self.pieces.range(IVec::from(low)..).map(|(key, _)| key.clone());
        for key in held.take_while(|key| high.is_empty() || **key < *high).collect_vec() {
            self.pieces.remove(&key);
        }
        let keys = keys.into_iter().map(|key| [prefix, key].concat().into());
        self.pieces.extend(keys.zip(values.into_iter().map(IVec::from)));
        self.prefixes.insert(page, prefix.into());
        Some(())
    }

    fn change(&mut self, page: u64, mut body: &[u8]) -> Option<()> {
        let input = &mut body;
        let (prefix, action) = (self.prefixes.get(&page)?, *input.split_off_first()?);
        let key = IVec::from([prefix, string(input)?].concat());
        match action {
            0 => self.pieces.insert(key, string(input)?.into()),
            1 => self.pieces.remove(&key),
            _ => None,
        };
        Some(())
    }
}

/// Past damage, it tries each byte in turn.
fn messages_in(segment: &[u8]) -> impl Iterator<Item = Message<'_>> {
    let mut rest = segment.get(SEGMENT_HEAD_BYTES..).unwrap_or_default();
    let mut known = None;
    std::iter::from_fn(move || {
        loop {
            if let Some((message, after)) = message_at(rest, known) {
                (rest, known) = (after, Some(message.segment));
                return Some(message);
            }
            rest.split_off_first()?;
        }
    })
}

fn message_at(bytes: &[u8], of_segment: Option<u64>) -> Option<(Message<'_>, &[u8])> {
    let (&checksum, head) = bytes.split_first_chunk()?;
    let (&kind, mut rest) = head.split_first().filter(|(k, _)| (1..=kind::LAST).contains(*k))?;
    let input = &mut rest;
    let (length, segment, page) = (number(input)?, number(input)?, number(input)?);
    if of_segment.is_some_and(|known| known != segment) {
        return None;
    }
    let head = &head[..head.len() - input.len()];
    let body = input.split_off(..usize::try_from(length).ok()?)?;
    let mut actual = crc32fast::Hasher::new_with_initial(crc32fast::hash(body));
    actual.update(head);
    (!actual.finalize() == u32::from_le_bytes(checksum))
        .then_some((Message { kind, segment, page, body }, rest))
}

fn string<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = usize::try_from(number(input)?).ok()?;
    input.split_off(..length)
}

/// SQLite 4's variable-length integer, but with the long forms little-endian.
fn number(input: &mut &[u8]) -> Option<u64> {
    let mut byte = || input.split_off_first().map(|&byte| u64::from(byte));
    Some(match byte()? {
        first @ 0..=240 => first,
        first @ 241..=248 => 240 + 256 * (first - 241) + byte()?,
        249 => 2288 + 256 * byte()? + byte()?,
        first => (0..first - 247).try_fold(0, |sum, place| Some(sum | byte()? << (8 * place)))?,
    })
}
