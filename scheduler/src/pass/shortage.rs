//! What one job's failure to fit shows about others. Room only shrinks during a pass, so the look
//! at the nodes that follows one failure turns away most of a long queue.

use rustc_hash::FxHashMap;
use torsion_proto::resources::Request;

use crate::{
    Offer,
    queue::{Demand, UnitKind},
};

/// By family.
#[derive(Default)]
pub(super) struct Shortages(FxHashMap<u64, Vec<Shortage>>);

pub(super) struct Shortage {
    /// It binds jobs of this length or longer.
    seconds: u64,
    /// For units of one core, of two, and so on; not known for a family that has no units.
    supply: Option<Vec<Supply>>,
    /// Those that did not fit although the supply seemed enough.
    failed: Vec<Demand>,
}

#[derive(Clone, Copy, Default)]
struct Supply {
    units: u64,
    /// The most that any one of them could have.
    memory: u64,
}

impl Shortages {
    pub fn of_family(&self, family: u64) -> &[Shortage] {
        self.0.get(&family).map_or(&[], Vec::as_slice)
    }

    pub fn has_supply(&self, family: u64, seconds: u64) -> bool {
        self.of_family(family).iter().any(|shortage| shortage.seconds == seconds)
    }

    /// No job of at least `seconds` gets more than these offers.
    pub fn note_supply<'a>(
        &mut self,
        request: &Request,
        seconds: u64,
        offers: impl Iterator<Item = Offer<'a>>,
    ) {
        self.entry(Demand::of(request).family, seconds).supply = supply(request, offers);
    }

    /// As `note_supply`, for a request that does not fit them.
    pub fn note_failure<'a>(
        &mut self,
        request: &Request,
        seconds: u64,
        offers: impl Iterator<Item = Offer<'a>>,
    ) {
        self.note_supply(request, seconds, offers);
        let demand = Demand { seconds, ..Demand::of(request) };
        let shortage = self.entry(demand.family, seconds);
        if !shortage.rules_out(&demand) {
            shortage.failed.retain(|other| !other.covers(&demand));
            shortage.failed.push(demand);
        }
    }

    fn entry(&mut self, family: u64, seconds: u64) -> &mut Shortage {
        let all = self.0.entry(family).or_default();
        let index = all.binary_search_by_key(&seconds, |one| one.seconds).unwrap_or_else(|index| {
            all.insert(index, Shortage { seconds, supply: None, failed: Vec::new() });
            index
        });
        &mut all[index]
    }
}

impl Shortage {
    fn rules_out(&self, demand: &Demand) -> bool {
        let falls_short = |all: &Vec<Supply>| {
            let supply = all.get((demand.cores as usize).saturating_sub(1));
            supply.is_none_or(|has| has.units < demand.units.into() || has.memory < demand.memory)
        };
        demand.seconds >= self.seconds
            && (self.supply.as_ref().is_some_and(falls_short)
                || self.failed.iter().any(|failed| demand.covers(failed)))
    }
}

pub(super) fn rule_out(shortages: &[Shortage], demand: &Demand) -> bool {
    shortages.iter().any(|shortage| shortage.rules_out(demand))
}

fn supply<'a>(request: &Request, offers: impl Iterator<Item = Offer<'a>>) -> Option<Vec<Supply>> {
    let (_, unit) = Demand::in_units(request)?;
    let mut by_cores = Vec::<Supply>::new();
    for Offer { node, free, .. } in offers {
        if free.cores > 0 && free.gpus >= unit.gpus && node.has_labels(unit.labels) {
            let (cores, units) = match unit.kind {
                UnitKind::Core => (1, free.cores.into()),
                UnitKind::Node | UnitKind::Chunk => (free.cores as usize, 1),
            };
            by_cores.resize(by_cores.len().max(cores), Supply::default());
            by_cores[cores - 1].add(Supply { units, memory: free.memory });
        }
    }
    for index in (1..by_cores.len()).rev() {
        let wider = by_cores[index];
        by_cores[index - 1].add(wider);
    }
    // A node holds one more chunk for each multiple of the chunk's cores that it has.
    for cores in (1..=by_cores.len()).filter(|_| unit.kind == UnitKind::Chunk) {
        let multiples = by_cores[cores - 1..].iter().step_by(cores);
        by_cores[cores - 1].units = multiples.map(|supply| supply.units).sum();
    }
    Some(by_cores)
}

impl Supply {
    fn add(&mut self, other: Self) {
        (self.units, self.memory) = (self.units + other.units, self.memory.max(other.memory));
    }
}
