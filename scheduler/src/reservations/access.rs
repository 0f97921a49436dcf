//! Who may run in a reservation.

use serde::{Deserialize, Serialize};

use crate::{Kind, Name, terms::Terms};

/// A job gets in by any one grant, or by the time limit. By default nobody does.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Access {
    pub grants: Vec<Grant>,
    /// A job may overlap the reservation by this many seconds.
    pub time_limit: Option<u64>,
    /// The time limit admits nobody by itself, and binds even those with a grant.
    pub time_limit_required: bool,
    /// Only a job that asks for the reservation gets in.
    pub by_name: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grant {
    pub kind: Kind,
    /// Or `ALL`.
    pub name: Name,
    /// It shuts out, whatever else would admit.
    pub denies: bool,
}

impl Access {
    /// Adds a list as Maui writes it: `ann,bob:!eve`. The marks of affinity after a name, `+`,
    /// `-` and `=`, are passed over.
    pub fn grant(&mut self, kind: Kind, list: &str) -> Result<(), String> {
        for item in list.split([',', ':']).map(str::trim).filter(|item| !item.is_empty()) {
            let name = item.trim_start_matches('!').trim_end_matches(['+', '-', '=']);
            if name.is_empty() || name.contains(|c: char| c.is_whitespace() || "*&^~".contains(c)) {
                return Err(format!("{item:?} is not a name, or a name with ! before it"));
            }
            self.grants.push(Grant { kind, name: name.into(), denies: item.starts_with('!') });
        }
        Ok(())
    }

    pub(super) fn admits(&self, terms: &Terms, overlap: u64) -> bool {
        let matching = || {
            let is_named = |g: &&Grant| &*g.name == "ALL" || terms.name(g.kind) == Some(&g.name);
            self.grants.iter().filter(is_named)
        };
        let is_granted = matching().next().is_some();
        let is_brief = self.time_limit.is_some_and(|limit| overlap <= limit);
        !matching().any(|grant| grant.denies)
            && match self.time_limit_required {
                true => is_brief && (is_granted || self.grants.is_empty()),
                false => is_brief || is_granted,
            }
    }
}
