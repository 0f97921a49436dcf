//! `docs/reference.md` is written from the tables. After changing one, run this with `UPDATE=1`.

#![cfg(test)]

use std::{env, fs};

use torsion_proto::{
    attributes::{
        Access, Attribute, JobAttribute, NO_EFFECT, NodeAttribute, QueueAttribute, ServerAttribute,
    },
    limits,
    resources::{RECORDED, Resource, Size},
};

fn section<A: Attribute>(title: &str) -> String {
    let mut text = format!("\n## {title}\n\n| Name | Set by | Meaning |\n|---|---|---|\n");
    let definitions = || A::ALL.iter().map(|attribute| attribute.definition());
    for definition in definitions().filter(|d| ![NO_EFFECT, RECORDED].contains(&d.description)) {
        let role = match definition.access {
            Access::Owner => "owner",
            Access::Operator => "operator",
            Access::Manager => "manager",
            Access::ReadOnly => "",
        };
        text += &format!("| `{}` | {role} | {} |\n", definition.name, definition.description);
    }
    for remark in [RECORDED, NO_EFFECT] {
        let names: Vec<_> = definitions()
            .filter(|d| d.description == remark)
            .map(|d| format!("`{}`", d.name))
            .collect();
        if !names.is_empty() {
            text += &format!("\n{remark}: {}.\n", names.join(", "));
        }
    }
    text
}

fn limits() -> String {
    let size = |bytes: usize| Size::roughly(bytes as u64).to_string();
    let rows = [
        ("A script", size(limits::SCRIPT_BYTES)),
        ("A job's variables", size(limits::VARIABLES_BYTES)),
        ("One variable", size(limits::VARIABLE_BYTES)),
        ("An attribute's value", size(limits::VALUE_BYTES)),
        ("A name, such as a job's or an account's", size(limits::NAME_BYTES)),
        ("A queue's name", size(limits::QUEUE_NAME_BYTES)),
        ("One request", size(limits::MESSAGE_BYTES)),
        ("A request, less its script", size(limits::REQUEST_BYTES)),
        ("A job's dependencies", torsion_proto::attributes::MOST_DEPENDENCIES.to_string()),
        ("Members of an array", limits::ARRAY_MEMBERS.to_string()),
        ("Parts of a `nodes=` request", limits::REQUEST_PARTS.to_string()),
        (
            "Properties that `#` or `hostlist=` repeats, for all nodes",
            size(torsion_proto::resources::PROPERTY_BYTES),
        ),
        ("Slots of a node", limits::NODE_SLOTS.to_string()),
        (
            "A user's commands served at once; more wait their turn",
            limits::CONNECTIONS_PER_USER.to_string(),
        ),
    ];
    let rows = rows.map(|(what, most)| format!("| {what} | {most} |\n"));
    format!("\n## Limits\n\n| What | At most |\n|---|---|\n{}", rows.concat())
}

#[test]
fn the_reference_says_what_the_tables_do() {
    let expected = [
        "# Reference\n\nWritten from the tables in `proto/src` by `UPDATE=1 cargo test -p torsion-proto --test reference`.\n\
         Names may be given in any letter case. A manager may set whatever an operator may.\n"
            .to_owned(),
        section::<Resource>("Resources"),
        section::<JobAttribute>("Job attributes"),
        section::<QueueAttribute>("Queue attributes"),
        section::<ServerAttribute>("Server attributes"),
        section::<NodeAttribute>("Node attributes"),
        limits(),
    ]
    .concat();
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/reference.md");
    if env::var_os("UPDATE").is_some() {
        fs::write(path, &expected).unwrap();
    }
    assert!(
        fs::read_to_string(path).unwrap() == expected,
        "docs/reference.md is out of date: run with UPDATE=1"
    );
}
