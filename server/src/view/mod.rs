//! What `qstat`, `pbsnodes` and `qmgr` are shown. Nothing here changes the state.

mod comment;
mod condition;
mod job;
mod listing;
mod objects;
mod run;
mod trace;

use std::fmt::Display;

pub use listing::{Archived, Listing, Page, Position, find, in_full, outcome};
pub use objects::describe;
pub use run::walltime_used;
use torsion_proto::{
    attributes::{Attribute, Value},
    resources::ResourceList,
    wire::batch::{Field, Status},
};
pub use trace::trace;

/// Takes an attribute's values: one with no resource, or one for each resource.
type Sink<'a> = &'a mut dyn FnMut(&str, &dyn Display);

fn show_value(value: Option<&Value>, sink: Sink) {
    match value {
        Some(Value::Resources(list)) => show_resources(list, sink),
        Some(value) => sink("", value),
        None => {}
    }
}

fn show_resources(list: &ResourceList, sink: Sink) {
    list.iter().for_each(|(resource, value)| sink(resource.name(), value));
}

/// Every attribute of a table, in its order, as `show` gives them.
fn status<A: Attribute>(name: String, mut show: impl FnMut(A, Sink)) -> Status {
    let mut fields = Vec::new();
    for &attribute in A::ALL {
        show(attribute, &mut |resource, value| {
            fields.push(Field {
                name: attribute.name().into(),
                resource: resource.into(),
                value: value.to_string(),
            });
        });
    }
    Status { name, fields, variables: Vec::new() }
}
