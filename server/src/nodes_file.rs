//! `server_priv/nodes`: a line for each node, `NAME np=8 gpus=2 PROPERTY...`. As in Torque, it is
//! read when the server starts, and rewritten when qmgr changes what it says.

use std::collections::HashSet;

use itertools::{
    Either::{Left, Right},
    Itertools,
};
use torsion_proto::{
    attributes::{Attribute, NodeAttribute, Settings},
    host::files::setting_lines,
    node_names,
    wire::batch::{Setting, setting::Operation},
};

use crate::model::Node;

/// What the file says of a node. The rest, such as its note, is only in the store.
pub const ATTRIBUTES: [NodeAttribute; 10] = [
    NodeAttribute::Slots,
    NodeAttribute::Gpus,
    NodeAttribute::ServicePort,
    NodeAttribute::ManagerPort,
    NodeAttribute::NumNodeBoards,
    NodeAttribute::NumaBoardStr,
    NodeAttribute::NumaGpuNodeStr,
    NodeAttribute::Mics,
    NodeAttribute::TimeToLive,
    NodeAttribute::Properties,
];

#[derive(Debug, PartialEq)]
pub struct Line {
    pub name: String,
    pub settings: Settings<NodeAttribute>,
}

pub fn parse(text: &str) -> Result<Vec<Line>, String> {
    let (mut seen, mut lines, mut typed) = (HashSet::new(), Vec::new(), setting_lines(text));
    while let Some((number, text)) = typed.next() {
        let mut text = text.to_owned();
        while text.ends_with('\\') {
            text.pop();
            text.extend(typed.next().iter().flat_map(|(_, more)| [" ", more]));
        }
        let (names, settings) = parse_line(&text).map_err(|why| format!("line {number}: {why}"))?;
        for name in names {
            if !seen.insert(name.to_lowercase()) {
                return Err(format!("line {number}: node {name} is listed twice"));
            }
            lines.push(Line { name, settings: settings.clone() });
        }
    }
    Ok(lines)
}

/// A line may name a range of nodes, such as `n[01-16]`.
fn parse_line(text: &str) -> Result<(Vec<String>, Settings<NodeAttribute>), String> {
    let text = text.split('=').map(str::trim).join("=");
    let mut words = text.split_whitespace();
    let first = words.next().unwrap_or_default();
    // Torque's mark of a time-shared node.
    let names = node_names::expand(first.strip_suffix(":ts").unwrap_or(first))?;
    names.iter().try_for_each(|name| check_name(name))?;
    let (pairs, properties): (Vec<_>, Vec<_>) =
        words.partition_map(|word| word.split_once('=').map_or(Right(word), Left));
    let mut settings = Settings::default();
    let mut change = |setting| settings.change(&setting).map_err(|refusal| refusal.to_string());
    for (key, value) in pairs {
        if !NodeAttribute::named(key).is_some_and(|known| ATTRIBUTES.contains(&known)) {
            return Err(format!("a node takes np=, gpus= and properties, not {key}="));
        }
        change(Setting::new(key, value))?;
    }
    change(
        Setting::new(NodeAttribute::Properties.name(), properties.join(",")).with(Operation::Add),
    )?;
    check_properties(&settings)?;
    Ok((names, settings))
}

pub fn check_name(name: &str) -> Result<(), String> {
    match torsion_proto::resources::is_label(name) && name.len() <= 253 {
        true => Ok(()),
        false => Err(format!("{name:?} is not a host name")),
    }
}

/// A property must be something that a request can name, and that this file can hold; so must
/// any text that it holds, or the server could not read its own file.
pub fn check_properties(settings: &Settings<NodeAttribute>) -> Result<(), String> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || ",:+-_.".contains(c);
    for attribute in ATTRIBUTES {
        if settings.text(attribute).is_some_and(|text| !text.chars().all(is_plain)) {
            return Err(format!("{attribute} may hold only letters, digits and , : + - _ ."));
        }
    }
    let properties = settings.list(NodeAttribute::Properties);
    match properties.iter().find(|property| !torsion_proto::resources::is_label(property)) {
        Some(bad) => Err(format!("the property {bad:?} may hold only letters, digits and - _ .")),
        None => Ok(()),
    }
}

pub fn line_of(node: &Node) -> String {
    let words = ATTRIBUTES.into_iter().filter_map(|attribute| match attribute {
        NodeAttribute::Properties => {
            Some(node.settings.get(attribute)?.to_string().replace(',', " "))
        }
        _ => Some(format!("{attribute}={}", node.settings.get(attribute)?)),
    });
    [node.name.to_string()].into_iter().chain(words).join(" ") + "\n"
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tidied(text: &str) -> String {
        let node = |Line { name, settings }| Node {
            id: torsion_scheduler::NodeId(0),
            name: name.into(),
            settings,
            memory: None,
            longer_timeout: None,
        };
        parse(text).unwrap().into_iter().map(|line| line_of(&node(line))).collect()
    }

    #[test]
    fn a_file_as_people_type_it_means_the_same_as_a_clean_one() {
        let typed = "# rack 1\r\n\r\nn1\tfast  NP = 8 big # new\r\n  n2.example.org gpus=2\r\nn3";
        assert_eq!(tidied(typed), "n1 np=8 fast big\nn2.example.org gpus=2\nn3\n");
        let ranged = "n[09-10] np=2 \\\r\n  num_node_boards=1\nold:ts";
        assert_eq!(tidied(ranged), "n09 np=2 num_node_boards=1\nn10 np=2 num_node_boards=1\nold\n");
    }

    #[test]
    fn a_mistake_is_named_with_its_line() {
        for (text, complaint) in [
            ("n1\nn1 np=2", "line 2: node n1 is listed twice"),
            ("\nn1 np=many", "line 2: Illegal attribute or resource value for np"),
            ("n1 cores=8", "line 1: a node takes np=, gpus= and properties, not cores="),
            ("n1 a:b", "line 1: the property \"a:b\""),
            ("np=8", "line 1: \"np=8\" is not a host name"),
        ] {
            let error = parse(text).unwrap_err();
            assert!(error.starts_with(complaint), "{error}");
        }
    }
}
