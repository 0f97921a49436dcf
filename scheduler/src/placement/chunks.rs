//! `select=`: chunks that may share a node. This is bin packing: the largest chunks go first, as
//! many to a node as fit, and the search backs up from there for a bounded number of steps. Chunks
//! that are all alike need no backing up, and those that fit one to a node are always placed.

use std::cmp::Reverse;

use itertools::Itertools;
use torsion_proto::resources::Part;

use super::{Offer, Shortfall, Taken, need_of, parts};
use crate::Amount;

/// Beyond one look at each node for each kind of chunk.
const MOST_STEPS: usize = 20_000;

/// So many chunks of one part, on one offer.
#[derive(Clone, Copy)]
struct Batch {
    part: usize,
    offer: usize,
    count: u32,
}

pub(super) fn assign<'a>(
    parts: &[Part],
    per_core: u64,
    offers: &'a [Offer],
) -> Result<Taken<'a>, Shortfall> {
    let too_few = parts.iter().find_map(|part| {
        let each = offers.iter().map(|offer| u64::from(room_for(part, per_core, offer)));
        let found = each.sum::<u64>().min(part.nodes.into()) as u32;
        let (each, labels) = (need_of(part, per_core), part.labels.clone());
        (found < part.nodes).then_some(Shortfall::Chunks {
            wanted: part.nodes,
            each,
            labels,
            found,
        })
    });
    too_few.map_or(Ok(()), Err)?;
    let Some(batches) = pack(parts, per_core, offers.to_vec()) else {
        return parts::assign(parts, per_core, offers).map_err(|_| Shortfall::ChunksCompete);
    };
    let mut amounts = vec![Amount::default(); offers.len()];
    for &Batch { part, offer, count } in &batches {
        amounts[offer] = amounts[offer].plus(need_of(&parts[part], per_core).times(count));
    }
    let in_order = batches.iter().map(|batch| (batch.part, batch.offer)).sorted();
    Ok(in_order.map(|(_, offer)| offer).unique().map(|i| (&offers[i], amounts[i])).collect())
}

/// The MPI ranks of the chunks that make up each of these shares, the first chunk on the first.
pub(super) fn ranks(parts: &[Part], per_core: u64, mut shares: Vec<Offer>) -> Option<Vec<u32>> {
    let (mut parts, mut ranks) = (parts.to_vec(), vec![0u32; shares.len()]);
    let (first, home) = (parts.first_mut()?, shares.first_mut()?);
    (first.nodes, ranks[0]) = (first.nodes - 1, first.ranks?);
    home.free = home.free.minus(need_of(first, per_core));
    for Batch { part, offer, count } in pack(&parts, per_core, shares)? {
        ranks[offer] = ranks[offer].saturating_add(parts[part].ranks?.saturating_mul(count));
    }
    Some(ranks)
}

/// How many chunks of this part the offer could take, of those that there are.
pub(super) fn room_for(part: &Part, per_core: u64, offer: &Offer) -> u32 {
    let fits = offer.free.holds(need_of(part, per_core)).min(part.nodes);
    if fits > 0 && offer.node.has_labels(&part.labels) { fits } else { 0 }
}

fn pack(parts: &[Part], per_core: u64, mut offers: Vec<Offer>) -> Option<Vec<Batch>> {
    let size = |part: &Part| (part.labels.len(), part.gpus, part.cores, part.memory);
    let mut order = (0..parts.len()).filter(|&part| parts[part].nodes > 0).collect_vec();
    order.sort_by_key(|&part| Reverse(size(&parts[part])));
    let mut left = parts.iter().map(|part| part.nodes).collect_vec();
    let (mut batches, mut from) = (Vec::<Batch>::new(), 0);
    let mut steps = MOST_STEPS + offers.len() * parts.len();
    while let Some(&part) = order.iter().find(|&&part| left[part] > 0) {
        let room = |offer| (offer, room_for(&parts[part], per_core, &offers[offer]));
        let found = (from..offers.len()).map(room).find(|&(_, room)| room > 0);
        steps = steps.checked_sub(found.map_or(offers.len(), |(offer, _)| offer) + 1 - from)?;
        let batch = match found {
            Some((offer, room)) => Batch { part, offer, count: room.min(left[part]) },
            None => {
                let last = batches.pop()?;
                let given_back = need_of(&parts[last.part], per_core).times(last.count);
                offers[last.offer].free = offers[last.offer].free.plus(given_back);
                left[last.part] += last.count;
                Batch { count: last.count - 1, ..last }
            }
        };
        let Batch { part, offer, count } = batch;
        offers[offer].free = offers[offer].free.minus(need_of(&parts[part], per_core).times(count));
        left[part] -= count;
        from = if left[part] > 0 { offer + 1 } else { 0 };
        batches.extend((count > 0).then_some(batch));
    }
    Some(batches)
}
