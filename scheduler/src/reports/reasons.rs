//! Finds out what stops a job. A pass only needs to know that something does.

use torsion_proto::{JobId, JobNumber, Timestamp};

use crate::{
    Reason, Scheduler, Share,
    cluster::{Ask, Host},
    pass::Misfit,
    placement::{place_lazily, usable_cores},
    policy::Level,
    queue::Ticket,
    terms::Job,
};

impl Scheduler {
    /// Why a candidate has not started; `None` if it is no candidate, or nothing stops it.
    pub fn why_waiting(&self, number: JobNumber, now: Timestamp) -> Option<Reason> {
        if let Some((id, _)) = self.preemptions.pending_of(number).next() {
            return self.why_awaited(id);
        }
        let (line, ticket) = self.waiting.find_first(number)?;
        let job = self.waiting.job(line);
        let blocked = self.check_eligible(job, ticket, Level::Hard, now).err();
        blocked.or_else(|| self.why_no_place(job, ticket, now))
    }

    pub(super) fn why_awaited(&self, id: JobId) -> Option<Reason> {
        let (_, victims) = self.preemptions.pending_of(id.number).find(|found| found.0 == id)?;
        let (&(first, _), others) = victims.split_first()?;
        Some(Reason::Preempting(first, others.len()))
    }

    /// For a job that a booking or a comeback holds back.
    pub(super) fn kept_for(&self, id: JobId) -> Reason {
        match self.cluster.comeback(id) {
            Some(_) if self.running.contains_key(&id) => Reason::KeptForSuspended(id),
            Some(_) => Reason::KeptForCheckpointed(id),
            None => Reason::KeptFor(id.number),
        }
    }

    /// For a job that is eligible.
    pub(super) fn why_no_place(&self, job: &Job, ticket: Ticket, now: Timestamp) -> Option<Reason> {
        if let Some(rule) = self.cluster.standing_without_gap(job, now) {
            return Some(Reason::NoGap(rule.into()));
        }
        let wishes = &job.terms.wishes;
        if wishes.needs_checkpoints
            && self.cluster.available_hosts().all(|h| job.misses_checkpoints_on(&h.node))
        {
            return Some(Reason::NoCheckpoints);
        }
        if wishes.restart.is_some() {
            return Some(Reason::AwayFromImage);
        }
        if let Err(shortfall) = self.place_now(&job.request, &[]) {
            let unavailable = self.could_place_on_available(job).map_err(Reason::NodesUnavailable);
            let outranked = self.is_outranked(job, ticket, now).then_some(Reason::Outranked);
            return Some(unavailable.err().or(outranked).unwrap_or(Reason::Busy(shortfall)));
        }
        let (ask, has_booking) =
            (Ask::new(job, now, now), self.cluster.booking(ticket.id).is_some());
        if self.fit(ask, Level::Hard, has_booking).is_ok() {
            let has_depth = self.site.policy.backfill.depth > 0;
            let ban = self.backfill_ban(job, self.chunk_end(now));
            let ban = ban.or(has_depth.then_some("BACKFILLDEPTH")).map(Reason::NoBackfill);
            // A booking that waits for a job past its walltime lapses, and the next pass renews it.
            let lapsed =
                self.cluster.bookings.iter().find(|b| b.window.end <= now && b.id != ticket.id);
            return ban.or(lapsed.map(|booking| Reason::KeptFor(booking.id.number)));
        }
        let unbooked = Ask { heeds_bookings: false, ..ask };
        match self.fit(unbooked, Level::Hard, has_booking) {
            Err(Misfit::Nodes) => self.obstacle(unbooked, || self.cluster.open_hosts()),
            Err(Misfit::Limit(reason)) => Some(reason),
            Err(Misfit::Starves(other)) => Some(self.kept_for(other)),
            Ok(_) => self.booking_in_the_way(unbooked, ticket),
        }
    }

    fn is_outranked(&self, job: &Job, ticket: Ticket, now: Timestamp) -> bool {
        let is_above = |lowest| lowest > self.priority_of(job, ticket, now);
        job.terms.is_preemptor
            && self.preemptions.preemptee_cores > 0
            && self.may_fit(job)
            && self.preemptions.lowest_priority.is_some_and(is_above)
    }

    /// The rule that keeps a job off these hosts; `None` if it fits, or lacks only free cores.
    pub(super) fn obstacle<'a, Hosts: Iterator<Item = &'a Host>>(
        &'a self,
        ask: Ask,
        hosts: impl Fn() -> Hosts,
    ) -> Option<Reason> {
        let Job { terms, request, .. } = ask.job;
        let policy = &self.cluster.policy;
        if let Some(name) = self.cluster.floating.lacking(&terms.floating, ask) {
            return Some(Reason::ResourceBusy(name.clone()));
        }
        let fits_within = |is_within: &dyn Fn(&Host) -> bool| {
            let offers = hosts().filter(|host| is_within(host)).map(|host| host.offer(ask, policy));
            place_lazily(request, offers).is_some()
        };
        if terms.zones.iter().any(|zone| fits_within(&|host| host.is_in(zone))) {
            return None;
        }
        if fits_within(&|_| true) {
            let has_sets = terms.zones.iter().all(|zone| !zone.features.is_empty());
            return Some(Reason::NodeRule(if has_sets { "NODESETPOLICY" } else { "PARTITION" }));
        }
        let suited = hosts().filter(|h| usable_cores(request, &h.offering(h.node.capacity)) > 0);
        suited.filter_map(|host| host.room(ask, policy).1).next().map(|cut| cut.reason(terms))
    }

    /// For a job that could start but for the bookings.
    fn booking_in_the_way(&self, ask: Ask, ticket: Ticket) -> Option<Reason> {
        let Job { terms, request, .. } = ask.job;
        let is_wanted =
            |host: &Host| usable_cores(request, &host.offer(ask, &self.cluster.policy)) > 0;
        let competes = |other: &Job, shares: &[Share]| {
            let nodes = shares.iter().map(|share| share.node);
            let resources = &other.terms.floating;
            nodes.filter_map(|node| self.cluster.hosts.get(&node)).any(is_wanted)
                || terms.floating.iter().any(|(name, _)| resources.iter().any(|(n, _)| n == name))
        };
        let found = self.cluster.kept().find(|&(id, other, shares, window)| {
            id != ticket.id && window.overlap(ask.window).is_some() && competes(other, shares)
        });
        found.map(|(id, ..)| self.kept_for(id))
    }
}
