//! Generic resources. Each has a timeline of its own, on which units count as cores.

use std::collections::BTreeMap;

use torsion_proto::Timestamp;

use super::{
    Ask,
    timeline::{Tenancy, Timeline},
};
use crate::{Amount, Name, time::Window};

#[derive(Debug, Clone, Default)]
pub(crate) struct Pools(BTreeMap<Name, (u32, Timeline)>);

impl Pools {
    pub fn new(sizes: &BTreeMap<Name, u32>) -> Self {
        Self(
            sizes.iter().map(|(name, &size)| (name.clone(), (size, Timeline::default()))).collect(),
        )
    }

    pub fn change(
        &mut self,
        wanted: &[(Name, u32)],
        tenancy: Tenancy,
        window: Window,
        by: fn(Amount, Amount) -> Amount,
    ) {
        for (name, count) in wanted.iter().filter(|_| tenancy.has_rest()) {
            if let Some((_, timeline)) = self.0.get_mut(name) {
                timeline.change(tenancy, window, |held| by(held, Amount::of_cores(*count)));
            }
        }
    }

    /// The first of `wanted` of which too few are free throughout the window.
    pub fn lacking<'a>(&self, wanted: &'a [(Name, u32)], ask: Ask) -> Option<&'a Name> {
        let free = |name| {
            let (size, timeline) = self.0.get(name)?;
            Some(size.saturating_sub(ask.claimed(timeline).cores))
        };
        wanted.iter().find(|(name, count)| free(name).unwrap_or(0) < *count).map(|(name, _)| name)
    }

    pub fn next_change(&self, after: Timestamp) -> Option<Timestamp> {
        self.0.values().filter_map(|(_, timeline)| timeline.next_change(after)).min()
    }

    /// Each name, with how many exist and how many are in use.
    pub fn counts(&self) -> impl Iterator<Item = (&Name, u32, u32)> {
        self.0.iter().map(|(name, (size, timeline))| (name, *size, timeline.in_use().cores))
    }
}
