//! What the caller says about a job.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use torsion_proto::{
    Indices, Timestamp,
    resources::{Request, Resource, ResourceList, wants_whole_nodes},
};

use crate::{Name, NodeId, Share, Sharing};

/// Whose job it is.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize)]
pub struct Credentials {
    pub user: Name,
    pub group: Name,
    pub queue: Name,
    /// From `qsub -A`.
    pub account: Option<Name>,
}

/// What a job asks of the policy rather than of a node's hardware.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Wishes {
    pub qos: Option<Name>,
    /// Any one of these; empty for any that it may use.
    pub partitions: Vec<Name>,
    /// It runs only inside the reservation of this name.
    pub reservation: Option<Name>,
    /// Generic resources, and how many of each.
    pub resources: Vec<(Name, u32)>,
    /// As `resources`, but a name that the policy does not count is no mistake.
    pub software: Vec<(Name, u32)>,
    pub sharing: Sharing,
    /// Its nodes must each have a feature of one and the same of these lists.
    pub node_sets: Box<[Vec<String>]>,
    pub system_priority: Option<SystemPriority>,
    /// From `qsub -p`.
    pub user_priority: i16,
    /// `FLAGS:PREEMPTEE`. Only the policy can make a job a preemptor.
    pub volunteers: bool,
    /// What it allows a preemption to do. Any job can be suspended.
    pub rerunnable: bool,
    pub checkpointable: bool,
    /// It runs only on nodes that can take and restore a checkpoint.
    pub needs_checkpoints: bool,
    /// Set if it goes on from an image.
    pub restart: Option<Arc<Restart>>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Restart {
    pub site: RestartSite,
    /// Its place is then booked ahead of the whole queue.
    pub was_preempted: bool,
}

/// Where an image can be restored.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum RestartSite {
    /// On the very shares that it had, in the same order.
    Pinned(Vec<Share>),
    /// On any of these nodes.
    Among(Vec<NodeId>),
}

impl RestartSite {
    pub(crate) fn includes(&self, node: NodeId) -> bool {
        match self {
            Self::Pinned(shares) => shares.iter().any(|share| share.node == node),
            Self::Among(nodes) => nodes.contains(&node),
        }
    }
}

/// What `setspri` sets.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SystemPriority {
    /// Ahead of every job that has none, the highest first.
    Absolute(u32),
    /// Added to the priority that the weights give.
    Relative(i32),
}

impl Wishes {
    /// From `-l`, and from the value of `-W x=`, such as `QOS:high;GRES:matlab@2`, which wins.
    /// Extensions that are not the scheduler's are passed over.
    pub fn from_resources(list: &ResourceList, extension: &str) -> Result<Self, String> {
        use Resource::*;
        let listed = [Qos, Partition, Advres, Gres, Software, NodeAccessPolicy, NodeSet, Flags]
            .into_iter()
            .filter_map(|resource| Some((resource.to_string(), list.text(resource)?)));
        let extended = items_of(extension).filter_map(name_and_value);
        let mut wishes = Self::default();
        for (name, value) in listed.chain(extended) {
            wishes.set(&name, value)?;
        }
        if wants_whole_nodes(list) {
            wishes.sharing = wishes.sharing.max(Sharing::SingleJob);
        }
        Ok(wishes)
    }

    /// The value of `-W x=`, less any QOS that it names.
    pub fn without_qos(extension: &str) -> String {
        let is_kept = |item: &&str| name_and_value(item).is_none_or(|(name, _)| name != "qos");
        items_of(extension).filter(is_kept).collect::<Vec<_>>().join(";")
    }

    fn set(&mut self, name: &str, value: &str) -> Result<(), String> {
        match name {
            "qos" => self.qos = Some(value.into()),
            "partition" => self.partitions = value.split([':', ',']).map(Name::from).collect(),
            "advres" => self.reservation = Some(value.into()),
            "gres" => self.resources = counted_names(value)?,
            "software" => self.software = counted_names(value).unwrap_or_default(),
            "naccesspolicy" => self.sharing = crate::config::choice(value)?,
            "nodeset" => self.node_sets = node_sets(value)?,
            "flags" => match name_and_value(value) {
                Some((flag, value)) if flag == "advres" => self.set(&flag, value)?,
                _ => {
                    let mut flags = value.split([':', ',']);
                    self.volunteers |= flags.any(|flag| flag.eq_ignore_ascii_case("PREEMPTEE"));
                }
            },
            _ => {}
        }
        Ok(())
    }
}

/// `ONEOF:FEATURE:fast:slow`
fn node_sets(text: &str) -> Result<Box<[Vec<String>]>, String> {
    let words: Vec<_> = text.split([':', ',']).collect();
    if let [choice, attribute, features @ ..] = &words[..]
        && attribute.eq_ignore_ascii_case("FEATURE")
        && !features.is_empty()
    {
        let features = features.iter().map(ToString::to_string);
        match choice.to_uppercase().as_str() {
            "ONEOF" | "FIRSTOF" => return Ok(features.map(|feature| vec![feature]).collect()),
            "ANYOF" => return Ok([features.collect()].into()),
            _ => {}
        }
    }
    Err(format!("{text:?} is neither ONEOF:FEATURE:NAME... nor ANYOF:FEATURE:NAME..."))
}

fn items_of(extension: &str) -> impl Iterator<Item = &str> {
    extension.trim_matches(['"', '\'']).split(';')
}

fn name_and_value(text: &str) -> Option<(String, &str)> {
    text.split_once([':', '=']).map(|(name, value)| (name.trim().to_lowercase(), value.trim()))
}

/// `matlab:2,tape`, with `+` or `@` also before a count and `%` also between items.
pub(crate) fn counted_names(text: &str) -> Result<Vec<(Name, u32)>, String> {
    let counted = |item: &str| {
        let (name, count) = item.split_once([':', '+', '@']).unwrap_or((item, "1"));
        let count = count.parse().map_err(|_| format!("{item:?} is not NAME or NAME:COUNT"))?;
        Ok((name.into(), count))
    };
    text.split([',', '%']).map(str::trim).filter(|item| !item.is_empty()).map(counted).collect()
}

/// A job, or those members of an array, that nothing but the scheduler holds back.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Candidate {
    pub who: Credentials,
    pub request: Arc<Request>,
    /// Not set for a plain job.
    pub members: Option<Indices>,
    /// When it became free to start. Its wait counts from then.
    pub since: Timestamp,
    /// Orders jobs that are otherwise equal: its number, unless `qorder` has swapped it.
    pub place: u64,
    pub wishes: Wishes,
}

/// What a running job holds.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Claim {
    pub who: Credentials,
    pub request: Arc<Request>,
    pub shares: Vec<Share>,
    /// When it became free to start.
    pub queued: Timestamp,
    /// When it started.
    pub since: Timestamp,
    /// When its walltime ends, if it has one.
    pub until: Option<Timestamp>,
    pub wishes: Wishes,
}
