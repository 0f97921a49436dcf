//! pbsnodes: shows nodes, and takes them out of service and back.

use std::io::{self, Write};

use clap::{ArgGroup, Parser, builder::NonEmptyStringValueParser};
use itertools::Itertools;
use torsion_proto::{
    attributes::{Attribute, NodeAttribute},
    wire::batch::{Object, Setting, Status, manage::Verb, setting::Operation},
};

use super::shared::{
    console::{Console, LOCAL_ERROR, Outcome, Stop},
    json::{self, Json},
    server,
    text::{full_name, printable},
    xml,
};
use torsion_client::{self as client, Client};

const EXAMPLES: &str = "Examples:
  pbsnodes -ln                    nodes that are down or offline, and why
  pbsnodes -l free :bigmem        free nodes with the property bigmem
  pbsnodes -o -N 'bad disk' n2    start no more jobs on n2
  pbsnodes -c -N '' n2            put it back and drop the note
  pbsnodes -o 'n[01-16]'          a range of nodes
  pbsnodes --json | jq -r '.nodes[] | select(.np > 8).name'";

/// Show nodes, or take them out of service and back.
#[derive(Parser)]
#[command(after_help = EXAMPLES)]
#[command(group = ArgGroup::new("change").multiple(true).requires("nodes"))]
#[command(group = ArgGroup::new("view").multiple(true).conflicts_with("change"))]
pub struct Options {
    /// Show every attribute, which is the default
    #[arg(short = 'a', group = "view")]
    _all: bool,
    /// Show XML
    #[arg(short = 'x', group = "view", conflicts_with = "as_json")]
    xml: bool,
    #[command(flatten)]
    json: Json,
    /// As -a, with a line for each thing that the node reports
    #[arg(short = 'd', group = "view")]
    diagnose: bool,
    /// List nodes that are down or offline, or in the state named first: all, up, active, free,
    /// busy, job-exclusive, offline, down or unknown
    #[arg(short = 'l', group = "view")]
    list: bool,
    /// With -l, add each node's note
    #[arg(short = 'n', requires = "list")]
    with_notes: bool,
    /// Mark offline: running jobs go on, and no more start
    #[arg(short = 'o', group = "change", conflicts_with = "clear")]
    offline: bool,
    /// Clear the offline mark; -r does the same
    #[arg(short = 'c', short_alias = 'r', group = "change")]
    clear: bool,
    /// Set the note; '' or n removes it
    #[arg(short = 'N', group = "change", allow_hyphen_values = true)]
    note: Option<String>,
    /// Add this to the end of the note
    #[arg(short = 'A', value_name = "NOTE", group = "change", conflicts_with = "note")]
    addition: Option<String>,
    // Torque has these two, and the messages say what to do without them.
    #[arg(short = 'p', hide = true)]
    purge: bool,
    #[arg(short = 'm', hide = true)]
    power_state: Option<String>,
    /// The server's name, to make sure that it is the right one
    #[arg(short = 's')]
    server: Option<String>,
    /// Print no error messages
    #[arg(short = 'q')]
    quiet: bool,
    /// Names, ranges such as 'n[1-4]', or :PROPERTY; by default every node
    // An empty name, as from a variable that is not set, must not mean every node.
    #[arg(value_name = "NODE", value_parser = NonEmptyStringValueParser::new())]
    nodes: Vec<String>,
}

pub fn main(options: Options, console: &mut Console) -> Outcome {
    console.is_quiet = options.quiet;
    if options.purge {
        return Err(Stop::usage("-p does not remove a node; use qmgr -c 'delete node NAME'"));
    }
    if options.power_state.is_some() {
        return Err(Stop::usage("-m cannot be used: Torsion does not switch the power of nodes"));
    }
    let mut client = Client::from_environment();
    client.confirm(options.server.as_deref().unwrap_or_default()).map_err(Stop::local)?;
    if options.offline || options.clear || options.note.is_some() || options.addition.is_some() {
        return change_nodes(&options, &mut client, console);
    }
    let (states, names) = match options.list {
        true => listed_states(&options.nodes),
        false => (&[][..], &options.nodes[..]),
    };
    let is_brief = options.list && !options.xml && !options.json.is_wanted();
    let brief = [NodeAttribute::State, NodeAttribute::Note].map(Attribute::name);
    let attributes = if is_brief { &brief[..] } else { &[] };
    let mut nodes = Vec::new();
    for name in server::or_all(names) {
        let found = server::describe_only(&mut client, Object::Node, name, attributes);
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

/// A refusal is reported and gives no nodes, so that the other names still get their turn.
fn unless_refused<T>(
    answer: Result<Vec<T>, client::Error>,
    console: &mut Console,
) -> Outcome<Vec<T>> {
    match answer {
        Err(client::Error::Refused(refusal)) => {
            console.fail(LOCAL_ERROR, refusal);
            Ok(Vec::new())
        }
        answer => answer.map_err(Stop::local),
    }
}

fn change_nodes(options: &Options, client: &mut Client, console: &mut Console) -> Outcome {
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
    use crate::commands::shared::{
        arguments::parse,
        fixtures::{printed, status},
    };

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
