//! Who has cores from when to when, as `showres` would tell the caller, in an answer whose size
//! does not grow with the cluster.

use std::{cmp::Reverse, collections::BTreeMap};

use serde::{Deserialize, Serialize};
use torsion_proto::{JobId, Timestamp};
use torsion_scheduler::{Name, reports::WaitingJob};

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
    /// Copies what it needs of `owner`'s jobs, or of everyone's; the rest is done by the closure.
    pub(crate) fn of(
        state: &State,
        owner: Option<Name>,
        now: Timestamp,
    ) -> impl FnOnce() -> Self + use<> {
        let running = state.parts.keys().filter_map(|&id| running_bar(state, id, &owner, now));
        let mut running: Vec<_> = running.collect();
        let reserved = state.scheduler.reservations().map(|one| {
            let shares = reservation_row(state, one).nodes;
            let (cores, nodes) = (shares.iter().map(|share| share.procs).sum(), shares.len());
            Bar { name: one.name.clone(), start: one.start, end: one.end, cores, nodes }
        });
        let (mut reserved, scheduler): (Vec<_>, _) = (reserved.collect(), state.scheduler.clone());
        move || {
            let next = if owner.is_none() { scheduler.waiting_jobs(now) } else { Vec::new() };
            let next = next
                .into_iter()
                .take(LOOKED_AT)
                .filter(|job| job.blocked.is_none())
                .take(NEXT_IN_LINE)
                .map(|WaitingJob { number, members, .. }| {
                    JobId { number, index: members.and_then(|members| members.first()) }.to_string()
                });
            let bookings = scheduler.outlook(now).bookings().into_iter();
            let seen = bookings.filter(|one| owner.as_ref().is_none_or(|own| one.user == *own));
            let planned = seen.filter_map(|one| {
                let cores = one.shares.iter().map(|share| u64::from(share.amount.cores)).sum();
                let nodes = one.shares.len();
                Some(Bar { name: one.job, start: one.start?, end: one.end, cores, nodes })
            });
            running.sort_unstable_by_key(|bar| (Reverse(bar.cores), bar.name));
            reserved.sort_by_key(|bar| bar.start);
            Self {
                now,
                running: Layer::of(running, now),
                planned: Layer::of(planned.collect(), now),
                reserved: Layer::of(reserved, now),
                next_in_line: next.collect(),
                is_partial: owner.is_some(),
            }
        }
    }
}

/// A suspended job has none: it works on no core, and its comeback is among the bookings.
fn running_bar(
    state: &State,
    id: JobId,
    owner: &Option<Name>,
    now: Timestamp,
) -> Option<Bar<JobId>> {
    let (entry, run) = state.run_of(id).filter(|(_, run)| !run.is_suspended())?;
    let job = entry.job_of(run.member());
    if owner.as_ref().is_some_and(|owner| job.who().user != *owner) {
        return None;
    }
    let end = |limit| run.origin_of_time(now).saturating_add_unsigned(run.part_of(limit));
    let (end, cores) = (job.needs.request.walltime.map(end), run.slot_count());
    Some(Bar { name: id, start: run.started, end, cores, nodes: run.shares.len() })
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
