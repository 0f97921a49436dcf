//! How many blocked jobs may still be booked: RESERVATIONDEPTH, for each bucket of QOS.

use crate::{
    Flag, Policy,
    policy::{BackfillChoice, Style, Tenure},
    queue::SHORT_WALLTIME,
    terms::Job,
};

pub(super) struct Allowance {
    buckets: Vec<u32>,
    others: u32,
    /// The balanced policy leaves longer jobs to its promise.
    short_only: bool,
    /// Whether it makes a difference to the jobs behind that a job without a booking is blocked.
    order_matters: bool,
}

impl Allowance {
    pub fn new(policy: &Policy) -> Self {
        let bookings = &policy.bookings;
        let depth = |depth| if bookings.tenure == Tenure::Never { 0 } else { depth };
        let short_only = policy.style == Style::Balanced;
        Self {
            buckets: bookings.buckets.values().map(|b| depth(b.depth.unwrap_or(1))).collect(),
            others: depth(bookings.depth),
            short_only,
            order_matters: !short_only || policy.backfill.choice != BackfillChoice::FirstFit,
        }
    }

    pub fn has_room(&self, job: &Job) -> bool {
        let terms = &job.terms;
        let left = terms.bucket.and_then(|bucket| self.buckets.get(bucket)).unwrap_or(&self.others);
        let is_too_long =
            self.short_only && job.request.walltime.is_some_and(|w| w > SHORT_WALLTIME);
        terms.has(Flag::ReserveAlways)
            || (*left > 0 && !is_too_long && !terms.has(Flag::NoReservation))
    }

    pub fn may_block_others(&self, job: &Job) -> bool {
        self.order_matters || self.has_room(job)
    }

    pub fn take(&mut self, job: &Job) -> bool {
        let has_room = self.has_room(job);
        if has_room && !job.terms.has(Flag::ReserveAlways) {
            let bucket = job.terms.bucket.and_then(|bucket| self.buckets.get_mut(bucket));
            *bucket.unwrap_or(&mut self.others) -= 1;
        }
        has_room
    }
}
