//! The store as servers pass it to each other: keys and values, which they need not understand.

use anyhow::Result;
use bytes::Bytes;
use prost::Message;
use torsion_proto::{
    attributes::{ServerAttribute, Settings},
    wire::{
        replication::{Position, Text, Writes, edit::File, writes},
        store,
    },
};

use super::{Batch, Key, Reader, batch::Expiry, tag};
use crate::state::Write;

const POSITION: [u8; 2] = [tag::REPLICA, b'p'];
const NODES_FILE: [u8; 2] = [tag::REPLICA, b'n'];

impl Batch {
    pub fn into_writes(self) -> Writes {
        let record = |(key, value): (Key, _)| writes::Record { key: key.bytes().into(), value };
        let expiry = |Expiry { before, most }| writes::Expiry { before, most: most as u64 };
        Writes {
            records: self.records.into_iter().map(record).collect(),
            expiry: self.expiry.map(expiry),
        }
    }

    /// As if they came after what it holds.
    pub fn add_writes(&mut self, Writes { records, expiry }: Writes) {
        let record = |writes::Record { key, value }| (Key::Raw(key.into()), value);
        self.records.extend(records.into_iter().map(record));
        Expiry::add(&mut self.expiry, expiry);
    }

    pub fn put_position(&mut self, position: &Position) {
        self.put(Key::Raw(POSITION.into()), position);
    }

    pub fn put_nodes_file(&mut self, text: Option<String>) {
        self.put(Key::Raw(NODES_FILE.into()), &Text { text });
    }

    /// Leaves the store of a single server.
    pub fn forget_replication(&mut self) {
        [POSITION, NODES_FILE].into_iter().for_each(|key| self.delete(Key::Raw(key.into())));
    }

    /// After `add_writes`: whether the text of a `File` may have changed.
    pub fn touches_files(&self) -> bool {
        let keys = [NODES_FILE.into(), Key::Policy.bytes()];
        keys.into_iter().any(|key| self.records.contains_key(&Key::Raw(key)))
    }

    pub fn bytes(&self) -> u64 {
        self.records.values().flatten().map(|value| value.len() as u64).sum()
    }
}

impl Reader {
    /// `None` in the store of a single server.
    pub fn position(&self) -> Result<Option<Position>> {
        Ok(self.records.get(&POSITION)?.map(Position::decode).transpose()?)
    }

    pub fn text_of(&self, file: File) -> Result<Text> {
        let get = |key: &[u8]| self.records.get(key).map(Option::unwrap_or_default);
        Ok(match file {
            File::Nodes => Text::decode(get(&NODES_FILE)?)?,
            File::Policy => Text { text: store::Policy::decode(get(&Key::Policy.bytes())?)?.text },
        })
    }

    pub fn server_settings(&self) -> Result<Option<Settings<ServerAttribute>>> {
        Ok(match self.writes(&[tag::SERVER]).next().transpose()? {
            Some(Write::Server(settings)) => Some(settings),
            _ => None,
        })
    }

    /// Every record but those that are this server's own affair. Commits may go on meanwhile: they
    /// only put and delete, so making them again on the copy puts it right. History's index comes
    /// first, since a job that is copied without its place in that would never age out.
    pub fn shared_records(&self) -> impl Iterator<Item = Result<writes::Record>> + use<> {
        let apart = [tag::HISTORY_BY_AGE, tag::HEADER, tag::ACCOUNTING];
        let tags = (0..=u8::MAX).filter(move |tag| !apart.contains(tag));
        let own = self.records.clone();
        let records =
            [tag::HISTORY_BY_AGE].into_iter().chain(tags).flat_map(move |tag| own.scan(&[tag]));
        records.filter(|record| !matches!(record, Ok((key, _)) if *key == POSITION)).map(|record| {
            let (key, value) = record?;
            Ok(writes::Record { key: Bytes::from(key), value: Some(value) })
        })
    }
}
