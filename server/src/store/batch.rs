//! Changes to the store that take effect together. Building one does no I/O.

use std::collections::BTreeMap;

use bytes::Bytes;
use prost::Message;
use torsion_proto::{
    Timestamp,
    wire::{replication::writes, store},
};

use super::{Key, Shelf, codec, scheduling};
use crate::state::{Entry, Membership, State, Write, all_of};

/// How many old jobs may go for the first job that a batch adds to history, and for each other.
const EXPIRED_FOR_FIRST: usize = 256;
const EXPIRED_FOR_EACH: usize = 4;

#[derive(Debug, Default)]
pub struct Batch {
    /// `None` deletes.
    pub records: BTreeMap<Key, Option<Bytes>>,
    pub(super) expiry: Option<Expiry>,
}

/// Drops the oldest jobs from history.
#[derive(Debug, Clone, Copy)]
pub(super) struct Expiry {
    pub before: Timestamp,
    pub most: usize,
}

impl Expiry {
    /// As if `later` came after `own`.
    pub fn add(own: &mut Option<Self>, later: Option<writes::Expiry>) {
        if let Some(writes::Expiry { before, most }) = later {
            *own = Some(Self { before, most: most as usize + own.map_or(0, |own| own.most) });
        }
    }
}

impl Batch {
    pub fn is_empty(&self) -> bool {
        self.records.is_empty() && self.expiry.is_none()
    }

    pub fn put(&mut self, key: Key, record: &impl Message) {
        self.put_bytes(key, record.encode_to_vec().into());
    }

    pub fn put_bytes(&mut self, key: Key, bytes: Bytes) {
        self.records.insert(key, Some(bytes));
    }

    pub fn delete(&mut self, key: Key) {
        self.records.insert(key, None);
    }

    /// Adds what stores `write`, which has not been applied to `state` yet.
    pub fn record(&mut self, write: &Write, state: &State) {
        match write {
            Write::Server(settings) => {
                self.put(Key::Server, &store::Server { settings: settings.to_wire() });
            }
            Write::NextJobNumber(number) => self.put(Key::NextJobNumber, number),
            Write::Queue(queue) => {
                self.put(Key::Queue(queue.name.clone()), &store::Queue::from(queue))
            }
            Write::RemoveQueue(name) => self.delete(Key::Queue(name.clone())),
            Write::Node(node) => self.put(Key::Node(node.id), &store::Node::from(node)),
            Write::RemoveNode(id) => self.delete(Key::Node(*id)),
            Write::Job(job) => self.put(Key::Job(Shelf::Live, job.number), &store::Job::from(job)),
            Write::Variant(number, serial, variant) => {
                let key = Key::Variant(Shelf::Live, *number, *serial);
                match variant {
                    Some(variant) => self.put(key, &codec::encode_variant(*serial, variant)),
                    None => self.delete(key),
                }
            }
            Write::Wait(wait) => self.put(Key::Wait(*wait), &store::Wait::from(*wait)),
            Write::RemoveWait(wait) => self.delete(Key::Wait(*wait)),
            Write::Run(run) => {
                let key = Key::Run(Shelf::Live, run.id.job.number, run.member());
                self.put(key, &store::Run::from(run));
            }
            Write::Cancellation(cancellation) => {
                let first = cancellation.members.first().unwrap_or(0);
                self.put(
                    Key::Cancellation(Shelf::Live, cancellation.number, first),
                    &store::Cancellation::from(cancellation),
                );
            }
            Write::RemoveJob(number) => {
                let Some(entry) = state.jobs.get(number) else { return };
                self.delete(Key::Job(Shelf::Live, *number));
                for &member in entry.runs.keys() {
                    self.delete(Key::Run(Shelf::Live, *number, member));
                }
                for (first, _) in entry.cancellations() {
                    self.delete(Key::Cancellation(Shelf::Live, *number, first));
                }
                for serial in 0..entry.variants().len() as u32 {
                    self.delete(Key::Variant(Shelf::Live, *number, serial));
                }
                state.waits.of_any(all_of(*number)).for_each(|wait| self.delete(Key::Wait(wait)));
                for blob in entry.job.blobs() {
                    let own_uses = entry.job.blobs().filter(|own| *own == blob).count() as u32;
                    if state.blob_users.get(&blob) == Some(&own_uses) {
                        self.delete(Key::Blob(blob));
                    }
                }
            }
            Write::Receipt(receipt) => {
                self.put(
                    Key::Receipt(receipt.time, receipt.change),
                    &store::Receipt::from(receipt),
                );
            }
            Write::RemoveReceipt(time, change) => self.delete(Key::Receipt(*time, *change)),
            Write::Preemption(record) => {
                self.put(Key::Preemption(record.beneficiary), &store::Preemption::from(record))
            }
            Write::RemovePreemption(beneficiary) => self.delete(Key::Preemption(*beneficiary)),
            Write::Policy(text) => self.put(Key::Policy, &store::Policy { text: text.clone() }),
            Write::Reservation(reservation) => {
                let key = Key::Reservation(reservation.name.clone());
                self.put(key, &scheduling::encode_reservation(reservation));
            }
            Write::RemoveReservation(name) => self.delete(Key::Reservation(name.clone())),
            Write::Membership(record) => match Membership::place_of(record) {
                (place, true) => self.put(Key::Membership(place), record),
                (place, false) => self.delete(Key::Membership(place)),
            },
            Write::Import(record) => self.put(Key::Import(record.serial), record),
            Write::Ledger(history) => self.put(Key::Ledger, &scheduling::encode_ledger(history)),
        }
    }

    /// Copies a finished job into history, less its script and private variables. History makes
    /// room faster than it fills, a little at a time, by dropping jobs that ended `before`.
    pub fn archive(&mut self, entry: &Entry, before: Timestamp) {
        let number = entry.job.number;
        let forget_variables = |job: &mut store::Job| {
            job.variables.clear();
            job.particulars.iter_mut().for_each(|particulars| particulars.variables.clear());
        };
        let mut job = store::Job::from(&entry.job);
        forget_variables(&mut job);
        self.put(Key::Job(Shelf::History, number), &job);
        for (serial, variant) in (0..).zip(entry.variants()) {
            let mut variant = codec::encode_variant(serial, variant);
            variant.job.iter_mut().for_each(forget_variables);
            self.put(Key::Variant(Shelf::History, number, serial), &variant);
        }
        for (&member, run) in &entry.runs {
            self.put(Key::Run(Shelf::History, number, member), &store::Run::from(run.as_ref()));
        }
        for (first, cancellation) in entry.cancellations() {
            self.put(
                Key::Cancellation(Shelf::History, number, first),
                &store::Cancellation::from(cancellation),
            );
        }
        self.put(Key::HistoryByAge(entry.last_end, number), &number);
        self.expire(
            before,
            if self.expiry.is_none() { EXPIRED_FOR_FIRST } else { EXPIRED_FOR_EACH },
        );
    }

    /// Drops up to this many more of the jobs in history that ended `before`.
    pub fn expire(&mut self, before: Timestamp, more: usize) {
        self.expiry = Some(Expiry { before, most: self.expiry.map_or(0, |e| e.most) + more });
    }
}
