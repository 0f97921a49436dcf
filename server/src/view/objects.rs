//! The value of each attribute of the server or a queue.

use itertools::Itertools;
use torsion_proto::{
    Refusal, VERSION,
    attributes::{QueueAttribute, ServerAttribute},
    resources::Size,
    wire::batch::{Cursor, Describe, Object, Status},
};

use super::{Sink, chosen, nodes, show_value, status};
use crate::state::{Assigned, Counts, JobState, QueueEntry, State};

/// For a request that does not ask for pages.
pub fn describe(state: &State, request: &Describe) -> Result<Vec<Status>, Refusal> {
    describe_page(state, request).map(|(statuses, _)| statuses)
}

/// Also says where the next page starts, if there is one.
pub fn describe_page(
    state: &State,
    request: &Describe,
) -> Result<(Vec<Status>, Option<Cursor>), Refusal> {
    let queues = match (request.object(), request.name.as_str()) {
        (Object::Node, _) => return nodes::describe(state, request),
        (Object::Server, _) => {
            return Ok((vec![server(state, &chosen(&request.attributes))], None));
        }
        (Object::Queue, "") => state.queues.values().sorted_by_key(|one| one.queue.rank).collect(),
        (Object::Queue, name) => vec![state.queue(name)?],
    };
    let attributes = chosen(&request.attributes);
    Ok((queues.into_iter().map(|entry| queue(entry, &attributes)).collect(), None))
}

fn server(state: &State, attributes: &[ServerAttribute]) -> Status {
    use ServerAttribute::*;
    let counts =
        state.queues.values().map(|entry| entry.counts).fold(Counts::default(), Counts::plus);
    status(state.server_name().into(), attributes, |attribute, sink| match attribute {
        State => sink("", &if state.server.is_on(Scheduling) { "Active" } else { "Idle" }),
        TotalJobs => sink("", &counts.total()),
        StateCount => show_counts(counts, sink),
        ResourcesAssigned => show_assigned(state.queues.values(), sink),
        Version => sink("", &VERSION),
        NextJobNumber => sink("", &state.next_job_number),
        _ => show_value(state.server.get(attribute), sink),
    })
}

fn queue(entry: &QueueEntry, attributes: &[QueueAttribute]) -> Status {
    use QueueAttribute::*;
    status(entry.queue.name.to_string(), attributes, |attribute, sink| match attribute {
        TotalJobs => sink("", &entry.counts.total()),
        StateCount => show_counts(entry.counts, sink),
        ResourcesAssigned => show_assigned([entry].into_iter(), sink),
        _ => show_value(entry.queue.settings.get(attribute), sink),
    })
}

fn show_counts(counts: Counts, sink: Sink) {
    use JobState::*;
    let [queued, held, waiting, running, complete] =
        [Queued, Held, Waiting, Running, Complete].map(|s| counts.of(s));
    sink(
        "",
        &format_args!(
            "Transit:0 Queued:{queued} Held:{held} Waiting:{waiting} Running:{running} Exiting:0 Complete:{complete} "
        ),
    );
}

fn show_assigned<'a>(queues: impl Iterator<Item = &'a QueueEntry>, sink: Sink) {
    let all = queues.map(|queue| queue.assigned);
    let Assigned { nodes, memory } = all.fold(Assigned::default(), Assigned::plus);
    if nodes > 0 {
        sink("nodect", &nodes);
        sink("mem", &Size::from_bytes(memory));
    }
}
