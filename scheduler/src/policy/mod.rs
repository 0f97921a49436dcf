//! What a site has decided. `config` fills it in, defaults included; the rest only read it.

mod credentials;
mod limits;
mod nodes;
mod weights;

use std::collections::BTreeMap;

pub(crate) use credentials::{AccessList, Combine, CredentialPolicy, Service};
pub use credentials::{Flag, Kind, Target, TargetKind};
pub(crate) use limits::{Level, Limit};
pub use limits::{Measure, Stage};
pub use nodes::Sharing;
pub(crate) use nodes::{
    Allocation, DEFAULT_PARTITION, HostPattern, NodePolicy, NodeValue, Nodes, SetChoice,
};
use strum::{EnumString, VariantNames};
pub use weights::{Component, Factor};
pub(crate) use weights::{Weight, Weights};

use crate::{Method, Name, reservations::Standing};

/// The entry that stands in for every name that lacks a setting of its own.
pub(crate) const DEFAULT: &str = "DEFAULT";

/// Made by [`crate::config::read`], or by `Policy::default()` where a site has no file.
#[derive(Debug, Clone)]
pub struct Policy {
    pub(crate) style: Style,
    pub(crate) weights: Weights,
    pub(crate) fairshare: Fairshare,
    pub(crate) backfill: Backfill,
    pub(crate) bookings: Bookings,
    pub(crate) preemption: Yielding,
    pub(crate) nodes: Nodes,
    /// SYSCFG, and the limits on any one job.
    pub(crate) system: CredentialPolicy,
    pub(crate) credentials: BTreeMap<Kind, BTreeMap<Name, CredentialPolicy>>,
    pub(crate) standing: BTreeMap<Name, Standing>,
    pub(crate) admins: BTreeMap<Name, AdminLevel>,
    pub(crate) admin_hosts: Vec<String>,
    pub(crate) enforces_memory: bool,
    pub(crate) in_effect: BTreeMap<String, String>,
}

/// What the scheduler's own commands let a user do. Each level includes those before it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum AdminLevel {
    /// ADMIN3
    Viewing,
    /// ADMIN2
    Jobs,
    /// ADMIN1
    Full,
}

impl Policy {
    pub(crate) fn blank(style: Style) -> Self {
        Self {
            style,
            weights: Weights::default(),
            fairshare: Fairshare::default(),
            backfill: Backfill::default(),
            bookings: Bookings::default(),
            preemption: Yielding { method: Method::Requeue, least_run: 0 },
            nodes: Nodes::default(),
            system: CredentialPolicy::default(),
            credentials: BTreeMap::new(),
            standing: BTreeMap::new(),
            admins: BTreeMap::new(),
            admin_hosts: Vec::new(),
            enforces_memory: false,
            in_effect: BTreeMap::new(),
        }
    }

    /// For `showconfig`: every setting in effect, defaults included, as a name and a value.
    pub fn settings(&self) -> impl Iterator<Item = (&str, &str)> {
        self.in_effect.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }

    /// The seconds that a job of this queue may run past its walltime before it is ended.
    pub fn overrun(&self, queue: &str) -> u64 {
        let entries = self.entries(Kind::Class, queue).chain([&self.system]);
        entries.filter_map(|entry| entry.overrun).next().unwrap_or(0)
    }

    pub fn admin_level(&self, user: &str) -> Option<AdminLevel> {
        self.admins.get(user).max(self.admins.get("ALL")).copied()
    }

    /// `FSINTERVAL` in seconds, and `FSDEPTH`.
    pub fn fairshare_intervals(&self) -> (u64, usize) {
        (self.fairshare.interval.max(1), self.fairshare.depth)
    }

    /// The hosts, beside the server's, from which the ADMIN lists count.
    pub fn admin_hosts(&self) -> &[String] {
        &self.admin_hosts
    }

    /// A site that names its admins keeps the diagnostic commands for them.
    pub fn names_admins(&self) -> bool {
        !self.admins.is_empty()
    }

    /// Whether a job that uses more memory than it asked for is cancelled.
    pub fn enforces_memory(&self) -> bool {
        self.enforces_memory
    }

    /// The walltime to give a job of this queue that has none.
    pub fn default_walltime(&self, queue: &str) -> Option<u64> {
        self.entries(Kind::Class, queue).find_map(|entry| entry.default_walltime)
    }

    /// Each with the kind of credential that has it; none for the system's.
    pub(crate) fn limits(&self) -> impl Iterator<Item = (Option<Kind>, &Limit)> {
        let owned = self.credentials.iter().flat_map(|(&kind, entries)| {
            entries.values().flat_map(|entry| &entry.limits).map(move |limit| (Some(kind), limit))
        });
        owned.chain(self.system.limits.iter().map(|limit| (None, limit)))
    }

    pub(crate) fn books_firmly(&self) -> bool {
        self.style == Style::Maui && self.bookings.tenure == Tenure::Highest
    }

    /// The balanced policy needs no second step: its order is already the best for backfill.
    pub(crate) fn backfills_in_order(&self) -> bool {
        self.style == Style::Balanced
            && self.backfill.choice == BackfillChoice::FirstFit
            && (self.backfill.depth, self.backfill.chunk_cores) == (0, 0)
    }

    /// Whether any job could get this flag.
    pub(crate) fn gives(&self, flag: Flag) -> bool {
        let entries = self.credentials.values().flat_map(BTreeMap::values);
        entries.chain([&self.system]).any(|entry| entry.flags.contains(&flag))
    }

    /// The entry for this name and then the DEFAULT one, as far as they exist.
    pub(crate) fn entries(
        &self,
        kind: Kind,
        name: &str,
    ) -> impl Iterator<Item = &CredentialPolicy> + Clone + use<'_> {
        let entry = |name| self.credentials.get(&kind)?.get(name);
        entry(name).into_iter().chain(entry(DEFAULT))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, EnumString, VariantNames)]
#[strum(serialize_all = "UPPERCASE")]
pub(crate) enum Style {
    /// Priority alone orders the queue.
    Maui,
    /// Among jobs of one priority, small ones go first and the oldest is promised a start.
    Balanced,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) struct Fairshare {
    pub metric: FairshareMetric,
    /// Usage is compared with its target by ratio, not by difference.
    pub relative: bool,
    pub interval: u64,
    pub depth: usize,
    pub decay: f64,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, EnumString, VariantNames)]
#[strum(serialize_all = "UPPERCASE")]
pub(crate) enum FairshareMetric {
    #[default]
    None,
    DedicatedPs,
    DedicatedPes,
}

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Backfill {
    pub choice: BackfillChoice,
    pub metric: BackfillMetric,
    /// How many jobs are tried; 0 for all.
    pub depth: usize,
    pub most_schedules: u32,
    pub chunk_cores: u32,
    pub chunk_seconds: u64,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, EnumString, VariantNames)]
#[strum(serialize_all = "UPPERCASE")]
pub(crate) enum BackfillChoice {
    #[default]
    FirstFit,
    BestFit,
    Greedy,
    None,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, EnumString, VariantNames)]
#[strum(serialize_all = "UPPERCASE")]
pub(crate) enum BackfillMetric {
    #[default]
    Procs,
    Nodes,
    Seconds,
    ProcSeconds,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Bookings {
    pub tenure: Tenure,
    /// How many jobs are booked of those whose QOS is in no bucket.
    pub depth: u32,
    pub buckets: BTreeMap<Name, Bucket>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, EnumString, VariantNames)]
#[strum(serialize_all = "UPPERCASE")]
pub(crate) enum Tenure {
    /// A job loses its booking to one that overtakes it.
    #[default]
    CurrentHighest,
    /// A job keeps its booking until it starts.
    Highest,
    Never,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Bucket {
    pub depth: Option<u32>,
    pub qos: Vec<Name>,
}

/// How a preemptee makes way.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Yielding {
    pub method: Method,
    /// It is safe until it has run for so many seconds.
    pub least_run: u64,
}
