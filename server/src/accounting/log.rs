//! The files `server_priv/accounting/YYYYMMDD`.
//!
//! Lines are first stored in the same commit as the changes that they tell of, with their place in
//! the file, and only then appended. After a crash, whatever did not arrive is appended; so no
//! line is lost or repeated, and the log is synced now and then rather than on every commit.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::{FileExt, OpenOptionsExt},
    path::PathBuf,
};

use anyhow::{Context, Result};
use itertools::Itertools;
use jiff::tz::TimeZone;
use torsion_proto::{host::files, wire::store::PendingAccounting};

use super::Record;
use crate::store::{Batch, Key};

pub struct Log {
    directory: PathBuf,
    /// How many pieces are in the store, and the files that they went to.
    pending: u64,
    unsynced: BTreeSet<String>,
}

/// The text for each day's file. Its place there is left to `Log::stage`.
pub fn lines_of(records: Vec<Record>, zone: &TimeZone) -> Vec<PendingAccounting> {
    let dated = records.into_iter().map(|record| {
        let time = jiff::Timestamp::from_second(record.time).unwrap_or_default();
        (zone.to_datetime(time), record)
    });
    let days = dated.into_group_map_by(|(time, _)| time.date()).into_iter();
    days.map(|(day, records)| {
        let lines = records.iter().format_with("", |(time, record), write| {
            let (time, letter) = (time.strftime("%m/%d/%Y %H:%M:%S"), record.kind as u8 as char);
            write(&format_args!("{time};{letter};{};{}\n", record.job_id, record.fields))
        });
        let file = day.strftime("%Y%m%d").to_string();
        PendingAccounting { file, offset: 0, text: lines.to_string().into() }
    })
    .collect()
}

impl Log {
    pub fn open(directory: PathBuf, pending: &[PendingAccounting]) -> Result<Self> {
        files::create_directory(&directory, 0o755)?;
        let mut log = Self { directory, pending: pending.len() as u64, unsynced: BTreeSet::new() };
        for piece in pending {
            log.cut_off_hole(piece)?;
            let arrived = log.length_of(&piece.file).saturating_sub(piece.offset) as usize;
            log.append_from(piece, arrived)?;
        }
        Ok(log)
    }

    /// Puts the lines into `batch`, and returns what to `append` once that is committed.
    pub fn stage(
        &mut self,
        lines: Vec<PendingAccounting>,
        batch: &mut Batch,
    ) -> Vec<PendingAccounting> {
        let mut pieces = lines;
        for place in 0..pieces.len() {
            let (earlier, piece) = (&pieces[..place], &pieces[place]);
            pieces[place].offset = match earlier.iter().rfind(|other| other.file == piece.file) {
                Some(last) => last.offset + last.text.len() as u64,
                None => self.length_of(&piece.file),
            };
            batch.put(Key::Accounting(self.pending), &pieces[place]);
            self.pending += 1;
        }
        pieces
    }

    pub fn append(&mut self, piece: &PendingAccounting) -> Result<()> {
        self.append_from(piece, 0)
    }

    pub fn pending(&self) -> u64 {
        self.pending
    }

    /// Syncs the files, and has `batch` drop the store's copies.
    pub fn settle(&mut self, batch: &mut Batch) -> Result<()> {
        let files =
            std::mem::take(&mut self.unsynced).into_iter().map(|file| self.directory.join(file));
        for path in files.chain([self.directory.clone()]) {
            // An admin may have moved it away.
            if let Ok(file) = File::open(&path) {
                file.sync_all().with_context(|| format!("cannot sync {}", path.display()))?;
            }
        }
        (0..std::mem::take(&mut self.pending))
            .for_each(|serial| batch.delete(Key::Accounting(serial)));
        Ok(())
    }

    /// After a power cut a file may have its new length, and zeros for its new lines. All from
    /// there on is still in the store.
    fn cut_off_hole(&self, piece: &PendingAccounting) -> io::Result<()> {
        let path = self.directory.join(&piece.file);
        let Ok(file) = File::options().read(true).write(true).open(path) else { return Ok(()) };
        let mut found = piece.text.to_vec();
        file.read_at(&mut found, piece.offset)?;
        let hole = found.iter().zip(&piece.text).position(|(&it, &own)| it == 0 && own != 0);
        hole.map_or(Ok(()), |at| file.set_len(piece.offset + at as u64))
    }

    fn append_from(&mut self, piece: &PendingAccounting, arrived: usize) -> Result<()> {
        let path = self.directory.join(&piece.file);
        self.unsynced.insert(piece.file.clone());
        let open = || File::options().append(true).create(true).mode(0o644).open(&path);
        // An admin may have moved the whole directory away.
        let file = open().or_else(|_| fs::create_dir_all(&self.directory).and_then(|()| open()));
        (file.and_then(|mut file| file.write_all(piece.text.get(arrived..).unwrap_or_default())))
            .with_context(|| format!("cannot write {}", path.display()))
    }

    fn length_of(&self, file: &str) -> u64 {
        fs::metadata(self.directory.join(file)).map_or(0, |metadata| metadata.len())
    }
}

#[cfg(test)]
mod tests {
    use super::{super::Kind, *};

    #[test]
    fn after_a_crash_at_any_byte_the_log_is_completed_and_nothing_is_repeated() {
        let directory = tempfile::tempdir().unwrap();
        let mut log = Log::open(directory.path().into(), &[]).unwrap();
        let mut pieces = Vec::new();
        for job_id in ["1.head", "2.head"] {
            let (job_id, fields) = (job_id.into(), "queue=batch".into());
            let record = Record { time: 1_798_883_868, kind: Kind::Queued, job_id, fields };
            pieces.extend(log.stage(lines_of(vec![record], &TimeZone::UTC), &mut Batch::default()));
            log.append(pieces.last().unwrap()).unwrap();
        }
        let path = directory.path().join(&pieces[0].file);
        let whole = fs::read_to_string(&path).unwrap();
        let records: Vec<_> = whole.lines().map(|line| line.split_once(';').unwrap().1).collect();
        assert_eq!(records, ["Q;1.head;queue=batch", "Q;2.head;queue=batch"]);

        for (arrived, zeros) in (0..=whole.len()).cartesian_product([0, 7, whole.len()]) {
            let zeros = "\0".repeat(zeros.min(whole.len() - arrived));
            fs::write(&path, [&whole[..arrived], &zeros].concat()).unwrap();
            Log::open(directory.path().into(), &pieces).unwrap();
            assert_eq!(fs::read_to_string(&path).unwrap(), whole, "cut at {arrived}");
        }
    }
}
