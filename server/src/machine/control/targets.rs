//! Finding the jobs that a command names, and whether the caller may act on them.

use std::{collections::HashSet, ops::Range};

use indexmap::IndexMap;
use itertools::Itertools;
use torsion_proto::{
    Code, Indices, JobName, JobNumber, Refusal,
    attributes::Access,
    wire::batch::control::{Action, Delete},
};

use super::{Order, is_all};
use crate::{
    machine::{Caller, Machine},
    model::scope_of,
    state::{Entry, JobState},
};

/// Some members of one job.
pub(super) struct Target {
    pub number: JobNumber,
    pub members: Indices,
}

#[derive(Default)]
pub(super) struct Found {
    /// Each with the first id that names it.
    pub targets: Vec<(String, Target)>,
    pub refusals: Vec<Refusal>,
}

impl Machine {
    /// What the ids name, and what `all` stands for among the jobs with these numbers.
    pub(super) fn find_targets(
        &self,
        caller: &Caller,
        order: &Order,
        ids: &[String],
        all: Range<JobNumber>,
    ) -> Found {
        let all = self.unfinished_jobs_for(caller, all).map(|entry| entry.job.whole().to_string());
        // Ids of one array are acted on together, so the cost does not grow with their square.
        let mut targets: IndexMap<_, (String, Vec<Indices>)> = IndexMap::new();
        let mut refusals = Vec::new();
        // Said again, a whole array would cost as much again.
        let mut arrays = HashSet::new();
        let is_new = |id: &&String| match self.state.parse_id(id) {
            Ok(name) if scope_of(name).index.is_none() => {
                let array = self.entry(name.number()).ok().and_then(|entry| entry.job.array());
                array.is_none() || arrays.insert(name)
            }
            _ => true,
        };
        for (place, id) in ids.iter().filter(is_new).cloned().chain(all).enumerate() {
            match self.target(caller, order, &id) {
                Ok(Target { number, members }) => {
                    let apart = matches!(order.action, Action::Run(_)).then_some(place);
                    targets.entry((number, apart)).or_insert((id, Vec::new())).1.push(members);
                }
                Err(refusal) => refusals.push(self.name_target(refusal, &id)),
            }
        }
        let targets = targets.into_iter().map(|((number, _), (id, mut sets))| {
            let members = match sets.len() {
                1 => sets.remove(0),
                _ => sets.iter().flat_map(Indices::ranges).collect(),
            };
            (id, Target { number, members })
        });
        Found { targets: targets.collect(), refusals }
    }

    /// Whether the ids stand for more jobs than this, with an array as one.
    pub(super) fn names_more_than(&self, caller: &Caller, ids: &[String], most: usize) -> bool {
        if ids.iter().any(|id| is_all(id)) {
            return self.state.jobs.len() > most
                && self.unfinished_jobs_for(caller, 0..JobNumber::MAX).nth(most).is_some();
        }
        let numbers = ids.iter().filter_map(|id| Some(JobName::parse(id)?.0.number()));
        ids.len() > most && numbers.unique().nth(most).is_some()
    }

    fn unfinished_jobs_for(
        &self,
        caller: &Caller,
        numbers: Range<JobNumber>,
    ) -> impl Iterator<Item = &Entry> {
        let is_operator = caller.role(&self.state) >= Access::Operator;
        let entries = self.state.jobs.range(numbers).map(|(_, entry)| entry.as_ref());
        let unfinished = entries.filter(|entry| entry.state() != JobState::Complete);
        unfinished.filter(move |entry| is_operator || caller.owns(&entry.job))
    }

    pub(super) fn target(
        &self,
        caller: &Caller,
        order: &Order,
        id: &str,
    ) -> Result<Target, Refusal> {
        let name = self.state.parse_id(id)?;
        let entry = self.entry(name.number())?;
        let mut members = entry.members_named(name).ok_or(Code::UnknownJob)?;
        if !caller.owns(&entry.job) && caller.role(&self.state) < Access::Operator {
            return Err(Code::Unauthorized.because("operation not permitted"));
        }
        if let Some(chosen) = &order.members {
            members = &members & chosen;
            if entry.job.array().is_none() || members.is_empty() {
                return Err(Code::BadArray.because(format!("the job has no members {chosen}")));
            }
        }
        let waits = match scope_of(name).index {
            // Thousands may be named, and an intersection goes through all of the array's ranges.
            Some(member) => entry.pending.contains(member),
            None => !(&entry.pending & &members).is_empty(),
        };
        let is_over = !waits && entry.active_runs(&members).next().is_none();
        if is_over && !matches!(order.action, Action::Delete(Delete { purge: true, .. })) {
            return Err(Code::BadState.because("invalid state for job - COMPLETE"));
        }
        Ok(Target { number: name.number(), members })
    }

    pub(super) fn name_target(&self, refusal: Refusal, id: &str) -> Refusal {
        let known = self.state.parse_id(id).ok().filter(|_| !refusal.is(Code::UnknownJob));
        refusal.on(known.map_or_else(|| format!("{id:.256}"), |name| self.state.full_id(name)))
    }

    pub(in crate::machine) fn entry(&self, number: JobNumber) -> Result<&Entry, Refusal> {
        Ok(self.state.jobs.get(&number).ok_or(Code::UnknownJob)?)
    }
}
