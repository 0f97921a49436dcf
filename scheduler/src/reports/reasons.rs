//! Finds out what stops a job. A pass only needs to know that something does.

use std::{
    hash::Hash,
    sync::{Mutex, PoisonError},
};

use rustc_hash::FxHashMap;
use torsion_proto::{JobId, JobNumber, Timestamp, resources::Request};

use crate::{
    Reason, Scheduler, Share,
    cluster::{Ask, Host},
    pass::Misfit,
    placement::{place_lazily, usable_cores},
    policy::Level,
    queue::{LineId, Ticket, digest_of_needs},
    terms::Job,
};

/// A listing asks about thousands of jobs that are alike, and each answer takes a look at the nodes.
#[derive(Debug, Default)]
pub(crate) struct Explained {
    /// By request, less its walltime.
    shortfalls: Memo<u64>,
    obstacles: Memo<Job>,
}

/// The cluster's layout and count of changes, and the time.
type Moment = (u64, u64, Timestamp);

/// Holds the answers of one moment.
#[derive(Debug)]
struct Memo<K>(Mutex<(Moment, FxHashMap<K, Option<Reason>>)>);

impl<K> Default for Memo<K> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Eq + Hash> Memo<K> {
    fn recall(
        &self,
        moment: Moment,
        key: K,
        find: impl FnOnce() -> Option<Reason>,
    ) -> Option<Reason> {
        let (made, answers) = &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if std::mem::replace(made, moment) != moment {
            *answers = FxHashMap::default();
        }
        answers.entry(key).or_insert_with(find).clone()
    }
}

impl Scheduler {
    /// Why a candidate has not started; `None` if it is no candidate, or nothing stops it.
    pub fn why_waiting(&self, number: JobNumber, now: Timestamp) -> Option<Reason> {
        if let Some((id, _)) = self.preemptions.pending_of(number).next() {
            return self.why_awaited(id);
        }
        let (line, ticket) = self.waiting.find_first(number)?;
        let job = self.waiting.job(line);
        let blocked = self.check_eligible(job, ticket, Level::Hard, now).err();
        blocked.or_else(|| self.why_no_place(line, ticket, now))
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
    pub(super) fn why_no_place(
        &self,
        line: LineId,
        ticket: Ticket,
        now: Timestamp,
    ) -> Option<Reason> {
        let job = self.waiting.job(line);
        let find = || self.find_obstacle(line, ticket, now);
        let is_kept = || self.cluster.kept().any(|(id, ..)| id == ticket.id);
        match job.terms.is_preemptor || is_kept() {
            true => find(),
            false => self.explained.obstacles.recall(self.moment(now), job.clone(), find),
        }
    }

    fn moment(&self, now: Timestamp) -> Moment {
        (self.cluster.layout, self.cluster.changes, now)
    }

    /// Why the request does not fit on what no job is using, if it does not.
    fn why_no_room(&self, request: &Request, now: Timestamp) -> Option<Reason> {
        self.explained.shortfalls.recall(self.moment(now), digest_of_needs(request), || {
            let has_room = self.cluster.has_room(request);
            let shortfall = (!has_room).then(|| self.place_now(request, &[]).err())??;
            let unavailable =
                self.could_place_on_available(request).map_err(Reason::NodesUnavailable);
            Some(unavailable.err().unwrap_or(Reason::Busy(shortfall)))
        })
    }

    fn find_obstacle(&self, line: LineId, ticket: Ticket, now: Timestamp) -> Option<Reason> {
        let job = self.waiting.job(line);
        if self.known_feasibility(line) != Some(true)
            && let Some(rule) = self.cluster.standing_without_gap(job, now)
        {
            return Some(Reason::NoGap(rule.into()));
        }
        let wishes = &job.terms.wishes;
        if wishes.needs_checkpoints
            && self.cluster.available_hosts().all(|h| job.misses_checkpoints_on(&h.node))
        {
            return Some(Reason::NoCheckpointsAnywhere);
        }
        if wishes.restart.is_some() {
            return Some(Reason::AwayFromImage);
        }
        match self.why_no_room(&job.request, now) {
            Some(Reason::Busy(_)) if self.is_outranked(job, ticket, now) => {
                return Some(Reason::Outranked);
            }
            Some(reason) => return Some(reason),
            None => {}
        }
        let (ask, has_booking) =
            (Ask::new(job, now, now), self.cluster.booking(ticket.id).is_some());
        if self.fit(ask, Level::Hard, has_booking).is_ok() {
            let has_depth = self.site.policy.backfill.depth > 0;
            let ban = self.backfill_ban(&job.terms, job.cores, self.chunk_end(now));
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
