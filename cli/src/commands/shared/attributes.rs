//! The attribute tables, for commands that learn only as they run which one they need.

use torsion_proto::{
    Refusal,
    attributes::{Attribute, Definition, NodeAttribute, QueueAttribute, ServerAttribute},
    wire::batch::Object,
};

pub fn definition(object: Object, name: &str) -> Result<&'static Definition, Refusal> {
    match object {
        Object::Server => ServerAttribute::find(name).map(Attribute::definition),
        Object::Queue => QueueAttribute::find(name).map(Attribute::definition),
        Object::Node => NodeAttribute::find(name).map(Attribute::definition),
    }
}

pub fn definitions(object: Object) -> Vec<&'static Definition> {
    fn all<A: Attribute>() -> Vec<&'static Definition> {
        A::ALL.iter().map(|attribute| attribute.definition()).collect()
    }
    match object {
        Object::Server => all::<ServerAttribute>(),
        Object::Queue => all::<QueueAttribute>(),
        Object::Node => all::<NodeAttribute>(),
    }
}
