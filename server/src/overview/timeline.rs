//! Who has cores from when to when, as `showres` would tell the caller, in an answer whose size
//! does not grow with the cluster.

use std::{cmp::Reverse, collections::BTreeMap};

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use torsion_proto::{JobId, Timestamp};
use torsion_scheduler::{Name, Scheduler, Share, reports::WaitingJob};

use crate::{state::State, survey::reservation_row};

const MOST_BARS: usize = 40;
const NEXT_IN_LINE: usize = 20;
/// How far down the queue to look for those, past jobs that a limit blocks.
const LOOKED_AT: usize = 1000;
/// A time is rounded by no more than this fraction of its distance from now.
const STEPS: i64 = 128;

#[derive(Debug, Serialize, Deserialize)]
pub struct Timeline {
    pub now: Timestamp,
    /// Other users' jobs are left out.
    pub is_partial: bool,
    /// Its bars are the widest jobs.
    pub running: Layer,
    /// The bars of these two are the earliest.
    pub planned: Layer,
    pub reserved: Layer,
    /// The ids of the first eligible jobs in the queue, for a caller who sees all.
    pub next_in_line: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Layer {
    pub bars: Vec<Bar>,
    /// Those without a bar too, here and in `cores`.
    pub count: usize,
    /// The cores held from each of these times until the next.
    pub cores: Vec<(Timestamp, u64)>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Bar<Label = String> {
    /// A job's id, or a reservation's name.
    pub name: Label,
    pub start: Timestamp,
    /// Not set if it has no limit.
    pub end: Option<Timestamp>,
    pub cores: u64,
    pub nodes: usize,
}

impl Timeline {
    /// Of `owner`'s jobs, or of everyone's. The closure does the work, on a copy of the scheduler.
    pub(crate) fn of(
        state: &State,
        owner: Option<Name>,
        now: Timestamp,
    ) -> impl FnOnce() -> Self + use<> {
        let reserved = state.scheduler.reservations().map(|one| {
            let shares = reservation_row(state, one).nodes;
            let (cores, nodes) = (shares.iter().map(|share| share.procs).sum(), shares.len());
            Bar { name: one.name.clone(), start: one.start, end: one.end, cores, nodes }
        });
        let (reserved, scheduler) =
            (reserved.sorted_by_key(|bar| bar.start), state.scheduler.clone());
        move || {
            let is_seen = |user: &Name| owner.as_ref().is_none_or(|owner| user == owner);
            // A suspended job works on no core, and its comeback is among the bookings.
            let running = (scheduler.running_jobs())
                .filter(|one| is_seen(&one.user) && one.suspension.is_none())
                .map(|one| Bar::of(one.job, one.start, one.end, &one.shares))
                .sorted_unstable_by_key(|bar| (Reverse(bar.cores), bar.name));
            let planned = (scheduler.outlook(now).bookings().into_iter())
                .filter(|one| is_seen(&one.user))
                .filter_map(|one| Some(Bar::of(one.job, one.start?, one.end, &one.shares)));
            Self {
                now,
                is_partial: owner.is_some(),
                running: Layer::of(running.collect(), now),
                planned: Layer::of(planned.collect(), now),
                reserved: Layer::of(reserved.collect(), now),
                next_in_line: if owner.is_none() {
                    next_in_line(&scheduler, now)
                } else {
                    Vec::new()
                },
            }
        }
    }
}

fn next_in_line(scheduler: &Scheduler, now: Timestamp) -> Vec<String> {
    let first = scheduler.first_waiting(now, LOOKED_AT).into_iter();
    let id = |WaitingJob { number, members, .. }| {
        JobId { number, index: members.and_then(|members| members.first()) }.to_string()
    };
    first.filter(|job| job.blocked.is_none()).take(NEXT_IN_LINE).map(id).collect()
}

impl Bar<JobId> {
    fn of(name: JobId, start: Timestamp, end: Option<Timestamp>, shares: &[Share]) -> Self {
        let cores = shares.iter().map(|share| u64::from(share.amount.cores)).sum();
        Self { name, start, end, cores, nodes: shares.len() }
    }
}

impl Layer {
    fn of(all: Vec<Bar<impl ToString>>, now: Timestamp) -> Self {
        let mut changes = BTreeMap::<Timestamp, i64>::new();
        for bar in &all {
            *changes.entry(rounded(bar.start, now)).or_default() += bar.cores as i64;
            // One that has outlived its limit still holds its cores.
            if let Some(end) = bar.end {
                *changes.entry(rounded(end.max(now + 1), now)).or_default() -= bar.cores as i64;
            }
        }
        let cores = changes.into_iter().scan(0, |held, (time, change)| {
            *held += change;
            Some((time, (*held).max(0) as u64))
        });
        let count = all.len();
        let bars = all.into_iter().take(MOST_BARS).map(|Bar { name, start, end, cores, nodes }| {
            Bar { name: name.to_string(), start, end, cores, nodes }
        });
        Self { bars: bars.collect(), count, cores: cores.collect() }
    }
}

/// The further off, the coarser, so that any number of times come to a few thousand at most.
fn rounded(time: Timestamp, now: Timestamp) -> Timestamp {
    let ahead = time.saturating_sub(now).max(0);
    now + ahead - ahead % (1 << (ahead / STEPS).max(1).ilog2())
}

#[test]
fn a_layer_of_any_size_is_small_and_counts_every_core() {
    let now = 1_000_000;
    let bar = |name| Bar { name, start: now - 5, end: Some(now + name), cores: 2, nodes: 1 };
    let Layer { bars, count, cores } = Layer::of((-9..=200_000).map(bar).collect(), now);
    assert_eq!((bars.len(), count), (MOST_BARS, 200_010));
    assert!(cores.len() < 2000, "{}", cores.len());
    assert_eq!((cores[0], cores[cores.len() - 1].1), ((now, 400_020), 0));
    for (time, held) in cores.into_iter().skip(1) {
        let exact = 2 * (200_000 - (time - now));
        assert!((0..=2 * (time - now) / STEPS).contains(&(exact - held as i64)), "at {time}");
    }
}
