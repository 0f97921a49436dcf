//! `pbsdsh`.

use std::{
    env,
    ffi::{OsStr, OsString},
    os::unix::ffi::{OsStrExt, OsStringExt},
    path::PathBuf,
};

use clap::Parser;
use torsion_client::task::{Job, Roster};
use torsion_proto::wire::{batch::Variable, task::Spawn};

use super::{
    crew::{self, Plan, Telling},
    farm, own_environment,
};
use crate::commands::{
    qsub::lists,
    shared::{
        arguments,
        console::{Console, LOCAL_ERROR, Outcome, Stop},
    },
};

const USAGE: &str = "\
pbsdsh [-c copies][-e name[=[value]][,...]][-E][-o][-s][-u][-v] program [args]...
       pbsdsh [-n nodenumber][-e name[=[value]][,...]][-E][-o][-s][-u][-v] program [args]...
       pbsdsh [-h hostname][-e name[=[value]][,...]][-E][-o][-v] program [args]...
       pbsdsh --tasks file [-e name[=[value]][,...]][-v]";

/// Runs a program on each slot of the job, or each line of a file on whichever slot is free.
#[derive(Parser)]
#[command(name = "pbsdsh", override_usage = USAGE)]
pub struct Options {
    /// Only on this many slots, from the first
    #[arg(short, value_name = "copies", conflicts_with_all = ["number", "host"])]
    copies: Option<usize>,
    /// Only on this slot; the first is 0
    #[arg(short, value_name = "nodenumber", conflicts_with = "host")]
    number: Option<usize>,
    /// Only on this host: its first slot, or with HOST/N its Nth from 0
    #[arg(short, value_name = "hostname")]
    host: Option<String>,
    /// Count only the first slot of each host
    #[arg(short)]
    unique: bool,
    /// Pass these variables on; one without a value has the value that it has here
    #[arg(short = 'e', value_name = "list")]
    variables: Vec<OsString>,
    /// Pass every variable on
    #[arg(short = 'E')]
    all_variables: bool,
    /// Send the tasks' output and errors to pbsdsh's own, instead of the job's
    #[arg(short)]
    own_output: bool,
    /// One task after another
    #[arg(short)]
    sequential: bool,
    /// Tell of each step
    #[arg(short)]
    verbose: bool,
    /// Run each line of this file, or with - of standard input, with this directory and these
    /// variables
    #[arg(long, value_name = "file")]
    #[arg(conflicts_with_all = ["copies", "number", "host", "unique", "own_output", "sequential", "program"])]
    tasks: Option<PathBuf>,
    #[arg(trailing_var_arg = true, value_name = "program")]
    program: Vec<OsString>,
}

pub fn main(words: Vec<OsString>, console: &mut Console) -> Outcome {
    let parsed = arguments::parse(words).and_then(|options: Options| {
        let is_complete = options.tasks.is_some() || !options.program.is_empty();
        is_complete.then_some(options).ok_or(Stop::usage("must specify a program"))
    });
    match parsed {
        Err(Stop::Failure { message, .. }) => {
            console.notice(&message);
            console.fail_verbatim(LOCAL_ERROR, format_args!("Usage: {USAGE}"));
            Ok(())
        }
        parsed => run(parsed?, console),
    }
}

fn run(options: Options, console: &mut Console) -> Outcome {
    let environment = options.environment();
    if let Some(list) = &options.tasks {
        return farm::run(list, environment, options.verbose, console);
    }
    let job = Job::join()?;
    let copies = options.choose(job.roster())?;
    let arguments = options.program.into_iter().map(|word| word.into_vec().into()).collect();
    let plan = Plan {
        spawn: Spawn { arguments, environment, capture: options.own_output, ..Spawn::default() },
        copies,
        is_one_at_a_time: options.sequential,
        telling: if options.verbose { Telling::Everything } else { Telling::FailedTasks },
    };
    crew::run(job, plan, console)
}

impl Options {
    fn environment(&self) -> Vec<Variable> {
        let passes_all = self.all_variables || self.tasks.is_some();
        let mut variables = if passes_all { own_environment() } else { Vec::new() };
        for (name, value) in self.variables.iter().flat_map(|list| lists::items(list.as_bytes())) {
            let inherited = || env::var_os(OsStr::from_bytes(name)).unwrap_or_default().into_vec();
            variables.retain(|variable| variable.name != name);
            variables.push(Variable::new(name.to_vec(), value.map_or_else(inherited, Vec::from)));
        }
        variables
    }

    /// Each copy's number and slot.
    fn choose(&self, roster: &Roster) -> Outcome<Vec<(usize, u32)>> {
        if let Some(wanted) = &self.host {
            let (host, nth) = wanted.split_once('/').unwrap_or((wanted, "0"));
            let found = roster.find(host).zip(nth.parse().ok());
            let slot = found.and_then(|(node, nth)| roster.slots_on(node).nth(nth));
            let slot = slot.ok_or_else(|| Stop::local(format_args!("{wanted} not found")))?;
            return Ok(vec![(slot as usize, slot)]);
        }
        let slots: Vec<u32> = match self.unique {
            true => roster.nodes().map(|node| roster.slots_on(node).start).collect(),
            false => (0..roster.slot_count()).collect(),
        };
        let numbers = match self.number {
            Some(number) => number..number.saturating_add(1),
            None => 0..self.copies.unwrap_or(slots.len()),
        };
        let too_few = || Stop::local(format_args!("only {} nodes available", slots.len()));
        Ok(numbers.clone().zip(slots.get(numbers).ok_or_else(too_few)?.iter().copied()).collect())
    }
}
