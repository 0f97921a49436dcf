//! pbsnodes: shows nodes, and takes them out of service and back.

mod change;
mod show;

use clap::{ArgGroup, Parser, builder::NonEmptyStringValueParser};
use torsion_client::{self as client, Client};

use super::shared::{
    console::{Console, LOCAL_ERROR, Outcome, Stop},
    json::Json,
};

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
    match options.offline || options.clear || options.note.is_some() || options.addition.is_some() {
        true => change::nodes(&options, &mut client, console),
        false => show::nodes(&options, &mut client, console),
    }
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
