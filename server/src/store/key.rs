//! The store's keys. Their bytes are part of its format.

use std::sync::Arc;

use torsion_proto::{JobId, JobNumber, Timestamp};
use torsion_scheduler::NodeId;

use crate::model::{BlobId, ChangeId, Wait, scope_of};

/// The first byte of a key says what it holds.
pub mod tag {
    pub const ACCOUNTING: u8 = b'A';
    pub const HEADER: u8 = b'H';
    pub const NEXT_JOB_NUMBER: u8 = b'I';
    pub const LEDGER: u8 = b'L';
    pub const MEMBERSHIP: u8 = b'M';
    pub const NODE: u8 = b'N';
    pub const POLICY: u8 = b'P';
    pub const QUEUE: u8 = b'Q';
    pub const RESERVATION: u8 = b'R';
    pub const SERVER: u8 = b'S';
    pub const IMPORT: u8 = b'T';
    pub const PREEMPTION: u8 = b'V';
    pub const REPLICA: u8 = b'Z';
    pub const BLOB: u8 = b'b';
    pub const HISTORY: u8 = b'h';
    pub const JOB: u8 = b'j';
    pub const RECEIPT: u8 = b'r';
    pub const HISTORY_BY_AGE: u8 = b'x';
}

/// After a job's number: the job comes before its runs, and those before its cancellations.
pub const JOB_PART: u8 = 0;
pub const RUN_PART: u8 = 1;
pub const CANCELLATION_PART: u8 = 2;
pub const VARIANT_PART: u8 = 0x10;
pub const WAIT_PART: u8 = 0x11;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Shelf {
    Live,
    History,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Key {
    Header,
    Accounting(u64),
    Server,
    NextJobNumber,
    Queue(Arc<str>),
    Node(NodeId),
    Policy,
    Reservation(Arc<str>),
    Ledger,
    Import(u64),
    /// By its beneficiary.
    Preemption(JobId),
    Membership(Vec<u8>),
    Blob(BlobId),
    Job(Shelf, JobNumber),
    Run(Shelf, JobNumber, u32),
    /// By its first member.
    Cancellation(Shelf, JobNumber, u32),
    Variant(Shelf, JobNumber, u32),
    Wait(Wait),
    Receipt(Timestamp, ChangeId),
    HistoryByAge(Timestamp, JobNumber),
    /// By its bytes, as another server sent it.
    Raw(Vec<u8>),
}

impl Key {
    /// No key's bytes are the start of another's.
    pub fn bytes(&self) -> Vec<u8> {
        let key = |tag: u8, parts: &[&[u8]]| [&[tag][..], &parts.concat()].concat();
        match self {
            Self::Raw(bytes) => bytes.clone(),
            Self::Header => key(tag::HEADER, &[]),
            Self::Accounting(serial) => key(tag::ACCOUNTING, &[&serial.to_be_bytes()]),
            Self::Server => key(tag::SERVER, &[]),
            Self::NextJobNumber => key(tag::NEXT_JOB_NUMBER, &[]),
            Self::Queue(name) => key(tag::QUEUE, &[name.as_bytes(), &[0]]),
            Self::Node(id) => key(tag::NODE, &[&id.0.to_be_bytes()]),
            Self::Policy => key(tag::POLICY, &[]),
            Self::Reservation(name) => key(tag::RESERVATION, &[name.as_bytes(), &[0]]),
            Self::Import(serial) => key(tag::IMPORT, &[&serial.to_be_bytes()]),
            Self::Ledger => key(tag::LEDGER, &[]),
            Self::Membership(place) => key(tag::MEMBERSHIP, &[place]),
            Self::Preemption(JobId { number, index }) => {
                key(tag::PREEMPTION, &[&number.to_be_bytes(), &index.unwrap_or(0).to_be_bytes()])
            }
            Self::Blob(id) => key(tag::BLOB, &[&id.0]),
            Self::Job(shelf, number) => key(shelf.tag(), &[&number.to_be_bytes(), &[JOB_PART]]),
            Self::Run(shelf, number, member) => {
                key(shelf.tag(), &[&number.to_be_bytes(), &[RUN_PART], &member.to_be_bytes()])
            }
            Self::Cancellation(shelf, number, first) => key(
                shelf.tag(),
                &[&number.to_be_bytes(), &[CANCELLATION_PART], &first.to_be_bytes()],
            ),
            Self::Variant(shelf, number, serial) => {
                key(shelf.tag(), &[&number.to_be_bytes(), &[VARIANT_PART], &serial.to_be_bytes()])
            }
            Self::Wait(Wait { waiter, is_deadline, milestone, target, count }) => {
                let target = scope_of(*target);
                let options = [waiter.index, target.index, *count];
                key(
                    tag::JOB,
                    &[
                        &waiter.number.to_be_bytes(),
                        &[WAIT_PART, u8::from(*is_deadline), *milestone as u8],
                        &target.number.to_be_bytes(),
                        options.map(|set| set.unwrap_or(u32::MAX).to_be_bytes()).as_flattened(),
                    ],
                )
            }
            Self::Receipt(time, change) => {
                key(tag::RECEIPT, &[&time.to_be_bytes(), &change.uid.to_be_bytes(), &change.random])
            }
            Self::HistoryByAge(time, number) => {
                key(tag::HISTORY_BY_AGE, &[&time.to_be_bytes(), &number.to_be_bytes()])
            }
        }
    }
}

/// `None` unless this is the key of a job's own record.
pub fn shelf_of_job(key: &[u8]) -> Option<Shelf> {
    let &[tag, _, _, _, _, _, _, _, _, JOB_PART] = key else { return None };
    [Shelf::Live, Shelf::History].into_iter().find(|shelf| shelf.tag() == tag)
}

impl Shelf {
    pub(super) fn tag(self) -> u8 {
        match self {
            Self::Live => tag::JOB,
            Self::History => tag::HISTORY,
        }
    }

    /// What the keys of a job and of all its runs start with.
    pub fn prefix_of(self, number: JobNumber) -> Vec<u8> {
        [&[self.tag()][..], &number.to_be_bytes()].concat()
    }
}
