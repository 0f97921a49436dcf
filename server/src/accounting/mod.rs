//! Torque's accounting log: what its records say, and how they reach the disk exactly once.

mod log;
mod server_log;

use std::fmt::Write;

pub use log::{Log, lines_of};
pub use server_log::{Keeping, ServerLog};
use torsion_proto::{
    Timestamp,
    attributes::JobAttribute,
    resources::{Resource, Size, Span},
    wire::node::End,
};

use crate::model::{Cancellation, Job, Run};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Record {
    pub time: Timestamp,
    pub kind: Kind,
    pub job_id: String,
    pub fields: String,
}

/// Each is the letter in the log.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum Kind {
    Queued = b'Q',
    Started = b'S',
    Ended = b'E',
    Deleted = b'D',
    Requeued = b'R',
    Checkpointed = b'C',
    Aborted = b'A',
}

/// For the records that do not name the owner anyway.
pub fn add_owner(fields: &mut String, job: &Job) {
    if !fields.starts_with("user=") {
        let space = if fields.is_empty() { "" } else { " " };
        *fields += &format!("{space}user={} owner={}", job.who().user, job.origin.owner());
    }
}

/// Without any message, since no value may hold a space.
pub fn requestor_field(requestor: &str) -> String {
    format!("requestor={}", requestor.split(": ").next().unwrap_or_default())
}

pub fn cancellation_fields(
    Cancellation { members, requestor, .. }: &Cancellation,
) -> (Kind, String) {
    let (kind, requestor) = match requestor.is_empty() {
        true => (Kind::Aborted, None),
        false => (Kind::Deleted, Some(requestor_field(requestor))),
    };
    let members = (members.len() > 1).then(|| format!("members={members}"));
    (kind, requestor.into_iter().chain(members).collect::<Vec<_>>().join(" "))
}

/// Ends in a space, as Torque's does.
pub fn start_fields(job: &Job, run: &Run) -> String {
    let mut fields = String::with_capacity(512);
    let mut add = |name: &dyn std::fmt::Display, value: &dyn std::fmt::Display| {
        // Writing to a String cannot fail.
        let start = fields.len();
        let _ = write!(fields, "{name}={value}");
        // Readers split a line at these.
        if fields[start..].contains([' ', '\t', ';']) {
            let plain = fields.split_off(start).replace([' ', '\t', ';'], "_");
            fields += &plain;
        }
        fields.push(' ');
    };
    add(&"user", &job.who().user);
    add(&"group", &job.who().group);
    if let Some(account) = job.settings.text(JobAttribute::Account) {
        add(&"account", &account);
    }
    add(&"jobname", &job.member_name(run.id.job.index));
    add(&"queue", &job.who().queue);
    add(&"ctime", &job.created);
    add(&"qtime", &job.queued());
    add(&"etime", &job.eligible.unwrap_or(run.started).min(run.started));
    add(&"start_count", &run.id.attempt);
    add(&"start", &run.started);
    add(&"owner", &job.origin.owner());
    add(&"exec_host", &run.exec_host());
    if let Some(gpus) = run.exec_gpus() {
        add(&"exec_gpus", &gpus);
    }
    let list = &job.needs.list;
    for (resource, value) in list.iter() {
        add(&format_args!("Resource_List.{resource}"), value);
    }
    for extra in &job.particulars().extra_resources {
        add(&format_args!("Resource_List.{}", extra.resource), &extra.value);
    }
    if let (Some(nodes), None) = (list.get(Resource::Nodes), list.get(Resource::NeedNodes)) {
        add(&"Resource_List.neednodes", nodes);
    }
    fields
}

pub fn end_fields(job: &Job, run: &Run, end: &End) -> String {
    let usage = &run.usage;
    format!(
        "{}session={} total_execution_slots={} unique_node_count={} end={} Exit_status={} \
         resources_used.cput={} resources_used.vmem={} resources_used.walltime={} \
         resources_used.mem={} resources_used.energy_used=0{}",
        start_fields(job, run),
        usage.session,
        run.slot_count(),
        run.shares.len(),
        end.time,
        end.exit_status,
        usage.cpu_millis / 1000,
        Size::in_kilobytes(usage.virtual_bytes),
        Span(usage.wall_millis / 1000),
        Size::in_kilobytes(usage.memory_bytes),
        lost_field(end).map(|field| format!(" {field}")).unwrap_or_default(),
    )
}

pub fn lost_field(end: &End) -> Option<String> {
    (!end.lost_nodes.is_empty()).then(|| format!("lost_nodes={}", end.lost_nodes.join("+")))
}
