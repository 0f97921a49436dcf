//! NODECFG, and the settings on how nodes are chosen and shared.

use std::collections::BTreeMap;

use regex_lite::{Regex, RegexBuilder};
use serde::{Deserialize, Serialize};
use strum::{EnumString, VariantNames};
use torsion_proto::host;

use super::DEFAULT;
use crate::Name;

/// Holds the nodes that NODECFG puts in no other.
pub(crate) const DEFAULT_PARTITION: &str = "DEFAULT";

/// Who else may use a job's nodes. Where several apply, the last of these wins.
#[derive(
    Debug,
    Clone,
    Copy,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    EnumString,
    VariantNames,
)]
#[strum(serialize_all = "UPPERCASE")]
#[serde(rename_all = "UPPERCASE")]
pub enum Sharing {
    #[default]
    Shared,
    SingleUser,
    #[strum(to_string = "SINGLEJOB", serialize = "DEDICATED")]
    SingleJob,
    /// As `SingleJob`, and a `procs=` request gets one core on each node.
    SingleTask,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Nodes {
    pub allocation: Allocation,
    /// Whether the cores, and the memory, that a node measures to be in use count as taken.
    pub heed_load: bool,
    pub heed_memory: bool,
    pub sets: NodeSets,
    pub entries: BTreeMap<Name, NodePolicy>,
    /// NODECFG[GLOBAL] GRES: what belongs to no node, such as licences.
    pub floating: BTreeMap<Name, u32>,
    /// The one node stands for a whole machine, so no rule about nodes applies.
    pub pooled: bool,
}

impl Nodes {
    pub fn policy_of(&self, name: &str) -> NodePolicy {
        let by_other_spelling = || self.entries.iter().find(|(key, _)| host::is_same(key, name));
        let own = self.entries.get(name).or_else(|| Some(by_other_spelling()?.1));
        let own = own.cloned().unwrap_or_default();
        let default = self.entries.get(DEFAULT).cloned().unwrap_or_default();
        NodePolicy {
            partition: own.partition.or(default.partition),
            sharing: own.sharing.or(default.sharing),
            jobs: own.jobs.or(default.jobs),
            cores: own.cores.or(default.cores),
            jobs_per_user: own.jobs_per_user.or(default.jobs_per_user),
            cores_per_user: own.cores_per_user.or(default.cores_per_user),
            load: own.load.or(default.load),
            priority: own.priority.or(default.priority),
            speed: own.speed.or(default.speed),
            formula: own.formula.or(default.formula),
            features: [own.features, default.features].concat(),
            resources: default.resources.into_iter().chain(own.resources).collect(),
        }
    }

    /// Whether any node keeps users apart, or limits each.
    pub fn tell_users_apart(&self) -> bool {
        self.entries.values().any(|node| {
            node.sharing == Some(Sharing::SingleUser)
                || node.jobs_per_user.or(node.cores_per_user).is_some()
        })
    }

    /// The most of a generic resource that any one node has.
    pub fn most_on_a_node(&self, resource: &str) -> Option<u32> {
        self.entries.values().filter_map(|entry| entry.resources.get(resource)).max().copied()
    }
}

/// The numbers are limits, but for `priority` and `speed`.
#[derive(Debug, Clone, Default)]
pub(crate) struct NodePolicy {
    pub partition: Option<Name>,
    pub sharing: Option<Sharing>,
    pub jobs: Option<u32>,
    pub cores: Option<u32>,
    pub jobs_per_user: Option<u32>,
    pub cores_per_user: Option<u32>,
    pub load: Option<f64>,
    pub priority: Option<f64>,
    pub speed: Option<f64>,
    /// PRIORITYF: a sum of weighted values.
    pub formula: Option<Vec<(f64, NodeValue)>>,
    pub features: Vec<String>,
    pub resources: BTreeMap<Name, u32>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, EnumString, VariantNames)]
#[strum(serialize_all = "UPPERCASE")]
pub(crate) enum Allocation {
    #[default]
    FirstAvailable,
    LastAvailable,
    MinResource,
    CpuLoad,
    Fastest,
    #[strum(to_string = "PRIORITY", serialize = "MACHINEPRIO")]
    Priority,
}

/// What PRIORITYF can name: A is for available and C for configured.
#[derive(Debug, Clone, Copy, PartialEq, Eq, EnumString, VariantNames)]
#[strum(serialize_all = "UPPERCASE")]
pub(crate) enum NodeValue {
    AProcs,
    CProcs,
    AMem,
    CMem,
    JobCount,
    Load,
    Priority,
    Speed,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct NodeSets {
    pub choice: SetChoice,
    pub features: Vec<String>,
    /// A job waits for room within a set, rather than start across sets.
    pub binding: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, EnumString, VariantNames)]
#[strum(serialize_all = "UPPERCASE")]
pub(crate) enum SetChoice {
    #[default]
    None,
    #[strum(to_string = "ONEOF", serialize = "FIRSTOF")]
    OneOf,
    AnyOf,
}

/// Host names and regular expressions, or ALL. A plain name matches only that host, so that `n1`
/// does not take in `n10`.
#[derive(Debug, Clone, Default)]
pub(crate) struct HostPattern {
    names: Vec<String>,
    expressions: Vec<Regex>,
}

impl HostPattern {
    pub fn add(&mut self, text: &str) -> Result<(), String> {
        for item in text.split([',', ' ', '\t']).filter(|item| !item.is_empty()) {
            let item = if item.eq_ignore_ascii_case("ALL") { ".*" } else { item };
            if item.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c)) {
                self.names.push(item.into());
            } else {
                let built = RegexBuilder::new(item).case_insensitive(true).build();
                let mistake = |error| format!("{item:?} is not a regular expression: {error}");
                self.expressions.push(built.map_err(mistake)?);
            }
        }
        Ok(())
    }

    /// The plain names that are none of these nodes'.
    pub fn unknown_names<'a>(
        &self,
        nodes: impl Iterator<Item = &'a Name> + Clone,
    ) -> impl Iterator<Item = &String> {
        self.names.iter().filter(move |name| !nodes.clone().any(|node| host::is_same(name, node)))
    }

    pub fn matches(&self, name: &str) -> bool {
        self.names.iter().any(|known| host::is_same(known, name))
            || self.expressions.iter().any(|expression| expression.is_match(name))
    }
}
