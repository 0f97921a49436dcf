//! A command on very many jobs is carried out a slice at a time, so that others are served between
//! its commits. Each slice has a receipt of its own, and which jobs it holds follows from the
//! request alone; so a request that is sent again goes on where it stopped.

use std::{
    collections::{BTreeMap, VecDeque},
    ops::Range,
    sync::Arc,
};

use indexmap::IndexMap;
use itertools::Itertools;
use torsion_proto::{
    JobName, JobNumber, Refusal,
    wire::batch::{Control, Done, control::Action},
};

use super::{Order, Round, is_all};
use crate::{
    machine::{Caller, Lookups, Machine, embargoes::Embargo},
    model::{BlobId, ChangeId},
};

/// Jobs in a slice, and about as many as are changed in one turn. It is part of what their receipts
/// mean, so a request that is sent again across a change to it could skip or repeat jobs.
const SLICE: usize = 200;
/// So many slices that change nothing take as long as one that does.
const IDLE_SLICES: usize = 40;

pub(in crate::machine) struct Sweep {
    id: ChangeId,
    order: Order,
    slices: Vec<Slice>,
    /// What is still to be done, with places in `slices`.
    agenda: VecDeque<(Round, usize)>,
    done: Done,
    embargo: Option<Arc<Embargo>>,
}

#[derive(Default)]
struct Slice {
    /// Sets it apart from the others of its request.
    key: u64,
    ids: Vec<String>,
    /// Where it looks for what `all` stands for.
    all: Range<JobNumber>,
}

impl Machine {
    /// `None` for a command that is small enough to be carried out at once. Any other gives up its
    /// ids to the sweep.
    pub(in crate::machine) fn plan_sweep(
        &mut self,
        caller: &Caller,
        id: ChangeId,
        control: &mut Control,
    ) -> Result<Option<Sweep>, Refusal> {
        let has_all = control.jobs.iter().any(|id| is_all(id));
        let is_small = !has_all && control.jobs.len() <= SLICE;
        if is_small || matches!(control.action, Some(Action::Swap(_))) {
            return Ok(None);
        }
        let order = self.order(caller, control)?;
        let Control { mut jobs, .. } = std::mem::take(control);
        jobs.retain(|id| !is_all(id));
        if matches!(order.action, Action::Delete(_)) {
            jobs.sort_by_cached_key(|id| number_in(id));
        }
        let embargo = matches!(order.action, Action::Delete(_) | Action::Hold(_)).then(|| {
            let named = jobs.iter().filter_map(|id| Some(self.state.parse_id(id).ok()?.number()));
            let all_below = if has_all { self.state.next_job_number } else { 0 };
            Arc::new(Embargo {
                caller: caller.clone(),
                named: named.sorted_unstable().collect(),
                all_below,
            })
        });
        embargo.iter().for_each(|embargo| self.embargoes.lay(embargo));
        let slices = if has_all { self.slices_of_all(jobs) } else { slices_of(jobs) };
        let agenda = match order.action {
            // So that few of them are offered the cores that another has left, or are freed by the
            // end of a job that they waited for.
            Action::Delete(_) => {
                let last_first = (0..slices.len()).sorted_by_key(|&at| slices[at].number()).rev();
                [Round::Waiting, Round::Running].into_iter().cartesian_product(last_first).collect()
            }
            _ => (0..slices.len()).map(|at| (Round::Only, at)).collect(),
        };
        Ok(Some(Sweep { id, order, slices, agenda, done: Done::default(), embargo }))
    }

    /// A slice for each run of numbers that has any job.
    fn slices_of_all(&self, named: Vec<String>) -> Vec<Slice> {
        let (mut slices, width) = (BTreeMap::<u64, Slice>::new(), SLICE as u64);
        let mut from = 0;
        while let Some((number, _)) = self.state.jobs.range(from..).next() {
            let key = number / width;
            from = (key + 1) * width;
            slices.insert(key, Slice { key, ids: Vec::new(), all: key * width..from });
        }
        for id in named {
            let key = number_in(&id) / width;
            slices.entry(key).or_insert(Slice { key, ..Slice::default() }).ids.push(id);
        }
        slices.into_values().collect()
    }

    pub(in crate::machine) fn take_turn(
        &mut self,
        caller: &Caller,
        sweep: &mut Sweep,
        lookups: &Lookups,
    ) -> Result<Option<Done>, Refusal> {
        let mut work = 0;
        while work < SLICE
            && let Some((round, at)) = sweep.agenda.pop_front()
        {
            let Slice { key, ids, all } = &sweep.slices[at];
            let found = self.find_targets(caller, &sweep.order, ids, all.clone());
            work += found.targets.len().max(ids.len() / 4).max(SLICE / IDLE_SLICES);
            if found.targets.is_empty() && (round == Round::Running || ids.is_empty()) {
                continue;
            }
            self.once(mark_of(sweep.id), |_| Ok(Done::default()))?;
            let done = self.once(id_of_slice(sweep.id, round, *key), |machine| {
                Ok(machine.act_on_all(caller, &sweep.order, found, round, lookups))
            })?;
            sweep.done.notices.extend(done.notices);
            // The first round has said what cannot be done.
            if round != Round::Running {
                sweep.done.refusals.extend(done.refusals);
            }
        }
        if !sweep.agenda.is_empty() {
            return Ok(None);
        }
        sweep.embargo = None;
        Ok(Some(std::mem::take(&mut sweep.done)))
    }
}

fn id_of_slice(id: ChangeId, round: Round, key: u64) -> ChangeId {
    let BlobId(hash) = BlobId::of(&[&id.random, &key.to_be_bytes()[..], &[round as u8]].concat());
    ChangeId { random: std::array::from_fn(|at| hash[at]), ..id }
}

/// Of the receipt that is stored with the first slice, whichever that is.
pub(in crate::machine) fn mark_of(id: ChangeId) -> ChangeId {
    id_of_slice(id, Round::Only, u64::MAX)
}

impl Slice {
    /// Of one of its jobs.
    fn number(&self) -> JobNumber {
        self.ids.first().map_or(self.all.start, |id| number_in(id))
    }
}

/// In the order given, but with the ids of one array together.
fn slices_of(ids: Vec<String>) -> Vec<Slice> {
    let mut by_job: IndexMap<JobNumber, Vec<String>> = IndexMap::new();
    ids.into_iter().for_each(|id| by_job.entry(number_in(&id)).or_default().push(id));
    let chunks = by_job.into_values().chunks(SLICE);
    let slices = (0..).zip(&chunks);
    slices.map(|(key, jobs)| Slice { key, ids: jobs.flatten().collect(), all: 0..0 }).collect()
}

/// Any number will do for what is no id, since that is only refused.
fn number_in(id: &str) -> JobNumber {
    JobName::parse(id).map_or(0, |(name, _)| name.number())
}
