//! `qdel`, `qhold`, `qrls` and `qrun`, and those of Maui's commands that act on jobs.

use indexmap::IndexMap;
use itertools::Itertools;
use torsion_proto::{
    Code, Indices, JobNumber, Refusal,
    attributes::Access,
    exit_status,
    wire::{
        batch::{
            Control, Done,
            control::{Action, Delete},
        },
        node::End,
        store::run::Stopping,
    },
};

use super::{Caller, Machine};
use crate::{
    accounting,
    model::{Cancellation, Hold, Job, Run},
    state::{Entry, JobState, Write},
};

/// Some members of one job.
struct Target {
    number: JobNumber,
    members: Indices,
}

impl Machine {
    pub(super) fn control(&mut self, caller: &Caller, control: Control) -> Result<Done, Refusal> {
        let action = control.action.ok_or_else(|| Code::Protocol.because("no action"))?;
        let chosen = (!control.members.is_empty()).then(|| control.members.parse::<Indices>());
        let chosen = chosen.transpose().map_err(|why| Code::BadArray.because(why))?;
        let mut done = Done::default();
        let is_all = |id: &String| id.eq_ignore_ascii_case("all");
        let (all, named): (Vec<_>, Vec<_>) = control.jobs.into_iter().partition(is_all);
        let all = if all.is_empty() { Vec::new() } else { self.unfinished_jobs_for(caller) };
        // Ids of one array are acted on together, so the cost does not grow with their square.
        let mut targets: IndexMap<_, (String, Vec<Indices>)> = IndexMap::new();
        for (place, id) in named.into_iter().chain(all).enumerate() {
            match self.target(caller, &action, &id, chosen.as_ref()) {
                Ok(Target { number, members }) => {
                    let apart = matches!(action, Action::Run(_)).then_some(place);
                    targets.entry((number, apart)).or_insert((id, Vec::new())).1.push(members);
                }
                Err(refusal) => done.refusals.push(self.name_target(refusal, id)),
            }
        }
        for ((number, _), (id, members)) in targets {
            let members = members.iter().flat_map(Indices::ranges).collect();
            if let Err(refusal) =
                self.act(caller, &action, Target { number, members }, &mut done.notices)
            {
                done.refusals.push(self.name_target(refusal, id));
            }
        }
        Ok(done)
    }

    fn name_target(&self, refusal: Refusal, id: String) -> Refusal {
        let known = self.state.parse_id(&id).ok().filter(|_| !refusal.is(Code::UnknownJob));
        refusal.on(known.map_or(id, |name| self.state.full_id(name)))
    }

    fn unfinished_jobs_for(&self, caller: &Caller) -> Vec<String> {
        let is_operator = caller.role(&self.state) >= Access::Operator;
        let unfinished =
            self.state.jobs.values().filter(|entry| entry.state() != JobState::Complete);
        let permitted = unfinished.filter(|entry| is_operator || caller.owns(&entry.job));
        permitted.map(|entry| entry.job.whole().to_string()).collect()
    }

    fn target(
        &self,
        caller: &Caller,
        action: &Action,
        id: &str,
        chosen: Option<&Indices>,
    ) -> Result<Target, Refusal> {
        let name = self.state.parse_id(id)?;
        let entry = self.entry(name.number())?;
        let mut members = entry.members_named(name).ok_or(Code::UnknownJob)?;
        if !caller.owns(&entry.job) && caller.role(&self.state) < Access::Operator {
            return Err(Code::Unauthorized.because("operation not permitted"));
        }
        if let Some(chosen) = chosen {
            members = &members & chosen;
            if entry.job.array().is_none() || members.is_empty() {
                return Err(Code::BadArray.because(format!("the job has no members {chosen}")));
            }
        }
        let is_over =
            (&entry.pending & &members).is_empty() && entry.active_runs(&members).next().is_none();
        if is_over && !matches!(action, Action::Delete(Delete { purge: true, .. })) {
            return Err(Code::BadState.because("invalid state for job - COMPLETE"));
        }
        Ok(Target { number: name.number(), members })
    }

    fn entry(&self, number: JobNumber) -> Result<&Entry, Refusal> {
        Ok(self.state.jobs.get(&number).ok_or(Code::UnknownJob)?)
    }

    fn act(
        &mut self,
        caller: &Caller,
        action: &Action,
        target: Target,
        notices: &mut Vec<String>,
    ) -> Result<(), Refusal> {
        let entry = self.entry(target.number)?;
        let pending = &entry.pending & &target.members;
        let active: Vec<Run> = entry.active_runs(&target.members).cloned().collect();
        let job = entry.job.clone();
        match action {
            Action::Delete(Delete { purge: true, .. }) => {
                caller.require(&self.state, Access::Operator)?;
                self.purge(caller, job, &target.members, pending, active);
            }
            Action::Delete(delete) => {
                let kill_delay = delete.delay.unwrap_or(self.state.kill_delay(&job.who().queue));
                self.cancel(caller, &job, pending);
                notices.extend(
                    active.into_iter().filter_map(|run| self.delete_run(caller, run, kill_delay)),
                );
            }
            Action::Hold(holds) => {
                let role = caller.role(&self.state);
                let letters = hold_letters(&holds.types, |hold| role >= hold.access());
                self.alter_holds(caller, job, &letters, |held| held.add(&target.members))?;
                self.checkpoint_held(caller, active);
            }
            Action::Release(holds) => {
                let is_set = |hold| !(&job.holds[hold as usize] & &target.members).is_empty();
                let letters = hold_letters(&holds.types, is_set);
                self.alter_holds(caller, job, &letters, |held| held.remove(&target.members))?;
            }
            Action::Run(run) => {
                caller.require(&self.state, Access::Operator)?;
                self.run_by_hand(&job, &target.members, &pending, &run.hosts)?;
            }
            Action::SystemPriority(priority) => {
                caller.require(&self.state, Access::Operator)?;
                check_waits_as_a_whole(&job, &target.members, &pending)?;
                self.set_system_priority(job, *priority)?;
            }
            Action::Alter(_) | Action::Move(_) | Action::Swap(_) => {
                return Err(Code::Unsupported.into());
            }
            Action::Rerun(_) | Action::Signal(_) | Action::Remark(_) | Action::Checkpoint(_) => {
                self.act_on_runs(caller, action, target.number, &pending, active)?;
            }
            Action::Qos(qos) => {
                check_waits_as_a_whole(&job, &target.members, &pending)?;
                self.set_qos(job, qos)?;
            }
        }
        Ok(())
    }

    fn alter_holds(
        &mut self,
        caller: &Caller,
        mut job: Job,
        letters: &str,
        alter: impl Fn(&mut Indices),
    ) -> Result<(), Refusal> {
        for hold in self.permitted_holds(caller, if letters.is_empty() { "u" } else { letters })? {
            alter(&mut job.holds[hold as usize]);
        }
        self.write(Write::Job(job.touched(self.now)));
        Ok(())
    }

    /// Deletes members that have not started: however many they are, it is one write.
    fn cancel(&mut self, caller: &Caller, job: &Job, members: Indices) {
        let Some(first) = members.first() else { return };
        self.forget_progress(job.number, &members);
        let requestor = caller.requestor();
        match members.len() {
            1 => self.account(
                accounting::Kind::Deleted,
                job.id(first),
                format!("requestor={requestor}"),
            ),
            _ => {
                let fields = format!("requestor={requestor} members={members}");
                self.account(accounting::Kind::Deleted, job.whole(), fields);
            }
        }
        self.write(Write::Cancellation(Cancellation {
            number: job.number,
            members,
            time: self.now,
            requestor,
        }));
    }

    /// Returns a notice if the run's node cannot be told now.
    fn delete_run(&mut self, caller: &Caller, run: Run, kill_delay: u32) -> Option<String> {
        let (id, node) = (run.id.job, run.first_node().to_owned());
        let requestor = caller.requestor();
        if run.stopping().is_none_or(|stopping| stopping.requeues) {
            self.account(accounting::Kind::Deleted, id, format!("requestor={requestor}"));
        }
        self.stop(run, Stopping { requestor, kill_delay, ..Stopping::default() });
        self.session_of(&node).is_none().then(|| {
            let id = self.state.full_id(id);
            format!("node {node} cannot be reached; job {id} will be deleted when it is back")
        })
    }

    fn purge(
        &mut self,
        caller: &Caller,
        job: Job,
        members: &Indices,
        pending: Indices,
        active: Vec<Run>,
    ) {
        let (number, is_whole) = (job.number, *members == job.members());
        self.cancel(caller, &job, pending);
        for run in active {
            self.delete_run(caller, run.clone(), 0);
            let comment = format!("Job purged at request of {}", caller.requestor());
            self.finish(
                run,
                End { exit_status: exit_status::TERMINATED, comment, ..End::default() },
            );
        }
        if is_whole {
            self.write(Write::RemoveJob(number));
        }
    }

    fn run_by_hand(
        &mut self,
        job: &Job,
        members: &Indices,
        pending: &Indices,
        hosts: &str,
    ) -> Result<(), Refusal> {
        if members.len() > 1 {
            return Err(Code::BadArray.because(format!(
                "name one member, such as {}",
                job.id(members.first().unwrap_or(0))
            )));
        }
        let member =
            pending.first().ok_or_else(|| Code::BadState.because("job already running"))?;
        if !self.state.continuations_in(job.number, members).is_empty() {
            return Err(Code::BadState.because("only the scheduler places a checkpointed job"));
        }
        let named = hosts
            .split('+')
            .filter_map(|host| host.split([':', '/']).next().filter(|h| !h.is_empty()));
        let node_id = |name| match self.state.nodes.find(name) {
            Ok(entry) => Ok(entry.node.id),
            Err(refusal) => Err(refusal.about(name)),
        };
        let hosts: Vec<_> = named.unique().map(node_id).try_collect()?;
        let placement = (self.state.scheduler.place_now(&job.needs.request, &hosts))
            .map_err(|shortfall| Code::Unavailable.because(format!("needs {shortfall} free")))?;
        self.start(job.id(member), &placement);
        Ok(())
    }
}

/// Spells out `a` as the holds that `is_meant` picks.
fn hold_letters(types: &str, is_meant: impl Fn(Hold) -> bool) -> String {
    match types {
        "a" => Hold::ALL.into_iter().filter(|&hold| is_meant(hold)).map(Hold::letter).collect(),
        letters => letters.into(),
    }
}

/// The members of an array share one QOS and one priority, which matter only while any waits.
fn check_waits_as_a_whole(job: &Job, members: &Indices, pending: &Indices) -> Result<(), Refusal> {
    if *members != job.members() {
        return Err(Code::BadArray.because(format!("name the whole array, {}", job.whole())));
    }
    match pending.is_empty() {
        true => Err(Code::BadState.because("job already running")),
        false => Ok(()),
    }
}
