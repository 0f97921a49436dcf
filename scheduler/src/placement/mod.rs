//! Where a request can run. If there is any way to place all of it, one is found (`chunks` has
//! the one exception); a part of a request is never placed.

mod chunks;
mod parts;
mod procs;
mod shortfall;

use itertools::Itertools;
use serde::Serialize;
pub(crate) use shortfall::Counted;
pub use shortfall::Shortfall;
use torsion_proto::resources::{Part, Request, Shape};

use crate::{Amount, Node, NodeId};

/// What one node can give.
#[derive(Debug, Clone, Copy)]
pub struct Offer<'a> {
    pub id: NodeId,
    pub node: &'a Node,
    pub free: Amount,
}

/// What a job takes from one node.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize)]
pub struct Share {
    pub node: NodeId,
    pub amount: Amount,
}

/// Shares that cover a whole request, each on a different node, in the order of the request's
/// parts. The script runs on the first.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Placement(Vec<Share>);

/// What a search takes from each offer, in the order of the request's parts.
type Taken<'a> = Vec<(&'a Offer<'a>, Amount)>;

/// Places `request` on the offers, preferring earlier ones.
pub fn place(request: &Request, offers: &[Offer]) -> Result<Placement, Shortfall> {
    let per_core = request.memory_per_core(request.cores().least);
    let taken = match &request.shape {
        Shape::Parts(parts) => parts::assign(parts, per_core, offers)?,
        Shape::Chunks(parts) => chunks::assign(parts, per_core, offers)?,
        Shape::Procs { range, labels } => procs::assign(request, *range, labels, offers)?,
    };
    let placement = Placement::checked(request, &taken);
    debug_assert!(placement.is_some(), "{taken:?} does not cover {request:?}");
    placement.ok_or(Shortfall::TogetherTooMany { wanted: taken.len() as u64 })
}

/// As `place`, but draws no more offers than it needs: a small job costs little on a large cluster.
pub(crate) fn place_lazily<'a>(
    request: &Request,
    offers: impl Iterator<Item = Offer<'a>>,
) -> Option<Placement> {
    let wanted = request.cores();
    let (mut drawn, mut usable, mut next_try) = (Vec::new(), 0, u64::from(wanted.most));
    for offer in offers {
        let cores = usable_cores(request, &offer);
        if cores == 0 {
            continue;
        }
        drawn.push(offer);
        usable += u64::from(cores);
        if usable >= next_try {
            match place(request, &drawn) {
                Ok(placement) if placement.cores() == wanted.most => return Some(placement),
                _ => next_try = usable * 2,
            }
        }
    }
    (usable >= wanted.least.into()).then(|| place(request, &drawn).ok()).flatten()
}

/// The most cores that any placement of `request` could take from this offer.
pub(crate) fn usable_cores(request: &Request, offer @ Offer { node, free, .. }: &Offer) -> u32 {
    let per_core = request.memory_per_core(request.cores().most);
    match &request.shape {
        Shape::Parts(parts) => {
            let suited = parts.iter().filter(|part| suits(part, per_core, node, *free));
            suited.map(|part| part.cores).max().unwrap_or(0)
        }
        Shape::Chunks(parts) => {
            let each =
                parts.iter().map(|part| chunks::room_for(part, per_core, offer) * part.cores);
            each.sum::<u32>().min(free.cores)
        }
        Shape::Procs { labels, .. } if node.has_labels(labels) => cores_in(*free, per_core),
        Shape::Procs { .. } => 0,
    }
}

/// A node with fewer cores free is of no use to the request.
pub(crate) fn least_on_a_node(request: &Request) -> u32 {
    match &request.shape {
        Shape::Parts(parts) | Shape::Chunks(parts) => {
            parts.iter().map(|part| part.cores).min().unwrap_or(1)
        }
        Shape::Procs { .. } => 1,
    }
}

/// For a request with `mpiprocs`: how many of its ranks are on each of these shares.
pub(crate) fn ranks<'a>(
    request: &Request,
    shares: impl FnOnce() -> Option<Vec<Offer<'a>>>,
) -> Option<Vec<u32>> {
    match &request.shape {
        Shape::Parts(parts) => {
            parts.iter().flat_map(|part| (0..part.nodes).map(|_| part.ranks)).collect()
        }
        Shape::Chunks(parts) => {
            chunks::ranks(parts, request.memory_per_core(request.cores().least), shares()?)
        }
        Shape::Procs { .. } => None,
    }
}

fn suits(part: &Part, per_core: u64, node: &Node, free: Amount) -> bool {
    free.covers(need_of(part, per_core)) && node.has_labels(&part.labels)
}

/// How many cores are free with this much memory each.
fn cores_in(free: Amount, per_core: u64) -> u32 {
    free.memory.checked_div(per_core).unwrap_or(u64::MAX).min(free.cores.into()) as u32
}

impl Placement {
    /// The only way to make one, so that no search, however it changes, starts a job short.
    fn checked(request: &Request, taken: &[(&Offer, Amount)]) -> Option<Self> {
        let cores: u32 = taken.iter().map(|(_, amount)| amount.cores).sum();
        let wanted = request.cores();
        let per_core = request.memory_per_core(cores);
        let is_as_asked = match &request.shape {
            Shape::Parts(parts) => {
                let each_node = parts.iter().flat_map(|part| (0..part.nodes).map(move |_| part));
                each_node.zip(taken).all(|(part, (offer, amount))| {
                    *amount == need_of(part, per_core) && offer.node.has_labels(&part.labels)
                })
            }
            Shape::Chunks(parts) => {
                let needs = parts.iter().map(|part| need_of(part, per_core).times(part.nodes));
                needs.reduce(Amount::plus)
                    == taken.iter().map(|(_, amount)| *amount).reduce(Amount::plus)
                    && parts.iter().all(|part| {
                        let shares = taken.iter().map(|&(offer, free)| Offer { free, ..*offer });
                        let each = shares.map(|share| chunks::room_for(part, per_core, &share));
                        each.fold(0, u32::saturating_add) >= part.nodes
                    })
            }
            Shape::Procs { labels, .. } => taken.iter().all(|(offer, amount)| {
                *amount == cores_with_memory(amount.cores, per_core)
                    && offer.node.has_labels(labels)
            }),
        };
        let is_whole = is_as_asked
            && (wanted.least..=wanted.most).contains(&cores)
            && taken.iter().all(|(offer, amount)| offer.free.covers(*amount))
            && (taken.len() == 1 || taken.iter().map(|(offer, _)| offer.id).all_unique());
        let shares = taken.iter().map(|(offer, amount)| Share { node: offer.id, amount: *amount });
        is_whole.then(|| Self(shares.collect()))
    }

    /// The placement that these shares once were, if what their nodes offer still bears it.
    pub(crate) fn again<'a>(
        request: &Request,
        shares: &[Share],
        offer: impl Fn(NodeId) -> Option<Offer<'a>>,
    ) -> Option<Self> {
        let offers: Vec<_> = shares.iter().map(|share| offer(share.node)).collect::<Option<_>>()?;
        let taken = offers.iter().zip(shares).map(|(offer, share)| (offer, share.amount));
        Self::checked(request, &taken.collect_vec())
    }

    pub fn shares(&self) -> &[Share] {
        &self.0
    }

    pub fn cores(&self) -> u32 {
        self.0.iter().map(|share| share.amount.cores).sum()
    }
}

fn cores_with_memory(cores: u32, per_core: u64) -> Amount {
    Amount { cores, gpus: 0, memory: per_core.saturating_mul(cores.into()) }
}

fn need_of(part: &Part, per_core: u64) -> Amount {
    Amount { cores: part.cores, gpus: part.gpus, memory: part.memory_with(per_core) }
}
