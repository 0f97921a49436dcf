//! Which jobs the nodes treat alike.

use rustc_hash::FxHashSet;
use strum::VariantArray;

use super::Cluster;
use crate::{Kind, Name, Sharing, ledger::AccountId, reservations::Reservation, terms::Terms};

/// Every node offers the same to two jobs that have the same footing and request.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Footing {
    node_rules: u64,
    /// Those of its credentials that any node or reservation tells apart from others.
    credentials: [Option<AccountId>; Kind::VARIANTS.len()],
}

/// The names in the access lists of reservations, by kind.
#[derive(Debug, Clone, Default)]
pub(super) struct Named([FxHashSet<Name>; Kind::VARIANTS.len()]);

impl Named {
    pub fn by<'a>(reservations: impl Iterator<Item = &'a Reservation>) -> Self {
        let mut named = Self::default();
        for grant in reservations.flat_map(|reservation| &reservation.access.grants) {
            named.0[grant.kind as usize].insert(grant.name.clone());
        }
        named
    }
}

impl Cluster {
    pub fn footing(&self, terms: &Terms) -> Footing {
        let mut footing = self.footing_when_idle(terms);
        if self.minds_user(terms) {
            footing.credentials[Kind::User as usize] = Some(terms.user);
        }
        footing
    }

    pub fn footing_when_idle(&self, terms: &Terms) -> Footing {
        let credentials = std::array::from_fn(|index| {
            let names = Some(&self.named.0[index]).filter(|names| !names.is_empty())?;
            let credential = terms.credential(Kind::VARIANTS[index])?;
            names.contains(&credential.name).then_some(credential.account)
        });
        Footing { node_rules: terms.node_rules, credentials }
    }

    /// Whether what a node offers may depend on whose jobs are on it.
    pub fn minds_user(&self, terms: &Terms) -> bool {
        self.has_rules_on_users || self.private_seats > 0 || terms.sharing == Sharing::SingleUser
    }
}
