//! From the store's records to the state. Jobs come in floods that differ in little, so what they
//! share is parsed once.

use std::collections::HashMap;

use anyhow::{Context, Result};
use bytes::Bytes;
use prost::{
    Message,
    encoding::{DecodeContext, decode_key, skip_field},
};
use torsion_proto::{
    attributes::{Attribute, JobAttribute, Settings},
    wire::store,
};

use super::{
    codec::{self, Interned},
    key::{self, Shelf},
};
use crate::{
    model::Job,
    state::{State, Write},
};

/// The fields of `store::Job` that go into a job's `Interned`, and nowhere else.
const SHARED_FIELDS: [u32; 8] = [2, 3, 4, 5, 6, 8, 20, 30];
/// Attributes that often differ, and that have no part in it.
const PERSONAL: [JobAttribute; 4] = [
    JobAttribute::Name,
    JobAttribute::OutputPath,
    JobAttribute::ErrorPath,
    JobAttribute::Arguments,
];
const MOST_REMEMBERED: usize = 100_000;

#[derive(Default)]
pub struct Loader {
    pub state: State,
    /// By the bytes of all that they were made from.
    known: HashMap<Vec<u8>, Interned>,
}

impl Loader {
    /// The records must come in `LOAD_ORDER`.
    pub fn take(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        let write = match key::shelf_of_job(key) {
            Some(Shelf::Live) => self.job(value).map(Write::Job),
            _ => codec::decode(key, Bytes::copy_from_slice(value)),
        };
        self.state.apply(write.with_context(|| codec::damaged(key))?);
        Ok(())
    }

    fn job(&mut self, record: &[u8]) -> Result<Job> {
        let (mut rest, mut own) = (record, store::Job::default());
        let mut likeness = Vec::with_capacity(record.len());
        while !rest.is_empty() {
            let (before, (field, kind)) = (rest, decode_key(&mut rest)?);
            if SHARED_FIELDS.contains(&field) {
                skip_field(kind, field, &mut rest, DecodeContext::default())?;
                likeness.extend_from_slice(&before[..before.len() - rest.len()]);
            } else {
                own.merge_field(field, kind, &mut rest, DecodeContext::default())?;
            }
        }
        // No field has this number.
        likeness.push(0);
        for setting in &own.settings {
            if PERSONAL.iter().all(|attribute| attribute.name() != setting.name) {
                setting.encode_length_delimited(&mut likeness)?;
            }
        }
        if let Some(shared) = self.known.get(&likeness) {
            return codec::assemble(shared.clone(), Settings::from_wire(&own.settings)?, own);
        }
        if self.known.len() == MOST_REMEMBERED {
            self.known.clear();
        }
        let job = Job::try_from(store::Job::decode(record)?)?;
        self.known.insert(likeness, (job.origin.clone(), job.needs.clone()));
        Ok(job)
    }
}
