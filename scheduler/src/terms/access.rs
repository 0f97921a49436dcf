//! Which account, QOS, partitions and generic resources a job gets.

use std::collections::{BTreeMap, BTreeSet};

use itertools::{Itertools, iproduct};
use strum::VariantArray;

use super::Holder;
use crate::{
    Kind, Name, Policy, Reason, Wishes,
    policy::{AccessList, Combine, CredentialPolicy, DEFAULT, DEFAULT_PARTITION, SetChoice},
};

/// Nodes across which one job may spread.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct Zone {
    /// Not set where the cluster has only one.
    pub partition: Option<Name>,
    /// A node needs one of these, if there are any.
    pub features: Vec<String>,
}

type Pick = fn(&CredentialPolicy) -> &AccessList;

impl Holder<'_> {
    /// The names that the lists of all credentials come to; `None` if there is no list. A default
    /// counts as listed.
    fn listed(&self, pick: Pick) -> Option<BTreeSet<Name>> {
        let own = |&kind| self.entries(kind).map(pick).find(|list| list.names.is_some());
        let lists = Kind::VARIANTS.iter().filter_map(own).chain([pick(&self.policy.system)]);
        let lists = lists.filter(|list| list.names.is_some()).collect_vec();
        let combined_by = |combine| {
            let lists = lists.iter().filter(move |list| list.combine == combine);
            lists.map(|list| list.names.iter().flatten().chain(&list.default).cloned().collect())
        };
        let only: Option<BTreeSet<Name>> = combined_by(Combine::Only).next();
        only.or_else(|| combined_by(Combine::Intersect).reduce(|all, list| &all & &list)).or_else(
            || {
                let added = combined_by(Combine::Add).reduce(|all, list| &all | &list)?;
                Some(added.into_iter().chain(self.defaults(pick).cloned()).collect())
            },
        )
    }

    fn defaults(&self, pick: Pick) -> impl Iterator<Item = &Name> {
        self.all_entries().filter_map(move |entry| pick(entry).default.as_ref())
    }

    pub(super) fn account(&self, asked: Option<&Name>) -> Result<Option<Name>, Reason> {
        let pick: Pick = |entry| &entry.accounts;
        match (asked, self.listed(pick)) {
            (Some(name), Some(listed)) if !listed.contains(name) => {
                Err(Reason::NoAccess { what: "account", name: name.clone(), list: "ALIST" })
            }
            _ => Ok(asked.or(self.defaults(pick).next()).cloned()),
        }
    }

    /// A site that defines no QOS only records what a job asks for.
    pub(super) fn qos(&self, asked: Option<&Name>) -> Result<Option<Name>, Reason> {
        let pick: Pick = |entry| &entry.qos;
        let allowed = self.listed(pick).unwrap_or_else(|| self.defaults(pick).cloned().collect());
        let is_defined = self.policy.credentials.contains_key(&Kind::Qos) || !allowed.is_empty();
        match asked.filter(|name| is_defined && &***name != DEFAULT) {
            Some(name) if allowed.contains(name) => Ok(Some(name.clone())),
            Some(name) => Err(Reason::NoAccess { what: "QOS", name: name.clone(), list: "QLIST" }),
            None => Ok(self.defaults(pick).find(|&name| allowed.contains(name)).cloned()),
        }
    }

    pub(super) fn zones(&self, wishes: &Wishes) -> Result<Vec<Zone>, Reason> {
        let sets = &self.policy.nodes.sets;
        let mut choices = match sets.choice {
            SetChoice::None => Vec::new(),
            SetChoice::OneOf => sets.features.iter().map(|feature| vec![feature.clone()]).collect(),
            SetChoice::AnyOf => vec![sets.features.clone()],
        };
        if choices.is_empty() || !sets.binding {
            choices.push(Vec::new());
        }
        if !wishes.node_sets.is_empty() {
            choices = wishes.node_sets.to_vec();
        }
        let zones = iproduct!(self.partitions(&wishes.partitions)?, choices);
        Ok(zones.map(|(partition, features)| Zone { partition, features }).collect())
    }

    /// As in Maui, everyone may use every partition until SYSCFG has a PLIST, or a credential
    /// has one that ends in `&` or `^`.
    fn partitions(&self, asked: &[Name]) -> Result<Vec<Option<Name>>, Reason> {
        let pick: Pick = |entry| &entry.partitions;
        let named = self.policy.nodes.entries.values().filter_map(|node| node.partition.clone());
        let mut all = named.sorted().chain([DEFAULT_PARTITION.into()]).unique().collect_vec();
        let is_restricted = self.policy.system.partitions.names.is_some()
            || self.all_entries().any(|entry| pick(entry).combine != Combine::Add);
        if self.policy.nodes.pooled || (all.len() == 1 && !is_restricted) {
            return Ok(vec![None]);
        }
        if let Some(listed) = self.listed(pick).filter(|l| is_restricted && !l.contains("ALL")) {
            all.retain(|partition| listed.contains(partition));
        }
        if let Some(name) = asked.first() {
            all.retain(|partition| asked.contains(partition));
            if all.is_empty() {
                let name = name.clone();
                return Err(Reason::NoAccess { what: "partition", name, list: "PLIST" });
            }
        }
        let preferred = self.defaults(pick).next();
        all.sort_by_key(|partition| Some(partition) != preferred);
        if all.is_empty() {
            Err(Reason::NoPartition)
        } else {
            Ok(all.into_iter().map(Some).collect())
        }
    }
}

/// A site that counts no generic resource only records what a job asks for.
pub(super) fn resources(policy: &Policy, wishes: &Wishes) -> Result<BTreeMap<Name, u32>, Reason> {
    let nodes = &policy.nodes;
    let exists = |name: &str| nodes.floating.get(name).copied().or(nodes.most_on_a_node(name));
    let counts_any =
        !nodes.floating.is_empty() || nodes.entries.values().any(|node| !node.resources.is_empty());
    let software = wishes.software.iter().filter(|(name, _)| exists(name).is_some());
    let mut wanted = BTreeMap::<Name, u32>::new();
    for (name, count) in wishes.resources.iter().filter(|_| counts_any).chain(software) {
        let sum = wanted.entry(name.clone()).or_default();
        *sum = sum.saturating_add(*count);
        let exists = exists(name).unwrap_or(0);
        if *sum > exists {
            return Err(Reason::ResourceMissing { name: name.clone(), exists });
        }
    }
    Ok(wanted)
}
