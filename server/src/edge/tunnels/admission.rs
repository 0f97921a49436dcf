//! Who may open which tunnel, and where it leads.

use std::sync::Arc;

use torsion_proto::{
    Code, JobId, JobName, JobNumber, Refusal,
    attributes::Access,
    host,
    wire::tunnel::{Open, Peek, open::Purpose},
};

use crate::{
    machine::Caller,
    model::{Job, Stream},
    state::{Entry, SessionId, State},
};

pub enum Target {
    Attendance(JobNumber),
    Node(Arc<str>, SessionId),
}

/// Also spells out the job's id, for the node.
pub fn admit(state: &State, caller: &Caller, open: &mut Open) -> Result<Target, Refusal> {
    match open.purpose.as_mut().ok_or_else(|| Code::Protocol.because("an unknown tunnel"))? {
        Purpose::Attend(job) => Ok(Target::Attendance(own_session(state, caller, job)?.number)),
        Purpose::Terminal(job) => first_node(state, own_session(state, caller, job)?),
        Purpose::Peek(peek) => {
            let (entry, id) = find(state, &mut peek.job)?;
            if !caller.owns(&entry.job) && caller.role(state) < Access::Operator {
                return Err(Code::Unauthorized.because("only its owner and operators may do this"));
            }
            if state.interactive.contains(&id.number) {
                return Err(Code::InvalidRequest.because("an interactive job has no output file"));
            }
            match state.run_of(id) {
                Some((_, run)) if !run.is_active() && !entry.pending.contains(run.member()) => {
                    Err(ended(caller, &entry.job, id, peek))
                }
                _ => first_node(state, id),
            }
        }
        Purpose::Errand(errand) => {
            caller.require(state, Access::Manager)?;
            node(state, &errand.node)
        }
    }
}

pub fn out_of_reach(node: &str) -> Refusal {
    Code::Unavailable.because(format!("node {node} cannot be reached"))
}

fn find<'a>(state: &'a State, typed: &mut String) -> Result<(&'a Entry, JobId), Refusal> {
    let name = state.parse_id(typed)?;
    let entry = state.jobs.get(&name.number()).ok_or(Code::UnknownJob)?;
    let first = entry.members_named(name).and_then(|members| members.first());
    let first = entry.job.id(first.ok_or(Code::UnknownJob)?);
    if name != JobName::One(first) {
        return Err(Code::BadArray.because(format!("name one member, such as {first}")));
    }
    *typed = state.full_id(first);
    Ok((entry, first))
}

/// Not even a manager gets another's terminal, and the owner only where it was asked for.
fn own_session(state: &State, caller: &Caller, typed: &mut String) -> Result<JobId, Refusal> {
    let (entry, id) = find(state, typed)?;
    if !caller.owns(&entry.job) || *caller.host != entry.job.origin.host {
        return Err(Code::Unauthorized.because("only the qsub that submitted it may do this"));
    }
    match state.interactive.contains(&id.number) {
        true => Ok(id),
        false => Err(Code::InvalidRequest.because("it is not an unfinished interactive job")),
    }
}

/// The subject is the file, if the caller is its owner and can read it without the node.
fn ended(caller: &Caller, job: &Job, id: JobId, peek: &Peek) -> Refusal {
    let asked = if peek.is_error { Stream::Error } else { Stream::Output };
    let file = job.destination_of(job.joined_into().unwrap_or(asked), id.index);
    let refusal = Code::BadState.because(match file.host.as_str() {
        "" => format!("it has ended; its output is {} in its owner's home", file.path),
        host => format!("it has ended; its output went to {host}:{}", file.path),
    });
    match caller.owns(job) && host::is_same(&file.host, &caller.host) {
        true => refusal.about(file.path),
        false => refusal,
    }
}

fn first_node(state: &State, id: JobId) -> Result<Target, Refusal> {
    let run = state.run_of(id).map(|(_, run)| run).filter(|run| run.is_active());
    node(state, run.ok_or_else(|| Code::BadState.because("it is not running"))?.first_node())
}

fn node(state: &State, name: &str) -> Result<Target, Refusal> {
    let entry = state.nodes.find(name)?;
    let link = entry.link.as_ref().ok_or_else(|| out_of_reach(name))?;
    Ok(Target::Node(entry.node.name.clone(), link.session))
}
