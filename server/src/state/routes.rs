//! The jobs that wait in routing queues. Those that every destination would treat alike are kept
//! together, so that only the oldest of them need be tried.

use std::collections::{BTreeSet, HashMap};

use internment::ArcIntern;
use torsion_proto::JobNumber;

use super::Entry;
use crate::model::{JobTypes, Needs, Origin};

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Likeness {
    origin: ArcIntern<Origin>,
    needs: ArcIntern<Needs>,
    types: JobTypes,
    members: u64,
    state: &'static str,
}

#[derive(Default)]
pub struct Routes {
    pub groups: HashMap<Likeness, BTreeSet<JobNumber>>,
    /// Something has happened that may let one of them move on.
    pub is_stirred: bool,
}

impl Likeness {
    fn of(entry: &Entry) -> Self {
        Self {
            origin: entry.job.origin.clone(),
            needs: entry.job.needs.clone(),
            types: JobTypes::of(&entry.job.settings),
            members: entry.pending.len(),
            state: entry.state().letter(),
        }
    }
}

impl Routes {
    pub(super) fn insert(&mut self, entry: &Entry) {
        self.groups.entry(Likeness::of(entry)).or_default().insert(entry.job.number);
        self.is_stirred = true;
    }

    pub(super) fn remove(&mut self, entry: &Entry) {
        let likeness = Likeness::of(entry);
        if let Some(group) = self.groups.get_mut(&likeness) {
            group.remove(&entry.job.number);
            if group.is_empty() {
                self.groups.remove(&likeness);
            }
        }
    }

    pub(super) fn stir(&mut self) {
        self.is_stirred = !self.groups.is_empty();
    }
}
