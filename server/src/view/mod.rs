//! What `qstat`, `pbsnodes` and `qmgr` are shown. Nothing here changes the state.

mod comment;
mod condition;
mod job;
mod listing;
mod lookup;
mod nodes;
mod objects;
mod page;
mod run;
mod selection;
mod trace;

use std::fmt::Display;

pub use listing::{Listing, Look, Pause};
pub use lookup::{Archived, Stretch, find, in_full, outcome};
pub use objects::{describe, describe_page};
pub use page::{Environments, Page};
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

/// Most are empty, and glibc's `memcmp` takes a hundred times as long over an empty string, whose
/// address is not mapped.
fn is_same_resource(one: &str, other: &str) -> bool {
    if one.is_empty() { other.is_empty() } else { one == other }
}

/// The attributes with these names, in the table's order; with no names, all.
fn chosen<A: Attribute>(names: &[String]) -> Vec<A> {
    let named: Vec<A> = names.iter().filter_map(|name| A::named(name)).collect();
    A::ALL.iter().copied().filter(|known| names.is_empty() || named.contains(known)).collect()
}

fn status<A: Attribute>(name: String, attributes: &[A], mut show: impl FnMut(A, Sink)) -> Status {
    let mut fields = Vec::new();
    for &attribute in attributes {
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
