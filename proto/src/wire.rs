//! The messages in `schema/`, and short ways to build and read the common ones.

use std::fmt::{Display, Write};

use bytes::Bytes;

pub mod batch {
    tonic::include_proto!("torsion.batch");
}
pub mod node {
    tonic::include_proto!("torsion.node");
}
pub mod shepherd {
    tonic::include_proto!("torsion.shepherd");
}
pub mod task {
    tonic::include_proto!("torsion.task");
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

impl Table {
    pub fn push(&mut self, cell: impl Display) {
        let before = self.text.len();
        // Writing to a String cannot fail.
        let _ = write!(self.text, "{cell}");
        self.cell_lengths.push((self.text.len() - before) as u32);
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
