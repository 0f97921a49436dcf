//! The offline mark and the note.

use itertools::Itertools;
use torsion_client::Client;
use torsion_proto::{
    attributes::{Attribute, NodeAttribute},
    wire::batch::{Object, Setting, Status, manage::Verb, setting::Operation},
};

use super::{Options, unless_refused};
use crate::commands::shared::{
    console::{Console, LOCAL_ERROR, Outcome, Stop},
    server,
};

pub fn nodes(options: &Options, client: &mut Client, console: &mut Console) -> Outcome {
    let mut nodes = Vec::new();
    for name in &options.nodes {
        let bare = |name| Status { name, ..Status::default() };
        let found = match options.addition {
            Some(_) => {
                server::describe_only(client, Object::Node, name, &[NodeAttribute::Note.name()])
            }
            None => server::names(client, Object::Node, name)
                .map(|names| names.into_iter().map(bare).collect()),
        };
        nodes.extend(unless_refused(found, console)?);
    }
    for (settings, nodes) in &nodes.into_iter().chunk_by(|node| settings(options, node)) {
        let names = nodes.map(|node| node.name).collect_vec();
        let done = server::manage(client, Verb::Set, Object::Node, &names, &settings);
        let done = done.map_err(Stop::local)?;
        done.notices.iter().for_each(|notice| console.notice(notice));
        for refusal in done.refusals {
            let message =
                format!("Error setting note attribute for {} - {refusal}", refusal.target);
            console.fail_verbatim(LOCAL_ERROR, message);
        }
    }
    Ok(())
}

fn settings(options: &Options, node: &Status) -> Vec<Setting> {
    let offline = Setting::new(NodeAttribute::State.name(), "offline");
    let state = match (options.offline, options.clear) {
        (true, _) => Some(offline.with(Operation::Add)),
        (_, true) => Some(offline.with(Operation::Remove)),
        _ => None,
    };
    let name = NodeAttribute::Note.name();
    let note = match (options.note.as_deref(), &options.addition, node.get(name)) {
        (Some("" | "n"), ..) => Some(Setting::new(name, "").with(Operation::Unset)),
        (Some(note), ..) => Some(Setting::new(name, note)),
        (None, Some(addition), Some(old)) => Some(Setting::new(name, format!("{old}{addition}"))),
        (None, addition, _) => addition.as_ref().map(|note| Setting::new(name, note)),
    };
    state.into_iter().chain(note).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::commands::shared::{arguments::parse, fixtures::status};

    #[test]
    fn changes_become_settings() {
        let node = status("n2", &[("note", "fan")]);
        let of = |words: &[&str]| settings(&parse(words).unwrap(), &node);
        assert_eq!(
            of(&["pbsnodes", "-r", "-N", "", "n2"]),
            [
                Setting::new("state", "offline").with(Operation::Remove),
                Setting::new("note", "").with(Operation::Unset)
            ]
        );
        assert_eq!(of(&["pbsnodes", "-A", ", disk", "n2"]), [Setting::new("note", "fan, disk")]);
        assert!(parse::<Options>(["pbsnodes", "-o"]).is_err());
        assert!(parse::<Options>(["pbsnodes", "-n"]).is_err());
    }
}
