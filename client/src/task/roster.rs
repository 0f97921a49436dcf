//! A job's nodes and slots.

use std::ops::Range;

use torsion_proto::{
    host,
    task::Slots,
    wire::task::{failure::Cause, layout::Node},
};

use super::Error;

#[derive(Debug, Clone)]
pub struct Roster {
    names: Vec<String>,
    slots: Slots,
}

impl Roster {
    pub fn new(nodes: Vec<Node>) -> Self {
        let slots = Slots::new(nodes.iter().map(|node| node.slots));
        Self { names: nodes.into_iter().map(|node| node.name).collect(), slots }
    }

    pub fn slot_count(&self) -> u32 {
        self.slots.count()
    }

    pub fn nodes(&self) -> Range<u32> {
        0..self.names.len() as u32
    }

    pub fn slots_on(&self, node: u32) -> Range<u32> {
        self.slots.on_node(node)
    }

    pub fn name(&self, node: u32) -> &str {
        self.names.get(node as usize).map_or("an unknown node", String::as_str)
    }

    /// By its exact name, or else with a domain added or left out.
    pub fn find(&self, name: &str) -> Option<u32> {
        let exact = self.nodes().find(|&node| self.name(node) == name);
        exact.or_else(|| self.nodes().find(|&node| host::is_same(self.name(node), name)))
    }

    pub fn node_of_slot(&self, slot: u32) -> Result<u32, Error> {
        let missing = || Error::failed(Cause::NotFound, format!("the job has no slot {slot}"));
        self.slots.node_of(slot).ok_or_else(missing)
    }

    pub fn slot_of_task(&self, task: u32) -> Result<u32, Error> {
        let missing = || Error::failed(Cause::NotFound, format!("the job has no task {task}"));
        self.slots.slot_of(task).ok_or_else(missing)
    }

    pub fn node_of_task(&self, task: u32) -> Result<u32, Error> {
        self.node_of_slot(self.slot_of_task(task)?)
    }
}
