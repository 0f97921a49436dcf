//! How much of one thing is claimed, over time. It knows no policy.

use torsion_proto::Timestamp;

use crate::{Amount, time::Window};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Tenancy {
    Running,
    /// It has lent its cores and keeps the rest.
    Suspended,
    /// A victim in a trial. It holds nothing, but the node's measured load still includes it.
    Gone,
    Booked,
    /// As `Booked`, for a job that comes before every booking.
    Kept,
    /// The cores that a suspended job will take back.
    Resuming,
}

impl Tenancy {
    pub fn is_future(self) -> bool {
        matches!(self, Self::Booked | Self::Kept | Self::Resuming)
    }

    /// Whether the job's cores are in use, or will be.
    pub fn has_cores(self) -> bool {
        !matches!(self, Self::Suspended | Self::Gone)
    }

    /// Whether it counts for memory, GPUs and generic resources.
    pub fn has_rest(self) -> bool {
        !matches!(self, Self::Resuming | Self::Gone)
    }
}

/// Running jobs only ever free what they hold, so within any window their peak is at its start.
/// Keeping them apart from bookings makes a query cost a search, however many jobs run.
#[derive(Debug, Clone, Default)]
pub(crate) struct Timeline {
    running: Steps,
    booked: Steps,
}

impl Timeline {
    pub fn change(&mut self, tenancy: Tenancy, window: Window, by: impl Fn(Amount) -> Amount) {
        match tenancy.is_future() {
            false => self.running.change(Timestamp::MIN, window.end, by),
            true => self.booked.change(window.start, window.end, by),
        }
    }

    pub fn in_use(&self) -> Amount {
        self.running.0.first().map(|&(_, amount)| amount).unwrap_or_default()
    }

    /// The most that is claimed at any moment of the window. A job past its walltime holds what
    /// it has now, and is expected to be gone a second later.
    pub fn peak(&self, window: Window, now: Timestamp) -> Amount {
        let running = |time| if time <= now { self.in_use() } else { self.running.at(time) };
        let first = running(window.start).plus(self.booked.at(window.start));
        let later = self.booked.after(window.start).iter().take_while(|(t, _)| *t < window.end);
        later.fold(first, |peak, &(time, booked)| peak.most(running(time).plus(booked)))
    }

    /// The first time from `from` on at which the running jobs hold no more cores than this.
    pub fn first_within(&self, cores: u32, from: Timestamp) -> Timestamp {
        let first = self.running.0.iter().find(|(_, amount)| amount.cores <= cores);
        first.map_or(from, |&(time, _)| time.max(from))
    }

    pub fn next_change(&self, after: Timestamp) -> Option<Timestamp> {
        let next = |steps: &Steps| steps.after(after).first().map(|&(time, _)| time);
        next(&self.running).into_iter().chain(next(&self.booked)).min()
    }
}

/// Each amount holds from its time to the next. Neighbours differ, and before the first it is zero.
#[derive(Debug, Clone, Default)]
struct Steps(Vec<(Timestamp, Amount)>);

impl Steps {
    fn count_until(&self, time: Timestamp) -> usize {
        self.0.partition_point(|&(from, _)| from <= time)
    }

    fn before(&self, index: usize) -> Amount {
        index.checked_sub(1).map(|previous| self.0[previous].1).unwrap_or_default()
    }

    fn at(&self, time: Timestamp) -> Amount {
        self.before(self.count_until(time))
    }

    fn after(&self, time: Timestamp) -> &[(Timestamp, Amount)] {
        &self.0[self.count_until(time)..]
    }

    fn change(&mut self, start: Timestamp, end: Timestamp, by: impl Fn(Amount) -> Amount) {
        if start >= end {
            return;
        }
        let (first, last) = (self.split(start), self.split(end));
        self.0[first..last].iter_mut().for_each(|(_, amount)| *amount = by(*amount));
        for index in [last, first] {
            if self.0[index].1 == self.before(index) {
                self.0.remove(index);
            }
        }
    }

    /// The index of a step that starts at `time`, which is made if there is none.
    fn split(&mut self, time: Timestamp) -> usize {
        self.0.binary_search_by_key(&time, |&(from, _)| from).unwrap_or_else(|index| {
            self.0.insert(index, (time, self.before(index)));
            index
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_peak_is_that_of_adding_up_every_second() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut timeline, mut claims) = (Timeline::default(), Vec::new());
        for _ in 0..2000 {
            let window = Window::of(random.i64(..30).rem_euclid(30), Some(random.u64(1..20)));
            let at = |time| {
                let held = claims.iter().filter(|(tenancy, window, _): &&(_, Window, Amount)| {
                    time < window.end && (*tenancy == Tenancy::Running || window.start <= time)
                });
                held.map(|(_, _, amount)| amount.cores).sum::<u32>()
            };
            let expected = (window.start..window.end).map(at).max();
            assert_eq!(Some(timeline.peak(window, 0).cores), expected);
            if claims.len() > random.usize(..12) {
                let (tenancy, window, amount) = claims.swap_remove(random.usize(..claims.len()));
                timeline.change(tenancy, window, |held| held.minus(amount));
            } else {
                let tenancy = if random.bool() { Tenancy::Running } else { Tenancy::Booked };
                let amount = Amount::of_cores(random.u32(1..4));
                timeline.change(tenancy, window, |held| held.plus(amount));
                claims.push((tenancy, window, amount));
            }
        }
    }
}
