//! The value of each attribute of the server, a queue or a node.

use itertools::Itertools;
use torsion_proto::{
    Refusal, VERSION,
    attributes::{NodeAttribute, QueueAttribute, ServerAttribute},
    resources::Size,
    wire::batch::{Describe, Object, Status},
};

use super::{Sink, show_value, status};
use crate::state::{Counts, JobState, Link, NodeEntry, QueueEntry, State};

pub fn describe(state: &State, request: &Describe) -> Result<Vec<Status>, Refusal> {
    let queue = |entry| queue(state, entry);
    let node = |entry| node(state, entry);
    Ok(match (request.object(), request.name.as_str()) {
        (Object::Server, _) => vec![server(state)],
        (Object::Queue, "") => {
            state.queues.values().sorted_by_key(|entry| entry.queue.rank).map(queue).collect()
        }
        (Object::Queue, name) => vec![queue(state.queue(name)?)],
        (Object::Node, "") => state.nodes.iter().map(node).collect(),
        (Object::Node, name) => match name.strip_prefix(':') {
            None => vec![node(state.nodes.find(name)?)],
            Some(property) => {
                let has_it = |entry: &&NodeEntry| {
                    entry
                        .node
                        .settings
                        .list(NodeAttribute::Properties)
                        .iter()
                        .any(|own| own == property)
                };
                state.nodes.iter().filter(has_it).map(node).collect()
            }
        },
    })
}

fn server(state: &State) -> Status {
    use ServerAttribute::*;
    let counts =
        state.queues.values().map(|entry| entry.counts).fold(Counts::default(), Counts::plus);
    status(state.server_name().into(), |attribute, sink| match attribute {
        State => sink("", &if state.server.is_on(Scheduling) { "Active" } else { "Idle" }),
        TotalJobs => sink("", &counts.total()),
        StateCount => show_counts(counts, sink),
        ResourcesAssigned => show_assigned(state, None, sink),
        Version => sink("", &VERSION),
        NextJobNumber => sink("", &state.next_job_number),
        _ => show_value(state.server.get(attribute), sink),
    })
}

fn queue(state: &State, entry: &QueueEntry) -> Status {
    use QueueAttribute::*;
    status(entry.queue.name.to_string(), |attribute, sink| match attribute {
        TotalJobs => sink("", &entry.counts.total()),
        StateCount => show_counts(entry.counts, sink),
        ResourcesAssigned => show_assigned(state, Some(&entry.queue.name), sink),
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

fn show_assigned(state: &State, queue: Option<&str>, sink: Sink) {
    let running = state
        .nodes
        .iter()
        .flat_map(|entry| &entry.jobs)
        .unique()
        .filter_map(|&id| state.run_of(id));
    let chosen =
        running.filter(|(entry, _)| queue.is_none_or(|queue| *entry.job.who().queue == *queue));
    let shares = chosen.flat_map(|(_, run)| &run.shares);
    let (nodes, memory) = shares
        .fold((0, 0u64), |(nodes, memory), share| (nodes + 1, memory.saturating_add(share.memory)));
    if nodes > 0 {
        sink("nodect", &nodes);
        sink("mem", &Size::from_bytes(memory));
    }
}

fn node(state: &State, entry: &NodeEntry) -> Status {
    use NodeAttribute::*;
    let node = &entry.node;
    status(node.name.to_string(), |attribute, sink| match (attribute, &entry.link) {
        (State, _) => sink("", &node_state(entry)),
        (PowerState, _) => sink("", &"Running"),
        (Slots, _) => sink("", &node.slots()),
        (Type, _) => sink("", &"cluster"),
        (Jobs, _) if !entry.jobs.is_empty() => {
            let shares = entry.jobs.iter().filter_map(|&id| {
                let share =
                    state.run_of(id)?.1.shares.iter().find(|share| share.node == node.name)?;
                Some(format!("{}/{}", share.slots, state.full_id(id)))
            });
            sink("", &shares.format(","));
        }
        (GpuStatus, Some(link)) => {
            let found = link.health.hardware.iter().filter(|found| !found.gpu_status.is_empty());
            found.for_each(|found| sink("", &found.gpu_status));
        }
        (Status, Some(link)) => sink("", &health(state, entry, link)),
        _ => show_value(node.settings.get(attribute), sink),
    })
}

fn node_state(entry: &NodeEntry) -> String {
    let is_full = entry.used_slots.len() >= entry.node.slots().into();
    let states = [
        ("down", !entry.is_up()),
        ("offline", entry.node.is_offline()),
        ("job-exclusive", is_full),
        ("busy", entry.link.as_ref().is_some_and(Link::is_busy)),
    ];
    let text = states.into_iter().filter(|(_, holds)| *holds).map(|(name, _)| name).join(",");
    if text.is_empty() { "free".into() } else { text }
}

fn health(state: &State, entry: &NodeEntry, link: &Link) -> String {
    let (health, heard) = (&link.health, link.heard);
    let trouble = link.trouble.as_ref().map(|trouble| format!("ERROR {}", trouble.why));
    let checkpoint = health.checkpoints.as_ref().map(|ability| match link.checkpoint_method() {
        Some(method) => method.as_str_name().to_lowercase(),
        None => format!("none ({})", ability.obstacle),
    });
    let remarks =
        [("message", link.fault().map(String::from).or(trouble)), ("checkpoint", checkpoint)];
    let remarks = remarks.into_iter().filter_map(|(name, text)| {
        Some(format!("{name}={},", text?.replace(|c: char| c == ',' || c.is_control(), " ")))
    });
    format!(
        "opsys=linux,uname={},totmem={},availmem={},physmem={},ncpus={},loadave={:.2},state=free,\
         {}version={},rectime={heard},jobs={}",
        health.uname.replace(',', " "),
        Size::in_kilobytes(health.memory_bytes.saturating_add(health.swap_bytes)),
        Size::in_kilobytes(health.available_memory_bytes),
        Size::in_kilobytes(health.memory_bytes),
        health.cpus,
        health.load,
        remarks.format(""),
        health.version,
        entry.jobs.iter().map(|id| state.full_id(id)).format(" "),
    )
}
