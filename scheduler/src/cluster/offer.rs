//! What one node can give one job throughout a window. Every rule about nodes is applied here,
//! for starts, bookings and reports alike.

use itertools::Itertools;
use torsion_proto::{Timestamp, resources::Shape};

use super::{
    host::{Block, Host, Tenant},
    timeline::{Tenancy, Timeline},
};
use crate::{
    Amount, Flag, Load, Name, Offer, Reason, Sharing,
    policy::Nodes,
    terms::{Job, Terms},
    time::Window,
};

#[derive(Clone, Copy)]
pub(crate) struct Ask<'a> {
    pub job: &'a Job,
    pub window: Window,
    pub now: Timestamp,
    /// Only an explanation asks what a job could have now if nothing were booked.
    pub heeds_bookings: bool,
}

impl<'a> Ask<'a> {
    pub fn new(job: &'a Job, start: Timestamp, now: Timestamp) -> Self {
        Self { job, window: job.window(start), now, heeds_bookings: true }
    }

    pub(super) fn claimed(&self, timeline: &Timeline) -> Amount {
        if self.heeds_bookings { timeline.peak(self.window, self.now) } else { timeline.in_use() }
    }
}

/// Why a node offers less than its timeline has free. Lighter than a `Reason`: most go unread.
#[derive(Clone, Copy)]
pub(crate) enum Cut<'a> {
    Rule(&'static str),
    Resource(&'a Name),
    Reserved(&'a Block),
    OutsideReservation,
    NoCheckpoints,
    NoImage,
}

impl Cut<'_> {
    pub fn reason(self, terms: &Terms) -> Reason {
        match self {
            Self::NoCheckpoints => Reason::NoCheckpoints,
            Self::NoImage => Reason::AwayFromImage,
            Self::Rule(setting) => Reason::NodeRule(setting),
            Self::Resource(name) => Reason::ResourceBusy(name.clone()),
            Self::Reserved(block) => Reason::Reserved(block.reservation.name.clone()),
            Self::OutsideReservation => Reason::NeedsReservation(terms.wishes.reservation.clone()),
        }
    }
}

/// Cores that are being cut down, and the last rule that did so.
struct Room<'a> {
    free: Amount,
    cut: Option<Cut<'a>>,
}

impl<'a> Room<'a> {
    fn at_most(&mut self, cores: u32, why: Cut<'a>) {
        if cores < self.free.cores {
            (self.free.cores, self.cut) = (cores, Some(why));
        }
    }

    fn none_if(&mut self, condition: bool, setting: &'static str) {
        if condition {
            self.at_most(0, Cut::Rule(setting));
        }
    }
}

impl Host {
    pub fn offer(&self, ask: Ask, nodes: &Nodes) -> Offer<'_> {
        self.offering(self.room(ask, nodes).0)
    }

    /// What no job holds or has booked, whatever the policy says.
    pub fn unclaimed(&self, ask: Ask) -> Amount {
        self.node.capacity.minus(ask.claimed(&self.timeline))
    }

    /// What its measured load leaves of what no job holds.
    pub fn unloaded(&self, nodes: &Nodes) -> Amount {
        let mut room = Room { free: self.unused(), cut: None };
        self.heed_load(nodes, &mut room);
        room.free
    }

    pub fn room<'a>(&'a self, ask: Ask<'a>, nodes: &Nodes) -> (Amount, Option<Cut<'a>>) {
        let (terms, claimed) = (&*ask.job.terms, ask.claimed(&self.timeline));
        let mut room = Room { free: self.node.capacity.minus(claimed), cut: None };
        if room.free.cores == 0 {
            return (room.free, None);
        }
        let is_listed = terms.hosts.as_ref().is_none_or(|hosts| hosts.matches(&self.node.name));
        room.none_if(!is_listed, "CLASSCFG HOSTLIST");
        room.none_if(!self.node.has_labels(&terms.features), "CLASSCFG DEFAULT.FEATURES");
        if ask.job.misses_checkpoints_on(&self.node) {
            room.at_most(0, Cut::NoCheckpoints);
        }
        if terms.wishes.restart.as_ref().is_some_and(|restart| !restart.site.includes(self.id)) {
            room.at_most(0, Cut::NoImage);
        }
        let sharing = self.sharing_for(terms);
        room.none_if(sharing >= Sharing::SingleJob && claimed.cores > 0, sharing_setting(terms));
        if sharing == Sharing::SingleTask && matches!(ask.job.request.shape, Shape::Procs { .. }) {
            room.at_most(1, Cut::Rule("NODEACCESSPOLICY SINGLETASK"));
        }
        if let Some(name) = self.pools.lacking(&terms.local, ask) {
            room.at_most(0, Cut::Resource(name));
        }
        if ask.window.start <= ask.now {
            self.heed_load(nodes, &mut room);
        }
        self.heed_neighbours(ask, &mut room);
        self.heed_reservations(ask, &mut room);
        (room.free, room.cut)
    }

    /// Whether a suspended job can have its cores back. It was let in once, so only other jobs
    /// stand in its way: no load, reservation or change of the node keeps it stopped.
    pub fn takes_back(&self, ask: Ask, cores: u32) -> bool {
        let claimed = ask.claimed(&self.timeline);
        let mut room = Room { free: self.node.capacity.minus(claimed), cut: None };
        self.heed_neighbours(ask, &mut room);
        claimed.cores == 0
            || (room.free.cores >= cores && self.sharing_for(&ask.job.terms) < Sharing::SingleJob)
    }

    fn heed_load(&self, nodes: &Nodes, room: &mut Room) {
        let Some(load) = self.load else { return };
        let load = Load {
            cores: (load.cores - f64::from(self.relief.cores)).max(0.0),
            memory: load.memory.saturating_sub(self.relief.memory),
        };
        let (capacity, why) = (self.node.capacity, Cut::Rule("NODEAVAILABILITYPOLICY"));
        room.none_if(self.policy.load.is_some_and(|most| load.cores >= most), "MAXLOAD");
        if nodes.heed_load {
            room.at_most(capacity.cores.saturating_sub(load.cores as u32), why);
        }
        let memory = capacity.memory.saturating_sub(load.memory);
        if nodes.heed_memory && memory < room.free.memory {
            room.free.memory = memory;
            room.cut.get_or_insert(why);
        }
    }

    /// The rules that depend on whose jobs are on the node. Booked jobs count, so that backfill
    /// cannot take the last place that such a rule leaves them.
    fn heed_neighbours(&self, Ask { job, window, now, heeds_bookings }: Ask, room: &mut Room) {
        let (policy, terms) = (&self.policy, &*job.terms);
        let is_private = self.sharing_for(terms) == Sharing::SingleUser;
        let limits =
            [policy.jobs, policy.jobs_per_user, policy.cores_per_user, terms.cores_per_node];
        if !is_private && self.private_tenants == 0 && limits.iter().all(Option::is_none) {
            return;
        }
        let heeded =
            self.tenants.iter().filter(|t| heeds_bookings || t.tenancy == Tenancy::Running);
        let heeded = heeded.filter(|tenant| tenant.overlaps(window, now));
        // The node is at its most crowded at the window's start, or as a booking begins.
        let arrivals =
            heeded.clone().map(|tenant| tenant.window.start).filter(|&t| t > window.start);
        for time in arrivals.chain([window.start]) {
            let present = heeded.clone().filter(|t| t.overlaps(Window::of(time, Some(1)), now));
            self.heed_crowd(terms, present, room);
        }
    }

    fn heed_crowd<'a>(
        &self,
        terms: &Terms,
        present: impl Iterator<Item = &'a Tenant>,
        room: &mut Room,
    ) {
        let (policy, is_private) = (&self.policy, self.sharing_for(terms) == Sharing::SingleUser);
        let (mut jobs, mut own_jobs, mut own_cores, mut queue_cores) = (0, 0, 0u32, 0u32);
        for tenant in present {
            jobs += 1;
            if tenant.terms.who.user == terms.who.user {
                own_jobs += 1;
                own_cores = own_cores.saturating_add(tenant.amount.cores);
            } else {
                let is_closed = is_private || tenant.terms.sharing == Sharing::SingleUser;
                room.none_if(is_closed, "NODEACCESSPOLICY SINGLEUSER");
            }
            if tenant.terms.who.queue == terms.who.queue {
                queue_cores = queue_cores.saturating_add(tenant.amount.cores);
            }
        }
        room.none_if(policy.jobs.is_some_and(|most| jobs >= most), "NODECFG MAXJOB");
        room.none_if(policy.jobs_per_user.is_some_and(|n| own_jobs >= n), "NODECFG MAXJOBPERUSER");
        for (most, used, setting) in [
            (policy.cores_per_user, own_cores, "NODECFG MAXPROCPERUSER"),
            (terms.cores_per_node, queue_cores, "CLASSCFG MAXPROCPERNODE"),
        ] {
            room.at_most(most.map_or(u32::MAX, |n| n.saturating_sub(used)), Cut::Rule(setting));
        }
    }

    fn heed_reservations<'a>(&'a self, ask: Ask, room: &mut Room<'a>) {
        let Ask { job: Job { terms, .. }, window, now, .. } = ask;
        if terms.needs_reservation() {
            let usable = self.blocks.iter().filter(|b| b.reservation.can_host(terms, window));
            let cores = usable.map(|block| self.unspent(block, window, now)).max();
            room.at_most(cores.unwrap_or(0), Cut::OutsideReservation);
        }
        let closed = (self.blocks.iter())
            .filter_map(|block| Some((block, block.reservation.window().overlap(window)?)))
            .filter(|(block, _)| !block.reservation.admits(terms, window))
            .collect_vec();
        for &(block, overlap) in &closed {
            let moment = Window::of(overlap.start, Some(1));
            let together = closed.iter().filter(|(_, other)| other.contains(overlap.start));
            let kept = together.map(|(block, _)| self.unspent(block, moment, now));
            let taken = kept.fold(self.timeline.peak(overlap, now).cores, u32::saturating_add);
            room.at_most(self.node.capacity.cores.saturating_sub(taken), Cut::Reserved(block));
        }
    }

    /// The cores of a block that the jobs it admits leave unused.
    fn unspent(&self, block: &Block, window: Window, now: Timestamp) -> u32 {
        let Some(cores) = block.cores else { return u32::MAX };
        let inside = self.tenants.iter().filter(|tenant| {
            tenant.overlaps(window, now) && block.reservation.admits(&tenant.terms, tenant.window)
        });
        inside.fold(cores, |left, tenant| left.saturating_sub(tenant.amount.cores))
    }
}

fn sharing_setting(terms: &Terms) -> &'static str {
    if terms.has(Flag::Dedicated) { "QFLAGS=DEDICATED" } else { "NODEACCESSPOLICY" }
}
