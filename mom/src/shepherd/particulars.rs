//! What many parts of a shepherd look up in a job's launch.

use std::sync::LazyLock;

use torsion_proto::wire::shepherd::{Bounds, Launch};

pub fn bounds(launch: &Launch) -> &Bounds {
    static NONE: LazyLock<Bounds> = LazyLock::new(Bounds::default);
    launch.bounds.as_ref().unwrap_or_else(|| &NONE)
}

pub fn variable<'a>(launch: &'a Launch, name: &str) -> Option<&'a str> {
    str::from_utf8(&launch.environment.iter().find(|variable| variable.name == name)?.value).ok()
}

pub fn own_node_name(launch: &Launch) -> String {
    launch.team().names_of([launch.team().own_node]).concat()
}

pub fn first_node_name(launch: &Launch) -> String {
    launch.team().names_of([0]).concat()
}
