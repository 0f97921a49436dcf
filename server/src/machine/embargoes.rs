//! Keeping jobs from starting while a `qdel` or `qhold` that names them is on its way through its
//! slices. Only those that the scheduler picks meanwhile are looked up, so a long list costs nothing
//! more. An embargo is not stored: a command that is sent again to a new server lays it again.

use std::{
    collections::BTreeSet,
    sync::{Arc, Weak},
};

use torsion_proto::{JobId, JobNumber, Timestamp, attributes::Access};

use super::{Caller, Machine};

/// It holds for as long as it is kept.
pub(super) struct Embargo {
    pub caller: Caller,
    /// In order.
    pub named: Vec<JobNumber>,
    /// `all` stands for jobs below this.
    pub all_below: JobNumber,
}

#[derive(Default)]
pub(super) struct Embargoes {
    laid: Vec<Weak<Embargo>>,
    /// The jobs that would have started.
    withheld: BTreeSet<JobNumber>,
}

impl Embargoes {
    pub fn lay(&mut self, embargo: &Arc<Embargo>) {
        self.laid.push(Arc::downgrade(embargo));
    }

    /// A command that is broken off lifts its embargo without an event.
    pub fn review_due(&self, now: Timestamp) -> Option<Timestamp> {
        (!self.withheld.is_empty()).then_some(now + 1)
    }
}

impl Machine {
    /// Whether the job must not start now. It is then offered again when an embargo is lifted.
    pub(super) fn withholds(&mut self, JobId { number, .. }: JobId) -> bool {
        let covers = |embargo: Arc<Embargo>| {
            let Embargo { caller, named, all_below } = &*embargo;
            (number < *all_below || named.binary_search(&number).is_ok())
                && (caller.role(&self.state) >= Access::Operator
                    || self.entry(number).is_ok_and(|entry| caller.owns(&entry.job)))
        };
        let is_covered = self.embargoes.laid.iter().filter_map(Weak::upgrade).any(covers);
        if is_covered {
            self.embargoes.withheld.insert(number);
        }
        is_covered
    }

    pub(super) fn review_embargoes(&mut self) {
        let Embargoes { laid, withheld } = &mut self.embargoes;
        if laid.extract_if(.., |embargo| embargo.strong_count() == 0).count() > 0 {
            self.state.offer_again(std::mem::take(withheld));
        }
    }
}
