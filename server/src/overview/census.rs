//! Counts of jobs, nodes and cores: what `qstat -Q` and `pbsnodes` tell anyone.

use std::collections::{BTreeMap, HashSet};

use serde::{Deserialize, Serialize};
use strum::{EnumIter, EnumString, IntoStaticStr};
use torsion_proto::attributes::{NodeAttribute, QueueAttribute, ServerAttribute};
use torsion_scheduler::Name;

use crate::state::{JobState, NodeEntry, State};

/// Of a node's note, since all nodes' notes go into one answer.
const NOTE_CHARACTERS: usize = 200;

#[derive(Debug, Serialize, Deserialize)]
pub struct Census {
    pub server: String,
    pub comment: Option<String>,
    pub is_scheduling: bool,
    /// In the order of their creation.
    pub queues: Vec<QueueCensus>,
    /// Every condition is there.
    pub nodes: BTreeMap<Condition, u64>,
    pub cores: Stock,
    pub gpus: Stock,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct QueueCensus {
    pub name: Name,
    pub is_enabled: bool,
    pub is_started: bool,
    pub jobs: JobCounts,
}

/// Each member of an array counts.
#[derive(Debug, Serialize, Deserialize)]
pub struct JobCounts {
    pub running: u64,
    pub suspended: u64,
    pub queued: u64,
    pub held: u64,
    pub waiting: u64,
    pub complete: u64,
}

#[derive(Debug, Default, Clone, Copy, Serialize, Deserialize)]
pub struct Stock {
    pub used: u64,
    pub free: u64,
    /// Unused, on nodes that take no jobs.
    pub unavailable: u64,
}

#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    EnumIter,
    EnumString,
    IntoStaticStr,
)]
#[strum(serialize_all = "lowercase")]
pub enum Condition {
    Idle,
    Partial,
    Full,
    /// Offline, with jobs still on it.
    Draining,
    /// Whether or not it is also down: an admin knows of it already.
    Offline,
    Down,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct NodeCell {
    pub name: Name,
    pub condition: Condition,
    pub cores: u32,
    pub used_cores: u64,
    pub properties: Vec<String>,
    /// Its note, or else what is wrong with it.
    pub remark: Option<String>,
}

impl Census {
    pub(crate) fn of(state: &State) -> Self {
        let mut nodes: BTreeMap<_, _> = Condition::all().map(|one| (one, 0)).collect();
        let (mut cores, mut gpus) = (Stock::default(), Stock::default());
        let mut suspended = HashSet::new();
        for entry in state.nodes.iter() {
            let condition = Condition::of(entry);
            *nodes.entry(condition).or_default() += 1;
            cores.count(entry.node.slots(), entry.used_slots.len(), condition);
            gpus.count(entry.node.gpus(), entry.used_gpus.len(), condition);
            suspended.extend(entry.lent_slots.keys().copied());
        }
        let mut suspended_in = BTreeMap::<Name, u64>::new();
        for job in suspended.into_iter().filter_map(|id| state.job_of(id)) {
            *suspended_in.entry(job.who().queue.clone()).or_default() += 1;
        }
        let mut queues: Vec<_> = state.queues.values().collect();
        queues.sort_by_key(|entry| entry.queue.rank);
        let queues = queues.into_iter().map(|entry| {
            let (queue, counts) = (&entry.queue, entry.counts);
            let suspended = suspended_in.get(&queue.name).copied().unwrap_or(0);
            QueueCensus {
                name: queue.name.clone(),
                is_enabled: queue.settings.is_on(QueueAttribute::Enabled),
                is_started: queue.settings.is_on(QueueAttribute::Started),
                jobs: JobCounts {
                    running: counts.of(JobState::Running).saturating_sub(suspended),
                    suspended,
                    queued: counts.of(JobState::Queued),
                    held: counts.of(JobState::Held),
                    waiting: counts.of(JobState::Waiting),
                    complete: counts.of(JobState::Complete),
                },
            }
        });
        Self {
            server: state.server_name().into(),
            comment: state.server.text(ServerAttribute::Comment).map(String::from),
            is_scheduling: state.server.is_on(ServerAttribute::Scheduling),
            queues: queues.collect(),
            nodes,
            cores,
            gpus,
        }
    }

    pub fn jobs(&self, count: impl Fn(&JobCounts) -> u64) -> u64 {
        self.queues.iter().map(|queue| count(&queue.jobs)).sum()
    }
}

impl Stock {
    pub fn total(self) -> u64 {
        self.used + self.free + self.unavailable
    }

    fn count(&mut self, all: u32, used: u64, condition: Condition) {
        let rest = if condition.takes_jobs() { &mut self.free } else { &mut self.unavailable };
        *rest += u64::from(all).saturating_sub(used);
        self.used += used;
    }
}

impl Condition {
    pub fn all() -> impl Iterator<Item = Self> {
        <Self as strum::IntoEnumIterator>::iter()
    }

    pub fn word(self) -> &'static str {
        self.into()
    }

    pub fn takes_jobs(self) -> bool {
        matches!(self, Self::Idle | Self::Partial | Self::Full)
    }

    fn of(entry: &NodeEntry) -> Self {
        match (entry.node.is_offline(), entry.is_up(), entry.used_slots.len()) {
            (true, true, _) if !entry.jobs.is_empty() => Self::Draining,
            (true, ..) => Self::Offline,
            (false, false, _) => Self::Down,
            (false, true, 0) => Self::Idle,
            (false, true, used) if used < entry.node.slots().into() => Self::Partial,
            (false, true, _) => Self::Full,
        }
    }
}

impl NodeCell {
    pub(crate) fn all(state: &State) -> Vec<Self> {
        let cell = |entry: &NodeEntry| {
            let (node, link) = (&entry.node, entry.link.as_ref());
            let remark = (node.settings.text(NodeAttribute::Note))
                .or_else(|| link?.fault())
                .or_else(|| Some(&link?.trouble.as_ref()?.why))
                .or(link.is_none().then_some("its MOM is not connected"));
            Self {
                name: node.name.clone(),
                condition: Condition::of(entry),
                cores: node.slots(),
                used_cores: entry.used_slots.len(),
                properties: node.settings.list(NodeAttribute::Properties).to_vec(),
                remark: remark.map(|text| text.chars().take(NOTE_CHARACTERS).collect()),
            }
        };
        state.nodes.iter().map(cell).collect()
    }
}
