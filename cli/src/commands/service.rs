//! qenable, qdisable, qstart, qstop and qterm: switches on queues and on the server.

use clap::{Args, Parser, ValueEnum, builder::NonEmptyStringValueParser};
use torsion_client::{self as client, Client};
use torsion_proto::{
    attributes::{Attribute, QueueAttribute},
    wire::batch::{Object, Setting, manage::Verb, shutdown::Manner},
};

use super::shared::{
    console::{Console, Outcome, USAGE_ERROR},
    server,
};

/// Let queues take new jobs (operators and managers only).
#[derive(Parser)]
#[command(after_help = "Examples:\n  qenable batch long\n  qstat -Q     the column Ena shows it")]
pub struct Qenable {
    #[command(flatten)]
    queues: Queues,
}

/// Let queues refuse new jobs; those that they have still run (operators and managers only).
#[derive(Parser)]
#[command(after_help = "Examples:\n  qdisable batch\n  qenable batch     undoes it")]
pub struct Qdisable {
    #[command(flatten)]
    queues: Queues,
}

/// Let the jobs of queues start (operators and managers only).
#[derive(Parser)]
#[command(after_help = "Examples:\n  qstart batch long\n  qstat -Q     the column Str shows it")]
pub struct Qstart {
    #[command(flatten)]
    queues: Queues,
}

/// Keep the jobs of queues from starting; running jobs go on (operators and managers only).
#[derive(Parser)]
#[command(
    after_help = "Examples:\n  qstop batch\n  qstop @     every queue\n  qstart batch     undoes it"
)]
pub struct Qstop {
    #[command(flatten)]
    queues: Queues,
}

#[derive(Args)]
struct Queues {
    /// @SERVER, or @ alone, stands for every queue
    #[arg(required = true, value_name = "QUEUE[@SERVER]", value_parser = NonEmptyStringValueParser::new())]
    names: Vec<String>,
}

/// Stop the server. Jobs go on running, and it finds them again when it starts (operators and
/// managers only).
#[derive(Parser)]
#[command(after_help = "Examples:\n  qterm\n  qterm -t immediate")]
pub struct Qterm {
    /// What becomes of running jobs
    #[arg(short = 't', value_name = "TYPE", default_value = "quick")]
    manner: Haste,
    /// By default the usual one
    #[arg(value_name = "SERVER")]
    servers: Vec<String>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Haste {
    /// They are left alone
    Quick,
    /// Those that allow it are checkpointed first
    #[value(alias = "delay")]
    Immediate,
}

pub fn qenable(Qenable { queues }: Qenable, console: &mut Console) -> Outcome {
    switch(queues, QueueAttribute::Enabled, "True", console)
}

pub fn qdisable(Qdisable { queues }: Qdisable, console: &mut Console) -> Outcome {
    switch(queues, QueueAttribute::Enabled, "False", console)
}

pub fn qstart(Qstart { queues }: Qstart, console: &mut Console) -> Outcome {
    switch(queues, QueueAttribute::Started, "True", console)
}

pub fn qstop(Qstop { queues }: Qstop, console: &mut Console) -> Outcome {
    switch(queues, QueueAttribute::Started, "False", console)
}

fn switch(queues: Queues, switch: QueueAttribute, value: &str, console: &mut Console) -> Outcome {
    let mut client = Client::from_environment();
    let mut set = |typed: &str| -> Result<(), client::Error> {
        let names = server::names(&mut client, Object::Queue, typed)?;
        let settings = [Setting::new(switch.name(), value)];
        let done = server::manage(&mut client, Verb::Set, Object::Queue, &names, &settings)?;
        done.refusals.into_iter().next().map_or(Ok(()), |first| Err(client::Error::Refused(first)))
    };
    queues.names.iter().try_for_each(|typed| report(set(typed), typed, console))
}

pub fn qterm(options: Qterm, console: &mut Console) -> Outcome {
    let mut client = Client::from_environment();
    for typed in &options.servers {
        report(client.resolve(Object::Server, typed).map(drop), typed, console)?;
    }
    let manner = match options.manner {
        Haste::Quick => Manner::Quick,
        Haste::Immediate => Manner::Immediate,
    };
    match console.has_failed() {
        true => Ok(()),
        false => report(client.shutdown(manner).map(drop), "", console),
    }
}

fn report(result: Result<(), client::Error>, name: &str, console: &mut Console) -> Outcome {
    match result {
        Err(client::Error::Refused(refusal)) => {
            console.fail(USAGE_ERROR, format_args!("{refusal} {name}"));
            Ok(())
        }
        other => Ok(other?),
    }
}
