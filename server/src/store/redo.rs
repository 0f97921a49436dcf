//! The commits that sled may not have yet. One costs a write into space that the file has already,
//! and a sync; in sled it would cost two of each, on other threads, in a file that grows.
//!
//! Two files take turns: commits go to one, while those in the other are given to sled. So after
//! its last frame a file still has older ones, and bits of users' scripts. The random tag that the
//! files and each frame begin with keeps those bits from passing for a frame.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io,
    os::unix::fs::{FileExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use bytes::Bytes;
use prost::Message;
use torsion_proto::{host, wire::replication::Writes};

use super::sync;

pub const FILES: [&str; 2] = ["redo.0", "redo.1"];
/// A file grows past this only for large commits, and is cut back at its next turn.
pub const FILE_BYTES: usize = 512 << 10;
const BLOCK_BYTES: usize = 4096;
/// Stores of earlier formats have no such files.
const FIRST_FORMAT: u32 = 3;

type Tag = [u8; 8];

pub struct Redo {
    /// The one that is being written, then the other; each with how far it has been written.
    files: [(File, usize); 2],
    tag: Tag,
}

/// What the files hold.
#[derive(Default)]
pub struct Found {
    commits: BTreeMap<u64, Writes>,
    /// The latest commit that was begun, if its frame says so.
    pub last_begun: u64,
}

fn open(path: PathBuf) -> io::Result<File> {
    File::options().write(true).create(true).truncate(false).mode(0o600).open(path)
}

/// Makes the files that are not there yet, and leaves what the others hold.
pub fn provide(directory: &Path) -> io::Result<()> {
    for name in FILES.into_iter().filter(|name| is_short(directory, name)) {
        let file = open(directory.join(name))?;
        file.set_len(FILE_BYTES as u64)?;
        sync::data(&file)?;
    }
    File::open(directory)?.sync_all()
}

/// A file that a store of this format must have, and that is missing or has been cut.
pub fn lacking(directory: &Path, format: u32) -> Option<&'static str> {
    FILES.into_iter().find(|name| format >= FIRST_FORMAT && is_short(directory, name))
}

fn is_short(directory: &Path, name: &str) -> bool {
    !fs::metadata(directory.join(name)).is_ok_and(|file| file.len() >= FILE_BYTES as u64)
}

impl Redo {
    /// The files must have been provided, and sled must have every commit in them.
    pub fn create(directory: &Path) -> io::Result<Self> {
        let tag = host::random_bytes()?;
        let [first, second] = FILES.map(|name| {
            let file = open(directory.join(name))?;
            // A block at a time, or the kernel may keep larger pages, and write those at each sync.
            for at in (0..FILE_BYTES as u64).step_by(BLOCK_BYTES) {
                file.write_all_at(&[0; BLOCK_BYTES], at)?;
            }
            file.write_all_at(&tag, 0)?;
            file.set_len(FILE_BYTES as u64)?;
            sync::data(&file).map(|()| (file, size_of::<Tag>()))
        });
        Ok(Self { files: [first?, second?], tag })
    }

    /// Returns once it is on disk.
    pub fn append(&mut self, commit: u64, writes: &Writes) -> io::Result<()> {
        let length = writes.encoded_len();
        let mut frame = Vec::with_capacity(length + 32);
        frame
            .extend([self.tag, commit.to_be_bytes(), (length as u64).to_be_bytes()].as_flattened());
        writes.encode(&mut frame)?;
        frame.extend(crc32fast::hash(&frame).to_be_bytes());
        let (file, end) = &mut self.files[0];
        file.write_all_at(&frame, *end as u64)?;
        *end += frame.len();
        sync::data(file)
    }

    /// Of the commits since the last turn.
    pub fn bytes(&self) -> usize {
        self.files[0].1
    }

    /// Goes over to the other file, whose commits sled must have.
    pub fn turn(&mut self) -> io::Result<()> {
        self.files.reverse();
        let (file, end) = &mut self.files[0];
        if std::mem::replace(end, size_of::<Tag>()) > FILE_BYTES {
            file.set_len(FILE_BYTES as u64)?;
        }
        Ok(())
    }
}

impl Found {
    /// Past damage, it tries each byte in turn.
    pub fn read(directory: &Path) -> io::Result<Self> {
        let [first, second] = FILES.map(|name| match fs::read(directory.join(name)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Bytes::new()),
            bytes => bytes.map(Bytes::from),
        });
        let (files, mut found) = ([first?, second?], Self::default());
        let tags = files.iter().filter_map(|file| file.first_chunk().filter(|&tag| *tag != [0; 8]));
        let tags: Vec<&Tag> = tags.collect();
        for file in &files {
            let mut at = size_of::<Tag>();
            while let Some(tag) = file.get(at..).and_then(<[u8]>::first_chunk) {
                let length = tags.contains(&tag).then(|| found.take_frame(file.slice(at..)));
                at += length.flatten().unwrap_or(1);
            }
        }
        Ok(found)
    }

    /// Returns its length, if it is whole.
    fn take_frame(&mut self, bytes: Bytes) -> Option<usize> {
        let ([_tag, commit, length, ..], _) = bytes.as_chunks::<8>() else { return None };
        let (commit, length) = (u64::from_be_bytes(*commit), u64::from_be_bytes(*length));
        self.last_begun = self.last_begun.max(commit);
        let end = usize::try_from(length).ok()?.checked_add(24)?;
        let (checked, rest) = bytes.split_at_checked(end)?;
        (*rest.first_chunk()? == crc32fast::hash(checked).to_be_bytes()).then_some(())?;
        self.commits.insert(commit, Writes::decode(bytes.slice(24..end)).ok()?);
        Some(end + size_of::<u32>())
    }

    /// The first of the unbroken row of commits that ends with the latest.
    pub fn start_of_last_row(&self) -> Option<u64> {
        self.commits.keys().rev().copied().find(|commit| !self.commits.contains_key(&(commit - 1)))
    }

    /// In order, and with any gaps that they have.
    pub fn after(mut self, commit: u64) -> BTreeMap<u64, Writes> {
        self.commits.split_off(&commit.saturating_add(1))
    }
}
