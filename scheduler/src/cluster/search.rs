//! Where a job fits at a given time, and when it first does.

use std::{cmp::Reverse, collections::BinaryHeap, ops::Range};

use itertools::{Either, Itertools};
use torsion_proto::{Timestamp, resources::Request};

use super::{Ask, Cluster, Host};
use crate::{
    Placement,
    placement::{least_on_a_node, place_lazily, usable_cores},
    terms::{Job, Zone},
    time::{ALL_IDLE, WEEK},
};

impl Cluster {
    /// Whether the request fits on what no job is using. No policy enters into it, so the answer
    /// holds for anyone's job.
    pub fn has_room(&self, request: &Request) -> bool {
        place_lazily(request, self.unused_offers()).is_some()
    }

    /// Whether the job would fit once the available nodes had run dry.
    pub fn could_run(&self, job: &Job, now: Timestamp) -> bool {
        match job.terms.needs_reservation() {
            true => self.earliest(job, now..Timestamp::MAX, now).is_some(),
            false => self.fits_when_idle(job, now) && self.fits_a_gap(job, now),
        }
    }

    /// The standing reservation whose occurrences are all that keeps a job from ever running.
    pub fn standing_without_gap(&self, job: &Job, now: Timestamp) -> Option<&str> {
        if job.terms.needs_reservation()
            || self.fits_a_gap(job, now)
            || !self.fits_when_idle(job, now)
        {
            return None;
        }
        let idle = Ask::new(job, ALL_IDLE, now);
        let suited = self.available_hosts().filter(|host| {
            host.is_in_any(&job.terms.zones)
                && usable_cores(&job.request, &host.offer(idle, &self.policy)) > 0
        });
        let blocks = suited.flat_map(|host| &host.blocks).map(|block| &block.reservation);
        let closed =
            blocks.filter(|one| one.recurs() && !one.admits(&job.terms, job.window(one.start)));
        closed.min_by_key(|one| one.start).map(|one| one.stem())
    }

    fn fits_when_idle(&self, job: &Job, now: Timestamp) -> bool {
        self.place(Ask::new(job, ALL_IDLE, now)).is_some()
    }

    fn fits_a_gap(&self, job: &Job, now: Timestamp) -> bool {
        // Asked a second early, so that the nodes' present load does not count.
        let (week, before) = (now..now.saturating_add(WEEK), now.saturating_sub(1));
        self.vacant.as_ref().is_none_or(|vacant| vacant.earliest(job, week, before).is_some())
    }

    pub fn place(&self, ask: Ask) -> Option<Placement> {
        let mut zones = ask.job.terms.zones.iter();
        // A job goes into its own reservation first, which leaves the other nodes to other jobs.
        let reserved = (self.reservations.iter())
            .filter(|(reservation, _)| reservation.attracts(&ask.job.terms, ask.window))
            .flat_map(|(_, nodes)| nodes);
        let reserved = reserved.filter_map(|id| self.hosts.get(id)).filter(|h| h.node.available);
        let reserved = reserved.sorted_by_key(|h| h.id).dedup_by(|a, b| a.id == b.id).collect_vec();
        zones.find_map(|zone| {
            let others = match ask.window.start <= ask.now {
                true => Either::Left(self.hosts_open_to(&ask.job.terms)),
                false => Either::Right(self.available_hosts()),
            };
            let others = others.filter(|h| reserved.binary_search_by_key(&h.id, |r| r.id).is_err());
            self.place_on(reserved.iter().copied().chain(others), zone, ask)
        })
    }

    /// For a limit on nodes: the roomiest nodes first, whatever the allocation policy prefers.
    pub fn place_on_fewest_nodes(&self, ask: Ask) -> Option<Placement> {
        let room = |host: &&Host| usable_cores(&ask.job.request, &host.offer(ask, &self.policy));
        let hosts =
            self.open_hosts().sorted_by_cached_key(|host| Reverse(room(host))).collect_vec();
        let zones = ask.job.terms.zones.iter();
        let placements = zones.filter_map(|zone| self.place_on(hosts.iter().copied(), zone, ask));
        placements.min_by_key(|placement| placement.shares().len())
    }

    fn place_on<'a>(
        &self,
        hosts: impl Iterator<Item = &'a Host>,
        zone: &Zone,
        ask: Ask,
    ) -> Option<Placement> {
        if self.floating.lacking(&ask.job.terms.floating, ask).is_some() {
            return None;
        }
        if let Some(shares) = ask.job.terms.pinned() {
            return Placement::again(&ask.job.request, shares, |node| {
                let host = self.hosts.get(&node).filter(|h| h.node.available && h.is_in(zone))?;
                Some(host.offer(ask, &self.policy))
            });
        }
        let offers = hosts.filter(|host| host.is_in(zone)).map(|h| h.offer(ask, &self.policy));
        place_lazily(&ask.job.request, offers)
    }

    /// The first time `within` the range at which the job can start, and where.
    pub fn earliest(
        &self,
        job: &Job,
        within: Range<Timestamp>,
        now: Timestamp,
    ) -> Option<(Timestamp, Placement)> {
        let first = within.start.max(now);
        if first >= within.end {
            return None;
        }
        if let Some(placement) = self.place(Ask::new(job, first, now)) {
            return Some((first, placement));
        }
        let mut best: Option<(Timestamp, Placement)> = None;
        for zone in &job.terms.zones {
            let before = best.as_ref().map_or(within.end, |(start, _)| *start);
            best = self.sweep(job, zone, first.saturating_add(1)..before, now).or(best);
        }
        best
    }

    /// Goes through the nodes' changes in order of time. A node gains room only at a change of its
    /// own, so a running sum bounds what the zone has, and placement is tried only when that is
    /// enough.
    fn sweep(
        &self,
        job: &Job,
        zone: &Zone,
        within: Range<Timestamp>,
        now: Timestamp,
    ) -> Option<(Timestamp, Placement)> {
        if within.is_empty() {
            return None;
        }
        let hosts = self.available_hosts().filter(|host| host.is_in(zone)).collect_vec();
        let room = |host: &Host, time| {
            let offer = host.offer(Ask::new(job, time, now), &self.policy);
            u64::from(usable_cores(&job.request, &offer))
        };
        let (mut rooms, mut sum) = (vec![0; hosts.len()], 0);
        let least = least_on_a_node(&job.request);
        let first_chance = |(index, host): (usize, &&Host)| {
            let spare = host.node.capacity.cores.checked_sub(least)?;
            let time = host.timeline.first_within(spare, within.start);
            (time < within.end).then_some(Reverse((time, index)))
        };
        let mut changes: BinaryHeap<_> =
            hosts.iter().enumerate().filter_map(first_chance).collect();
        let mut time = within.start;
        while time < within.end {
            while let Some(&Reverse((_, index))) = changes.peek().filter(|next| next.0.0 <= time) {
                changes.pop();
                let cores = room(hosts[index], time);
                sum = sum + cores - std::mem::replace(&mut rooms[index], cores);
                changes.extend(hosts[index].next_change(time).map(|next| Reverse((next, index))));
            }
            let ask = Ask::new(job, time, now);
            let lacks_resource = self.floating.lacking(&job.terms.floating, ask);
            if sum >= job.cores.into() && lacks_resource.is_none() {
                let roomy = hosts.iter().zip(&rooms).filter(|&(_, &cores)| cores > 0);
                if let Some(placement) = self.place_on(roomy.map(|(&host, _)| host), zone, ask) {
                    return Some((time, placement));
                }
                let roomy = hosts.iter().zip(&mut rooms).filter(|(_, cores)| **cores > 0);
                roomy.for_each(|(host, cores)| *cores = room(host, time));
                sum = rooms.iter().sum();
            }
            let of_resources = lacks_resource.and_then(|_| self.floating.next_change(time));
            time = changes.peek().map(|next| next.0.0).into_iter().chain(of_resources).min()?;
        }
        None
    }
}
