//! The listings.

use std::io::{self, Write};

use torsion_client::Client;
use torsion_proto::{
    attributes::{Attribute, NodeAttribute},
    wire::batch::{Object, Status},
};

use super::{Options, unless_refused};
use crate::commands::shared::{
    console::{Console, Outcome},
    json, server,
    text::{full_name, printable},
    xml,
};

pub fn nodes(options: &Options, client: &mut Client, console: &mut Console) -> Outcome {
    let (states, names) = match options.list {
        true => listed_states(&options.nodes),
        false => (&[][..], &options.nodes[..]),
    };
    let is_brief = options.list && !options.xml && !options.json.is_wanted();
    let brief = [NodeAttribute::State, NodeAttribute::Note].map(Attribute::name);
    let attributes = if is_brief { &brief[..] } else { &[] };
    let mut nodes = Vec::new();
    for name in server::or_all(names) {
        let found = server::describe_only(client, Object::Node, name, attributes);
        nodes.extend(unless_refused(found, console)?);
    }
    if nodes.is_empty() && console.has_failed() && !options.json.is_wanted() {
        return Ok(());
    }
    nodes.retain(|node| is_in(states, node));
    let out = &mut console.out;
    if options.json.is_wanted() {
        json::write(out, Object::Node, &nodes)?;
    } else if options.xml {
        out.write_all(xml::OPENING)?;
        nodes.iter().try_for_each(|node| xml::write(out, "Node", "name", &node.into()))?;
        out.write_all(xml::CLOSING)?;
    } else if is_brief {
        nodes.iter().try_for_each(|node| write_line(out, node, options.with_notes))?;
    } else {
        nodes.iter().try_for_each(|node| write_all_attributes(out, node, options.diagnose))?;
    }
    Ok(())
}

/// The states that `-l` lists, none meaning all, and the arguments that are left to name nodes.
fn listed_states(arguments: &[String]) -> (&'static [&'static str], &[String]) {
    let states: &[&str] = match arguments.first().map(|word| word.to_lowercase()).as_deref() {
        Some("all") => &[],
        Some("up") => &["free", "job-exclusive", "job-sharing", "busy", "reserve"],
        Some("active") => &["job-exclusive", "job-sharing", "busy"],
        Some("free") => &["free"],
        Some("busy") => &["busy"],
        Some("job-exclusive") => &["job-exclusive"],
        Some("job-sharing") => &["job-sharing"],
        Some("reserve") => &["reserve"],
        Some("offline") => &["offline"],
        Some("down") => &["down"],
        Some("unknown" | "state-unknown") => &["state-unknown"],
        _ => return (&["down", "offline", "state-unknown"], arguments),
    };
    (states, &arguments[1..])
}

fn state(node: &Status) -> &str {
    node.get(NodeAttribute::State.name()).unwrap_or("state-unknown")
}

fn is_in(states: &[&str], node: &Status) -> bool {
    states.is_empty() || state(node).split(',').any(|state| states.contains(&state))
}

fn write_line(out: &mut impl Write, node: &Status, with_note: bool) -> io::Result<()> {
    match node.get(NodeAttribute::Note.name()).filter(|_| with_note) {
        Some(note) => writeln!(out, "{:20} {:26} {}", node.name, state(node), printable(note)),
        None => writeln!(out, "{:20} {}", node.name, state(node)),
    }
}

fn write_all_attributes(
    out: &mut impl Write,
    node: &Status,
    is_status_split: bool,
) -> io::Result<()> {
    writeln!(out, "{}", node.name)?;
    for field in &node.fields {
        let value = printable(&field.value);
        if is_status_split && field.name == NodeAttribute::Status.name() {
            for (name, value) in value.split(',').filter_map(|item| item.split_once('=')) {
                writeln!(out, "     {}.{name} = {value}", field.name)?;
            }
        } else {
            writeln!(out, "     {} = {value}", full_name(&field.name, &field.resource))?;
        }
    }
    writeln!(out)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::commands::shared::fixtures::{printed, status};

    #[test]
    fn a_state_may_come_before_the_names() {
        let node = status("n2", &[("state", "down,offline"), ("note", "fan")]);
        let is_listed = |word: &str| is_in(listed_states(&[word.into()]).0, &node);
        assert_eq!(["all", "n2", "offline", "up"].map(is_listed), [true, true, true, false]);
        assert_eq!(listed_states(&["all".into(), "n2".into()]).1, ["n2"]);
        assert_eq!(
            printed(|out| write_line(out, &node, true)),
            "n2                   down,offline               fan\n"
        );
    }
}
