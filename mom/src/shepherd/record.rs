//! The file in which a shepherd writes down its run. It is not synced: after a power cut the node
//! has a new incarnation, and the server no longer takes a missing run for one that never began.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::{FileExt, OpenOptionsExt},
    path::Path,
};

use torsion_proto::{frame, wire::shepherd::Record};

use super::cgroup::Layout;
use crate::paths::text;

pub struct RecordFile {
    file: File,
    cgroup: String,
    older_cgroups: Vec<String>,
}

impl RecordFile {
    pub fn create(path: &Path, cgroups: &Layout) -> io::Result<Self> {
        let file =
            File::options().write(true).create(true).truncate(false).mode(0o600).open(path)?;
        let Record { cgroup, older_cgroups, .. } = blank(cgroups);
        let record = Self { file, cgroup, older_cgroups };
        record.write(Record::default()).map(|()| record)
    }

    /// A frame says its length, so what lies beyond it needs no cutting off.
    pub fn write(&self, record: Record) -> io::Result<()> {
        let (cgroup, older_cgroups) = (self.cgroup.clone(), self.older_cgroups.clone());
        self.file.write_all_at(&frame::encode(&Record { cgroup, older_cgroups, ..record }), 0)
    }
}

/// A shepherd that has left no file, or an empty one, has had no run.
pub fn read(path: &Path) -> io::Result<Record> {
    match fs::read(path) {
        Ok(bytes) if !bytes.is_empty() => frame::read(&mut &bytes[..]),
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
        _ => Ok(Record::default()),
    }
}

/// What each record of a shepherd with these cgroups holds.
pub fn blank(cgroups: &Layout) -> Record {
    let cgroup = cgroups.unified().map(text).unwrap_or_default();
    Record { cgroup, older_cgroups: cgroups.older().map(text).collect(), ..Record::default() }
}
