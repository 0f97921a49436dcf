//! `qdel`, and the other ways in which a job ends without having run.

use itertools::Itertools;
use torsion_proto::{
    Code, Indices, JobNumber, Refusal, Timestamp,
    attributes::{Access, Kind, ServerAttribute},
    exit_status,
    wire::{
        batch::{
            Control,
            control::{Action, Delete},
        },
        node::End,
        store::{event, run::Stopping},
    },
};

use super::{Round, Target};
use crate::{
    accounting,
    machine::{Caller, Machine},
    model::{Cancellation, Phase, Run},
    state::Write,
};

const MESSAGE_BYTES: usize = 1024;
/// In one turn of `qdel -c`. Moving a job to history takes several times as long as changing it.
const CLEARED_AT_ONCE: usize = 100;

impl Machine {
    /// Returns what the user should know.
    pub(super) fn delete(
        &mut self,
        caller: &Caller,
        &Target { number, ref members }: &Target,
        delete: &Delete,
        round: Round,
    ) -> Result<Vec<String>, Refusal> {
        if delete.purge && !self.state.server.is_on(ServerAttribute::OwnerPurge) {
            caller.require(&self.state, Access::Operator)?;
        }
        let entry = self.entry(number)?;
        let (pending, is_whole) = (&entry.pending & members, *members == entry.job.members());
        let active = entry.active_runs(members).cloned().collect_vec();
        let message = if delete.purge { "" } else { &delete.message };
        let requestor = with_message(caller.requestor(), message);
        self.cancel(&requestor, number, pending);
        if round == Round::Waiting && !active.is_empty() {
            return Ok(Vec::new());
        }
        if !delete.purge {
            return Ok(self.delete_runs(&requestor, number, active, delete.delay));
        }
        self.purge_runs(&requestor, number, active);
        if is_whole {
            self.settle_dependents(number);
            self.write(Write::RemoveJob(number));
        }
        Ok(Vec::new())
    }

    /// One turn of `qdel -c`, of the jobs that had ended by `time`. Says whether none is left.
    pub(in crate::machine) fn archive_completed(
        &mut self,
        caller: &Caller,
        time: Timestamp,
    ) -> Result<bool, Refusal> {
        caller.require(&self.state, Access::Operator)?;
        let queues = self.state.queues.values();
        let finished = queues.flat_map(|queue| queue.finished.range(..=(time, JobNumber::MAX)));
        let numbers = finished.map(|&(_, number)| number).take(CLEARED_AT_ONCE).collect_vec();
        numbers.iter().for_each(|&number| self.archive(number));
        Ok(numbers.len() < CLEARED_AT_ONCE)
    }

    /// For an interactive job whose qsub has gone.
    pub fn delete_unattended(&mut self, number: JobNumber) {
        let Ok(entry) = self.entry(number) else { return };
        let requestor = with_message(entry.job.origin.owner(), "its qsub has gone");
        let first = self.state.parts.get(&entry.job.id(0)).and_then(|parts| parts.first());
        let is_exiting = first.is_some_and(|first| first.state.is_exiting);
        let run = entry.runs.get(&0).filter(|run| run.is_active() && run.stopping().is_none());
        match run.filter(|_| !is_exiting).cloned() {
            Some(run) => drop(self.delete_runs(&requestor, number, vec![*run], None)),
            None => self.cancel(&requestor, number, entry.pending.clone()),
        }
    }

    fn cancel(&mut self, requestor: &str, number: JobNumber, members: Indices) {
        let (requestor, exit_status) = (requestor.into(), self.state.canceled_status());
        self.end_waiting(Cancellation {
            requestor,
            exit_status,
            ..self.cancellation(number, members)
        });
    }

    /// Ends waiting members that can never run.
    pub(in crate::machine) fn abort(
        &mut self,
        number: JobNumber,
        members: Indices,
        reason: String,
        dependency: String,
    ) {
        self.end_waiting(Cancellation { reason, dependency, ..self.cancellation(number, members) });
    }

    /// As yet with no cause.
    fn cancellation(&self, number: JobNumber, members: Indices) -> Cancellation {
        let (time, (requestor, reason, dependency, exit_status)) = (self.now, Default::default());
        Cancellation { number, members, time, requestor, reason, dependency, exit_status }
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

    /// Returns a notice for each run whose node cannot be told now.
    fn delete_runs(
        &mut self,
        requestor: &str,
        number: JobNumber,
        runs: Vec<Run>,
        delay: Option<u32>,
    ) -> Vec<String> {
        let first_time = runs.iter().filter(|run| run.deletion().is_none());
        let members: Indices = first_time.map(|run| run.member()..run.member() + 1).collect();
        if let Some(entry) = self.state.jobs.get(&number).filter(|_| !members.is_empty()) {
            let mut job = entry.job.clone();
            job.note(self.now, event::Kind::Deleted, requestor, members.to_string());
            self.write(Write::Job(job));
        }
        runs.into_iter().filter_map(|run| self.delete_run(requestor, run, delay)).collect()
    }

    fn delete_run(&mut self, requestor: &str, run: Run, delay: Option<u32>) -> Option<String> {
        let (id, node) = (run.id.job, run.first_node().to_owned());
        let job = self.state.jobs.get(&id.number)?.job_of(run.member());
        let (requestor, kill_delay) =
            (requestor.to_owned(), delay.unwrap_or(self.state.kill_delay_of(job)));
        if run.deletion().is_none() {
            self.account(accounting::Kind::Deleted, id, accounting::requestor_field(&requestor));
        }
        self.stop(run, Stopping { requestor, kill_delay, ..Stopping::default() });
        self.session_of(&node).is_none().then(|| {
            let id = self.state.full_id(id);
            format!("node {node} cannot be reached; job {id} will be deleted when it is back")
        })
    }

    /// Ends them without waiting for their nodes.
    fn purge_runs(&mut self, requestor: &str, number: JobNumber, runs: Vec<Run>) {
        self.delete_runs(requestor, number, runs.clone(), Some(0));
        for mut run in runs {
            // In place of whatever would have had it run again.
            if let Phase::Active(active) = &mut run.phase {
                let reason = format!("Job purged at request of {requestor}");
                active.stopping = Some(Box::new(Stopping { reason, ..Stopping::default() }));
            }
            self.finish(run, End { exit_status: exit_status::TERMINATED, ..End::default() });
        }
    }
}

/// Whether it is `qdel -c`.
pub(in crate::machine) fn is_clearing(control: &Control) -> bool {
    matches!(control.action, Some(Action::Delete(Delete { purge: true, .. })))
        && control.jobs == ["completed"]
}

pub(super) fn check_message(message: &str) -> Result<(), Refusal> {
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
