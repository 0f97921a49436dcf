//! A request as a few numbers, so that what was found out about one job holds for many.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use torsion_proto::resources::{Request, Shape};

use crate::time::Window;

/// So many units, each of so many cores and bytes on one node. Within a family, where one demand
/// does not fit, none that `covers` it does.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Demand {
    /// A digest of the rest of the request.
    pub family: u64,
    pub units: u32,
    pub cores: u32,
    pub memory: u64,
    pub seconds: u64,
}

/// What the units of a family's requests have in common.
#[derive(Clone, Copy, Hash)]
pub(crate) struct Unit<'a> {
    pub kind: UnitKind,
    pub labels: &'a [String],
    pub gpus: u32,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum UnitKind {
    Node,
    Chunk,
    Core,
}

impl Demand {
    pub fn of(request: &Request) -> Self {
        let seconds = Window::of(0, request.walltime).seconds();
        Self::in_units(request).map_or_else(
            || Self {
                family: digest_of_needs(request),
                units: 1,
                cores: request.cores().least,
                memory: 0,
                seconds,
            },
            |(demand, _)| demand,
        )
    }

    /// `None` for a range of cores, or for parts that differ. Those are a family of their own.
    pub fn in_units(request: &Request) -> Option<(Self, Unit<'_>)> {
        let per_core = request.memory_per_core(request.cores().least);
        let (unit, units, cores, memory) = match &request.shape {
            Shape::Parts(parts) | Shape::Chunks(parts) => {
                let [part] = &parts[..] else { return None };
                let is_chunk = matches!(request.shape, Shape::Chunks(_));
                let kind = if is_chunk { UnitKind::Chunk } else { UnitKind::Node };
                let unit = Unit { kind, labels: &part.labels, gpus: part.gpus };
                (unit, part.nodes, part.cores, part.memory_with(per_core))
            }
            Shape::Procs { range, labels } if range.least == range.most => {
                (Unit { kind: UnitKind::Core, labels, gpus: 0 }, range.least, 1, per_core)
            }
            Shape::Procs { .. } => return None,
        };
        let seconds = Window::of(0, request.walltime).seconds();
        Some((Self { family: digest(unit), units, cores, memory, seconds }, unit))
    }

    #[inline]
    pub fn all_cores(&self) -> u64 {
        u64::from(self.units) * u64::from(self.cores)
    }

    #[inline]
    pub fn covers(&self, other: &Self) -> bool {
        self.units >= other.units
            && self.cores >= other.cores
            && self.memory >= other.memory
            && self.seconds >= other.seconds
    }
}

/// Good enough to stand for the value itself.
pub(crate) fn digest(value: impl std::hash::Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
}

/// Of all of a request but its walltime.
pub(crate) fn digest_of_needs(request: &Request) -> u64 {
    digest((&request.shape, request.job_memory, request.core_memory))
}
