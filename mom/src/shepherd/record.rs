//! The file in which a shepherd writes down its run. It is not synced: after a power cut the node
//! has a new incarnation, and the server no longer takes a missing run for one that never began.

use std::{
    fs::File,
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

        let cgroup = cgroups.unified().map(text).unwrap_or_default();
        let record = Self { file, cgroup, older_cgroups: cgroups.older().map(text).collect() };
        record.write(Record::default()).map(|()| record)
    }

    /// A frame says its length, so what lies beyond it needs no cutting off.
    pub fn write(&self, record: Record) -> io::Result<()> {
        let (cgroup, older_cgroups) = (self.cgroup.clone(), self.older_cgroups.clone());
        self.file.write_all_at(&frame::encode(&Record { cgroup, older_cgroups, ..record }), 0)
    }
}

pub fn read(path: &Path) -> Option<Record> {
    frame::read(&mut File::open(path).ok()?).ok()
}
