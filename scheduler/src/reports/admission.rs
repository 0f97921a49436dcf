//! Whether a job could ever run, and where it can be forced to run now.

use std::sync::Arc;

use itertools::Itertools;
use torsion_proto::resources::Request;

use crate::{
    Credentials, NodeId, Placement, Reason, Scheduler, Share, Shortfall, Stage, Wishes,
    cluster::{Ask, Host},
    ledger::Usage,
    place,
    placement::{place_lazily, ranks},
    policy::Level,
    time::ALL_IDLE,
};

impl Scheduler {
    /// For qsub: refuses a job that could not start even if it were alone on the whole cluster.
    pub fn admit(
        &self,
        who: &Credentials,
        wishes: &Wishes,
        request: &Arc<Request>,
    ) -> Result<(), Reason> {
        let job = self.imagine(who, wishes, request.clone());
        if let Some(reason) = &job.terms.barred {
            return Err(reason.clone());
        }
        self.could_ever_place(request).map_err(Reason::TooLarge)?;
        // A limit of no jobs at all is how an admin holds jobs for a while, not how they refuse them.
        let usage = self.cluster.least_usage(job.size(), 0);
        let mut binding =
            job.terms.rules.iter().filter(|r| r.limit.hard > 0 || r.limit.stage == Stage::OneJob);
        if let Some(rule) = binding.find(|r| !r.allows(Usage::default(), usage, Level::Hard, 0)) {
            return Err(rule.refusal(Level::Hard));
        }
        match self.obstacle(Ask::new(&job, ALL_IDLE, 0), || self.cluster.hosts.values()) {
            Some(Reason::Reserved(_) | Reason::NeedsReservation(_) | Reason::NoCheckpoints)
            | None => Ok(()),
            Some(reason) => Err(reason),
        }
    }

    /// Whether the request would fit if every node were up and idle.
    pub fn could_ever_place(&self, request: &Request) -> Result<(), Shortfall> {
        fit_idle(request, self.cluster.hosts.values())
    }

    /// For `qrun`: a place on what is free now, whatever the policy says. If any `hosts` are
    /// given, only those are used, and in that order.
    pub fn place_now(&self, request: &Request, hosts: &[NodeId]) -> Result<Placement, Shortfall> {
        let chosen = match hosts {
            [] => self.cluster.open_hosts().collect_vec(),
            _ => hosts.iter().unique().filter_map(|id| self.cluster.hosts.get(id)).collect(),
        };
        let available = chosen.into_iter().filter(|host| host.node.available);
        place(request, &available.map(|host| host.offering(host.unused())).collect_vec())
    }

    /// For the node file of a job that asks with `select=`: its MPI ranks on each of its shares.
    /// Any other job has one for each core. Every node has at least one, so that tasks reach it.
    pub fn ranks_on(&self, request: &Request, shares: &[Share]) -> Option<Vec<u32>> {
        let offer =
            |share: &Share| Some(self.cluster.hosts.get(&share.node)?.offering(share.amount));
        let ranks = ranks(request, || shares.iter().map(offer).collect())?;
        Some(ranks.into_iter().map(|ranks| ranks.max(1)).collect())
    }

    pub(super) fn could_place_on_available(&self, request: &Request) -> Result<(), Shortfall> {
        fit_idle(request, self.cluster.available_hosts())
    }
}

fn fit_idle<'a>(
    request: &Request,
    hosts: impl Iterator<Item = &'a Host> + Clone,
) -> Result<(), Shortfall> {
    let offers = hosts.map(|host| host.offering(host.node.capacity));
    match place_lazily(request, offers.clone()) {
        Some(_) => Ok(()),
        None => place(request, &offers.collect_vec()).map(drop),
    }
}
