//! What `torsion migrate` has brought. It is kept for good, so that nothing is ever brought twice.

use std::collections::{BTreeMap, BTreeSet};

use torsion_proto::{JobNumber, Timestamp, host, wire::store::Import};

/// A job of Torque's. Its number alone will not do, since Torque's numbers can start again.
pub type Source = (JobNumber, Timestamp);

#[derive(Default)]
pub struct Imports {
    /// With each one's number here.
    numbers: BTreeMap<Source, JobNumber>,
    former_names: BTreeSet<String>,
    stages: BTreeSet<i32>,
    next_serial: u64,
}

impl Imports {
    pub(super) fn apply(&mut self, record: Import) {
        let jobs = record.jobs.iter();
        self.numbers.extend(jobs.map(|job| ((job.number, job.created), job.number_here)));
        self.former_names.extend(record.former_names);
        self.stages.extend(record.stage);
        self.next_serial = self.next_serial.max(record.serial.saturating_add(1));
    }

    pub fn number_of(&self, source: Source) -> Option<JobNumber> {
        self.numbers.get(&source).copied()
    }

    /// Whether ids that users still hold may end in this.
    pub fn is_former_name(&self, name: &str) -> bool {
        self.former_names.iter().any(|former| host::is_same(former, name))
    }

    pub fn stages(&self) -> &BTreeSet<i32> {
        &self.stages
    }

    pub fn next_serial(&self) -> u64 {
        self.next_serial
    }
}
