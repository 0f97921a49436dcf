//! A backup: a line that says what it is, then the header and each record as a key and a value,
//! then an empty key and the CRC-32 of all of those. Each has its length before it.

use std::io::{self, BufRead, Read, Write};

use anyhow::{Context, Result, ensure};
use prost::Message;
use torsion_proto::{Timestamp, wire::store::Header};

use crate::store::{FORMAT, Key, Shelf, check_format, key::shelf_of_job, records::Record, tag};

const FIRST_LINE: &[u8] = b"Torsion backup\n";

/// Whether a record belongs to the cluster, rather than to one server and its other files.
pub fn is_portable(key: &[u8]) -> bool {
    !matches!(key, [tag::HEADER | tag::ACCOUNTING | tag::REPLICA, ..])
}

pub fn write_backup(
    records: impl Iterator<Item = Result<Record>>,
    time: Timestamp,
    mut output: impl Write,
) -> Result<()> {
    let header = Header { format: FORMAT, time, ..Header::default() }.encode_to_vec();
    let records = records.filter(|record| record.as_ref().map_or(true, |r| is_portable(&r.0)));
    let mut checksum = crc32fast::Hasher::new();
    output.write_all(FIRST_LINE)?;
    for record in [Ok((Key::Header.bytes(), header.into()))].into_iter().chain(records) {
        let (key, value) = record?;
        for field in [&key[..], &value] {
            checksum.update(field);
            write_field(&mut output, field)?;
        }
    }
    write_field(&mut output, &[])?;
    write_field(&mut output, &checksum.finalize().to_le_bytes())?;
    Ok(output.flush()?)
}

pub fn write_field(output: &mut impl Write, field: &[u8]) -> Result<()> {
    output.write_all(&u32::try_from(field.len())?.to_le_bytes())?;
    Ok(output.write_all(field)?)
}

/// Its records. They can be trusted only once the last has come without an error.
pub struct Backup<R> {
    input: R,
    checksum: crc32fast::Hasher,
    pub header: Header,
}

impl<R: BufRead> Backup<R> {
    pub fn open(mut input: R) -> Result<Self> {
        let mut line = Vec::new();
        input.by_ref().take(FIRST_LINE.len() as u64).read_to_end(&mut line)?;
        ensure!(line == FIRST_LINE, "it is not a backup of Torsion");
        let mut backup = Self { input, checksum: Default::default(), header: Header::default() };
        let (_, header) = backup.record()?.unwrap_or_default();
        backup.header = Header::decode(header).context("the backup is damaged")?;
        check_format(backup.header.format).map(|()| backup)
    }

    fn record(&mut self) -> Result<Option<Record>> {
        let (key, value) = (self.field()?, self.field()?);
        if key.is_empty() {
            ensure!(
                value == self.checksum.clone().finalize().to_le_bytes(),
                "the backup is damaged"
            );
            return Ok(None);
        }
        [&key, &value].into_iter().for_each(|field| self.checksum.update(field));
        Ok(Some((key, value.into())))
    }

    fn field(&mut self) -> Result<Vec<u8>> {
        let mut exactly = |length: u32| {
            let mut bytes = Vec::new();
            io::copy(&mut self.input.by_ref().take(length.into()), &mut bytes)?;
            ensure!(bytes.len() == length as usize, "the backup is cut short or damaged");
            Ok(bytes)
        };
        let length = u32::from_le_bytes(exactly(4)?[..].try_into()?);
        exactly(length)
    }

    pub fn records(mut self) -> impl Iterator<Item = Result<Record>> {
        std::iter::from_fn(move || self.record().transpose()).fuse()
    }
}

/// Reads all of a backup, and says in words what it holds.
pub fn verify_backup(input: impl BufRead) -> Result<String> {
    let backup = Backup::open(input)?;
    let (Header { format, time, .. }, mut live, mut old) = (backup.header, 0, 0);
    for record in backup.records() {
        match shelf_of_job(&record?.0) {
            Some(Shelf::Live) => live += 1,
            Some(Shelf::History) => old += 1,
            None => {}
        }
    }
    let time = jiff::Timestamp::from_second(time)?;
    Ok(format!("format {format}, {live} jobs, and {old} more in history, as of {time}"))
}
