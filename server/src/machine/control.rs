//! `qdel`, `qhold`, `qrls` and `qrun`, and finding the jobs that any command acts on.

use indexmap::IndexMap;
use itertools::Itertools;
use prost::Message;
use torsion_proto::{
    Code, Indices, JobNumber, Refusal,
    attributes::{Access, Kind, ServerAttribute},
    exit_status,
    wire::{
        batch::{
            Control, Done,
            control::{Action, Delete},
        },
        node::End,
        store::{event, run::Stopping},
    },
};

use super::{Caller, Lookups, Machine};
use crate::{
    accounting,
    model::{Cancellation, Hold, Job, Phase, Run},
    state::{Entry, JobState, Write},
};

const MOST_IDS: usize = 500_000;
/// Jobs times bytes of settings, which bounds the work of one qalter.
const MOST_ALTERED_BYTES: usize = 64 << 20;
const MESSAGE_BYTES: usize = 1024;

/// Some members of one job.
struct Target {
    number: JobNumber,
    members: Indices,
}

impl Machine {
    pub(super) fn control(
        &mut self,
        caller: &Caller,
        control: Control,
        lookups: &Lookups,
    ) -> Result<Done, Refusal> {
        let action = control.action.ok_or_else(|| Code::Protocol.because("no action"))?;
        if control.jobs.len() > MOST_IDS {
            return Err(Code::InvalidRequest.because(format!("at most {MOST_IDS} ids at once")));
        }
        match &action {
            Action::Swap(_) => return self.swap_named(caller, &action, &control.jobs),
            Action::Delete(Delete { purge: true, .. }) if control.jobs == ["completed"] => {
                return self.archive_completed(caller);
            }
            Action::Delete(delete) => check_message(&delete.message)?,
            _ => {}
        }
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
        if let Action::Alter(alter) = &action
            && targets.len().saturating_mul(alter.encoded_len()) > MOST_ALTERED_BYTES
        {
            return Err(Code::InvalidRequest.because("too much at once; alter fewer jobs"));
        }
        for ((number, _), (id, members)) in targets {
            let members = members.iter().flat_map(Indices::ranges).collect();
            if let Err(refusal) =
                self.act(caller, &action, Target { number, members }, lookups, &mut done.notices)
            {
                done.refusals.push(self.name_target(refusal, id));
            }
        }
        Ok(done)
    }

    fn swap_named(
        &mut self,
        caller: &Caller,
        action: &Action,
        ids: &[String],
    ) -> Result<Done, Refusal> {
        let [one, other] = ids else { return Err(Code::InvalidRequest.because("name two jobs")) };
        let number = |id| {
            let Target { number, members } = self.target(caller, action, id, None)?;
            self.entry(number)?.job.check_whole(&members).map(|()| number)
        };
        let numbers = [number(one)?, number(other)?];
        self.swap(caller, numbers).map(|()| Done::default())
    }

    /// `qdel -c`
    fn archive_completed(&mut self, caller: &Caller) -> Result<Done, Refusal> {
        caller.require(&self.state, Access::Operator)?;
        let finished = self.state.queues.values().flat_map(|queue| &queue.finished);
        for (_, number) in finished.copied().collect_vec() {
            self.archive(number);
        }
        Ok(Done::default())
    }

    fn name_target(&self, refusal: Refusal, id: String) -> Refusal {
        let known = self.state.parse_id(&id).ok().filter(|_| !refusal.is(Code::UnknownJob));
        refusal.on(known.map_or_else(|| format!("{id:.256}"), |name| self.state.full_id(name)))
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

    pub(super) fn entry(&self, number: JobNumber) -> Result<&Entry, Refusal> {
        Ok(self.state.jobs.get(&number).ok_or(Code::UnknownJob)?)
    }

    fn act(
        &mut self,
        caller: &Caller,
        action: &Action,
        target: Target,
        lookups: &Lookups,
        notices: &mut Vec<String>,
    ) -> Result<(), Refusal> {
        let entry = self.entry(target.number)?;
        let pending = &entry.pending & &target.members;
        let active: Vec<Run> = entry.active_runs(&target.members).cloned().collect();
        let job = entry.job.clone();
        match action {
            Action::Delete(Delete { purge: true, .. }) => {
                if !self.state.server.is_on(ServerAttribute::OwnerPurge) {
                    caller.require(&self.state, Access::Operator)?;
                }
                self.purge(caller, job, &target.members, pending, active);
            }
            Action::Delete(delete) => {
                let requestor = with_message(caller.requestor(), &delete.message);
                self.cancel(&requestor, job.number, pending);
                for run in active {
                    notices.extend(self.delete_run(&requestor, run, delete.delay));
                }
            }
            Action::Hold(holds) => {
                let role = caller.role(&self.state);
                let letters = hold_letters(&holds.types, |hold| role >= hold.access());
                self.alter_holds(caller, job, &letters, event::Kind::Held, &target.members)?;
                self.checkpoint_held(caller, active);
            }
            Action::Release(holds) => {
                let is_set = |hold| !(&job.holds[hold as usize] & &target.members).is_empty();
                let letters = hold_letters(&holds.types, is_set);
                // Dependencies show as a system hold, and in Torque go with it.
                let is_dependency = letters.contains('s') && !is_set(Hold::System);
                let (members, is_whole) = (&target.members, target.members == job.members());
                let mut job = job;
                if is_dependency && is_whole {
                    job.particulars_mut().expected = 0;
                }
                self.alter_holds(caller, job, &letters, event::Kind::Released, members)?;
                if is_dependency {
                    self.drop_dependencies(target.number, members, is_whole);
                }
            }
            Action::Run(run) => {
                caller.require(&self.state, Access::Operator)?;
                self.run_by_hand(caller, job, &target.members, &pending, &run.hosts)?;
            }
            Action::SystemPriority(priority) => {
                caller.require(&self.state, Access::Operator)?;
                check_waits_as_a_whole(&job, &target.members, &pending)?;
                self.set_system_priority(job.number, *priority)?;
            }
            Action::Alter(alter) => {
                self.alter(caller, job.number, &target.members, alter, lookups)?
            }
            Action::Move(queue) => self.move_job(caller, job.number, &target.members, queue)?,
            Action::Swap(_) => return Err(Code::InvalidRequest.because("name two jobs")),
            Action::Rerun(_) | Action::Signal(_) | Action::Remark(_) | Action::Checkpoint(_) => {
                self.act_on_runs(caller, action, target.number, &pending, active)?;
            }
            Action::Qos(qos) => {
                check_waits_as_a_whole(&job, &target.members, &pending)?;
                self.set_qos(job.number, qos)?;
            }
        }
        Ok(())
    }

    fn alter_holds(
        &mut self,
        caller: &Caller,
        mut job: Job,
        letters: &str,
        kind: event::Kind,
        members: &Indices,
    ) -> Result<(), Refusal> {
        let holds = self.permitted_holds(caller, if letters.is_empty() { "u" } else { letters })?;
        for &hold in &holds {
            match kind {
                event::Kind::Held => job.holds[hold as usize].add(members),
                _ => job.holds[hold as usize].remove(members),
            }
        }
        job.note(
            self.now,
            kind,
            &caller.requestor(),
            holds.into_iter().map(Hold::letter).collect(),
        );
        self.write(Write::Job(job.touched(self.now)));
        Ok(())
    }

    /// For an interactive job whose qsub has gone.
    pub fn delete_unattended(&mut self, number: JobNumber) {
        let Ok(entry) = self.entry(number) else { return };
        let requestor = with_message(entry.job.origin.owner(), "its qsub has gone");
        let first = self.state.parts.get(&entry.job.id(0)).and_then(|parts| parts.first());
        let is_exiting = first.is_some_and(|first| first.state.is_exiting);
        let run = entry.runs.get(&0).filter(|run| run.is_active() && run.stopping().is_none());
        match run.filter(|_| !is_exiting).cloned() {
            Some(run) => drop(self.delete_run(&requestor, *run, None)),
            None => self.cancel(&requestor, number, entry.pending.clone()),
        }
    }

    fn cancel(&mut self, requestor: &str, number: JobNumber, members: Indices) {
        let (requestor, exit_status) = (requestor.into(), self.state.canceled_status());
        let (time, (reason, dependency)) = (self.now, Default::default());
        self.end_waiting(Cancellation {
            number,
            members,
            time,
            requestor,
            reason,
            dependency,
            exit_status,
        });
    }

    /// Ends waiting members that can never run.
    pub(super) fn abort(
        &mut self,
        number: JobNumber,
        members: Indices,
        reason: String,
        dependency: String,
    ) {
        let (time, requestor, exit_status) = (self.now, String::new(), None);
        self.end_waiting(Cancellation {
            number,
            members,
            time,
            requestor,
            reason,
            dependency,
            exit_status,
        });
    }

    /// However many members they are, it is one write.
    fn end_waiting(&mut self, cancellation: Cancellation) {
        let (number, members) = (cancellation.number, cancellation.members.clone());
        let Some(entry) = self.state.jobs.get(&number).filter(|_| !members.is_empty()) else {
            return;
        };
        let (name, is_last) = (entry.job.name_of(&members), entry.pending == members);
        let (kind, fields) = accounting::cancellation_fields(&cancellation);
        self.forget_for_good(number, &members);
        self.account(kind, name, fields);
        self.write(Write::Cancellation(cancellation));
        self.drop_dependencies(number, &members, is_last);
    }

    /// Returns a notice if the run's node cannot be told now.
    fn delete_run(&mut self, requestor: &str, run: Run, delay: Option<u32>) -> Option<String> {
        let (id, node) = (run.id.job, run.first_node().to_owned());
        let job = self.state.jobs.get(&id.number)?.job_of(run.member());
        let (requestor, kill_delay) =
            (requestor.to_owned(), delay.unwrap_or(self.state.kill_delay_of(job)));
        if run.stopping().is_none_or(|stopping| stopping.requeues) {
            self.account(accounting::Kind::Deleted, id, accounting::requestor_field(&requestor));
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
        self.cancel(&caller.requestor(), number, pending);
        for mut run in active {
            self.delete_run(&caller.requestor(), run.clone(), Some(0));
            // In place of whatever would have had it run again.
            if let Phase::Active(active) = &mut run.phase {
                let reason = format!("Job purged at request of {}", caller.requestor());
                active.stopping = Some(Box::new(Stopping { reason, ..Stopping::default() }));
            }
            self.finish(run, End { exit_status: exit_status::TERMINATED, ..End::default() });
        }
        if is_whole {
            self.resolve_dependencies();
            self.write(Write::RemoveJob(number));
        }
    }

    fn run_by_hand(
        &mut self,
        caller: &Caller,
        mut job: Job,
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
        if job.particulars().is_en_route {
            return Err(Code::BadState.because("job waits in a routing queue"));
        }
        let named = hosts
            .split('+')
            .filter_map(|host| host.split([':', '/']).next().filter(|h| !h.is_empty()));
        let node_id = |name| match self.state.nodes.find(name) {
            Ok(entry) => Ok(entry.node.id),
            Err(refusal) => Err(refusal.about(name)),
        };
        let hosts: Vec<_> = named.unique().map(node_id).try_collect()?;
        let request = &self.entry(job.number)?.job_of(member).needs.request;
        let placement = (self.state.scheduler.place_now(request, &hosts))
            .map_err(|shortfall| Code::Unavailable.because(format!("needs {shortfall} free")))?;
        let id = job.id(member);
        job.note(self.now, event::Kind::Run, &caller.requestor(), id.to_string());
        self.write(Write::Job(job));
        self.start(id, &placement);
        Ok(())
    }
}

fn check_message(message: &str) -> Result<(), Refusal> {
    if message.len() > MESSAGE_BYTES {
        return Err(
            Code::InvalidRequest.because(format!("a message has at most {MESSAGE_BYTES} bytes"))
        );
    }
    Kind::Text.parse(message).map(drop).map_err(|why| why.about("the message"))
}

fn with_message(requestor: String, message: &str) -> String {
    if message.is_empty() { requestor } else { format!("{requestor}: {message}") }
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
    job.check_whole(members)?;
    match pending.is_empty() {
        true => Err(Code::BadState.because("job already running")),
        false => Ok(()),
    }
}
