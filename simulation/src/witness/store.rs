//! Holds the store against the server's memory, and both against what was acknowledged.

use itertools::Itertools;
use torsion_proto::{JobId, JobNumber};
use torsion_scheduler::Method;
use torsion_server::pure::{Entry, Key, Run, Shelf, State};

use super::Situation;
use crate::world::World;

/// The jobs that a step names are loaded after each; the whole store after one in so many.
const WHOLE_LOAD: u64 = 12;

/// The first bytes of the keys of a job in memory, a blob, a receipt and a preemption.
const PASSING_TAGS: &[u8] = b"jbrV";

/// Compares the same view of two things, and names the view if they differ.
macro_rules! alike {
    ($stored:expr, $live:expr, |$it:ident| $($view:expr),+ $(,)?) => {$({
        let (stored, live) = ({ let $it = $stored; $view }, { let $it = $live; $view });
        if stored != live {
            let view = stringify!($view);
            return Err(format!("the store and memory differ in {view}: {stored:?} and {live:?}"));
        }
    })+};
}

impl World {
    /// To be called when a step has been written, before the machine hears of anything else.
    pub fn check_store(&mut self, mut changed: Vec<JobNumber>) {
        changed.sort_unstable();
        changed.dedup();
        let (is_whole, disk) = (self.dice.one_in(WHOLE_LOAD), &self.head.disk);
        let Some(live) = self.head.server.as_ref().map(|server| server.machine.state()) else {
            return;
        };
        let compared = match is_whole {
            true => disk.load().and_then(|stored| compare_all(&stored, live)),
            false => (changed.iter())
                .try_for_each(|&it| compare_job(&disk.load_job(Shelf::Live, it)?, live, it)),
        };
        compared.unwrap_or_else(|why| self.witness.fail(why));
        for (&number, job) in &self.witness.jobs {
            let is_purged = job.members.iter().all(|member| member.is_purged);
            let is_stored = |shelf| disk.get(&Key::Job(shelf, number)).is_some();
            // The witness hears of this very step only once it is durable.
            if !live.jobs.contains_key(&number)
                && !is_purged
                && !changed.contains(&number)
                && !is_stored(Shelf::History)
            {
                self.witness.breach.get_or_insert(format!("job {number} is lost"));
            }
        }
        for (beneficiary, preemption) in &live.preemptions {
            for &(victim, method) in &preemption.victims {
                let situation = match method {
                    Method::Suspend => Situation::PreemptedBySuspension,
                    Method::Requeue => Situation::PreemptedByRequeue,
                    Method::Checkpoint => Situation::PreemptedByCheckpoint,
                    Method::Cancel => Situation::PreemptedByCancellation,
                };
                let is_new = self.witness.victims.insert((victim, Some(*beneficiary)));
                self.witness.reach_if(is_new, situation);
                self.witness.evicted.extend((method != Method::Suspend).then_some(victim));
            }
        }
        let runs =
            changed.iter().filter_map(|it| live.jobs.get(it)).flat_map(|it| it.runs.values());
        for run in runs.filter(|run| run.suspension().is_some_and(|it| it.by_hand && it.is_settled))
        {
            let is_new = self.witness.victims.insert((run.id, None));
            self.witness.reach_if(is_new, Situation::SuspendedByHand);
        }
    }

    /// Something that must be over before the simulation is.
    pub fn unfinished_business(&self) -> Option<String> {
        let Some(state) = self.state().filter(|_| !self.users.are_waiting()) else {
            return Some("a command has no answer".into());
        };
        let on_nodes = self.nodes.iter().enumerate().find_map(|(index, node)| {
            let (name, entry) = (&node.name, state.nodes.named(&node.name));
            let link = entry.and_then(|entry| entry.link.as_ref()).filter(|_| node.is_serving());
            Some(match (link, node.leftover(), self.images.jobs_on(index).first()) {
                (None, ..) => format!("{name} has not joined"),
                (_, Some(run), _) => format!("{name} still has a run of job {}", run.job),
                (_, _, Some(job)) => format!("{name} still has an image of job {job}"),
                (Some(link), ..) if !link.strays.is_empty() => format!("{name} is kept from work"),
                _ if entry.is_some_and(|it| {
                    !it.used_slots.is_empty()
                        || !it.used_gpus.is_empty()
                        || !it.lent_slots.is_empty()
                }) =>
                {
                    format!("{name} is not free")
                }
                _ => return None,
            })
        });
        let preempts =
            state.preemptions.keys().next().map(|job| format!("job {job} still preempts"));
        self.witness.unfinished().or(on_nodes).or(preempts)
    }

    pub fn check_nothing_is_left(&self) -> Result<(), String> {
        let (disk, live) = (&self.head.disk, self.state().ok_or("no server is left")?);
        compare_all(&disk.load()?, live)?;
        if let Some(key) =
            disk.keys().find(|key| key.first().is_some_and(|it| PASSING_TAGS.contains(it)))
        {
            return Err(format!("the record {} is never removed", key.escape_ascii()));
        }
        let is_kept = |number| disk.history(number).is_some_and(|entry| entry.pending.is_empty());
        let mut jobs = self.witness.jobs.iter();
        match jobs
            .find(|(number, job)| !is_kept(**number) && !job.members.iter().all(|it| it.is_purged))
        {
            Some((number, _)) => Err(format!("job {number} is not in history")),
            None => Ok(()),
        }
    }

    pub fn describe_server(&self) -> String {
        let Some(state) = self.state() else { return String::new() };
        let nodes = state.nodes.iter().map(|entry| format!("{entry:?}"));
        let jobs = state.jobs.values().map(|entry| {
            let id = JobId { number: entry.job.number, index: None };
            format!("{id}: {:?} {:?} {:?}", entry.state(), entry.stalls(), entry.runs)
        });
        let rest = [format!("{:?}", state.parts), format!("{:?}", state.preemptions)];
        nodes.chain(jobs).chain(rest).join("\n")
    }
}

fn compare_all(stored: &State, live: &State) -> Result<(), String> {
    alike!(
        stored,
        live,
        |state| &state.server,
        state.next_job_number,
        &state.scheduling.text,
        state.queues.values().map(|it| (&it.queue, it.counts, &it.finished)).collect_vec(),
        state.nodes.iter().map(|it| (&it.node, &it.jobs, &it.used_gpus)).collect_vec(),
        state.nodes.iter().map(|it| (&it.used_slots, &it.lent_slots)).collect_vec(),
        state.jobs.keys().collect_vec(),
        state.parts.keys().sorted().collect_vec(),
        &state.preemptions,
        &state.deferred,
        &state.places,
        &state.blob_users,
        &state.receipts,
    );
    live.jobs.keys().try_for_each(|&number| compare_job(stored, live, number))
}

fn compare_job(stored: &State, live: &State, number: JobNumber) -> Result<(), String> {
    let all = |number| JobId { number, index: None };
    alike!(
        stored,
        live,
        |state| state.jobs.get(&number).map(|entry| &entry.job),
        state.waits.of_any(all(number)..all(number + 1)).collect_vec(),
    );
    let (Some(stored), Some(live)) = (stored.jobs.get(&number), live.jobs.get(&number)) else {
        return Ok(());
    };
    alike!(
        stored,
        live,
        |entry| (entry.state(), entry.counts(), &entry.pending, entry.last_end, entry.stalls()),
        entry.variants(),
        entry.cancellations().collect_vec(),
        stored_runs(entry),
    );
    Ok(())
}

/// What an active run has used so far is its nodes' to know.
fn stored_runs(entry: &Entry) -> Vec<Run> {
    let runs = entry.runs.values().map(|run| match run.is_active() {
        true => Run { usage: Default::default(), ..Run::clone(run) },
        false => Run::clone(run),
    });
    runs.collect()
}
