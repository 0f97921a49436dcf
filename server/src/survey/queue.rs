//! The whole queue, or a part of it.

use std::{cell::Cell, collections::BTreeMap};

use itertools::Itertools;
use serde::{Serialize, Serializer};
use torsion_proto::{
    Indices, JobId, JobName, JobNumber, Timestamp,
    wire::batch::{Inquiry, inquiry::Subject},
};
use torsion_scheduler::{Name, Scheduler, nominal_walltime};

use super::{
    Scope, Survey, encode,
    roll::{Choice, Roll},
};
use crate::answers::{self, Backlog, JobState, Occupancy};

/// The server's facts on the jobs, and the scheduler that puts them in order.
struct Listing {
    subject: Subject,
    roll: Roll,
    scheduler: Scheduler,
    now: Timestamp,
}

impl Scope<'_> {
    pub(super) fn queue(&self, inquiry: &Inquiry) -> Survey {
        let (subject, now, cluster) = (inquiry.subject(), self.now, self.occupancy());
        let user = inquiry.applicant.as_ref().and_then(|applicant| applicant.user.as_deref());
        let choice = Choice {
            owners: self.only_owner().into_iter().chain(user.map(Name::from)).collect(),
            number: JobName::parse(&inquiry.name).map(|(name, _)| name.number()),
            running: !matches!(subject, Subject::Eligible | Subject::Blocked),
            waiting: subject != Subject::Running,
        };
        let scheduler = self.state.scheduler.clone();
        let answer = move |roll| {
            let listing = Listing { subject, roll, scheduler, now };
            Survey::Copied(Box::new(move || listing.encode(cluster)))
        };
        Roll::new(choice, now).call(self.state, Box::new(answer))
    }

    fn occupancy(&self) -> Occupancy {
        let mut sum = Occupancy::default();
        for entry in self.state.nodes.iter() {
            let is_active = !entry.jobs.is_empty();
            if is_active || (entry.is_up() && !entry.node.is_offline()) {
                sum.nodes += 1;
                sum.active_nodes += u64::from(is_active);
                sum.procs += u64::from(entry.node.slots());
                sum.active_procs += entry.used_slots.len();
            }
        }
        sum
    }
}

/// A row, and how many jobs it stands for.
type Row = (answers::Job, u64);

impl Listing {
    fn encode(mut self, cluster: Occupancy) -> Result<Vec<u8>, torsion_proto::Refusal> {
        let (subject, now) = (self.subject, self.now);
        let running = std::mem::take(&mut self.roll.runs);
        let waiting = self.roll.choice.waiting.then(|| self.waiting()).into_iter().flatten();
        let rows = self.running(running).chain(waiting).filter(|(job, _)| match subject {
            Subject::Eligible => job.blocked.is_none(),
            Subject::Blocked => job.blocked.is_some(),
            _ => true,
        });
        if subject == Subject::Backlog {
            return encode(&rows.fold(Backlog { now, cluster, ..Backlog::default() }, add));
        }
        let jobs = OneByOne(Cell::new(Some(rows.map(|(job, _)| job))));
        encode(&answers::Queue { now, cluster, jobs })
    }

    /// By their ends.
    fn running(&self, runs: Vec<(usize, u32, answers::Run)>) -> impl Iterator<Item = Row> {
        let rows = runs.into_iter().map(|(place, member, run)| {
            let facts = &self.roll.jobs[place];
            let mut row = facts.run_row(member, run);
            let known = self.scheduler.running_job(facts.id(member));
            let end = known.and_then(|known| {
                row.qos = known.qos;
                known.end
            });
            (end.unwrap_or(Timestamp::MAX), row)
        });
        rows.sorted_by_cached_key(|&(end, _)| end).map(|(_, row)| (row, 1))
    }

    /// The scheduler's jobs in its order, and then the others.
    fn waiting(&self) -> impl Iterator<Item = Row> {
        let Self { subject, roll: Roll { jobs, choice, .. }, scheduler, now } = self;
        let mut booked = BTreeMap::<JobNumber, Indices>::new();
        for JobId { number, index } in scheduler.outlook(*now).bookings().iter().map(|b| b.job) {
            booked.entry(number).or_default().add(&Indices::one(index.unwrap_or(0)));
        }
        let ranked =
            scheduler.waiting_among(|number, who| choice.includes(number, &who.user), *now);
        let ranked = ranked.filter_map(move |waiting| {
            let facts = &jobs[jobs.binary_search_by_key(&waiting.number, |job| job.number).ok()?];
            let members = facts.list(waiting.members.clone().unwrap_or_else(|| Indices::one(0)));
            let booked = booked.get(&waiting.number).cloned().unwrap_or_default();
            let groups = [(&members & &booked, true), (&members - &booked, false)];
            let groups = groups.into_iter().filter(|(members, _)| !members.is_empty());
            Some(groups.map(move |(members, has_reservation)| {
                let with_parts = *subject == Subject::Priorities;
                let priority_parts =
                    with_parts.then(|| scheduler.priority(waiting.number, *now)).flatten();
                let row = facts.waiting_row(&members, &waiting);
                (answers::Job { has_reservation, priority_parts, ..row }, members.len())
            }))
        });
        let others = jobs.iter().flat_map(|facts| {
            // These became free to start after the scheduler was copied.
            let late = Some(facts.list(facts.pending.clone())).filter(|late| !late.is_empty());
            let late = late.map(|members| (facts.row(&members, JobState::Idle), members.len()));
            let stalled = facts.stalled.iter();
            let stalled =
                stalled.map(|(members, why)| (facts.stalled_row(members, why), members.len()));
            late.into_iter().chain(stalled)
        });
        ranked.flatten().chain(others)
    }
}

fn add(mut sum: Backlog, (job, count): Row) -> Backlog {
    match (&job.run, &job.blocked) {
        (Some(_), _) => sum.active_jobs += count,
        (None, Some(_)) => sum.blocked_jobs += count,
        (None, None) => {
            let seconds = nominal_walltime(job.walltime) as f64;
            sum.eligible_jobs += count;
            sum.backlog_proc_hours += count as f64 * job.procs as f64 * seconds / 3600.0;
        }
    }
    sum
}

/// A list that is never in memory but as JSON.
struct OneByOne<I>(Cell<Option<I>>);

impl<I: Iterator<Item: Serialize>> Serialize for OneByOne<I> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.take().into_iter().flatten())
    }
}
