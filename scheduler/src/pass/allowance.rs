//! How many blocked jobs may still be booked: RESERVATIONDEPTH, for each bucket of QOS.

use crate::{
    Flag, Policy,
    policy::{Style, Tenure},
    queue::SHORT_WALLTIME,
    terms::{Job, Terms},
    time::UNLIMITED,
};

pub(super) struct Allowance {
    buckets: Vec<u32>,
    others: u32,
    /// The balanced policy leaves longer jobs to its promise.
    short_only: bool,
}

impl Allowance {
    pub fn new(policy: &Policy) -> Self {
        let bookings = &policy.bookings;
        let depth = |depth| if bookings.tenure == Tenure::Never { 0 } else { depth };
        Self {
            buckets: bookings.buckets.values().map(|b| depth(b.depth.unwrap_or(1))).collect(),
            others: depth(bookings.depth),
            short_only: policy.style == Style::Balanced,
        }
    }

    pub fn has_room(&self, job: &Job) -> bool {
        self.has_room_for(&job.terms) && self.suits(&job.terms, job.window(0).seconds())
    }

    /// For those of an owner's jobs whose length it `suits`.
    pub fn has_room_for(&self, terms: &Terms) -> bool {
        let left = terms.bucket.and_then(|bucket| self.buckets.get(bucket)).unwrap_or(&self.others);
        terms.has(Flag::ReserveAlways) || (*left > 0 && !terms.has(Flag::NoReservation))
    }

    pub fn suits(&self, terms: &Terms, seconds: u64) -> bool {
        let is_long = seconds > SHORT_WALLTIME && seconds < UNLIMITED;
        !(self.short_only && is_long) || terms.has(Flag::ReserveAlways)
    }

    pub fn is_spent(&self) -> bool {
        self.others == 0 && self.buckets.iter().all(|&left| left == 0)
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
