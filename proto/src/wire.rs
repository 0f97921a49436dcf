//! The messages in `schema/`, and short ways to build and read the common ones.

mod codec;
mod hosts;

use std::{
    fmt::{Display, Write},
    sync::LazyLock,
};

use bytes::Bytes;

use crate::task::Slots;

pub mod batch {
    tonic::include_proto!("torsion.batch");
}
pub mod checkpoint {
    tonic::include_proto!("torsion.checkpoint");
}

pub mod membership {
    tonic::include_proto!("torsion.membership");
}

pub mod node {
    tonic::include_proto!("torsion.node");
}
pub mod replication {
    tonic::include_proto!("torsion.replication");
}
pub mod shepherd {
    tonic::include_proto!("torsion.shepherd");
}
pub mod task {
    tonic::include_proto!("torsion.task");
}
pub mod terminal {
    tonic::include_proto!("torsion.terminal");
}
pub mod tunnel {
    tonic::include_proto!("torsion.tunnel");
}
pub mod store {
    tonic::include_proto!("torsion.store");
}

use batch::{Setting, Status, Table, Variable, setting::Operation};

impl Setting {
    /// Sets `name`, which may have a resource after a dot.
    pub fn new(name: &str, value: impl Into<String>) -> Self {
        let (name, resource) = name.split_once('.').unwrap_or((name, ""));
        Self { name: name.into(), resource: resource.into(), value: value.into(), operation: 0 }
    }

    pub fn with(self, operation: Operation) -> Self {
        Self { operation: operation.into(), ..self }
    }
}

impl Variable {
    pub fn new(name: impl Into<Bytes>, value: impl Into<Bytes>) -> Self {
        Self { name: name.into(), value: value.into() }
    }
}

impl Status {
    pub fn get(&self, name: &str) -> Option<&str> {
        let (name, resource) = name.split_once('.').unwrap_or((name, ""));
        let field = self.fields.iter().find(|f| f.name == name && f.resource == resource)?;
        Some(&field.value)
    }
}

impl shepherd::Launch {
    pub fn team(&self) -> &shepherd::Team {
        static NOBODY: LazyLock<shepherd::Team> =
            LazyLock::new(|| shepherd::Team { uid: u32::MAX, ..Default::default() });
        self.team.as_ref().unwrap_or(&NOBODY)
    }
}

impl shepherd::Team {
    pub fn is_first(&self) -> bool {
        self.own_node == 0
    }

    pub fn has_sisters(&self) -> bool {
        self.hosts.len() > 1
    }

    pub fn slots(&self) -> Slots {
        Slots::new(self.hosts.iter().map(|host| host.slots))
    }

    pub fn names_of(&self, nodes: impl IntoIterator<Item = u32>) -> Vec<String> {
        nodes
            .into_iter()
            .filter_map(|node| Some(self.hosts.get(node as usize)?.name.clone()))
            .collect()
    }
}

/// The server's edge adds the term as it sends the order.
impl From<node::order::Kind> for node::Order {
    fn from(kind: node::order::Kind) -> Self {
        Self { kind: Some(kind), term: 0 }
    }
}

impl From<task::answer::Kind> for task::Answer {
    fn from(kind: task::answer::Kind) -> Self {
        Self { kind: Some(kind) }
    }
}

impl task::failure::Cause {
    pub fn saying(self, message: impl Into<String>) -> task::answer::Kind {
        task::answer::Kind::Failure(task::Failure { cause: self.into(), message: message.into() })
    }
}

impl Table {
    pub fn push(&mut self, cell: impl Display) {
        let before = self.text.len();
        // Writing to a String cannot fail.
        let _ = write!(self.text, "{cell}");
        self.cell_lengths.push((self.text.len() - before) as u32);
    }

    /// As `push`, without the cost of formatting.
    #[inline]
    pub fn push_text(&mut self, cell: &str) {
        self.text.push_str(cell);
        self.cell_lengths.push(cell.len() as u32);
    }

    /// Every cell, row after row.
    pub fn cells(&self) -> impl Iterator<Item = &str> {
        let mut rest = self.text.as_str();
        self.cell_lengths.iter().map_while(move |&length| {
            let cell;
            (cell, rest) = rest.split_at_checked(length as usize)?;
            Some(cell)
        })
    }
}
