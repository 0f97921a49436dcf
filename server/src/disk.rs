//! The store and the accounting log, which change together; and whether their disks have room.

use std::{
    fs::{self, File},
    io,
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use nix::{
    fcntl::posix_fallocate,
    sys::statvfs::{Statvfs, statvfs},
};
use parking_lot::Mutex;
use torsion_proto::{
    host::{ServerHome, serving::patiently},
    wire::store::PendingAccounting,
};

use crate::{
    accounting::Log,
    store::{Batch, Reader, Store},
};

/// For how long accounting records stay in the store before the log itself is synced.
const ACCOUNTING_SYNC: Duration = Duration::from_secs(1);
/// Or sooner, after this many commits: sled copies a page for each key that one batch deletes.
const ACCOUNTING_COMMITS: u64 = 128;
/// No commit is begun with less room than this: after one has failed, sled cannot even be read.
const MARGIN: u64 = 4 << 20;
/// A file that is given up to open the store on a full disk.
const RESERVE_BYTES: u64 = 4 << 20;

pub type SharedDisk = Arc<Mutex<Disk>>;

pub struct Disk {
    home: ServerHome,
    store: Store,
    log: Log,
    synced: Instant,
}

impl Disk {
    /// Call `complete_log` before the first commit.
    pub fn open(home: &ServerHome) -> Result<Self> {
        if try_room(&home.private(), MARGIN).is_err() {
            let _ = fs::remove_file(home.reserve());
        }
        let store = patiently(|| Store::open(home))
            .with_context(|| format!("cannot open the store in {}", home.store().display()))?;
        let log = Log::open(home.accounting(), &[])?;
        Ok(Self { home: home.clone(), store, log, synced: Instant::now() })
    }

    /// Appends whatever did not reach the accounting log.
    pub fn complete_log(&mut self) -> Result<()> {
        self.log = Log::open(self.home.accounting(), &self.reader().pending_accounting()?)?;
        Ok(())
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    pub fn store_mut(&mut self) -> &mut Store {
        &mut self.store
    }

    pub fn reader(&self) -> &Reader {
        self.store.reader()
    }

    pub fn commit(&mut self, mut batch: Batch, lines: Vec<PendingAccounting>) -> Result<()> {
        if self.log.pending() == 0 {
            self.synced = Instant::now();
        }
        let pieces = self.log.stage(lines, &mut batch);
        self.write(batch)?;
        pieces.iter().try_for_each(|piece| self.log.append(piece))
    }

    /// Until `settle` has something to do.
    pub fn patience(&self) -> Option<Duration> {
        (self.log.pending() > 0).then(|| ACCOUNTING_SYNC.saturating_sub(self.synced.elapsed()))
    }

    /// Syncs the accounting log, if that is due or asked for `at_once`.
    pub fn settle(&mut self, at_once: bool) -> Result<()> {
        let is_due = at_once || self.synced.elapsed() >= ACCOUNTING_SYNC;
        if self.log.pending() >= if is_due { 1 } else { ACCOUNTING_COMMITS } {
            let mut batch = Batch::default();
            self.log.settle(&mut batch)?;
            self.write(batch)?;
        }
        Ok(())
    }

    pub fn check_room_for(&self, batch: &Batch) -> Result<()> {
        need_room(&self.home.private(), MARGIN + 2 * (batch.bytes() + self.store.unfiled_bytes()))
    }

    fn write(&mut self, batch: Batch) -> Result<()> {
        if batch.is_empty() {
            return Ok(());
        }
        self.check_room_for(&batch)?;
        self.store.commit(batch).context("cannot write the store")
    }
}

/// Fails unless there is enough room to work for a while, and to put the reserve by.
pub fn claim_room(home: &ServerHome) -> Result<()> {
    try_room(&home.private(), 3 * MARGIN)?;
    if home.accounting().exists() {
        try_room(&home.accounting(), 1)?;
    }
    let reserve = File::options().append(true).create(true).open(home.reserve());
    (reserve.and_then(|file| allocate(&file, RESERVE_BYTES)))
        .with_context(|| format!("cannot write {}", home.reserve().display()))
}

/// Takes the disk's word for it, which is quick, unless that speaks against it.
pub fn need_room(directory: &Path, bytes: u64) -> Result<()> {
    match claims(directory, Statvfs::blocks_available, bytes)? {
        true => Ok(()),
        false => try_room(directory, bytes),
    }
}

/// Only trying tells of a quota, of the last inode, and whom the reserved blocks are for.
fn try_room(directory: &Path, bytes: u64) -> Result<()> {
    let tried = match claims(directory, Statvfs::blocks_free, bytes)? {
        true => tempfile::tempfile_in(directory).and_then(|file| allocate(&file, bytes)),
        false => Err(io::Error::new(io::ErrorKind::StorageFull, "too little space is left")),
    };
    tried.with_context(|| format!("cannot write in {}", directory.display()))
}

fn claims(directory: &Path, blocks: fn(&Statvfs) -> u64, bytes: u64) -> io::Result<bool> {
    let disk = statvfs(directory)?;
    // One without a size gives zeros for all.
    Ok(disk.blocks() == 0 || blocks(&disk).saturating_mul(disk.fragment_size()) >= bytes)
}

fn allocate(file: &File, bytes: u64) -> io::Result<()> {
    Ok(posix_fallocate(file, 0, bytes.try_into().unwrap_or(i64::MAX))?)
}

/// Whether the error goes away when space is freed.
pub fn is_full(error: &anyhow::Error) -> bool {
    let kinds = error.chain().filter_map(|cause| match cause.downcast_ref() {
        Some(sled::Error::Io(error)) => Some(error.kind()),
        _ => cause.downcast_ref().map(io::Error::kind),
    });
    kinds
        .into_iter()
        .any(|kind| matches!(kind, io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded))
}
