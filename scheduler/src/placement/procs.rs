//! `procs=`: as many cores as the range allows, each with its memory, wherever they are.

use torsion_proto::resources::{ProcRange, Request};

use super::{Offer, Shortfall, Taken, cores_in, cores_with_memory};

pub(super) fn assign<'a>(
    request: &Request,
    range: ProcRange,
    labels: &[String],
    offers: &'a [Offer],
) -> Result<Taken<'a>, Shortfall> {
    let mut wanted = range.most;
    loop {
        let per_core = request.memory_per_core(wanted);
        let (mut found, mut taken) = (0, Vec::new());
        for offer in offers.iter().filter(|offer| offer.node.has_labels(labels)) {
            let cores = cores_in(offer.free, per_core).min(wanted - found);
            if cores > 0 {
                taken.push((offer, cores_with_memory(cores, per_core)));
                found += cores;
            }
            if found == wanted {
                return Ok(taken);
            }
        }
        if found < range.least {
            let labels = labels.to_vec();
            return Err(Shortfall::Cores { wanted: range.least, per_core, labels, found });
        }
        // On fewer cores each carries more of `mem`, so no count above `found` can fit either.
        wanted = found;
    }
}
