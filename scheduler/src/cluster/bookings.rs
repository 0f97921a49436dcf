//! Time that is kept for a waiting job.

use torsion_proto::{JobId, Timestamp};

use super::{Ask, Cluster, Tenancy};
use crate::{Placement, Share, placement::usable_cores, terms::Job, time::Window};

#[derive(Debug, Clone)]
pub(crate) struct Booking {
    pub id: JobId,
    pub job: Job,
    pub window: Window,
    pub placement: Placement,
    /// It stays until the job starts. The others are given out afresh in each pass.
    pub firm: bool,
}

impl Cluster {
    /// Books the earliest start from `from` on. Where that is no gain on the `previous` booking,
    /// the job stays on the same nodes, so that the bookings behind it still fit.
    pub fn book(
        &mut self,
        (id, job): (JobId, &Job),
        firm: bool,
        from: Timestamp,
        now: Timestamp,
        previous: Option<Booking>,
    ) {
        let previous = previous.filter(|old| old.window.start > now && self.still_fits(old, now));
        let before = previous.as_ref().map_or(Timestamp::MAX, |old| old.window.start);
        let sooner = self.earliest(&job.on_at_most(job.cores), from..before, now);
        let sooner = sooner.map(|(start, placement)| Booking {
            id,
            job: job.clone(),
            window: job.window(start),
            placement,
            firm,
        });
        if let Some(booking) = sooner.or(previous) {
            self.hold(Booking { firm, ..booking });
        }
    }

    pub fn hold(&mut self, booking: Booking) {
        let Booking { id, job, window, placement, .. } = &booking;
        self.seat(*id, &job.terms, placement.shares(), Tenancy::Booked, *window);
        self.bookings.push(booking);
    }

    pub fn lift(&mut self, is_lifted: impl Fn(&Booking) -> bool) -> Vec<Booking> {
        let lifted: Vec<_> = self.bookings.extract_if(.., |booking| is_lifted(booking)).collect();
        for Booking { id, job, window, placement, .. } in &lifted {
            self.unseat(*id, &job.terms, placement.shares(), Tenancy::Booked, *window);
        }
        lifted
    }

    pub fn lift_one(&mut self, id: JobId) -> Option<Booking> {
        self.lift(|booking| booking.id == id).pop()
    }

    pub fn booking(&self, id: JobId) -> Option<&Booking> {
        self.bookings.iter().find(|booking| booking.id == id)
    }

    /// Every comeback and booking.
    pub fn kept(&self) -> impl Iterator<Item = (JobId, &Job, &[Share], Window)> {
        let comebacks = self.comebacks.iter().map(|c| (c.id, &c.job, &*c.shares, c.window));
        comebacks
            .chain(self.bookings.iter().map(|b| (b.id, &b.job, b.placement.shares(), b.window)))
    }

    fn still_fits(&self, Booking { job, window, placement, .. }: &Booking, now: Timestamp) -> bool {
        let ask = Ask::new(job, window.start, now);
        self.floating.lacking(&job.terms.floating, ask).is_none()
            && placement.shares().iter().all(|share| {
                let host = self.hosts.get(&share.node).filter(|host| host.node.available);
                host.is_some_and(|host| {
                    let offer = host.offer(ask, &self.policy);
                    offer.free.covers(share.amount) && usable_cores(&job.request, &offer) > 0
                })
            })
    }
}
