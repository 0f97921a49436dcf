//! The nodes, and what is free on them.

use std::collections::{BTreeMap, HashSet};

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
        let entries = match name {
            "" => state.nodes.iter().collect(),
            name => vec![state.nodes.find(name).map_err(|refusal| refusal.on(name))?],
        };
        let node = |entry: &NodeEntry| {
            let report = state.scheduler.node_report(entry.node.id)?;
            Some(Node { state: node_state(entry), report })
        };
        let nodes: Vec<_> = entries.into_iter().filter_map(node).collect();
        let (reservations, floating) = (self.reservations(), state.scheduler.floating_resources());
        Ok(move || {
            let names: HashSet<_> = nodes.iter().map(|node| node.report.name.clone()).collect();
            let mut reservations = reservations().reservations;
            reservations.retain(|one| one.nodes.iter().any(|share| names.contains(&share.node)));
            Nodes { now, nodes, reservations, floating }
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
        let has_features = |id| {
            let has_all = |own: &[String]| asked.features.iter().all(|wanted| own.contains(wanted));
            asked.features.is_empty()
                || state.scheduler.node_report(id).is_some_and(|node| has_all(&node.features))
        };
        let names: BTreeMap<_, _> =
            self.node_names().into_iter().filter(|&(id, _)| has_features(id)).collect();
        let mut outlook = state.scheduler.outlook(now);
        Ok(move || {
            let windows = outlook.backfill_windows(&who, &wishes).into_iter().map(|window| {
                let nodes = window.shares.iter().filter_map(|share| {
                    let (node, free) = (names.get(&share.node)?.clone(), share.amount);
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
        (false, 0) => NodeState::Idle,
        (false, used) if used < entry.node.slots().into() => NodeState::Running,
        (false, _) => NodeState::Busy,
    }
}
