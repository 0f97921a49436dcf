//! `-W depend=`: making dependencies, and acting on them as their targets start and end.

use std::collections::{HashSet, VecDeque};

use torsion_proto::{
    Code, Indices, JobId, JobName, JobNumber, Refusal,
    attributes::{Access, Dependencies, Dependency, MOST_DEPENDENCIES, Side},
};

use super::{Caller, Lookups, Machine};
use crate::{
    model::{Job, Verdict, Wait, scope_of},
    state::{Entry, Write, all_of, members_of},
};

/// Dependencies that are settled in one go, so that a long chain or a wide fan holds up no one.
const MOST_AT_ONCE: usize = 200;

/// Members that have started or ended, and whose dependents are still to hear of it. It is not
/// stored: a new server finds them again.
#[derive(Default)]
pub(super) struct Stirred {
    news: VecDeque<(JobNumber, Indices)>,
    /// Those with more dependents than there was room for. Until told, these just stay held.
    put_off: VecDeque<(JobNumber, Indices)>,
}

impl Stirred {
    pub fn has_news(&self) -> bool {
        !self.news.is_empty()
    }

    pub fn is_behind(&self) -> bool {
        !self.put_off.is_empty()
    }
}

/// Dependencies that have been checked, and are still to be made.
#[derive(Default)]
pub(super) struct Plan {
    open: Vec<Wait>,
    /// Those that can already never be met.
    fatal: Vec<Wait>,
    /// Jobs whose `on:` count goes down by one.
    claimed: Vec<JobNumber>,
}

impl Plan {
    pub fn holds_back(&self, number: JobNumber) -> bool {
        let mut waits = self.open.iter().chain(&self.fatal);
        waits.any(|wait| wait.waiter.number == number && !wait.is_deadline)
    }
}

impl Machine {
    /// `own` is the job that gives the list, as a whole or as some members.
    pub(super) fn plan_dependencies(
        &self,
        caller: &Caller,
        own: &[JobName],
        list: &Dependencies,
        lookups: &Lookups,
    ) -> Result<Plan, Refusal> {
        if own.len().saturating_mul(list.jobs.len()) > MOST_DEPENDENCIES {
            let why = format!("at most {MOST_DEPENDENCIES} can be made for a job at once");
            return Err(Code::BadDependency.because(why));
        }
        let mut plan = Plan::default();
        let mut below: Vec<JobId> = own.iter().copied().map(scope_of).collect();
        let mut above = Vec::new();
        for dependency in &list.jobs {
            let (entry, other) = self.find_other(caller, dependency, lookups)?;
            let &Dependency { milestone, count, side, .. } = dependency;
            let wait = |waiter, target| Wait {
                waiter: scope_of(waiter),
                is_deadline: side == Side::Until,
                milestone,
                target,
                count,
            };
            if side == Side::Before {
                below.push(scope_of(other));
                plan.claimed.push(other.number());
                plan.open.extend(own.iter().map(|&own| wait(other, own)));
                continue;
            }
            above.extend((side == Side::After).then_some(scope_of(other)));
            for wait in own.iter().map(|&own| wait(own, other)) {
                match wait.verdict(&entry.tally(scope_of(other).index)) {
                    Verdict::Open => plan.open.push(wait),
                    Verdict::Fatal => plan.fatal.push(wait),
                    Verdict::Lifted => {}
                }
            }
        }
        // What an array waits for as a whole stays, and binds its members too.
        if let Some(id @ JobId { index: Some(_), .. }) = own.first().copied().map(scope_of) {
            let kept = self.state.waits.of(JobId { index: None, ..id });
            above.extend(kept.filter(|wait| !wait.is_deadline).map(|wait| scope_of(wait.target)));
        }
        match self.state.waits.leads(&above, &below) {
            true => Err(Code::BadDependency.because("the job would wait for itself")),
            false => Ok(plan),
        }
    }

    /// The job that a dependency names, and its proper name.
    fn find_other<'a>(
        &'a self,
        caller: &Caller,
        dependency: &Dependency,
        lookups: &'a Lookups,
    ) -> Result<(&'a Entry, JobName), Refusal> {
        let Dependency { job: name, side, count, server, .. } = dependency;
        let refuse = |why: &str| Code::BadDependency.because(format!("job {name} {why}"));
        if !self.state.is_own_suffix(server) {
            return Err(refuse(&format!("is of another server, {server:.64}")));
        }
        let live = self.state.jobs.get(&name.number()).map(Box::as_ref);
        let entry = live.or_else(|| lookups.archived.get(&name.number())?.as_ref());
        let found = entry.and_then(|entry| Some((entry, entry.members_named(*name)?)));
        let (entry, members) = found.ok_or_else(|| refuse("is not known"))?;
        let is_permitted = caller.owns(&entry.job)
            || match side {
                Side::Before => caller.role(&self.state) >= Access::Operator,
                _ => caller.sees_all_jobs(&self.state),
            };
        let name = if scope_of(*name).index.is_some() { *name } else { entry.job.whole() };
        match side {
            _ if !is_permitted => Err(refuse("is another user's")),
            Side::Before if count.is_some() => Err(refuse("takes no count here")),
            Side::Before if (&members & &entry.pending).is_empty() => {
                Err(refuse("has already started or ended; submit it with -W depend=on:COUNT"))
            }
            Side::Until if !matches!(name, JobName::Array(_)) => Err(refuse("is not an array")),
            _ if count.is_some_and(|count| u64::from(count) > members.len()) => {
                Err(refuse(&format!("has only {} members", members.len())))
            }
            _ => Ok((entry, name)),
        }
    }

    pub(super) fn make_dependencies(&mut self, plan: Plan) {
        for wait in plan.open {
            let waiter = self.state.jobs.get(&wait.waiter.number).map(|entry| &entry.job);
            let is_first = |job: &&Job| !wait.is_deadline && !job.particulars().awaits_jobs;
            if let Some(mut job) = waiter.filter(is_first).cloned() {
                job.particulars_mut().awaits_jobs = true;
                self.write(Write::Job(job));
            }
            // The target of a `before` may have come far enough already.
            let JobId { number, index } = scope_of(wait.target);
            self.write(Write::Wait(wait));
            self.stirred.news.push_back((number, index.map(Indices::one).unwrap_or_default()));
        }
        for number in plan.claimed {
            let job = self.state.jobs.get(&number).map(|entry| &entry.job);
            if let Some(mut job) = job.filter(|job| job.particulars().expected > 0).cloned() {
                job.particulars_mut().expected -= 1;
                job.eligible = None;
                self.write(Write::Job(job.touched(self.now)));
            }
        }
        plan.fatal.into_iter().for_each(|wait| self.abort_waiter(wait));
    }

    /// Drops what these members wait for by themselves; with `is_whole`, also what their job does.
    pub(super) fn drop_dependencies(
        &mut self,
        number: JobNumber,
        members: &Indices,
        is_whole: bool,
    ) {
        let waits = &self.state.waits;
        let dropped: Vec<Wait> = match is_whole {
            true => waits.of_any(all_of(number)).collect(),
            false => members.ranges().flat_map(|r| waits.of_any(members_of(number, r))).collect(),
        };
        dropped.into_iter().for_each(|wait| self.lift(wait));
    }

    /// To be called when members have started, ended or been deleted.
    pub(super) fn stir(&mut self, number: JobNumber, members: impl FnOnce() -> Indices) {
        if self.state.waits.is_awaited(number) {
            self.stirred.news.push_back((number, members()));
        }
    }

    /// For whatever the last server had put off.
    pub(super) fn stir_afresh(&mut self) {
        let targets = self.state.waits.targets().filter_map(|number| self.state.jobs.get(&number));
        let tally = |entry: &Entry| entry.tally(None);
        let begun = targets.filter(|entry| tally(entry).started + tally(entry).ended > 0);
        self.stirred.news.extend(begun.map(|entry| (entry.job.number, entry.job.members())));
    }

    pub(super) fn has_dependents_to_tell(&self, number: JobNumber) -> bool {
        (self.stirred.has_news() || self.stirred.is_behind()) && self.state.waits.is_awaited(number)
    }

    /// Frees or ends those who waited for what has happened, and so on down every chain, as far as
    /// there is room.
    pub(super) fn resolve_dependencies(&mut self) {
        let mut room = MOST_AT_ONCE;
        loop {
            let Stirred { news, put_off } = &mut self.stirred;
            let next = news.pop_front().or_else(|| put_off.pop_front_if(|_| room > 0));
            let Some((number, members)) = next else { return };
            room -= self.tell_dependents(number, &members, room);
            if room == 0 {
                self.stirred.put_off.push_back((number, members));
            }
        }
    }

    /// All of this job's own, before it leaves memory.
    pub(super) fn settle_dependents(&mut self, number: JobNumber) {
        if let Some(entry) = self.state.jobs.get(&number) {
            self.tell_dependents(number, &entry.job.members(), usize::MAX);
        }
    }

    /// Settles up to `most` of the dependencies that hold a job back, and says how many. Deadlines
    /// are never put off, since their jobs could start meanwhile.
    fn tell_dependents(&mut self, number: JobNumber, members: &Indices, most: usize) -> usize {
        let (Some(entry), waits) = (self.state.jobs.get(&number), &self.state.waits) else {
            return 0;
        };
        let tally = |member| entry.tally(member);
        let mut verdicts: Vec<_> =
            waits.holding.decided(number, members, tally).take(most).collect();
        let count = verdicts.len();
        verdicts.extend(waits.deadlines.decided(number, members, tally));
        // A job that is about to end must not first be shown as freed.
        let mut aborted = HashSet::new();
        for (wait, _) in verdicts.iter().filter(|(_, verdict)| *verdict == Verdict::Fatal) {
            if aborted.insert(wait.waiter) {
                self.abort_waiter(*wait);
            }
        }
        for (wait, _) in verdicts {
            if self.state.waits.contains(wait) {
                self.lift(wait);
            }
        }
        count
    }

    fn lift(&mut self, wait: Wait) {
        let was_blocked =
            self.state.jobs.get(&wait.waiter.number).is_some_and(|entry| entry.is_blocked());
        self.write(Write::RemoveWait(wait));
        let Some(entry) = self.state.jobs.get(&wait.waiter.number) else { return };
        let is_freed = was_blocked && !entry.is_blocked();
        let was_last = entry.job.particulars().awaits_jobs
            && self.state.waits.of_any(all_of(wait.waiter.number)).all(|left| left.is_deadline);
        if (is_freed || was_last) && !entry.pending.is_empty() {
            let mut job = entry.job.clone();
            job.particulars.iter_mut().for_each(|own| own.awaits_jobs &= !was_last);
            if is_freed {
                // Its wait for the scheduler counts from now.
                job.eligible = None;
                job = job.touched(self.now);
            }
            self.write(Write::Job(job));
        }
    }

    fn abort_waiter(&mut self, wait: Wait) {
        let Some(entry) = self.state.jobs.get(&wait.waiter.number) else { return };
        let members = match wait.waiter.index {
            None => entry.pending.clone(),
            Some(index) => &entry.pending & &Indices::one(index),
        };
        let target = self.state.full_id(wait.target);
        let why = format!("Job deleted as result of dependency on job {target}");
        let depend = Dependencies { jobs: vec![self.state.dependency_of(wait)], on: 0 };
        self.abort(wait.waiter.number, members, why, depend.to_string());
    }
}
