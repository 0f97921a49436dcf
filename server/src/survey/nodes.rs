//! The nodes, and what is free on them.

use std::collections::HashSet;

use torsion_proto::{Refusal, attributes::ServerAttribute, wire::batch::inquiry::Applicant};
use torsion_scheduler::{Credentials, Wishes};

use super::Scope;
use crate::{
    answers::{Backfill, FreeNode, Node, NodeState, Nodes, Window},
    state::NodeEntry,
};

impl Scope<'_> {
    /// Every node, if `name` is empty.
    pub(super) fn nodes(&self, name: &str) -> Result<impl FnOnce() -> Nodes + use<>, Refusal> {
        let (state, now) = (self.state, self.now);
        let named = (!name.is_empty()).then(|| state.nodes.find(name)).transpose();
        let named = named.map_err(|refusal| refusal.on(name))?;
        let entries = named.map_or_else(|| state.nodes.iter().collect(), |entry| vec![entry]);
        let states: Vec<_> =
            entries.iter().map(|entry| (entry.node.id, node_state(entry))).collect();
        let reservations = self.reservations(named.map(|entry| entry.node.id));
        let scheduler = state.scheduler.clone();
        Ok(move || {
            let node = |(id, state)| Some(Node { state, report: scheduler.node_report(id)? });
            let nodes: Vec<_> = states.into_iter().filter_map(node).collect();
            let names: HashSet<_> = nodes.iter().map(|node| node.report.name.clone()).collect();
            let mut reservations = reservations().reservations;
            reservations.retain(|one| one.nodes.iter().any(|share| names.contains(&share.node)));
            Nodes { now, nodes, reservations, floating: scheduler.floating_resources() }
        })
    }

    pub(super) fn backfill(
        &self,
        asked: Applicant,
    ) -> Result<impl FnOnce() -> Backfill + use<>, Refusal> {
        let (state, now, account) = (self.state, self.now, &self.caller.account);
        let named = asked.queue.as_deref().map(|queue| state.queue(queue).map(|_| queue));
        let queue = named.transpose()?.or(state.server.text(ServerAttribute::DefaultQueue));
        let who = Credentials {
            user: asked.user.as_ref().unwrap_or(&account.name).as_str().into(),
            group: asked.group.as_ref().unwrap_or(&account.primary_group.name).as_str().into(),
            queue: queue.unwrap_or_default().into(),
            account: asked.account.map(Into::into),
        };
        let wishes = Wishes {
            qos: asked.qos.map(Into::into),
            partitions: asked.partition.into_iter().map(Into::into).collect(),
            ..Wishes::default()
        };
        let scheduler = state.scheduler.clone();
        Ok(move || {
            let has_features = |id| {
                let has_all = |own: &[String]| asked.features.iter().all(|one| own.contains(one));
                asked.features.is_empty()
                    || scheduler.node_report(id).is_some_and(|node| has_all(&node.features))
            };
            let windows = scheduler.outlook(now).backfill_windows(&who, &wishes);
            let windows = windows.into_iter().map(|window| {
                let shares = window.shares.iter().filter(|share| has_features(share.node));
                let nodes = shares.filter_map(|share| {
                    let (node, free) = (scheduler.node_name(share.node)?, share.amount);
                    Some(FreeNode { node, procs: free.cores, memory_bytes: free.memory })
                });
                Window { seconds: window.seconds, nodes: nodes.collect() }
            });
            let windows = windows.filter(|window| !window.nodes.is_empty()).collect();
            Backfill { now, user: who.user, group: who.group, windows }
        })
    }
}

fn node_state(entry: &NodeEntry) -> NodeState {
    match (entry.node.is_offline(), entry.used_slots.len()) {
        _ if !entry.is_up() => NodeState::Down,
        (true, 0) => NodeState::Drained,
        (true, _) => NodeState::Draining,
        _ if entry.link.iter().any(|link| link.is_busy()) => NodeState::Busy,
        (false, 0) => NodeState::Idle,
        (false, used) if used < entry.node.slots().into() => NodeState::Running,
        (false, _) => NodeState::Busy,
    }
}
