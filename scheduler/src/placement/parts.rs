//! `nodes=`: a matching of parts to nodes. Each part takes the first nodes that suit it; when none
//! is left, earlier parts are moved aside along an augmenting path.

use std::collections::VecDeque;

use torsion_proto::resources::Part;

use super::{Offer, Shortfall, Taken, need_of, suits};

pub(super) fn assign<'a>(
    parts: &[Part],
    per_core: u64,
    offers: &'a [Offer],
) -> Result<Taken<'a>, Shortfall> {
    let mut matching = Matching {
        parts,
        offers,
        per_core,
        holder: vec![None; offers.len()],
        searched: vec![0; parts.len()],
    };
    for (index, part) in parts.iter().enumerate() {
        if !(0..part.nodes).all(|_| matching.grow(index)) {
            return Err(matching.shortfall());
        }
    }
    let holders = matching.holder.iter().zip(offers);
    let mut taken: Vec<_> = holders.filter_map(|(&part, offer)| Some((part?, offer))).collect();
    taken.sort_by_key(|&(part, _)| part);
    Ok(taken.into_iter().map(|(part, offer)| (offer, need_of(&parts[part], per_core))).collect())
}

struct Matching<'a> {
    parts: &'a [Part],
    offers: &'a [Offer<'a>],
    per_core: u64,
    /// For each offer, the part that has it.
    holder: Vec<Option<usize>>,
    /// For each part, the offers before this are taken or do not suit it. A taken offer changes
    /// hands but is never given back, so no part looks at them again.
    searched: Vec<usize>,
}

impl Matching<'_> {
    fn suits(&self, part: usize, offer: usize) -> bool {
        let (part, offer) = (&self.parts[part], &self.offers[offer]);
        suits(part, self.per_core, offer.node, offer.free)
    }

    fn untaken_for(&mut self, part: usize) -> Option<usize> {
        let found = (self.searched[part]..self.offers.len())
            .find(|&offer| self.holder[offer].is_none() && self.suits(part, offer));
        self.searched[part] = found.unwrap_or(self.offers.len());
        found
    }

    /// Gives `needy` one more node, leaving every other part with as many as it had.
    fn grow(&mut self, needy: usize) -> bool {
        if let Some(offer) = self.untaken_for(needy) {
            self.holder[offer] = Some(needy);
            return true;
        }
        // For each part reached: the offer that it would give up, and to which part.
        let mut gives: Vec<Option<(usize, usize)>> = vec![None; self.parts.len()];
        let mut reached = VecDeque::from([needy]);
        while let Some(taker) = reached.pop_front() {
            for offer in 0..self.offers.len() {
                let Some(giver) = self.holder[offer] else { continue };
                if giver == needy || gives[giver].is_some() || !self.suits(taker, offer) {
                    continue;
                }
                gives[giver] = Some((offer, taker));
                if let Some(untaken) = self.untaken_for(giver) {
                    let mut step = Some((untaken, giver));
                    while let Some((offer, part)) = step {
                        self.holder[offer] = Some(part);
                        step = gives[part];
                    }
                    return true;
                }
                reached.push_back(giver);
            }
        }
        false
    }

    fn shortfall(&self) -> Shortfall {
        let alone = self.parts.iter().enumerate().find_map(|(index, part)| {
            let found = (0..self.offers.len()).filter(|&offer| self.suits(index, offer)).count();
            (found < part.nodes as usize).then(|| Shortfall::Nodes {
                wanted: part.nodes,
                each: need_of(part, self.per_core),
                labels: part.labels.clone(),
                found: found as u32,
            })
        });
        let wanted = self.parts.iter().map(|part| u64::from(part.nodes)).sum();
        alone.unwrap_or(Shortfall::TogetherTooMany { wanted })
    }
}
