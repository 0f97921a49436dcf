//! Which lines of a shelf are worth a turn. It leaves out only those whose turn would change
//! nothing, so a pass decides as if it had tried every line.

use rustc_hash::FxHashMap;

use super::{
    Pass, Step,
    shortage::{Shortage, Shortages, rule_out},
};
use crate::{
    cluster::{Ask, Footing},
    queue::{Demand, LineId, Shelf, Slots},
    terms::Job,
    time::elapsed,
};

#[derive(Default)]
pub(super) struct Sieve {
    /// Of what no job is using.
    unused: Shortages,
    /// Of what the bookings and the policy leave to jobs of one footing, or to any.
    offered: FxHashMap<Option<Footing>, Shortages>,
    /// The cluster's count when `offered` began: it holds until anything is given back.
    releases: u64,
}

impl Pass<'_> {
    pub(super) fn sift(&self, shelf: &Shelf, slots: Slots) -> Slots {
        let (scheduler, is_in_order) = (&*self.scheduler, self.step == Step::InOrder);
        let promised = self.elders.promised_line().filter(|&line| {
            let job = scheduler.waiting.job(line);
            let is_in_play = || {
                scheduler.site.order_matters
                    || self.allowance.has_room(job)
                    || scheduler.may_fit(job)
            };
            line.shelf == shelf.id && is_in_order && is_in_play()
        });
        let promised = promised.map_or(0, LineId::bit) & slots;
        let mut slots = slots & scheduler.idle.open_lines(shelf);
        // Until a job is blocked, any might be the first.
        if slots != 0 && !(is_in_order && scheduler.site.order_matters && !self.has_blocked) {
            slots = self.bookable_or_startable(shelf, slots);
        }
        if slots != 0
            && let Err(reason) = scheduler.check_shelf(shelf, self.level, self.now)
        {
            self.refusals.add(&shelf.terms, &reason);
            return promised;
        }
        promised | scheduler.without_hopeless(shelf, slots)
    }

    fn bookable_or_startable(&self, shelf: &Shelf, slots: Slots) -> Slots {
        let (scheduler, terms, bounds) = (&*self.scheduler, &*shelf.terms, &shelf.bounds);
        let is_bookable = |seconds| self.allowance.suits(terms, seconds);
        let has_allowance = self.allowance.has_room_for(terms)
            && (is_bookable(bounds.least.seconds) || is_bookable(bounds.most.seconds));
        let is_in_order = self.step == Step::InOrder;
        let has_turn = |is_bookable| self.must_backfill_as(terms, is_bookable) != is_in_order;
        let (if_bookable, if_not) = (has_allowance && has_turn(true), has_turn(false));
        let wants_booking = if_bookable && is_in_order;
        if !(wants_booking || ((if_bookable || if_not) && scheduler.any_may_fit(shelf))) {
            return 0;
        }
        let (reach, sources) = (scheduler.cores_within_reach(terms), self.shortages_for(shelf));
        let mut known: (Option<u64>, [&[Shortage]; 3]) = Default::default();
        let mut may_start = |demand: &Demand| {
            if known.0.replace(demand.family) != Some(demand.family) {
                known.1 =
                    sources.map(|all| all.map_or(&[][..], |all| all.of_family(demand.family)));
            }
            demand.all_cores() <= reach && !known.1.iter().any(|all| rule_out(all, demand))
        };
        if !wants_booking && !shelf.least_demands().any(&mut may_start) {
            return 0;
        }
        let minds_bans = self.may_ban && !is_in_order && terms.pinned().is_none();
        let is_banned = |demand: &Demand| {
            let cores = demand.all_cores().try_into().unwrap_or(u32::MAX);
            scheduler.backfill_ban(terms, cores, self.chunk_end).is_some()
        };
        shelf.select(slots, |demand| match has_allowance && is_bookable(demand.seconds) {
            true if wants_booking => true,
            is_bookable => {
                (if is_bookable { if_bookable } else { if_not })
                    && may_start(demand)
                    && (!minds_bans || is_banned(demand) == (self.step == Step::Banned))
            }
        })
    }

    fn shortages_for(&self, shelf: &Shelf) -> [Option<&Shortages>; 3] {
        let Sieve { unused, offered, .. } = &self.sieve;
        if shelf.terms.is_preemptor || !self.has_blocked {
            [None; 3]
        } else if self.sifts_by_offers() {
            let footing = self.scheduler.cluster.footing(&shelf.terms);
            [offered.get(&None), offered.get(&Some(footing)), Some(unused)]
        } else {
            [None, None, Some(unused)]
        }
    }

    /// Not while a booking is put off, because the next job that has room is what brings it about.
    pub(super) fn sifts_by_offers(&self) -> bool {
        !self.sieve.offered.is_empty()
            && self.sieve.releases == self.scheduler.cluster.releases
            && matches!(self.step, Step::InOrder | Step::Backfill)
            && self.is_settled()
    }

    /// Whether the job fits on what no job is using.
    pub(super) fn has_room(&mut self, line: LineId) -> bool {
        let (scheduler, unused) = (&*self.scheduler, &mut self.sieve.unused);
        let (job, demand) = (scheduler.waiting.job(line), scheduler.waiting.demand(line));
        if !scheduler.may_fit(job) || rule_out(unused.of_family(demand.family), &demand) {
            return false;
        }
        let has_room = scheduler.cluster.has_room(&job.request);
        if !has_room {
            unused.note_failure(&job.request, 0, scheduler.cluster.unused_offers());
        }
        has_room
    }

    /// Whether an earlier failure shows that this job, which has no booking, would fail too.
    pub(super) fn is_ruled_out(&self, line: LineId) -> bool {
        let waiting = &self.scheduler.waiting;
        let (sources, demand) =
            (self.shortages_for(waiting.shelf(line.shelf)), waiting.demand(line));
        sources.iter().flatten().any(|all| rule_out(all.of_family(demand.family), &demand))
    }

    /// The nodes offered the job too little.
    pub(super) fn note_misfit(&mut self, job: &Job) {
        let (cluster, Job { terms, request, .. }) = (&self.scheduler.cluster, job);
        let is_cut_by_limits = !terms.rules.is_empty() && request.cores().most > job.cores;
        let is_particular = terms.wishes.needs_checkpoints || terms.wishes.restart.is_some();
        if is_cut_by_limits || is_particular || !self.is_settled() {
            return;
        }
        if std::mem::replace(&mut self.sieve.releases, cluster.releases) != cluster.releases {
            self.sieve.offered.clear();
        }
        let ask = Ask::new(job, self.now, self.now);
        let passed = cluster.narrowings(self.now).filter(|&time| time < ask.window.end).max();
        let seconds = passed.map_or(0, |time| elapsed(self.now, time) + 1);
        let offered = &mut self.sieve.offered;
        // Where each user has a footing of their own, this spares most of them a failure.
        let is_known = |all: &Shortages| all.has_supply(Demand::of(request).family, seconds);
        if cluster.minds_user(terms) && !offered.get(&None).is_some_and(is_known) {
            let offers = cluster.open_hosts().map(|host| host.offering(host.unclaimed(ask)));
            offered.entry(None).or_default().note_supply(request, seconds, offers);
        }
        let is_licensed = cluster.floating.lacking(&terms.floating, ask).is_none();
        let hosts = cluster.hosts_open_to(terms).filter(|host| host.is_in_any(&terms.zones));
        let offers = hosts.take_while(|_| is_licensed).map(|host| host.offer(ask, &cluster.policy));
        let own = offered.entry(Some(cluster.footing(terms))).or_default();
        own.note_failure(request, seconds, offers);
    }
}
