//! The nodes as the scheduler sees them.

use std::sync::Arc;

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use torsion_proto::{
    JobNumber, Timestamp,
    resources::{Part, Request, Shape},
};

use super::Outlook;
use crate::{
    Amount, Credentials, Load, Name, NodeId, Reason, Scheduler, Share, Sharing, Wishes,
    cluster::{Ask, Host},
    placement::usable_cores,
    time::{Window, elapsed, known},
};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct NodeReport {
    pub name: Name,
    pub available: bool,
    pub partition: Name,
    pub features: Vec<String>,
    pub sharing: Sharing,
    pub capacity: Amount,
    pub unused: Amount,
    /// The cores that suspended jobs will want back. Those that are not borrowed count as unused.
    pub lent_cores: u32,
    pub load: Option<Load>,
    pub resources: Vec<ResourceCount>,
    /// The names of those that lie on it, now or later.
    pub reservations: Vec<Name>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ResourceCount {
    pub name: Name,
    pub total: u32,
    pub used: u32,
}

/// What one node could give one job now.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct NodeVerdict {
    pub node: NodeId,
    pub usable_cores: u32,
    /// The rule that gives it less than the node has free, if one does.
    pub rule: Option<Reason>,
}

/// What a job could start on at once, if it asked for no longer than this.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct BackfillWindow {
    /// Not set for no limit.
    pub seconds: Option<u64>,
    pub cores: u64,
    pub shares: Vec<Share>,
}

fn counts<'a>(pools: impl Iterator<Item = (&'a Name, u32, u32)>) -> Vec<ResourceCount> {
    pools.map(|(name, total, used)| ResourceCount { name: name.clone(), total, used }).collect()
}

impl Scheduler {
    pub fn node_report(&self, id: NodeId) -> Option<NodeReport> {
        let host = self.cluster.hosts.get(&id)?;
        Some(NodeReport {
            name: host.node.name.clone(),
            available: host.node.available,
            partition: host.partition().into(),
            features: host.node.properties.clone(),
            sharing: host.policy.sharing.unwrap_or_default(),
            capacity: host.node.capacity,
            unused: host.unused(),
            lent_cores: host.relief.cores,
            load: host.load,
            resources: counts(host.pools.counts()),
            reservations: host.blocks.iter().map(|block| block.reservation.name.clone()).collect(),
        })
    }

    pub fn node_name(&self, id: NodeId) -> Option<Name> {
        Some(self.cluster.hosts.get(&id)?.node.name.clone())
    }

    pub fn partition_of(&self, id: NodeId) -> Option<Name> {
        Some(self.cluster.hosts.get(&id)?.partition().into())
    }

    pub fn floating_resources(&self) -> Vec<ResourceCount> {
        counts(self.cluster.floating.counts())
    }

    /// For `checkjob -v`: each available node, by id. Empty if the job is no candidate.
    pub fn node_verdicts(&self, number: JobNumber, now: Timestamp) -> Vec<NodeVerdict> {
        let Some((line, ticket)) = self.waiting.find_first(number) else { return Vec::new() };
        let job = self.waiting.job(line);
        let verdict = |host: &Host| {
            if !host.is_in_any(&job.terms.zones) {
                let rule = Some(Reason::NodeRule("PARTITION or NODESETPOLICY"));
                return NodeVerdict { node: host.id, usable_cores: 0, rule };
            }
            // Its own booking takes nothing from it.
            let rival = self.cluster.kept().find(|&(id, .., window)| {
                id != ticket.id
                    && window.overlap(job.window(now)).is_some()
                    && host.tenants.iter().any(|t| t.id == id && t.tenancy.is_future())
            });
            let judge = |heeds_bookings| {
                let ask = Ask { heeds_bookings, ..Ask::new(job, now, now) };
                let (free, cut) = host.room(ask, &self.cluster.policy);
                (usable_cores(&job.request, &host.offering(free)), cut)
            };
            let (usable_cores, cut) = judge(rival.is_some());
            let kept_for = rival.filter(|_| usable_cores < judge(false).0);
            let kept_for = kept_for.map(|(id, ..)| self.kept_for(id));
            let rule = cut.map(|cut| cut.reason(&job.terms)).or(kept_for);
            NodeVerdict { node: host.id, usable_cores, rule }
        };
        self.cluster.hosts.values().filter(|host| host.node.available).map(verdict).collect()
    }
}

impl Outlook {
    /// For `showbf`: the widest window first, and each later one narrower and longer.
    pub fn backfill_windows(&mut self, who: &Credentials, wishes: &Wishes) -> Vec<BackfillWindow> {
        let now = self.now();
        let scheduler = self.book_all();
        let shape = Shape::Parts(vec![Part::one_node(1)]);
        let request = Request { shape, job_memory: 0, core_memory: 0, walltime: None };
        let job = scheduler.imagine(who, wishes, Arc::new(request));
        let cluster = &scheduler.cluster;
        let hosts = cluster.open_hosts().filter(|host| host.is_in_any(&job.terms.zones));
        let hosts = hosts.sorted_by_key(|host| host.id).collect_vec();

        let ends = cluster.narrowings(now).filter_map(known);
        let lengths = ends.sorted().dedup().map(|end| Some(elapsed(now, end))).chain([None]);
        let windows = lengths.map(|seconds| {
            let ask = Ask { window: Window::of(now, seconds), ..Ask::new(&job, now, now) };
            let offers = hosts.iter().map(|host| host.offer(ask, &cluster.policy));
            let offers = offers.filter(|offer| offer.free.cores > 0);
            let shares =
                offers.map(|offer| Share { node: offer.id, amount: offer.free }).collect_vec();
            let cores = shares.iter().map(|share| u64::from(share.amount.cores)).sum();
            BackfillWindow { seconds, cores, shares }
        });
        let longest_of_each =
            windows.coalesce(|a, b| if a.shares == b.shares { Ok(b) } else { Err((a, b)) });
        longest_of_each.filter(|window| window.cores > 0).collect()
    }
}
