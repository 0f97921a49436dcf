//! The first job that does not fit is promised the earliest start that the running jobs'
//! walltimes allow. Later jobs may pass it only where that keeps the promise.

use std::collections::HashMap;

use itertools::Itertools;
use torsion_proto::{JobNumber, Timestamp, resources::Request};

use crate::{Amount, Claim, NodeId, Offer, Scheduler, Share, place};

#[derive(Debug)]
pub(crate) struct Reservation {
    pub job: JobNumber,
    /// Not set if it waits for a job with no walltime.
    start: Option<Timestamp>,
    /// On each node that the job will use, what it leaves over at its start.
    spare: HashMap<NodeId, Amount>,
}

impl Reservation {
    /// `None` if the request does not fit the available nodes even when they are idle.
    pub fn earliest(scheduler: &Scheduler, job: JobNumber, request: &Request) -> Option<Self> {
        let claims: Vec<&Claim> =
            scheduler.running.values().sorted_by_key(|c| (c.until.is_none(), c.until)).collect();
        let after = |ended: usize| {
            let mut offers = scheduler.offers();
            for share in claims[..ended].iter().flat_map(|claim| &claim.shares) {
                if let Ok(found) = offers.binary_search_by_key(&share.node, |offer| offer.id) {
                    let offer = &mut offers[found];
                    offer.free = offer.free.plus(share.amount).least(offer.node.capacity);
                }
            }
            offers
        };
        // The more jobs have ended the more fits, so the first moment that does can be bisected.
        let counts: Vec<usize> = (0..=claims.len()).collect();
        let ended = counts.partition_point(|&ended| place(request, &after(ended)).is_err());
        let start = claims.get(ended.checked_sub(1)?)?.until;
        let offers = after(ended);
        let placement = place(request, &offers).ok()?;
        let spare = placement.shares().iter().filter_map(|share| {
            let found = offers.binary_search_by_key(&share.node, |offer| offer.id).ok()?;
            Some((share.node, offers[found].free.minus(share.amount)))
        });
        Some(Self { job, start, spare: spare.collect() })
    }

    fn outlasts_wait(&self, until: Option<Timestamp>) -> bool {
        until.zip(self.start).is_none_or(|(until, start)| until > start)
    }

    /// Cuts the offers down to what a job that may run `until` then can have.
    pub fn restrict(&self, offers: &mut [Offer], until: Option<Timestamp>) {
        if self.outlasts_wait(until) {
            for offer in offers {
                offer.free = self.spare.get(&offer.id).map_or(offer.free, |s| offer.free.least(*s));
            }
        }
    }

    pub fn admit(&mut self, shares: &[Share], until: Option<Timestamp>) {
        if self.outlasts_wait(until) {
            for share in shares {
                self.spare.entry(share.node).and_modify(|spare| *spare = spare.minus(share.amount));
            }
        }
    }
}
