//! An altered array stays one record, plus a variant for each set of members that differs from it.

use itertools::Itertools;
use torsion_proto::{Code, Indices, JobNumber, Refusal, attributes::Access};

use super::Changes;
use crate::{
    machine::{Caller, Machine},
    model::{Job, Variant},
    state::{Entry, Write},
};

/// Sets of members of one array that differ from each other.
const MOST_VARIANTS: usize = 1000;

impl Machine {
    /// The job and its variants as they will be. Members that have ended keep what they had, and
    /// so do running ones that cannot take the change.
    pub(super) fn altered_groups(
        &self,
        caller: &Caller,
        entry: &Entry,
        members: &Indices,
        changes: &Changes,
    ) -> Result<(Job, Vec<Variant>), Refusal> {
        let (mut whole, mut pieces) = (entry.job.clone(), Vec::new());
        if changes.own.is_empty() && changes.variables.is_empty() {
            return Ok((whole, entry.variants().to_vec()));
        }
        let is_whole = *members == whole.members();
        if !is_whole && whole.particulars().is_en_route {
            return Err(
                Code::BadState.because("in a routing queue, an array is altered as a whole")
            );
        }
        let is_operator = caller.role(&self.state) >= Access::Operator;
        for (place, (group, job)) in entry.groups().enumerate() {
            let (named, is_base) = (&group & members, place == 0);
            let mut taking = &named & &entry.pending;
            let running = entry.active_runs(&named).map(|run| run.member()..run.member() + 1);
            let running: Indices = running.filter(|_| changes.too_late.is_none()).collect();
            if taking.is_empty() && running.is_empty() && !(is_base && is_whole) {
                pieces.push((group, job.clone(), is_base));
                continue;
            }
            let altered = self.altered(caller, entry, job, changes, !taking.is_empty())?;
            let limit = |job: &Job| job.needs.request.walltime.unwrap_or(u64::MAX);
            if is_operator || limit(&altered) <= limit(job) {
                taking.add(&running);
            } else if !running.is_empty() && (&entry.pending & members).is_empty() {
                return Err(Code::Unauthorized.because("only an operator may extend a running job"));
            }
            pieces.push((&group - &taking, job.clone(), true));
            if is_base && is_whole {
                whole = altered;
            } else {
                pieces.push((taking, altered, true));
            }
        }
        let mut variants: Vec<Variant> = Vec::new();
        let mut fresh = Vec::new();
        for (members, job, is_fresh) in pieces {
            if !members.is_empty() && !job.is_like(&whole) {
                if is_fresh { &mut fresh } else { &mut variants }.push(Variant::new(members, job));
            }
        }
        for variant in fresh {
            match variants.iter_mut().find(|other| other.job.is_like(&variant.job)) {
                Some(other) => other.members.add(&variant.members),
                None => variants.push(variant),
            }
        }
        if variants.len() > MOST_VARIANTS {
            let why = format!("an array's members can differ in at most {MOST_VARIANTS} ways");
            return Err(Code::BadArray.because(why));
        }
        Ok((whole, variants))
    }

    /// Changes a job and each of its variants alike, or none.
    pub(in crate::machine) fn rewrite_groups(
        &mut self,
        number: JobNumber,
        change: impl Fn(&Self, Job) -> Result<Job, Refusal>,
    ) -> Result<(), Refusal> {
        let jobs = self.entry(number)?.groups().map(|(_, job)| change(self, job.clone()));
        self.replace_groups(jobs.try_collect()?);
        Ok(())
    }

    /// Puts new jobs in place of those of `Entry::groups`.
    pub(in crate::machine) fn replace_groups(&mut self, jobs: Vec<Job>) {
        let now = self.now;
        let mut jobs = jobs.into_iter().map(|job| job.touched(now));
        let Some(whole) = jobs.next() else { return };
        let Some(entry) = self.state.jobs.get(&whole.number) else { return };
        let pairs = entry.variants().iter().zip(jobs);
        let variants = pairs.map(|(old, job)| Variant::new(old.members.clone(), job)).collect();
        let number = whole.number;
        self.write(Write::Job(whole));
        self.replace_variants(number, variants);
    }

    pub(super) fn replace_variants(&mut self, number: JobNumber, variants: Vec<Variant>) {
        let old = self.state.jobs.get(&number).map_or(&[][..], |entry| entry.variants());
        let gone = (variants.len()..old.len()).rev().map(|serial| (serial, None));
        let changed =
            variants.into_iter().enumerate().filter(|(at, new)| old.get(*at) != Some(new));
        let writes: Vec<_> = gone.chain(changed.map(|(at, new)| (at, Some(new)))).collect();
        for (serial, variant) in writes {
            self.write(Write::Variant(number, serial as u32, variant));
        }
    }
}
