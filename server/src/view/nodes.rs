//! The value of each attribute of a node.

use std::collections::HashMap;

use itertools::Itertools;
use torsion_proto::{
    Indices, JobId, Refusal,
    attributes::NodeAttribute,
    resources::Size,
    wire::batch::{Cursor, Describe, Status},
};
use torsion_scheduler::NodeId;

use super::{chosen, show_value, status};
use crate::state::{Link, NodeEntry, State};

/// A page has about a millisecond's work: a unit for each job on a node, and these for the node.
const PAGE_COST: usize = 2000;
const NODE_COST: usize = 8;
/// A job with more nodes than this gets a table of them.
const FEW_NODES: usize = 16;

struct Viewer<'a> {
    state: &'a State,
    attributes: Vec<NodeAttribute>,
    suffix: String,
    slots_by_node: HashMap<JobId, HashMap<&'a str, &'a Indices>>,
}

pub fn describe(
    state: &State,
    request: &Describe,
) -> Result<(Vec<Status>, Option<Cursor>), Refusal> {
    let (attributes, suffix) = (chosen(&request.attributes), state.suffix());
    let shows_jobs =
        [NodeAttribute::Jobs, NodeAttribute::Status].iter().any(|a| attributes.contains(a));
    let mut viewer = Viewer { state, attributes, suffix, slots_by_node: HashMap::new() };
    let property = request.name.strip_prefix(':');
    if property.is_none() && !request.name.is_empty() {
        return Ok((vec![viewer.node(state.nodes.find(&request.name)?)], None));
    }
    let first = request.resume.unwrap_or_default().index;
    let (mut statuses, mut cost) = (Vec::new(), 0);
    for entry in state.nodes.starting_at(NodeId(first)) {
        if cost >= PAGE_COST && request.resume.is_some() {
            return Ok((statuses, Some(Cursor { index: entry.node.id.0, ..Cursor::default() })));
        }
        let properties = entry.node.settings.list(NodeAttribute::Properties);
        if property.is_none_or(|property| properties.iter().any(|own| own == property)) {
            cost += NODE_COST + if shows_jobs { entry.jobs.len() } else { 0 };
            statuses.push(viewer.node(entry));
        }
    }
    Ok((statuses, None))
}

impl<'a> Viewer<'a> {
    fn node(&mut self, entry: &NodeEntry) -> Status {
        use NodeAttribute::*;
        let node = &entry.node;
        let jobs = entry.jobs.iter().take_while(|_| self.attributes.contains(&Jobs)).collect_vec();
        let jobs = jobs.into_iter().filter_map(|&id| Some((id, self.slots_of(id, &node.name)?)));
        let (jobs, suffix) = (jobs.collect_vec(), &self.suffix);
        status(node.name.to_string(), &self.attributes, |attribute, sink| {
            match (attribute, &entry.link) {
                (State, _) => sink("", &node_state(entry)),
                (PowerState, _) => sink("", &"Running"),
                (Slots, _) => sink("", &node.slots()),
                (Type, _) => sink("", &"cluster"),
                (Jobs, _) if !jobs.is_empty() => {
                    let shares = jobs.iter().format_with(",", |(id, slots), put| {
                        put(&format_args!("{slots}/{id}{suffix}"))
                    });
                    sink("", &shares);
                }
                (GpuStatus, Some(link)) => {
                    let found = link.health.hardware.iter().map(|found| &found.gpu_status);
                    found.filter(|text| !text.is_empty()).for_each(|text| sink("", text));
                }
                (Status, Some(link)) => sink("", &health(entry, link, suffix)),
                _ => show_value(node.settings.get(attribute), sink),
            }
        })
    }

    fn slots_of(&mut self, job: JobId, node: &str) -> Option<&'a Indices> {
        let (_, run) = self.state.run_of(job)?;
        if run.shares.len() <= FEW_NODES {
            return Some(&run.shares[run.place_of(node)?].slots);
        }
        let table = || run.shares.iter().map(|share| (&*share.node, &share.slots)).collect();
        self.slots_by_node.entry(job).or_insert_with(table).get(node).copied()
    }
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

fn health(entry: &NodeEntry, link: &Link, suffix: &str) -> String {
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
        entry.jobs.iter().format_with(" ", |id, put| put(&format_args!("{id}{suffix}"))),
    )
}
