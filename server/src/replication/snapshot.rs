//! Copying the store and the accounting log to a server that the raft log cannot bring up to date.
//! They are read while the leader goes on committing, and take the place of the old ones in one step.

use std::{
    fs::{self, File},
    io::{self, Read, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use prost::Message;
use tokio::sync::OwnedMutexGuard;
use torsion_proto::{
    host::{ServerHome, files},
    wire::{
        replication::{Piece, Position, Step, Vote, Writes},
        store::PendingAccounting,
    },
};

use super::ReplicaHome;
use crate::{
    disk::Disk,
    store::{Batch, Reader},
};

const PIECE_BYTES: usize = 1 << 20;

pub enum Content {
    Own(Source),
    Received(Box<Arrival>),
}

pub struct Source {
    store: Reader,
    position: Position,
    /// Each accounting file, and how long it was at `position`.
    days: Vec<(PathBuf, u64)>,
}

fn is_day(name: &str) -> bool {
    name.len() == "YYYYMMDD".len() && name.bytes().all(|byte| byte.is_ascii_digit())
}

fn days_in(directory: &Path) -> io::Result<Vec<(PathBuf, u64)>> {
    let files = match fs::read_dir(directory) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        files => files?.collect::<io::Result<Vec<_>>>()?,
    };
    let days = files.into_iter().filter(|file| file.file_name().to_str().is_some_and(is_day));
    Ok(days.filter_map(|file| Some((file.path(), file.metadata().ok()?.len()))).collect())
}

impl Source {
    /// No commit may be under way.
    pub fn new(home: &ServerHome, store: Reader, position: Position) -> Result<Self> {
        Ok(Self { store, position, days: days_in(&home.accounting())? })
    }

    pub fn send(self, vote: Vote, mut send: impl FnMut(Piece) -> Result<()>) -> Result<()> {
        let mut send_step = |step| send(Piece { step: Some(step), ..Piece::default() });
        let mut all = self.store.shared_records().peekable();
        while all.peek().is_some() {
            let (mut writes, mut bytes) = (Writes::default(), 0);
            while bytes < PIECE_BYTES
                && let Some(record) = all.next().transpose()?
            {
                bytes += record.encoded_len();
                writes.records.push(record);
            }
            send_step(Step { writes: Some(writes), accounting: Vec::new() })?;
        }
        for (path, length) in self.days {
            let mut day = match File::open(&path) {
                // It has just been pruned.
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                day => day?.take(length),
            };
            let file = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
            loop {
                let mut text = Vec::new();
                if (&mut day).take(PIECE_BYTES as u64).read_to_end(&mut text)? == 0 {
                    break;
                }
                let lines = PendingAccounting { file: file.clone(), offset: 0, text: text.into() };
                send_step(Step { writes: None, accounting: vec![lines] })?;
            }
        }
        send(Piece { step: None, vote: Some(vote), position: Some(self.position) })
    }
}

/// A snapshot on its way in, laid out as a server's home. It is removed unless it is accepted.
pub struct Arrival {
    own: ReplicaHome,
    staged: ServerHome,
    disk: Option<Disk>,
    _alone: OwnedMutexGuard<()>,
}

impl Arrival {
    pub fn begin(own: ReplicaHome, alone: OwnedMutexGuard<()>) -> Result<Self> {
        let staged = ServerHome::new(own.incoming());
        remove(staged.root())?;
        files::create_directory(staged.root(), 0o700)?;
        files::create_directory(&staged.private(), 0o700)?;
        Ok(Self { own, disk: Some(Disk::open(&staged)?), staged, _alone: alone })
    }

    pub fn add(&mut self, piece: &mut Piece) -> Result<()> {
        let Step { writes, accounting } = piece.step.take().unwrap_or_default();
        for PendingAccounting { file, text, .. } in accounting {
            ensure!(is_day(&file), "{file:?} is not an accounting file");
            let path = self.staged.accounting().join(file);
            let mut day = File::options().append(true).create(true).open(path)?;
            day.write_all(&text)?;
            day.sync_data()?;
        }
        let mut batch = Batch::default();
        batch.add_writes(writes.unwrap_or_default());
        piece.position.iter().for_each(|position| batch.put_position(position));
        self.disk.as_mut().context("the snapshot has ended")?.commit(batch, Vec::new())
    }

    /// From here on, `put_in_place` makes it the store, even after a crash.
    pub fn accept(mut self) -> Result<()> {
        self.disk = None;
        sync(&self.staged.accounting())?;
        sync(self.staged.root())?;
        fs::rename(self.staged.root(), self.own.arrived())?;
        Ok(sync(self.own.root())?)
    }
}

impl Drop for Arrival {
    fn drop(&mut self) {
        self.disk = None;
        // The next one tries again.
        let _ = remove(self.staged.root());
    }
}

/// Does nothing unless a snapshot has been accepted. Each step can be repeated.
pub fn put_in_place(home: &ServerHome) -> Result<()> {
    let own = ReplicaHome::of(home);
    let arrived = ServerHome::new(own.arrived());
    if arrived.store().exists() {
        files::create_directory(&home.accounting(), 0o755)?;
        for (day, length) in days_in(&arrived.accounting())? {
            let path = home.accounting().join(day.file_name().unwrap_or_default());
            // Its own is the start of the leader's, unless an admin has cut that one.
            if fs::metadata(&path).map_or(0, |own| own.len()) < length {
                files::replace(&path, fs::read(day)?, 0o644)?;
            }
        }
        files::replace(&home.commit_mark(), fs::read(arrived.commit_mark())?, 0o600)?;
        remove(&home.store())?;
        fs::rename(arrived.store(), home.store())?;
        sync(&home.private())?;
    }
    remove(&own.incoming())?;
    Ok(remove(arrived.root())?)
}

fn sync(directory: &Path) -> io::Result<()> {
    File::open(directory)?.sync_all()
}

fn remove(directory: &Path) -> io::Result<()> {
    match fs::remove_dir_all(directory) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed,
    }
}
